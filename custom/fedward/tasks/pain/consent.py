"""Patients who withdrew consent."""

import re
from collections.abc import Collection

from fedward.core.errors import UserError, some_of
from fedward.core.files import read_text, unwrapped, visible_entries
from fedward.tasks.pain.job import PainSource

FILE_NAME = "withdrawn.txt"


def withdrawn_ids(source: PainSource) -> list[str]:
    """From the settings, and from a file among the data."""
    listed = list(source.withdrawn)
    for folder in {source.folder, unwrapped(source.folder)}:
        for file in visible_entries(folder):
            if file.name.lower() == FILE_NAME:
                listed += [line.strip() for line in read_text(file, 2**20).splitlines() if line.strip()]
    return listed


def match_patients(
    listed: Collection[str], patients: Collection[str], source: PainSource
) -> tuple[set[str], UserError | None]:
    """The listed patients' ids in lower case, and the error for any that names nobody."""
    known: dict[str, set[str]] = {}
    for patient in map(str.casefold, patients):
        unbc = re.fullmatch(r"(\d{3})-([a-z]{2}\1)", patient)  # UNBC's 042-ll042 also goes by either half
        for name in (patient, *(unbc.groups() if unbc else ())):
            known.setdefault(name, set()).add(patient)
    unknown = [name for name in listed if name.casefold() not in known]
    error = UserError(
        f"The withdrawn patients {some_of(unknown)} are not among the ids in {source.path} "
        f"({some_of(sorted(patients))}). Correct each, or take it off the list if its files are gone."
    )
    return {patient for name in listed for patient in known.get(name.casefold(), ())}, error if unknown else None
