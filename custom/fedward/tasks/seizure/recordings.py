"""Opening a recording of any format."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import mne
import numpy as np

from fedward.tasks.cache import Decoded
from fedward.tasks.seizure.edf import EdfFile
from fedward.tasks.seizure.montage import Signal
from fedward.tasks.seizure.survey import Annotation, Piece, Survey, seconds_of

_EDF_SUFFIXES = (".edf", ".bdf", ".rec")
_MNE_SUFFIXES = (".vhdr", ".fif", ".set", ".gdf", ".cnt", ".eeg", ".nxe", ".lay", ".cdt")
_COMPANIONS = (".eeg", ".vmrk", ".fdt", ".dat", ".21e", ".log", ".pnt")
RECORDING_SUFFIXES = (*_EDF_SUFFIXES, *_MNE_SUFFIXES, *_COMPANIONS)
_BREAK = re.compile(r"new segment|boundary|bad_acq_skip", re.IGNORECASE)


def is_recording(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".eeg":  # Nihon Kohden's recording, or else BrainVision's samples
        return not any(path.with_suffix(header).exists() for header in (".vhdr", ".VHDR"))
    return suffix in _EDF_SUFFIXES + _MNE_SUFFIXES


@dataclass(frozen=True)
class Recording:
    path: Path

    @property
    def companions(self) -> list[Path]:
        """The files that are part of it if they exist."""
        if self.path.suffix.lower() in _EDF_SUFFIXES:
            return []
        beside = (self.path.with_suffix(own) for suffix in _COMPANIONS for own in (suffix, suffix.upper()))
        return [file for file in beside if file != self.path]

    @property
    def files(self) -> list[Path]:
        return [self.path, *filter(Path.exists, self.companions)]

    def open(self) -> "EdfFile | MneFile":
        return (EdfFile if self.path.suffix.lower() in _EDF_SUFFIXES else MneFile)(self.path)


class MneFile:
    def __init__(self, path: Path) -> None:
        self.raw = mne.io.read_raw(path, verbose="error")
        self.rate = self.raw.info["sfreq"]

    def survey(self) -> Survey:
        raw, seconds = self.raw, self.raw.n_times / self.rate
        notes = [Annotation(a["onset"] - raw.first_time, a["duration"], a["description"]) for a in raw.annotations]
        breaks = {round(note.onset * self.rate) / self.rate for note in notes if _BREAK.search(note.text)}
        bounds = sorted({0, seconds} | {moment for moment in breaks if 0 < moment < seconds})
        kinds = zip(raw.ch_names, raw.get_channel_types(), strict=True)
        return Survey(
            signals=[Signal(name, "V" if kind == "eeg" else kind, self.rate) for name, kind in kinds],
            pieces=[Piece(start, stop - start, start, start > 0) for start, stop in pairwise(bounds)],
            start=raw.info["meas_date"] and seconds_of(raw.info["meas_date"]) + raw.first_time,
            annotations=notes,
        )

    def read(self, start: float, stop: float) -> Callable[[int], np.ndarray]:
        return self.raw.get_data(start=round(start * self.rate), stop=round(stop * self.rate)).__getitem__


def survey_recording(recording: Recording) -> Decoded:
    try:
        survey = recording.open().survey()
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # each of MNE's readers fails in its own way
        survey = Survey(fault=f"it cannot be read ({' '.join(str(error).split()):.150})")
    return Decoded({}, survey.model_dump(mode="json"))
