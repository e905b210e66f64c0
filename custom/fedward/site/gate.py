"""The one exit. Whatever leaves a site is a typed message that passed through here, and was charged first."""

import json
from collections.abc import Callable
from datetime import UTC, datetime

from fedward.core.errors import is_disk_full
from fedward.core.messages import Done, Failure, Reply, Request, Result, Spread, Summary
from fedward.privacy.accounting import WITHOUT_PRIVACY, bounded, epsilon
from fedward.privacy.ledger import Ledger, OverPlan
from fedward.site.home import Home
from fedward.site.stored_replies import StoredReplies
from fedward.site.work import bare_summary
from fedward.site.workload import Workload


class Gate:
    def __init__(self, home: Home, job_id: str) -> None:
        self.home, self.job_id = home, job_id
        self._charged: str | None = None

    def paid_for(self, request: Request, work: Workload, ledger: Ledger, compute: Callable[[], Reply]) -> Reply:
        """The reply, once the ledger holds its cost on disk."""
        plan, policy, run = work.plan, work.placement.policy, request.run
        if plan is None:
            reply = compute()
            is_charged = self.home.simulated and self._charged == run  # nothing else writes to a simulation's ledger
            if not is_charged and WITHOUT_PRIVACY not in ledger.charges(run):
                ledger.charge(run, [WITHOUT_PRIVACY], policy)
            self._charged = run
            return reply
        stored = StoredReplies(self.home.state / "replies" / ledger.name, request, work.job)
        if earlier := stored.get():
            return earlier
        charges = plan.charges_for(request)
        try:
            ledger.check(run, charges, policy, plan.whole_run)
        except OverPlan:
            if request.weights is not None:
                raise
            reply = bare_summary(work)  # a resumed run has had its counts already
        else:
            reply = compute()
            ledger.charge(run, charges, policy, plan.whole_run)
        spent = epsilon(ledger.charges(run), plan.unit, plan.delta)
        reply = reply.model_copy(update={"epsilon": bounded(spent)})
        stored.put(reply)
        return reply

    def release(self, request: Request, reply: Reply, task: str | None = None) -> Reply:
        """Record a reply before it leaves. If the record cannot be written, nothing leaves but the reason."""
        if type(reply) not in (Done, Summary, Result, Spread, Failure):
            raise TypeError(f"A {type(reply).__name__} may not leave a site")
        try:
            self.audit({"run": request.run, "round": request.round} | _contents(request, reply, task))
        except OSError as error:
            return Failure(code="disk" if is_disk_full(error) else "internal")
        return reply

    def audit(self, contents: dict[str, object]) -> None:
        line = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "job": self.job_id} | contents
        with (self.home.state / "audit.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")


def _contents(request: Request, reply: Reply, task: str | None) -> dict[str, object]:
    if isinstance(reply, Failure):
        return {"sent": "failure", "code": reply.code}
    if isinstance(reply, Done):
        return {"sent": "nothing", "task": task, "stage": request.stage}
    if isinstance(reply, Spread):
        return {"sent": reply.kind, "task": task, "sums": [*reply.totals, *reply.moments]}
    common = {"sent": reply.kind, "task": task, "run_epsilon": reply.epsilon}
    if isinstance(reply, Summary):
        return common | {"samples": reply.samples, "statistics": sorted(reply.statistics)}
    return common | {
        "scores": request.score if reply.scores else None,
        "loss": reply.loss,
        "weight_bytes": sum(array.nbytes for array in (reply.weights or {}).values()),
    }
