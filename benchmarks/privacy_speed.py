"""A private step on the seizure network, loading included: `record` against Opacus, and `patient` against plain."""

import warnings
from collections.abc import Callable
from itertools import islice

import torch
from common import print_times, race
from opacus import PrivacyEngine

from fedward.privacy.plan import plan_for
from fedward.site.private_training import UnitRows, train_private_round
from fedward.site.training import train_round
from fedward.tasks import get_task, parse_job
from fedward.tasks.data import Record
from fedward.tasks.seizure.feed import row_feed

ROWS, BATCH, STEPS = 327_680, 1024, 50
TASK, CPU = get_task("seizure"), torch.device("cpu")
INPUTS, TARGETS = torch.randn(ROWS, 53), (torch.rand(ROWS) < 0.2).float()


def opacus(mode: str) -> Callable[[], object]:
    model = TASK.build_model(parse_job({"task": "seizure"})).layers
    for layer in model:
        layer.inplace = False
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(INPUTS, TARGETS[:, None]), BATCH)
    options = {"optimizer": torch.optim.Adam(model.parameters()), "data_loader": loader, "grad_sample_mode": mode}
    criterion = torch.nn.BCEWithLogitsLoss()
    with warnings.catch_warnings(action="ignore"):
        made = PrivacyEngine().make_private(
            module=model, criterion=criterion, noise_multiplier=1, max_grad_norm=1, **options
        )
    model, optimizer, criterion, loader = made if mode == "ghost" else (*made[:2], criterion, made[2])

    def run() -> None:
        with warnings.catch_warnings(action="ignore"):
            for inputs, targets in islice(loader, STEPS):
                optimizer.zero_grad()
                criterion(model(inputs), targets).backward()
                optimizer.step()

    return run


def ours(unit: str, patients: int, rows: int, rate: float, precision: str) -> Callable[[], object]:
    privacy = {"unit": unit, "noise": 1, "sample_rate": rate, "steps": STEPS, "rows_per_patient": None}
    job = parse_job({"task": "seizure", "precision": precision, "privacy": privacy | {"statistics_share": 0}})
    records = [Record(None, rows, str(patient)) for patient in range(patients)]
    model, feed, plan = TASK.build_model(job), row_feed(INPUTS, TARGETS, None, CPU), plan_for(job)
    return lambda: train_private_round(
        TASK, model, feed, UnitRows(records, feed, plan), job, plan, 1, 1, lambda: None, ""
    )


def plain(rows: int, batch_size: int | None, precision: str) -> Callable[[], object]:
    """STEPS steps, each on the rows that a private one takes."""
    job = parse_job({"task": "seizure", "precision": precision, "local_epochs": STEPS})
    model, feed = TASK.build_model(job), row_feed(INPUTS[:rows], TARGETS[:rows], batch_size, CPU)
    return lambda: train_round(TASK, model, feed, job, 1, 0, lambda: None, "")


def per_step(runners: dict) -> dict[str, float]:
    return {name: seconds / STEPS for name, seconds in race(runners, 3).items()}


if __name__ == "__main__":
    runners = {f"Opacus, {mode}": opacus(mode) for mode in ("ghost", "hooks")}
    runners |= {f"fedward, {own}": ours("record", 1, ROWS, BATCH / ROWS, own) for own in ("fp32", "auto")}
    print_times(f"A record step of about {BATCH:,} rows", per_step(runners))
    for precision in ("fp32", "auto"):
        for patients, rows in ((20, 1024), (64, 256), (400, 32)):
            runners = {
                "plain": plain(patients * rows, None, precision),
                "patient": ours("patient", patients, rows, 1, precision),
            }
            print_times(f"A step on {patients} patients of {rows} rows, {precision}", per_step(runners))
