"""EDF and BDF files, read a few records at a time.

edfio does the decoding. It is handed excerpts, since it loads a BDF file whole, and maps all of an EDF file that it
touches. MNE is no use here: it takes the units 'uv' and 'UV' for volts, and joins a file's pieces across gaps.
"""

import warnings
from collections.abc import Callable, Iterator
from datetime import date, datetime
from pathlib import Path

import edfio
import numpy as np

from fedward.tasks.seizure.montage import Signal
from fedward.tasks.seizure.survey import Annotation, Piece, Survey, seconds_of

_MAIN_HEADER = 256
_BYTES_AT_ONCE = 2**24
_GAP_TOLERANCE = 0.01
# Stamped on every excerpt, so that its start tells its first record's onset whatever the file's own date is.
_ORIGIN = datetime(2000, 1, 1)
_ORIGIN_FIELDS = b"Startdate 01-JAN-2000 X X X".ljust(80) + b"01.01.0000.00.00"
_ANONYMISED_DATE = date(1985, 1, 1)


class EdfFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            main = file.read(_MAIN_HEADER)
            count = int(main[252:256])
            self.header = main + file.read(_MAIN_HEADER * max(count, 0))
        self.is_bdf = main[1:8] == b"BIOSEMI"
        lengths = self.header[_MAIN_HEADER + 216 * count :][: 8 * count]
        self.record_bytes = (3 if self.is_bdf else 2) * sum(int(lengths[8 * i : 8 * i + 8]) for i in range(count))
        self.record_seconds = float(main[244:252])
        if not (self.record_bytes > 0 and self.record_seconds > 0):
            raise ValueError("it holds no signal")
        stated, stored = int(main[236:244]), (path.stat().st_size - len(self.header)) // self.record_bytes
        self.records, self.truncated = stored if stated < 0 else min(stated, stored), stated > stored
        if self.records < 1:
            raise ValueError("it has a header and no data")

    def survey(self) -> Survey:
        opening = self._excerpt(0, 1)
        has_annotations = b"DF Annotations" in self.header
        return Survey(
            signals=[Signal(s.label, s.physical_dimension, s.sampling_frequency) for s in opening.signals],
            pieces=list(self._pieces(0, self.records, self._onset(0))),
            start=self._start(),
            annotations=list(self._annotations()) if has_annotations else None,
            patient_code=next(iter(opening.local_patient_identification.split()), "") if has_annotations else "",
            truncated=self.truncated,
        )

    def read(self, start: float, stop: float) -> Callable[[int], np.ndarray]:
        """Each signal by its index, between two times counted in stored samples."""
        first = int(start / self.record_seconds + 1e-9)
        last = min(self.records, int(np.ceil(stop / self.record_seconds - 1e-9)))
        signals, skipped = self._excerpt(first, last).signals, start - first * self.record_seconds

        def samples(index: int) -> np.ndarray:
            signal = signals[index]
            rate = signal.sampling_frequency
            return signal.data[round(skipped * rate) : round((skipped + stop - start) * rate)]

        return samples

    def _excerpt(self, first: int, last: int, dated: bool = False) -> edfio.Edf | edfio.Bdf:
        header = bytearray(self.header)
        header[236:244] = str(last - first).ljust(8).encode()
        if not dated:
            header[88:184] = _ORIGIN_FIELDS
        with self.path.open("rb") as file:
            file.seek(len(header) + first * self.record_bytes)
            content = bytes(header) + file.read((last - first) * self.record_bytes)
        return (edfio.read_bdf if self.is_bdf else edfio.read_edf)(content, header_encoding="latin-1")

    def _start(self) -> float | None:
        try:
            with warnings.catch_warnings(action="ignore"):  # the old date field cannot hold every year
                start = self._excerpt(0, 1, dated=True).startdatetime
        except ValueError:
            return None
        return None if start.date() == _ANONYMISED_DATE else seconds_of(start)

    def _onset(self, record: int) -> float:
        if b"DF Annotations" not in self.header:
            return record * self.record_seconds
        return (self._excerpt(record, record + 1).startdatetime - _ORIGIN).total_seconds()

    def _pieces(self, first: int, last: int, origin: float) -> Iterator[Piece]:
        """Stretches without a gap. Onsets only grow, so bisection finds each gap in a few reads."""
        previous_end = 0.0
        while first < last:
            onset, low, high = self._onset(first), first + 1, last
            if onset - origin < previous_end - _GAP_TOLERANCE:
                raise ValueError("its records are out of order")
            while low < high:
                middle = (low + high + 1) // 2
                drift = self._onset(middle - 1) - onset - (middle - 1 - first) * self.record_seconds
                low, high = (middle, high) if abs(drift) <= _GAP_TOLERANCE else (low, middle - 1)
            piece = Piece(first * self.record_seconds, (low - first) * self.record_seconds, onset - origin)
            yield piece
            first, previous_end = low, piece.onset + piece.seconds

    def _annotations(self) -> Iterator[Annotation]:
        step, origin = max(1, _BYTES_AT_ONCE // self.record_bytes), self._onset(0)
        for first in range(0, self.records, step):
            shift = self._onset(first) - origin
            for onset, duration, text in self._excerpt(first, min(first + step, self.records)).annotations:
                yield Annotation(onset + shift, duration or 0, text)
