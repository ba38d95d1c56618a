"""A report as cells, each one beam at one delay, on a grid finer than the array and the band resolve."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft

from ancinet.core.arrays import Channels, energies
from ancinet.csi.link import Link, Panel

DELAY_OVERSAMPLING = 1.5
BEAM_OVERSAMPLING = 2.0
SHORTEST_OVERSAMPLED = 3  # elements in a line; finer beams of two elements only mix their paths
TAPER_DEPTH = 0.4  # at the band's edges. It lowers the sidelobes that carry a path's shift into other cells


class Cells(NamedTuple):
    """One report. The user's antennas and the polarisations see the same paths, so each is a look at the same cell."""

    looks: Channels  # [cell, look]; white noise is as strong here as in the report
    powers: np.ndarray  # [cell], of one look


def to_cells(report: Channels, link: Link) -> Cells:
    """From [rx, frequency, port]."""
    beams = _beams(link.panel)
    rows = link.band.subcarriers
    by_element = report.reshape(link.receivers, rows, link.panel.polarisations, -1).transpose(1, 3, 0, 2)
    tapered = by_element.reshape(rows, beams.shape[1], -1) * _taper(rows)
    over_delay = scipy.fft.ifft(tapered, _delays(rows), axis=0, norm="forward")
    looks = (beams @ over_delay).reshape(-1, tapered.shape[2])
    return Cells(looks, energies(looks[:, None]) / looks.shape[1])


def to_report(looks: Channels, link: Link) -> Channels:
    """Undo `to_cells`: [rx, frequency, port], from `looks` [cell, look]."""
    beams = _beams(link.panel)
    count, elements = beams.shape
    rows = link.band.subcarriers
    over_delay = (beams.conj().T * (elements / count)) @ looks.reshape(_delays(rows), count, -1)
    tapered = scipy.fft.fft(over_delay, axis=0, norm="forward")[:rows]
    by_element = (tapered * (1 / _taper(rows))).reshape(rows, elements, link.receivers, link.panel.polarisations)
    return by_element.transpose(2, 0, 3, 1).reshape(link.receivers, *link.shape)


def _delays(rows: int) -> int:
    return scipy.fft.next_fast_len(int(rows * DELAY_OVERSAMPLING))


@lru_cache(8)
def _taper(rows: int) -> np.ndarray:
    """[frequency, 1, 1], of unit norm."""
    taper = 1 - TAPER_DEPTH + TAPER_DEPTH * np.sin(np.pi * (np.arange(rows) + 0.5) / rows)
    return (taper / np.linalg.norm(taper)).astype(np.float32)[:, None, None]


@lru_cache(8)
def _beams(panel: Panel) -> Channels:
    """[beam, element of one polarisation], each of unit norm."""
    return np.kron(_line_beams(panel.columns), _line_beams(panel.rows)).astype(np.complex64)


def _line_beams(elements: int) -> np.ndarray:
    count = int(elements * BEAM_OVERSAMPLING) if elements >= SHORTEST_OVERSAMPLED else elements
    return np.fft.fft(np.eye(elements), count, axis=0) / math.sqrt(elements)
