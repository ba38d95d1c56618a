"""Start a network that has no start of its own: calibrate its scales, and with `fits` fit its trunk as well.

Planes are [sample, 2, delay, angle]. The parts are in evaluation mode, and gradients are off.
"""

import torch
from torch import Tensor, nn

from ancinet.networks import fitted_start, scales
from ancinet.networks.anatomy import dissect
from ancinet.networks.layers import Rescaled
from ancinet.networks.starts import few

MOST_SAMPLES = 2048  # more would take seconds, for what the first steps of training learn anyway


def started_denoiser(denoiser: nn.Module, noisy: Tensor, fits: bool) -> Rescaled:
    """With `fits`, it returns its input."""
    return _started_output_part(denoiser, noisy, noisy, noisy[0].numel(), fits)


def started_encoder(encoder: nn.Module, inputs: Tensor, targets: Tensor, fits: bool) -> Rescaled:
    """`inputs` are what it will see for the first few of the clean `targets`. Its codewords have a mean of zero."""
    size = encoder(inputs[:1]).shape[1]
    part = Rescaled(encoder, size)
    scales.scale_input(part, inputs)
    trunk = []
    if fits:
        anatomy = dissect(part, inputs)
        trunk = anatomy.trunk
        fitted_start.quieten(anatomy)
        fitted_start.carry_forwards(part, anatomy, targets[:MOST_SAMPLES], size)
    scales.calibrate_norms(part, few(inputs), leaving=trunk)
    both_signs = torch.cat([few(inputs), -few(inputs)])
    part.offset -= part(both_signs).mean(dim=0)
    return part


def started_decoder(decoder: nn.Module, encoder: nn.Module, targets: Tensor, fits: bool) -> Rescaled:
    """With `fits`, it undoes `encoder` as well as a linear decoder can."""
    targets = targets[:MOST_SAMPLES] if fits else few(targets)
    codewords = fitted_start.in_pieces(encoder, targets)
    return _started_output_part(decoder, codewords, targets, codewords.shape[1], fits)


def _started_output_part(module: nn.Module, inputs: Tensor, targets: Tensor, size: int, fits: bool) -> Rescaled:
    part = Rescaled(module, targets[0].numel())
    anatomy = dissect(part, inputs)
    if anatomy.trunk:  # without one, the input goes straight to the output, and must keep its scale
        scales.scale_input(part, inputs)
    if fits:
        fitted_start.quieten(anatomy)
        fitted_start.carry_backwards(part, anatomy, inputs, targets, size)
    count = len(few(targets))
    scales.calibrate_norms(part, inputs[:count], leaving=anatomy.trunk if fits else ())
    scales.scale_output(part, anatomy, inputs[: 4 * count], targets[: 4 * count])
    return part
