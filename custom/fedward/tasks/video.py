"""Decoding videos."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from fedward.tasks.images import MOST_PIXELS

MOST_FRAMES = 200_000
_TOO_LARGE = f"video over the limit of {MOST_PIXELS // 10**6} megapixels or {MOST_FRAMES:,} frames"
_DAMAGED = "truncated or damaged video"


class Unusable(Exception):
    """A whole clip has to be left out. The message is the reason."""


def count_frames(path: Path) -> int:
    """As the file states it, or 0."""
    with _opened(path) as container:
        return max((stream.frames for stream in container.streams.video), default=0)


def video_frames(path: Path, first: int = 1, last: int | None = None) -> Iterator[tuple[int, av.VideoFrame]]:
    with _opened(path) as container:
        for number, frame in enumerate(_decoded(container), start=1):
            if number >= first:
                yield number, frame
            if number == last:
                return
            if number > MOST_FRAMES:
                raise Unusable(_TOO_LARGE)
    if last:
        raise Unusable(f"video with fewer than {last} frames")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        # As an open file, and with no protocols, a playlist in disguise cannot make FFmpeg read anything else.
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            yield container
    except PermissionError:
        raise
    except (av.FFmpegError, OSError) as error:
        raise Unusable(_DAMAGED) from error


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
