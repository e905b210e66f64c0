"""The one exit. Whatever leaves a site is a typed message that passed through here, and was charged first."""

import json
from collections.abc import Callable
from datetime import UTC, datetime

from fedward.core.messages import Failure, Reply, Request, Result, Spread, Summary
from fedward.privacy.accounting import WITHOUT_PRIVACY, bounded, epsilon
from fedward.privacy.ledger import Ledger
from fedward.privacy.plan import Plan
from fedward.privacy.policy import Policy
from fedward.site.home import Home
from fedward.site.stored_replies import StoredReplies


class Gate:
    def __init__(self, home: Home, job_id: str) -> None:
        self.home, self.job_id = home, job_id
        self._charged: str | None = None

    def paid_for(
        self, request: Request, plan: Plan | None, ledger: Ledger, policy: Policy, compute: Callable[[], Reply]
    ) -> Reply:
        """The reply, once the ledger holds its cost on disk."""
        if plan is None and self.home.simulated and self._charged == request.run:
            return compute()  # nothing else writes to a simulation's ledger
        so_far = ledger.charges(request.run)  # a damaged ledger stops everything here
        if plan is None:
            reply = compute()
            if WITHOUT_PRIVACY not in so_far:
                ledger.charge(request.run, [WITHOUT_PRIVACY], policy)
            self._charged = request.run
            return reply
        stored, charges = StoredReplies(self.home.state / "replies" / ledger.name, request), plan.charges_for(request)
        if earlier := stored.get():
            return earlier
        # A run that cannot finish is turned away at its summary, before it spends anything.
        ledger.check(ledger.unspent(request.run, plan.whole_run) if request.weights is None else charges, policy)
        reply = compute()
        ledger.charge(request.run, charges, policy)
        spent = epsilon(ledger.charges(request.run), plan.unit, plan.delta)
        reply = reply.model_copy(update={"epsilon": bounded(spent)})
        stored.put(reply)
        return reply

    def release(self, request: Request, reply: Reply) -> Reply:
        """Recorded before it leaves. If the record cannot be written, nothing leaves."""
        if type(reply) not in (Summary, Result, Spread, Failure):
            raise TypeError(f"A {type(reply).__name__} may not leave a site")
        self.audit({"run": request.run, "round": request.round} | _contents(request, reply))
        return reply

    def audit(self, contents: dict[str, object]) -> None:
        line = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "job": self.job_id} | contents
        with (self.home.state / "audit.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")


def _contents(request: Request, reply: Reply) -> dict[str, object]:
    if isinstance(reply, Failure):
        return {"sent": "failure", "code": reply.code}
    if isinstance(reply, Spread):
        return {"sent": reply.kind, "task": request.job.get("task"), "sums": [*reply.totals, *reply.moments]}
    common = {"sent": reply.kind, "task": request.job.get("task"), "run_epsilon": reply.epsilon}
    if isinstance(reply, Summary):
        return common | {"samples": reply.samples, "statistics": sorted(reply.statistics)}
    return common | {
        "scores": request.score if reply.scores else None,
        "loss": reply.loss,
        "weight_bytes": sum(array.nbytes for array in (reply.weights or {}).values()),
    }
