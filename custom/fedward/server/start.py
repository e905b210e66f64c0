"""The model that a run starts from."""

from collections.abc import Mapping
from pathlib import Path

import torch

from fedward.core.errors import UserError
from fedward.core.job import Job
from fedward.core.messages import Summary, Weights
from fedward.core.progress import log
from fedward.core.seeds import derive_seed
from fedward.server.history import History
from fedward.tasks import get_task
from fedward.tasks.backbones import fetch_weights
from fedward.tasks.weights import get_weights


def find_backbone_weights(job: Job, given: Path | None) -> Path | None:
    """The file that the backbone starts from: the one given, or else a download."""
    backbone = get_task(job.task).backbone(job)
    if not (backbone and job.pretrained):
        return None
    return given or fetch_weights(backbone)


def check_model(job: Job, weights: Path | None) -> None:
    """Refuse a backbone, or a file of weights for it, that would stop the run later."""
    task = get_task(job.task)
    if weights and not (job.pretrained and task.backbone(job)):
        raise UserError(f"--weights needs a model with a backbone and pretrained=true, so {weights} would go unused.")
    if weights and not (weights.is_file() and weights.suffix == ".safetensors"):
        raise UserError(f"--weights takes a .safetensors file of timm's weights for the backbone, not {weights}.")
    if weights or getattr(job, "backbone", None):
        task.build_model(job, weights)


def settle_job(job: Job, summaries: Mapping[str, Summary], history: History) -> Job:
    """The job as it will run at these sites. The history takes note of both."""
    task = get_task(job.task)
    samples: dict[str, dict[str, int] | None] = {
        site: {str(side): count for side, count in summary.samples.items()} if summary.samples else None
        for site, summary in summaries.items()
    }
    history.samples = dict(sorted((history.samples | samples).items()))
    history.synthetic_data |= any(summary.synthetic for summary in summaries.values())
    history.quick_settings = all(summary.quick for summary in summaries.values())
    if history.quick_settings:
        log.warning("No site has settings: this is a quick run on synthetic data, with no pretrained weights.")
        job = job.quickened()
    if not task.backbone(job):
        job = job.model_copy(update={"pretrained": False})
    if all(own and not own["train"] for own in samples.values()):
        raise UserError("No site has training data.")
    for side in ("validation", "test"):
        if all(own and not own[side] for own in samples.values()):
            log.warning("No site has enough patients to spare for %s, so there will be no %s scores.", side, side)
    job = task.agree(job, summaries)
    history.job = job.model_dump(mode="json")
    return job


def initial_model(job: Job, summaries: Mapping[str, Summary], given: Path | None) -> tuple[Weights, set[str]]:
    """The weights, and the names of those that are parameters rather than buffers."""
    task = get_task(job.task)
    backbone_weights = find_backbone_weights(job, given)
    torch.manual_seed(derive_seed(job.seed, "initial model"))
    model = task.build_model(job, backbone_weights)
    task.calibrate(model, job, summaries)
    return get_weights(model), {name for name, _ in model.named_parameters()}
