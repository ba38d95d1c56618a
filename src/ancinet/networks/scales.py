"""Bring any module's signals to the scales at which it can learn: unit variance inside, and the targets' at its end."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.networks.anatomy import BATCH_NORMS, Anatomy
from ancinet.networks.layers import Rescaled

SATURATING = 2.0**12  # a power of two, so that dividing by it gives the same weights back
LEAST_GAIN = 0.3  # a random output has nothing in common with its target, but must not vanish


def varying(values: Tensor) -> Tensor:
    """`values` [sample, ...] less their mean over samples."""
    return values - values.mean(dim=0)


def scale_input(part: Rescaled, inputs: Tensor) -> None:
    """Give `part` inputs of unit variance."""
    part.input_gain.copy_(_ratio(torch.ones(()), varying(inputs).std()))


def calibrate_norms(module: nn.Module, inputs: Tensor, leaving: Collection[Any] = ()) -> None:
    """Give the batch normalisations of `module` the statistics of this one batch."""
    module.eval()
    momenta = {layer: layer.momentum for layer in module.modules() if isinstance(layer, BATCH_NORMS)}
    for norm in momenta.keys() - leaving:
        norm.momentum = 1.0
        norm.train()
    module(inputs)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    module.eval()


def scale_output(part: Rescaled, anatomy: Anatomy, inputs: Tensor, targets: Tensor) -> None:
    """Scale the last layers themselves, and not what they give, so that a last tanh or sigmoid has room."""
    _multiply(anatomy, SATURATING)
    extremes = part(inputs).aminmax()
    _multiply(anatomy, 1 / SATURATING)
    part.output_gain.copy_(_ratio(torch.tensor(2.0), extremes.max - extremes.min).clamp(min=1))  # planes span ±1
    if anatomy.trunk:
        for _ in range(3):  # a saturated tanh hides how far there is to go
            _multiply(anatomy, _ratio(targets.std(), varying(part(inputs)).std()))
        outputs = varying(part(inputs))
        _multiply(anatomy, _ratio((outputs * targets).sum(), outputs.square().sum()).clamp(min=LEAST_GAIN))
    else:
        _multiply(anatomy, targets.std())
    part.offset -= (part(inputs) - targets).mean(dim=0).flatten()


def _multiply(anatomy: Anatomy, factor: Tensor | float) -> None:
    for parameter in anatomy.output_parameters:
        parameter *= factor


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """It is 1 where there is nothing to divide by."""
    return (numerator / denominator).nan_to_num(nan=1.0, posinf=1.0)
