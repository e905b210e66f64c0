"""What every reader yields: clips, each of which gives its frames' faces and labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from fedward.tasks.images import read_rgb
from fedward.tasks.pain.detector import Sighting, Tracker, find_face
from fedward.tasks.pain.framing import framed
from fedward.tasks.video import video_frames


class Frame(NamedTuple):
    number: int
    label: int
    face: np.ndarray | None
    several: bool = False
    seconds: float | None = None


@dataclass(frozen=True)
class Clip(ABC):
    path: Path
    patient: str | None = field(repr=False)

    @property
    def is_video(self) -> bool:
        """Whether it has one label for many frames, and is also scored as a whole."""
        return False

    @property
    def chosen_by_job(self) -> bool:
        """Whether the job's settings say which of its frames are decoded, if any."""
        return False

    @property
    def files(self) -> Sequence[Path]:
        return (self.path,)

    @abstractmethod
    def frames(self, side: int) -> Iterable[Frame]: ...


@dataclass(frozen=True)
class Photograph(Clip):
    label: int

    def frames(self, side: int) -> list[Frame]:
        grey = read_grey(self.path)
        return [sighted(1, self.label, grey, find_face(grey), side)]


@dataclass(frozen=True)
class Video(Clip):
    label: int
    first: int = 1
    last: int | None = None

    @property
    def is_video(self) -> bool:
        return True

    @property
    def chosen_by_job(self) -> bool:
        return self.last is not None

    def frames(self, side: int) -> Iterator[Frame]:
        tracker = Tracker()
        for number, frame in video_frames(self.path, self.first, self.last):
            grey = grey_of(frame)
            yield sighted(number, self.label, grey, tracker.find(grey), side)._replace(seconds=frame.time)


def read_grey(path: Path) -> np.ndarray:
    return np.asarray(read_rgb(path).convert("L"))


def sighted(number: int, label: int, grey: np.ndarray, sighting: Sighting, side: int) -> Frame:
    return Frame(number, label, framed(grey, sighting.eyes, side) if sighting.eyes else None, sighting.several)


def grey_of(frame: av.VideoFrame) -> np.ndarray:
    """Most videos store brightness as their first plane, which then needs no conversion."""
    if frame.format.name not in ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "gray"):
        plane = frame.reformat(format="gray").planes[0]
    else:
        plane = frame.planes[0]
    grey = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[: frame.height, : frame.width]
    return np.ascontiguousarray(np.rot90(grey, frame.rotation // 90)) if frame.rotation else grey
