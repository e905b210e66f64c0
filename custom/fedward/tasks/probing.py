"""Checks of a plugin's network, or of a timm backbone, on made-up input. They touch no site's data."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import nn

from fedward.core.errors import UserError
from fedward.core.job import Job
from fedward.tasks import get_task
from fedward.tasks.base import Probe
from fedward.tasks.layout import to_channels_last
from fedward.tasks.provenance import blaming_the_model, cure, describe_model, is_built_in
from fedward.tasks.random_state import preserved_random_state

ROWS = 3


class DependentRows(UserError):
    """A network's output for one row depends on more than that row and the weights."""


def needs_independent_rows(job: Job) -> bool:
    """Whether the job clips single records or patients. The `site` unit clips the whole update, however it arose."""
    return job.privacy is not None and job.privacy.unit != "site"


def check_new_model(job: Job) -> None:
    """Build the job's network and check it.

    While the job still waits for the sites' columns, the network may fail only because its input is a guess. Then
    only rows that are seen to move each other are refused.
    """
    if is_built_in(job):
        return
    task = get_task(job.task)
    try:
        with preserved_random_state():
            with blaming_the_model(job, "to build"):
                model = task.build_model(job)
            check_network(job, model)
    except UserError as error:
        if isinstance(error, DependentRows) or task.is_settled(job):
            raise


def check_network(job: Job, model: nn.Module) -> None:
    """Refuse a network that raises, returns the wrong shape, or ties together rows that the job's privacy clips apart.

    The model is on the CPU. Its weights and the random generators are left as they were.
    """
    if is_built_in(job):
        return
    with preserved_random_state(), _preserved_weights(job, model), torch.no_grad():
        torch.default_generator.manual_seed(0)
        with blaming_the_model(job, "to give an example of its input"):
            probes = get_task(job.task).probes(job, to_channels_last(model))
        if probes and needs_independent_rows(job):
            smallest = min(probes, key=lambda probe: probe.example.numel())
            _check_stateless(job, model.eval(), smallest)
            _check_independence(job, model, smallest)
        uses_training_mode = job.rounds > 0 and not needs_independent_rows(job)
        for probe in probes:
            _check_output(job, model.eval(), probe)
            if uses_training_mode and probe.trains:
                _check_output(job, model.train(), probe)


@contextmanager
def _preserved_weights(job: Job, model: nn.Module) -> Iterator[None]:
    with blaming_the_model(job, "to give its weights"):
        weights = _copy_of_weights(model)
    modes = {layer: layer.training for layer in model.modules()}
    try:
        yield
    finally:
        model.load_state_dict(weights)
        for layer, training in modes.items():
            layer.training = training


def _copy_of_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def _made_up_rows(probe: Probe) -> torch.Tensor:
    """Rows of values drawn from the example's, so that they are in the range that the network expects."""
    values = probe.example.flatten()
    rows = values[torch.randint(len(values), (ROWS, *probe.example.shape[1:]))]
    if probe.example.dim() == 4 and probe.example.stride(1) == 1:
        return rows.to(memory_format=torch.channels_last)
    return rows


def _dimensions(shape: torch.Size) -> str:
    return "×".join(map(str, shape)) or "a scalar"


def _run(job: Job, probe: Probe, rows: torch.Tensor) -> torch.Tensor:
    with blaming_the_model(job, f"on a made-up input of {_dimensions(rows.shape)}"):
        output = probe.network(rows.clone())  # a network may work in place
    if not isinstance(output, torch.Tensor):
        advice = cure(job, f"Make it return one tensor of {probe.gives}")
        raise UserError(f"{describe_model(job)} returns a {type(output).__name__}. {advice}")
    return output


def _check_output(job: Job, model: nn.Module, probe: Probe) -> None:
    rows = _made_up_rows(probe)
    shape = _run(job, probe, rows).shape
    if not probe.fits(shape, ROWS):
        when = " in training mode" if model.training else ""
        found = f"returns {_dimensions(shape)} for an input of {_dimensions(rows.shape)}{when}"
        advice = cure(job, f"Make it return {probe.gives}")
        raise UserError(f"{describe_model(job)} {found}. {advice}")


def _refusal(job: Job, cause: str, change: str) -> DependentRows:
    consequence = "so clipping could not bound what one patient or record reveals"
    return DependentRows(f"{describe_model(job)} cannot run under privacy: {cause}, {consequence}. {cure(job, change)}")


def _identical(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.shape == right.shape and torch.allclose(left, right, rtol=0, atol=0, equal_nan=True)


def _check_stateless(job: Job, model: nn.Module, probe: Probe) -> None:
    """The same rows must give the same output again, and leave no trace in the model."""
    weights, rows = _copy_of_weights(model), _made_up_rows(probe)
    before = _run(job, probe, rows)
    _run(job, probe, _made_up_rows(probe))
    after = _run(job, probe, rows)
    changed = [name for name, tensor in model.state_dict().items() if not _identical(tensor, weights[name])]
    if changed or not _identical(before, after):
        cause = f"a pass changes {changed[0]}" if changed else "the same rows give another output each time"
        change = "Keep statistics and draw random numbers only while `self.training` is true"
        raise _refusal(job, f"in evaluation mode {cause}", change)


def _check_independence(job: Job, model: nn.Module, probe: Probe) -> None:
    """The server chooses the weights, so they are also shifted one way and the other: either opens a gate at zero."""
    _check_output(job, model, probe)
    rows = _made_up_rows(probe)
    tensors = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point() and tensor.numel()]
    starts = [tensor.clone() for tensor in tensors]
    shifts = [_shift(tensor) for tensor in tensors]
    for sign in (1, -1, 0):
        for tensor, start, shift in zip(tensors, starts, shifts, strict=True):
            tensor.copy_(start + sign * shift)
        if _rows_move_each_other(probe, rows):
            change = "Replace statistics over the batch with GroupNorm, LayerNorm or BatchNorm with running statistics"
            raise _refusal(job, "one row of a batch moves the output for another", change)
    _run(job, probe, rows[:1])  # a unit may be a single row


def _shift(tensor: torch.Tensor) -> torch.Tensor:
    """Of the size of an initial weight, so that a deep network stays finite. A variance stays positive."""
    if (tensor > 0).all():
        return tensor * (torch.rand_like(tensor) - 0.5)
    fan_in = tensor[0].numel() if tensor.dim() > 1 else 1
    return torch.randn_like(tensor) / fan_in**0.5


def _rows_move_each_other(probe: Probe, rows: torch.Tensor) -> bool:
    """Hold one row, and replace the others. At an unchanged shape, an independent row's output is the same to the bit.

    NaN passes through a product with zero, so it shows a path between rows whatever the weights on that path are.
    """
    others = _made_up_rows(probe)
    replacements = [3 * others + 1, torch.full_like(others, torch.nan)] if rows.is_floating_point() else []
    held, outputs = ROWS // 2, []
    for batch in (rows.clone(), others, *replacements):
        batch[held] = rows[held]
        with suppress(Exception):  # a network may reject these values, which says nothing about its rows
            outputs.append(probe.network(batch)[held].clone())
    return not all(_identical(outputs[0], output) for output in outputs[1:])
