"""Take out of a layer's precoders what a network should not have to learn. Nothing here is trained.

The arithmetic is real, because ONNX has no complex numbers.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

OVERSAMPLING = 4  # beams for each column of the array, roughly
POWER_ITERATIONS = 2
TINY = 1e-30


class Parts(NamedTuple):
    """Complex numbers."""

    real: Tensor
    imag: Tensor

    def times(self, other: "Parts") -> "Parts":
        real = self.real * other.real - self.imag * other.imag
        imag = self.real * other.imag + self.imag * other.real
        return Parts(real, imag)

    def conjugate(self) -> "Parts":
        return Parts(self.real, -self.imag)

    def summed(self, axis: int) -> "Parts":
        return Parts(self.real.sum(axis, keepdim=True), self.imag.sum(axis, keepdim=True))

    def phases(self) -> "Parts":
        """At a magnitude of 1. A zero becomes 1."""
        real = self.real + math.sqrt(TINY)
        magnitudes = (real.square() + self.imag.square()).clamp(min=TINY).sqrt()
        return Parts(real / magnitudes, self.imag / magnitudes)

    def planes(self) -> Tensor:
        return torch.stack([self.real, self.imag], dim=1)


def unit_subbands(planes: Tensor) -> Tensor:
    """Planes [sample, 2, subband, port] with each subband at unit norm. Zeros stay zeros."""
    planes = planes / planes.abs().amax(dim=(1, 3), keepdim=True).clamp(min=1e-37)  # squares of tiny gains underflow
    return planes / planes.square().sum(dim=(1, 3), keepdim=True).clamp(min=TINY).sqrt()


def in_phase_with(planes: Tensor, reference: Tensor) -> Tensor:
    """`planes` [sample, 2, subband, port], with each subband at the phase that brings it nearest to `reference`."""
    precoders = Parts(*planes.unbind(1))
    overlaps = Parts(*reference.unbind(1)).times(precoders.conjugate()).summed(2)
    return precoders.times(overlaps.phases()).planes()


class Orientation(nn.Module):
    """Steers the strongest azimuth beam to broadside, puts its stronger polarisation first, and fixes the phases.

    A code of `bits` bits names that beam and polarisation, and code 0 a layer of zeros. Phases need no undoing.
    Precoders are planes [sample, 2, subband, port], on an array of `columns`, `rows` and `polarisations`.
    """

    steering: Tensor  # [code, 2, port]
    is_swapped: Tensor  # [code]
    beam_forms: Tensor  # [(2 × column)², beam]: a beam's power is linear in the covariance of the columns

    def __init__(self, columns: int, rows: int, polarisations: int) -> None:
        super().__init__()
        self.sizes = polarisations, columns, rows
        self.bits = (OVERSAMPLING * columns * polarisations - 1).bit_length()
        beams = (2**self.bits - 1) // polarisations
        angles = -2 * math.pi * torch.outer(torch.arange(beams) / beams, torch.arange(columns))  # [beam, column]

        by_port = angles.repeat_interleave(rows, dim=1).repeat(1, polarisations)
        by_code = torch.stack([by_port.cos(), by_port.sin()], dim=1).repeat_interleave(polarisations, dim=0)
        steering = torch.zeros(2**self.bits, *by_code.shape[1:])
        steering[1 : len(by_code) + 1] = by_code
        self.register_buffer("steering", steering)
        self.register_buffer("is_swapped", (torch.arange(2**self.bits) - 1) % polarisations == 1)

        to_real = torch.cat([angles.cos(), -angles.sin()], dim=1)
        to_imag = torch.cat([angles.sin(), angles.cos()], dim=1)
        forms = to_real[:, :, None] * to_real[:, None] + to_imag[:, :, None] * to_imag[:, None]
        self.register_buffer("beam_forms", forms.flatten(1).T.contiguous())

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Precoders of any norms and phases as a network sees them, and their codes, int64 [sample]."""
        planes = unit_subbands(planes)
        codes = self._strongest(planes)
        return self._with_fixed_phases(self.steered(planes, codes)), codes

    def steered(self, planes: Tensor, codes: Tensor) -> Tensor:
        """`planes` in the orientation that `codes` [sample] name."""
        return self._swapped(Parts(*planes.unbind(1)).times(self._turns(codes)).planes(), codes)

    def restored(self, planes: Tensor, codes: Tensor) -> Tensor:
        """Undo `steered`, and give each subband unit norm."""
        precoders = Parts(*self._swapped(planes, codes).unbind(1))
        return unit_subbands(precoders.times(self._turns(codes).conjugate()).planes())

    def multiply_adds(self, subbands: int) -> tuple[int, int]:
        """Of `forward`, then of `restored`, for one layer."""
        polarisations, columns, _ = self.sizes
        entries = subbands * math.prod(self.sizes)
        complex_product = 4 * entries
        normalising = 4 * entries
        search = 4 * columns * entries + polarisations * self.beam_forms.numel()
        return normalising + search + (2 + 2 * POWER_ITERATIONS) * complex_product, normalising + complex_product

    def _turns(self, codes: Tensor) -> Parts:
        return Parts(*self.steering[codes].unsqueeze(2).unbind(1))

    def _swapped(self, planes: Tensor, codes: Tensor) -> Tensor:
        other_first = planes.roll(planes.shape[3] // 2, dims=3)
        return torch.where(self.is_swapped[codes].view(-1, 1, 1, 1), other_first, planes)

    def _strongest(self, planes: Tensor) -> Tensor:
        # To [sample, polarisation, part × column, subband × row].
        snapshots = planes.unflatten(3, self.sizes).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        powers = (snapshots @ snapshots.mT).flatten(2) @ self.beam_forms  # [sample, polarisation, beam]
        strongest_powers, beams = powers.sum(dim=1).max(dim=1)
        of_beam = powers.gather(2, beams.view(-1, 1, 1).expand(-1, self.sizes[0], 1))
        codes = 1 + beams * self.sizes[0] + of_beam.argmax(dim=1).flatten()
        return torch.where(strongest_powers > 0, codes, 0)

    def _with_fixed_phases(self, planes: Tensor) -> Tensor:
        """Each subband in phase with the wideband eigenvector, which is iterated from the broadside beam."""
        _, columns, rows = self.sizes
        precoders = Parts(*planes.unbind(1))
        first_row = planes[..., : columns * rows : rows]  # of the first polarisation
        overlaps = Parts(*first_row.unbind(1)).summed(2)
        for _ in range(POWER_ITERATIONS):
            wideband = precoders.times(overlaps.conjugate()).summed(1)
            overlaps = precoders.times(wideband.conjugate()).summed(2)
        return precoders.times(overlaps.conjugate().phases()).planes()
