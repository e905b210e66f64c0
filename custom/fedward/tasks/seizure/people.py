"""Patient ids that stand for one person."""

from collections.abc import Collection

from scipy.cluster.hierarchy import DisjointSet

from fedward.core.errors import UserError, some_of
from fedward.tasks.seizure.job import SeizureSource

_CHBMIT_SAME_PERSON = ("chb01", "chb21")


def people(source: SeizureSource, ids: Collection[str]) -> dict[str, str]:
    """For each of the site's ids, in lower case, the id that stands for that person."""
    stated = [[name.casefold() for name in group] for group in source.same_person]
    if unknown := [name for group in stated for name in group if name not in ids]:  # or a typo would split a person
        raise UserError(
            f"same_person names {some_of(unknown)}, but the ids in {source.path} are {some_of(sorted(ids))}."
        )
    sets = DisjointSet([*ids, *_CHBMIT_SAME_PERSON])
    for group in (_CHBMIT_SAME_PERSON, *stated):
        for name in group[1:]:
            sets.merge(group[0], name)
    return {name: min(sets.subset(name)) for name in ids}
