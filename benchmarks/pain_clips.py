"""Preparing synthetic, BioVid-sized clips, against only decoding them."""

from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import av
import numpy as np
from common import publish_cost, race

from fedward.tasks import parse_job
from fedward.tasks.cache import Cache
from fedward.tasks.data import Source
from fedward.tasks.pain.data import read_faces
from fedward.tasks.pain.drawing import draw_face, photograph, random_eyes, random_looks
from fedward.tasks.pain.synthetic import write_video

JOB = parse_job({"task": "pain"})
CLIPS, SIZE = 4, (1388, 1038)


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
        dataset = read_faces(Source(path=folder / "video"), JOB, Cache(Path(mkdtemp(dir=folder))))
        if dataset.describe()["samples"] != 51 * CLIPS:
            raise RuntimeError("The detector missed a face")

    seconds, what = race({"decode": decode, "prepare": prepare}), "Preparing a 1388×1038 clip, faces found and cropped"
    publish_cost("pain_clips.py", [(what, "Only decoding it", seconds["prepare"] / seconds["decode"], "")])


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        clips(Path(temporary), np.random.default_rng(0))
