"""Count a module's parameters and arithmetic."""

import copy

import torch
from torch import nn

from ancinet.networks.layers import Foreign


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def count_multiply_adds(module: nn.Module, sample_shape: tuple[int, ...]) -> int:
    """The multiply-adds of the plain module's convolutions and matrix products, for one sample."""
    module, sample, counts = copy.deepcopy(module).cpu().eval(), torch.zeros(1, *sample_shape), []
    if any(isinstance(layer, Foreign) for layer in module.modules()):
        from torch.utils.flop_counter import FlopCounterMode  # it sees every operation, but takes seconds to load

        with FlopCounterMode(display=False) as counter:
            module(sample)
        return counter.get_total_flops() // 2
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(lambda layer, _, out: counts.append(out.numel() * layer.weight[0].numel()))
    module(sample)
    return sum(counts)
