"""A tiny site in each layout, with the patients p01, p02 and p03, and two plugin tasks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from eeg import write_edf
from faces import portrait
from fedward.core.job import Job, default
from fedward.tasks.cache import Decoded
from fedward.tasks.classifier import ClassifierTask
from fedward.tasks.data import Dataset, Record
from helpers import save_image

PATIENTS = ("p01", "p02", "p03")
SUMMARY = "File Name: {}_1.edf\nNumber of Seizures in File: 0\n"


class BeatJob(Job):
    MODELS = ("cnn",)
    task: str = default("task", "beat")
    model: str = default("model", "cnn")
    length: int = 2


class BeatTask(ClassifierTask[BeatJob]):
    job_type = BeatJob
    class_names = ("normal", "ectopic")
    suffixes = (".txt",)
    network = synthesize = None

    def shape(self, job):
        return (job.length,)

    def decode(self, path, job):
        return np.loadtxt(path)[: job.length]


@dataclass(frozen=True)
class Text:
    files: tuple[Path]


class LinesTask(BeatTask):
    """Knows nothing of manifests or withdrawal. Each line of each .dat file is a patient and their numbers."""

    def read(self, source, job, cache):
        def decode(item):
            return Decoded({"text": np.frombuffer(item.files[0].read_bytes(), np.uint8)}, {})

        entries = cache.prepare([Text((file,)) for file in sorted(source.path.glob("*.dat"))], decode, {})
        lines = [(entry, line.split()) for entry in entries for line in entry.read("text").tobytes().splitlines()]
        return Dataset([Record(entry, 1, words[0].decode()) for entry, words in lines if len(words) > job.length])


PLUGINS = {"beat": BeatTask(), "lines": LinesTask()}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_manifest(folder, row, header="path,patient,label"):
    return write(folder / "manifest.csv", "\n".join([header, *map(row.format, PATIENTS)]))


def features(patients=PATIENTS):
    count = 2 * len(patients)
    return pl.DataFrame({"patient": list(patients) * 2, "label": np.arange(count) % 2, "x": np.arange(count) + 0.5})


def polyps(folder):
    for number, patient in enumerate(PATIENTS):
        save_image(folder / "images" / f"{patient}.png", np.full((8, 8, 3), number, np.uint8))
        save_image(folder / "masks" / f"{patient}.png", 255 * np.eye(8, dtype=np.uint8))
    write_manifest(folder, "images/{0}.png,{0},masks/{0}.png", "path,patient,mask")


def photographs(folder):
    for number, patient in enumerate(PATIENTS):
        save_image(folder / f"{patient}.png", portrait(number))
    write_manifest(folder, "{0}.png,{0},1")


def openface(folder):
    for number, patient in enumerate(PATIENTS):
        for frame in (1, 2):
            save_image(folder / f"{patient}-PA4-1_aligned" / f"frame_det_00_{frame:06}.bmp", portrait(number))
        write(folder / f"{patient}-PA4-1.csv", "frame,face_id,confidence,success\n1,0,0.9,1\n2,0,0.9,1\n")


def unbc(folder):
    for number, patient in enumerate(PATIENTS):
        save_image(folder / "Images" / patient / f"{patient}t1" / "1.png", portrait(number))
        write(folder / "Frame_Labels" / "PSPI" / patient / f"{patient}t1" / "1_facs.txt", "3")


def chbmit(folder):
    for patient in PATIENTS:
        write_edf(folder / patient / f"{patient}_1.edf", 10)
        write(folder / patient / f"{patient}-summary.txt", SUMMARY.format(patient))


def bids(folder):
    for patient in PATIENTS:
        write_edf(folder / f"sub-{patient}" / "eeg" / f"sub-{patient}_eeg.edf", 10)
        write(folder / f"sub-{patient}" / "eeg" / f"sub-{patient}_events.tsv", "onset\tduration\ttrial_type\n")


def tusz(folder):
    for patient in PATIENTS:
        path = write_edf(folder / "train" / patient / f"{patient}_s1_t0.edf", 10)
        write(path.with_suffix(".csv_bi"), "start_time,stop_time,label\n0,10,bckg\n")


def seizure_table(folder):
    for patient in PATIENTS:
        write_edf(folder / patient / "night.edf", 10)
    write(folder / "seizures.csv", "\n".join(["file,onset,end", *map("{}/night.edf,,".format, PATIENTS)]))


def headers(folder):
    """Nothing but each file's header says whose it is."""
    for patient in PATIENTS:
        path = write_edf(folder / f"{patient}_night.edf", 10, notes=[])
        content = path.read_bytes()
        path.write_bytes(content[:8] + f"{patient} X X X".ljust(80).encode() + content[88:])
    write(folder / "seizures.csv", "file,onset,end\n")


def clips(folder):
    for patient in PATIENTS:
        write_edf(folder / f"{patient}.edf", 10)
    write_manifest(folder, "{0}.edf,{0},1")


def table_of_each(folder):
    for patient in PATIENTS:
        features([patient]).write_parquet(folder / f"{patient}.parquet")


def beats(folder):
    for number, patient in enumerate(PATIENTS):
        write(folder / f"{patient}.txt", f"{number} 1 2")
    write_manifest(folder, "{0}.txt,{0},1")


def lines(folder):
    for patient in PATIENTS:
        write(folder / f"{patient}.dat", f"{patient} 1 2")


LAYOUTS = {
    "polyps": ("polyp", polyps),
    "photographs": ("pain", photographs),
    "openface": ("pain", openface),
    "unbc": ("pain", unbc),
    "chbmit": ("seizure", chbmit),
    "bids": ("seizure", bids),
    "tusz": ("seizure", tusz),
    "seizure table": ("seizure", seizure_table),
    "headers": ("seizure", headers),
    "clips": ("seizure", clips),
    "table of each": ("seizure", table_of_each),
    "csv": ("seizure", lambda folder: features().write_csv(folder / "features.csv")),
    "parquet": ("seizure", lambda folder: features().write_parquet(folder / "features.parquet")),
    "npz": ("seizure", lambda folder: np.savez(folder / "f.npz", patient=PATIENTS, label=[0, 1, 0], x=[1, 2, 3])),
    "beats": ("beat", beats),
    "lines": ("lines", lines),
    "one file of lines": ("lines", lambda folder: write(folder / "all.dat", "p01 1 2\np02 1 2\np03 1 2")),
}
