"""Synthetic EEG in real EDF files, with a kind of seizure list and a recorder that differ from site to site."""

from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import edfio
import numpy as np
from scipy.signal import lfilter

SECONDS = 390
ONSET, END = 360, 385
ELECTRODES = ("Fp1", "F7", "T7", "P7", "O1")
_OLD_NAMES = {"T7": "T3", "P7": "T5"}


class Style(NamedTuple):
    kind: str
    rate: int
    unit: str
    mains_hz: int


STYLES = (
    Style("chbmit", 256, "uV", 60),
    Style("bids", 250, "mV", 50),
    Style("annotated", 200, "uv", 50),
    Style("table", 400, "uV", 60),
)


class Person(NamedTuple):
    amplitude: float
    alpha_hz: float
    alpha: float
    slowness: float
    warning: float


def write_eeg_site(folder: Path, site: int, patients: int, rng: np.random.Generator, signature: bool = False) -> None:
    """Each patient has a quiet recording, and five hours later one that ends in a seizure.

    With `signature` the warning is faint, and each recording has a background of its own that a model can memorise.
    """
    style = STYLES[site % len(STYLES)]
    lists: dict[Path, list[str]] = {}
    for number in range(1, patients + 1):
        person = _random_person(rng)
        patient = f"s{site + 1}p{number:02}"
        for run, seizure in ((1, False), (2, True)):
            start = datetime(2020, 3, 1, 16) + timedelta(days=number, hours=5 * run)
            path = _path(folder, style, patient, run)
            if signature:
                person = _random_person(rng)._replace(warning=0.05, alpha_hz=rng.uniform(5, 14))
            _write_edf(path, _scalp(person, style, seizure, rng), style, start, seizure)
            _add_to_lists(lists, folder, path, style, patient, start, seizure)
    for path, lines in lists.items():
        path.write_text("\n".join(lines) + "\n")


def _random_person(rng: np.random.Generator) -> Person:
    return Person(*rng.uniform([12, 8, 0.3, 0.88, 0.25], [25, 12, 1.2, 0.96, 0.5]))


def _scalp(person: Person, style: Style, seizure: bool, rng: np.random.Generator) -> np.ndarray:
    """Slow noise, an alpha rhythm and mains hum. Before a seizure a beta rhythm comes and goes."""
    time = np.arange(SECONDS * style.rate) / style.rate
    shape = (len(ELECTRODES), len(time))

    def rhythm(hz: float) -> np.ndarray:
        pole = (1 - 4 / style.rate) * np.exp(2j * np.pi * hz / style.rate)
        wave = lfilter([1], [1, -pole], rng.normal(size=shape)).real
        return wave / wave.std()

    background = lfilter([1], [1, -(person.slowness ** (256 / style.rate))], rng.normal(size=shape))
    signal = background / background.std() + person.alpha * rhythm(person.alpha_hz)
    signal += 0.2 * rng.uniform(size=(shape[0], 1)) * np.sin(2 * np.pi * style.mains_hz * time)
    if seizure:
        signal += person.warning * (1 + np.sin(time / 9)) * rhythm(21)
        signal += 5 * rhythm(3) * ((time >= ONSET) & (time < END))
    return person.amplitude * signal


def _path(folder: Path, style: Style, patient: str, run: int) -> Path:
    if style.kind == "bids":
        return folder / f"sub-{patient}" / "eeg" / f"sub-{patient}_task-monitoring_run-{run}_eeg.edf"
    return folder / patient / f"{patient}_{run:02}.edf"


def _write_edf(path: Path, scalp: np.ndarray, style: Style, start: datetime, seizure: bool) -> None:
    labels = [f"EEG {_OLD_NAMES.get(name, name)}-REF" for name in ELECTRODES]
    if style.kind == "chbmit":
        scalp, labels = -np.diff(scalp, axis=0), [f"{a}-{b}".upper() for a, b in pairwise(ELECTRODES)]
    scale = 1e-3 if style.unit == "mV" else 1
    limits = (-2000 * scale, 2000 * scale)
    signals = [
        edfio.EdfSignal(row * scale, style.rate, label=label, physical_dimension=style.unit, physical_range=limits)
        for label, row in zip(labels, scalp, strict=True)
    ]
    notes = [edfio.EdfAnnotation(ONSET, END - ONSET, "Seizure")] if seizure else []
    path.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(
        signals,
        recording=edfio.Recording(startdate=start.date()),
        starttime=start.time(),
        annotations=notes if style.kind == "annotated" else None,
    ).write(path)


def _add_to_lists(
    lists: dict[Path, list[str]], folder: Path, path: Path, style: Style, patient: str, start: datetime, seizure: bool
) -> None:
    if style.kind == "chbmit":
        lines = lists.setdefault(path.with_name(f"{patient}-summary.txt"), [f"Data Sampling Rate: {style.rate} Hz"])
        lines += ["", f"File Name: {path.name}", f"File Start Time: {start:%H:%M:%S}"]
        lines += [f"File End Time: {start + timedelta(seconds=SECONDS):%H:%M:%S}"]
        lines += [f"Number of Seizures in File: {int(seizure)}"]
        lines += [f"Seizure Start Time: {ONSET} seconds", f"Seizure End Time: {END} seconds"] * seizure
    elif style.kind == "bids":
        scans = lists.setdefault(path.parents[1] / f"sub-{patient}_scans.tsv", ["filename\tacq_time"])
        scans.append(f"eeg/{path.name}\t{start.isoformat()}")
        if seizure:
            events = path.with_name(path.name.replace("_eeg.edf", "_events.tsv"))
            lists[events] = ["onset\tduration\teventType", f"{ONSET}\t{END - ONSET}\tsz"]
    elif style.kind == "table" and seizure:
        lists.setdefault(folder / "seizures.csv", ["file,onset,end"]).append(f"{patient}/{path.name},{ONSET},{END}")
