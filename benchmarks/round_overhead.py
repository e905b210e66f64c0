"""Seconds for a round with next to no training: 4 sites and 11,841 parameters, through Recipe and SimEnv."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import HERE, print_times
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv
from stock_client import Network
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedward.flare.recipe import FedwardRecipe

SITES = [f"site-{number}" for number in range(1, 5)]
WARM_UP_ROUNDS = 3


@contextmanager
def output_to(path: Path) -> Iterator[None]:
    """The simulator's processes write straight to the file descriptor."""
    kept = os.dup(sys.stdout.fileno())
    with path.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        try:
            yield
        finally:
            sys.stdout.flush()
            os.dup2(kept, sys.stdout.fileno())


def stock(folder: Path) -> float:
    script = str(HERE / "stock_client.py")
    recipe = FedAvgRecipe(model=Network(), min_clients=4, num_rounds=16, train_script=script, train_args=str(folder))
    recipe.execute(SimEnv(clients=SITES, workspace_root=str(folder / "workspace")))
    return float(np.diff(np.loadtxt(folder / SITES[0]))[WARM_UP_ROUNDS:].mean())


def ours(folder: Path) -> float:
    rng, tables = np.random.default_rng(0), {site: folder / f"{site}.npz" for site in SITES}
    for table in tables.values():
        np.savez(table, patient=np.arange(60) // 6, label=np.arange(60) % 2, features=rng.normal(size=(60, 53)))
    recipe = FedwardRecipe("seizure-fedavg", tables, rounds=200, local_epochs=1)
    workspace = recipe.execute(SimEnv(clients=SITES, workspace_root=str(folder / "workspace"))).get_result()
    curves = EventAccumulator(str(Path(workspace, "server", "simulate_job", "tensorboard", "pooled"))).Reload()
    return float(np.diff([point.wall_time for point in curves.Scalars("validation/loss")])[WARM_UP_ROUNDS:].mean())


if __name__ == "__main__":
    with TemporaryDirectory() as temporary, output_to(Path(temporary, "log")):
        os.environ["FEDWARD_CACHE"] = temporary
        seconds = {
            "stock FedAvg recipe": stock(Path(temporary)),
            "fedward, which also validates": ours(Path(temporary)),
        }
    print_times("A round in the simulator, mean", seconds)
