"""CsiNet+ (Guo, Wen, Jin and Li, 2020), for data centred on zero: no ReLU ends its blocks."""

from torch import Tensor, nn

from ancinet.networks.autoencoder import DOUBLE_RATES, Autoencoder
from ancinet.networks.layers import Decoder, Encoder, Unit


class RefineBlock(nn.Module):
    """Three units added to their input, planes [sample, 2, delay, angle]."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(Unit(7, 2, 8), Unit(5, 8, 16), Unit(3, 16, 2, slope=1), nn.Tanh())

    def branch_ends(self) -> list[nn.Module]:
        return [self.layers[-2]]

    def forward(self, planes: Tensor) -> Tensor:
        return planes + self.layers(planes)


class CsiNetPlus(Autoencoder):
    """CsiNet+ for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    tuning = DOUBLE_RATES

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        features = nn.Sequential(Unit(7, 2, 2), Unit(7, 2, 2))
        refine = nn.Sequential(Unit(7, 2, 2, slope=1), nn.Tanh(), *(RefineBlock() for _ in range(5)))
        super().__init__(Encoder(features, shape, size), Decoder(refine, shape, size))
