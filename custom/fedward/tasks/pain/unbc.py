"""The UNBC-McMaster shoulder pain archive: frames, with a label file and landmarks for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedward.core.errors import UserError
from fedward.core.files import read_text, subfolder, visible_entries
from fedward.tasks.data import Notes
from fedward.tasks.images import is_image
from fedward.tasks.pain.clips import Clip, Frame, read_grey, sighted
from fedward.tasks.pain.detector import Sighting, Tracker
from fedward.tasks.pain.framing import eyes_of_landmarks
from fedward.tasks.withdrawal.patients import active_withdrawals

MOST_PSPI = 16


@dataclass(frozen=True)
class Labels:
    """A frame's label file, which holds a PSPI or else its action units."""

    path: Path
    is_pspi: bool

    def pspi(self) -> float:
        if not self.is_pspi:
            return pspi_of_action_units(_numbers(self.path, 2))
        values = _numbers(self.path, 1)
        if len(values) != 1 or not 0 <= values[0, 0] <= MOST_PSPI:
            raise UserError(f"{self.path} must hold one PSPI, from 0 to {MOST_PSPI}.")
        return float(values[0, 0])


@dataclass(frozen=True)
class UnbcSequence(Clip):
    parts: tuple[tuple[int, Path, Labels, Path | None], ...]
    """Each frame's number, image, labels and landmarks."""
    pain_above: float

    @property
    def files(self) -> Sequence[Path]:
        return [file for _, image, labels, points in self.parts for file in (image, labels.path, points) if file]

    def frames(self, side: int) -> Iterator[Frame]:
        tracker = Tracker()
        for number, image, labels, points in self.parts:
            grey = read_grey(image)
            sighting = _sighting(points) if points else tracker.find(grey)
            yield sighted(number, int(labels.pspi() > self.pain_above), grey, sighting, side)


def pspi_of_action_units(rows: np.ndarray) -> float:
    """Prkachin and Solomon's intensity. Closed eyes, AU43, count 1 whatever intensity is stored."""

    def strongest(*units: int) -> float:
        return float(rows[np.isin(rows[:, 0], units), 1].max(initial=0))

    return strongest(4) + strongest(6, 7) + strongest(9, 10) + (43 in rows[:, 0])


def find_labels(root: Path) -> dict[tuple[str, str], dict[str, Labels]]:
    """By subject and sequence, and then by frame. A PSPI file comes before a FACS file. Who withdrew has no frames."""
    found: dict[tuple[str, str], dict[str, Labels]] = {}
    labels = subfolder(root, "frame_labels")
    for kind in ("facs", "pspi"):
        for sequence in _sequences(labels and subfolder(labels, kind)):
            files = {} if _is_withdrawn(sequence) else _by_frame(sequence, "_facs.txt")
            found.setdefault(_key(sequence), {}).update({k: Labels(f, kind == "pspi") for k, f in files.items()})
    return found


def find_unbc(root: Path, pain_above: float, notes: Notes) -> list[Clip]:
    labels = find_labels(root)
    landmarks = {_key(path): path for path in _sequences(subfolder(root, "aam_landmarks"))}
    clips: list[Clip] = []
    for sequence in _sequences(subfolder(root, "images")):
        if _is_withdrawn(sequence):
            continue
        name, parts = _key(sequence), []
        points = _by_frame(landmarks[name], "_aam.txt") if name in landmarks else {}
        for number, image in enumerate(filter(is_image, visible_entries(sequence)), start=1):
            if label := labels.get(name, {}).get(image.stem.lower()):
                parts.append((number, image, label, points.get(image.stem.lower())))
            else:
                notes["frame without a label file"].append(image.name)
        if parts:
            clips.append(UnbcSequence(sequence, sequence.parent.name, tuple(parts), pain_above))
    return clips


def _sequences(folder: Path | None) -> list[Path]:
    subjects = [entry for entry in visible_entries(folder) if entry.is_dir()] if folder else []
    subjects = [subject for subject in subjects if not active_withdrawals().skips_folder(subject.name)]
    return [entry for subject in subjects for entry in visible_entries(subject) if entry.is_dir()]


def _key(sequence: Path) -> tuple[str, str]:
    return sequence.parent.name.lower(), sequence.name.lower()


def _is_withdrawn(sequence: Path) -> bool:
    return active_withdrawals().excludes(sequence.parent.name)


def _by_frame(folder: Path, ending: str) -> dict[str, Path]:
    return {f.name.lower().removesuffix(ending): f for f in visible_entries(folder) if f.name.lower().endswith(ending)}


def _numbers(path: Path, columns: int) -> np.ndarray:
    rows = [line.split()[:columns] for line in read_text(path, 2**16).splitlines() if line.strip()]
    try:
        return np.array(rows, float).reshape(len(rows), columns)
    except ValueError as error:
        raise UserError(f"{path} must hold rows of at least {columns} number(s), set apart by spaces.") from error


def _sighting(path: Path) -> Sighting:
    points = _numbers(path, 2)
    if len(points) not in (66, 68):
        raise UserError(f"{path} has {len(points)} landmarks, not 66.")
    left, right = eyes_of_landmarks(points)
    return Sighting((left, right) if 1 <= abs(right - left) < np.inf else None)
