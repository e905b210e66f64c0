"""One round of local training."""

import math
from collections.abc import Callable
from itertools import chain

import numpy as np
import torch
from torch import nn

from fedward.core.job import Job
from fedward.core.progress import tracked
from fedward.site.hardware import training_dtype
from fedward.site.precision import MixedPrecision
from fedward.tasks.base import Feed, Task, device_of

OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}


def learning_rates(model: nn.Module, job: Job) -> dict[str, float]:
    """For each parameter that trains."""
    rates = {name: job.lr for name, _ in model.named_parameters()}
    for name in rates:
        if job.pretrained and name.startswith("backbone."):
            rates[name] *= job.backbone_lr_factor * getattr(model, "pretrained_rate", lambda name: 1)(name)
    return {name: rate for name, rate in rates.items() if rate > 0}


class Stepper:
    """What follows a gradient, private or not: the proximal term, clipping by value, the schedule and the optimizer."""

    def __init__(self, model: nn.Module, job: Job, scaled: bool = False) -> None:
        groups: dict[float, list[nn.Parameter]] = {}
        rates = learning_rates(model, job)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad_(name in rates).requires_grad:
                groups.setdefault(rates[name], []).append(parameter)
        settings = [{"params": parameters, "peak_lr": lr} for lr, parameters in groups.items()]
        self.job, self.parameters = job, list(chain.from_iterable(groups.values()))
        self.optimizer = OPTIMIZERS[job.optimizer](settings, lr=job.lr, weight_decay=job.weight_decay, fused=True)
        self.scaler = torch.amp.GradScaler(device_of(model).type, enabled=scaled)
        pulled = job.strategy == "fedprox" and job.mu > 0
        self.anchors = {parameter: parameter.detach().clone() for parameter in self.parameters} if pulled else {}
        model.zero_grad()  # a round that was cut short may have left gradients

    @torch.no_grad()
    def step(self, progress: float) -> None:
        """`progress` runs from 0 to 1 over the whole run."""
        self.scaler.unscale_(self.optimizer)
        for parameter, anchor in self.anchors.items():
            if parameter.grad is not None:  # μ(w − x), added in place, is far cheaper than its term in the loss
                parameter.grad.add_(parameter - anchor, alpha=self.job.mu)
        if self.job.clip_value:
            nn.utils.clip_grad_value_(self.parameters, self.job.clip_value, foreach=True)
        factor = (1 + math.cos(math.pi * progress)) / 2 if self.job.schedule == "cosine" else 1
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()


def train_round(
    task: Task, model: nn.Module, feed: Feed, job: Job, number: int, seed: int, check: Callable[[], None], label: str
) -> float:
    """Train `model` in place and return the mean loss. `check` raises when the work is no longer wanted."""
    device = device_of(model)
    dtype = training_dtype(job.precision, device)
    precision = MixedPrecision(model, device, dtype)
    stepper = Stepper(model, job, scaled=dtype == torch.float16)
    # torch.manual_seed would also note a stack trace for each kind of device that is absent, which takes a millisecond.
    (torch.manual_seed if device.type == "cuda" else torch.default_generator.manual_seed)(seed)
    rng = np.random.default_rng(seed)
    steps = chain.from_iterable(feed.epoch(rng) for _ in range(job.local_epochs))
    total_steps, total_loss = feed.steps * job.local_epochs, torch.zeros((), device=device)
    for layer in model.train().modules():
        if job.privacy and getattr(layer, "track_running_stats", False):
            layer.eval()  # its statistics may not leave, so the weights must work with the ones they came with
    for index, step in enumerate(tracked(steps, total_steps, label)):
        check()
        for batch in step:
            with precision.autocast():
                loss = task.loss(model, batch) * batch.share
            stepper.scaler.scale(loss).backward()
            total_loss += loss.detach()
        stepper.step((number - 1 + index / total_steps) / job.rounds)
    return total_loss.item() / total_steps
