"""How each command and reader grows with its input, on synthetic data. Arguments: `commands`, `sites`, `readers`."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import peak_bytes, publish, seconds_text
from openpyxl import Workbook
from PIL import Image
from workloads import write_rows

from fedward import api
from fedward.tasks.pain.synthetic import write_video
from fedward.tasks.synthetic import write_site

FEDWARD = [sys.executable, "-m", "fedward"]
PATIENTS = {"polyp": 12, "seizure": 6, "pain": 6}
# Reads one file after a small one has warmed it up, and prints the seconds and the added peak memory.
READER = """
import sys, time, psutil
from pathlib import Path
from fedward.core.settings import read_yaml
from fedward.core.usage import peak_memory
from fedward.site.datasets import open_dataset
from fedward.site.settings import read_source
from fedward.tasks import parse_job
from fedward.tasks.images import read_rgb
from fedward.tasks.manifest import read_manifest
from fedward.tasks.seizure.table_lists import read_seizure_table
from fedward.tasks.video import video_frames
read = {
    "features": lambda path: open_dataset(parse_job({"task": "seizure"}), read_source("seizure", path), ""),
    "manifest": lambda path: read_manifest(path, "label", {}),
    "seizures": read_seizure_table, "settings": read_yaml, "image": read_rgb,
    "video": lambda path: sum(1 for _ in video_frames(path)),
}[Path(sys.argv[1]).stem]
read(Path(sys.argv[1]))
before, started = psutil.Process().memory_info().rss, time.perf_counter()
with peak_memory() as peak:
    kept = read(Path(sys.argv[2]))
    print(time.perf_counter() - started, max(peak(), psutil.Process().memory_info().rss) - before)
"""


def timed(*arguments: object) -> str:
    started = time.perf_counter()
    with peak_bytes() as peak:
        subprocess.run([*FEDWARD, *map(str, arguments)], check=True, capture_output=True)
    return f"{seconds_text(time.perf_counter() - started)}, {peak[0] / 1e6:,.0f} MB"


def commands(folder: Path) -> None:
    rows = [["`--help`", timed("--help"), ""]]
    for task, patients in PATIENTS.items():
        sizes = [folder / f"{task}-{scale}" for scale in (1, 10)]
        for data, scale in zip(sizes, (1, 10), strict=True):
            write_site(task, data, 0, 0, patients * scale)
        rows += [
            [f"`data check {task}`, {which}", *(timed("data", "check", task, data) for data in sizes)]
            for which in ("first", "second")
        ]
        settings = {"rounds": 1, "local_epochs": 1} | ({"model": "unet"} if task == "polyp" else {})
        api.simulate(f"{task}-fedavg", {"a": sizes[0]}, run := folder / task, settings, engine="local")
        rows.append([f"`evaluate`, {task}", *(timed("evaluate", run, data) for data in sizes)])
        rows.append([f"`predict`, {task}", *(timed("predict", run, data, "--out", f"{data}.out") for data in sizes)])
    publish("commands", "commands.py commands", ["Command", "Small", "Ten times the data"], rows)


def sites(folder: Path) -> None:
    rng, columns = np.random.default_rng(0), []
    tables = [f"site-{n}={write_rows(folder / f'{n}.npz', 2000, 20, rng)}" for n in range(48)]
    (file := folder / "study.yaml").write_text("{task: seizure, settings: {rounds: 10}}")
    for count in (2, 16, 48):
        run, given = folder / f"run-{count}", [f"--site={own}" for own in tables[:count]]
        simulate = ["simulate", "seizure-fedavg", "--set=rounds=10", *given]
        columns.append([
            timed(*simulate, "--engine=local", "--out", run),
            timed("study", file, *(f"--data={own}" for own in tables[:count]), "--out", f"{run}-study"),
            timed("report", run),
            timed("report", f"{run}-study"),
        ])  # fmt: skip
    names = ["`simulate --engine local`", "`study`", "`report`, of that run", "`report`, of that study"]
    publish("sites", "commands.py sites", ["Sites", "2", "16", "48"], list(zip(names, *columns, strict=True)))


def _features(path: Path, rows: int) -> None:
    values = np.random.default_rng(0).standard_normal((rows, 53), np.float32)
    table = pl.DataFrame(values).with_columns(patient=np.arange(rows) // 1000, label=np.arange(rows) % 2)
    if path.suffix == ".xlsx":
        sheet = (book := Workbook(write_only=True)).create_sheet()
        for row in (table.columns, *table.iter_rows()):
            sheet.append(row)
        book.save(path)
    else:
        (table.write_csv if path.suffix == ".csv" else table.write_parquet)(path)


def _manifest(path: Path, rows: int) -> None:
    for number in range(rows):
        path.with_name(f"{number}.png").touch()
    path.write_text("path,patient,label\n" + "".join(f"{n}.png,{n // 20},{n % 2}\n" for n in range(rows)))


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(64, size=shape, dtype=np.uint8)


READERS: dict[str, tuple[str, int, Callable[[Path, int], object]]] = {
    "features.csv": ("A feature table as CSV, {:,} rows", 200_000, _features),
    "features.parquet": ("As Parquet, {:,} rows", 200_000, _features),
    "features.npz": (
        "As NPZ, {:,} rows",
        200_000,
        lambda p, n: write_rows(p, n, 1 + n // 1000, np.random.default_rng(0)),
    ),
    "features.xlsx": ("As a workbook, {:,} rows", 2000, _features),
    "manifest.csv": ("A manifest, {:,} rows", 10_000, _manifest),
    "seizures.csv": (
        "A seizure list, {:,} rows",
        5000,
        lambda p, n: p.write_text("file,onset,end\n" + "".join(f"{i}.edf,5,9\n" for i in range(n))),
    ),
    "settings.yaml": (
        "Settings, {:,} lines",
        2000,
        lambda p, n: p.write_text("".join(f"key{i}: [1, 2]\n" for i in range(n))),
    ),
    "image.png": (
        "An image, {:,} rows of 1920 pixels",
        1080,
        lambda p, n: Image.fromarray(_noise(n, 1920, 3)).save(p, compress_level=1),
    ),
    "video.mp4": ("A video, {:,} frames", 300, lambda p, n: write_video(p, [_noise(480, 640)] * n, (640, 480))),
}


def readers(folder: Path) -> None:
    rows = []
    for name, (title, usual, write) in READERS.items():
        paths, cells = [folder / f"{name}-{index}" / name for index in range(3)], []
        for path, size in zip(paths, (10, usual, 10 * usual), strict=True):
            path.parent.mkdir()
            write(path, size)
        for path in paths[1:]:
            done = subprocess.run([sys.executable, "-c", READER, paths[0], path], check=True, capture_output=True)
            seconds, added = map(float, done.stdout.split())
            cells.append(f"{seconds_text(seconds)}, {added / 1e6:,.0f} MB")
        rows.append([title.format(usual), *cells])
    publish("readers", "commands.py readers", ["Reader", "Time, and added memory", "At ten times that size"], rows)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("commands", "sites", "readers"):
        with TemporaryDirectory() as temporary:
            os.environ["FEDWARD_CACHE"] = f"{temporary}/cache"
            {"commands": commands, "sites": sites, "readers": readers}[chosen](Path(temporary))
