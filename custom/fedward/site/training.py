"""One round of local training."""

import math
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import torch
from torch import nn

from fedward.core.job import Job
from fedward.core.progress import tracked
from fedward.site.hardware import training_dtype
from fedward.tasks.base import Feed, Task, device_of

OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}


def train_round(
    task: Task, model: nn.Module, feed: Feed, job: Job, number: int, seed: int, check: Callable[[], None], label: str
) -> float:
    """Train `model` in place and return the mean loss. `check` raises when the work is no longer wanted."""
    device = device_of(model)
    dtype = training_dtype(job.precision, device)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    optimizer = local_optimizer(model, job)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    anchors = [parameter.detach().clone() for parameter in parameters] if job.strategy == "fedprox" and job.mu else []
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    steps = chain.from_iterable(feed.epoch(rng) for _ in range(job.local_epochs))
    total_steps, total_loss = feed.steps * job.local_epochs, torch.zeros((), device=device)
    model.train().zero_grad()  # a round that was cut short may have left gradients
    for index, step in enumerate(tracked(steps, total_steps, label)):
        check()
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * lr_factor(job, (number - 1 + index / total_steps) / job.rounds)
        for batch in step:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                loss = task.loss(model, batch) * batch.share
            scaler.scale(loss).backward()
            total_loss += loss.detach()
        scaler.unscale_(optimizer)
        if anchors:
            add_proximal_gradient(parameters, anchors, job.mu)
        if job.clip_value:
            nn.utils.clip_grad_value_(parameters, job.clip_value, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return total_loss.item() / total_steps


def local_optimizer(model: nn.Module, job: Job) -> torch.optim.Optimizer:
    groups: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        lr = job.lr * (job.backbone_lr_factor if job.pretrained and name.startswith("backbone.") else 1)
        parameter.requires_grad_(lr > 0)
        if lr > 0:
            groups.setdefault(lr, []).append(parameter)
    settings = [{"params": parameters, "peak_lr": lr} for lr, parameters in groups.items()]
    return OPTIMIZERS[job.optimizer](settings, lr=job.lr, weight_decay=job.weight_decay, fused=True)


def lr_factor(job: Job, progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2 if job.schedule == "cosine" else 1.0


@torch.no_grad()
def add_proximal_gradient(parameters: Sequence[torch.Tensor], anchors: Sequence[torch.Tensor], mu: float) -> None:
    """Add μ(w − x), the gradient of (μ/2)‖w − x‖², in place: far cheaper than a term in the loss."""
    for parameter, anchor in zip(parameters, anchors, strict=True):
        if parameter.grad is not None:
            parameter.grad.add_(parameter - anchor, alpha=mu)
