import copy
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ancinet.backends.cpu import partner
from ancinet.backends.replicas import Replicas
from ancinet.backends.runner import Runner, for_inference, to_channels
from ancinet.networks import AnciNet, CRNet, CsiNet, CsiNetPlus
from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.layers import convolution

CASES = [
    (AnciNet, (32, 32), 9),
    (AnciNet, (40, 61), 2),
    (CRNet, (13, 32), 3),
    (CsiNet, (33, 8), 2),
    (CsiNetPlus, (32, 20), 1),
]


def error_db(actual, expected):
    return 20 * torch.log10((actual - expected).norm() / expected.norm())


def for_training(module):
    replicas = Replicas(module, 2, kernels=True, fixed_statistics=True)
    replicas.fold()
    return replicas.modules[1]


def for_kernels(module):
    return for_inference(module, torch.device("cpu"), kernels=True)


def gradient_errors_db(actual, expected, leaves, upstream):
    actual_gradients = torch.autograd.grad(actual, leaves, upstream)
    expected_gradients = torch.autograd.grad(expected, leaves, upstream)
    return torch.stack(list(map(error_db, actual_gradients, expected_gradients)))


def network_and_input(kind, shape, samples):
    torch.manual_seed(0)
    network = kind(shape, 24)
    planes = torch.randn(samples, 2, *shape)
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
    plain = copy.deepcopy(network).double()
    target = torch.randn_like(planes)
    output = for_training(network)(planes)
    expected = plain(planes.double())
    assert error_db(output, expected) < -50
    for result in output, expected:
        (result * target).sum().backward()
    gradients = [torch.cat([each.grad.flatten() for each in module.parameters()]) for module in (network, plain)]
    assert error_db(*gradients) < -20  # rounding flips a few ReLUs; the tests below are sharper


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_block_and_each_of_its_gradients_match(is_frozen):
    torch.manual_seed(0)
    block = AnciBlock().eval().requires_grad_(not is_frozen)
    images = torch.randn(5, 16, 40, 61, requires_grad=True)
    upstream = torch.randn_like(images) + 1
    leaves = [images] if is_frozen else [images, *block.parameters()]
    ours = for_training(block)(images)
    expected = block(images)
    assert gradient_errors_db(ours, expected, leaves, upstream).max() < -35
    assert error_db(for_kernels(block)(images.detach()), expected) < -50


SIDES = st.sampled_from([1, 3, 5, 7, 9])
CHANNELS = st.sampled_from([1, 2, 7, 16, 17, 40])


@settings(max_examples=60)
@given(st.tuples(SIDES, SIDES), CHANNELS, CHANNELS, st.integers(1, 6), st.integers(1, 80), st.integers(1, 80))
def test_any_convolution_and_its_gradients_match(kernel, inputs, outputs, samples, height, width):
    torch.manual_seed(0)
    layer = convolution(kernel, inputs, outputs)
    images = torch.randn(samples, inputs, height, width, requires_grad=True)
    upstream = torch.randn(samples, outputs, height, width) + 1
    ours = for_training(layer)(images)
    expected = layer(images)
    assert error_db(ours, expected) < -50
    assert error_db(for_kernels(layer)(images.detach()), expected) < -50
    assert gradient_errors_db(ours, expected, [images, *layer.parameters()], upstream).max() < -50


def test_tanh_matches_over_its_whole_range():
    images = torch.cat([torch.linspace(-30, 30, 4001), torch.logspace(-20, 30, 100)]).view(1, 3, 1, -1)
    ours = for_kernels(torch.nn.Tanh())(images)
    torch.testing.assert_close(ours, images.tanh(), rtol=2e-6, atol=0)


@pytest.mark.parametrize(("kind", "shape"), [(AnciNet, (32, 32)), (CRNet, (21, 45)), (CsiNet, (17, 16))])
def test_a_partner_changes_no_bit_of_the_result(kind, shape, monkeypatch):
    network, planes = network_and_input(kind, shape, 3)
    runner = Runner(network, shape, "cpu")
    channels = to_channels(planes.detach())
    monkeypatch.setattr(partner, "has_spare_core", lambda: False)
    alone = runner(channels)
    monkeypatch.setattr(partner.SharedCalls, "_wants_partner", lambda self: True)
    for _ in range(30):
        assert np.array_equal(runner(channels[:1]), alone[:1])
        assert np.array_equal(runner(channels), alone)
    assert partner._partner(os.getpid()).board.any(), "the board shows that the calls were offered"


@given(st.integers(6, 40), CHANNELS, st.integers(1, 21), st.integers(1, 70))
def test_any_3_by_3_convolution_matches_in_single_precision(inputs, outputs, height, width):
    torch.manual_seed(0)
    layer = convolution(3, inputs, outputs)
    images = torch.randn(2, inputs, height, width)
    assert error_db(for_kernels(layer)(images), layer(images)) < -100
