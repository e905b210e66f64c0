"""The windows that features describe, and the features' names."""

from collections.abc import Iterable

RATE = 256
WINDOW_SECONDS = 5
WINDOW = RATE * WINDOW_SECONDS
BANDS = ((0.5, 4), (4, 8), (8, 13), (13, 30), (30, 100))
WAVELET_LEVELS = 6

FEATURES = (
    *("mean", "variance", "std", "ptp_amp", "skewness", "kurtosis", "rms", "quantile", "decorr_time"),
    *(f"pow_freq_bands_{band}" for band in range(len(BANDS))),
    *("hjorth_mobility_spect", "hjorth_complexity_spect", "hjorth_mobility", "hjorth_complexity"),
    *("higuchi_fd", "katz_fd", "zero_crossings", "line_length"),
    *(f"spect_slope_{part}" for part in ("intercept", "slope", "mse", "r2")),
    "spect_entropy",
    *(f"energy_freq_bands_{band}" for band in range(len(BANDS))),
    "spect_edge_freq",
    *(f"wavelet_coef_energy_{level}" for level in range(WAVELET_LEVELS)),
    *(f"teager_kaiser_energy_{level}_{part}" for level in range(WAVELET_LEVELS + 1) for part in ("mean", "std")),
)


def in_standard_order(names: Iterable[str]) -> tuple[str, ...]:
    """So that sites with the same columns agree, however each arranged its table."""
    present = set(names)
    return (*(name for name in FEATURES if name in present), *sorted(present - set(FEATURES)))
