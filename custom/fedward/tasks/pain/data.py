"""Decoding clips into the cache, and counting the frames that gave no face."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fedward.tasks.cache import Cache, Decoded, Entry, Excerpt, content_hash
from fedward.tasks.data import Dataset, Notes, Record, Source
from fedward.tasks.pain.clips import Clip
from fedward.tasks.pain.job import PainJob
from fedward.tasks.pain.layouts import CLASS_NAMES, find_clips
from fedward.tasks.video import Unusable

_COUNTS = ("frames", "no_face", "several_faces", "used")


@dataclass(frozen=True, kw_only=True, eq=False)
class Faces(Record):
    name: str
    labels: np.ndarray
    is_video: bool

    @property
    def classes(self) -> np.ndarray:
        return self.labels

    def _divided(self, masks: dict[int, np.ndarray]) -> dict[int, Self]:
        faces = self.pixels()
        return {
            part: replace(
                self,
                entry=Excerpt(self.entry.path, {}, {"faces": faces[mask]}),
                samples=int(mask.sum()),
                labels=self.labels[mask],
            )
            for part, mask in masks.items()
        }

    def pixels(self, rows: slice | None = None) -> np.ndarray:
        return self.entry.read("faces", rows)


def read_faces(source: Source, job: PainJob, cache: Cache) -> Dataset:
    notes: Notes = defaultdict(list)
    clips, unused = find_clips(source.path, job, notes)
    recipe = {"side": job.side}
    entries = cache.prepare(clips, partial(decode, side=job.side), recipe, unused, lambda clip: clip.chosen_by_job)
    records: list[Record] = []
    for clip, entry in zip(clips, entries, strict=True):
        facts = entry.facts
        if facts.get("labels"):
            own = {"name": clip.path.name, "labels": np.array(facts["labels"]), "is_video": facts["is_video"]}
            records.append(Faces(entry, len(facts["labels"]), clip.patient, (f"pixels:{facts['content']}",), **own))
        else:
            notes[facts.get("fault", "no single face found")].append(clip.path.name)
    details = {"files": len(records), **_count_faces(entries, notes)}
    return Dataset(records, dict(notes), details)


def decode(clip: Clip, side: int) -> Decoded:
    try:
        frames = list(clip.frames(side))
    except Unusable as reason:
        return Decoded({}, {"fault": str(reason)})
    counts = np.zeros((2, len(_COUNTS)), int)
    for frame in frames:
        counts[frame.label] += 1, frame.face is None and not frame.several, frame.several, frame.face is not None
    used = [frame for frame in frames if frame.face is not None]
    faces = np.array([frame.face for frame in used], np.uint8).reshape(-1, side, side)
    facts = {
        "labels": [frame.label for frame in used],
        "numbers": [frame.number for frame in used],
        "counts": counts.tolist(),
        "is_video": clip.is_video,
        "content": content_hash(faces),
    }
    return Decoded({"faces": faces}, facts)


def _count_faces(entries: Sequence[Entry], notes: Notes) -> dict[str, Any]:
    counts = sum((np.array(entry.facts.get("counts", 0)) for entry in entries), np.zeros((2, len(_COUNTS)), int))
    by_class = {name: dict(zip(_COUNTS, counts[label].tolist(), strict=True)) for name, label in CLASS_NAMES.items()}
    lost = {name: 1 - own["used"] / own["frames"] for name, own in by_class.items() if own["frames"]}
    if len(lost) == 2 and abs(lost["pain"] - lost["no pain"]) > 0.05:
        notes["frames are lost unevenly, which biases the data"] = [f"{v:.0%} of {name}" for name, v in lost.items()]
    return {"classes": {name: own["used"] for name, own in by_class.items()}, "faces": by_class}
