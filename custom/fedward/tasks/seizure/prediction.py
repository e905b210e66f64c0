"""A risk curve, with alarms, for each recording. No seizure list is read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from fedward.core.errors import UserError, some_of
from fedward.core.progress import log, tracked
from fedward.core.spreadsheets import write_csv
from fedward.tasks.cache import Decoded
from fedward.tasks.data import Notes
from fedward.tasks.manifest import unlabelled_files
from fedward.tasks.risk_curve import save_curve
from fedward.tasks.seizure.alarms import raise_alarms
from fedward.tasks.seizure.columns import FEATURES, WINDOW_SECONDS
from fedward.tasks.seizure.data import NOT_SOURCE_DATA
from fedward.tasks.seizure.extraction import Filters, Stretch, extract_stretch
from fedward.tasks.seizure.feature_tables import is_feature_table, read_unlabelled
from fedward.tasks.seizure.job import SeizureJob, SeizureSource
from fedward.tasks.seizure.network import SeizureNetwork
from fedward.tasks.seizure.raw import filters_for, usable_stretches
from fedward.tasks.seizure.recordings import Recording, is_recording, survey_recording
from fedward.tasks.seizure.scoring import mean_probabilities
from fedward.tasks.seizure.survey import Survey

HEADER = ("file", "seconds", "risk", "over_threshold", "alarm", "channels")


def predict(source: SeizureSource, job: SeizureJob, model: SeizureNetwork, threshold: float, out: Path) -> None:
    columns = job.features or FEATURES
    if source.path.is_file() and is_feature_table(source.path, columns):
        _predict_table(read_unlabelled(source.path, columns), model, threshold, out)
    elif set(columns) <= set(FEATURES):
        write_csv(out / "predictions.csv", HEADER, _recordings(source, job, model, threshold, out))
    else:
        raise UserError(f"This model takes a table with the columns {some_of(columns, 20)}. {source.path} is not one.")


def _predict_table(rows: np.ndarray, model: SeizureNetwork, threshold: float, out: Path) -> None:
    channels = np.isfinite(rows).all(1).astype(int)
    risks = _risks(model, rows[channels > 0], channels)
    cells = ((number, *_verdict(risk, threshold)) for number, risk in enumerate(risks.tolist(), start=1))
    write_csv(out / "predictions.csv", ("row", *HEADER[2:4]), cells)


def _recordings(
    source: SeizureSource, job: SeizureJob, model: SeizureNetwork, threshold: float, out: Path
) -> Iterator[tuple]:
    files, scored = unlabelled_files(source.path, is_recording, NOT_SOURCE_DATA.__contains__), 0
    notes: Notes = defaultdict(list)
    for path, name in tracked(files.items(), len(files), "Predicting"):
        survey = Survey.model_validate(survey_recording(Recording(path)).facts)
        if not (stretches := usable_stretches(path, survey, source, notes)):
            continue
        begins = np.concatenate([stretch.onsets for stretch in stretches])
        risks, channels = _score(stretches, filters_for(job, source), job, model)
        usable = np.flatnonzero(channels)
        alarms = usable[raise_alarms(begins[usable], risks[usable] >= threshold, job)]
        gaps = np.flatnonzero(np.diff(begins) > 1.5 * WINDOW_SECONDS) + 1
        curve = np.insert(begins, gaps, begins[gaps]), np.insert(risks, gaps, np.nan)
        save_curve(out / "curves" / f"{name}.png", *curve, "Risk score", threshold, begins[alarms].tolist())
        raised, scored = np.isin(np.arange(len(begins)), alarms), scored + 1
        for second, risk, alarm, count in zip(
            *(own.tolist() for own in (begins, risks, raised, channels)), strict=True
        ):
            yield str(name), second, *_verdict(risk, threshold), int(alarm), count
    remarks = [f"{some_of(names, 3)}: {reason}" for reason, names in notes.items()]
    if not scored:
        raise UserError(f"No recording in {source.path} can be used. {'. '.join(remarks)}.")
    for remark in remarks:
        log.warning("%s", remark)


def _score(
    stretches: Sequence[Stretch], filters: Filters, job: SeizureJob, model: SeizureNetwork
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's risk, and its number of usable channels."""
    columns = [FEATURES.index(name) for name in job.features or FEATURES]

    def scored(decoded: Decoded) -> tuple[np.ndarray, np.ndarray]:
        channels = np.array(decoded.facts["channels"])
        return _risks(model, decoded.arrays["features"][:, columns], channels), channels

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        extracted = tracked(pool.map(partial(extract_stretch, filters=filters), stretches), len(stretches), "Stretches")
        risks, channels = zip(*map(scored, extracted), strict=True)
    return np.concatenate(risks), np.concatenate(channels)


def _risks(model: SeizureNetwork, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
    risks = np.full(len(channels), np.nan)
    if len(rows):
        risks[channels > 0] = mean_probabilities(model, torch.from_numpy(rows), channels[channels > 0])
    return risks


def _verdict(risk: float, threshold: float) -> tuple[float | None, int | None]:
    return (None, None) if np.isnan(risk) else (risk, int(risk >= threshold))
