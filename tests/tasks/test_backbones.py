import copy

import pytest
import timm
import torch
from huggingface_hub import try_to_load_from_cache
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from fedward.core.errors import UserError
from fedward.server.start import check_model, initial_model
from fedward.tasks.backbones import fetch_weights
from fedward.tasks.depthwise import DepthwiseConv2d, speed_up_depthwise
from helpers import tiny_job


@given(st.integers(1, 3), st.integers(1, 12), st.integers(1, 12), st.booleans())
def test_the_fast_depthwise_gradient_is_torchs(batch, height, width, bias):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(4, 4, 7, padding=3, groups=4, bias=bias).double()
    fast = speed_up_depthwise(copy.deepcopy(plain))
    maps = torch.randn(batch, 4, height, width).double().requires_grad_()
    gradients = [torch.autograd.grad(layer(maps).sin().sum(), [maps, *layer.parameters()]) for layer in (plain, fast)]
    assert isinstance(fast, DepthwiseConv2d)
    torch.testing.assert_close(*gradients)


def test_a_local_weights_file_starts_the_backbone(tmp_path):
    state = timm.create_model("test_convnext").state_dict()
    save_file(state, tmp_path / "w.safetensors")
    weights, _ = initial_model(tiny_job(pretrained=True), {}, tmp_path / "w.safetensors")
    assert (weights["backbone.net.stem_0.weight"] == state["stem.0.weight"].numpy()).all()
    with pytest.raises(UserError, match="does not hold weights for test_resnet"):
        check_model(tiny_job(pretrained=True, backbone="test_resnet"), tmp_path / "w.safetensors")
    with pytest.raises(UserError, match="would go unused"):
        check_model(tiny_job(), tmp_path / "w.safetensors")


def test_downloaded_weights_start_the_backbone():
    if not try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors"):
        pytest.skip("resnet18's weights have not been fetched")
    weights, _ = initial_model(tiny_job(model="caranet", backbone="resnet18", pretrained=True), {}, None)
    assert (weights["backbone.net.conv1.weight"] == load_file(fetch_weights("resnet18"))["conv1.weight"].numpy()).all()


@pytest.mark.parametrize(
    ("backbone", "message"),
    [("resnet_18", "Did you mean 'resnet18'"), ("resnet18.nope", "no weights"), ("test_vit", "strides")],
)
def test_unfit_backbones_are_named(backbone, message):
    with pytest.raises(UserError, match=message):
        check_model(tiny_job(model="convnext", backbone=backbone), None)
