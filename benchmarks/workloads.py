"""The same data and split for fedward and for the peers. Polyp images are real if FEDWARD_TEST_DATA has them."""

import json
import os
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from fedward.site.datasets import open_dataset
from fedward.site.settings import default_cache, read_source
from fedward.site.workload import simulated_split
from fedward.tasks import parse_job
from fedward.tasks.pain.drawing import draw_face, photograph, random_looks
from fedward.tasks.pain.framing import FRAMED_EYES
from fedward.tasks.polyp.layouts import find_pairs
from fedward.tasks.synthetic import write_site

SIDES = ("train", "validation")


def split(job: dict, data: Path) -> dict:
    found, source = parse_job(job), read_source(job["task"], data)
    return simulated_split(open_dataset(found, source, data.name).records, found, default_cache(), source)


def write_rows(path: Path, rows: int, patients: int, rng: np.random.Generator) -> Path:
    """A fifth are positive, and the classes differ in three features' means and two's spread."""
    labels, features = (np.arange(rows) % 5 == 0).astype(int), rng.standard_normal((rows, 53), np.float32)
    features[:, :3] += 0.4 * labels[:, None]
    features[:, 3:5] *= 1 + 0.4 * labels[:, None]
    np.savez(path, patient=np.arange(rows) * patients // rows, label=labels, features=features)
    return path


def tables(folder: Path, job: dict, sites: list[str], rows: int, patients: int) -> dict[str, Path]:
    rng, data = np.random.default_rng(0), {}
    for site in sites:
        data[site] = write_rows(folder / f"{site}.npz", rows, patients, rng)
        parts = split(job, data[site])
        arrays = {
            f"{side}_{name}": np.concatenate([record.rows()[index] for record in parts[side]], dtype=np.float32)
            for side in SIDES
            for index, name in enumerate("xy")
        }
        np.savez(folder / f"{site}.peer.npz", **arrays)
    return data


def polyps(folder: Path, job: dict, sites: list[str], images: int) -> dict[str, Path]:
    if "FEDWARD_TEST_DATA" in os.environ:
        source = Path(os.environ["FEDWARD_TEST_DATA"], "polyp", "Kvasir-SEG")
    else:
        write_site("polyp", source := folder / "synthetic", 0, 0, len(sites) * images // 5 + 1)
    pairs, data = find_pairs(source)[0], {}
    for index, site in enumerate(sites):
        own, data[site] = list(islice(cycle(pairs), index * images, (index + 1) * images)), folder / f"{site}.csv"
        data[site].write_text("path,mask,patient\n" + "".join(f"{p.image},{p.mask},{n}\n" for n, p in enumerate(own)))
        parts = split(job, data[site])
        rows = {side: [list(map(str, own[int(record.patient)].files)) for record in parts[side]] for side in SIDES}
        (folder / f"{site}.json").write_text(json.dumps(rows))
    return data


def faces(folder: Path, job: dict, sites: list[str], patients: int, frames: int) -> dict[str, Path]:
    """OpenFace's crops for fedward, and for the peers the same faces, already standardised, as PNG."""
    rng, data, eyes = np.random.default_rng(0), {}, (112 * FRAMED_EYES[0], 112 * FRAMED_EYES[1])
    for site in sites:
        lines, data[site] = ["path,patient,label"], folder / site / "manifest.csv"
        for patient, label in np.ndindex(patients, 2):
            (crops := folder / site / f"{patient}-{label}_aligned").mkdir(parents=True)
            face = draw_face(random_looks(rng), label * rng.uniform(0.2, 1))
            for frame in range(1, frames + 1):
                Image.fromarray(photograph(face, eyes, (112, 112), rng)).save(crops / f"frame_det_00_{frame:06}.bmp")
            table = "frame,face_id,success,confidence\n" + "".join(f"{n + 1},0,1,1\n" for n in range(frames))
            (folder / site / f"{patient}-{label}.csv").write_text(table)
            lines.append(f"{patient}-{label}.csv,{patient},{label}")
        data[site].write_text("\n".join(lines))
        parts, rows = split(job, data[site]), {side: [] for side in SIDES}
        for side, own in rows.items():
            for face, label in (
                pair for record in parts[side] for pair in zip(record.pixels(), record.labels, strict=True)
            ):
                Image.fromarray(face).save(path := folder / site / f"{side}-{len(own)}.png")
                own.append([str(path), int(label)])
        (folder / f"{site}.json").write_text(json.dumps(rows))
    return data
