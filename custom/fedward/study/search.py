"""Running the cells that are still to do, and choosing among them on validation data."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from statistics import fmean

from fedward.core.progress import log
from fedward.core.seeds import generator
from fedward.report.text import figure
from fedward.study.cells import Cell, Contender
from fedward.study.labels import cell_label
from fedward.study.outcomes import Outcome, Shelf, merit

Runner = Callable[[Cell, Path, Sequence[Outcome] | None], Outcome]
Trial = list[Cell]
"""One point of a grid, with each seed."""


class Search:
    """Each fold chooses for itself: one fold's validation patients are another's test patients."""

    def __init__(self, cells: Sequence[Cell], shelf: Shelf, metric: str, prunes: bool) -> None:
        self.cells, self.shelf, self.metric, self.prunes = cells, shelf, metric, prunes
        grouped: dict[tuple[Contender, int], dict[str, Trial]] = defaultdict(lambda: defaultdict(list))
        for cell in cells:
            grouped[cell.contender, cell.fold][repr(cell.point)].append(cell)
        self.trials = {key: list(own.values()) for key, own in grouped.items()}

    def to_do(self) -> list[Cell]:
        """A pruning search runs the first seed in a shuffled order, and then only the winners' other seeds."""
        if not self.prunes:
            return _distinct(cell for cell in self.cells if not self._is_settled(cell))
        shuffled = (own[index] for own in self.trials.values() for index in generator("order").permutation(len(own)))
        if first := _distinct(trial[0] for trial in shuffled if not self.shelf.outcome(trial[0])):
            return first
        leaders = (max(filter(self._may_win, own), key=self._standing, default=[]) for own in self.trials.values())
        return _distinct(cell for trial in leaders for cell in trial if not self._is_settled(cell))

    def run(self, runner: Runner, workers: int) -> None:
        while cells := self.to_do():
            pool = ThreadPoolExecutor(workers)
            try:
                jobs = {pool.submit(self._run, runner, cell): cell for cell in cells} if workers > 1 else {}
                done = ((jobs[job], job.result()) for job in as_completed(jobs))
                in_turn = ((cell, self._run(runner, cell)) for cell in cells)  # in this thread, which Ctrl-C reaches
                for number, (cell, outcome) in enumerate(done if jobs else in_turn, start=1):
                    log.info("Cell %d of %d: %s: %s", number, len(cells), cell_label(cell), self._describe(outcome))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, runner: Runner, cell: Cell) -> Outcome:
        firsts, rivals = [trial[0] for trial in self.trials[cell.contender, cell.fold]], None
        if self.prunes and len(firsts) > 1 and cell in firsts and not self.shelf.outcome(cell):
            rivals = [own for own in map(self.shelf.outcome, firsts) if own and own.status in ("completed", "pruned")]
        self.shelf.put(cell, outcome := runner(cell, self.shelf.folder(cell), rivals))
        return outcome

    def score(self, trial: Trial) -> float | None:
        """A pruning search compares its first seed alone."""
        outcomes = map(self.shelf.outcome, trial[:1] if self.prunes else trial)
        scores = [own.score(self.metric) if own else None for own in outcomes]
        return None if None in scores else fmean(score or 0 for score in scores)

    def winner(self, contenders: Iterable[Contender], fold: int) -> Trial | None:
        trials = [trial for own in contenders for trial in self.trials.get((own, fold), []) if self.is_complete(trial)]
        return max(trials, key=lambda trial: merit(self.score(trial), self.metric), default=None)

    def is_complete(self, trial: Trial) -> bool:
        return all(outcome and outcome.status == "completed" for outcome in map(self.shelf.outcome, trial))

    def _is_settled(self, cell: Cell) -> bool:
        return (outcome := self.shelf.outcome(cell)) is not None and outcome.status != "pruned"

    def _may_win(self, trial: Trial) -> bool:
        return not any(own and own.status in ("diverged", "failed") for own in map(self.shelf.outcome, trial))

    def _standing(self, trial: Trial) -> tuple[bool, float]:
        """A pruned cell gets its turn if all those that beat it have diverged since."""
        return self._is_settled(trial[0]), merit(self.score(trial), self.metric)

    def _describe(self, outcome: Outcome) -> str:
        if outcome.status == "completed":
            return f"validation {self.metric} {figure(outcome.score(self.metric))}, {outcome.seconds:.1f} s"
        return f"{outcome.status} after round {outcome.rounds}. {outcome.error or ''}".strip()


def _distinct(cells: Iterable[Cell]) -> list[Cell]:
    return list({cell.name: cell for cell in cells}.values())
