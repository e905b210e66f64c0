"""Finding the classes and other strata that cover fewer patients than a site's policy allows."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from fedward.core.messages import Statistics
from fedward.tasks.data import Record


class Coverage:
    """Counts the patients behind each stratum of a sum."""

    def __init__(self) -> None:
        self._pairs: set[tuple[Hashable, str]] = set()

    def add(self, patient: str, strata: Iterable[Hashable]) -> None:
        self._pairs.update((stratum, patient) for stratum in strata)

    @property
    def fewest_patients(self) -> float:
        """In any stratum that is not empty."""
        return min(Counter(stratum for stratum, _ in self._pairs).values(), default=np.inf)


def strata_of(scores: Statistics) -> list[tuple[str, int]]:
    """The strata that these scores count something in. Pain, for one, counts clips as well as frames."""
    counts = [name for name in scores if name.endswith("samples")]
    return [(name, int(index)) for name in counts for index in np.flatnonzero(scores[name])]


def fewest_patients_in_a_class(records: Sequence[Record]) -> float:
    coverage = Coverage()
    for record in records:
        coverage.add(record.keys[0], np.unique(record.classes).tolist())
    return coverage.fewest_patients
