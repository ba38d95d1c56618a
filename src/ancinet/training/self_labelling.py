"""Training and validation pairs from noisy samples alone."""

import numpy as np

from ancinet.codecs.base import Examples
from ancinet.core.arrays import Channels, energies
from ancinet.core.streams import Stream
from ancinet.csi.noise import corrupt, estimate_noise_power

RECORRUPTION = 0.5


def _noise_like(samples: Channels, noise_energy: np.ndarray, stream: Stream, start: int) -> Channels:
    energy = energies(samples)
    cnrs = 10 * np.log10((energy + 1e-300) / (noise_energy + 1e-9 * energy + 1e-300))
    return corrupt(samples, np.maximum(cnrs, -60), "gaussian", stream, start) - samples


class Labeller:
    """Labels samples with the path codec's denoiser, which learns from noisy samples and falls back on a linear one.

    Noisy targets need no model, but they slow learning by over 2 dB at equal time. So they only validate.
    """

    def __init__(self, examples: Examples, rng: np.random.Generator) -> None:
        from ancinet.codecs.paths import PathCodec  # loads Numba

        self.denoise = PathCodec.fit_denoiser(examples, rng)

    def pairs(self, noisy: Channels, stream: Stream, start: int) -> tuple[Channels, Channels]:
        """Each label under fresh noise as strong as what was removed, and the label."""
        labels = self.denoise(noisy)
        return labels + _noise_like(labels, energies(noisy - labels), stream, start), labels


def recorrupt(noisy: Channels, stream: Stream) -> tuple[Channels, Channels, np.ndarray]:
    """Inputs and targets with independent noises (Pang et al., 2021), and the energy of each target's noise."""
    noise_energy = np.minimum(estimate_noise_power(noisy) * noisy[0].size, energies(noisy))
    extra = _noise_like(noisy, noise_energy, stream, 0)
    return noisy + RECORRUPTION * extra, noisy - extra / RECORRUPTION, noise_energy + energies(extra) / RECORRUPTION**2
