"""The cells of a study: each is one run."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from fedward.core.errors import UserError
from fedward.core.job import STRATEGY_KEYS, Job
from fedward.core.settings import key_name
from fedward.study.cohort import Layout
from fedward.study.spec import Arm, Spec
from fedward.tasks import parse_job
from fedward.tasks.cache import digest

MOST_CELLS = 100_000


class Contender(NamedTuple):
    """One way to train, whose settings a search chooses."""

    arm: Arm
    layout: Layout
    variant: str
    strategy: str = "fedavg"
    privacy: str = ""
    site: str | None = None
    """The one that trains alone."""


@dataclass(frozen=True)
class Cell:
    contender: Contender
    fold: int
    point: dict[str, Any]
    job: Job
    data: str
    """Changes with the data, and with how it is cut."""

    @cached_property
    def name(self) -> str:
        """What a finished cell is found by. Labels are no part of it, so a study can be renamed and extended."""
        arm, layout, *_, site = self.contender
        return digest([self.data, arm, layout, site, self.fold, self.job.model_dump(mode="json")])[:16]


def base_job(spec: Spec) -> Job:
    """Every cell runs its whole course, so that the last quarters of two cells' rounds can be compared."""
    return parse_job({"task": spec.task}, "The study").changed(
        {"quick": {}, "patience": None} | spec.settings, "settings"
    )


def layouts_of(spec: Spec) -> list[Layout]:
    crossed = product(spec.partition, spec.sites or [None])
    return list(dict.fromkeys(Layout(own, None if own == "one_patient" else sites) for own, sites in crossed))


def central_layout(layout: Layout) -> Layout:
    """Pooled data is the same however it was cut into sites."""
    return Layout("stratified" if layout.leaks else "patients", 1)


def list_cells(spec: Spec, data: str, trainers: Callable[[Layout, int], Sequence[str]]) -> list[Cell]:
    """`trainers` gives the sites that have training data in a layout and fold."""
    base, grid = base_job(spec), {key_name(key): values for key, values in spec.grid.items()}
    searches = [(own, fold) for fold in range(spec.folds) for own in _contenders(spec, fold, trainers)]
    axes = {own.strategy: _axes(grid, own.strategy) for own, _ in searches}
    count = sum(math.prod(map(len, axes[own.strategy].values())) for own, _ in searches) * len(spec.seeds)
    if count > MOST_CELLS:
        raise UserError(f"The study has {count:,} cells. The limit is {MOST_CELLS:,}.")
    cells = []
    for contender, fold in searches:
        job, own = _job_of(spec, base, contender), axes[contender.strategy]
        for values, seed in product(product(*own.values()), spec.seeds):
            point = dict(zip(own, values, strict=True))
            cells.append(Cell(contender, fold, point, job.changed(point | {"seed": seed}, "grid"), data))
    return cells


def _axes(grid: Mapping[str, list[Any]], strategy: str) -> dict[str, list[Any]]:
    return {key: values for key, values in grid.items() if strategy in STRATEGY_KEYS.get(key, (strategy,))}


def _contenders(spec: Spec, fold: int, trainers: Callable[[Layout, int], Sequence[str]]) -> Iterator[Contender]:
    layouts = layouts_of(spec)
    for variant in spec.variants or [""]:
        if "central" in spec.arms:
            yield from (Contender("central", own, variant) for own in dict.fromkeys(map(central_layout, layouts)))
        for layout in layouts:
            if "local" in spec.arms:
                yield from (Contender("local", layout, variant, site=site) for site in trainers(layout, fold))
            if "federated" in spec.arms:
                for privacy, strategy in product(spec.privacy or [""], spec.strategies):
                    yield Contender("federated", layout, variant, strategy, privacy)


def _job_of(spec: Spec, base: Job, contender: Contender) -> Job:
    arm, layout, variant, strategy, privacy, _ = contender
    job = base.changed({"strategy": strategy} | spec.variants.get(variant, {}), f"variants: {variant}")
    words = {arm, key_name(variant), *([strategy] if arm == "federated" else ())}
    words |= {layout.partition, str(layout.sites)} if arm != "central" else {"stratified"} if layout.leaks else set()
    for condition, changes in spec.where.items():
        if set(map(key_name, condition.split())) <= words:
            job = job.changed(changes, f"where: {condition}")
    if arm != "federated":  # nothing leaves, and there is nobody to share layers with
        return job.changed({"privacy": None, "local_norm": False, "quorum": None, "site_fraction": 1})
    if own := spec.privacy.get(privacy):
        job = job.changed({"privacy": own}, f"privacy: {privacy}")
    if job.local_norm and (spec.external or layout.partition == "one_patient"):
        raise UserError("With local_norm each site has its own model, so none can be tested outside the sites.")
    return job
