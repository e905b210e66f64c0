"""A site's lasting record of all that it released about one data set."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter

from fedward.core.errors import UserError
from fedward.core.files import write_text
from fedward.privacy.accounting import Charge, epsilon
from fedward.privacy.policy import Policy

FORMAT = 1


class OverBudget(Exception):
    pass


class DamagedLedger(UserError):
    pass


class Event(BaseModel):
    """Like releases of one run share an event, whose steps add up."""

    run: str
    first: str
    last: str
    charge: Charge


_EVENTS = TypeAdapter(list[Event])


class Ledger:
    """Safe under several jobs at once. It is replaced whole and durably, so a crash leaves the old one or the new."""

    def __init__(self, state: Path, name: str) -> None:
        self.name, self.path = name, state / "ledgers" / f"{name}.json"
        # Kept apart from the ledgers, so that losing one, or their folder, does not look like a fresh start.
        self._witness = state / f"ledger-{name}.exists"
        self._lock = FileLock(state / f"ledger-{name}.lock")

    def events(self) -> list[Event]:
        if not self._witness.exists() and not self.path.exists():
            return []
        try:
            stored = json.loads(self.path.read_bytes())
            if stored["format"] > FORMAT:
                raise DamagedLedger(f"{self.path} was written by a later fedward. Upgrade fedward.")
            if stored["sha256"] != _checksum(stored["events"]):
                raise ValueError("its checksum is wrong")
            return _EVENTS.validate_python(stored["events"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedLedger(
                f"The privacy ledger {self.path} is missing or damaged, so nothing more is released. "
                "Restore it from a backup; the audit log shows what left since."
            ) from error

    def charges(self, run: str | None = None) -> list[Charge]:
        return [event.charge for event in self.events() if run in (None, event.run)]

    def check(self, charges: Sequence[Charge], policy: Policy) -> None:
        self._check(self.charges(), charges, policy)

    def _check(self, earlier: Sequence[Charge], charges: Sequence[Charge], policy: Policy) -> None:
        if policy.unit and policy.epsilon:
            total = epsilon([*earlier, *charges], policy.unit, policy.delta)
            if not total <= policy.epsilon:
                raise OverBudget(f"That would bring '{self.name}' to ε = {total:.3g}, over its {policy.epsilon:g}.")

    def charge(self, run: str, charges: Sequence[Charge], policy: Policy) -> None:
        """On return the charges are on disk. If they do not fit the budget, none is made."""
        with self._lock:
            events, now = self.events(), datetime.now(UTC).isoformat(timespec="seconds")
            self._check([event.charge for event in events], charges, policy)
            for charge in charges:
                like = (e for e in events if e.run == run and e.charge._replace(steps=charge.steps) == charge)
                if event := next(like, None):
                    event.charge, event.last = charge._replace(steps=event.charge.steps + charge.steps), now
                else:
                    events.append(Event(run=run, first=now, last=now, charge=charge))
            stored = [event.model_dump() | {"charge": event.charge._asdict()} for event in events]
            write_text(
                self.path, json.dumps({"format": FORMAT, "sha256": _checksum(stored), "events": stored}, indent=1)
            )
            self._witness.touch()

    def unspent(self, run: str, planned: Sequence[Charge]) -> list[Charge]:
        """What a run, perhaps a resumed one, has still to release."""
        spent = {charge._replace(steps=0): charge.steps for charge in self.charges(run)}
        return [c._replace(steps=max(0, c.steps - spent.get(c._replace(steps=0), 0))) for c in planned]


def ledgers_in(state: Path) -> list[Ledger]:
    names = {path.stem for path in state.glob("ledgers/*.json")}
    names |= {path.stem.removeprefix("ledger-") for path in state.glob("ledger-*.exists")}
    return [Ledger(state, name) for name in sorted(names)]


def _checksum(events: object) -> str:
    return hashlib.sha256(json.dumps(events, sort_keys=True).encode()).hexdigest()
