"""The 53 features of one channel of one window, vectorised over rows.

The values are those of mne-features' univariate functions at their defaults, for signals in µV.
"""

from functools import cache

import mne
import numpy as np
import pywt
from scipy import fft
from scipy.signal import get_window

from fedward.tasks.seizure.columns import BANDS, FEATURES, RATE, WAVELET_LEVELS, WINDOW

_ROWS_AT_ONCE = 64  # so that the intermediate arrays stay in the CPU's cache
_SEGMENT = 256
_FREQUENCIES = np.fft.rfftfreq(_SEGMENT, 1 / RATE)
_MOST_LAG = 50
_MOST_HIGUCHI_STEP = 10
_PADDED = 3072

Columns = list[np.ndarray]


def extract(rows: np.ndarray) -> np.ndarray:
    """From (n, 1280) samples to (n, 53) features. A flat row gives values that are not finite."""
    features = np.empty((len(rows), len(FEATURES)), np.float32)
    with np.errstate(all="ignore"):
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            features[start : start + _ROWS_AT_ONCE] = _extract(rows[start : start + _ROWS_AT_ONCE])
    return features


def _extract(rows: np.ndarray) -> np.ndarray:
    rows = np.asarray(rows, np.float64)
    mean = rows.mean(1)
    # Without its mean, a row loses nothing that matters in float32, which halves the cost of most passes.
    centred = (rows - mean[:, None]).astype(np.float32)
    power, wavelets = _welch(centred), pywt.wavedec(rows, "db4", level=WAVELET_LEVELS)
    return np.column_stack(
        [
            *_distribution(centred, mean),
            _decorrelation_time(centred),
            *_band_powers(power),
            *_hjorth(rows, power),
            _higuchi(centred),
            *_shape(rows, centred),
            *_spectral_fit(power),
            _spectral_entropy(power),
            *_band_energies(centred),
            _FREQUENCIES[(power.cumsum(1) >= power.sum(1, keepdims=True) / 2).argmax(1)],
            *(np.vecdot(detail, detail) for detail in wavelets[:0:-1]),
            *(column for level in wavelets for column in _teager_kaiser(level)),
        ]
    )


def _distribution(centred: np.ndarray, mean: np.ndarray) -> Columns:
    squares = centred * centred
    m2, m3, m4 = (np.vecdot(a, b) / WINDOW for a, b in ((centred, centred), (squares, centred), (squares, squares)))
    variance = m2 * WINDOW / (WINDOW - 1)
    ordered = np.sort(centred, axis=1)
    below, fraction = divmod(0.75 * (WINDOW - 1), 1)
    quartile = mean + (1 - fraction) * ordered[:, int(below)] + fraction * ordered[:, int(below) + 1]
    span = ordered[:, -1] - ordered[:, 0]
    return [mean, variance, np.sqrt(variance), span, m3 / m2**1.5, m4 / m2**2, np.sqrt(m2 + mean**2), quartile]


def _decorrelation_time(centred: np.ndarray) -> np.ndarray:
    """When the circular autocorrelation first stops being positive, or −1."""
    spectrum = fft.rfft(centred)
    crossed = fft.irfft(spectrum * spectrum.conj())[:, : _MOST_LAG + 1] <= 0
    return np.where(crossed.any(1), crossed.argmax(1) / RATE, -1)


def _welch(centred: np.ndarray) -> np.ndarray:
    taper = get_window("hamming", _SEGMENT)
    segments = centred.reshape(len(centred), -1, _SEGMENT)
    spectra = fft.rfft((segments - segments.mean(2, keepdims=True)) * taper.astype(np.float32))
    power = (spectra.real**2 + spectra.imag**2).mean(1, dtype=np.float64) / (RATE * taper @ taper)
    power[:, 1:-1] *= 2
    return power


def _band_powers(power: np.ndarray) -> Columns:
    total = power.sum(1)
    return [power[:, (low <= _FREQUENCIES) & (high >= _FREQUENCIES)].sum(1) / total for low, high in BANDS]


def _hjorth(rows: np.ndarray, power: np.ndarray) -> Columns:
    """Each signal is taken to start from a zero, as the reference does."""
    first = np.diff(rows, prepend=0)
    second = np.diff(first, prepend=0)
    mobility = _deviation(first, WINDOW) / _deviation(rows, WINDOW + 1)
    complexity = _deviation(second, WINDOW) / _deviation(first, WINDOW + 1) / mobility
    return [np.vecdot(power, _FREQUENCIES**2), np.vecdot(power, _FREQUENCIES**4), mobility, complexity]


def _deviation(values: np.ndarray, count: int) -> np.ndarray:
    """The sample standard deviation of each row, filled up with zeros to `count` values."""
    return np.sqrt((np.vecdot(values, values) - values.sum(1) ** 2 / count) / (count - 1))


@cache
def _higuchi_weights(step: int) -> np.ndarray:
    """What each difference over `step` samples adds to the mean curve length. Each curve leaves out its last one."""
    position, curve = np.divmod(np.arange(WINDOW - step), step)
    count = (WINDOW - 1 - curve) // step
    return ((position < count - 1) * (WINDOW - 1) / (count * step**3)).astype(np.float32)


def _higuchi(centred: np.ndarray) -> np.ndarray:
    steps = range(1, _MOST_HIGUCHI_STEP + 1)
    lengths = [np.vecdot(np.abs(centred[:, k:] - centred[:, :-k]), _higuchi_weights(k)) for k in steps]
    return _fit_lines(-np.log(steps), np.log(np.column_stack(lengths)))[1]


def _shape(rows: np.ndarray, centred: np.ndarray) -> Columns:
    """Katz's dimension, zero crossings and line length. A run of zeros counts as one crossing."""
    length = np.abs(np.diff(centred)).sum(1)
    reach = np.maximum(centred.max(1) - centred[:, 0], centred[:, 0] - centred.min(1))
    tiny = np.finfo(np.float64).eps
    sign = (rows >= tiny).view(np.int8) - (rows <= -tiny).view(np.int8)
    crossings = ((sign[:, 1:] != sign[:, :-1]) & (sign[:, :-1] != 0)).sum(1) + (sign[:, 0] == 0)
    return [np.log(WINDOW - 1) / np.log((WINDOW - 1) * reach / length), crossings, length / (WINDOW - 1)]


def _fit_lines(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The intercept and slope of each row of `y` against `x`."""
    spread = x - x.mean()
    slope = np.vecdot(y, spread) / (spread @ spread)
    return y.mean(1) - slope * x.mean(), slope


def _spectral_fit(power: np.ndarray) -> Columns:
    fitted = (_FREQUENCIES >= 0.1) & (_FREQUENCIES <= 50)
    x, y = np.log10(_FREQUENCIES[fitted]), np.log10(power[:, fitted])
    intercept, slope = _fit_lines(x, y)
    error = np.square(y - intercept[:, None] - slope[:, None] * x).mean(1)
    return [intercept, slope, error, 1 - error / y.var(1)]


def _spectral_entropy(power: np.ndarray) -> np.ndarray:
    shares = power[:, 1:] / power.sum(1, keepdims=True)
    return -np.vecdot(shares, np.log2(np.maximum(shares, np.finfo(np.float64).tiny)))


@cache
def _band_responses() -> tuple[int, list[np.ndarray]]:
    """The longest filter's reach, and the zero-phase frequency response of MNE's FIR filter for each band."""
    filters = [mne.filter.create_filter(None, RATE, *band, fir_design="firwin", verbose="error") for band in BANDS]
    centred = [np.roll(np.pad(taps, (0, _PADDED - len(taps))), -(len(taps) // 2)) for taps in filters]
    return max(map(len, filters)) // 2, [fft.rfft(taps).real.astype(np.float32) for taps in centred]


def _band_energies(centred: np.ndarray) -> Columns:
    """The energy of the derivative in each band. One transform of the reflected row serves all five filters."""
    reach, responses = _band_responses()
    held = np.pad(centred, ((0, 0), (1, 1)), mode="edge")
    reflected = np.pad(held[:, 2:] - held[:, :-2], ((0, 0), (reach, reach)), mode="reflect", reflect_type="odd")
    spectrum = fft.rfft(reflected, _PADDED)
    bands = (fft.irfft(spectrum * response, _PADDED)[:, reach : reach + WINDOW] for response in responses)
    return [np.vecdot(band, band) for band in bands]


def _teager_kaiser(level: np.ndarray) -> Columns:
    energy = level[:, 1:-1] ** 2 - level[:, :-2] * level[:, 2:]
    return [energy.mean(1), energy.std(1, ddof=1)]
