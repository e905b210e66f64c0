"""BioVid Part A: short videos whose names give the subject and the heat level."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedward.core.errors import UserError
from fedward.core.tables import LINE, read_table
from fedward.tasks.data import Notes
from fedward.tasks.pain.job import PainJob
from fedward.tasks.withdrawal.patients import active_withdrawals

_NAME = re.compile(r"(.+)-(bl1|pa[1-4])-\d+", re.IGNORECASE)
# The subjects whom the database's authors advise leaving out, as they show no expression.
UNEXPRESSIVE = frozenset({
    "082315_w_60", "082414_m_64", "082909_m_47", "083009_w_42", "083013_w_47", "083109_m_60", "083114_w_55",
    "091914_m_46", "092009_m_54", "092014_m_56", "092509_w_51", "092714_m_64", "100514_w_51", "100914_m_39",
    "101114_w_37", "101209_w_61", "101809_m_59", "101916_m_40", "111313_m_64", "120614_w_61",
})  # fmt: skip


class Sample(NamedTuple):
    path: Path
    subject: str
    label: int | None
    """None for a class or subject that the job leaves out."""


def is_biovid(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.stem))


def read_samples(paths: Sequence[Path], table: Path | None, job: PainJob, notes: Notes) -> list[Sample]:
    """`paths` are videos, or OpenFace's tables of them. `table` is samples.csv, which is checked against the names."""
    withdrawals = active_withdrawals()
    named = {path.stem.lower(): (path, match) for path in paths if (match := _NAME.fullmatch(path.stem))}
    for row in read_table(table, ["subject_name", "class_name", "sample_name"]).rows() if table else ():
        if withdrawals.excludes(row["subject_name"]):
            continue
        if row["sample_name"].lower() not in named:
            notes["listed in samples.csv, but not there"].append(row["sample_name"])
        elif not row["sample_name"].lower().startswith(f"{row['subject_name']}-{row['class_name']}-".lower()):
            raise UserError(
                f"{table}, line {row[LINE]} gives {row['sample_name']} another subject or class than its name."
            )
    classes = dict.fromkeys(job.biovid_no_pain, 0) | dict.fromkeys(job.biovid_pain, 1)
    samples = []
    for path, match in named.values():
        if withdrawals.excludes(match[1]):
            continue
        label = next((value for name, value in classes.items() if name == match[2].lower()), None)
        if job.biovid_exclusions and match[1].lower() in UNEXPRESSIVE:
            notes["subject who shows no expression"].append(path.name)
            label = None
        elif label is None:
            notes["class that the job does not use"].append(path.name)
        samples.append(Sample(path, match[1], label))
    return samples
