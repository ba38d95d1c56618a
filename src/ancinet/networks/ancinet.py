"""AnciNet: "An Efficient Deep Learning Approach for Feedback Compression of Estimated CSI in Massive MIMO Systems"."""

from collections.abc import Callable

from torch import Tensor, nn

from ancinet.networks.autoencoder import Autoencoder, Tuning
from ancinet.networks.layers import Decoder, Encoder, Unit, output_layer

WIDTH = 16  # channels inside a block


class AnciBlock(nn.Module):
    """A wide kernel that removes noise, then two small ones that restore detail, added to the input.

    It keeps the shape [sample, 16, delay, angle].
    """

    def __init__(self) -> None:
        super().__init__()
        self.wide = Unit(7, WIDTH, WIDTH)
        self.medium = Unit(5, WIDTH, WIDTH)
        self.narrow = Unit(3, WIDTH, WIDTH)

    def branch_ends(self) -> list[nn.Module]:
        return [self.medium, self.narrow]

    def forward(self, planes: Tensor) -> Tensor:
        smooth = self.wide(planes)
        return planes + self.medium(smooth) + self.narrow(smooth)


class PlainBlock(nn.Module):
    """The Anci-block's control: nine 3×3 units in three residual groups, 81 taps against its 83."""

    def __init__(self) -> None:
        super().__init__()
        self.groups = nn.ModuleList(nn.Sequential(*(Unit(3, WIDTH, WIDTH) for _ in range(3))) for _ in range(3))

    def branch_ends(self) -> list[nn.Module]:
        return [group[-1] for group in self.groups]  # type: ignore[index]

    def forward(self, planes: Tensor) -> Tensor:
        for group in self.groups:
            planes = planes + group(planes)
        return planes


Block = Callable[[], nn.Module]


def _stem() -> list[nn.Module]:
    return [Unit(7, 2, 64), Unit(1, 64, WIDTH)]


def ancinet_decoder(shape: tuple[int, int], size: int, block: Block = AnciBlock) -> Decoder:
    """The base station's half: codewords [sample, size] to planes [sample, 2, *shape]."""
    refine = nn.Sequential(Unit(1, 2, WIDTH), *(block() for _ in range(3)), *output_layer(WIDTH))
    return Decoder(refine, shape, size)


class AnciNet(Autoencoder):
    """The paper's network for channels of `shape` (delay, angle) and codewords of `size` numbers."""

    tuning = Tuning()

    def __init__(self, shape: tuple[int, int], size: int, *, block: Block = AnciBlock, denoise: bool = True) -> None:
        denoiser = None
        if denoise:
            denoiser = nn.Sequential(*_stem(), *(block() for _ in range(4)), *output_layer(WIDTH))
        features = nn.Sequential(*_stem(), block(), Unit(1, WIDTH, 2))
        encoder = Encoder(features, shape, size)
        super().__init__(encoder, ancinet_decoder(shape, size, block), denoiser)


class AnciNetWithoutDenoiser(AnciNet):
    """An ablation: the encoder takes the noisy input."""

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        super().__init__(shape, size, denoise=False)


class AnciNetWithPlainBlocks(AnciNet):
    """An ablation: 3×3 blocks of equal cost stand in for the Anci-blocks."""

    def __init__(self, shape: tuple[int, int], size: int) -> None:
        super().__init__(shape, size, block=PlainBlock)
