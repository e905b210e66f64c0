"""Whole federations, against Flower and stock NVFlare with a plain PyTorch client. Arguments choose among WORKS."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import psutil
import torch
import workloads
from common import HERE, has_bf16, peak_bytes, peer_python, publish_cost, publish_speed, race

from fedward.site.hardware import place
from fedward.site.training import train_round
from fedward.tasks import get_task, parse_job

FOUR = [f"site-{number}" for number in range(1, 5)]
PEERS = {
    "Flower": ("flower", "with_flower.py"),
    "Stock NVFlare": ("nvflare", "with_nvflare.py"),
    "Stock NVFlare, short intervals": ("nvflare", "with_nvflare.py", "short"),
}
FASTEST = ("Flower", "Stock NVFlare, short intervals")
CARANET = {"task": "polyp", "model": "caranet", "scales": [1], "distort": False, "flips": False, "schedule": "constant"}


@dataclass
class Run:
    seconds: float
    rounds: list[float]
    score: float
    """The mean of the sites' last validations."""
    server_bytes: int

    @property
    def round(self) -> float:
        """The first has no validation, and warms up."""
        return median(self.rounds[1:])


def _is_server(process: psutil.Process) -> bool:
    return not any("simulator_worker" in word for word in process.cmdline())


def _timed(command: list, folder: Path, **variables: str) -> tuple[float, int]:
    """And the peak of the largest process that is no site's."""
    started, quiet = time.perf_counter(), {"FLWR_TELEMETRY_ENABLED": "0"}
    with (folder / "log").open("w") as log, peak_bytes(_is_server, max) as peak:
        done = subprocess.run(list(map(str, command)), stdout=log, stderr=log, env=os.environ | quiet | variables)
    if done.returncode:
        raise RuntimeError((folder / "log").read_text()[-3000:])
    return time.perf_counter() - started, peak[0]


def peer(name: str, folder: Path, job: dict, sites: list[str], mixed: bool = False) -> Run:
    threads, values = max(1, len(psutil.Process().cpu_affinity()) // len(sites)), parse_job(job).model_dump(mode="json")
    (folder / "work.json").write_text(json.dumps({"job": values, "sites": sites, "threads": threads, "mixed": mixed}))
    for site in sites:
        (folder / f"{site}.notes").write_text("")
    environment, script, *options = PEERS[name]
    seconds, peak = _timed([peer_python(environment), HERE / "peers" / script, folder, *options], folder)
    notes = [list(map(json.loads, (folder / f"{site}.notes").read_text().splitlines())) for site in sites]
    if any(len(own) != job["rounds"] + 1 for own in notes):
        raise RuntimeError((folder / "log").read_text()[-3000:])
    starts = np.min([[moment for moment, _ in own] for own in notes], axis=0)
    return Run(seconds, np.diff(starts).tolist(), fmean(own[-1][1] for own in notes), peak)


def ours(folder: Path, job: dict, data: dict[str, Path], engine: str = "nvflare") -> Run:
    """From an empty cache."""
    out = Path(mkdtemp(dir=folder))
    command = [sys.executable, "-m", "fedward", "simulate", f"{job['task']}-fedavg", "--out", out, "--engine", engine]
    command += [f"--site={site}={path}" for site, path in data.items()]
    command += [f"--set={key}={json.dumps(value)}" for key, value in job.items()]
    seconds, peak = _timed(command, folder, FEDWARD_CACHE=mkdtemp(dir=folder))
    rounds, metric = (
        json.loads((out / "metrics.json").read_text())["rounds"],
        "dice" if job["task"] == "polyp" else "auroc",
    )
    score = fmean(own[metric] for own in rounds[-1]["validation"]["sites"].values())
    return Run(seconds, [own["seconds"] for own in rounds], score, peak)


def compare(name: str, work: str, folder: Path, job: dict, data: dict, target: str, whole: bool = False) -> None:
    """Where fedward gains from mixed precision, the peers also run with it."""
    own, rows, label = ours(folder, job, data), [], "Dice" if job["task"] == "polyp" else "AUROC"
    for rival, mixed in ((rival, mixed) for mixed in {False, has_bf16()} for rival in FASTEST):
        theirs = peer(rival, folder, job, list(data), mixed)
        times = (theirs.seconds, own.seconds) if whole else (theirs.round, own.round)
        reached = f"{label} {theirs.score:.3f}; {own.score:.3f}"
        rows.append(("" if rows else work, rival + ", bf16" * mixed, *times, "" if mixed else target, reached))
    publish_speed(f"federations.py {name}", rows)


def seizure(folder: Path) -> None:
    job = {"task": "seizure", "rounds": 20, "local_epochs": 10, "compress": False}
    data = workloads.tables(folder, job, FOUR, 470_000, 400)
    rows = sum(len(np.load(folder / f"{site}.peer.npz")["train_y"]) for site in FOUR)
    work = f"A whole seizure job, start to end: {rows / 1e6:.1f} million training rows, 4 sites, 20 rounds of 10 epochs"
    compare("seizure", work, folder, job, data, "3×", whole=True)


def polyp(folder: Path) -> None:
    job = CARANET | {"backbone": "resnet50", "image_size": 352, "rounds": 2, "lr": 1e-4, "backbone_lr_factor": 1}
    data = workloads.polyps(folder, job, FOUR[:2], 40)
    compare("polyp", "A polyp round: CaraNet on ResNet-50, 352 px, 2 sites of 40 images", folder, job, data, "3×")


def pain(folder: Path) -> None:
    job = {"task": "pain", "image_size": 112, "rounds": 3, "local_epochs": 1, "patience": None}
    data = workloads.faces(folder, job, FOUR, 20, 60)
    compare("pain", "A pain round: the small CNN, 4 sites of 2,400 frames", folder, job, data, "2×")


def empty(folder: Path) -> None:
    job = {"task": "seizure", "rounds": 200, "local_epochs": 1}
    data, few = workloads.tables(folder, job, FOUR, 60, 10), job | {"rounds": 12}
    through, local = ours(folder, job, data).round, ours(folder, job, data, "local").round
    stock, short = (peer(name, folder, few, FOUR).round for name in list(PEERS)[1:])
    rows = [
        ("An empty round through NVFlare: 4 sites, one step and a validation", "Stock NVFlare", stock, through, "40×"),
        ("", "Stock NVFlare, short intervals", short, through, "15×"),
        ("The same in one process", "Flower", peer("Flower", folder, job, FOUR).round, local, "4×"),
    ]
    publish_speed("federations.py empty", [(*row, "Nothing to learn") for row in rows])


def large(folder: Path) -> None:
    job = CARANET | {"pretrained": False, "image_size": 64, "rounds": 4}
    data = workloads.polyps(folder, job, FOUR, 4)
    own, stock = ours(folder, job, data), peer(FASTEST[1], folder, job, FOUR)
    work = "An empty round with CaraNet's 178 MB: 4 sites, one step on two 64 px images"
    publish_speed("federations.py large", [(work, FASTEST[1], stock.round, own.round, "2×", "Nothing to learn")])
    peaks = f"{own.server_bytes / 1e6:,.0f} MB against {stock.server_bytes / 1e6:,.0f} MB"
    row = (f"The server's peak memory with CaraNet: {peaks}", "Stock NVFlare's", own.server_bytes / stock.server_bytes)
    publish_cost("federations.py large", [(*row, "0.5×")])


def fedprox(folder: Path) -> None:
    """The strategies take turns, round by round, in one process: the difference is smaller than that between runs."""
    rows, site = [], FOUR[:1]
    for job, write, sizes in (
        ({"task": "seizure"}, workloads.tables, (50_000, 20)),
        ({"task": "pain", "local_epochs": 1}, workloads.faces, (10, 40)),
        ({"task": "polyp"}, workloads.polyps, (22,)),
    ):
        task, found = get_task(job["task"]), parse_job(job)
        model = place(task.build_model(found), torch.device("cpu"))
        feed = task.feed(
            workloads.split(job, write(Path(mkdtemp(dir=folder)), job, site, *sizes)[site[0]])["train"], found, model
        )
        jobs = {name: found.changed({"strategy": name}) for name in ("fedavg", "fedprox")}
        seconds = race(
            {name: partial(train_round, task, model, feed, own, 1, 0, lambda: None, "") for name, own in jobs.items()}
        )
        rows.append(
            (f"A site's {found.task} round under FedProx", "FedAvg", seconds["fedprox"] / seconds["fedavg"], "1.05×")
        )
    publish_cost("federations.py fedprox", rows)


WORKS = {own.__name__: own for own in (seizure, polyp, pain, empty, large, fedprox)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or WORKS:
        with TemporaryDirectory() as temporary:
            os.environ["FEDWARD_CACHE"] = temporary
            WORKS[chosen](Path(temporary))
