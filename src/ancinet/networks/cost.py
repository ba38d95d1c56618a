"""Count a module's parameters and arithmetic."""

import copy

import torch
from torch import nn

from ancinet.networks.layers import Foreign


def count_parameters(module: nn.Module) -> int:
    """How many numbers the module learns. Running statistics are not among them."""
    return sum(parameter.numel() for parameter in module.parameters())


def count_multiply_adds(module: nn.Module, sample_shape: tuple[int, ...]) -> int:
    """The multiply-adds of the plain module's convolutions and matrix products, for one sample.

    `sample_shape` is (2, delay, angle) for planes, and (size,) for a codeword.
    """
    module = copy.deepcopy(module).cpu().eval()
    sample = torch.zeros(1, *sample_shape)
    if any(isinstance(layer, Foreign) for layer in module.modules()):
        from torch.utils.flop_counter import FlopCounterMode  # it sees every operation, but takes seconds to load

        with FlopCounterMode(display=False) as counter:
            module(sample)
        return counter.get_total_flops() // 2

    counts = []

    def count(layer: nn.Conv2d | nn.Linear, inputs: object, outputs: torch.Tensor) -> None:
        weights_per_output = layer.weight[0].numel()
        counts.append(outputs.numel() * weights_per_output)

    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    module(sample)
    return sum(counts)
