"""Fold batch normalisation, with its statistics fixed, into the convolution before it."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.backends.convolution import NORM_NUMBERS, Convolution, normalised
from ancinet.backends.rebuild import rebuild
from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.layers import Unit


def folded_parameters(layer: nn.Conv2d | Unit) -> tuple[Tensor, Tensor]:
    """The weight and bias of the one convolution that equals `layer` up to its activation. Gradients flow."""
    conv = layer.conv if isinstance(layer, Unit) else layer
    bias = conv.weight.new_zeros(conv.out_channels) if conv.bias is None else conv.bias
    if not isinstance(layer, Unit):
        return conv.weight, bias
    norm = {name: getattr(layer.norm, name) for name in NORM_NUMBERS}
    return normalised(conv.weight, bias, norm, layer.norm.eps)


def folded_convolutions(layers: Iterable[Any]) -> list[Convolution]:
    """What consecutive convolutions, units and Anci-blocks come to. A block's two small kernels share one transform."""
    found = []
    for layer in layers:
        if isinstance(layer, AnciBlock):
            found += [_as_convolution(layer.wide), _small_kernels(layer)]
        else:
            found.append(_as_convolution(layer))
    return found


def _as_convolution(layer: nn.Conv2d | Unit) -> Convolution:
    weight, bias = folded_parameters(layer)
    slope = layer.slope if isinstance(layer, Unit) else 1
    return Convolution(weight, bias, float(slope))


def _small_kernels(block: AnciBlock) -> Convolution:
    """The block's 5×5 and 3×3 units, side by side in one 5×5 convolution."""
    medium = _as_convolution(block.medium)
    narrow = _as_convolution(block.narrow)
    weight = torch.cat([medium.weight, nn.functional.pad(narrow.weight, (1, 1, 1, 1))])
    bias = torch.cat([medium.bias, narrow.bias])
    return Convolution(weight, bias, medium.slope, ends_block=True)


def folded_unit(unit: Unit) -> nn.Module:
    """The unit as plain layers for inference."""
    weight, bias = folded_parameters(unit)
    conv = copy.deepcopy(unit.conv)
    conv.weight = nn.Parameter(weight.detach())
    conv.bias = nn.Parameter(bias.detach())
    activation = nn.Identity() if unit.slope == 1 else nn.LeakyReLU(unit.slope, inplace=True)
    return nn.Sequential(conv, activation)


def folded(module: nn.Module) -> nn.Module:
    """An inference copy of `module` made of plain PyTorch layers."""
    plain = copy.deepcopy(module).eval()
    return rebuild(plain, lambda layer: type(layer) is Unit, folded_unit).requires_grad_(False)
