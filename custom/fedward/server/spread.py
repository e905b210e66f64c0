"""After the test: intervals for its figures, and their paired differences from a baseline's."""

from collections.abc import Callable, Mapping

from fedward.core.intervals import estimate
from fedward.core.job import Job
from fedward.core.messages import Metrics, Statistics, Test, pool
from fedward.server.history import Estimates, History
from fedward.server.inbox import Inbox
from fedward.tasks.base import CENTRE, Task

Ask = Callable[[Mapping[str, Mapping[str, Test]]], Inbox]


def add_intervals(task: Task, job: Job, history: History, scores: Mapping[str, Statistics], ask: Ask) -> None:
    """A site's influence on a pooled figure depends on the pool, so the sites are sent the pooled sums."""
    if history.test is None or history.threshold is None:
        return
    sites = [site for site, own in scores.items() if own["samples"].any()]
    pooled = task.centred(pool(scores.values()), history.threshold)
    tests = {site: {"model": Test(run=history.run, pooled=pooled)} for site in sites}
    earlier = _baseline_scores({site: run for site, run in job.baseline.items() if site in sites}, ask)
    earlier_pool = pool(earlier.values())
    for site in earlier:
        tests[site]["baseline"] = Test(run=job.baseline[site], pooled=earlier_pool)
    spreads = ask(tests).spreads

    def estimates(role: str, of_pool: Metrics, of_sites: Mapping[str, Metrics]) -> Estimates:
        def figures(values: Metrics, scope: str, among: list[str]) -> dict:
            moments = [spreads[site].moments if site in spreads else {} for site in among]
            least = -1 if role == "difference" else 0
            return {
                name: estimate(value, [own.get(f"{scope}/{role}/{name}") for own in moments], least)
                for name in task.interval_metrics
                if (value := values.get(name)) is not None
            }

        by_site = {site: figures(own, "site", [site]) for site, own in of_sites.items()}
        return Estimates(pooled=figures(of_pool, "pooled", sites), sites=by_site)

    history.intervals = estimates("model", history.test.pooled, history.test.sites)
    if earlier:
        before = {site: task.metrics(own, CENTRE) for site, own in earlier.items()}
        before_pooled = task.metrics(earlier_pool, CENTRE) if len(earlier) == len(sites) else {}
        history.baseline = estimates("baseline", before_pooled, before)
        gains = {site: _minus(history.test.sites[site], own) for site, own in before.items()}
        history.difference = estimates("difference", _minus(history.test.pooled, before_pooled), gains)


def _baseline_scores(runs: Mapping[str, str], ask: Ask) -> dict[str, Statistics]:
    spreads = ask({site: {"baseline": Test(run=run)} for site, run in runs.items()}).spreads if runs else {}
    return {site: own.totals["baseline"] for site, own in sorted(spreads.items()) if "baseline" in own.totals}


def _minus(new: Metrics, old: Metrics) -> Metrics:
    return {name: own - other for name, own in new.items() if own is not None and (other := old.get(name)) is not None}
