"""The sum of clipped gradients, one for each unit: a record, or all the rows of a patient.

The model must be in evaluation mode. `add_batch` relies on no row's result depending on another's; `add_unit` and
`add_mapped` show the model one unit at a time. Norms and sums are in fp32 at least, whatever precision the
passes ran in.
"""

from collections.abc import Callable, Iterable, Sequence

import torch
from opacus import GradSampleModule
from torch import nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

_BATCHED_LAYERS = (nn.Linear, nn.Conv2d, nn.GroupNorm, nn.LayerNorm)
_UNDERFLOW = 1e-37
_MOST_MAPPED_VALUES = 2**22

Loss = Callable[[], torch.Tensor]
UnitLoss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _factors(squared_norms: torch.Tensor, clip: float) -> torch.Tensor:
    """What scales each gradient into the ball. It is 0 for one that is not finite."""
    factors = (clip / (squared_norms.sqrt() + 1e-12)).clamp(max=1)
    return torch.where(squared_norms.isfinite(), factors, 0)


def _finite(values: torch.Tensor) -> torch.Tensor:
    """Values that a factor of 0 removes, as it would not remove NaN. It takes as long whatever they are."""
    return values.nan_to_num()


class _LossModule(nn.Module):
    """A loss as a module that holds the model, so that `functional_call` can swap the parameters under it."""

    def __init__(self, model: nn.Module, loss: UnitLoss) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return self.loss(inputs, targets)


class ClippedSum:
    def __init__(self, model: nn.Module, clip: float) -> None:
        self.model, self.clip = model, clip
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.layers = [m for m in model.modules() if any(p.requires_grad for p in m.parameters(recurse=False))]
        self.sums: dict[torch.Tensor, torch.Tensor] = {
            parameter: torch.zeros_like(parameter) for parameter in self.parameters
        }

    def takes_batches(self, rows_in_a_unit: int) -> bool:
        """Whether `add_batch` knows all the layers that train. `add_unit` serves any model."""
        kinds = _BATCHED_LAYERS if rows_in_a_unit == 1 else (nn.Linear,)
        shares_parameters = sum(p.requires_grad for m in self.layers for p in m.parameters(False)) > len(
            self.parameters
        )
        return all(type(layer) in kinds for layer in self.layers) and not shares_parameters

    def add_unit(self, losses: Iterable[Loss]) -> None:
        """One unit, whose loss is the sum of `losses`."""
        total: list[torch.Tensor] = []
        for loss in losses:
            part = torch.autograd.grad(loss(), self.parameters, materialize_grads=True)
            total = [a + b for a, b in zip(total, part, strict=True)] if total else list(part)
        factor = _factors(nn.utils.get_total_norm(total).square(), self.clip).item()
        if factor > 0:
            for parameter, gradient in zip(self.parameters, total, strict=True):
                self.sums[parameter].add_(gradient, alpha=factor)

    def add_mapped(self, loss: UnitLoss, inputs: torch.Tensor, targets: torch.Tensor, count: int) -> int:
        """Add units of one shape through `vmap`, which keeps them apart as `add_unit` does, but is vectorised.

        The first axis is the unit, and all after the first `count` only pad it. Returns how many it added: the rest are
        for `add_unit`, because the model is too large to gain from `vmap`, or does something that it cannot follow.
        """
        at_once = _MOST_MAPPED_VALUES // sum(parameter.numel() for parameter in self.parameters)
        if at_once < 2:
            return 0
        wrapper = _LossModule(self.model, loss)
        trained = {name: parameter for name, parameter in wrapper.named_parameters() if parameter.requires_grad}
        values = {name: parameter.detach() for name, parameter in trained.items()}
        gradient = torch.func.grad(lambda weights, *unit: torch.func.functional_call(wrapper, weights, unit))
        mapped = torch.vmap(gradient, in_dims=(None, 0, 0))
        for start in range(0, count, at_once):
            chunk = slice(start, start + at_once)
            try:
                gradients = mapped(values, inputs[chunk], targets[chunk])
            except RuntimeError:
                return start
            if any(each.requires_grad for each in gradients.values()):
                return start  # the model reached a parameter that was not swapped, such as one in a plain list
            squares = [each.reshape(len(each), -1).norm(dim=1).square() for each in gradients.values()]
            factors = _factors(torch.stack(squares).sum(0), self.clip)
            factors[count - start :] = 0
            for name, each in gradients.items():
                self.sums[trained[name]] += torch.tensordot(factors, _finite(each), 1)
        return count

    def add_batch(self, loss: Loss, real: torch.Tensor) -> None:
        """Many units in one pass. `loss` sums over their rows, which come unit by unit.

        Each layer must run once, with the rows on its first axis, and be the only user of its parameters.
        `real` is units by rows, and False for the rows that only pad a unit or the pass to its fixed size.
        """
        ghosts, gradients = [], dict[torch.Tensor, torch.Tensor]()
        for layer, inputs, outputs in self._trace(loss):
            if real.shape[1] > 1:
                inputs, outputs = inputs.unflatten(0, real.shape), outputs.unflatten(0, real.shape)
                outputs = outputs if real.all() else outputs * real.view(*real.shape, *[1] * (outputs.dim() - 2))
            else:
                inputs, outputs = inputs.float(), outputs.float()
            if isinstance(layer, nn.Linear) and inputs.dim() == 2:
                ghosts.append((layer, inputs, outputs))
            else:
                # Opacus reads a convolution's input by its strides, and would misread a channels-last one.
                own = GradSampleModule.GRAD_SAMPLERS[type(layer)](layer, [inputs.contiguous()], outputs.contiguous())
                gradients |= {parameter: each.float() for parameter, each in own.items()}
        squares = [torch.linalg.vector_norm(each.flatten(1), dim=1).square() for each in gradients.values()]
        squares += [_ghost_squared_norms(*ghost) for ghost in ghosts]
        rows = real.sum(1).clamp(min=1)
        factors = _factors(torch.stack(squares).sum(0) / rows.square(), self.clip) / rows * real.any(1)
        for parameter, each in gradients.items():
            self.sums[parameter] += torch.tensordot(factors, _finite(each), 1)
        for layer, inputs, outputs in ghosts:
            scaled = _finite(outputs) * factors[:, None]
            if layer.weight in self.sums:
                self.sums[layer.weight].addmm_(scaled.T, _finite(inputs))
            if layer.bias in self.sums:
                self.sums[layer.bias] += scaled.sum(0)

    def _trace(self, loss: Loss) -> list[tuple[nn.Module, torch.Tensor, torch.Tensor]]:
        """Each layer's input, and the gradient at its output. No parameter's own gradient is computed."""
        calls: list[tuple[nn.Module, torch.Tensor, GradientEdge]] = []

        def note(layer: nn.Module, inputs: Sequence[torch.Tensor], output: torch.Tensor) -> None:
            calls.append((layer, inputs[0].detach(), get_gradient_edge(output)))

        hooks = [layer.register_forward_hook(note) for layer in self.layers]
        try:
            value = loss()
        finally:
            for hook in hooks:
                hook.remove()
        if len({id(layer) for layer, _, _ in calls}) < len(calls):
            raise RuntimeError("A layer that runs twice in one pass would be clipped in parts")
        outputs = torch.autograd.grad(value, [edge for _, _, edge in calls])
        return [(layer, x, g) for (layer, x, _), g in zip(calls, outputs, strict=True)]


def _ghost_squared_norms(layer: nn.Linear, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    """One row's weight gradient is an outer product, so its norm needs only the norms of the two vectors."""
    has_bias = layer.bias is not None and layer.bias.requires_grad
    of_inputs = torch.linalg.vecdot(inputs, inputs) * layer.weight.requires_grad + has_bias
    return (torch.linalg.vecdot(outputs, outputs) + _UNDERFLOW) * (of_inputs + _UNDERFLOW)
