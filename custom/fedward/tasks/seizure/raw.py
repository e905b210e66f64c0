"""From a folder of recordings and seizure lists to labelled windows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedward.core.errors import UserError
from fedward.tasks.cache import Cache, Entry
from fedward.tasks.data import Dataset, Notes
from fedward.tasks.seizure import inventory
from fedward.tasks.seizure.columns import FEATURES, WINDOW_SECONDS
from fedward.tasks.seizure.extraction import LEAST_RATE, Filters, Stretch, extract_stretch, stretches_of
from fedward.tasks.seizure.job import SeizureJob, SeizureSource
from fedward.tasks.seizure.lists import Lists
from fedward.tasks.seizure.montage import choose_channels
from fedward.tasks.seizure.people import Owners
from fedward.tasks.seizure.recordings import Recording, survey_recording
from fedward.tasks.seizure.survey import Survey
from fedward.tasks.seizure.timeline import INTERICTAL, PREICTAL, UNLABELLED, Span, Timeline
from fedward.tasks.seizure.windows import Windows, describe_patients
from fedward.tasks.snapshot import active_snapshot
from fedward.tasks.withdrawal.patients import active_withdrawals

Surveys = dict[Path, Survey]


@dataclass(frozen=True)
class _Labelled:
    stretch: Stretch
    patient: str
    labels: np.ndarray
    timing: dict[str, Any]


def read_recordings(
    recordings: Sequence[Path],
    lists: Lists,
    source: SeizureSource,
    job: SeizureJob,
    cache: Cache,
) -> Dataset:
    notes: Notes = defaultdict(list)
    owners = Owners(lists.listings, source, alone=len(recordings) == 1)
    surveys, withdrawn = _surveys(recordings, owners, cache.part("surveys"))
    stretches = {path: usable_stretches(path, survey, source, notes) for path, survey in surveys.items()}
    spans = inventory.spans_by_patient(surveys | withdrawn, lists, source, notes)
    labelled = [part for patient, own in spans.items() for part in _labelled(patient, own, stretches, job, notes)]
    filters = filters_for(job, source)
    extract = partial(extract_stretch, filters=filters)
    items, unused = [part.stretch for part in labelled], list(map(Recording, surveys))
    entries = cache.prepare(items, extract, asdict(filters), unused, optional=lambda stretch: True)
    windows = []
    for part, entry in zip(labelled, entries, strict=True):
        if fault := entry.facts.get("fault"):
            minute = part.stretch.onsets[0] // 60
            notes[f"left out: a stretch {fault}"].append(f"{part.stretch.recording.path.name} from minute {minute:.0f}")
        elif (part.labels != UNLABELLED).any():
            windows.append(_windows(part, entry))
    records = [record for record in windows if record.samples]
    details = _details(spans, surveys, records, [record.entry for record in windows])
    return Dataset(list(records), dict(notes), details, FEATURES)


def _surveys(recordings: Sequence[Path], owners: Owners, cache: Cache) -> tuple[Surveys, Surveys]:
    """Survey the recordings that stay, and the withdrawn. Those are opened only if nothing else says whose they are."""
    withdrawals = active_withdrawals()

    def is_withdrawn(path: Path, header_code: str) -> bool:
        patient = owners.of(path, header_code)
        return withdrawals.covers(patient) and withdrawals.excludes(patient)

    paths = [path for path in recordings if not is_withdrawn(path, "")]
    active_snapshot().watch(file for path in paths for file in Recording(path).companions)
    entries = dict(zip(paths, cache.prepare(list(map(Recording, paths)), survey_recording, {}), strict=True))
    surveys = {path: Survey.model_validate(entries[path].facts if path in entries else {}) for path in recordings}
    kept = {path: surveys.pop(path) for path in paths if not is_withdrawn(path, surveys[path].patient_code)}
    cache.evict([entries[path] for path in paths if path not in kept], [])
    return kept, surveys


def filters_for(job: SeizureJob, source: SeizureSource) -> Filters:
    return Filters(job.highpass_hz, job.lowpass_hz, (source.mains_hz,) if source.mains_hz else (50, 60))


def usable_stretches(path: Path, survey: Survey, source: SeizureSource, notes: Notes) -> list[Stretch]:
    try:
        if survey.fault:
            raise UserError(survey.fault)
        channels, remarks = choose_channels(survey.signals, source.blank_unit, LEAST_RATE)
    except UserError as error:
        notes[f"refused: {error}"].append(path.name)
        return []
    stretches = list(stretches_of(Recording(path), channels, survey.pieces))
    if not stretches:
        notes[f"refused: it is shorter than one window of {WINDOW_SECONDS} s"].append(path.name)
    for remark in remarks:
        notes[remark].append(path.name)
    if survey.truncated:
        notes["shorter than its header says; read as far as it goes"].append(path.name)
    return stretches


def _labelled(
    patient: str, spans: Sequence[Span], stretches: Mapping[Path, list[Stretch]], job: SeizureJob, notes: Notes
) -> Iterator[_Labelled]:
    """Label each stretch that any job could use, so that what is decoded does not depend on this job's minutes."""
    timeline = Timeline([span for span in spans if span.label is None], job, notes)
    for span in spans:
        if span.path not in stretches:
            notes["listed, but not there"].append(span.path.name)
        for stretch in stretches.get(span.path, []):
            if span.label is not None:
                yield _Labelled(stretch, patient, np.full(stretch.windows, span.label, np.int8), {})
                continue
            labels, coming = timeline.label(span.path, stretch.onsets)
            clock, start = timeline.places[span.path]
            if (0, span.seconds) not in span.unclear:
                timing = {"clock": clock, "begins": start + stretch.onsets, "coming": coming}
                yield _Labelled(stretch, patient, labels, timing)


def _windows(part: _Labelled, entry: Entry) -> Windows:
    channels = np.array(entry.facts["channels"])
    samples = int(((part.labels != UNLABELLED) & (channels > 0)).sum())
    links = (f"signal:{entry.facts['content']}",)
    return Windows(entry, samples, part.patient, links, labels=part.labels, channels=channels, **part.timing)


def _details(
    spans: Mapping[str, Sequence[Span]],
    surveys: Mapping[Path, Survey],
    records: Sequence[Windows],
    entries: list[Entry],
) -> dict[str, Any]:
    classes, counts = describe_patients(records)
    by_patient = {}
    for patient, own in spans.items():
        seconds = sum(piece.seconds for span in own if span.path in surveys for piece in surveys[span.path].pieces)
        windows = counts.get(patient, Counter())
        by_patient[patient] = {
            "hours": seconds / 3600,
            "seizures": sum(len(span.seizures) for span in own),
            "interictal": windows[INTERICTAL],
            "preictal": windows[PREICTAL],
            "unlabelled": int(seconds // WINDOW_SECONDS) - windows.total(),
        }
    return {
        "recordings": len(surveys),
        "hours": sum(row["hours"] for row in by_patient.values()),
        "seizures": sum(row["seizures"] for row in by_patient.values()),
        "classes": classes,
        "class_hours": {name: count * WINDOW_SECONDS / 3600 for name, count in classes.items()},
        "dropped_channel_windows": {
            kind: sum(entry.facts[kind] for entry in entries) for kind in ("flat", "saturated")
        },
        "by_patient": by_patient,
    }
