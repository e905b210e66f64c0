"""A study file: what to cross."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from fedward.core.errors import suggestion
from fedward.core.job import StrategyName
from fedward.core.settings import AnyCase, Settings, key_name, parse, read_yaml

Arm = Literal["central", "local", "federated"]
Partition = Literal["patients", "source", "one_patient", "label_skew", "stratified"]
Changes = Annotated[dict[str, Any], BeforeValidator(lambda own: {} if own is None else own)]
Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Word = BeforeValidator(lambda value: key_name(value).replace(" ", "_"))
MOST_SITES = 1000
_SET_BY_THE_STUDY = {
    "task": "task", "strategy": "strategies", "seed": "seeds", "sites": "sites",
    "validation_fraction": "validation_fraction", "test_fraction": "test_fraction",
}  # fmt: skip


class Synthetic(Settings):
    names: Annotated[tuple[str, ...], Listed] = Field(("north", "south"), min_length=1, max_length=100)
    patients: int = Field(20, ge=1, le=999)
    signature: bool = False


class Spec(Settings):
    task: Annotated[str, AnyCase]
    title: str = ""
    data: dict[str, str | dict[str, Any]] = Field({})
    external: Annotated[tuple[str, ...], Listed] = ()
    data_fraction: float = Field(1, gt=0, le=1)
    validation_fraction: float = Field(0.15, gt=0, lt=1)
    test_fraction: float = Field(0.2, ge=0, lt=1)
    folds: int = Field(1, ge=1, le=100)
    split_seed: int = Field(0, ge=0)

    arms: Annotated[tuple[Annotated[Arm, Word], ...], Listed] = Field(get_args(Arm), min_length=1)
    strategies: Annotated[tuple[Annotated[StrategyName, Word], ...], Listed] = Field(("fedavg",), min_length=1)
    partition: Annotated[tuple[Annotated[Partition, Word], ...], Listed] = Field(("source",), min_length=1)
    sites: Annotated[tuple[Annotated[int, Field(ge=1, le=MOST_SITES)], ...], Listed] = ()
    skew: float = Field(0.8, ge=0, le=1)
    seeds: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Listed] = Field((0,), min_length=1)
    settings: Changes = Field({})
    variants: dict[str, Changes] = Field({})
    privacy: dict[str, Changes] = Field({})
    where: dict[str, Changes] = Field({})

    grid: dict[str, Annotated[list[Any], Listed, Field(min_length=1)]] = Field({})
    search: Annotated[Literal["grid", "prune"], Word] = "grid"
    search_by: Annotated[str, Word] | None = None
    keep_models: bool = False
    synthetic: Synthetic | None = None
    quick: Changes = Field({})

    @model_validator(mode="after")
    def _leaves_every_side_some_patients(self) -> Self:
        if self.validation_fraction + (1 / self.folds if self.folds > 1 else self.test_fraction) >= 1:
            raise ValueError("validation_fraction and the test's share must add up to less than 1")
        if not (self.test_fraction or self.external or self.folds > 1):
            raise ValueError("with test_fraction 0, name a data set to test on as `external`")
        return self

    @model_validator(mode="after")
    def _says_each_thing_once(self) -> Self:
        for key in ("arms", "strategies", "partition", "sites", "seeds"):
            if len(set(values := getattr(self, key))) < len(values):
                raise ValueError(f"{key} names a value twice")
        for changes in (self.settings, self.grid, *self.variants.values(), *self.where.values()):
            if taken := sorted(_SET_BY_THE_STUDY.keys() & set(map(key_name, changes))):
                raise ValueError(
                    f"the study sets a job's '{taken[0]}'. Use its own key '{_SET_BY_THE_STUDY[taken[0]]}'"
                )
        words = {*get_args(Arm), *get_args(StrategyName), *get_args(Partition), *map(key_name, self.variants)}
        for word in (key_name(word) for condition in self.where for word in condition.split()):
            if word not in words and not word.isdecimal():
                raise ValueError(
                    f"where: '{word}' is no arm, strategy, partition or variant. {suggestion(word, words)}"
                )
        return self


def read_spec(study: Path | Mapping[str, Any], quick: bool, data: Mapping[str, str | Path]) -> tuple[Spec, Path]:
    """The study, and the folder from which its own paths start. `data` is added to the file's."""
    if isinstance(study, Mapping):
        values, where, folder = study, "The study", Path()
    else:
        values, where, folder = read_yaml(study), str(study), study.parent
    spec = parse(Spec, values, where)
    if quick:
        changes = {key_name(key): value for key, value in spec.quick.items()}
        spec = parse(Spec, spec.model_dump() | {"synthetic": {}, "data": {}} | changes, f"{where}, quick")
    sources = spec.data | {name: str(Path(path).absolute()) for name, path in data.items()}
    return spec.model_copy(update={"data": sources}), folder
