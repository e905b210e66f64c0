"""FOLDER [short]: run its work under NVFlare's stock FedAvg recipe, perhaps with short polling intervals."""

import os
import sys
from pathlib import Path

from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv
from plain import Network, read_work

if __name__ == "__main__":
    folder, here = Path(sys.argv[1]), Path(__file__).parent
    work, os.environ["PYTHONPATH"] = read_work(folder), str(here)
    recipe = FedAvgRecipe(
        model=Network(str(folder)),
        min_clients=len(work["sites"]),
        num_rounds=work["job"]["rounds"] + 1,
        train_script=str(here / "stock_client.py"),
        train_args=str(folder),
    )
    if "short" in sys.argv[2:]:
        recipe.add_server_config({"server": {"task_request_interval": 0.01}, "task_check_period": 0.01})
    recipe.execute(SimEnv(clients=work["sites"], workspace_root=str(folder / "workspace")))
