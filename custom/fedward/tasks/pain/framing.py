"""One framing for every face, whatever found it: OpenFace's, since its crops cannot be framed again."""

from functools import cache

import cv2
import numpy as np

# Points are complex numbers, x + iy, so that a similarity transform is a multiplication and an addition.
Eyes = tuple[complex, complex]
"""The eyes' centres, the one on the image's left first."""

FRAMED_EYES: Eyes = (0.295 + 0.275j, 0.705 + 0.275j)
GREY, CONTRAST = 128, 48


def eyes_of_landmarks(points: np.ndarray) -> Eyes:
    """From the eyes' corners among 66 or 68 landmarks. A squint does not move them."""
    left, right = (complex(*points[corners].mean(0)) for corners in ([36, 39], [42, 45]))
    return left, right


def similarity(eyes: Eyes, target: Eyes) -> np.ndarray:
    """The affine matrix that turns, scales and moves `eyes` onto `target`."""
    scale = (target[1] - target[0]) / (eyes[1] - eyes[0])
    shift = target[0] - scale * eyes[0]
    return np.array([[scale.real, -scale.imag, shift.real], [scale.imag, scale.real, shift.imag]])


def framed(grey: np.ndarray, eyes: Eyes, side: int) -> np.ndarray:
    # A large face is warped to twice the size and then shrunk by area: a warp alone would alias.
    is_large = abs(eyes[1] - eyes[0]) > 1.5 * side * abs(FRAMED_EYES[1] - FRAMED_EYES[0])
    size = 2 * side if is_large else side
    matrix = similarity(eyes, (size * FRAMED_EYES[0], size * FRAMED_EYES[1]))
    return standardised(cv2.warpAffine(grey, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE), side)


def standardised(crop: np.ndarray, side: int) -> np.ndarray:
    """An oval at one brightness and contrast. Hair, electrodes and lighting would otherwise tell the sites apart."""
    face = cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA if len(crop) > side else cv2.INTER_LINEAR)
    mean, deviation = (value.item() for value in cv2.meanStdDev(face, mask=oval(side)))
    gain = CONTRAST / max(deviation, 1)
    return np.where(oval(side), cv2.addWeighted(face, gain, face, 0, GREY - gain * mean), np.uint8(GREY))


@cache
def oval(side: int) -> np.ndarray:
    y, x = (np.mgrid[:side, :side] + 0.5) / side
    return (np.hypot((x - 0.5) / 0.43, (y - 0.42) / 0.53) <= 1).astype(np.uint8)
