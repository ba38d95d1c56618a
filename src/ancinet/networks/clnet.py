"""CLNet (Ji and Li, 2021), with a hard tanh for its hard sigmoid.

The paper's images have angle before delay, so its 1×k kernels are (k, 1) here.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.networks import starts
from ancinet.networks.autoencoder import DOUBLE_RATES, Autoencoder
from ancinet.networks.crnet import Branches
from ancinet.networks.layers import SLOPE, Decoder, Encoder, Unit
from ancinet.networks.scales import calibrate_norms

WIDTH = 32  # channels of the branch that mixes the real and imaginary parts
SQUEEZED = 2  # numbers inside its gate
KEPT_RANDOM = 0.1  # of a fitted kernel's random taps, so that gradients reach every channel
RIDGE = 1e-3  # of a channel's mean power

_unit = partial(Unit, bias=False)


def _calibrate_about_zero(units: nn.Module, planes: Tensor) -> None:
    """Scale each of the units to its input, and leave the bend of its leaky ReLU at zero."""
    for unit in units.modules():
        if isinstance(unit, Unit):
            calibrate_norms(unit, planes)
            unit.norm.get_buffer("running_mean").zero_()
            planes = unit(planes)


class Block(nn.Module):
    """Two branches added to their input, planes [sample, 2, delay, angle]. One has kernels of `length` taps."""

    def __init__(self, length: int) -> None:
        super().__init__()
        first = [_unit(3, 2, 7), _unit((length, 1), 7, 7), _unit((1, length), 7, 7)]
        second = [_unit((5, 1), 2, 7), _unit((1, 5), 7, 7)]
        self.branches = Branches(first, second, merged_slope=1)

    def branch_ends(self) -> list[nn.Module]:
        return [self.branches.merge]

    def fit(self, planes: Tensor, wanted: Tensor) -> None:
        """Make the block take `planes` to `wanted`, which may need it to undo leaky ReLUs, its own among them."""
        branches = self.branches
        for branch in branches.first, branches.second:
            starts.pass_through(branch)
            _calibrate_about_zero(branch, planes)
        joined = torch.cat([branches.first(planes), branches.second(planes)], dim=1)
        missing = nn.functional.leaky_relu(wanted, 1 / SLOPE) - planes
        features = starts.as_pixels(joined)
        gram = features.T @ features
        ridge = RIDGE * gram.diag().mean() * torch.eye(len(gram))
        taps = torch.linalg.solve(gram + ridge, features.T @ starts.as_pixels(missing)).T.float()
        # The taps keep their usual size, which suits the learning rate, and the norm gives the scale.
        merge = branches.merge
        scale = planes.std()
        merge.conv.weight.mul_(KEPT_RANDOM).add_(taps[:, :, None, None] / scale)
        merge.norm.reset_running_stats()
        merge.norm.weight.fill_(scale)

    def forward(self, planes: Tensor) -> Tensor:
        return nn.functional.leaky_relu(planes + self.branches(planes), SLOPE)


class SpatialGate(nn.Module):
    """Weighs each entry of planes [sample, 2, delay, angle] by the maximum and the mean of the planes around it."""

    def __init__(self) -> None:
        super().__init__()
        self.unit = _unit(3, 2, 1, slope=1)

    def forward(self, planes: Tensor) -> Tensor:
        first, second = planes.unbind(dim=1)
        summary = torch.stack([torch.maximum(first, second), (first + second) / 2], dim=1)
        return planes * self.unit(summary).sigmoid()


class ChannelGate(nn.Module):
    """Weighs each channel of [sample, 32, delay, angle] by the means of all: squeeze and excitation."""

    def __init__(self) -> None:
        super().__init__()
        self.squeeze = nn.Linear(WIDTH, SQUEEZED, bias=False)
        self.excite = nn.Linear(SQUEEZED, WIDTH, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        gains = self.excite(self.squeeze(images.mean(dim=(2, 3))).relu()).sigmoid()
        return images * gains[:, :, None, None]


class Features(nn.Module):
    """The encoder's two gated branches, merged. It keeps the shape [sample, 2, delay, angle]."""

    def __init__(self) -> None:
        super().__init__()
        self.spatial = nn.Sequential(_unit(3, 2, 2), _unit((9, 1), 2, 2), _unit((1, 9), 2, 2, slope=1))
        self.spatial_gate = SpatialGate()
        self.pointwise = _unit(1, 2, WIDTH, slope=1)
        self.channel_gate = ChannelGate()
        self.merge = _unit(1, 2 + WIDTH, 2)

    def pass_through(self) -> bool:
        """The wide branch carries both signs, so that the merging unit can undo the activation."""
        starts.pass_through(self.spatial)
        starts.pass_through(self.pointwise)
        starts.pass_through(self.merge, paired=True)
        weight = self.merge.conv.weight
        weight.copy_(weight.roll(2, dims=1))  # the other branch's two channels come first
        return False

    def forward(self, planes: Tensor) -> Tensor:
        spatial = self.spatial_gate(self.spatial(planes))
        pointwise = self.channel_gate(self.pointwise(planes))
        joined = torch.cat([spatial, pointwise], dim=1)
        return self.merge(nn.functional.leaky_relu(joined, SLOPE, inplace=True))


class CLNet(Autoencoder):
    """CLNet for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    tuning = DOUBLE_RATES

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        refine = nn.Sequential(_unit(5, 2, 2), Block(3), Block(3), nn.Hardtanh())
        super().__init__(Encoder(Features(), shape, size), Decoder(refine, shape, size))

    def start_codec(self, inputs: Tensor, targets: Tensor, keep_decoder: bool) -> None:
        """The decoder's two planes pass three leaky ReLUs, so its blocks start by straightening them again."""
        super().start_codec(inputs, targets, keep_decoder)
        if keep_decoder:
            return
        encoder: Any = self.encoder
        decoder: Any = self.decoder
        empty = torch.zeros_like(inputs[:1])
        encoder.dense.bias -= encoder(empty)[0]  # an empty sample's codeword is zero, where the decoder's ReLUs bend
        first, *blocks, _ = decoder.refine
        planes = decoder.dense(encoder(starts.few(inputs))).unflatten(1, (2, *decoder.shape))
        _calibrate_about_zero(first, planes)
        planes = first(planes)
        linear = nn.functional.leaky_relu(planes, 1 / SLOPE)
        wanted = linear * (linear * targets[: len(linear)]).sum() / linear.square().sum()
        for block in blocks:
            block.fit(planes, wanted)
            planes = block(planes)
