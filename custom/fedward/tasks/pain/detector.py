"""Finding faces with OpenCV's Haar cascade, whose weights come in its wheel."""

import threading
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from fedward.tasks.pain.framing import Eyes, similarity

# Where the eyes lie in the cascade's box. Finding each face's own eyes would fail most on a grimace, and so let the
# framing give the label away.
_BOX_EYES = (0.302 + 0.393j, 0.696 + 0.393j)
_SEARCH_SIDES = (160, 400)
_ROLLS = (0, 25, -25)
_CLEARLY_LARGER = 1.5
FRAMES_BETWEEN_SEARCHES = 26
_FOLLOWED_WIDTH = 30

_local = threading.local()
cv2.setNumThreads(1)  # files are decoded in parallel already


class Sighting(NamedTuple):
    eyes: Eyes | None
    several: bool = False


def find_face(grey: np.ndarray) -> Sighting:
    """Of several faces, one that is clearly the largest. Tilted and small faces are looked for only if none shows."""
    height, width = grey.shape
    for side in _SEARCH_SIDES:
        scale = min(side / min(height, width), 4 * side / max(height, width), 2)
        small = _shrunk(grey, scale)
        for roll in _ROLLS if side == _SEARCH_SIDES[0] else _ROLLS[:1]:
            turn = cv2.getRotationMatrix2D((small.shape[1] / 2, small.shape[0] / 2), roll, 1)
            turned = cv2.warpAffine(small, turn, small.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
            if boxes := _boxes(turned, 1.15, 3):
                if len(boxes) > 1 and boxes[0][2] < _CLEARLY_LARGER * boxes[1][2]:
                    return Sighting(None, several=True)
                return Sighting(_eyes(boxes[0], turn * (scale, scale, 1)), len(boxes) > 1)
    return Sighting(None)


class Tracker:
    """Searches a whole frame now and then, and in between only around the last face, which is ten times as fast."""

    def __init__(self) -> None:
        self._last, self._frames_since_search = Sighting(None), 0

    def find(self, grey: np.ndarray) -> Sighting:
        self._frames_since_search += 1
        due = self._frames_since_search >= FRAMES_BETWEEN_SEARCHES
        if self._last.eyes and not due and (eyes := _follow(grey, self._last.eyes)):
            self._last = Sighting(eyes, self._last.several)
        else:
            self._last, self._frames_since_search = find_face(grey), 0
        return self._last


def _follow(grey: np.ndarray, eyes: Eyes) -> Eyes | None:
    margin = 5
    left, right = (_FOLLOWED_WIDTH * eye + complex(margin, margin) for eye in _BOX_EYES)
    matrix = similarity(eyes, (left, right))
    size = 2 * (_FOLLOWED_WIDTH + 2 * margin)
    patch = _shrunk(cv2.warpAffine(grey, 2 * matrix, (size, size), borderMode=cv2.BORDER_REPLICATE), 1 / 2)
    boxes = _boxes(patch, 1.1, 2, least=_FOLLOWED_WIDTH - 3, most=_FOLLOWED_WIDTH + 4)
    if not boxes:
        return None
    # A box this small is coarse, so take only its place from it, and half way: its size and tilt stay.
    moved = (sum(_eyes(boxes[0], matrix)) - sum(eyes)) / 4
    return eyes[0] + moved, eyes[1] + moved


def _shrunk(grey: np.ndarray, scale: float) -> np.ndarray:
    """By way of twice the size: shrinking by area is fast only by whole factors."""
    size = [max(1, round(side * scale)) for side in grey.shape[::-1]]
    return cv2.resize(cv2.resize(grey, [2 * side for side in size]), size, interpolation=cv2.INTER_AREA)


def _boxes(grey: np.ndarray, step: float, votes: int, least: int = 22, most: int = 0) -> list[list[int]]:
    """The largest first. A cascade keeps state while it runs, so each thread has its own."""
    if not hasattr(_local, "cascade"):
        _local.cascade = cv2.CascadeClassifier(str(Path(cv2.__file__).parent / "data/haarcascade_frontalface_alt2.xml"))
    found = _local.cascade.detectMultiScale(grey, step, votes, minSize=(least, least), maxSize=(most, most))
    return sorted(np.reshape(found, (-1, 4)).tolist(), key=lambda box: (-box[2], box))


def _eyes(box: list[int], into_searched: np.ndarray) -> Eyes:
    back = cv2.invertAffineTransform(into_searched)
    left, right = (complex(*back @ (box[0] + box[2] * eye.real, box[1] + box[2] * eye.imag, 1)) for eye in _BOX_EYES)
    return left, right
