"""The precoder task's samples: for each subband, the strongest eigenvector of the channel's covariance."""

from typing import Any

import numpy as np

from ancinet.core.arrays import Channels, as_channels, chunk_rows
from ancinet.core.errors import AncinetError
from ancinet.core.threads import spans
from ancinet.csi.transforms import to_antenna_frequency, widen
from ancinet.sources.base import Source

SUBBANDS = 13
POINTS = 4  # frequencies a subband, where the channel's own subcarriers are not known

Array = tuple[int, int, int]  # N1, N2 and polarisations


def antenna_array(array: Any, ports: int) -> Array:
    """The array that `--array` names, or the usual one for 32 ports."""
    if array is None and ports != 32:
        raise AncinetError(f"say how the {ports} ports are arranged, with --array N1,N2,P")
    sizes = (8, 2, 2) if array is None else tuple(array)
    if len(sizes) != 3 or min(sizes) < 1 or sizes[2] > 2 or sizes[0] * sizes[1] * sizes[2] != ports:
        raise AncinetError(f"--array must be N1,N2,P with 1 or 2 polarisations and {ports} ports in all, got {array}")
    return int(sizes[0]), int(sizes[1]), int(sizes[2])


def subband_responses(channels: Channels, receivers: int, subbands: int, subcarriers: int | None = None) -> np.ndarray:
    """The rows of H in each subband, [user, subband, row, port], from `receivers` consecutive samples a user."""
    if len(channels) % receivers:
        raise AncinetError(f"{len(channels)} samples do not divide among users of {receivers} antennas")
    points = subcarriers or subbands * max(POINTS, -(-channels.shape[1] // subbands))
    if points < subbands:
        raise AncinetError(f"{points} subcarriers cannot make {subbands} subbands")
    response = to_antenna_frequency(widen(channels, 0, points))
    bands = np.array_split(response.reshape(-1, receivers, points, channels.shape[2]), subbands, axis=2)
    longest = bands[0].shape[2]
    bands = [np.pad(band, ((0, 0), (0, 0), (0, longest - band.shape[2]), (0, 0))) for band in bands]
    return np.stack(bands, axis=1).reshape(-1, subbands, receivers * longest, channels.shape[2])


def strongest_directions(responses: np.ndarray) -> Channels:
    """The leading unit eigenvector of HᴴH for each H along the last two axes; zero where H is."""
    rows = responses.astype(np.complex128)
    adjoint = rows.conj().swapaxes(-1, -2)
    if rows.shape[-2] < rows.shape[-1]:  # the smaller Gram matrix gives the same answer
        return unit_vectors((adjoint @ np.linalg.eigh(rows @ adjoint)[1][..., -1:])[..., 0])
    values, vectors = np.linalg.eigh(adjoint @ rows)
    return (vectors[..., -1] * (values[..., -1:] > 0)).astype(np.complex64)


def unit_vectors(vectors: np.ndarray) -> Channels:
    """Normalise along the last axis, leaving zeros as they are."""
    norms = np.sqrt(np.square(np.abs(vectors), dtype=np.float64).sum(axis=-1, keepdims=True))
    return (vectors / np.where(norms > 0, norms, 1)).astype(np.complex64)


def precoders(channels: Any, receivers: int = 1, subbands: int = SUBBANDS, subcarriers: int | None = None) -> Channels:
    """Precoders [user, subband, port] of channels [sample, delay, angle], `receivers` consecutive samples a user."""
    return strongest_directions(subband_responses(as_channels(channels), receivers, subbands, subcarriers))


class PrecoderSource(Source):
    """The precoders of a source of channels."""

    holds_precoders = True

    def __init__(self, channels: Source, subbands: int) -> None:
        self.channels, self.name = channels, channels.name
        self.shape, self.count = (subbands, channels.shape[1]), len(channels) // channels.receivers

    def read(self, start: int, stop: int) -> Channels:
        source, receivers = self.channels, self.channels.receivers
        pieces = spans(stop - start, max(1, chunk_rows(source.shape) // receivers))
        chunks = (source.read((start + span.start) * receivers, (start + span.stop) * receivers) for span in pieces)
        return np.concatenate([precoders(chunk, receivers, self.shape[0], source.subcarriers) for chunk in chunks])


def as_precoders(source: Source, subbands: int = SUBBANDS) -> Source:
    return source if source.holds_precoders else PrecoderSource(source, subbands)
