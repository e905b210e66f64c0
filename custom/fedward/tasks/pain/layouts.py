"""Telling what kind of face data a site has."""

from collections import defaultdict
from pathlib import Path

from fedward.core.errors import UserError, some_of
from fedward.core.files import subfolder, visible_files
from fedward.core.tables import LINE
from fedward.tasks.data import Notes
from fedward.tasks.images import is_image, is_video
from fedward.tasks.manifest import class_of, find_manifest, read_manifest
from fedward.tasks.pain import biovid, unbc
from fedward.tasks.pain.clips import Clip, Photograph, Video
from fedward.tasks.pain.job import PainJob
from fedward.tasks.pain.openface import OpenFaceClip, crops_folder, is_openface_table
from fedward.tasks.snapshot import active_snapshot
from fedward.tasks.withdrawal.lists import data_root
from fedward.tasks.withdrawal.patients import active_withdrawals

CLASS_NAMES = {"no pain": 0, "pain": 1}


def find_clips(path: Path, job: PainJob, notes: Notes) -> tuple[list[Clip], list[Clip]]:
    """The clips to use, and those that this job's settings leave out."""
    root = data_root(path) if path.is_dir() else path
    if manifest := find_manifest(root):
        return _listed(manifest), []
    if subfolder(root, "images") and subfolder(root, "frame_labels"):
        return unbc.find_unbc(root, job.pain_above_pspi, notes), []
    return _by_name(root, job, notes)


def _listed(manifest: Path) -> list[Clip]:
    clips: list[Clip] = []
    for row in read_manifest(manifest, "label", {"pain": "label"}):
        path, label = row["path"], class_of(manifest, row, CLASS_NAMES)
        if not row["patient"]:
            raise UserError(f"{manifest} names no patients. Without them one person would be trained and tested on.")
        if is_image(path):
            clips.append(Photograph(path, row["patient"], label))
        elif is_video(path):
            clips.append(Video(path, row["patient"], label))
        elif is_openface_table(path):
            active_snapshot().watch([crops_folder(path)])  # its time changes when a crop is added
            clips.append(OpenFaceClip(path, row["patient"], label))
        else:
            raise UserError(
                f"{manifest}, line {row[LINE]}: {path.name} is not an image, a video, or an OpenFace table with its "
                "_aligned folder beside it."
            )
    return clips


def _by_name(root: Path, job: PainJob, notes: Notes) -> tuple[list[Clip], list[Clip]]:
    """BioVid's videos, or OpenFace's output for BioVid or UNBC, whose names say what they show."""
    withdrawals = active_withdrawals()

    def skips_folder(name: str) -> bool:
        return name.endswith("_aligned") or name.lower() == "frame_labels" or withdrawals.skips_folder(name)

    files = visible_files(root, skips_folder)
    tables, videos = list(filter(is_openface_table, files)), list(filter(is_video, files))
    index = next((file for file in files if file.name.lower() == "samples.csv"), None)
    samples = biovid.read_samples([*videos, *tables], index, job, notes)
    clips: list[Clip] = []
    unused: list[Clip] = []
    for path, subject, label in samples:
        clip = (OpenFaceClip if is_openface_table(path) else Video)(path, subject, label or 0, *job.biovid_frames)
        (unused if label is None else clips).append(clip)
    labels = unbc.find_labels(root)
    subjects_of_sequence = defaultdict(list)
    for subject, sequence in labels:
        subjects_of_sequence[sequence].append(subject)
    for path in [*videos, *tables]:
        subjects = subjects_of_sequence[path.stem.lower()] if is_openface_table(path) else []
        if len(subjects) > 1:
            raise UserError(f"{path} fits a sequence of each of {some_of(subjects)}. Give each sequence its own name.")
        if subjects and withdrawals.covers(subjects[0]):
            continue
        if frames := subjects and labels[subjects[0], path.stem.lower()]:
            own = tuple(frames[name] for name in sorted(frames))
            clips.append(OpenFaceClip(path, own[0].path.parents[1].name, own, pain_above=job.pain_above_pspi))
        elif not biovid.is_biovid(path):
            notes["nothing gives its patient and label; list it in manifest.csv"].append(path.name)
    if not (tables or videos):
        raise UserError(
            f"{root} holds no face data. Expected UNBC's Images/ beside Frame_Labels/, BioVid's video/, OpenFace's "
            "output, or a manifest with the columns path, patient and label."
        )
    return clips, unused
