"""What to learn. A job holds no path: each site says where its own data is."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from pydantic import Field, field_validator, model_validator

from fedward.core import plugins
from fedward.core.errors import UserError, suggestion
from fedward.core.messages import RunId
from fedward.core.privacy import Privacy
from fedward.core.settings import AnyCase, Settings, key_name, parse

StrategyName = Literal["fedavg", "fedprox", "fedadam", "fedadagrad", "fedyogi"]
STRATEGY_NAMES: tuple[str, ...] = get_args(StrategyName)
_ADAPTIVE = ("fedadam", "fedadagrad", "fedyogi")
STRATEGY_KEYS = {
    "mu": ("fedprox",),
    "tau": _ADAPTIVE,
    "server_lr": _ADAPTIVE,
    "beta1": _ADAPTIVE,
    "beta2": ("fedadam", "fedyogi"),
}
"""The keys that only some strategies use, each with those strategies."""
FREE_TO_CHANGE = frozenset({"deadline", "prepare_deadline", "quorum", "quick"})
"""The keys that are no part of a job's identity, so that a run may resume with other values."""


class Job(Settings):
    """The keys that every task has. A task subclasses this to add its own, and to change defaults."""

    PRIVATE: ClassVar[Mapping[str, Any]] = {"privacy": {"epsilon": 8}}
    """What a task's -dp job changes."""
    MOMENTUM: ClassVar[float] = 0.9
    """FedAdam's and FedYogi's beta1, where the job sets none."""
    MODELS: ClassVar[tuple[str, ...]] = ()
    """The task's own networks. Plugins add others."""
    INHERITED: ClassVar[tuple[str, ...]] = ("model", "pretrained", "seed", "validation_fraction", "test_fraction")
    """What a job takes from the model that it starts from: its shape, its inputs and its split."""
    LABELLING: ClassVar[tuple[str, ...] | None] = None
    """The task's keys that decide which samples exist, or their classes. None is all of the task's own."""

    task: Annotated[str, AnyCase] = Field(description="What to learn.")
    strategy: Annotated[StrategyName, AnyCase] = Field("fedavg", description="How the server combines updates.")
    model: Annotated[str, AnyCase] = Field(description="The network.")
    pretrained: bool = Field(False, description="Start the backbone, if the model has one, from ImageNet weights.")
    rounds: int = Field(10, ge=0, le=100_000, description="The most rounds to train; 0 only scores a --start model.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the initial weights, batches and simulated sites' splits.")

    local_epochs: int = Field(1, ge=1, le=100_000, description="Passes over a site's training data in each round.")
    batch_size: int | None = Field(32, ge=1, description="Samples in each step; null takes all of them at once.")
    optimizer: Annotated[Literal["adam", "adamw", "sgd"], AnyCase] = Field(
        "adam", description="The sites' optimizer. It restarts in each round."
    )
    lr: float = Field(1e-3, gt=0, description="The sites' learning rate.")
    backbone_lr_factor: float = Field(0.1, ge=0, description="Multiplies lr for a pretrained backbone; 0 freezes it.")
    schedule: Annotated[Literal["constant", "cosine"], AnyCase] = Field(
        "constant", description="How lr changes over the whole run."
    )
    weight_decay: float = Field(0, ge=0, description="The sites' weight decay.")
    clip_value: float | None = Field(None, gt=0, description="Clips each gradient entry to this size.")
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = Field(
        "auto", description="For training. auto is mixed precision where the hardware has it."
    )

    mu: float = Field(0.01, ge=0, description="FedProx's pull towards the global model.")
    server_lr: float | None = Field(None, gt=0, description="The adaptive strategies' step; null follows tau.")
    tau: float = Field(0.01, gt=0, description="The adaptive strategies' floor under the denominator.")
    beta1: float | None = Field(
        None, ge=0, lt=1, description="Server momentum; null is 0.9, 0.3 for polyps, and 0 for FedAdagrad."
    )
    beta2: float = Field(0.99, ge=0, lt=1, description="Decay of FedAdam's and FedYogi's second moment.")
    weighting: Annotated[Literal["samples", "equal"], AnyCase] = Field(
        "samples", description="A site's weight in the mean: its training samples, or the same for all."
    )

    local_norm: bool = Field(False, description="FedBN: each site keeps its own normalisation layers.")

    sites: tuple[str, ...] | None = Field(None, min_length=1, description="The sites that take part; null is all.")
    site_fraction: float = Field(1, gt=0, le=1, description="The share of sites that train in each round.")
    quorum: int | None = Field(
        None, ge=1, description="The fewest sites to go on with; null is all that connect, then a majority."
    )
    deadline: float = Field(7200, gt=0, le=1e7, description="Seconds that a site has for a round or for the test.")
    prepare_deadline: float = Field(86400, gt=0, le=1e7, description="Seconds that a site has to prepare its data.")
    patience: int | None = Field(None, ge=1, description="Stop after this many rounds without a better validation.")
    validation_fraction: float = Field(0.15, gt=0, lt=1, description="The share of patients that pick the best round.")
    test_fraction: float = Field(0.15, gt=0, lt=1, description="The share of patients scored once, at the end.")

    privacy: Privacy | None = Field(None, description="Differential privacy; change its keys as privacy.KEY.")
    run: str | None = Field(
        None, pattern=r"^\w[\w.-]{0,63}$", description="Names the run at the server; null is the job's name."
    )
    baseline: dict[str, RunId] = Field({}, description="For each site, an earlier run to compare the test with.")
    quick: dict[str, Any] = Field({}, description="What changes when the simulator's sites have no data of their own.")

    @field_validator("pretrained", mode="before")
    @classmethod
    def _no_path(cls, value: object) -> object:
        if isinstance(value, str) and ("/" in value or "." in value):
            raise ValueError("is true or false, as a job holds no path. Pass a weights file with --weights")
        return value

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction must add up to less than 1")
        return self

    @model_validator(mode="after")
    def _known_model(self) -> Self:
        if self.MODELS and self.model not in self.MODELS and self.model not in (added := plugins.models_of(self.task)):
            hint = suggestion(self.model, [*self.MODELS, *added])
            raise ValueError(f"model: there is no '{self.model}', here or in an installed plugin. {hint}")
        return self

    @model_validator(mode="after")
    def _all_is_accounted(self) -> Self:
        if self.privacy and (self.local_norm or self.baseline):
            key = "local_norm" if self.local_norm else "baseline"
            raise ValueError(f"{key} uses the data in ways that ε does not cover, so it cannot go with privacy")
        return self

    @model_validator(mode="after")
    def _quick_settings_hold(self) -> Self:
        if self.quick:
            if any(key_name(key).startswith("privacy") for key in self.quick):
                raise ValueError("quick cannot change the privacy")
            try:
                checked = self.quickened().model_dump(mode="json")
            except UserError as error:
                raise ValueError(str(error)) from error
            self.quick.update({key: checked[key_name(key)] for key in self.quick})  # YAML left them as text
        return self

    @classmethod
    def task_keys(cls) -> set[str]:
        """The keys that this task adds to the common ones."""
        return cls.model_fields.keys() - Job.model_fields.keys()

    @classmethod
    def labelling_keys(cls) -> set[str]:
        return cls.task_keys() if cls.LABELLING is None else set(cls.LABELLING)

    @property
    def name(self) -> str:
        return f"{self.task}-{self.strategy if self.rounds else 'evaluate'}{'-dp' if self.privacy else ''}"

    @property
    def run_name(self) -> str:
        return self.run or self.name

    @property
    def identity(self) -> dict[str, Any]:
        """The values that make this job the same job as another."""
        return self.resolved().model_dump(mode="json", exclude=set(FREE_TO_CHANGE))

    @property
    def unused_keys(self) -> list[str]:
        """The keys that are set, though the job's strategy does not use them."""
        foreign = [key for key, strategies in STRATEGY_KEYS.items() if self.strategy not in strategies]
        return [key for key in foreign if getattr(self, key) != type(self).model_fields[key].default]

    def require_used_keys(self, where: object) -> Self:
        """Refuse a key that a user set to no effect."""
        for key in self.unused_keys:
            raise UserError(
                f"{where}: {self.strategy} does not use {key}. "
                f"Leave it out, or set strategy to {' or '.join(STRATEGY_KEYS[key])}."
            )
        return self

    def with_defaults(self, keys: Iterable[str]) -> Self:
        """A copy with these keys back at their defaults."""
        return self.model_copy(update={key: type(self).model_fields[key].default for key in keys})

    def resolved(self) -> Self:
        """A copy that spells out the server's settings that null leaves to a rule, and drops those that go unused.

        Small updates are scaled by server_lr / (2 tau). The default makes that 1, as in FedAvg, and up to 3 under
        momentum, which would otherwise take tens of rounds to build up.
        """
        job = self.with_defaults(self.unused_keys)
        if self.strategy not in _ADAPTIVE:
            return job
        beta1 = self.beta1
        if beta1 is None:
            beta1 = 0.0 if self.strategy == "fedadagrad" else self.MOMENTUM
        server_lr = self.server_lr or float(np.interp(beta1, (0, 0.3, 0.9), (2, 3, 6))) * self.tau
        return job.model_copy(update={"beta1": beta1, "server_lr": server_lr})

    def changed(self, changes: Mapping[str, Any], where: object = "The job") -> Self:
        """A copy with other values. What a user sets outright also holds in a quick run."""
        changes = {key_name(key): value for key, value in changes.items()}
        if misplaced := changes.keys() & Privacy.model_fields.keys():
            raise UserError(f"{where}: unknown key '{min(misplaced)}'. Did you mean 'privacy.{min(misplaced)}'?")
        if inner := {key[8:]: changes.pop(key) for key in list(changes) if key.startswith("privacy.")}:
            earlier = changes.get("privacy", self.privacy and self.privacy.model_dump()) or {}
            if not isinstance(earlier, dict):
                raise UserError(f"{where}: privacy must be a mapping, such as {{epsilon: 3}}.")
            replaces_noise = {"epsilon": None, "noise": None} if inner.keys() & {"epsilon", "noise"} else {}
            changes["privacy"] = earlier | replaces_noise | inner
        quick = {key: value for key, value in self.quick.items() if key not in changes}
        return parse(type(self), self.model_dump() | {"quick": quick} | changes, where)

    def continuing(self, earlier: "Job") -> Self:
        """As it must be to start from a model of the `earlier` job. One that trains nothing also scores as it did."""
        if earlier.task != self.task:
            raise UserError(f"This is a {self.task} job, and the model to start from is for {earlier.task}.")
        own = () if self.rounds else self.task_keys()
        return self.changed(earlier.model_dump(include={*self.INHERITED, *own}))

    def quickened(self) -> Self:
        return self.changed(self.quick | {"pretrained": False, "quick": {}}, "quick")


def default(key: str, value: object) -> Any:
    """A task's own default for one of the common keys, which keeps that key's limits and description."""
    field = copy(Job.model_fields[key])
    field.default = value
    return field
