"""A handset-sized encoder that denoises as it goes, for AnciNet's decoder."""

from torch import Tensor, nn

from ancinet.networks.ancinet import WIDTH, ancinet_decoder
from ancinet.networks.autoencoder import Autoencoder, Tuning
from ancinet.networks.layers import Encoder, Unit


class LiteBlock(nn.Module):
    """A long kernel along the angles, where sidelobes spread, then one along the delays, added to the input."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(Unit((1, 7), WIDTH, WIDTH), Unit((5, 1), WIDTH, WIDTH))

    def branch_ends(self) -> list[nn.Module]:
        return [self.layers[-1]]

    def forward(self, planes: Tensor) -> Tensor:
        return planes + self.layers(planes)


class AnciNetLite(Autoencoder):
    """For channels of `shape` (delay, angle) and codewords of `size` numbers.

    At 32×32 and ratio 1/16 its handset half costs 8.2 M multiply-adds.
    """

    tuning = Tuning()

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        features = nn.Sequential(Unit(7, 2, WIDTH), LiteBlock(), LiteBlock(), Unit(1, WIDTH, 2))
        super().__init__(Encoder(features, shape, size), ancinet_decoder(shape, size))
