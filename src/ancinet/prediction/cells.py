"""A report as cells, each one beam at one delay, on a grid finer than the array and the band resolve."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft

from ancinet.core.arrays import Channels, energies
from ancinet.csi.link import Link, Panel

OVERSAMPLING = 2
ROWS_OVER = 2


class Cells(NamedTuple):
    """One report. The user's antennas and the polarisations see the same paths, so each is a look at the same cell."""

    looks: Channels  # [cell, look]; white noise is as strong here as in the report
    powers: np.ndarray  # [cell], of one look


def to_cells(report: Channels, link: Link) -> Cells:
    """From [rx, frequency, port]."""
    beams = _beams(link.panel)
    rows = link.band.subcarriers
    by_element = report.reshape(link.receivers, rows, link.panel.polarisations, -1).transpose(1, 3, 0, 2)
    by_element = by_element.reshape(rows, beams.shape[1], -1) * np.float32(rows**-0.5)
    over_delay = scipy.fft.ifft(by_element, _points(rows), axis=0, norm="forward")
    looks = (beams @ over_delay).reshape(-1, by_element.shape[2])
    return Cells(looks, energies(looks[:, None]) / looks.shape[1])


def to_report(looks: Channels, link: Link) -> Channels:
    """The report [rx, frequency, port] whose cells are nearest to `looks` [cell, look]."""
    beams = _beams(link.panel)
    rows = link.band.subcarriers
    over_delay = beams.conj().T @ looks.reshape(_points(rows), len(beams), -1)
    by_element = scipy.fft.fft(over_delay, axis=0, norm="forward")[:rows]
    by_element *= np.float32(rows**0.5 * beams.shape[1] / len(beams))
    by_element = by_element.reshape(rows, -1, link.receivers, link.panel.polarisations)
    return by_element.transpose(2, 0, 3, 1).reshape(link.receivers, *link.shape)


def _points(size: int) -> int:
    return size * OVERSAMPLING if size > 1 else 1


@lru_cache(8)
def _beams(panel: Panel) -> Channels:
    """[beam, element of one polarisation], each of unit norm."""

    def along(size: int, p: int) -> np.ndarray:
        return np.fft.fft(np.eye(size), p, axis=0) / size**0.5

    return np.kron(along(panel.columns, _points(panel.columns)), along(panel.rows, panel.rows*ROWS_OVER if panel.rows>1 else 1)).astype(np.complex64)
