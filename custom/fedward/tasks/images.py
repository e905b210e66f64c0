"""Decoding image files, and normalising them for a network."""

import warnings
from pathlib import Path

import numpy as np
import tifffile
import torch
from PIL import Image, ImageOps

from fedward.core.errors import UserError

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
MOST_PIXELS = 64_000_000
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit is lower, and refuses
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def open_image(path: Path) -> Image.Image:
    """Decoded, upright, and at the file's own depth."""
    try:
        if path.suffix.lower() in (".tif", ".tiff") and (image := _mislabelled_tiff(path)):
            return image
        with Image.open(path) as file:
            _check_size(path, *file.size)
            return ImageOps.exif_transpose(file)
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} is over the limit of {MOST_PIXELS // 10**6} megapixels.") from error
    except (OSError, ValueError, SyntaxError, IndexError) as error:
        raise UserError(f"{path} is not a readable image ({error}). Replace it or remove it.") from error


def read_rgb(path: Path) -> Image.Image:
    image = open_image(path)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def _mislabelled_tiff(path: Path) -> Image.Image | None:
    """CVC-ClinicDB's TIFFs claim to be grey and hold three samples, which Pillow cannot open."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        _check_size(path, page.imagewidth, page.imagelength)
        if (page.photometric, page.samplesperpixel, page.bitspersample) == (tifffile.PHOTOMETRIC.MINISBLACK, 3, 8):
            return Image.fromarray(np.moveaxis(page.asarray(), page.axes.index("S"), -1))
    return None


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise UserError(f"{path} is {width}×{height}, over the limit of {MOST_PIXELS // 10**6} megapixels.")


def imagenet_input(pixels: torch.Tensor) -> torch.Tensor:
    """From uint8 NHWC to normalised, channels-last NCHW."""
    mean, std = (torch.tensor(values, device=pixels.device) * 255 for values in (IMAGENET_MEAN, IMAGENET_STD))
    return pixels.float().sub_(mean).div_(std).permute(0, 3, 1, 2)
