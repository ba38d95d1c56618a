"""The quantisers, as layers that gradients pass through."""

import numpy as np
import torch
from torch import Tensor, nn

from ancinet.bitstream.precoder_quantisers import LEVELS, from_levels
from ancinet.bitstream.quantiser import Quantiser

TINY = 1e-12


class TwoBitRounding(nn.Module):
    """A `ScalarQuantiser` on codewords [sample, size], which lets gradients through its sigmoid."""

    mean: Tensor
    gain: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("gain", torch.ones(size))

    def forward(self, codewords: Tensor) -> Tensor:
        unrounded = LEVELS * torch.sigmoid((codewords.float() - self.mean) * self.gain)
        levels = unrounded.floor().clamp(max=LEVELS - 1)
        return from_levels(unrounded + (levels - unrounded).detach(), self.mean, self.gain)


class EntropyRounding(nn.Module):
    """`quantiser` at `bits` on codewords [sample, size], with a gradient that knows what a larger codeword costs.

    At a fixed budget it gets a coarser step. If the error passed for a constant, growth would seem to drown it, and
    the codewords would grow without end. `examples` [sample, size] are codewords of training samples.
    """

    def __init__(self, quantiser: Quantiser, bits: int, examples: np.ndarray) -> None:
        super().__init__()
        self.quantiser = quantiser
        self.bits = bits
        self.mean = torch.tensor(quantiser.mean)
        _, singular_values, axes = torch.linalg.svd(torch.tensor(examples) - self.mean, full_matrices=False)
        self.axes = axes.T
        self.variances = singular_values.square() / len(examples)

    def _errors(self, codewords: Tensor) -> Tensor:
        values = codewords.nan_to_num().numpy(force=True)
        payloads = self.quantiser.pack(values, np.ones(len(values)), self.bits)
        rounded, _ = self.quantiser.unpack(payloads, self.bits)
        return torch.from_numpy(rounded - values).to(codewords)

    def forward(self, codewords: Tensor) -> Tensor:
        values = codewords.float()
        errors = self._errors(values)
        distortions = errors.square().mean(dim=1, keepdim=True)
        coordinates = (values - self.mean.to(values)) @ self.axes.to(values)
        # What the coder pays for: each coordinate over its spread, or over the error where that hides it.
        cost = (coordinates.square() / (self.variances.to(values) + distortions + TINY)).sum(dim=1, keepdim=True)
        size = (cost + TINY).sqrt()
        return (values + errors * size / size.detach()).to(codewords.dtype)
