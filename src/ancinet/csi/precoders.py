"""Precoders: for each subband, the strongest eigenvectors of the channel's covariance."""

from dataclasses import replace
from typing import Any

import numpy as np

from ancinet.core.arrays import Channels, as_channels
from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import takes
from ancinet.csi.data import Csi
from ancinet.csi.link import MAX_RANK, MAX_SUBBANDS, Band, Link, Panel
from ancinet.csi.transforms import to_antenna_frequency, widen

SUBBANDS = 13
POINTS = 4  # frequencies a subband, where the channel's own subcarriers are not known
USUAL_PANEL = Panel(8, 2, 2)


def precoding_panel(panel: Panel, default: Panel = USUAL_PANEL) -> Panel:
    """`panel` if it was declared. Otherwise `default`, if that has as many ports."""
    if panel.is_declared:
        return panel
    if panel.ports != default.ports:
        raise AncinetError(f"say how the {panel.ports} ports are arranged, with --array N1,N2,P")
    return default


def highest_rank(link: Link) -> int:
    """The most layers that data on `link` can give."""
    return min(link.receivers, link.panel.ports, MAX_RANK)


def precoder_link(link: Link, subbands: int | None = None, rank: int | None = None) -> Link:
    """The link of the precoders of data on `link`: by default 13 subbands at rank 1, or all that precoders have."""
    if rank is not None and whole_number(rank, "--rank", 1, MAX_RANK) > highest_rank(link):
        if rank > link.panel.ports:
            raise AncinetError(f"--rank {rank} needs as many ports, and the array has {link.panel.ports}")
        if link.holds_precoders:
            raise AncinetError(f"--rank {rank} needs as many layers, and these precoders have {link.receivers}")
        raise AncinetError(f"--rank {rank} needs as many antennas, and each user has {link.receivers}")
    if link.holds_precoders:
        if subbands not in (None, link.band.subcarriers):
            raise AncinetError(f"these precoders have {link.band.subcarriers} subbands, not {subbands}")
        return replace(link, receivers=rank or link.receivers)
    subbands = SUBBANDS if subbands is None else whole_number(subbands, "--subbands", 1, MAX_SUBBANDS)
    band = Band(subbands, carrier_hz=link.band.carrier_hz)
    if link.band.spacing_hz:
        band = replace(band, spacing_hz=link.band.spacing_hz * link.band.subcarriers / subbands)
    return replace(link, band=band, receivers=rank or 1, holds_precoders=True)


def _across_band(channels: Csi, subbands: int) -> np.ndarray:
    """[user, time, rx, frequency, port], at enough frequencies to fill the subbands."""
    band = channels.link.band
    if band.uncut == band.subcarriers or band.nulls:
        return channels.values
    points = subbands * max(POINTS, -(-band.subcarriers // subbands))
    response = to_antenna_frequency(widen(channels.plain, 0, points))
    return response.reshape(*channels.stored.shape[:3], points, channels.link.panel.ports)


def responses_by_subband(channels: Csi, subbands: int) -> np.ndarray:
    """[user, time, subband, rx, frequency, port]. Zeros fill up the subbands that have a frequency less."""
    response = _across_band(channels, subbands)
    users, steps, receivers, points, ports = response.shape
    if points < subbands:
        raise AncinetError(f"{points} subcarriers cannot make {subbands} subbands")
    longest = -(-points // subbands)
    rows = np.zeros((users, steps, subbands, receivers, longest, ports), np.complex64)
    for subband, part in enumerate(np.array_split(response, subbands, axis=3)):
        rows[:, :, subband, :, : part.shape[3]] = part
    return rows


def subband_responses(channels: Csi, subbands: int) -> np.ndarray:
    """The rows of H in each subband, [user, time, subband, rx × frequency, port]."""
    rows = responses_by_subband(channels, subbands)
    users, steps, _, receivers, points, ports = rows.shape
    return rows.reshape(users, steps, subbands, receivers * points, ports)


def strongest_directions(responses: np.ndarray, rank: int = 1) -> Channels:
    """The leading unit eigenvectors of HᴴH, [..., layer, port], for each H along the last two axes; zero where H is."""
    rows = responses.astype(np.complex128)
    adjoint = rows.conj().swapaxes(-1, -2)
    strongest = slice(None, -rank - 1, -1)
    if rows.shape[-2] < rows.shape[-1]:  # the smaller Gram matrix gives the same answer
        vectors = adjoint @ np.linalg.eigh(rows @ adjoint).eigenvectors[..., strongest]
    else:
        powers, vectors = np.linalg.eigh(adjoint @ rows)
        vectors = vectors[..., strongest] * (powers[..., None, strongest] > 0)
    return unit_vectors(vectors.swapaxes(-1, -2))


def unit_vectors(vectors: np.ndarray) -> Channels:
    """Normalise along the last axis, leaving zeros as they are."""
    norms = np.sqrt(np.square(np.abs(vectors), dtype=np.float64).sum(axis=-1, keepdims=True))
    return (vectors / np.where(norms > 0, norms, 1)).astype(np.complex64)


def precoders_of(csi: Csi, subbands: int | None = None, rank: int | None = None) -> Csi:
    """The precoders of channels, or the first `rank` layers of precoders. The defaults are those of `precoder_link`."""
    link = precoder_link(csi.link, subbands, rank)
    if link == csi.link:
        return csi
    if csi.link.holds_precoders:
        return Csi.of_values(np.ascontiguousarray(csi.values[:, :, :rank]), link, csi.steps)
    directions = strongest_directions(subband_responses(csi, link.band.subcarriers), link.receivers)
    return Csi.of_values(np.ascontiguousarray(directions.swapaxes(2, 3)), link, csi.steps)


@takes()
def precoders(
    channels: Any,
    receivers: int = 1,
    subbands: int | None = None,
    subcarriers: int | None = None,
    *,
    rank: int | None = None,
) -> Any:
    """Precoders [user, subband, port] of channels [sample, delay, angle]; or, of a `Csi`, as a `Csi`.

    There are 13 `subbands` by default. With a `rank` of 2 to 4 they are [user, layer, subband, port], strongest first.
    In an array, `receivers` consecutive samples are one user's antennas, and `subcarriers` lie behind the delay rows.
    """
    if isinstance(channels, Csi):
        if receivers != 1 or subcarriers is not None:
            raise AncinetError("a Csi knows its antennas and subcarriers: leave out receivers and subcarriers")
        return precoders_of(channels, subbands, rank)
    images = as_channels(channels)
    link = replace(Link.bare(images.shape[1:]), receivers=receivers)
    if len(images) % receivers:
        raise AncinetError(f"{len(images)} samples do not divide among users of {receivers} antennas")
    if subcarriers is not None:
        link = link.with_band(uncut=subcarriers).with_band(subcarriers=subcarriers)
        images = widen(images, 0, subcarriers)
    return precoders_of(Csi.of_images(images, link), subbands, rank).array
