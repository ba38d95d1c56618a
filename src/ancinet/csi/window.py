"""The delay rows that a model of fixed size sees of a wider band. Each report gets its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link
from ancinet.csi.transforms import dft

# A start between two rows can put the strongest path on the grid, where it has no sidelobes to lose.
STARTS_A_ROW = 4
ALIGNED_STARTS_A_ROW = 8
FLOOR_MARGIN = 1.5  # rows under this multiple of the quiet ones' power count as empty
LOYALTY = 1.5  # how many times more the usual start may miss than the best one


@dataclass(frozen=True, eq=False)
class Window:
    """Chooses among the delay rows of `band`. `worth` [row] is how much of each kept row's energy a model recovers."""

    band: Band
    worth: np.ndarray
    usual_start: int | None = None  # where one window served a whole site, whose fixed delays a model has learned
    aligns: bool = False  # whether the model has learned one shape of channel, which every report is moved onto

    @cached_property
    def rows(self) -> int:
        return len(self.worth)

    @cached_property
    def resolution(self) -> int:
        """Starts to a row. Rows that were cut from a wider band do not wrap around, so they move by whole rows."""
        if self.band.is_cut:
            return 1
        return ALIGNED_STARTS_A_ROW if self.aligns else STARTS_A_ROW

    @cached_property
    def choices(self) -> int:
        """How many starts there are: one, if the model takes all the rows as they come."""
        return self.band.subcarriers * self.resolution if self.aligns or self.band.subcarriers > self.rows else 1

    @cached_property
    def bits(self) -> int:
        """What it takes to send a start."""
        return (self.choices - 1).bit_length()

    def place(self, csi: Csi) -> np.ndarray:
        """For each report, in the order of user and time, the start that recovers the most."""
        if self.choices == 1:
            return np.zeros(len(csi) * csi.steps, np.int64)
        signal = above_floor(delay_powers(csi, self.resolution))
        missed = signal.sum(axis=1, keepdims=True) / self.resolution - self.recovered(signal)
        best = missed.argmin(axis=1)
        if self.usual_start is None:
            return best
        return np.where(missed[:, self.usual_start] <= LOYALTY * missed.min(axis=1) + 1e-3, self.usual_start, best)

    def recovered(self, powers: np.ndarray) -> np.ndarray:
        """The share of `delay_powers` that each start recovers, [report, start]."""
        comb = np.zeros(powers.shape[1])
        comb[:: self.resolution][: self.rows] = self.worth
        return np.fft.irfft(np.fft.rfft(powers) * np.fft.rfft(comb).conj(), len(comb))

    def cut(self, csi: Csi, starts: np.ndarray, rows: int) -> Channels:
        """Images [sample, row, angle] of `rows` rows, from each report's start."""
        if self.choices == 1:
            return csi.plain
        turned = _by_report(csi.values, csi.link) * self._ramps(starts)
        kept = dft(turned, -2, inverse=True)[:, :, :rows]
        return dft(kept, -1).reshape(-1, rows, csi.link.panel.ports)

    def restore(self, images: Channels, starts: np.ndarray, link: Link) -> Csi:
        """Undo `cut`, with zeros in the rows that `images` lack. Each report becomes a user."""
        if self.choices == 1:
            return Csi.of_images(images, link)
        values = _by_report(dft(dft(images, -1, inverse=True), -2, points=self.band.subcarriers), link)
        values *= self._ramps(starts).conj()
        return Csi.of_values(values, link)

    def _ramps(self, starts: np.ndarray) -> np.ndarray:
        """The phases [report, 1, frequency, 1] that advance each report by its start."""
        turns = np.outer(starts, np.arange(self.band.subcarriers)) % self.choices
        return self._roots[turns][:, None, :, None]

    @cached_property
    def _roots(self) -> np.ndarray:
        return np.exp(2j * np.pi * np.arange(self.choices) / self.choices).astype(np.complex64)


def _by_report(array: np.ndarray, link: Link) -> np.ndarray:
    return array.reshape(-1, link.receivers, *link.shape)


def delay_powers(csi: Csi, resolution: int) -> np.ndarray:
    """Each report's share of energy by delay, [report, row × resolution], on a grid `resolution` times as fine."""
    subcarriers = csi.link.band.subcarriers
    values = _by_report(csi.values, csi.link)
    norms = np.sqrt(csi.energies()).astype(np.float32).reshape(-1, 1, 1, 1)
    unit = (values.view(np.float32) / np.where(norms > 0, norms, 1)).view(np.complex64)
    # Power is the transform of the correlation over frequency, which a grid twice as fine already holds whole.
    parts = dft(unit, -2, inverse=True, points=2 * subcarriers).view(np.float32)
    twice_as_fine = 2 * np.einsum("urdp,urdp->ud", parts, parts).astype(np.float64)
    if resolution == 1:
        return twice_as_fine[:, ::2]
    return np.fft.irfft(np.fft.rfft(twice_as_fine), resolution * subcarriers) * resolution / 2


def above_floor(powers: np.ndarray) -> np.ndarray:
    """`delay_powers`, less the floor that noise lays under all rows."""
    return np.maximum(powers - FLOOR_MARGIN * np.quantile(powers, 0.25, axis=1, keepdims=True), 0)
