"""Which samples belong to one protected unit."""

from collections.abc import Sequence

import numpy as np

from fedward.core.privacy import Unit
from fedward.tasks.data import Record


def owners(records: Sequence[Record], unit: Unit) -> np.ndarray:
    """For each sample, its unit's number."""
    samples = [record.samples for record in records]
    if unit == "patient":
        numbers: dict[str, int] = {}
        own = [numbers.setdefault(record.keys[0], len(numbers)) for record in records]
        return np.repeat(np.array(own, int), samples)
    return np.arange(sum(samples)) if unit == "record" else np.zeros(sum(samples), int)


def count_patients(records: Sequence[Record]) -> int:
    """Where a site has no patient ids, a sequence or an image stands in for one."""
    return len({record.keys[0] for record in records})
