"""Drawn faces that a face detector accepts. Pain shows only around the mouth."""

from typing import NamedTuple

import cv2
import numpy as np

from fedward.tasks.pain.framing import Eyes, similarity

_CANVAS = 200
_EYES: Eyes = (76 + 88j, 124 + 88j)


class Looks(NamedTuple):
    skin: float
    background: float
    width: float
    brow: float
    mouth_y: float
    mouth_width: float


def random_looks(rng: np.random.Generator) -> Looks:
    return Looks(*rng.uniform([130, 200, 44, 11, 138, 15], [180, 240, 48, 14, 143, 20]))


def draw_face(looks: Looks, grimace: float) -> np.ndarray:
    """`grimace` runs from 0, a closed mouth, to 1."""
    canvas = np.full((_CANVAS, _CANVAS), looks.background, np.float32)

    def blob(x: float, y: float, width: float, height: float, shade: float) -> None:
        axes = (round(width), round(height))
        cv2.ellipse(canvas, (round(x), round(y)), axes, 0, 0, 360, shade * looks.skin, cv2.FILLED)

    blob(100, 102, looks.width, 76, 1)
    for eye in _EYES:
        blob(eye.real, eye.imag - 1, 13, 8, 0.7)
        blob(eye.real, eye.imag - looks.brow, 13, 2, 0.35)
        blob(eye.real, eye.imag, 8, 3, 0.25)
    blob(100, 102, 5, 18, 1.12)
    blob(100, 122, 12, 3, 0.55)
    blob(100, looks.mouth_y, looks.mouth_width + 7 * grimace, 3 + 7 * grimace, 0.4)
    if grimace:
        blob(100, looks.mouth_y, looks.mouth_width + 2 * grimace, 1 + 3 * grimace, 1.2)
    return cv2.GaussianBlur(canvas, (0, 0), 1.5)


def random_eyes(size: tuple[int, int], rng: np.random.Generator) -> Eyes:
    middle = complex(size[0] * rng.uniform(0.45, 0.55), size[1] * rng.uniform(0.40, 0.46))
    half = size[1] * rng.uniform(0.10, 0.115) * np.exp(1j * rng.uniform(-0.05, 0.05))
    return middle - half, middle + half


def photograph(face: np.ndarray, eyes: Eyes, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    placed = cv2.warpAffine(face, similarity(_EYES, eyes), size, borderMode=cv2.BORDER_REPLICATE)
    return np.clip(placed + 3 * rng.standard_normal(placed.shape, np.float32), 0, 255).astype(np.uint8)
