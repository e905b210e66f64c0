"""A pain curve for each video, and a score for each photograph."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from fedward.core.errors import UserError
from fedward.core.progress import log, tracked
from fedward.core.spreadsheets import write_csv
from fedward.tasks.images import is_image, is_video
from fedward.tasks.manifest import unlabelled_files
from fedward.tasks.pain.clips import Clip, Photograph, Video
from fedward.tasks.pain.job import PainJob
from fedward.tasks.pain.models import SCORING_BATCH, PainNetwork, pain_probabilities
from fedward.tasks.pain.openface import OpenFaceClip, is_openface_table
from fedward.tasks.risk_curve import save_curve
from fedward.tasks.video import Unusable

HEADER = ("file", "frame", "seconds", "pain", "over_threshold")


def predict(path: Path, job: PainJob, model: PainNetwork, threshold: float, out: Path) -> None:
    files = unlabelled_files(path, lambda file: _clip(file) is not None, lambda name: name.endswith("_aligned"))
    write_csv(out / "predictions.csv", HEADER, _rows(files, job, model, threshold, out))


def _clip(path: Path) -> Clip | None:
    kinds = ((is_image, Photograph), (is_video, Video), (is_openface_table, OpenFaceClip))
    return next((kind(path, None, 0) for fits, kind in kinds if fits(path)), None)


def _rows(files: dict[Path, Path], job: PainJob, model: PainNetwork, threshold: float, out: Path) -> Iterator[tuple]:
    faceless = 0
    for file, name in tracked(files.items(), len(files), "Predicting"):
        try:
            scored = list(_scored(_clip(file) or Photograph(file, None, 0), job, model))
        except Unusable as reason:
            raise UserError(f"Cannot use {file}: {reason}. Replace it or remove it.") from reason
        if len(scored) > 1:
            _, seconds, scores = np.array(scored, float).T
            save_curve(out / "curves" / f"{name}.png", seconds, scores, "Pain score", threshold)
        faceless += sum(score is None for *_, score in scored)
        yield from ((str(name), *row, None if row[-1] is None else int(row[-1] >= threshold)) for row in scored)
    if faceless:
        log.warning("%d frames show no single face, and have no score.", faceless)


def _scored(clip: Clip, job: PainJob, model: PainNetwork) -> Iterator[tuple[int, float | None, float | None]]:
    frames = iter(clip.frames(job.side))
    while batch := list(islice(frames, SCORING_BATCH)):
        faces = [frame.face for frame in batch if frame.face is not None]
        scores = iter(pain_probabilities(np.stack(faces), model).tolist() if faces else ())
        yield from ((frame.number, frame.seconds, None if frame.face is None else next(scores)) for frame in batch)
