"""What a site's ledgers say, for its admin."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedward.core.privacy import UNITS, Unit
from fedward.privacy.accounting import Charge, bounded, epsilon
from fedward.privacy.ledger import Event, ledgers_in
from fedward.site.home import kit_home
from fedward.site.settings import read_site_settings


def spending_at(kit: Path) -> dict[str, Any]:
    """An ε of None is unbounded."""
    home = kit_home(kit)
    policy, data_sets = read_site_settings(home.settings_file).policy, {}

    def spent(charges: Sequence[Charge], unit: Unit | None) -> float | None:
        return bounded(epsilon(charges, unit, policy.delta)) if unit else None

    for ledger in ledgers_in(home.state):
        by_run: dict[tuple[str, Unit | None], list[Event]] = {}
        events = ledger.events()
        for event in events:
            by_run.setdefault((event.run, event.charge.unit), []).append(event)
        runs = [
            {
                "run": run,
                "first": min(event.first for event in own),
                "last": max(event.last for event in own),
                "unit": unit,
                "epsilon": spent([event.charge for event in own], unit),
                "releases": [event.charge._asdict() for event in own],
            }
            for (run, unit), own in by_run.items()
        ]
        charges = [event.charge for event in events]
        reserved = {run: spent(held, held[0].unit) for run, held in ledger.reserved().items()}
        totals = {unit: spent(charges, unit) for unit in UNITS}
        data_sets[ledger.name] = {"epsilon": totals, "runs": runs, "reserved": reserved}
    return {"policy": policy.model_dump(mode="json"), "data_sets": data_sets}
