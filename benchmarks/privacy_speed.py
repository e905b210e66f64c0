"""A private step on the seizure network, loading included: `record` against Opacus, and `patient` against plain."""

import json
import subprocess
from collections.abc import Callable

import torch
from common import HERE, peer_python, publish_cost, publish_speed, race

from fedward.privacy.plan import plan_for
from fedward.site.private_training import UnitRows, train_private_round
from fedward.site.training import train_round
from fedward.tasks import get_task, parse_job
from fedward.tasks.data import Record
from fedward.tasks.seizure.feed import row_feed

ROWS, BATCH, STEPS = 327_680, 1024, 50
TASK, CPU = get_task("seizure"), torch.device("cpu")
INPUTS, TARGETS = torch.randn(ROWS, 53), (torch.rand(ROWS) < 0.2).float()


def ours(unit: str, patients: int, rows: int, rate: float, precision: str) -> Callable[[], object]:
    privacy = {"unit": unit, "noise": 1, "sample_rate": rate, "steps": STEPS, "rows_per_patient": None}
    job = parse_job({"task": "seizure", "precision": precision, "privacy": privacy | {"statistics_share": 0}})
    records = [Record(None, rows, str(patient)) for patient in range(patients)]
    model, feed, plan = TASK.build_model(job), row_feed(INPUTS, TARGETS, None, CPU), plan_for(job)
    units = patients * (rows if unit == "record" else 1)
    return lambda: train_private_round(
        TASK, model, feed, UnitRows(records, feed, plan), job, plan, 1, units, lambda: None, ""
    )


def plain(rows: int, batch_size: int | None, precision: str) -> Callable[[], object]:
    """STEPS steps, each on the rows that a private one takes."""
    job = parse_job({"task": "seizure", "precision": precision, "local_epochs": STEPS})
    model, feed = TASK.build_model(job), row_feed(INPUTS[:rows], TARGETS[:rows], batch_size, CPU)
    return lambda: train_round(TASK, model, feed, job, 1, 0, lambda: None, "")


def per_step(runners: dict) -> dict[str, float]:
    return {name: seconds / STEPS for name, seconds in race(runners, 3).items()}


if __name__ == "__main__":
    command = [peer_python("opacus"), HERE / "peers" / "with_opacus.py", *map(str, (ROWS, BATCH, STEPS))]
    peers = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    (seconds,) = per_step({"ours": ours("record", 1, ROWS, BATCH / ROWS, "auto")}).values()
    work, same = f"A `record` step on {BATCH:,} rows, loading included", "One step, so no score"
    publish_speed(
        "privacy_speed.py", [(work, f"Opacus, {min(peers, key=peers.get)}", min(peers.values()), seconds, "", same)]
    )
    costs = []
    for patients, rows in ((20, 1024), (400, 32)):
        both = per_step(
            {"plain": plain(patients * rows, None, "auto"), "ours": ours("patient", patients, rows, 1, "auto")}
        )
        what = f"A `patient` step on {patients} patients of {rows:,} rows"
        costs.append((what, "A plain step on the same rows", both["ours"] / both["plain"], "2×"))
    publish_cost("privacy_speed.py", costs)
