"""Telling what kind of face data a site has."""

from collections.abc import Collection
from pathlib import Path

from fedward.core.errors import UserError
from fedward.core.files import subfolder, unwrapped, visible_files
from fedward.core.tables import LINE
from fedward.tasks.data import Notes
from fedward.tasks.images import is_image, is_video
from fedward.tasks.manifest import class_of, find_manifest, read_manifest
from fedward.tasks.pain import biovid, unbc
from fedward.tasks.pain.clips import Clip, Photograph, Video
from fedward.tasks.pain.job import PainJob
from fedward.tasks.pain.openface import OpenFaceClip, is_openface_table

CLASS_NAMES = {"no pain": 0, "pain": 1}


def find_clips(path: Path, job: PainJob, gone: Collection[str], notes: Notes) -> tuple[list[Clip], list[Clip]]:
    """The clips to use, and those that this job's settings leave out. Patients in `gone` may have no files."""
    root = unwrapped(path) if path.is_dir() else path
    if manifest := find_manifest(root):
        return _listed(manifest, gone), []
    if subfolder(root, "images") and subfolder(root, "frame_labels"):
        return unbc.find_unbc(root, job.pain_above_pspi, notes), []
    return _by_name(root, job, notes)


def _listed(manifest: Path, gone: Collection[str]) -> list[Clip]:
    clips: list[Clip] = []
    for row in read_manifest(manifest, "label", {"pain": "label"}, gone):
        path, label = row["path"], class_of(manifest, row, CLASS_NAMES)
        if not row["patient"]:
            raise UserError(f"{manifest} names no patients. Without them one person would be trained and tested on.")
        if is_image(path):
            clips.append(Photograph(path, row["patient"], label))
        elif is_video(path):
            clips.append(Video(path, row["patient"], label))
        elif is_openface_table(path) or row["patient"].casefold() in gone:
            clips.append(OpenFaceClip(path, row["patient"], label))
        else:
            raise UserError(
                f"{manifest}, line {row[LINE]}: {path.name} is not an image, a video, or an OpenFace table with its "
                "_aligned folder beside it."
            )
    return clips


def _by_name(root: Path, job: PainJob, notes: Notes) -> tuple[list[Clip], list[Clip]]:
    """BioVid's videos, or OpenFace's output for BioVid or UNBC, whose names say what they show."""
    files = visible_files(root, lambda name: name.endswith("_aligned") or name.lower() == "frame_labels")
    tables, videos = list(filter(is_openface_table, files)), list(filter(is_video, files))
    index = next((file for file in files if file.name.lower() == "samples.csv"), None)
    samples = biovid.read_samples([*videos, *tables], index, job, notes)
    clips: list[Clip] = []
    unused: list[Clip] = []
    for path, subject, label in samples:
        clip = (OpenFaceClip if is_openface_table(path) else Video)(path, subject, label or 0, *job.biovid_frames)
        (unused if label is None else clips).append(clip)
    labels = unbc.find_labels(root)
    for path in [*videos, *tables]:
        if frames := is_openface_table(path) and labels.get(path.stem.lower()):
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
