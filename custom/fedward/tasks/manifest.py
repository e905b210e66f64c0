"""A manifest: one table that lists a site's files, with a patient and a label for each."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fedward.core.errors import UserError
from fedward.core.files import visible_entries, visible_files
from fedward.core.tables import LINE, column_name, is_table, read_table
from fedward.tasks.snapshot import active_snapshot
from fedward.tasks.withdrawal.lists import data_root, is_withdrawal_list
from fedward.tasks.withdrawal.patients import active_withdrawals

MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "manifest.xlsx")
PATIENT_ALIASES = dict.fromkeys(["patient_id", "patientid", "subject", "subject_id"], "patient")
MANIFEST_ALIASES = PATIENT_ALIASES | dict.fromkeys(["image", "image_path", "file", "filename", "file_path"], "path")


def find_manifest(path: Path) -> Path | None:
    """`path` itself if it is a file, or the manifest in that folder, which knows more than the layout does."""
    if not path.is_dir():
        return path
    return next((file for file in visible_entries(data_root(path)) if file.name.lower() in MANIFEST_NAMES), None)


def read_manifest(path: Path, label: str, aliases: Mapping[str, str]) -> list[dict[str, Any]]:
    """Its rows, with `path` resolved, a repeated row once, and `patient` None where the site has no ids at all.

    Withdrawn patients' rows are left out, and their files need not exist.
    """
    withdrawals = active_withdrawals()
    active_snapshot().watch([path])
    rows = list(read_table(path, ["path", "patient", label], {**MANIFEST_ALIASES, **aliases}).rows())
    if not rows:
        raise UserError(f"{path} has a header and no rows.")
    has_patients = any(row["patient"] for row in rows)
    by_file: dict[Path, dict[str, Any]] = {}
    for row in rows:
        if has_patients and not row["patient"]:
            raise UserError(f"{path}, line {row[LINE]} has no patient. Name one in every row, or in none.")
        withdrawn = withdrawals.excludes(row["patient"])
        if withdrawn and not row["path"]:
            continue
        row |= {"path": listed_file(path, row, "path", must_exist=not withdrawn), "patient": row["patient"] or None}
        first = by_file.setdefault(row["path"], row)
        if withdrawn and withdrawals.covers(first["patient"]):
            continue
        if (first["patient"], first[label]) != (row["patient"], row[label]):
            raise UserError(
                f"{path}, lines {first[LINE]} and {row[LINE]} list {row['path'].name} with another patient or {label}."
            )
    return [by_file[file] for file in sorted(by_file) if not withdrawals.covers(by_file[file]["patient"])]


def unlabelled_files(
    path: Path, wanted: Callable[[Path], bool], skips_folder: Callable[[str], bool]
) -> dict[Path, Path]:
    """A file, those that a table lists, or those below a folder, each with a distinct name for its outputs."""
    if path.is_file() and is_table(path) and not wanted(path):
        files = sorted({listed_file(path, row, "path") for row in read_table(path, ["path"], MANIFEST_ALIASES).rows()})
    else:
        files = list(filter(wanted, visible_files(path, skips_folder) if path.is_dir() else [path]))
        files = [file for file in files if not is_withdrawal_list(file.name)]
    if not files:
        raise UserError(f"{path} holds nothing that this model can take.")
    files = [Path(os.path.normpath(file)) for file in files]
    root, stems = os.path.commonpath([file.parent for file in files]), Counter(file.with_suffix("") for file in files)
    return {
        file: (file if stems[file.with_suffix("")] > 1 else file.with_suffix("")).relative_to(root) for file in files
    }


def class_names(own: Mapping[str, int]) -> dict[str, int]:
    """The spellings of two classes, in lower case."""
    numbers = {f"{label}{zeros}": label for label in (0, 1) for zeros in ("", ".0", ",0", ".00", ",00")}
    return {**numbers, "false": 0, "true": 1, "no": 0, "yes": 1, **own}


def class_of(manifest: Path, row: Mapping[str, Any], own: Mapping[str, int]) -> int:
    if (label := class_names(own).get(column_name(row["label"]).replace("_", " "))) is None:
        raise UserError(f"{manifest}, line {row[LINE]}: the label '{row['label']}' is none of 0, 1, {', '.join(own)}.")
    return label


def listed_file(manifest: Path, row: Mapping[str, Any], column: str, must_exist: bool = True) -> Path:
    if not row[column]:
        raise UserError(f"{manifest}, line {row[LINE]} has no {column}.")
    file = manifest.parent / row[column].replace("\\", "/")
    if must_exist:
        active_snapshot().watch([file])
        if not file.is_file():
            raise UserError(f"{manifest}, line {row[LINE]}: the {column} {file} does not exist.")
    return file
