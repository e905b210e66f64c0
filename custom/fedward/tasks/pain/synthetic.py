"""Synthetic pain sites in the layouts of UNBC-McMaster, BioVid and OpenFace."""

from collections.abc import Iterable
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from fedward.tasks.pain.drawing import Looks, draw_face, photograph, random_eyes, random_looks
from fedward.tasks.pain.framing import FRAMED_EYES, Eyes, oval
from fedward.tasks.pain.openface import crops_folder

FRAMES = 20
SIZE = (160, 120)


def write_pain_site(folder: Path, site: int, patients: int, rng: np.random.Generator) -> None:
    write = (_write_unbc, _write_biovid, _write_openface)[site % 3]
    for index in range(patients):
        write(folder, site * patients + index + 1, random_looks(rng), rng)


def _append(path: Path, line: str, header: str = "") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(line if file.tell() else header + line)


def _save(path: Path, grey: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(grey).save(path)


def _write_unbc(folder: Path, number: int, looks: Looks, rng: np.random.Generator) -> None:
    for take in (1, 2):
        sequence, eyes = f"sy{number:03}t{take}aaaff", random_eyes(SIZE, rng)
        for frame in range(1, FRAMES + 1):
            name = Path(f"{number:03}-sy{number:03}", sequence, f"{sequence}{frame:03}")
            intensity = int(rng.integers(2, 6)) if frame > 0.75 * FRAMES else 0
            _save(folder / f"Images/{name}.png", photograph(draw_face(looks, intensity / 5), eyes, SIZE, rng))
            _append(folder / f"Frame_Labels/PSPI/{name}_facs.txt", f"   {intensity:.7e}\n")
            action_units = f"   {10:.7e}   {intensity:.7e}   {0:.7e}   {0:.7e}\n" if intensity else ""
            _append(folder / f"Frame_Labels/FACS/{name}_facs.txt", action_units)
            _append(folder / f"AAM_landmarks/{name}_aam.txt", _landmarks(eyes))


def _landmarks(eyes: Eyes) -> str:
    """Only the eyes' six points each are true to the drawing."""
    ring = -0.2 * (eyes[1] - eyes[0]) * np.exp(2j * np.pi * np.arange(6) / 6)
    points = np.full(66, sum(eyes) / 2)
    points[36:48] = np.concatenate([eyes[0] + ring, eyes[1] + ring])
    return "".join(f"   {point.real:.7e}   {point.imag:.7e}\n" for point in points)


def write_video(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "veryfast", "threads": "1"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = *size, "yuv420p"
        for grey in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey, format="gray")))
        container.mux(stream.encode())


def _write_biovid(folder: Path, number: int, looks: Looks, rng: np.random.Generator) -> None:
    subject, header = f"{number:06}_x_00", "subject_id\tsubject_name\tclass_id\tclass_name\tsample_id\tsample_name\n"
    for class_id, class_name, grimace in ((0, "BL1", 0), (4, "PA4", rng.uniform(0.5, 1))):
        name, eyes = f"{subject}-{class_name}-{class_id + 1:03}", random_eyes(SIZE, rng)
        calm, late = draw_face(looks, 0), draw_face(looks, grimace)
        sway = 2 * np.exp(1j * np.arange(138) / 15)
        frames = (
            photograph(calm if n < 75 else late, (eyes[0] + d, eyes[1] + d), SIZE, rng) for n, d in enumerate(sway)
        )
        write_video(folder / "video" / subject / f"{name}.mp4", frames, SIZE)
        row = f"{number}\t{subject}\t{class_id}\t{class_name}\t{class_id + 1}\t{name}\n"
        _append(folder / "starting_point" / "samples.csv", row, header)


def _write_openface(folder: Path, number: int, looks: Looks, rng: np.random.Generator) -> None:
    outline = cv2.dilate(oval(112), np.ones((7, 7)))  # OpenFace blacks out what is not face
    for label in (0, 1):
        table = folder / f"person{number:03}_take{label + 1}.csv"
        _append(folder / "manifest.csv", f"{table.name},person{number:03},{label}\n", "path,patient,label\n")
        for frame in range(1, FRAMES + 1):
            success, face = int(rng.random() > 0.05), draw_face(looks, label * rng.uniform(0.4, 1))
            crop = photograph(face, (112 * FRAMED_EYES[0], 112 * FRAMED_EYES[1]), (112, 112), rng) * outline
            _save(crops_folder(table) / f"frame_det_00_{frame:06}.bmp", crop * np.uint8(success))
            row = f"{frame}, 0, {(frame - 1) / 25:.3f}, {0.98 * success:.2f}, {success}\n"
            _append(table, row, "frame, face_id, timestamp, confidence, success\n")
