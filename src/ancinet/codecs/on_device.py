"""What a neural codec does to one batch of tensors, around its network. Nothing here reads a value back.

Bad input makes the result NaN, so that one check of the result covers both.
"""

import torch
from torch import Tensor

from ancinet.backends.resident import Network
from ancinet.bitstream.scaling import HEADROOM, LARGEST
from ancinet.core import tensor_ops
from ancinet.csi.noise_floor import OwnFloors, beyond_noise, evident_noise_power


def _scaled(noisy: Tensor) -> tuple[Tensor, Tensor]:
    """Samples inside (−1, 1), and the scales [sample] that they were divided by."""
    peaks = tensor_ops.largest(noisy.abs())
    scales = torch.where(peaks <= LARGEST, peaks * HEADROOM, torch.nan)
    return tensor_ops.divided(noisy, scales), scales


def encode(handset: Network, noisy: Tensor) -> Tensor:
    """Complex [sample, delay, angle] to rows [sample, size + 1] of a codeword and its scale."""
    scaled, scales = _scaled(noisy)
    return torch.column_stack([handset(scaled), scales])


def decode(decoder: Network, rows: Tensor) -> Tensor:
    """Undo `encode`."""
    scales = torch.where(rows.isfinite().all(1), rows[:, -1], torch.nan)  # a tanh could hide an infinite value
    return decoder(rows[:, :-1]) * scales[:, None, None]


def denoise_blindly(denoiser: Network, noisy: Tensor, *, own_floors: OwnFloors | None) -> Tensor:
    """Remove the evident noise from complex [sample, delay, angle]. Without `own_floors`, the estimate stands."""
    scaled, scales = _scaled(noisy)
    denoised = denoiser(scaled)
    if own_floors is not None:
        residual = scaled - denoised
        denoised = denoised + beyond_noise(residual, evident_noise_power(scaled, residual, own_floors))
    return denoised * scales[:, None, None]


def denoise_by_deviation(denoiser: Network, noisy: Tensor, deviations: Tensor) -> Tensor:
    """Remove noise of `deviations` [sample], the root of its power in one entry."""
    scaled, scales = _scaled(noisy)
    powers = torch.where(scales > 0, deviations / scales, 0).square()
    return _without_known_noise(denoiser, scaled, powers.clamp_max(LARGEST)) * scales[:, None, None]


def denoise_by_share(denoiser: Network, noisy: Tensor, shares: Tensor) -> Tensor:
    """Remove noise that has `shares` [sample] of the noisy samples' energy."""
    scaled, scales = _scaled(noisy)
    powers = shares * tensor_ops.energies(scaled) / scaled[0].numel()
    return _without_known_noise(denoiser, scaled, powers) * scales[:, None, None]


def _without_known_noise(denoiser: Network, scaled: Tensor, noise_powers: Tensor) -> Tensor:
    denoised = denoiser(scaled)
    return denoised + beyond_noise(scaled - denoised, noise_powers)
