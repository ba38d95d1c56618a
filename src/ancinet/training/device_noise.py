"""Phases, noise and scaling, drawn on the device that holds the channels. `csi.noise` defines the kinds of noise.

Channels are complex [sample, delay, angle].
"""

import math

import torch
from torch import Tensor

from ancinet.bitstream.scaling import HEADROOM
from ancinet.csi.noise import IMPULSE_POWER, IMPULSE_RATE


class Draws:
    """Random numbers on `device`, from a generator that nothing else uses."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator("cpu" if device.type == "meta" else device)

    def uniform(self, *shape: int) -> Tensor:
        """From 0 up to, but without, 1."""
        return torch.rand(shape, device=self.device, generator=self.generator)

    def indices(self, limit: int, count: int) -> Tensor:
        """`count` whole numbers below `limit`."""
        return torch.randint(limit, (count,), device=self.device, generator=self.generator)

    def phases(self, *shape: int) -> Tensor:
        """Complex numbers of magnitude 1."""
        angles = 2 * math.pi * self.uniform(*shape)
        return torch.polar(torch.ones_like(angles), angles)

    def gaussian(self, *shape: int) -> Tensor:
        """Complex, of unit power."""
        parts = torch.randn((*shape, 2), device=self.device, generator=self.generator)
        return torch.view_as_complex(parts * math.sqrt(0.5))

    def laplacian(self, *shape: int) -> Tensor:
        """Complex, of unit power. Each part is the difference of two exponential numbers."""
        exponentials = -torch.log1p(-self.uniform(2, *shape, 2))
        return torch.view_as_complex((exponentials[0] - exponentials[1]) / 2)

    def impulsive(self, *shape: int) -> Tensor:
        """Complex, of unit power, with a few entries far stronger than the rest."""
        hit = self.uniform(*shape) < IMPULSE_RATE
        power = torch.where(hit, 1 + IMPULSE_POWER, 1.0) / (1 + IMPULSE_POWER * IMPULSE_RATE)
        return self.gaussian(*shape) * power.sqrt()


def mean_power(channels: Tensor) -> Tensor:
    """Of an entry, as [sample, 1, 1]."""
    return channels.abs().square().mean((1, 2), keepdim=True)


def corrupt(clean: Tensor, noise_shares: Tensor, kind: str, draws: Draws) -> Tensor:
    """Add noise of a `kind`, with `noise_shares` [sample, 1, 1] of each channel's energy."""
    if kind == "multiplicative":
        gain_errors = draws.gaussian(len(clean), 1, clean.shape[2])
        return clean + torch.fft.fft(torch.fft.ifft(clean) * gain_errors) * noise_shares.sqrt()
    draw = {"gaussian": draws.gaussian, "laplacian": draws.laplacian, "impulsive": draws.impulsive}[kind]
    return clean + draw(*clean.shape) * (noise_shares * mean_power(clean)).sqrt()


def scaled_planes(noisy: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
    """Both as planes [sample, 2, delay, angle], over the scale that the codec would give `noisy`."""
    scales = HEADROOM * noisy.abs().amax((1, 2)).view(-1, 1, 1, 1)
    divisors = torch.where(scales > 0, scales, 1.0)
    inputs = torch.view_as_real(noisy) / divisors
    targets = torch.view_as_real(clean) / divisors
    return inputs.permute(0, 3, 1, 2), targets.permute(0, 3, 1, 2)
