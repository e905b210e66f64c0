"""Small EEG files for tests."""

from datetime import datetime, timedelta

import edfio
import numpy as np

from helpers import read_data

START = datetime(2021, 5, 3, 22)
# Minutes shrunk to fit short files: a preictal minute, a postictal half, and two minutes of margin.
SHORT = {"preictal_minutes": 1, "postictal_minutes": 0.5, "interictal_margin_minutes": 2}


def seeded_rows():
    """Brown noise with an offset, a rhythm in white noise, and whole numbers with runs of zeros."""
    noise = np.random.RandomState(7).standard_normal((3, 1280))  # its stream is frozen across numpy versions
    rhythm = 40 * np.sin(2 * np.pi * 9.5 * np.arange(1280) / 256)
    return np.stack([5 * noise[0].cumsum() + 300, rhythm + 15 * noise[1], np.round(1.5 * noise[2])])


def noise(seconds, rate=256, seed=0):
    return np.random.default_rng(seed).normal(0, 30, round(seconds * rate))


def write_edf(path, signals, after=0, rate=256, unit="uV", scale=1, notes=None):
    """`signals` maps labels to µV, or is a length in seconds. `after` is seconds since START, or None for no date."""
    if not isinstance(signals, dict):
        signals = {"FP1-F7": noise(signals, rate, list(path.name.encode()))}
    signal_type, file_type = (edfio.BdfSignal, edfio.Bdf) if path.suffix == ".bdf" else (edfio.EdfSignal, edfio.Edf)
    limits = {"physical_dimension": unit, "physical_range": (-1000 * scale, 1000 * scale)}
    start = START + timedelta(seconds=after or 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    file_type(
        [signal_type(values * scale, rate, label=label, **limits) for label, values in signals.items()],
        recording=edfio.Recording(startdate=None if after is None else start.date()),
        starttime=start.time(),
        annotations=None if notes is None else [edfio.EdfAnnotation(*note) for note in notes],
    ).write(path)
    return path


def read_site(folder, options="", **changes):
    (folder / "site.yaml").write_text(f"path: .\n{options}")
    return read_data("seizure", folder / "site.yaml", **SHORT | changes)


def labels_of(dataset):
    """One character for each window of each record: its class, or '.' where it is left out."""
    return ["".join(".01"[label + 1] for label in np.where(r.kept, r.labels, -1)) for r in dataset.records]
