"""The Grad-CAM page. It shows patients' faces, so it is made at the site and stays there."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from matplotlib import colormaps
from PIL import Image

from fedward.core.errors import UserError
from fedward.core.files import replacing
from fedward.core.progress import tracked
from fedward.report.page import TEMPLATES
from fedward.site.scoring import load_model, load_samples
from fedward.tasks.pain.data import Faces
from fedward.tasks.pain.gradcam import evidence_maps
from fedward.tasks.pain.models import PainNetwork, pain_probabilities

EXAMPLES = 12
MOST_FRAMES_IN_A_MEAN = 64
OUTCOMES = {
    (1, 1): "Pain, found",
    (0, 0): "No pain, rightly",
    (1, 0): "Pain, missed",
    (0, 1): "No pain, taken for pain",
}


class Seen(NamedTuple):
    record: Faces
    row: int
    probability: float

    @property
    def label(self) -> int:
        return int(self.record.labels[self.row])

    def face(self) -> np.ndarray:
        return self.record.pixels(slice(self.row, self.row + 1))[0]


def explain(model_path: Path, data: Path, page: Path) -> None:
    model, job, card = load_model(model_path)
    if not isinstance(model, PainNetwork):
        raise UserError(f"`explain` is for pain models, and {model_path} is a {job.task} model.")
    source, samples = load_samples(job, data)
    by_patient: dict[str, list[Seen]] = defaultdict(list)
    for record in tracked(cast(list[Faces], samples), len(samples), "Scoring"):
        probabilities = pain_probabilities(record.pixels(), model).tolist()
        by_patient[record.patient or ""] += [Seen(record, *scored) for scored in enumerate(probabilities)]
    patients = tracked(sorted(by_patient.items()), len(by_patient), "Mean maps")
    text = TEMPLATES.get_template("explanation.html").render(
        card=card,
        synthetic=source.synthetic,
        outcomes=[_outcome(model, by_patient, card.threshold, *outcome) for outcome in OUTCOMES],
        patients=[_patient(model, patient, frames) for patient, frames in patients],
    )
    with replacing(page) as draft:
        draft.touch(mode=0o600)
        draft.write_text(text, encoding="utf-8")


def _outcome(model: PainNetwork, by_patient: dict[str, list[Seen]], threshold: float, truth: int, verdict: int) -> dict:
    """Examples from as many patients as there are, each with the evidence for the model's verdict."""
    matching = [
        [seen for seen in frames if (seen.label, seen.probability >= threshold) == (truth, verdict)]
        for frames in by_patient.values()
    ]
    in_turns = zip_longest(*(_spread(frames, EXAMPLES) for frames in matching))
    examples = []
    for seen in [seen for turn in in_turns for seen in turn if seen][:EXAMPLES]:
        face = seen.face()
        picture = overlay(face, evidence_maps(model, face[None], verdict)[0])
        examples.append({"picture": picture, "seen": seen, "frame": seen.record.entry.facts["numbers"][seen.row]})
    return {"title": OUTCOMES[truth, verdict], "count": sum(map(len, matching)), "examples": examples}


def _patient(model: PainNetwork, patient: str, frames: Sequence[Seen]) -> dict:
    """The mean evidence for pain over the frames that show it, or over all frames for a patient who shows none."""
    painful = [seen for seen in frames if seen.label]
    faces = np.stack([seen.face() for seen in _spread(painful or frames, MOST_FRAMES_IN_A_MEAN)])
    picture = overlay(faces.mean(0), evidence_maps(model, faces, 1).mean(0))
    return {"picture": picture, "name": patient, "frames": len(faces), "painful": bool(painful)}


def _spread(frames: Sequence[Seen], most: int) -> list[Seen]:
    return [frames[index] for index in np.linspace(0, len(frames) - 1, min(most, len(frames))).astype(int)]


def overlay(face: np.ndarray, evidence: np.ndarray) -> str:
    """The face beside itself under its map, as a data URL."""
    heat = evidence / evidence.max() if evidence.any() else evidence
    grey, opacity = np.dstack([face] * 3), 0.7 * heat[..., None]
    tinted = (1 - opacity) * grey + opacity * 255 * colormaps["autumn"](heat)[..., :3]
    file = io.BytesIO()
    Image.fromarray(np.hstack([grey, tinted]).astype(np.uint8)).save(file, "JPEG", quality=90)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
