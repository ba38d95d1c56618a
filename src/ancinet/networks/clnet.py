"""CLNet (Ji and Li, 2021), with a hard tanh for its hard sigmoid.

The paper's images have angle before delay, so its 1×k kernels are (k, 1) here.
"""

from functools import partial

import torch
from torch import Tensor, nn

from ancinet.networks.crnet import Branches
from ancinet.networks.layers import SLOPE, Autoencoder, Decoder, Encoder, Unit

WIDTH = 32  # channels of the branch that mixes the real and imaginary parts
SQUEEZED = 2  # numbers inside its gate

_unit = partial(Unit, bias=False)


class Block(nn.Module):
    """Two branches added to their input, planes [sample, 2, delay, angle]. One has kernels of `length` taps."""

    def __init__(self, length: int) -> None:
        super().__init__()
        first = [_unit(3, 2, 7), _unit((length, 1), 7, 7), _unit((1, length), 7, 7)]
        second = [_unit((5, 1), 2, 7), _unit((1, 5), 7, 7)]
        self.branches = Branches(first, second, merged_slope=1)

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

    def forward(self, planes: Tensor) -> Tensor:
        spatial = self.spatial_gate(self.spatial(planes))
        pointwise = self.channel_gate(self.pointwise(planes))
        joined = torch.cat([spatial, pointwise], dim=1)
        return self.merge(nn.functional.leaky_relu(joined, SLOPE, inplace=True))


class CLNet(Autoencoder):
    """CLNet for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        refine = nn.Sequential(_unit(5, 2, 2), Block(3), Block(3), nn.Hardtanh())
        super().__init__(Encoder(Features(), shape, size), Decoder(refine, shape, size))
