"""The GPU tests, then the published protocols at full size, as one table. `--small` tries the script on any machine.

Polyp images are real if FEDWARD_TEST_DATA has them. It needs no pretrained weights, which do not change the time.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import torch
import workloads
from common import HERE
from federations import CARANET, FOUR, ours

SMALL = "--small" in sys.argv
POLYP = CARANET | {"pretrained": False, "image_size": 352, "scales": [0.75, 1, 1.25], "every_scale": True}
POLYP |= {"rounds": 10, "local_epochs": 2, "lr": 1e-4, "validation_fraction": 0.1, "test_fraction": 0.01}
SEIZURE = {"task": "seizure", "rounds": 500, "local_epochs": 10}


def polyp(folder: Path) -> tuple[dict, dict]:
    job = POLYP | ({"backbone": "test_resnet", "image_size": 64, "rounds": 2} if SMALL else {})
    return job, workloads.polyps(folder, job, FOUR, 8 if SMALL else 403)


def seizure(folder: Path) -> tuple[dict, dict]:
    job = SEIZURE | ({"rounds": 3} if SMALL else {})
    return job, workloads.tables(folder, job, FOUR, 4000 if SMALL else 470_000, 400)


if __name__ == "__main__":
    if not (torch.cuda.is_available() or SMALL):
        sys.exit("torch finds no GPU here. --small tries the script without one.")
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=HERE.parent)
    rows = [
        f"| The GPU tests | {'passed' if not tests.returncode else 'FAILED'} | | |" if torch.cuda.is_available() else ""
    ]
    for prepare, target in ((polyp, 300), (seizure, 100)):
        with TemporaryDirectory() as temporary:
            os.environ["FEDWARD_CACHE"] = temporary
            job, data = prepare(Path(mkdtemp(dir=temporary)))
            for engine in ("nvflare", "local"):
                run = ours(Path(temporary), job, data, engine)
                rows.append(f"| {prepare.__name__}, {engine} | {run.seconds:.0f} s | {target} s | {run.score:.3f} |")
    print(f"On {torch.cuda.get_device_name() if torch.cuda.is_available() else 'no GPU'}{', cut down' * SMALL}:\n")
    print("| Work | Result | Target on an H100 | Validation |", "|---|---|---|---|", *filter(None, rows), sep="\n")
    sys.exit(tests.returncode)
