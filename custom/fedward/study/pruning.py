"""Ending hopeless cells early, by Optuna's successive halving."""

from collections.abc import Sequence
from typing import Any

from fedward.study.outcomes import Outcome, late_mean, merit

REDUCTION = 4
RUNGS = 2


class Pruned(Exception):
    pass


class Pruner:
    """At a sixteenth and at a quarter of its rounds, a cell goes on only if it is in its search's best quarter so far.

    The finished cells are replayed into a fresh Optuna study, so their files are the only state that there is.
    """

    def __init__(self, rounds: int, metric: str, rivals: Sequence[Outcome]) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.metric = metric
        rungs = sorted({max(1, round(rounds / REDUCTION**level)) for level in range(1, RUNGS + 1)} - {rounds})
        self.steps = {number: REDUCTION**index for index, number in enumerate(rungs)}
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION)
        study = optuna.create_study(direction="maximize", pruner=pruner, sampler=optuna.samplers.RandomSampler(0))
        for rival in rivals:
            trial = study.ask()
            for number in rungs:
                if self._is_behind(trial, rival.curve, number) or number >= rival.rounds:
                    break
        self._trial = study.ask()

    def check(self, curve: dict[int, dict[str, float]], number: int) -> None:
        if self._is_behind(self._trial, curve, number):
            raise Pruned

    def _is_behind(self, trial: Any, curve: dict[int, dict[str, float]], number: int) -> bool:
        if (score := late_mean(curve, number, self.metric)) is None:
            return False
        trial.report(merit(score, self.metric), self.steps[number])
        return bool(trial.should_prune())
