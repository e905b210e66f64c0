"""Finding and reading lists of withdrawn patients, and refusing those under another name or in another place."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fedward.core.errors import UserError
from fedward.core.files import read_text, visible_entries
from fedward.tasks.data import Source
from fedward.tasks.snapshot import Snapshot, Tree

LIST_NAME = "withdrawn.txt"
_MOST_BYTES = 2**20
_KEYWORD = re.compile(r"wi[dth]{1,4}(?:[ _-]d)?r(?:aw|ew|wa)|opt(?:ed)?[ _-]?out|revoked")
_FOLDER_NAME = re.compile(r"withdraw(?:n|als)(?:[ _-](?:patients|subjects|consent))?(?:\.txt)?", re.IGNORECASE)
_DOCUMENT_SUFFIXES = frozenset({
    "", ".txt", ".text", ".lst", ".list", ".csv", ".tsv", ".json", ".parquet", ".npz",
    ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".docx", ".doc", ".odt", ".rtf", ".pdf",
})  # fmt: skip
_HEADER_WORDS = frozenset({
    "patient", "patients", "patientid", "subject", "subjects", "participant", "participants", "id", "ids",
    "withdrawn", "withdrawal", "withdrawals", "consent", "list", "of",
})  # fmt: skip
_COPY_WORDS = frozenset({"copy", "new", "old", "final", "v", "txt", "csv", "form", "log"})


class IdList(NamedTuple):
    ids: list[str]
    header: str | None = None
    """A first line that reads like a header. It counts as an id only where a patient has it."""


def is_withdrawal_list(name: str) -> bool:
    """Tell from its name whether a file is the list, or may have been meant as one."""
    name = name.casefold()
    if not _KEYWORD.search(name) or name.startswith((".", "~$")) or name.endswith("~"):
        return False
    file = Path(name)
    words = set(re.findall(r"[a-z]+", file.stem))
    if "withdrawal" in words and not words <= _HEADER_WORDS | _COPY_WORDS:
        return False  # a colonoscope's withdrawal, or a drug's
    return file.suffix in _DOCUMENT_SUFFIXES or file.stem == "withdrawn"


def data_root(folder: Path) -> Path:
    """Find the data below the folders that unpacking an archive wraps it in, any of which may hold the list."""
    entries = [entry for entry in visible_entries(folder) if entry.name.lower() != LIST_NAME]
    is_wrapper = len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink()
    return data_root(entries[0]) if is_wrapper else folder


def find_lists(source: Source, tree: Tree | None, snapshot: Snapshot) -> list[Path]:
    """Find the data set's lists. `tree` is what lies in its folder, unless the source is one file."""
    if tree is None:
        return _checked(snapshot.search(_lists_in, source.folder), source)
    for folder in map(Path, sorted(tree.folders - {str(source.folder)})):
        if _FOLDER_NAME.fullmatch(folder.name):
            raise UserError(
                f"The folder {folder} withdraws nobody. Move it out of {source.folder}, and list its patients' ids in "
                f"{source.folder / LIST_NAME}."
            )
    found = (Path(file) for file in tree.files if is_withdrawal_list(file.rpartition(os.sep)[2]))
    lists = _checked(found, source)
    for file in lists:
        if not data_root(source.folder).is_relative_to(file.parent):
            raise UserError(f"{file} is in a subfolder, where it is not read. Move it to {source.folder}.")
    return lists


def find_nearby_lists(source: Source, tree: Tree | None, snapshot: Snapshot) -> list[Path]:
    """Find lists that may be another data set's: a folder up or down, and around the files that a manifest names."""
    folders = {source.folder.parent}
    outside = snapshot.stamps.keys() - (tree.files if tree else set()) - {str(source.path)}
    for name in {file.rpartition(os.sep)[0] for file in outside}:
        folder = Path(os.path.normpath(name or os.sep))
        folders |= {folder, folder.parent}
        folders |= {parent for parent in folder.parents if parent.is_relative_to(source.folder)}
    folders = {folder for folder in folders - {source.folder} if not (tree and str(folder) in tree.folders)}
    found = {file for folder in folders for file in snapshot.search(_lists_in, folder)}
    if tree is None:
        found |= snapshot.search(_lists_one_down, source.folder)
    return _checked(found, source)


def read_ids(file: Path, snapshot: Snapshot) -> IdList:
    snapshot.watch([file])
    lines = [line.strip().strip('"').strip() for line in read_text(file, _MOST_BYTES).splitlines()]
    ids = [line for line in lines if line]
    if ids and set(re.split(r"[\s_-]+", ids[0].casefold().strip("#: "))) <= _HEADER_WORDS:
        return IdList(ids[1:], ids[0])
    return IdList(ids)


def _checked(files: Iterable[Path], source: Source) -> list[Path]:
    lists = sorted(files)
    for file in lists:
        if file.name.lower() != LIST_NAME:
            raise UserError(
                f"{file} looks like a list of withdrawn patients, but only {LIST_NAME} is read. Put its ids in "
                f"{source.folder / LIST_NAME}, one to a line, and remove it. If it is no such list, rename it."
            )
    return lists


def _lists_in(folder: Path) -> frozenset[Path]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 (a busy folder has too many entries to make a Path of each)
    except OSError:  # a folder that may not be listed can still let its files be opened
        names = [LIST_NAME] if os.path.lexists(folder / LIST_NAME) else []
    if not _KEYWORD.search("\n".join(names).casefold()):
        return frozenset()
    return frozenset(folder / name for name in names if is_withdrawal_list(name) and not (folder / name).is_dir())


def _lists_one_down(folder: Path) -> frozenset[Path]:
    """Look for the list's exact name in each subfolder, without listing any of them."""
    try:
        with os.scandir(folder) as entries:
            places = [entry.path + os.sep + LIST_NAME for entry in entries if not entry.is_file(follow_symlinks=False)]
    except OSError:
        return frozenset()
    return frozenset(map(Path, filter(os.path.lexists, places)))
