"""Masks and overlays for images and videos."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import minimum_filter
from scipy.special import expit
from torch import nn

from fedward.core.errors import UserError, needing_extra
from fedward.core.progress import tracked
from fedward.core.spreadsheets import write_csv
from fedward.core.tables import column_name
from fedward.tasks.images import is_image, is_video, read_rgb
from fedward.tasks.manifest import unlabelled_files
from fedward.tasks.polyp.data import resized
from fedward.tasks.polyp.inference import BATCH, predicted_logits, sized
from fedward.tasks.polyp.job import PolypJob
from fedward.tasks.polyp.layouts import MASK_FOLDERS

HEADER = ("file", "frame", "seconds", "polyp_share", "highest_probability")
OUTLINE = (0, 255, 120)


class Shot(NamedTuple):
    name: Path
    image: Image.Image
    frame: int | None = None
    seconds: float | None = None


def predict(path: Path, job: PolypJob, model: nn.Module, out: Path) -> None:
    files = unlabelled_files(path, _is_footage, lambda name: column_name(name) in MASK_FOLDERS)
    write_csv(out / "predictions.csv", HEADER, _rows(files, job, model, out))


def _is_footage(path: Path) -> bool:
    """CVC-ColonDB keeps an image's mask and outline beside it."""
    mask_of = re.fullmatch(r"c?p(\d+)", path.stem)
    is_mask = mask_of and any(path.with_name(f"{mask_of[1]}{own}").exists() for own in {".tif", ".tiff", path.suffix})
    return is_video(path) or (is_image(path) and not is_mask)


def _rows(files: dict[Path, Path], job: PolypJob, model: nn.Module, out: Path) -> Iterator[tuple]:
    stills = [file for file in files if not is_video(file)]
    shots = (Shot(files[file], read_rgb(file)) for file in stills)
    yield from tracked(_segmented(shots, job, model, out), len(stills), "Predicting")
    for file in filter(is_video, files):
        from fedward.tasks.risk_curve import save_curve  # imports matplotlib

        rows = list(_segmented(_frames(file, files[file]), job, model, out))
        seconds, shares = np.array([row[2:4] for row in rows], float).reshape(-1, 2).T
        save_curve(out / "curves" / f"{files[file]}.png", seconds, shares, "Share of the frame", None)
        yield from rows


def _frames(path: Path, name: Path) -> Iterator[Shot]:
    with needing_extra("video", "Video"):
        from fedward.tasks.video import Unusable, count_frames, video_frames
    try:
        for number, frame in tracked(video_frames(path), count_frames(path), path.name):
            upright = np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)
            yield Shot(name, Image.fromarray(upright), number, frame.time)
    except Unusable as reason:
        raise UserError(f"Cannot use {path}: {reason}. Replace it or remove it.") from reason


def _segmented(shots: Iterable[Shot], job: PolypJob, model: nn.Module, out: Path) -> Iterator[tuple]:
    pending = iter(shots)
    while batch := list(islice(pending, BATCH)):
        small = [resized(shot.image, job.image_size) for shot in batch]
        for shot, coarse in zip(batch, predicted_logits(model, small, job.flips), strict=True):
            logits = sized(coarse, shot.image.size[::-1])
            mask, name = logits > 0, shot.name / f"{shot.frame:06}" if shot.frame else shot.name
            _save(Image.fromarray(mask.astype(np.uint8) * 255), out / "masks" / f"{name}.png")
            _save(outlined(shot.image, mask), out / "overlays" / f"{name}.jpg")
            yield str(shot.name), shot.frame, shot.seconds, float(mask.mean()), float(expit(logits.max()))


def outlined(image: Image.Image, mask: np.ndarray) -> Image.Image:
    """Only the edge is drawn, so that the tissue inside can still be judged."""
    inner = minimum_filter(mask, 2 * max(1, min(mask.shape) // 200) + 1, mode="constant")
    return Image.composite(Image.new("RGB", image.size, OUTLINE), image, Image.fromarray(mask & ~inner))


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90, compress_level=1)
