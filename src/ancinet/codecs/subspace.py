"""The principal components of a set of channels, and the Wiener filter on them."""

import numpy as np

from ancinet.bitstream import scaling
from ancinet.core.arrays import Channels, energies
from ancinet.csi.noise import estimate_noise_power
from ancinet.sources.images import ImagePairs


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
        noise = min(estimate_noise_power(unit[:1024]).mean(), outside)
        shares = (shares - noise) / max(1 - noise * rows.shape[1], 0.01)
    return np.ascontiguousarray(components, np.complex64), np.maximum(shares, 1e-9).astype(np.float32)


def wiener_coefficients(noisy: Channels, components: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each sample's filtered coordinates. Its noise power is estimated from itself alone."""
    entries = components.shape[1]
    energy = energies(noisy)
    coefficients = noisy.reshape(len(noisy), entries) @ components.conj().T
    noise = estimate_noise_power(noisy)
    if len(components) < entries:  # both estimates err upwards
        outside = np.maximum(energy - np.square(np.abs(coefficients)).sum(axis=1), 0)
        noise = np.minimum(noise, outside / (entries - len(components)))
    else:
        noise = np.minimum(noise, np.square(np.abs(coefficients[:, -max(entries // 4, 1) :])).mean(axis=1))
    signal = np.maximum(energy - noise * entries, 0.05 * energy)[:, None] * shares
    return coefficients * (signal / (signal + noise[:, None] + 1e-30)).astype(np.float32)
