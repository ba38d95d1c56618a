import copy

import pytest
import torch

from ancinet.networks import AnciNet, CRNet, CsiNet, CsiNetPlus
from ancinet.networks.fast.convert import for_inference, for_training

CASES = [
    (AnciNet, (32, 32), 9),
    (AnciNet, (40, 61), 2),
    (CRNet, (13, 32), 3),
    (CsiNet, (33, 8), 2),
    (CsiNetPlus, (32, 20), 1),
]


def error_db(actual, expected):
    return 20 * torch.log10((actual - expected).norm() / expected.norm())


def network_and_input(kind, shape, samples):
    torch.manual_seed(0)
    network, planes = kind(shape, 24), torch.randn(samples, 2, *shape)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.uniform_(0.5, 1.5)
            layer.bias.data.normal_(0, 0.2)
            layer.momentum = 1.0
    return network, planes


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(("kind", "shape", "samples"), CASES)
def test_inference_matches_the_plain_network(kind, shape, samples, kernels):
    network, planes = network_and_input(kind, shape, samples)
    network(planes)
    tuned = for_inference(network, torch.device("cpu"), kernels)
    for inputs in planes, planes[:1], planes.flip(2):  # the last replays what the first recorded
        assert error_db(tuned(inputs), network.eval()(inputs)) < -50


@pytest.mark.parametrize(("kind", "shape", "samples"), CASES)
def test_training_matches_the_plain_network(kind, shape, samples):
    network, planes = network_and_input(kind, shape, samples)
    network(planes)
    network.eval()
    plain, target = copy.deepcopy(network).double(), torch.randn_like(planes)
    output, expected = for_training(network, kernels=True, share_buffers=True)(planes), plain(planes.double())
    assert error_db(output, expected) < -80
    for result in output, expected:
        (result * target).sum().backward()
    for (name, ours), theirs in zip(network.named_parameters(), plain.parameters(), strict=True):
        assert error_db(ours.grad, theirs.grad) < -30, name  # rounding flips a few ReLUs
