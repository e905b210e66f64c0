"""Synthetic sites, marked so that every figure made from them says so."""

from pathlib import Path

from fedward.core.files import require_unused, write_text
from fedward.core.progress import tracked
from fedward.core.seeds import generator
from fedward.tasks import get_task
from fedward.tasks.data import SYNTHETIC_MARKER

PATIENTS = 12


def write_site(
    task: str, folder: Path, index: int, seed: int, patients: int = PATIENTS, signature: bool = False
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write = get_task(task).synthesize_signatures if signature else get_task(task).synthesize
    write(folder, index, patients, generator("synthetic", seed, index))
    write_text(folder / SYNTHETIC_MARKER, "fedward generated this data. It shows no real patient.\n")


def write_sites(task: str, out: Path, sites: int, seed: int = 0, patients: int = PATIENTS) -> dict[str, Path]:
    get_task(task)
    require_unused(out)
    folders = {f"site-{index + 1}": out / f"site-{index + 1}" for index in range(sites)}
    for index, folder in enumerate(tracked(folders.values(), sites, "Writing sites")):
        write_site(task, folder, index, seed, patients)
    return folders
