"""The eType II codebooks: their sizes, and the precoders that a report stands for.

Release 16's (TS 38.214 5.2.2.2.5) covers one interval of time, and Release 18's (5.2.2.2.10) up to eight. A unit is one
subband in one interval, with the subbands running fastest.

A layer's coefficients are a matrix. Its rows are the beams of both polarisations, and its columns are components: the
vectors over the units that `Codebook.components` gives.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from ancinet.codecs.codebooks.base import Variant
from ancinet.codecs.codebooks.layouts import MAX_SUBBANDS, orthogonal_beams
from ancinet.csi.precoders import unit_vectors


class Combination(NamedTuple):
    beams: int  # L
    tap_share: float  # p at ranks 1 and 2, of the subbands
    high_rank_tap_share: float  # p at ranks 3 and 4; 0 where they are barred
    kept_share: float  # β, of the coefficients


COMBINATIONS = {
    1: Combination(2, 1 / 4, 1 / 8, 1 / 4),
    2: Combination(2, 1 / 4, 1 / 8, 1 / 2),
    3: Combination(4, 1 / 4, 1 / 8, 1 / 4),
    4: Combination(4, 1 / 4, 1 / 8, 1 / 2),
    5: Combination(4, 1 / 4, 1 / 4, 3 / 4),
    6: Combination(4, 1 / 2, 1 / 4, 1 / 2),
    7: Combination(6, 1 / 4, 0, 1 / 2),
    8: Combination(6, 1 / 4, 0, 3 / 4),
}
DOPPLER_COMBINATIONS = {
    1: Combination(2, 1 / 8, 1 / 16, 1 / 4),
    2: Combination(2, 1 / 4, 1 / 8, 1 / 2),
    3: Combination(4, 1 / 4, 1 / 8, 1 / 4),
    4: Combination(4, 1 / 4, 1 / 4, 1 / 4),
    5: Combination(4, 1 / 4, 1 / 4, 1 / 2),
    6: Combination(4, 1 / 4, 1 / 4, 3 / 4),
    7: Combination(4, 1 / 2, 1 / 4, 1 / 2),
    8: Combination(6, 1 / 4, 0, 1 / 2),
    9: Combination(6, 1 / 4, 0, 3 / 4),
}
INTERVALS = 1, 2, 4, 8  # the values of N4
PHASES = 16
AMPLITUDES = 8  # half an octave apart
REFERENCES = 15  # amplitudes of the weaker polarisation, a quarter of an octave apart

PHASORS = np.exp(2j * np.pi * np.arange(PHASES) / PHASES).astype(np.complex64)


class Sizes(NamedTuple):
    beams: int  # L
    taps: int  # M
    shifts: int  # Q, the Doppler shifts of a layer
    kept_a_layer: int  # K0, the most coefficients that a layer reports
    kept: int  # the most that all layers report together

    @property
    def components(self) -> int:
        """The columns of a layer's coefficients: tap × shift."""
        return self.taps * self.shifts

    @property
    def places(self) -> int:
        """The coefficients of a layer, kept or not."""
        return 2 * self.beams * self.components


class Report(NamedTuple):
    """One row a sample. A layer's places are flat [polarisation × beam × component]."""

    rotation: np.ndarray  # [sample]
    beams: np.ndarray  # [sample, beam], sorted
    window: np.ndarray  # [sample]: M_initial, from 1 − 2M to 0
    taps: np.ndarray  # [sample, layer, tap], sorted, from 0
    shifts: np.ndarray  # [sample, layer, shift]: 0, and d_1 if there are several intervals
    kept: np.ndarray  # [sample, layer, place]
    strongest: np.ndarray  # [sample, layer]: a place
    reference: np.ndarray  # [sample, layer]: steps down from 1, for the polarisation without the strongest
    amplitudes: np.ndarray  # [sample, layer, place]: steps down from 1
    phases: np.ndarray  # [sample, layer, place]


@dataclass(frozen=True)
class Codebook:
    columns: int  # N1
    rows: int  # N2
    subbands: int  # N3: the precoders across the band
    rank: int
    combination: int
    precoders_a_subband: int  # R
    intervals: int = 1  # N4

    table: ClassVar[dict[int, Combination]] = COMBINATIONS

    @property
    def variant(self) -> Variant:
        return Variant(self.combination, self.precoders_a_subband - 1)

    @cached_property
    def sizes(self) -> Sizes:
        combination = self.table[self.combination]
        whole_subbands = self.subbands / self.precoders_a_subband
        taps = math.ceil(combination.tap_share * whole_subbands)
        shifts = min(self.intervals, 2)
        kept_a_layer = math.ceil(combination.kept_share * 2 * combination.beams * taps * shifts)
        if self.rank > 2:
            taps = math.ceil(combination.high_rank_tap_share * whole_subbands)
        return Sizes(combination.beams, taps, shifts, kept_a_layer, min(self.rank, 2) * kept_a_layer)

    @property
    def units(self) -> int:
        return self.intervals * self.subbands

    @property
    def has_window(self) -> bool:
        return self.subbands > MAX_SUBBANDS

    @property
    def tap_choices(self) -> int:
        """How many taps a layer chooses among, tap 0 included."""
        return 2 * self.sizes.taps if self.has_window else self.subbands

    @property
    def bases(self) -> np.ndarray:
        """The orthogonal beams of each rotation, complex [rotation, beam, port of one polarisation]."""
        return orthogonal_beams(self.columns, self.rows)

    @cached_property
    def delays(self) -> np.ndarray:
        """The DFT vector of every tap, complex [tap, subband]."""
        return _dft_vectors(self.subbands)

    @cached_property
    def dopplers(self) -> np.ndarray:
        """The DFT vector of every Doppler shift, complex [shift, interval]."""
        return _dft_vectors(self.intervals)

    def components(self, report: Report) -> np.ndarray:
        """What each layer's coefficients multiply, complex [sample, layer, component, unit]."""
        over_band = self.delays[report.taps][:, :, :, None, None, :]
        over_time = self.dopplers[report.shifts][:, :, None, :, :, None]
        return (over_band * over_time).reshape(*report.strongest.shape, self.sizes.components, self.units)

    def is_weaker(self, strongest: np.ndarray) -> np.ndarray:
        """Which places [..., place] are of the polarisation without the place `strongest` [...]."""
        half = self.sizes.places // 2
        return np.arange(2 * half) // half != strongest[..., None] // half

    def in_beams(self, report: Report) -> np.ndarray:
        """The reported precoders before they are normalised, [sample, layer, unit, polarisation × beam]."""
        references = np.where(self.is_weaker(report.strongest), report.reference[..., None], 0)
        octaves = (report.amplitudes / 2 + references / 4).astype(np.float32)
        coefficients = np.where(report.kept, np.exp2(-octaves), 0) * PHASORS[report.phases]
        matrices = coefficients.reshape(*report.strongest.shape, 2 * self.sizes.beams, self.sizes.components)
        return self.components(report).swapaxes(2, 3) @ matrices.swapaxes(2, 3)

    def precoders(self, report: Report) -> np.ndarray:
        """What `report` stands for: complex [sample, layer, unit, port], each of unit norm."""
        weights = self.in_beams(report)
        count, layers, units, _ = weights.shape
        vectors = self.bases[report.rotation[:, None], report.beams]
        ports = weights.reshape(count, layers * units * 2, self.sizes.beams) @ vectors
        return unit_vectors(ports.reshape(count, layers, units, 2 * self.columns * self.rows))


class DopplerBook(Codebook):
    table = DOPPLER_COMBINATIONS

    @property
    def variant(self) -> Variant:
        return Variant(self.combination, 2 * self.intervals + self.precoders_a_subband - 1)


def _dft_vectors(size: int) -> np.ndarray:
    steps = np.arange(size)
    return np.exp(2j * np.pi * np.outer(steps, steps) / size).astype(np.complex64)
