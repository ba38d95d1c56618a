"""Fold batch normalisation, with its statistics fixed, into the convolution before it."""

import copy

import torch
from torch import Tensor, nn

from ancinet.networks.ancinet import AnciBlock
from ancinet.networks.layers import Unit

Layer = nn.Conv2d | Unit


def slope_of(layer: Layer) -> float:
    """The slope of the layer's leaky ReLU; 1 where it has none."""
    return float(layer.slope) if isinstance(layer, Unit) else 1.0


def folded_parameters(layer: Layer) -> tuple[Tensor, Tensor]:
    """The weight and bias of the one convolution that equals `layer` up to its activation. Gradients flow."""
    conv = layer.conv if isinstance(layer, Unit) else layer
    bias = conv.weight.new_zeros(conv.out_channels) if conv.bias is None else conv.bias
    if not isinstance(layer, Unit):
        return conv.weight, bias
    norm = layer.norm
    gain = norm.weight * torch.rsqrt(norm.get_buffer("running_var") + norm.eps)
    return conv.weight * gain.view(-1, 1, 1, 1), torch.addcmul(norm.bias, bias - norm.get_buffer("running_mean"), gain)


def folded_branches(block: AnciBlock) -> tuple[Tensor, Tensor]:
    """A block's two small units as one convolution, whose two halves of outputs are to be summed."""
    (medium, medium_bias), (narrow, narrow_bias) = folded_parameters(block.medium), folded_parameters(block.narrow)
    return torch.cat([medium, nn.functional.pad(narrow, (1, 1, 1, 1))]), torch.cat([medium_bias, narrow_bias])


def folded_unit(unit: Unit) -> nn.Module:
    """The unit as plain layers for inference."""
    conv = copy.deepcopy(unit.conv)
    conv.weight, conv.bias = (nn.Parameter(tensor.detach()) for tensor in folded_parameters(unit))
    return nn.Sequential(conv, nn.Identity() if unit.slope == 1 else nn.LeakyReLU(unit.slope, inplace=True))
