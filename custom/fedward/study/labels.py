"""A study's parts, named for people."""

from collections.abc import Mapping

from fedward.study.cells import Cell, Contender
from fedward.study.cohort import Layout

STRATEGIES = {
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "fedadam": "FedAdam",
    "fedadagrad": "FedAdagrad",
    "fedyogi": "FedYogi",
}
PARTITIONS = {
    "patients": "patients dealt at random",
    "source": "data sets unmixed",
    "one_patient": "one patient to a site",
    "label_skew": "patients sorted by class",
    "stratified": "stratified split, which leaks",
}


def layout_label(layout: Layout) -> str:
    return joined(
        f"{layout.sites} site{'s' * (layout.sites != 1)}" if layout.sites else "", PARTITIONS[layout.partition]
    )


def contender_label(contender: Contender) -> str:
    arm, layout, variant, strategy, privacy, site = contender
    if arm == "central":
        return joined("Central", variant, PARTITIONS["stratified"] if layout.leaks else "")
    return joined(f"Local at {site}" if site else STRATEGIES[strategy], variant, privacy, layout_label(layout))


def point_label(point: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in point.items())


def cell_label(cell: Cell) -> str:
    return joined(
        contender_label(cell.contender), point_label(cell.point), f"fold {cell.fold + 1}, seed {cell.job.seed}"
    )


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))
