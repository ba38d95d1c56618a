"""A whole network: its parts, how it starts, and the rates at which it learns best."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from ancinet.networks import starts


@dataclass(frozen=True)
class Tuning:
    """A network's own values for the fast recipe, which `training.recipes.Recipe` describes."""

    adam_rate: float = 1e-3
    dense_rate: float = 1e-3
    muon_rate: float | None = 0.02
    matrix_rate: float | None = None
    batch: int = 32


# A sweep on validation data found that the small published networks learn best at twice AnciNet's rates.
DOUBLE_RATES = Tuning(adam_rate=2e-3, dense_rate=2e-3, muon_rate=0.04)


class Autoencoder(nn.Module):
    """An optional denoiser and an encoder for the handset, and a decoder for the base station.

    Planes are real [sample, 2, delay, angle], scaled into (−1, 1). The starts here suit networks that are made of
    `Unit`, `Encoder` and `Decoder`; any other overrides them. They are called without gradients.
    """

    tuning: ClassVar[Tuning | None] = None  # without it, training searches for the rate
    has_own_start = True

    def __init__(self, encoder: nn.Module, decoder: nn.Module, denoiser: nn.Module | None = None) -> None:
        super().__init__()
        self.denoiser = denoiser
        self.encoder = encoder
        self.decoder = decoder

    @property
    def handset(self) -> nn.Module:
        """The denoiser and the encoder together: planes [sample, 2, delay, angle] to codewords [sample, size]."""
        return self.encoder if self.denoiser is None else nn.Sequential(self.denoiser, self.encoder)

    def forward(self, planes: Tensor) -> Tensor:
        """Noisy planes [sample, 2, delay, angle] to the recovered ones, of the same shape."""
        if self.denoiser is not None:
            planes = self.denoiser(planes)
        return self.decoder(self.encoder(planes))

    def start_denoiser(self, noisy: Tensor) -> None:
        """Make the denoiser return its input, given some `noisy` planes."""
        if isinstance(self.denoiser, nn.Sequential):
            starts.start_as_identity(self.denoiser, noisy)

    def start_codec(self, inputs: Tensor, targets: Tensor, keep_decoder: bool) -> None:
        """Start as the KLT of the planes `targets`; `inputs` are what the encoder will see for the first few.

        With `keep_decoder` the decoder is already trained, and the encoder starts as its inverse.
        """
        starts.start_as_klt(self.encoder, self.decoder, inputs, targets, keep_decoder)

    def output_parameters(self, part: nn.Module | None) -> list[Tensor]:
        """Those of the denoiser or the decoder, `part`, that act at the scale of the output, and so learn slowly."""
        return starts.output_parameters(part)
