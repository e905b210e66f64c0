"""From a finished search to a study's findings and its winning jobs."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from statistics import fmean

from fedward.core.job import Job
from fedward.report.findings import CellRecord, Cost, Setting, Strategy
from fedward.study.cells import Contender, central_layout, layouts_of
from fedward.study.comparing import Arms, Judge
from fedward.study.labels import PARTITIONS, STRATEGIES, contender_label, joined, layout_label, point_label
from fedward.study.outcomes import Outcome, merit
from fedward.study.search import Search, Trial
from fedward.study.spec import Spec
from fedward.tasks import get_task


class Analysis:
    def __init__(self, spec: Spec, search: Search, judge: Judge) -> None:
        self.spec, self.search, self.judge, self.headline = spec, search, judge, get_task(spec.task).headline
        self.contenders = list(dict.fromkeys(contender for contender, _ in search.trials))

    def settings(self) -> list[Setting]:
        crossed = product(self.spec.variants or [""], layouts_of(self.spec), self.spec.privacy or [""])
        return [self._setting(Contender("federated", layout, variant, privacy=own)) for variant, layout, own in crossed]

    def _setting(self, fedavg: Contender) -> Setting:
        _, layout, variant, _, privacy, _ = fedavg
        rivals = [fedavg._replace(strategy=strategy) for strategy in self.spec.strategies]
        alone = [own for own in self.contenders if own[:3] == ("local", layout, variant)]
        central = self._winners([Contender("central", central_layout(layout), variant)])
        arms = Arms(layout, self._winners(rivals), central, {own.site or "": self._winners([own]) for own in alone})
        named = {STRATEGIES[own.strategy]: trials for own in rivals if (trials := self._winners([own]))}
        local = [trial for own in arms.local.values() for trial in own]
        shown = {name: own for name, own in {**named, "Central": central, "Local": local}.items() if own}
        epsilons, sizes = [own.epsilon for own in self._outcomes(arms.federated)], self.judge.sizes(arms)
        cut = layout_label(layout._replace(sites=len(sizes) or layout.sites))
        return Setting(
            label=joined(
                variant, "pooled data" if self.spec.arms == ("central",) and not layout.leaks else cut, privacy
            ),
            partition=PARTITIONS[layout.partition],
            sites=len(sizes),
            variant=variant,
            privacy=privacy,
            epsilon=None if None in epsilons else max((own or 0 for own in epsilons), default=None),
            leaks=layout.leaks,
            chosen=_choices(arms.federated, with_strategy=True),
            rows=self.judge.rows(arms),
            strategies=[self._strategy(name, trials, named.get("FedAvg", [])) for name, trials in named.items()],
            curves={name: curve for name, trials in shown.items() if (curve := self._curve(trials))},
            rocs=self.judge.rocs(arms),
            costs={name: self._cost(trials) for name, trials in shown.items()},
            sizes=sizes,
        )

    def _winners(self, contenders: Sequence[Contender]) -> list[Trial]:
        return [trial for fold in range(self.spec.folds) if (trial := self.search.winner(contenders, fold))]

    def _outcomes(self, trials: Sequence[Trial]) -> list[Outcome]:
        return [outcome for trial in trials for cell in trial if (outcome := self.search.shelf.outcome(cell))]

    def _validation(self, trials: Sequence[Trial]) -> float | None:
        scores = [score for score in map(self.search.score, trials) if score is not None]
        return fmean(scores) if scores else None

    def _strategy(self, name: str, trials: list[Trial], fedavg: list[Trial]) -> Strategy:
        test, gain, seeds = self.judge.against(trials, [] if name == "FedAvg" else fedavg)
        validation = self._validation(trials)
        return Strategy(
            name=name, settings=_choices(trials), validation=validation, test=test, from_fedavg=gain, seeds=seeds
        )

    def _curve(self, trials: Sequence[Trial]) -> dict[int, float]:
        values: dict[int, list[float]] = defaultdict(list)
        for outcome in self._outcomes(trials):
            for number, metrics in outcome.curve.items():
                values[number] += [metrics[self.headline]] if self.headline in metrics else []
        return {number: fmean(own) for number, own in sorted(values.items()) if own}

    def _cost(self, trials: Sequence[Trial]) -> Cost:
        outcomes, repeats = self._outcomes(trials), len({trial[0].fold for trial in trials}) * len(self.spec.seeds)
        is_federated = trials[0][0].contender.arm == "federated"
        return Cost(
            seconds=sum(own.seconds for own in outcomes) / repeats,
            bytes_sent=sum(own.bytes_sent for own in outcomes) / repeats * is_federated,
            peak_memory=max(own.peak_memory for own in outcomes),
        )

    def cells(self) -> list[CellRecord]:
        chosen = {cell.name for own in self.contenders for trial in self._winners([own]) for cell in trial}
        return [
            CellRecord(
                name=cell.name,
                contender=contender_label(cell.contender),
                fold=cell.fold + 1,
                seed=cell.job.seed,
                point=cell.point,
                validation=outcome.score(self.search.metric),
                chosen=cell.name in chosen,
                is_local=cell.contender.arm == "local",
                **outcome.model_dump(include={"status", "error", "rounds", "seconds", "bytes_sent", "peak_memory"}),
            )
            for cell in self.search.cells
            if (outcome := self.search.shelf.outcome(cell))
        ]

    def winning_jobs(self) -> list[tuple[Job, str]]:
        """The best federated cell on validation data for each privacy setting. A leaking split has no say."""
        by_point: dict[tuple[Contender, str], list[Trial]] = defaultdict(list)
        for (contender, _), trials in self.search.trials.items():
            for trial in filter(self.search.is_complete, trials):
                if contender.arm == "federated" and not contender.layout.leaks:
                    by_point[contender, repr(trial[0].point)].append(trial)
        winners = []
        for privacy in self.spec.privacy or [""]:
            own = [trials for (contender, _), trials in by_point.items() if contender.privacy == privacy]
            if best := max(own, key=lambda t: (len(t), merit(self._validation(t), self.search.metric)), default=None):
                cell = best[0][0]
                winners.append((cell.job, joined(contender_label(cell.contender), point_label(cell.point))))
        return winners


def _choices(trials: Sequence[Trial], with_strategy: bool = False) -> str:
    names = (
        f"{STRATEGIES[cell.contender.strategy] * with_strategy} {point_label(cell.point)}".strip()
        for cell, *_ in trials
    )
    return "; ".join(dict.fromkeys(filter(None, names)))
