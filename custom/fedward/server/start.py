"""The model that a run starts from."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from fedward.core.errors import UserError
from fedward.core.job import Job
from fedward.core.messages import Summary, Weights
from fedward.core.model_file import is_model, read_model
from fedward.core.progress import log
from fedward.core.seeds import derive_seed
from fedward.server.history import History
from fedward.tasks import get_task
from fedward.tasks.backbones import fetch_weights
from fedward.tasks.probing import check_network, check_new_model
from fedward.tasks.provenance import blaming_the_model, is_built_in
from fedward.tasks.random_state import preserved_random_state
from fedward.tasks.weights import get_weights, misfit, normalisation_names, set_weights


def find_backbone_weights(job: Job, given: Path | None) -> Path | None:
    """The file that the backbone starts from: the one given, or else a download."""
    backbone = get_task(job.task).backbone(job)
    if not (backbone and job.pretrained) or (given and is_model(given)):
        return None
    return given or fetch_weights(backbone)


@preserved_random_state()
def check_model(job: Job, weights: Path | None) -> None:
    """Refuse a network, a backbone's weights or a model to start from that would stop the run later."""
    task = get_task(job.task)
    if not job.rounds or (weights and is_model(weights)):
        check_network(job, _continued(job, weights))
        return
    if weights and not (job.pretrained and task.backbone(job)):
        raise UserError(f"--weights needs a model with a backbone and pretrained=true, so {weights} would go unused.")
    if weights and not (weights.is_file() and weights.suffix == ".safetensors"):
        raise UserError(f"--weights takes a .safetensors file of timm's weights for the backbone, not {weights}.")
    if weights or (job.local_norm and (task.is_settled(job) or is_built_in(job))):
        _built(job, weights)
    check_new_model(job)


def _built(job: Job, backbone_weights: Path | None = None) -> nn.Module:
    with blaming_the_model(job, "to build"):
        model = get_task(job.task).build_model(job, backbone_weights)
    if job.local_norm and not normalisation_names(model):
        raise UserError(f"local_norm: {job.model} has no normalisation layers. To adapt it, use `fedward finetune`.")
    return model


def _continued(job: Job, start: Path | None) -> nn.Module:
    if not (start and is_model(start)):
        raise UserError("A job without rounds only scores a model. Name that model with --start.")
    (weights, card), model = read_model(start), _built(job)
    if fault := misfit(weights, model):
        raise UserError(
            f"The job's network is not that of the model to start from: {fault}. Keep the model's settings."
        )
    if card.lacks_local_layers and not job.rounds:
        raise UserError("The model lacks its normalisation layers, which stayed at the sites. Score a site's own.")
    set_weights(model, weights)
    return model


def settle_job(job: Job, summaries: Mapping[str, Summary], history: History) -> Job:
    """The job as it will run at these sites. The history takes note of both."""
    task = get_task(job.task)
    samples: dict[str, dict[str, int] | None] = {
        site: {str(side): count for side, count in summary.samples.items()} if summary.samples else None
        for site, summary in summaries.items()
        if summary.samples or site not in history.samples  # a private site sends its counts once in a run
    }
    history.samples = dict(sorted((history.samples | samples).items()))
    history.synthetic_data |= any(summary.synthetic for summary in summaries.values())
    history.quick_settings = all(summary.quick for summary in summaries.values())
    if history.quick_settings:
        log.warning("No site has settings: this is a quick run on synthetic data, with no pretrained weights.")
        job = job.quickened()
    if not task.backbone(job):
        job = job.model_copy(update={"pretrained": False})
    for site, summary in summaries.items():
        if "classes" in summary.statistics:
            history.classes[site] = task.named_classes(summary.statistics["classes"])
    samples = history.samples
    if job.rounds and all(own and not own["train"] for own in samples.values()):
        raise UserError("No site has training data, or enough patients in it for its policy.")
    for side in ("validation", "test") if job.rounds else ():
        if all(own and not own[side] for own in samples.values()):
            log.warning("No site has enough patients to spare for %s, so there will be no %s scores.", side, side)
    job = task.agree(job, summaries).resolved()
    history.job = job.model_dump(mode="json")
    return job


def initial_model(job: Job, summaries: Mapping[str, Summary], given: Path | None) -> tuple[Weights, set[str]]:
    """The weights, and the names of those that are parameters rather than buffers."""
    if not job.rounds or (given and is_model(given)):
        model = _continued(job, given)  # with the normalisation that its weights were trained under
    else:
        backbone_weights = find_backbone_weights(job, given)
        torch.manual_seed(derive_seed(job.seed, "initial model"))
        get_task(job.task).calibrate(model := _built(job, backbone_weights), job, summaries)
    check_network(job, model)
    return get_weights(model), {name for name, _ in model.named_parameters()}
