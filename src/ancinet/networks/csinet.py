"""CsiNet (Wen, Shih and Jin, 2018), with tanh for its sigmoid."""

from torch import Tensor, nn

from ancinet.networks.autoencoder import DOUBLE_RATES, Autoencoder
from ancinet.networks.layers import SLOPE, Decoder, Encoder, Unit, output_layer


class RefineBlock(nn.Module):
    """Three units added to their input, planes [sample, 2, delay, angle]."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(Unit(3, 2, 8), Unit(3, 8, 16), Unit(3, 16, 2, slope=1))

    def branch_ends(self) -> list[nn.Module]:
        return [self.layers[-1]]

    def forward(self, planes: Tensor) -> Tensor:
        return nn.functional.leaky_relu(planes + self.layers(planes), SLOPE)


class CsiNet(Autoencoder):
    """CsiNet for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    tuning = DOUBLE_RATES

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        refine = nn.Sequential(RefineBlock(), RefineBlock(), *output_layer(2))
        super().__init__(Encoder(nn.Sequential(Unit(3, 2, 2)), shape, size), Decoder(refine, shape, size))
