"""Where a site's training goes, on one core: how much is torch's own matrix products and convolutions."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import torch
import workloads
from common import publish, race, seconds_text
from federations import CARANET, FOUR
from torch.utils.flop_counter import FlopCounterMode

from fedward.site.hardware import place
from fedward.site.training import train_round
from fedward.tasks import get_task, parse_job

WORKS = {
    "Seizures": ({"task": "seizure", "local_epochs": 3}, workloads.tables, (470_000, 400)),
    "Polyps": (CARANET | {"backbone": "resnet50", "image_size": 352, "pretrained": False}, workloads.polyps, (10,)),
    "Pain": ({"task": "pain", "local_epochs": 1}, workloads.faces, (10, 60)),
    "The empty round's one step": ({"task": "seizure", "local_epochs": 1}, workloads.tables, (60, 10)),
}


def row(name: str, folder: Path) -> list[str]:
    (values, write, sizes), site = WORKS[name], FOUR[0]
    job, task = parse_job(values), get_task(values["task"])
    model = place(task.build_model(job), torch.device("cpu"))
    feed = task.feed(workloads.split(values, write(folder, values, [site], *sizes)[site])["train"], job, model)
    for _ in range(2):
        started = time.perf_counter()
        train_round(task, model, feed, job, 1, 0, lambda: None, "")
        seconds = time.perf_counter() - started
    with torch.profiler.profile() as profile:
        train_round(task, model, feed, job, 1, 0, lambda: None, "")
    with FlopCounterMode(display=False) as counter:
        train_round(task, model, feed, job, 1, 0, lambda: None, "")
    times = {own.key: own.self_cpu_time_total / 1e6 for own in profile.key_averages() if own.key.startswith("aten::")}
    products, whole = sum(own for key, own in times.items() if "conv" in key or "mm" in key), sum(times.values())
    share = f"{products / max(seconds, whole):.0%}" if whole < 1.5 * seconds else "The profiler distorts it"
    rate = counter.get_total_flops() / seconds
    return [name, seconds_text(seconds), share, f"{rate / 1e9:.0f} GFLOP/s, {rate / best_rate():.0%}"]


def best_rate() -> float:
    matrix = torch.randn(1024, 1024)
    return 2 * 1024**3 / race({"product": lambda: matrix @ matrix})["product"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with TemporaryDirectory() as temporary:
        os.environ["FEDWARD_CACHE"] = temporary
        rows = [row(name, Path(mkdtemp(dir=temporary))) for name in WORKS]
    header = [
        "Training",
        "Profiled for",
        "In matrix products and convolutions",
        "Its arithmetic, and that over a large matrix product's",
    ]
    publish("profiles", "profiles.py", header, rows)
