"""Start a network as the best linear codec, so that training only has to learn what is not linear.

Convolutions begin by passing their input through, and the dense layers as the KLT. Each unit's normalisation is set
from one batch and then fixed: statistics that change from batch to batch would bury a faint error in their own noise.

A residual block names its `branch_ends()`, and any other block that is no plain sequence has a `pass_through()`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ancinet.networks.layers import Decoder, Encoder, Unit
from ancinet.networks.scales import calibrate_norms

CALIBRATION_PIXELS = 128 * 32 * 32
BRANCH_GAIN = 0.3  # of a residual branch, at the start
CARRIED = 4  # channels: a leaky ReLU loses nothing of ±real and ±imaginary


def _branch_ends(layer: Any) -> list[Unit]:
    """The units whose outputs a residual block adds to its input."""
    return layer.branch_ends() if hasattr(layer, "branch_ends") else []


def _units(module: nn.Module) -> list[Unit]:
    return [layer for layer in module.modules() if isinstance(layer, Unit)]


def pass_through(layer: Any, paired: bool = False) -> bool:
    """Make `layer` carry the planes on its first channels. Return whether they leave it in ± pairs."""
    if isinstance(layer, nn.Sequential):
        for child in layer:
            paired = pass_through(child, paired)
        return paired
    if hasattr(layer, "pass_through"):
        return layer.pass_through()
    if isinstance(layer, Unit):
        return _pass_through_unit(layer, paired)
    # A residual block passes its input on already, so its branches need only be quiet.
    for unit in _branch_ends(layer):
        unit.norm.weight.fill_(BRANCH_GAIN)
        unit.norm.weight[:CARRIED] *= 0.2
    return paired


def _pass_through_unit(unit: Unit, paired: bool) -> bool:
    weight = unit.conv.weight
    outputs, _, height, width = weight.shape
    makes_pairs = outputs >= CARRIED
    identity = torch.eye(2)
    if not paired:
        taps = identity
    elif makes_pairs:  # leaky(x) − leaky(−x) is linear in x
        taps = torch.cat([identity, -identity], dim=1)
    else:  # so is −leaky(−x), once it has passed through this unit's own leaky ReLU
        taps = torch.cat([torch.zeros(2, 2), -identity], dim=1)
    if makes_pairs:
        taps = torch.cat([taps, -taps])
    weight[:CARRIED] *= 0.05
    centre = weight[:, :, height // 2, width // 2]
    centre[: len(taps), : taps.shape[1]] += 0.6 * taps
    return makes_pairs


def few(planes: Tensor) -> Tensor:
    """The first samples, enough to calibrate on."""
    return planes[: max(2, CALIBRATION_PIXELS // planes[0, 0].numel())]


def output_parameters(stack: nn.Module | None) -> list[Tensor]:
    """The parameters that act at the scale of the output, far below that of the normalised layers."""
    if isinstance(stack, Decoder):
        stack = stack.refine
    if not isinstance(stack, nn.Sequential):
        return []
    if isinstance(stack[-2], nn.Conv2d):
        return list(stack[-2].parameters())
    units = _units(stack)[:1] + [unit for layer in stack for unit in _branch_ends(layer)]
    return [parameter for unit in units for parameter in unit.norm.parameters()]


def as_pixels(images: Tensor) -> Tensor:
    """[sample, channel, row, column] as float64 [pixel, channel]."""
    return images.permute(0, 2, 3, 1).flatten(0, 2).double()


def fit_output(stack: nn.Sequential, inputs: Tensor, targets: Tensor) -> None:
    """Fit the centre taps of the last convolution by least squares. A stack without one is only scaled."""
    last = stack[-2]
    if not isinstance(last, nn.Conv2d) or last.bias is None:
        for parameter in output_parameters(stack):
            parameter *= targets.std()
        calibrate_norms(stack, inputs)
        return
    features = as_pixels(stack[:-2](inputs))
    features = torch.cat([features, torch.ones_like(features[:, :1])], dim=1)  # the ones stand for the bias
    gram = features.T @ features
    ridge = torch.diag(1e-3 * gram.diag() + 1e-9)
    solution = torch.linalg.solve(gram + ridge, features.T @ as_pixels(targets))
    last.weight.zero_()
    last.weight[:, :, 1, 1] = solution[:-1].T
    last.bias.copy_(solution[-1])


def principal_axes(rows: Tensor, count: int) -> Tensor:
    """[length, count] orthonormal columns, in a random rotation so that each carries a like share."""
    rows = rows / rows.norm(dim=1, keepdim=True).clamp(min=1e-12)
    _, _, axes = torch.svd_lowrank(rows, min(count + 16, *rows.shape), niter=2)
    axes = axes[:, :count]
    # Too few rows give too few axes, so random ones make up the number.
    filling = torch.randn(len(axes), count - axes.shape[1])
    axes = torch.linalg.qr(torch.cat([axes, filling], dim=1)).Q
    rotation = torch.linalg.qr(torch.randn(count, count)).Q
    return axes @ rotation


def quarter_turned(planes: Tensor) -> Tensor:
    """A quarter turn of phase gives a second, equally likely sample."""
    real, imag = planes.unbind(dim=1)
    return torch.stack([-imag, real], dim=1)


def set_to_klt(encoding: nn.Linear, decoding: nn.Linear, planes: Tensor) -> None:
    axes = principal_axes(torch.cat([planes, quarter_turned(planes)]).flatten(1), encoding.out_features)
    encoding.weight.copy_(axes.T)
    decoding.weight.copy_(axes)
    decoding.bias.zero_()


@torch.no_grad()
def start_as_identity(stack: nn.Sequential, planes: Tensor) -> None:
    """Make `stack` return its input, given some scaled `planes` [sample, 2, delay, angle]."""
    pass_through(stack)
    calibrate_norms(stack, few(planes))
    fit_output(stack, few(planes), few(planes))


@torch.no_grad()
def start_as_klt(encoder: nn.Module, decoder: nn.Module, inputs: Tensor, targets: Tensor, keep_decoder: bool) -> None:
    """Start as the KLT of `targets`, or with `keep_decoder` as the inverse of the decoder's dense layer.

    `inputs` are what the encoder will see for the first few of `targets`. Both are planes [sample, 2, delay, angle].
    """
    if not isinstance(encoder, Encoder):
        return
    pass_through(encoder.features)
    calibrate_norms(encoder.features, few(inputs))
    if not isinstance(decoder, Decoder):
        return
    if keep_decoder:
        encoder.dense.weight.copy_(torch.linalg.pinv(decoder.dense.weight, rtol=0.05))
    else:
        set_to_klt(encoder.dense, decoder.dense, targets)
    features = encoder.features(few(inputs)).flatten(1)
    opposite = encoder.features(-few(inputs)).flatten(1)  # so that the samples' own mean does not count
    encoder.dense.bias.copy_(-encoder.dense.weight @ (features + opposite).mean(dim=0) / 2)
    if not keep_decoder and isinstance(decoder.refine, nn.Sequential):
        images = decoder.dense(encoder.dense(features)).unflatten(1, (2, *decoder.shape))
        pass_through(decoder.refine)
        calibrate_norms(decoder.refine, images)
        fit_output(decoder.refine, images, targets[: len(images)])


@torch.no_grad()
def shorten_codeword(encoder: Encoder, decoder: Decoder, codewords: Tensor, size: int) -> None:
    """Keep the `size` directions of `codewords` [sample, old size] that matter most to the decoder."""
    mean = codewords.mean(dim=0)
    axes = principal_axes((codewords - mean) @ decoder.dense.weight.T, size)
    old_encoder = encoder.dense
    old_decoder = decoder.dense
    projection = axes.T @ old_decoder.weight
    # Equal norms on the two sides suit one learning rate.
    balance = ((projection @ old_encoder.weight).norm() / axes.norm()).sqrt()
    encoder.dense = nn.Linear(len(axes), size)
    decoder.dense = nn.Linear(size, len(axes))
    encoder.dense.weight.copy_(projection @ old_encoder.weight / balance)
    encoder.dense.bias.copy_(projection @ (old_encoder.bias - mean) / balance)
    decoder.dense.weight.copy_(axes * balance)
    decoder.dense.bias.copy_(old_decoder(mean))
