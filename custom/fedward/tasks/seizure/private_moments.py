"""Feature moments under privacy: a fixed transform, public bounds, and only as much trust as the noise allows."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.signal import butter, lfilter, sosfilt

from fedward.core.messages import Statistics
from fedward.tasks.seizure.columns import FEATURES, RATE, WINDOW
from fedward.tasks.seizure.features import extract
from fedward.tasks.seizure.job import SeizureJob
from fedward.tasks.seizure.windows import Windows

DEFAULT_BOUNDS = (-1000.0, 1000.0)
_CLASS_PART = 0.5
_PRIOR_VARIANCE = 0.1


@cache
def _eeg_bounds() -> dict[str, tuple[float, float]]:
    """The range of each feature over made-up signals as varied as scalp EEG. No patient had a part in it."""
    rng, time = np.random.default_rng(0), np.arange(2 * WINDOW) / RATE
    rows = []
    for _ in range(400):
        noise = lfilter([1], [1, -rng.uniform(0.7, 0.99)], rng.normal(size=len(time)))
        wave = noise / noise.std() + rng.uniform(0, 1.5) * np.sin(2 * np.pi * rng.uniform(2, 25) * time)
        rows.append(wave * np.exp(rng.uniform(np.log(5), np.log(150))))
    features = extract(sosfilt(butter(4, (0.5, 70), "bandpass", output="sos", fs=RATE), rows)[:, WINDOW:])
    return dict(zip(FEATURES, map(tuple, np.quantile(features, (0.01, 0.99), axis=0).T), strict=True))


def _centres_and_reaches(job: SeizureJob, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    bounds = np.array([job.feature_bounds.get(name) or _eeg_bounds().get(name, DEFAULT_BOUNDS) for name in columns])
    low, high = (np.arcsinh(bounds) if job.compress else bounds).T
    return (low + high) / 2, (high - low) / 2


def _feature_scale(columns: int) -> float:
    return np.sqrt((1 - _CLASS_PART**2) / (2 * columns))


def bounded_rows(record: Windows, job: SeizureJob, columns: Sequence[str]) -> np.ndarray:
    """For each window: its class, and its channels' mean of each bounded feature and of its square."""
    (centre, reach), channels = _centres_and_reaches(job, columns), record.channels[record.kept]
    features = record.rows()[0].astype(np.float64)
    bounded = np.clip(((np.arcsinh(features) if job.compress else features) - centre) / reach, -1, 1)
    moments = np.add.reduceat(np.hstack([bounded, bounded**2]), np.cumsum(channels) - channels) / channels[:, None]
    return np.hstack([_CLASS_PART * np.eye(2)[record.labels[record.kept]], _feature_scale(len(columns)) * moments])


def estimate(pooled: Statistics, job: SeizureJob, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and deviation. The noisier the sums, the more the bounds alone decide."""
    centre, reach = _centres_and_reaches(job, columns)
    if not pooled or pooled["units"].item() < 1:
        return centre, reach * np.sqrt(_PRIOR_VARIANCE)
    scale = _feature_scale(len(columns)) * pooled["units"].item()
    mean, squares = np.clip(np.split(pooled["bounded"][2:] / scale, 2), -1, 1)
    error = np.sqrt(pooled["variance"].item()) / scale
    trust = _PRIOR_VARIANCE / (_PRIOR_VARIANCE + error**2)
    variance = (
        trust * np.clip(squares - mean**2, max(min(error, _PRIOR_VARIANCE), 1e-12), 1) + (1 - trust) * _PRIOR_VARIANCE
    )
    return centre + reach * trust * mean, reach * np.sqrt(variance)
