"""Add noise to samples that lie on an accelerator."""

import numpy as np
import torch
from torch import Tensor

from ancinet.core import tensor_ops
from ancinet.core.arrays import Channels


def with_noise(clean: Tensor, unit_noise: Channels, shares: np.ndarray, is_multiplicative: bool) -> Tensor | None:
    """`clean` [sample, delay, angle] with noise of `shares` [sample] of its energy, or None if that is not finite.

    `unit_noise` has a power of 1. It is drawn on the host, so that a seed gives the same noise on every device.
    """
    clean = clean.detach()
    noise = tensor_ops.from_host(unit_noise, clean.device)
    deviations = tensor_ops.from_host(np.sqrt(shares).astype(np.float32), clean.device)
    if is_multiplicative:
        noise = torch.fft.fft(torch.fft.ifft(clean) * noise)
    else:
        peaks = tensor_ops.largest(clean.abs())
        mean_powers = tensor_ops.energies(tensor_ops.divided(clean, peaks)) / clean[0].numel()
        deviations = deviations * peaks * mean_powers.sqrt()
    noisy = clean + noise * deviations[:, None, None]
    return noisy if tensor_ops.are_finite(noisy) else None
