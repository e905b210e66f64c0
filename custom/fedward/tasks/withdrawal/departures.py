"""Remembering which ids have left a data set, to tell a patient whose files were deleted from a typo."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from fedward.core.files import write_text
from fedward.tasks.withdrawal.patients import names_of

FORMAT = 1
FILE_NAME = "patients.json"


def departed_among(names: Iterable[str], patients: Iterable[str], cache_folder: Path) -> set[str]:
    """Record the data's `patients`, and return those of `names` that it once had.

    An id that vanishes just as another appears may have been renamed, so it does not count as departed.
    """
    path = cache_folder / FILE_NAME
    before, departed = _read(path)
    present = {_hashed(name) for patient in patients for name in names_of(patient)}
    if present != before:
        departed = (departed | before if present < before else departed) - present
        write_text(path, json.dumps({"format": FORMAT, "present": sorted(present), "departed": sorted(departed)}))
    return {name for name in names if _hashed(name) in departed}


def _read(path: Path) -> tuple[set[str], set[str]]:
    try:
        stored = json.loads(path.read_bytes())
        return set(stored["present"]), set(stored["departed"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):  # like the rest of the cache, it may be lost
        return set(), set()


def _hashed(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:16]
