"""OpenFace 2's output: NAME.csv, and its aligned crops in NAME_aligned."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedward.core.errors import UserError
from fedward.core.files import visible_entries
from fedward.core.tables import has_columns, read_table
from fedward.tasks.pain.clips import Clip, Frame, read_grey
from fedward.tasks.pain.framing import standardised
from fedward.tasks.pain.unbc import Labels
from fedward.tasks.video import Unusable

_CLEARLY_SURER = 0.1
_LEAST_CONFIDENCE = 0.5


def crops_folder(table: Path) -> Path:
    return table.with_name(f"{table.stem}_aligned")


def is_openface_table(path: Path) -> bool:
    return path.suffix.lower() == ".csv" and crops_folder(path).is_dir()


@dataclass(frozen=True)
class OpenFaceClip(Clip):
    labels: int | tuple[Labels, ...]
    """The clip's label, or each frame's."""
    first: int = 1
    last: int | None = None
    pain_above: float = 0

    @property
    def files(self) -> Sequence[Path]:
        labels = [] if isinstance(self.labels, int) else [labels.path for labels in self.labels]
        return [self.path, *visible_entries(crops_folder(self.path)), *labels]

    @property
    def is_video(self) -> bool:
        return isinstance(self.labels, int) and has_columns(self.path, ["frame", "success"], {})

    @property
    def chosen_by_job(self) -> bool:
        return self.last is not None

    def frames(self, side: int) -> Iterator[Frame]:
        crops, by_frame = {path.stem: path for path in visible_entries(crops_folder(self.path))}, self._candidates()
        count, times = max(by_frame, default=0), self._times()
        if self.last and count < self.last:
            raise Unusable(f"video with fewer than {self.last} frames")
        if not isinstance(self.labels, int) and count != len(self.labels):
            raise Unusable("OpenFace's frames do not match the label files in number")
        for number in sorted(by_frame):
            if self.first <= number <= (self.last or number):
                found = [
                    (sure, read_grey(crops[name])) for sure, name in sorted(by_frame[number])[::-1] if name in crops
                ]
                found = [(sure, crop) for sure, crop in found if crop.any()]  # a failed frame is written black
                clear = len(found) == 1 or (len(found) > 1 and found[0][0] - found[1][0] >= _CLEARLY_SURER)
                face = standardised(found[0][1], side) if clear else None
                yield Frame(number, self._label(number), face, len(found) > 1, times.get(number))

    def _times(self) -> dict[float, float]:
        table = read_table(self.path, ["confidence"])
        return (
            dict(table.numbers(["frame", "timestamp"]).tolist()) if {"frame", "timestamp"} <= set(table.columns) else {}
        )

    def _label(self, number: int) -> int:
        return self.labels if isinstance(self.labels, int) else int(self.labels[number - 1].pspi() > self.pain_above)

    def _candidates(self) -> dict[int, list[tuple[float, str]]]:
        """Each frame's faces, by confidence. `face_id` is only a tracker's slot, so it names a file and no person."""
        table = read_table(self.path, ["confidence"])
        is_still = "face" in table.columns
        columns = ["face", "confidence"] if is_still else ["frame", "face_id", "success", "confidence"]
        if missing := [name for name in columns if name not in table.columns]:
            raise UserError(f"{self.path} is not OpenFace 2's table: it has no column {missing[0]}.")
        rows = table.numbers(columns)
        if not np.isfinite(rows).all():
            raise Unusable("truncated OpenFace table")
        if is_still:
            return {1: [(sure, f"face_det_{face:06.0f}") for face, sure in rows if sure >= _LEAST_CONFIDENCE]}
        by_frame: dict[int, list[tuple[float, str]]] = defaultdict(list)
        for frame, slot, success, sure in rows:
            faces = by_frame[int(frame)]
            if success:
                faces.append((sure, f"frame_det_{slot:02.0f}_{frame:06.0f}"))
        return by_frame
