"""Synthetic colonoscopy frames, written in the layouts of the four public sets."""

from pathlib import Path

import numpy as np
from PIL import Image

IMAGES_PER_PATIENT = 5
FRAMES = 3
# For each layout: the image's path, the mask's path, and the frame's width and height.
LAYOUTS = (
    ("images/frame{:03}.jpg", "masks/frame{:03}.jpg", (144, 128)),
    ("Original/{}.png", "Ground Truth/{}.png", (128, 96)),
    ("{}.tiff", "p{}.tiff", (140, 122)),
    ("{}.tif", "Ground Truth/p{}.tif", (160, 126)),
)


def write_polyp_site(folder: Path, site: int, patients: int, rng: np.random.Generator) -> None:
    image_name, mask_name, size = LAYOUTS[site % len(LAYOUTS)]
    filmed = image_name.startswith("Original")
    tissue = np.array([170, 90, 75]) + rng.uniform(-20, 20, 3)
    sequence_rows = ["frame,sequence"]
    for index in range(patients * IMAGES_PER_PATIENT):
        if not filmed or index % FRAMES == 0:
            centre, radii = rng.uniform(0.25, 0.75, 2), rng.uniform(0.09, 0.24) * rng.uniform(0.8, 1.25, 2)
        pixels, mask = _frame(size, tissue, centre + rng.normal(0, 0.02, 2), radii, rng)
        for name, array in ((image_name, pixels), (mask_name, mask.astype(np.uint8) * 255)):
            path = folder / name.format(index + 1)
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(array).save(path)
        sequence_rows.append(f"{index + 1},{index // FRAMES + 1}")
    if filmed:
        (folder / "sequences.csv").write_text("\n".join(sequence_rows) + "\n")


def _frame(
    size: tuple[int, int], tissue: np.ndarray, centre: np.ndarray, radii: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.meshgrid(np.linspace(0, 1, size[0]), np.linspace(0, 1, size[1]))
    across, down = (x - centre[0]) / radii[0], (y - centre[1]) / radii[1]
    distance = np.hypot(across, down) * (1 + 0.08 * np.sin(3 * np.arctan2(down, across) + rng.uniform(0, 6)))
    mask = distance < 1
    from_lumen = np.hypot(x - rng.uniform(), y - rng.uniform())
    light = (1 - 0.6 * np.exp(-((from_lumen / 0.2) ** 2))) * (1 + 0.1 * np.sin(from_lumen * rng.uniform(20, 40)))
    dome = mask * (0.6 + 0.4 * np.sqrt(np.clip(1 - distance**2, 0, 1)))
    pixels = light[..., None] * (tissue + dome[..., None] * np.array([45, 40, 5]))
    return np.clip(pixels + rng.normal(0, 6, pixels.shape), 0, 255).astype(np.uint8), mask
