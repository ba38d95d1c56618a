"""The principal components of a set of channels, and the Wiener filter on them."""

import numpy as np

from ancinet.bitstream import scaling
from ancinet.core.arrays import Channels, energies
from ancinet.csi.noise_floor import OwnFloors, beyond_own_floor, estimate_noise_power, evident_noise_power
from ancinet.sources.images import ImagePairs

FEW_COMPONENTS = 8  # times fewer than the entries
EMPTY = 0.02  # directions with under this share of the mean power hold no channel to speak of


def principal_components(examples: ImagePairs, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows [count, entry], strongest first, and the mean share of a sample's energy along each."""
    channels = examples.best
    unit = scaling.divide(channels, np.sqrt(energies(channels)))
    rows = unit.reshape(len(unit), -1)
    # Subspace iteration costs time in proportion to the entries, where a full decomposition takes their cube.
    basis = rng.standard_normal((rows.shape[1], min(count + 32, rows.shape[1]))).astype(np.complex64)
    for _ in range(3):
        basis = np.linalg.qr((np.conj(rows @ basis).T @ rows).conj().T)[0]
    projected = rows @ basis
    shares, axes = np.linalg.eigh((projected.conj().T @ projected).astype(np.complex128) / len(rows))
    shares = shares[::-1][:count]
    components = (basis @ axes[:, ::-1][:, :count]).conj().T
    if examples.clean is None:
        outside = (1 - shares.sum()) / (rows.shape[1] - count) if count < rows.shape[1] else shares[-1]
        noise = min(evident_noise_power(unit[:1024]).mean(), outside)
        shares = (shares - noise) / max(1 - noise * rows.shape[1], 0.01)
    return np.ascontiguousarray(components, np.complex64), np.maximum(shares, 1e-9).astype(np.float32)


def subspace_noise_power(noisy: Channels, coefficients: np.ndarray, shares: np.ndarray, own: OwnFloors) -> np.ndarray:
    """The power of noise in an entry of each sample, from itself and its `coefficients` on the components.

    It is 0 where nothing tells.
    """
    entries = noisy.shape[1] * noisy.shape[2]
    components = coefficients.shape[1]
    energy = energies(noisy)
    powers = np.square(np.abs(coefficients), dtype=np.float64)
    if FEW_COMPONENTS * components <= entries:
        # So much lies outside that a channel which is taken for noise would be lost in any case.
        outside = np.maximum(energy - powers.sum(axis=1), 0) / (entries - components)
        own_share = min(own.channel, max(1 - float(shares.sum()), 0))
        return beyond_own_floor(noisy, np.minimum(estimate_noise_power(noisy), outside), own_share)
    # The last quarter of the directions, with those that are not kept, hold the least of the channel.
    strong = min(components, entries - max(entries // 4, 1))
    weakest = np.maximum(energy - powers[:, :strong].sum(axis=1), 0) / (entries - strong)
    floors = evident_noise_power(noisy, own=own)
    # Or training has seen those directions empty, and they are nearly so here.
    own_share = 2 * max(1 - float(shares[:strong].sum()), 0) * entries / (entries - strong)
    in_empty = beyond_own_floor(noisy, weakest, own_share) * (weakest * entries < EMPTY * energy)
    return np.where(floors > 0, np.minimum(floors, weakest), in_empty)


def wiener_gains(noisy: Channels, shares: np.ndarray, noise_powers: np.ndarray) -> np.ndarray:
    """[sample, component], for components that hold these `shares` of a channel's energy."""
    energy = energies(noisy)
    entries = noisy.shape[1] * noisy.shape[2]
    signal = np.maximum(energy - noise_powers * entries, 0.05 * energy)[:, None] * shares
    return (signal / (signal + noise_powers[:, None] + 1e-30)).astype(np.float32)
