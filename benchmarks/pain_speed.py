"""Preparing BioVid-sized clips against only decoding them, and an epoch against a plain image-folder DataLoader.

The faces are synthetic. Arguments choose among `clips` and `epoch`.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import av
import numpy as np
import torch
from common import print_times, race
from PIL import Image
from torchvision import datasets, transforms

from fedward.site.hardware import place
from fedward.site.training import train_round
from fedward.tasks import get_task, parse_job
from fedward.tasks.cache import Cache, Decoded
from fedward.tasks.pain.clips import Photograph
from fedward.tasks.pain.data import Faces, read_faces
from fedward.tasks.pain.drawing import draw_face, photograph, random_eyes, random_looks
from fedward.tasks.pain.job import PainSource
from fedward.tasks.pain.synthetic import write_video

TASK, JOB = get_task("pain"), parse_job({"task": "pain", "local_epochs": 1})
CLIPS, SIZE = 4, (1388, 1038)
SEQUENCES, FRAMES = 200, 240


def clips(folder: Path, rng: np.random.Generator) -> None:
    paths = [folder / "video" / f"s{index}" / f"s{index}-PA4-001.mp4" for index in range(CLIPS)]
    for path in paths:
        face, eyes = draw_face(random_looks(rng), 1), random_eyes(SIZE, rng)
        sway = 20 * np.exp(1j * np.arange(138) / 15)
        write_video(path, (photograph(face, (eyes[0] + d, eyes[1] + d), SIZE, rng) for d in sway), SIZE)

    def decode() -> None:
        for path in paths:
            with av.open(path) as container:
                container.streams.video[0].codec_context.thread_count = 1
                for _ in container.decode(video=0):
                    pass

    def prepare() -> None:
        dataset = read_faces(PainSource(path=folder / "video"), JOB, Cache(Path(mkdtemp(dir=folder))))
        if dataset.describe()["samples"] != 51 * CLIPS:
            raise RuntimeError("The detector missed a face")

    seconds = race({"decoding only": decode, "fedward's preparation": prepare})
    title = f"A 1388×1038 clip of {paths[0].stat().st_size / 1e6:.1f} MB on one core"
    print_times(title, {name: own / CLIPS for name, own in seconds.items()})


def epoch(folder: Path, rng: np.random.Generator) -> None:
    eyes, shape = (33 + 31j, 79 + 31j), (112, 112)
    faces = np.stack([photograph(draw_face(random_looks(rng), n % 2), eyes, shape, rng) for n in range(FRAMES)])
    labels = np.arange(FRAMES) % 2
    for index, face in enumerate(faces):
        (class_folder := folder / "images" / str(labels[index])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(face).save(first := class_folder / f"{index}-0.png")
        for sequence in range(1, SEQUENCES):
            os.link(first, class_folder / f"{index}-{sequence}.png")
    items = [Photograph(first, None, index) for index in range(SEQUENCES)]
    entries = Cache(folder / "cache").prepare(items, lambda item: Decoded({"faces": faces}, {}), {})
    records = [Faces(entry, FRAMES, name="", labels=labels, is_video=False) for entry in entries]

    def plain(workers: int) -> None:
        steps = [transforms.Grayscale(), transforms.RandomCrop(112, padding=4), transforms.RandomHorizontalFlip()]
        steps += [transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]
        images = datasets.ImageFolder(folder / "images", transforms.Compose(steps))
        model = TASK.build_model(JOB)
        optimizer = torch.optim.Adam(model.parameters())
        for inputs, targets in torch.utils.data.DataLoader(images, JOB.batch_size, shuffle=True, num_workers=workers):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()

    def ours(precision: str) -> None:
        job, model = JOB.changed({"precision": precision}), place(TASK.build_model(JOB), torch.device("cpu"))
        train_round(TASK, model, TASK.feed(records, job, model), job, 1, 0, lambda: None, "")

    runners = {
        "ImageFolder and DataLoader": lambda: plain(0),
        "the same with one loading process": lambda: plain(1),
        "fedward, fp32": lambda: ours("fp32"),
        "fedward, auto": lambda: ours("auto"),
    }
    print_times(f"An epoch of the small CNN on {SEQUENCES * FRAMES:,} frames", race(runners, repeats=1))


if __name__ == "__main__":
    for name in sys.argv[1:] or ("clips", "epoch"):
        with TemporaryDirectory() as temporary:
            {"clips": clips, "epoch": epoch}[name](Path(temporary), np.random.default_rng(0))
