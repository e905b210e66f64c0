"""Reading and writing files so that nothing is lost or half written."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fedward.core.errors import UserError

RESUME_FOLDER = ".resume"
"""In the folder of a simulation that has not completed."""


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a draft to write, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        if durable:
            _flush(draft)
        draft.replace(path)
        if durable:
            _flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def read_text(path: Path, most_bytes: int) -> str:
    with explaining_text_errors(path):
        if path.stat().st_size > most_bytes:
            raise UserError(f"{path} is over the limit of {most_bytes:,} bytes for this kind of file.")
        return path.read_text(encoding="utf-8-sig")


@contextmanager
def explaining_text_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def require_unused(folder: Path) -> None:
    """Refuse to write over anything that a user already has."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists and is not an empty folder. Name another one, or remove it.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a draft that only its owner can read. It becomes `folder` once it is whole."""
    require_unused(folder)
    target = folder.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".part-", dir=target if target.exists() else target.parent) as draft:
        yield Path(draft)
        target.mkdir(mode=0o700, exist_ok=True)
        for entry in list(Path(draft).iterdir()):
            entry.rename(target / entry.name)


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in name order, without those that operating systems and archivers leave behind."""
    litter = {"thumbs.db", "desktop.ini", "__macosx"}
    entries = [entry for entry in folder.iterdir() if entry.name.lower() not in litter]
    entries = [entry for entry in entries if not entry.name.startswith((".", "~$"))]
    return sorted(entries, key=lambda entry: entry.name)


def visible_files(folder: Path, skips_folder: Callable[[str], bool] = lambda name: False) -> list[Path]:
    """All files below a folder. Links are followed, each folder once."""
    files, pending, seen = [], [folder], set()
    while pending:
        if (real := (current := pending.pop()).resolve()) not in seen:
            seen.add(real)
            for entry in visible_entries(current):
                if not entry.is_dir():
                    files.append(entry)
                elif not skips_folder(entry.name):
                    pending.append(entry)
    return sorted(files)


def subfolder(parent: Path, name: str) -> Path | None:
    """The folder of that lower-case name, in any case, and the inner one where it is nested twice."""
    found = next((entry for entry in visible_entries(parent) if entry.name.lower() == name and entry.is_dir()), None)
    return found and (subfolder(found, name) or found)
