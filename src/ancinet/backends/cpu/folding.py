"""Fold batch normalisation, with its statistics fixed, into the convolution before it."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.layers import Unit


class Convolution(NamedTuple):
    """A convolution, its bias and a leaky ReLU."""

    weight: Tensor
    bias: Tensor
    slope: float
    ends_block: bool = False  # then its two halves of outputs are added to the input of the convolution before

    @property
    def channels(self) -> int:
        """Of its result."""
        return self.weight.shape[1 if self.ends_block else 0]


def folded_parameters(layer: nn.Conv2d | Unit) -> tuple[Tensor, Tensor]:
    """The weight and bias of the one convolution that equals `layer` up to its activation. Gradients flow."""
    conv = layer.conv if isinstance(layer, Unit) else layer
    bias = conv.weight.new_zeros(conv.out_channels) if conv.bias is None else conv.bias
    if not isinstance(layer, Unit):
        return conv.weight, bias
    norm = layer.norm
    gain = norm.weight * torch.rsqrt(norm.get_buffer("running_var") + norm.eps)
    return conv.weight * gain.view(-1, 1, 1, 1), torch.addcmul(norm.bias, bias - norm.get_buffer("running_mean"), gain)


def folded_convolutions(layers: Iterable[Any]) -> list[Convolution]:
    """What consecutive convolutions, units and Anci-blocks come to. A block's two small kernels share one transform."""
    found = []
    for layer in layers:
        first = layer.wide if isinstance(layer, AnciBlock) else layer
        found.append(Convolution(*folded_parameters(first), float(getattr(first, "slope", 1))))
        if isinstance(layer, AnciBlock):
            (medium, medium_bias), (narrow, narrow_bias) = map(folded_parameters, (layer.medium, layer.narrow))
            weight = torch.cat([medium, nn.functional.pad(narrow, (1, 1, 1, 1))])
            found.append(Convolution(weight, torch.cat([medium_bias, narrow_bias]), layer.medium.slope, True))
    return found


def folded_unit(unit: Unit) -> nn.Module:
    """The unit as plain layers for inference."""
    conv = copy.deepcopy(unit.conv)
    conv.weight, conv.bias = (nn.Parameter(tensor.detach()) for tensor in folded_parameters(unit))
    return nn.Sequential(conv, nn.Identity() if unit.slope == 1 else nn.LeakyReLU(unit.slope, inplace=True))
