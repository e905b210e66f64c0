"""From a stretch of a recording to the features of its windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from fedward.tasks.cache import Decoded, content_hash
from fedward.tasks.seizure.columns import FEATURES, RATE, WINDOW, WINDOW_SECONDS
from fedward.tasks.seizure.features import extract
from fedward.tasks.seizure.montage import Channel
from fedward.tasks.seizure.recordings import Recording
from fedward.tasks.seizure.survey import Piece

WINDOWS_PER_STRETCH = 120
LEAST_RATE = 100
FLAT_MICROVOLTS = 0.1
SATURATED_SHARE = 0.02
_LEAD_IN_WINDOWS = 4  # lets the filters settle, so that a stretch's start leaves no mark
_NOTCH_QUALITY = 30


@dataclass(frozen=True)
class Filters:
    highpass_hz: float
    lowpass_hz: float
    notches_hz: tuple[int, ...]


@dataclass(frozen=True)
class Stretch:
    """At most ten minutes of one piece. It is the unit of memory, of parallel work and of resuming."""

    recording: Recording
    channels: tuple[Channel, ...]
    piece: Piece
    first: int
    windows: int

    @property
    def files(self) -> Sequence:
        return self.recording.files

    @property
    def onsets(self) -> np.ndarray:
        return self.piece.onset + (self.first + np.arange(self.windows)) * WINDOW_SECONDS


def stretches_of(recording: Recording, channels: Sequence[Channel], pieces: Sequence[Piece]) -> Iterator[Stretch]:
    for piece in pieces:
        windows = int(piece.seconds / WINDOW_SECONDS + 1e-9)
        for first in range(0, windows, WINDOWS_PER_STRETCH):
            yield Stretch(recording, tuple(channels), piece, first, min(WINDOWS_PER_STRETCH, windows - first))


def extract_stretch(stretch: Stretch, filters: Filters) -> Decoded:
    """The usable rows, window by window, and how many each window has."""
    lead_in = min(stretch.first, _LEAD_IN_WINDOWS)
    windows = lead_in + stretch.windows
    start = stretch.piece.stored_at + (stretch.first - lead_in) * WINDOW_SECONDS
    read = stretch.recording.open().read(start, start + windows * WINDOW_SECONDS)
    shape = (stretch.windows, len(stretch.channels))
    features, flat, saturated = (
        np.empty((*shape, len(FEATURES)), np.float32),
        np.empty(shape, bool),
        np.empty(shape, bool),
    )
    for index, channel in enumerate(stretch.channels):
        parts = [read(term.signal) * term.microvolts for term in channel.terms]
        samples = sum(parts[1:], parts[0])
        saturated[:, index] = np.any([_saturated(_windows(part, windows)[lead_in:]) for part in parts], axis=0)
        flat[:, index] = _flat(_windows(samples, windows)[lead_in:])
        features[:, index] = extract(_cleaned(samples, channel.rate, windows, filters)[lead_in:])
    flat |= ~np.isfinite(features).all(2)
    usable = ~(flat | saturated)
    rows = features[usable]
    facts = {
        "channels": usable.sum(1).tolist(),
        "flat": int(flat.sum()),
        "saturated": int((saturated & ~flat).sum()),
        "content": content_hash(rows),
    }
    return Decoded({"features": rows}, facts)


def _windows(samples: np.ndarray, count: int) -> np.ndarray:
    """At the recording's own rate, which need not give a whole number of samples for each window."""
    length = len(samples) // count
    return sliding_window_view(samples, length)[np.arange(count) * len(samples) // count]


def _flat(windows: np.ndarray) -> np.ndarray:
    """Whether any one second is flat."""
    second = windows.shape[1] // WINDOW_SECONDS
    seconds = windows[:, : second * WINDOW_SECONDS].reshape(len(windows), WINDOW_SECONDS, second)
    return (np.ptp(seconds, axis=2) < FLAT_MICROVOLTS).any(1)


def _saturated(windows: np.ndarray) -> np.ndarray:
    """Whether the signal rests at its extremes, as a clipped one does. A reference stored as zeros is no fault."""
    top, bottom = windows.max(1, keepdims=True), windows.min(1, keepdims=True)
    extreme = (windows == top) | (windows == bottom)
    resting = extreme[:, 1:] & (windows[:, 1:] == windows[:, :-1])
    return (resting.mean(1) >= SATURATED_SHARE) & (np.maximum(top, -bottom)[:, 0] >= 1)


def _cleaned(samples: np.ndarray, rate: float, windows: int, filters: Filters) -> np.ndarray:
    """Resampled, and filtered forwards only: a backward pass would carry a seizure into the windows before it."""
    samples = np.nan_to_num(samples - samples[0], copy=False)
    if rate != RATE:
        factor = Fraction(RATE / rate).limit_denominator(2000)
        samples = signal.resample_poly(samples, factor.numerator, factor.denominator, padtype="edge")
    samples = np.pad(samples[: windows * WINDOW], (0, max(0, windows * WINDOW - len(samples))), mode="edge")
    return signal.sosfilt(_sections(filters), samples).reshape(windows, WINDOW)


@cache
def _sections(filters: Filters) -> np.ndarray:
    band = signal.butter(4, (filters.highpass_hz, filters.lowpass_hz), "bandpass", output="sos", fs=RATE)
    notches = [signal.tf2sos(*signal.iirnotch(hz, _NOTCH_QUALITY, RATE)) for hz in filters.notches_hz]
    return np.vstack([band, *notches])
