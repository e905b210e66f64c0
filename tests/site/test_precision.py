"""Training in bf16: which kernels it reaches, and whether its gradient is fp32's."""

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from fedward.privacy.plan import plan_for
from fedward.site.hardware import place, training_dtype
from fedward.site.private_training import UnitRows, train_private_round
from fedward.site.training import train_round
from fedward.tasks import TASKS, get_task, parse_job
from fedward.tasks.base import Batch, Feed
from fedward.tasks.data import Record
from fedward.tasks.images import imagenet_input
from fedward.tasks.polyp.feed import scaled_side
from fedward.tasks.polyp.models import Plugged

CPU, ATEN = torch.device("cpu"), torch.ops.aten
CONVOLUTIONS = (ATEN.convolution.default, ATEN.convolution_backward.default)
PRODUCTS = (*CONVOLUTIONS, ATEN.mm.default, ATEN.addmm.default, ATEN.bmm.default)
HAS_BF16 = training_dtype("auto", CPU) == torch.bfloat16
ONE_STEP = {"optimizer": "sgd", "schedule": "constant", "clip_value": None, "local_epochs": 1, "pretrained": False}
BUILT_IN = [(task, model) for task in TASKS for model in get_task(task).job_type.MODELS]


class Kernels(TorchDispatchMode):
    """Notes the precision of each grouped, dilated convolution, forward and backward.

    A CPU without bf16 instructions takes minutes over these networks. There, products are worked out as those
    instructions do it: from bf16 values, summed in fp32, and rounded to bf16.
    """

    def __init__(self):
        super().__init__()
        self.grouped_and_dilated, self.bf16_products = set(), 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator in CONVOLUTIONS:
            named = {argument.name: value for argument, value in zip(operator._schema.arguments, args, strict=False)}
            if named["groups"] > 1 and max(named["dilation"]) > 1:
                self.grouped_and_dilated.add((operator, named["input"].dtype))
        is_bf16_product = operator in PRODUCTS and args[0].dtype == torch.bfloat16
        self.bf16_products += is_bf16_product
        if HAS_BF16 or not is_bf16_product:
            return operator(*args, **kwargs)
        result = operator(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


def made_up_batch(task, rows, side):
    if task == "seizure":
        return Batch(torch.randn(rows, 53), (torch.arange(rows) % 3 == 0).float())
    if task == "pain":
        return Batch(torch.randn(rows, side, side, 1).permute(0, 3, 1, 2), torch.ones(rows, dtype=torch.long))
    masks = torch.zeros(rows, 1, side, side)
    masks[..., side // 4 : side // 2, side // 3 :] = 1
    return Batch(imagenet_input(128 * torch.rand(rows, side, side, 3) + 127 * masks.permute(0, 2, 3, 1)), masks)


def train(job, model, batch):
    """One step as a site takes it. Returns the kernels that it reached."""
    task, feed = get_task(job.task), Feed(1, lambda rng: [[batch]], lambda rows, rng: batch)
    with Kernels() as kernels:
        if plan := plan_for(job):
            rows = UnitRows([Record(None)], feed, plan)
            train_private_round(task, model, feed, rows, job, plan, 1, 1, lambda: None, "")
        else:
            train_round(task, model, feed, job, 1, 0, lambda: None, "")
    return kernels


def gradient(job, model, batch):
    """The step's gradient, which is kept from the optimizer, and the kernels that it reached."""
    parts = {}

    def keep(parameter):
        parts[parameter], parameter.grad = parameter.grad.flatten(), None

    hooks = [parameter.register_post_accumulate_grad_hook(keep) for parameter in model.parameters()]
    kernels = train(job, model, batch)
    for hook in hooks:
        hook.remove()
    return torch.cat([parts[parameter] for parameter in model.parameters() if parameter in parts]), kernels


def real_sides(job):
    if job.task == "polyp":
        return [scaled_side(job.image_size, scale) for scale in job.scales]
    return [getattr(job, "side", None)]


@pytest.mark.parametrize(("task", "name"), BUILT_IN)
def test_the_bf16_gradient_is_near_fp32s_at_the_real_sizes_and_avoids_the_faulty_kernel(task, name):
    published = {"image_size": 352, "scales": [0.75, 1, 1.25]} if name == "caranet" else {}
    job = parse_job({"task": task, "model": name} | ONE_STEP | published)
    tolerance = {"caranet": 0.3, "resnet50": 0.15}.get(name, 0.06)  # BatchNorm magnifies rounding
    torch.manual_seed(0)
    model = place(get_task(task).build_model(job), CPU)
    for side in real_sides(job):
        batch = made_up_batch(task, 64 if name in ("mlp", "cnn") else 1, side)
        exact, _ = gradient(job.changed({"precision": "fp32"}), model, batch)
        mixed, kernels = gradient(job.changed({"precision": "bf16"}), model, batch)
        assert kernels.bf16_products
        assert not [operator for operator, dtype in kernels.grouped_and_dilated if dtype != torch.float32]
        assert (mixed - exact).norm() < tolerance * exact.norm()


class Atrous(nn.Module):
    """Grouped, dilated convolutions that are function calls, which no search of the modules would find."""

    def __init__(self):
        super().__init__()
        self.stem, self.kernel = nn.Conv2d(3, 4, 1), nn.Parameter(torch.randn(4, 2, 3, 3))

    def forward(self, images):
        maps = functional.conv2d(self.stem(images), self.kernel, padding=3, dilation=3, groups=2)
        return functional.conv_transpose2d(maps, self.kernel, None, 1, 3, 0, 2, (3, 3))[:, :1]


def dilated_efficientnet():
    backbone = timm.create_model("test_efficientnet", output_stride=8, num_classes=0, global_pool="")
    return nn.Sequential(backbone, nn.Conv2d(backbone.num_features, 1, 1))


@pytest.mark.parametrize("privacy", [None, {"unit": "record", "noise": 0, "sample_rate": 1, "steps": 1}])
@pytest.mark.parametrize("network", ["caranet", "timm", "plugged"])
def test_grouped_dilated_convolutions_train_in_fp32_in_any_network(network, privacy):
    settings = {"task": "polyp", "model": "caranet", "backbone": "test_resnet", "precision": "bf16", "privacy": privacy}
    job = parse_job(settings | ONE_STEP)
    build = {
        "caranet": lambda: get_task("polyp").build_model(job),
        "timm": lambda: Plugged(dilated_efficientnet()),
        "plugged": lambda: Plugged(Atrous()),
    }
    model = place(build[network](), CPU)
    rows, side = (8, 352) if network == "caranet" and not privacy else (1, 64)  # 8 maps of 44×44 bring the fault on
    kernels = train(job, model, made_up_batch("polyp", rows, side))
    assert kernels.bf16_products
    assert kernels.grouped_and_dilated == {(operator, torch.float32) for operator in CONVOLUTIONS}
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_site_places_3d_kernels_as_they_are_and_2d_kernels_channels_last():
    volume, image = place(nn.Sequential(nn.Conv3d(2, 2, 3), nn.Conv2d(2, 2, 3)), CPU)
    assert volume.weight.is_contiguous()
    assert image.weight.is_contiguous(memory_format=torch.channels_last)
