"""Computing a site's answer to a request, exactly or under a privacy plan."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import nn

from fedward.core.messages import Request, Result, Summary, Weights
from fedward.core.seeds import derive_seed
from fedward.privacy import mechanisms
from fedward.privacy.plan import Plan
from fedward.site import local_layers
from fedward.site.hardware import choose_device, place
from fedward.site.private_statistics import private_summary
from fedward.site.released_scores import released_scores
from fedward.site.splits import Side
from fedward.site.training import learning_rates, train_round
from fedward.site.workload import Workload
from fedward.tasks import get_task
from fedward.tasks.weights import get_weights, normalisation_names, set_weights

Check = Callable[[], None]


def bare_summary(work: Workload) -> Summary:
    """A summary that tells nothing of any patient."""
    return Summary(columns=work.columns, synthetic=work.placement.source.synthetic, quick=work.placement.quick)


def summarize(work: Workload) -> Summary:
    """The counts and statistics that the server needs before the first round."""
    job, plan, training = work.job, work.plan, work.parts["train"]
    samples: dict[Side, int]
    if plan is None:
        samples = {side: sum(record.samples for record in records) for side, records in work.parts.items()}
        statistics = get_task(job.task).summarize(training, job)
        if work.hides_classes:
            statistics.pop("classes", None)
        return bare_summary(work).model_copy(update={"samples": samples, "statistics": statistics})
    if (noise := plan.noise_for("summary")) is None:
        return bare_summary(work)
    statistics = private_summary(training, job, work.columns, plan.unit, noise)
    # A count that is mostly noise must not starve a site of weight, or shrink its divisor to nothing.
    units = max(statistics["units"].item(), math.sqrt(statistics["variance"].item()), 1)
    whole = units / (1 - job.validation_fraction - job.test_fraction)
    samples = {
        "train": round(units),
        "validation": math.ceil(whole * job.validation_fraction),
        "test": math.ceil(whole * job.test_fraction),
    }
    return bare_summary(work).model_copy(
        update={"samples": samples, "statistics": {} if work.hides_classes else statistics}
    )


def work_on(name: str, request: Request, weights: Weights, work: Workload, check: Check) -> Result:
    job = work.job
    torch.set_num_threads(work.placement.threads)
    model = shared_model(job.task, work.job_json, work.placement.device)
    whole = local_layers.with_own_layers(work, request, weights) if job.local_norm else weights
    set_weights(model, whole)
    if job.local_norm and request.is_final:
        local_layers.write_own_model(work, request, whole)
    scores = released_scores(name, request, work, model, check) if request.score else None
    if not request.train:
        return Result(scores=scores)
    if work.feed is None and work.parts["train"]:
        work.feed = get_task(job.task).feed(work.parts["train"], job, model)
    label = f"{name}: round {request.round}, steps"
    if work.plan and work.plan.unit != "site":
        return Result(scores=scores, weights=_dp_sgd(request, weights, work, work.plan, model, check, label))
    seed, loss = derive_seed(job.seed, name, request.round), math.nan
    if work.feed:
        loss = train_round(get_task(job.task), model, work.feed, job, request.round, seed, check, label)
    if work.plan is None:
        trained = get_weights(model)
        if job.local_norm:
            kept = normalisation_names(model)
            local_layers.save_layers(work, request, {key: trained[key] for key in kept})
            trained |= {key: weights[key] for key in kept}
        tells_loss = math.isfinite(loss) and not work.hides_classes  # under chosen weights the loss is a class's count
        return Result(scores=scores, loss=loss if tells_loss else None, weights=trained)
    noise, rng = work.plan.training.noise, mechanisms.secret_generator()
    update = mechanisms.noised_update(
        weights, get_weights(model), learning_rates(model, job), work.plan.clip, noise, rng
    )
    return Result(scores=scores, weights=update)


def _dp_sgd(
    request: Request, weights: Weights, work: Workload, plan: Plan, model: nn.Module, check: Check, label: str
) -> Weights:
    from fedward.site.private_training import UnitRows, train_private_round  # imports Opacus

    rows, task = UnitRows(work.parts["train"], work.feed, plan), get_task(work.job.task)
    train_private_round(task, model, work.feed, rows, work.job, plan, request.round, request.units, check, label)
    trained = get_weights(model)
    return {**weights, **{name: trained[name] for name in learning_rates(model, work.job)}}  # buffers go back untouched


@lru_cache(maxsize=1)
def shared_model(task_name: str, job_json: str, device: str) -> nn.Module:
    """Sites in one process take turns, and each request brings all the weights, so one model serves them all."""
    task = get_task(task_name)
    return place(task.build_model(task.job_type.model_validate_json(job_json)), choose_device(device))
