"""A site's lasting record of all that it released about one data set."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from fedward.core.errors import UserError
from fedward.core.files import write_text
from fedward.privacy.accounting import Charge, epsilon, roomiest_order
from fedward.privacy.policy import MOST_MEANINGFUL_EPSILON, Policy

FORMAT = 1
RESERVATION_SECONDS = 2 * 86_400
"""How long after its last request a run that was killed keeps its reservation."""


class OverBudget(Exception):
    pass


class OverPlan(Exception):
    pass


class TooLittleNoise(Exception):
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


class Reservation(BaseModel):
    """A run's whole plan, which is kept free for it."""

    job: str | None
    """The NVFlare job that holds it, or None once it is given back. An earlier job must not free its successor's."""
    renewed: float
    charges: list[Charge]

    @property
    def is_held(self) -> bool:
        return self.job is not None and time.time() - self.renewed < RESERVATION_SECONDS


class _Reservations(BaseModel):
    format: Literal[1] = 1
    runs: dict[str, Reservation]


class _Order(BaseModel):
    """The Rényi order by which one budget is counted."""

    format: Literal[1] = 1
    budget: tuple[str, float, float]
    order: float


class Ledger:
    """What has been spent on one data set, and what running jobs have reserved.

    Several jobs may use it at once. Its files are replaced whole and durably, so a crash leaves the old or the new.
    """

    def __init__(self, state: Path, name: str) -> None:
        self.name, self.path = name, state / "ledgers" / f"{name}.json"
        self._reservations_path = state / "reservations" / f"{name}.json"
        # Kept apart from the ledgers, so that losing one, or their folder, does not look like a fresh start.
        self._witness = state / f"ledger-{name}.exists"
        self._order_path = state / f"ledger-{name}.order"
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

    def reserved(self) -> dict[str, list[Charge]]:
        """What each running job has still to release."""
        events = self.events()
        return _reserved(events, self._reservations())

    def reserve(self, run: str, job: str, planned: Sequence[Charge], policy: Policy, hides_patients: bool) -> None:
        """Keep the rest of a run's plan free for it, or raise if it does not fit. Doing so again renews the hold.

        `hides_patients` says that the run's noise stands in for the policy's min_patients.
        """
        with self._lock:
            events = self.events()
            charged = {event.run for event in events}
            reservations = {
                name: held for name, held in self._reservations().items() if held.is_held or name in charged
            }
            if run in reservations and reservations[run].charges != list(planned):
                raise OverPlan(f"The run {run} was admitted with another privacy plan.")
            reservations[run] = Reservation(job=job, renewed=time.time(), charges=list(planned))
            committed = _committed(events, reservations)
            self._require_budget(committed, policy)
            if hides_patients:
                self._require_noise(committed, policy)
            self._write_reservations(reservations)

    def release(self, run: str, job: str) -> None:
        """Give back what a run reserved and did not use."""
        with self._lock:
            reservations = self._reservations()
            if run in reservations and reservations[run].job == job:
                reservations[run].job = None
                self._write_reservations(reservations)

    def check(self, run: str, charges: Sequence[Charge], policy: Policy, planned: Sequence[Charge] | None) -> None:
        """Raise where `charge` would."""
        self._charged(run, charges, policy, planned)

    def charge(
        self, run: str, charges: Sequence[Charge], policy: Policy, planned: Sequence[Charge] | None = None
    ) -> None:
        """Put the charges on disk. If they do not fit the budget, or the run's plan, none is made."""
        with self._lock:
            events = self._charged(run, charges, policy, planned)
            self._fix_order(_committed(events, self._reservations()), policy)
            stored = [event.model_dump() | {"charge": event.charge._asdict()} for event in events]
            document = {"format": FORMAT, "sha256": _checksum(stored), "events": stored}
            write_text(self.path, json.dumps(document, indent=1))
            self._witness.touch()

    def _charged(
        self, run: str, charges: Sequence[Charge], policy: Policy, planned: Sequence[Charge] | None
    ) -> list[Event]:
        """The events as they would be with these charges."""
        events = self.events()
        if planned is not None:
            left = {_kind(charge): charge.steps for charge in _unspent(events, run, planned)}
            for charge in charges:
                if charge.steps > left.get(_kind(charge), 0):
                    raise OverPlan(f"The run {run} has had all the {charge.purpose} that its plan allows.")
        now = datetime.now(UTC).isoformat(timespec="seconds")
        for charge in charges:
            alike = (event for event in events if event.run == run and _kind(event.charge) == _kind(charge))
            if event := next(alike, None):
                event.charge = charge._replace(steps=event.charge.steps + charge.steps)
                event.last = now
            else:
                events.append(Event(run=run, first=now, last=now, charge=charge))
        self._require_budget(_committed(events, self._reservations()), policy)
        return events

    def _require_budget(self, charges: Sequence[Charge], policy: Policy) -> None:
        if policy.unit and policy.epsilon:
            total = epsilon(charges, policy.unit, policy.delta, self._order(policy))
            if not total <= policy.epsilon:
                raise OverBudget(
                    f"With what is spent and reserved, that would bring '{self.name}' to ε = {total:.3g}, "
                    f"over its {policy.epsilon:g}."
                )

    def _fix_order(self, charges: Sequence[Charge], policy: Policy) -> None:
        """Choose a budget's Rényi order before its first release.

        A lead plans each run after seeing the earlier ones' results. A sum of Rényi divergences bounds such runs only
        at an order that was chosen beforehand.
        """
        if policy.unit and policy.epsilon and self._order(policy) is None:
            order = roomiest_order(charges, policy.unit, policy.delta, policy.epsilon)
            fixed = _Order(budget=(policy.unit, policy.epsilon, policy.delta), order=order)
            write_text(self._order_path, fixed.model_dump_json())

    def _order(self, policy: Policy) -> float | None:
        """None until the first release under this budget."""
        try:
            fixed = _Order.model_validate_json(self._order_path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        return fixed.order if fixed.budget == (policy.unit, policy.epsilon, policy.delta) else None

    def _require_noise(self, charges: Sequence[Charge], policy: Policy) -> None:
        """Repeats average noise away, so all releases count that may have relied on it in place of min_patients."""

        def may_have_relied(charge: Charge) -> bool:
            return epsilon([charge._replace(steps=1)], "patient", policy.delta) <= MOST_MEANINGFUL_EPSILON

        private = [charge for charge in charges if charge.unit in ("patient", "site")]
        total = epsilon(filter(may_have_relied, private), "patient", policy.delta)
        if total > MOST_MEANINGFUL_EPSILON:
            raise TooLittleNoise(
                f"That would bring the private runs on '{self.name}' to ε = {total:.3g} in all. Above "
                f"{MOST_MEANINGFUL_EPSILON}, their noise no longer stands in for the policy's min_patients."
            )

    def _reservations(self) -> dict[str, Reservation]:
        """Each run's plan. Losing them is safe, since every charge is checked against the budget."""
        try:
            return _Reservations.model_validate_json(self._reservations_path.read_bytes()).runs
        except (FileNotFoundError, ValidationError):
            return {}

    def _write_reservations(self, runs: dict[str, Reservation]) -> None:
        write_text(self._reservations_path, _Reservations(runs=runs).model_dump_json(indent=1))


def _kind(charge: Charge) -> Charge:
    """What like releases have in common."""
    return charge._replace(steps=0)


def _unspent(events: Sequence[Event], run: str, planned: Sequence[Charge]) -> list[Charge]:
    spent = {_kind(event.charge): event.charge.steps for event in events if event.run == run}
    return [charge._replace(steps=max(0, charge.steps - spent.get(_kind(charge), 0))) for charge in planned]


def _reserved(events: Sequence[Event], reservations: Mapping[str, Reservation]) -> dict[str, list[Charge]]:
    return {run: _unspent(events, run, held.charges) for run, held in reservations.items() if held.is_held}


def _committed(events: Sequence[Event], reservations: Mapping[str, Reservation]) -> list[Charge]:
    """All that is spent or reserved."""
    reserved = [charge for charges in _reserved(events, reservations).values() for charge in charges]
    return [event.charge for event in events] + reserved


def ledgers_in(state: Path) -> list[Ledger]:
    names = {path.stem for folder in ("ledgers", "reservations") for path in state.glob(f"{folder}/*.json")}
    names |= {path.stem.removeprefix("ledger-") for path in state.glob("ledger-*.exists")}
    return [Ledger(state, name) for name in sorted(names)]


def _checksum(events: object) -> str:
    return hashlib.sha256(json.dumps(events, sort_keys=True).encode()).hexdigest()
