import pytest
import torch

from fedward.tasks.pain.models import SmallCnn


@pytest.mark.parametrize("side", [32, 34, 112])
def test_training_finds_the_same_maps_and_gradients_as_the_plain_layers(side):
    torch.manual_seed(0)
    network, faces = SmallCnn(side).double().train(), torch.randn(3, 1, side, side).double()
    fast, plain = network.maps(faces), network.convolutions(faces)
    torch.testing.assert_close(fast, plain)
    weights, pull = list(network.convolutions.parameters()), torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(own, weights, pull) for own in (fast, plain)))
