"""The Type I single-panel codebooks (TS 38.214 5.2.2.2.1 and 5.2.2.2.1a), each with an exhaustive search.

Every column is (b; φb): a beam on both polarisations, with a power of j between them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ancinet.bitstream.bit_fields import Widths
from ancinet.codecs.codebooks.base import Indices, Variant
from ancinet.codecs.codebooks.layouts import (
    beam_grid,
    beam_numbers,
    index_bits,
    orthogonal_beams,
    oversampling,
    rotation_indices,
)
from ancinet.csi.precoders import unit_vectors

Fields = dict[str, np.ndarray]  # integers [sample, field], by the names of `Book.widths`

RELEASE_19_PORTS = 48  # and more
HALF_BEAM_PORTS = 16  # from here up to Release 19's, ranks 3 and 4 split the array in two
POWERS_OF_J = np.array([1, 1j, -1, -1j], np.complex64)

# The second beam's offset from the first at ranks 3 and 4, in orthogonal beams, for each i1,3.
HIGH_RANK_OFFSETS = {
    (2, 1): [(1, 0)],
    (4, 1): [(1, 0), (2, 0), (3, 0)],
    (6, 1): [(1, 0), (2, 0), (3, 0), (4, 0)],
    (2, 2): [(1, 0), (0, 1), (1, 1)],
}
USUAL_HIGH_RANK_OFFSETS = [(1, 0), (0, 1), (1, 1), (2, 0)]
SECOND_POLARISATION_SIGNS = {1: [1], 2: [1, -1], 3: [1, 1, -1], 4: [1, 1, -1, -1]}


class Match(NamedTuple):
    """How a layer suits each beam: its SGCS with (b; φb), summed over subbands, is power + Σ Re(cross · conj(φ))."""

    power: np.ndarray  # [sample, layer, beam]
    cross: np.ndarray  # [sample, layer, beam, group of subbands that share a phase]


@dataclass(frozen=True)
class Book(ABC):
    columns: int  # N1
    rows: int  # N2
    subbands: int
    rank: int
    is_wideband: bool

    @property
    @abstractmethod
    def variant(self) -> Variant:
        """The mode, 0 for A or 1 for B, and whether it is wideband."""

    @property
    @abstractmethod
    def widths(self) -> Widths:
        """The fields of a report (TS 38.212 Tables 6.3.1.1.2-1, -1A and -1B)."""

    @abstractmethod
    def search(self, precoders: np.ndarray) -> Fields:
        """The report of the best mean SGCS for `precoders`, complex [sample, layer, subband, port]."""

    @abstractmethod
    def precoders(self, fields: Fields) -> np.ndarray:
        """What `fields` stand for: complex [sample, layer, subband, port], each of unit norm."""

    @abstractmethod
    def indices(self, fields: Fields) -> Indices:
        """`fields` as the standard's indices."""

    @property
    def groups(self) -> int:
        """How many phases are sent across the band."""
        return 1 if self.is_wideband else self.subbands

    def _match(self, precoders: np.ndarray, beams: np.ndarray) -> Match:
        """With unit `beams` [beam, port of one polarisation]."""
        first, second = (beams.conj() @ half.swapaxes(2, 3) for half in np.split(unit_vectors(precoders), 2, axis=3))
        power = (np.vecdot(first, first) + np.vecdot(second, second)).real / 2
        cross = first.conj() * second
        return Match(power, cross.sum(axis=3, keepdims=True) if self.is_wideband else cross)

    def _columns(self, beams: np.ndarray, phasors: np.ndarray) -> np.ndarray:
        """(b; φb) for unit `beams` [sample, layer, port of one polarisation] and `phasors` [sample, layer, group]."""
        first = np.repeat(beams[:, :, None], self.subbands, axis=2)
        return unit_vectors(np.concatenate([first, first * phasors[..., None]], axis=3))


def _phase_gains(cross: np.ndarray, phases: int) -> np.ndarray:
    """What each of the first `phases` powers of j gains from `cross` [...], as [phase, ...]."""
    return np.stack([cross.real, cross.imag, -cross.real, -cross.imag][:phases])


class Words(NamedTuple):
    beams: np.ndarray  # complex [beam, port of one polarisation]
    choices: np.ndarray  # [i1,1, i1,2, i1,3, layer]: which beam each layer takes


class SharedPhaseBook(Book):
    """Mode 1 up to 32 ports, and Release 19's mode A: one choice gives all layers' beams, and they share a phase."""

    @property
    def variant(self) -> Variant:
        return Variant(0, int(self.is_wideband))

    @property
    def widths(self) -> Widths:
        beam_widths = [index_bits(size) for size in self._words.choices.shape[:3]]
        return {"beams": beam_widths, "phases": [index_bits(self._phases)] * self.groups}

    def search(self, precoders: np.ndarray) -> Fields:
        beams, choices = self._words
        match = self._match(precoders, beams)
        by_layer = list(enumerate(choices.reshape(-1, self.rank).T))
        power = np.sum([match.power[:, layer, beam] for layer, beam in by_layer], axis=0)
        cross = np.sum([self._signs[layer] * match.cross[:, layer, beam] for layer, beam in by_layer], axis=0)
        gains = _phase_gains(cross, self._phases)  # [phase, sample, word, group]
        best = (power + gains.max(axis=0).sum(axis=2)).argmax(axis=1)
        phases = gains[:, np.arange(len(best)), best].argmax(axis=0)
        return {"beams": np.column_stack(np.unravel_index(best, choices.shape[:3])), "phases": phases}

    def precoders(self, fields: Fields) -> np.ndarray:
        beams, choices = self._words
        chosen = choices[tuple(self._beam_indices(fields))]
        return self._columns(beams[chosen], self._signs[:, None] * POWERS_OF_J[fields["phases"][:, None]])

    def indices(self, fields: Fields) -> Indices:
        if self.columns == 1:  # two ports have a table with one index
            return {"i2": fields["phases"]}
        across, up, offset = self._beam_indices(fields)
        indices = {"i1,1": across, "i1,2": up}
        if self.rank > 1:
            indices["i1,3"] = offset
        return indices | {"i2": fields["phases"]}

    def _beam_indices(self, fields: Fields) -> np.ndarray:
        """i1,1, i1,2 and i1,3, as [3, sample]. A field may hold more values than are in use."""
        return (fields["beams"] % self._words.choices.shape[:3]).T

    @property
    def _phases(self) -> int:
        return 4 if self.rank == 1 else 2

    @property
    def _signs(self) -> np.ndarray:
        return np.array(SECOND_POLARISATION_SIGNS[self.rank], np.float32)

    @property
    def _ports(self) -> int:
        return 2 * self.columns * self.rows

    @cached_property
    def _words(self) -> Words:
        if self.rank > 2 and HALF_BEAM_PORTS <= self._ports < RELEASE_19_PORTS:
            return self._half_beam_words()
        grid = beam_grid(self.columns, self.rows)
        numbers = np.arange(grid.shape[0] * grid.shape[1]).reshape(grid.shape[:2])
        shifts = np.multiply(self._offsets(), [oversampling(self.columns), oversampling(self.rows)])
        second = np.stack([np.roll(numbers, -shift, axis=(0, 1)) for shift in shifts], axis=2)
        first = np.broadcast_to(numbers[..., None], second.shape)
        return Words(grid.reshape(numbers.size, -1), self._in_turn(first, second))

    def _half_beam_words(self) -> Words:
        """Layers take (h; θh) and (h; −θh) in turn, where θ is an eighth of a turn times i1,3."""
        half_size = self.columns * self.rows // 2
        halves = beam_grid(self.columns, self.rows)[::2, :, None, :half_size]
        turned = halves * np.exp(1j * np.pi * np.arange(8) / 4)[:, None]
        beams = np.concatenate([np.broadcast_to(halves, turned.shape), turned], axis=3).astype(np.complex64)
        numbers = np.arange(beams[..., 0].size).reshape(beams.shape[:3])
        return Words(beams.reshape(numbers.size, -1), self._in_turn(numbers[..., :4], numbers[..., 4:]))

    def _in_turn(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.stack([first, second, first, second][: self.rank], axis=3)

    def _offsets(self) -> list[tuple[int, int]]:
        """The second beam's offset from the first, in orthogonal beams, for each i1,3."""
        if self.rank == 1 or self._ports == 2:
            return [(0, 0)]
        if self.rank > 2:
            return HIGH_RANK_OFFSETS.get((self.columns, self.rows), USUAL_HIGH_RANK_OFFSETS)
        if self.rows == 1:
            return [(step, 0) for step in range(min(self.columns, 4))]
        if self.columns == self.rows and self._ports < RELEASE_19_PORTS:
            return [(0, 0), (1, 0), (0, 1), (1, 1)]
        return [(0, 0), (1, 0), (0, 1), (2, 0)]


class FreeBeamBook(Book):
    """Release 19's mode B: the layers share a rotation, and each has its own beam and phases."""

    @property
    def variant(self) -> Variant:
        return Variant(1, int(self.is_wideband))

    @property
    def widths(self) -> Widths:
        rotations, beams, _ = self._bases.shape
        return {
            "rotation": [index_bits(rotations)],
            "beams": [index_bits(beams)] * self.rank,
            "phases": [index_bits(len(POWERS_OF_J))] * (self.rank * self.groups),
        }

    def search(self, precoders: np.ndarray) -> Fields:
        rotations, size, ports = self._bases.shape
        samples = np.arange(len(precoders))
        match = self._match(precoders, self._bases.reshape(-1, ports))
        gains = _phase_gains(match.cross, len(POWERS_OF_J))  # [phase, sample, layer, beam, group]
        scores = (match.power + gains.max(axis=0).sum(axis=3)).reshape(len(samples), self.rank, rotations, size)
        rotation = scores.max(axis=3).sum(axis=1).argmax(axis=1)
        beams = scores[samples, :, rotation].argmax(axis=2)
        chosen = rotation[:, None] * size + beams
        phases = gains[:, samples[:, None], np.arange(self.rank), chosen].argmax(axis=0)
        return {"rotation": rotation, "beams": beams, "phases": phases}

    def precoders(self, fields: Fields) -> np.ndarray:
        return self._columns(self._bases[fields["rotation"], self._beams(fields)], POWERS_OF_J[self._phases(fields)])

    def indices(self, fields: Fields) -> Indices:
        numbers = beam_numbers(self._beams(fields), self.columns, self.rows)
        return {
            "i1,1": rotation_indices(fields["rotation"][:, 0], self.rows),
            "i1,2": self.columns * self.rows - 1 - numbers,
            "i2": self._phases(fields),
        }

    @property
    def _bases(self) -> np.ndarray:
        return orthogonal_beams(self.columns, self.rows)

    def _beams(self, fields: Fields) -> np.ndarray:
        """[sample, layer]. A field may hold more values than are in use."""
        return fields["beams"] % (self.columns * self.rows)

    def _phases(self, fields: Fields) -> np.ndarray:
        return fields["phases"].reshape(-1, self.rank, self.groups)
