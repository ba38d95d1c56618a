"""CsiNet-LSTM (Wang, Wen, Jin and Li, 2019), with a residual connection around its LSTM."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ancinet.networks.csinet import CsiNet
from ancinet.networks.layers import Decoder

LAYERS = 3
LARGEST_FALL = 4.0  # of the peak since the first frame, beyond which that frame's codeword is not scaled up

Cells = tuple[Tensor, Tensor]  # an LSTM's hidden and cell states, each [layer, sample, width]


class Sizes(NamedTuple):
    group: int  # frames
    first: int  # numbers in the codeword of a group's first frame
    later: int  # and in that of each later one
    width: int  # of the LSTM


class Encoders(nn.Module):
    """The handset's: for a group's first frame, and for the later ones."""

    def __init__(self, first: nn.Module, later: nn.Module) -> None:
        super().__init__()
        self.first = first
        self.later = later


class Decoders(nn.Module):
    """The base station's. `later` takes the first frame's codeword and a later one, as `joined` gives them."""

    def __init__(self, first: nn.Module, later: nn.Module) -> None:
        super().__init__()
        self.first = first
        self.later = later


class Recurrence(nn.Module):
    """Stacked LSTM layers, whose read-out corrects each decoded frame. The correction starts at zero."""

    def __init__(self, shape: tuple[int, int], width: int) -> None:
        super().__init__()
        reals = 2 * math.prod(shape)
        self.lstm = nn.LSTM(reals, width, LAYERS, batch_first=True)
        self.read_out = nn.Linear(width, reals, bias=False)
        nn.init.zeros_(self.read_out.weight)

    def forward(self, frames: Tensor, cells: Cells | None = None) -> tuple[Tensor, Cells]:
        """Correct `frames` [sample, time, 2, delay, angle], going on from `cells`."""
        hidden, last_cells = self.lstm(frames.flatten(2), cells)
        return frames + self.read_out(hidden).reshape(frames.shape), last_cells

    @property
    def multiply_adds(self) -> int:
        """Of a frame, which meets each weight of each matrix once."""
        return sum(weight.numel() for weight in self.parameters() if weight.ndim == 2)


class CsiNetLstm(nn.Module):
    """The parts of CsiNet-LSTM for frames of `shape` (delay, angle), perhaps behind a `denoiser`."""

    def __init__(self, shape: tuple[int, int], sizes: Sizes, denoiser: nn.Module | None = None) -> None:
        super().__init__()
        self.shape = shape
        self.sizes = sizes
        first = CsiNet(shape, sizes.first)
        later = CsiNet(shape, sizes.later)
        assert isinstance(later.decoder, Decoder)
        self.denoiser = denoiser
        self.encoder = Encoders(first.encoder, later.encoder)
        self.decoder = Decoders(first.decoder, Decoder(later.decoder.refine, shape, sizes.first + sizes.later))
        self.recurrence = Recurrence(shape, sizes.width)


def joined(first: Tensor, first_scales: Tensor, later: Tensor, later_scales: Tensor) -> Tensor:
    """The codewords [..., size] of a first frame and a later one, end to end, both at the later one's scale [...]."""
    falls = first_scales / torch.where(later_scales > 0, later_scales, torch.inf)
    return torch.cat([first * falls.clamp(max=LARGEST_FALL)[..., None], later], dim=-1)
