"""Run by a Python that has mne-features: IN.npy OUT.npy. Writes the reference features, and prints seconds a window."""

import sys
import time

import numpy as np
from mne_features.feature_extraction import extract_features

FUNCTIONS = [
    *("mean", "variance", "std", "ptp_amp", "skewness", "kurtosis", "rms", "quantile", "decorr_time"),
    *("pow_freq_bands", "hjorth_mobility_spect", "hjorth_complexity_spect", "hjorth_mobility", "hjorth_complexity"),
    *("higuchi_fd", "katz_fd", "zero_crossings", "line_length", "spect_slope", "spect_entropy"),
    *("energy_freq_bands", "spect_edge_freq", "wavelet_coef_energy", "teager_kaiser_energy"),
]
WIDTHS = {
    "pow_freq_bands": 5,
    "spect_slope": 4,
    "energy_freq_bands": 5,
    "wavelet_coef_energy": 6,
    "teager_kaiser_energy": 14,
}

windows = np.load(sys.argv[1])
count, channels, _ = windows.shape
extract_features(windows[:1], 256.0, FUNCTIONS)
started = time.perf_counter()
flat = extract_features(windows, 256.0, FUNCTIONS)
print((time.perf_counter() - started) / count)

# Its columns run by function, then channel, then part.
blocks = np.split(flat, np.cumsum([channels * WIDTHS.get(name, 1) for name in FUNCTIONS])[:-1], axis=1)
np.save(sys.argv[2], np.concatenate([block.reshape(count, channels, -1) for block in blocks], axis=2))
