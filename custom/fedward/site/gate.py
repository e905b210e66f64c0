"""The one exit. Whatever leaves a site is a typed message that passed through here."""

import json
from datetime import UTC, datetime
from pathlib import Path

from fedward.core.messages import Failure, Reply, Request, Result, Summary


class Gate:
    def __init__(self, audit_log: Path, run: str) -> None:
        self.audit_log, self.run = audit_log, run

    def release(self, request: Request, reply: Reply) -> Reply:
        """Recorded before it leaves. If the record cannot be written, nothing leaves."""
        if type(reply) not in (Summary, Result, Failure):
            raise TypeError(f"A {type(reply).__name__} may not leave a site")
        line = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "run": self.run, "round": request.round}
        with self.audit_log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line | _contents(request, reply)) + "\n")
        return reply


def _contents(request: Request, reply: Reply) -> dict[str, object]:
    if isinstance(reply, Summary):
        return {"sent": "summary", "samples": reply.samples, "statistics": sorted(reply.statistics)}
    if isinstance(reply, Failure):
        return {"sent": "failure", "code": reply.code}
    return {
        "sent": "result",
        "scores": request.score if reply.scores else None,
        "loss": reply.loss,
        "weight_bytes": sum(array.nbytes for array in (reply.weights or {}).values()),
    }
