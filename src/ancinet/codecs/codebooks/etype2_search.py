"""The handset's search of the Release 16 eType II codebook at rank 1, and the precoders that its report stands for."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ancinet.csi.precoders import unit_vectors

# L beams, and the shares p of the subbands that give taps and β of the coefficients that are kept.
COMBINATIONS = {
    1: (2, 1 / 4, 1 / 4),
    2: (2, 1 / 4, 1 / 2),
    3: (4, 1 / 4, 1 / 4),
    4: (4, 1 / 4, 1 / 2),
    5: (4, 1 / 4, 3 / 4),
    6: (4, 1 / 2, 1 / 2),
    7: (6, 1 / 4, 1 / 2),
    8: (6, 1 / 4, 3 / 4),
}
OVERSAMPLING, PHASES, AMPLITUDES, REFERENCES = 4, 16, 8, 15
ALIGNMENTS = 5


class Report(NamedTuple):
    """One row a sample. Coefficients are flat [polarisation × beam × tap]."""

    rotation: np.ndarray
    beams: np.ndarray  # sorted
    taps: np.ndarray  # sorted, from 0
    kept: np.ndarray
    strongest: np.ndarray
    reference: np.ndarray  # of the polarisation without the strongest coefficient
    amplitudes: np.ndarray
    phases: np.ndarray


@dataclass(frozen=True)
class Codebook:
    columns: int  # N1
    rows: int  # N2
    subbands: int
    combination: int

    @property
    def sizes(self) -> tuple[int, int, int]:
        """L beams, M taps and K0 coefficients."""
        beams, tap_share, kept_share = COMBINATIONS[self.combination]
        taps = math.ceil(tap_share * self.subbands)
        return beams, taps, math.ceil(kept_share * 2 * beams * taps)

    @property
    def bases(self) -> np.ndarray:
        return _bases(self.columns, self.rows)

    def _delays(self, taps: np.ndarray) -> np.ndarray:
        """[..., subband, tap]"""
        return np.exp(2j * np.pi * np.arange(self.subbands)[:, None] * taps[..., None, :] / self.subbands)

    def _in_beams(self, report: Report) -> np.ndarray:
        """The reported precoders, [sample, subband, polarisation × beam]."""
        beams, taps, _ = self.sizes
        is_weaker = np.arange(2 * beams * taps) // (beams * taps) != report.strongest[:, None] // (beams * taps)
        sizes = report.kept * 2.0 ** (-report.amplitudes / 2 - is_weaker * report.reference[:, None] / 4)
        coefficients = (sizes * np.exp(2j * np.pi * report.phases / PHASES)).reshape(len(sizes), 2 * beams, taps)
        return self._delays(report.taps) @ coefficients.swapaxes(1, 2)

    def precoders(self, report: Report) -> np.ndarray:
        """[sample, subband, port]"""
        count, beams = len(report.beams), self.sizes[0]
        vectors = self.bases[report.rotation[:, None], report.beams]
        ports = self._in_beams(report).reshape(count, 2 * self.subbands, beams) @ vectors
        return unit_vectors(ports.reshape(count, self.subbands, 2 * self.columns * self.rows))

    def search(self, precoders: np.ndarray) -> Report:
        """The best report over every rotation, with the subbands' phases aligned and then realigned."""
        count, rotations, beam_count = len(precoders), len(self.bases), self.sizes[0]
        halves = unit_vectors(precoders).reshape(count, 1, 2 * self.subbands, self.columns * self.rows)
        projections = (halves @ self.bases.conj().swapaxes(1, 2)).reshape(count * rotations, *halves.shape[2:])
        beams = np.sort(np.argsort(-np.square(np.abs(projections)).sum(axis=1))[:, :beam_count])
        values = np.take_along_axis(projections, beams[:, None], axis=2).reshape(
            len(beams), self.subbands, 2 * beam_count
        )
        powers, rotation = np.square(np.abs(values)), np.tile(np.arange(rotations), count)
        anchors = values[np.arange(len(values)), :, powers.sum(axis=1).argmax(axis=1)]
        best, scores = self._align(values, np.exp(-1j * np.angle(anchors)), rotation, beams)
        # Beams that hold everything suggest a word of the codebook, whose subbands' weights can be solved for.
        for row in np.flatnonzero(powers.sum(axis=(1, 2)) > 0.9995 * self.subbands):
            weights = self._exact_weights(values[row])
            rows = np.full(len(weights), row)
            exact, exact_scores = self._align(values[rows], weights, rotation[rows], beams[rows])
            if exact_scores.max() > scores[row]:
                scores[row] = exact_scores.max()
                for field, better in zip(best, exact, strict=True):
                    field[row] = better[exact_scores.argmax()]
        winners = scores.reshape(count, rotations).argmax(axis=1) + rotations * np.arange(count)
        return Report(*(field[winners] for field in best))

    def _align(
        self, values: np.ndarray, weights: np.ndarray, rotation: np.ndarray, beams: np.ndarray
    ) -> tuple[Report, np.ndarray]:
        best, best_scores = None, np.full(len(values), -1.0)
        for _ in range(ALIGNMENTS):
            report = self._quantise(values * weights[:, :, None], rotation, beams)
            matches = np.vecdot(values, unit_vectors(self._in_beams(report)))
            scores, weights = np.square(np.abs(matches)).sum(axis=1), np.exp(1j * np.angle(matches))
            best = best or Report(*(field.copy() for field in report))
            for field, new in zip(best, report, strict=True):
                field[scores > best_scores] = new[scores > best_scores]
            best_scores = np.maximum(best_scores, scores)
        return best or report, best_scores

    def _exact_weights(self, values: np.ndarray) -> np.ndarray:
        """For each number of taps, the weights of the subbands that leave the least energy outside some such set."""
        gram, found = values.conj() @ values.T, list[np.ndarray]()
        for size in range(1, self.sizes[1] + 1):
            delays = self._delays(_tap_sets(self.subbands, size))
            outside = np.eye(self.subbands) - delays @ delays.conj().swapaxes(1, 2) / self.subbands
            losses, weights = np.linalg.eigh(gram * outside)
            found.extend(weights[np.argsort(losses[:, 0])[:3], :, 0])
        return np.array(found)

    def _quantise(self, values: np.ndarray, rotation: np.ndarray, beams: np.ndarray) -> Report:
        (beam_count, tap_count, most), samples = self.sizes, np.arange(len(values))[:, None]
        by_tap = np.fft.fft(values, axis=1)
        first = np.abs(by_tap).max(axis=2).argmax(axis=1)
        by_tap = by_tap[samples, (first[:, None] + np.arange(self.subbands)) % self.subbands]
        powers = np.square(np.abs(by_tap)).sum(axis=2)
        powers[:, 0] = np.inf
        taps = np.sort(np.argsort(-powers)[:, :tap_count])
        coefficients = by_tap[samples, taps].swapaxes(1, 2).reshape(len(values), 2 * beam_count * tap_count)
        strongest = np.abs(by_tap[:, 0]).argmax(axis=1) * tap_count
        peaks = coefficients[samples, strongest[:, None]]
        coefficients = coefficients / np.where(peaks != 0, peaks, 1)
        coefficients[samples[:, 0], strongest] = 1
        sizes = np.abs(coefficients) + 1e-12
        is_weaker = np.arange(sizes.shape[1]) // (sizes.shape[1] // 2) != strongest[:, None] // (sizes.shape[1] // 2)
        reference = np.rint(-4 * np.log2((sizes * is_weaker).max(axis=1))).clip(0, REFERENCES - 1).astype(np.int64)
        relative = sizes * 2.0 ** (is_weaker * reference[:, None] / 4)
        amplitudes = np.rint(-2 * np.log2(relative)).clip(0, AMPLITUDES - 1).astype(np.int64)
        sizes[samples[:, 0], strongest] = np.inf
        kept = (np.argsort(np.argsort(-sizes)) < most) & (relative > 2 ** (-(AMPLITUDES - 1) / 2) / 2)
        kept &= peaks != 0  # an empty bitmap stands for a blocked user
        phases = np.rint(np.angle(coefficients) * PHASES / (2 * np.pi)).astype(np.int64) % PHASES
        return Report(rotation, beams, taps, kept, strongest, reference, amplitudes, phases)


@cache
def _bases(columns: int, rows: int) -> np.ndarray:
    """The orthogonal DFT beams of each rotation, [rotation, beam, port of one polarisation]."""

    def along(size: int) -> list[np.ndarray]:
        shifts = np.arange(OVERSAMPLING if size > 1 else 1) / OVERSAMPLING
        return [
            np.exp(2j * np.pi * np.outer(np.arange(size) + shift, np.arange(size)) / size) / size**0.5
            for shift in shifts
        ]

    return np.array([np.kron(across, up) for across in along(columns) for up in along(rows)], np.complex64)


@cache
def _tap_sets(subbands: int, size: int) -> np.ndarray:
    """The sets of taps that differ by more than a cyclic shift."""
    sets = ((0, *rest) for rest in combinations(range(1, subbands), size - 1))
    return np.array(
        sorted({min(tuple(sorted((tap - shift) % subbands for tap in taps)) for shift in taps) for taps in sets})
    )
