"""Decoding image and mask pairs into the cache."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from fedward.core.errors import UserError
from fedward.tasks.cache import Cache, Decoded, Entry, content_hash
from fedward.tasks.data import Dataset, Record
from fedward.tasks.images import open_image, read_rgb
from fedward.tasks.polyp.layouts import Pair, find_pairs
from fedward.tasks.polyp.metrics import SIZES, size_class

_FAINT = 32


class Frame(Record):
    @property
    def classes(self) -> np.ndarray:
        return np.array([size_class(self.entry.facts["area"])])


def read_mask(path: Path) -> np.ndarray:
    """Thresholded at half its range, since JPEG masks ripple around their edges."""
    image = open_image(path)
    if image.mode in ("1", "L", "F") or image.mode.startswith("I"):
        values = np.asarray(image)
    else:
        *colours, alpha = map(np.asarray, image.convert("RGBA").split())
        values = np.maximum.reduce(colours)
        values = alpha if np.ptp(alpha) and not np.ptp(values) else values  # some tools draw only with opacity
    top = float(values.max())
    if 1 < top < _FAINT:
        if path.suffix.lower() in (".jpg", ".jpeg"):
            return np.zeros(values.shape, bool)
        if len(levels := np.unique(values)) > 2:
            raise UserError(f"{path} has the labels {levels[:8].tolist()}. A mask has two: background and polyp.")
    return values > top / 2


def resized(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def decode(pair: Pair, side: int) -> Decoded:
    image, mask = read_rgb(pair.image), read_mask(pair.mask)
    if image.size != mask.shape[::-1]:
        raise UserError(
            f"{pair.image} is {image.width}×{image.height} but its mask {pair.mask} is "
            f"{mask.shape[1]}×{mask.shape[0]}. Save both at the same size."
        )
    coverage = resized(Image.fromarray(mask.astype(np.uint8) * 255), side)
    return Decoded(
        arrays={"pixels": np.dstack([resized(image, side), coverage]), "truth": np.packbits(mask)},
        facts={
            "shape": mask.shape,
            "area": np.count_nonzero(mask) / mask.size,
            "content": content_hash(np.asarray(image)),
        },
    )


def full_size_mask(entry: Entry) -> np.ndarray:
    height, width = entry.facts["shape"]
    return np.unpackbits(entry.read("truth"), count=height * width).reshape(height, width).view(bool)


def read_polyps(path: Path, side: int, cache: Cache) -> Dataset:
    pairs, skipped = find_pairs(path)
    entries = cache.prepare(pairs, partial(decode, side=side), {"image_size": side})
    records: list[Record] = []
    for pair, entry in zip(pairs, entries, strict=True):
        sequence = [f"sequence:{_scoped_sequence(pair)}"] if pair.sequence else []
        records.append(Frame(entry, 1, pair.patient, (*sequence, f"pixels:{entry.facts['content']}")))
    sizes = [size_class(entry.facts["area"]) for entry in entries]
    if sizes and not any(sizes):
        skipped["used, but every mask is empty; check how they were saved"] = [pairs[0].mask.name]
    details = {
        "sequences": len({_scoped_sequence(pair) for pair in pairs if pair.sequence}),
        "duplicates": len(entries) - len({entry.facts["content"] for entry in entries}),
        "classes": {name: sizes.count(index) for index, name in enumerate(SIZES)},
    }
    return Dataset(records, skipped, details)


def _scoped_sequence(pair: Pair) -> str:
    """Sequences are often numbered within each patient."""
    return f"{pair.patient or ''}/{pair.sequence}".casefold()
