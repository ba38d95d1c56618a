"""Training and validation pairs from noisy samples alone."""

import numpy as np

from ancinet.core.arrays import Channels, energies
from ancinet.core.streams import Stream
from ancinet.csi.data import as_csi
from ancinet.csi.noise import corrupt
from ancinet.csi.noise_floor import estimate_noise_power
from ancinet.sources.images import ImagePairs

RECORRUPTION = 0.5


def _noise_like(samples: Channels, noise_energy: np.ndarray, stream: Stream, start: int) -> Channels:
    energy = energies(samples)
    cnrs = 10 * np.log10((energy + 1e-300) / (noise_energy + 1e-9 * energy + 1e-300))
    return corrupt(as_csi(samples), np.maximum(cnrs, -60), "gaussian", stream, start).plain - samples


class Labeller:
    """Labels samples with the path codec's denoiser, which learns from noisy samples and falls back on a linear one.

    Noisy targets need no model, but they slow learning by over 2 dB at equal time. So they only validate.
    """

    def __init__(self, examples: ImagePairs, rng: np.random.Generator) -> None:
        from ancinet.codecs.path_training import fit_denoiser  # loads Numba

        self.denoise = fit_denoiser(examples, rng)

    def pairs(self, noisy: Channels, stream: Stream, start: int) -> ImagePairs:
        """Each label under fresh noise as strong as what was removed, and the label."""
        labels = self.denoise(noisy)
        return ImagePairs(labels + _noise_like(labels, energies(noisy - labels), stream, start), labels)


def recorrupt(noisy: Channels, stream: Stream) -> ImagePairs:
    """Inputs and targets with independent noises (Pang et al., 2021).

    The loss on them ranks models as the NMSE would, but it lies above that by the targets' noise, which is not known
    well enough to be taken off.
    """
    noise_energy = np.minimum(estimate_noise_power(noisy) * noisy[0].size, energies(noisy))
    extra = _noise_like(noisy, noise_energy, stream, 0)
    return ImagePairs(noisy + RECORRUPTION * extra, noisy - extra / RECORRUPTION)
