"""CRNet (Lu, Wang and Song, 2020), with tanh for its sigmoid."""

from functools import partial

import torch
from torch import Tensor, nn

from ancinet.networks import starts
from ancinet.networks.autoencoder import DOUBLE_RATES, Autoencoder
from ancinet.networks.layers import SLOPE, Decoder, Encoder, Unit

_unit = partial(Unit, bias=False)


class Branches(nn.Module):
    """Two branches of different reach, concatenated and merged to two planes."""

    def __init__(self, first: list[Unit], second: list[Unit], merged_slope: float) -> None:
        super().__init__()
        self.first = nn.Sequential(*first)
        self.second = nn.Sequential(*second)
        channels = first[-1].conv.out_channels + second[-1].conv.out_channels
        self.merge = _unit(1, channels, 2, merged_slope)

    def pass_through(self) -> bool:
        """One branch carries each sign, so that the merging unit can undo the activation."""
        starts.pass_through(self.first)
        starts.pass_through(self.second)
        self.second.get_parameter("0.conv.weight").neg_()
        return starts.pass_through(self.merge, paired=True)

    def forward(self, planes: Tensor) -> Tensor:
        return self.merge(torch.cat([self.first(planes), self.second(planes)], dim=1))


class CRBlock(nn.Module):
    """Two branches added to their input, planes [sample, 2, delay, angle]."""

    def __init__(self) -> None:
        super().__init__()
        first = [_unit(3, 2, 7), _unit((1, 9), 7, 7), _unit((9, 1), 7, 7)]
        second = [_unit((1, 5), 2, 7), _unit((5, 1), 7, 7)]
        self.branches = Branches(first, second, merged_slope=1)

    def branch_ends(self) -> list[nn.Module]:
        return [self.branches.merge]

    def forward(self, planes: Tensor) -> Tensor:
        return nn.functional.leaky_relu(planes + self.branches(planes), SLOPE)


class CRNet(Autoencoder):
    """CRNet for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    tuning = DOUBLE_RATES

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        first = [_unit(3, 2, 2), _unit((1, 9), 2, 2), _unit((9, 1), 2, 2)]
        second = [_unit(3, 2, 2)]
        features = Branches(first, second, merged_slope=SLOPE)
        refine = nn.Sequential(_unit(5, 2, 2), CRBlock(), CRBlock(), nn.Tanh())
        super().__init__(Encoder(features, shape, size), Decoder(refine, shape, size))
