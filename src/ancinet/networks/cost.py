"""Count a module's parameters and arithmetic."""

import copy

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def count_multiply_adds(module: nn.Module, sample_shape: tuple[int, ...]) -> int:
    """The multiply-adds of the plain module's convolutions and matrix products, for one sample."""
    with FlopCounterMode(display=False) as counter:
        copy.deepcopy(module).cpu().eval()(torch.zeros(1, *sample_shape))
    return counter.get_total_flops() // 2
