"""What every reader yields: clips, each of which gives its frames' faces and labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from fedward.tasks.images import MOST_PIXELS, read_rgb
from fedward.tasks.pain.detector import Sighting, Tracker, find_face
from fedward.tasks.pain.framing import framed

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"})
MOST_FRAMES = 200_000
_TOO_LARGE = f"video over the limit of {MOST_PIXELS // 10**6} megapixels or {MOST_FRAMES:,} frames"
_DAMAGED = "truncated or damaged video"


class Frame(NamedTuple):
    number: int
    label: int
    face: np.ndarray | None
    several: bool = False


class Unusable(Exception):
    """A whole clip has to be left out. The message is the reason."""


@dataclass(frozen=True)
class Clip(ABC):
    path: Path
    patient: str | None = field(repr=False)

    @property
    def is_video(self) -> bool:
        """Whether it has one label for many frames, and is also scored as a whole."""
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

    def frames(self, side: int) -> Iterator[Frame]:
        tracker = Tracker()
        for number, grey in video_frames(self.path, self.first, self.last):
            yield sighted(number, self.label, grey, tracker.find(grey), side)


def read_grey(path: Path) -> np.ndarray:
    return np.asarray(read_rgb(path).convert("L"))


def sighted(number: int, label: int, grey: np.ndarray, sighting: Sighting, side: int) -> Frame:
    return Frame(number, label, framed(grey, sighting.eyes, side) if sighting.eyes else None, sighting.several)


def video_frames(path: Path, first: int, last: int | None) -> Iterator[tuple[int, np.ndarray]]:
    try:
        # As an open file, and with no protocols, a playlist in disguise cannot make FFmpeg read anything else.
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            for number, frame in enumerate(_decoded(container), start=1):
                if number >= first:
                    yield number, _grey(frame)
                if number == last:
                    return
                if number > MOST_FRAMES:
                    raise Unusable(_TOO_LARGE)
    except PermissionError:
        raise
    except (av.FFmpegError, OSError) as error:
        raise Unusable(_DAMAGED) from error
    if last:
        raise Unusable(f"video with fewer than {last} frames")


def _decoded(container: Any) -> Iterator[av.VideoFrame]:
    if not (container.streams.video and container.streams.video[0].codec_context):
        raise Unusable(_DAMAGED)
    stream, packets = container.streams.video[0], 0
    codec = stream.codec_context
    if codec.width * codec.height > MOST_PIXELS or stream.frames > MOST_FRAMES:
        raise Unusable(_TOO_LARGE)
    codec.thread_count = 1  # clips are decoded in parallel already
    for packet in container.demux(stream):
        packets += packet.size > 0
        yield from packet.decode()
    if packets < max(stream.frames, 1):  # a cut file often just ends, with no error
        raise Unusable(_DAMAGED)


def _grey(frame: av.VideoFrame) -> np.ndarray:
    """Most videos store brightness as their first plane, which then needs no conversion."""
    if frame.format.name not in ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "gray"):
        plane = frame.reformat(format="gray").planes[0]
    else:
        plane = frame.planes[0]
    grey = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[: frame.height, : frame.width]
    return np.ascontiguousarray(np.rot90(grey, frame.rotation // 90)) if frame.rotation else grey
