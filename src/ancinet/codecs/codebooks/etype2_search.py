"""The handset's search of the Release 16 eType II codebook at rank 1, and the precoders that its report stands for."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ancinet.csi.precoders import unit_vectors


class Combination(NamedTuple):
    beams: int  # L
    tap_share: float  # p, of the subbands
    kept_share: float  # β, of the coefficients


COMBINATIONS = {
    1: Combination(2, 1 / 4, 1 / 4),
    2: Combination(2, 1 / 4, 1 / 2),
    3: Combination(4, 1 / 4, 1 / 4),
    4: Combination(4, 1 / 4, 1 / 2),
    5: Combination(4, 1 / 4, 3 / 4),
    6: Combination(4, 1 / 2, 1 / 2),
    7: Combination(6, 1 / 4, 1 / 2),
    8: Combination(6, 1 / 4, 3 / 4),
}
OVERSAMPLING = 4
PHASES = 16
AMPLITUDES = 8  # half an octave apart
REFERENCES = 15  # amplitudes of the weaker polarisation, a quarter of an octave apart
ALIGNMENTS = 5
NEARLY_ALL = 0.9995  # of the energy


class Sizes(NamedTuple):
    beams: int  # L
    taps: int  # M
    kept: int  # K0, the most coefficients that are reported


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


class Projection(NamedTuple):
    """Precoders on the strongest beams of a rotation, one row a candidate."""

    values: np.ndarray  # [candidate, subband, polarisation × beam]
    rotation: np.ndarray
    beams: np.ndarray


class Scored(NamedTuple):
    report: Report
    scores: np.ndarray  # the SGCS, summed over subbands


@dataclass(frozen=True)
class Codebook:
    columns: int  # N1
    rows: int  # N2
    subbands: int
    combination: int

    @property
    def sizes(self) -> Sizes:
        beams, tap_share, kept_share = COMBINATIONS[self.combination]
        taps = math.ceil(tap_share * self.subbands)
        return Sizes(beams, taps, math.ceil(kept_share * 2 * beams * taps))

    @property
    def bases(self) -> np.ndarray:
        """The orthogonal DFT beams of each rotation, complex [rotation, beam, port of one polarisation]."""
        return _bases(self.columns, self.rows)

    def precoders(self, report: Report) -> np.ndarray:
        """What `report` stands for: complex [sample, subband, port], of unit norm in each subband."""
        count = len(report.beams)
        vectors = self.bases[report.rotation[:, None], report.beams]
        ports = self._in_beams(report).reshape(count, 2 * self.subbands, self.sizes.beams) @ vectors
        return unit_vectors(ports.reshape(count, self.subbands, 2 * self.columns * self.rows))

    def search(self, precoders: np.ndarray) -> Report:
        """The best report over every rotation, for `precoders`, complex [sample, subband, port]."""
        projection = self._project(precoders)
        values = projection.values
        powers = np.square(np.abs(values))
        # Start with the subbands in phase on the strongest beam.
        anchors = values[np.arange(len(values)), :, powers.sum(axis=1).argmax(axis=1)]
        best = self._align(projection, np.exp(-1j * np.angle(anchors)))
        # Beams that hold everything suggest a word of the codebook, whose subbands' weights can be solved for.
        for row in np.flatnonzero(powers.sum(axis=(1, 2)) > NEARLY_ALL * self.subbands):
            weights = self._exact_weights(values[row])
            copies = np.full(len(weights), row)
            exact = self._align(Projection(*(field[copies] for field in projection)), weights)
            if exact.scores.max() > best.scores[row]:
                _replace_rows(best, row, exact, exact.scores.argmax())
        count = len(precoders)
        rotations = len(self.bases)
        winners = best.scores.reshape(count, rotations).argmax(axis=1) + rotations * np.arange(count)
        return Report(*(field[winners] for field in best.report))

    def _delays(self, taps: np.ndarray) -> np.ndarray:
        """The DFT vectors of `taps` [..., tap], as [..., subband, tap]."""
        return np.exp(2j * np.pi * np.arange(self.subbands)[:, None] * taps[..., None, :] / self.subbands)

    def _is_weaker(self, strongest: np.ndarray) -> np.ndarray:
        """Which coefficients [sample, coefficient] are of the polarisation without the strongest."""
        half = self.sizes.beams * self.sizes.taps
        return np.arange(2 * half) // half != strongest[:, None] // half

    def _in_beams(self, report: Report) -> np.ndarray:
        """The reported precoders, [sample, subband, polarisation × beam]."""
        references = np.where(self._is_weaker(report.strongest), report.reference[:, None], 0)
        magnitudes = np.where(report.kept, 2.0 ** (-report.amplitudes / 2 - references / 4), 0)
        coefficients = magnitudes * np.exp(2j * np.pi * report.phases / PHASES)
        by_beam = coefficients.reshape(len(coefficients), 2 * self.sizes.beams, self.sizes.taps)
        return self._delays(report.taps) @ by_beam.swapaxes(1, 2)

    def _project(self, precoders: np.ndarray) -> Projection:
        """A candidate for each sample and rotation."""
        count = len(precoders)
        rotations, all_beams, ports = self.bases.shape
        polarisations = unit_vectors(precoders).reshape(count, 1, 2 * self.subbands, ports)
        on_all = polarisations @ self.bases.conj().swapaxes(1, 2)
        on_all = on_all.reshape(count * rotations, 2 * self.subbands, all_beams)
        beams = _largest(np.square(np.abs(on_all)).sum(axis=1), self.sizes.beams)
        values = np.take_along_axis(on_all, beams[:, None], axis=2)
        values = values.reshape(count * rotations, self.subbands, 2 * self.sizes.beams)
        return Projection(values, np.tile(np.arange(rotations), count), beams)

    def _align(self, projection: Projection, weights: np.ndarray) -> Scored:
        """Alternate quantising with turning each subband towards the report, from `weights` [candidate, subband]."""
        tries = []
        for _ in range(ALIGNMENTS):
            report = self._quantise(projection._replace(values=projection.values * weights[:, :, None]))
            matches = np.vecdot(projection.values, unit_vectors(self._in_beams(report)))
            tries.append(Scored(report, np.square(np.abs(matches)).sum(axis=1)))
            weights = np.exp(1j * np.angle(matches))
        best = Scored(Report(*(field.copy() for field in tries[0].report)), tries[0].scores)
        for other in tries[1:]:
            is_better = other.scores > best.scores
            _replace_rows(best, is_better, other, is_better)
        return best

    def _exact_weights(self, values: np.ndarray) -> np.ndarray:
        """For each number of taps, the weights of the subbands that leave the least energy outside some such set."""
        gram = values.conj() @ values.T
        found: list[np.ndarray] = []
        for size in range(1, self.sizes.taps + 1):
            delays = self._delays(_tap_sets(self.subbands, size))
            outside = np.eye(self.subbands) - delays @ delays.conj().swapaxes(1, 2) / self.subbands
            losses, weights = np.linalg.eigh(gram * outside)
            best_sets = np.argsort(losses[:, 0])[:3]
            found.extend(weights[best_sets, :, 0])
        return np.array(found)

    def _choose_taps(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The strongest taps, counted from that of the strongest coefficient, and theirs: [sample, beam, tap]."""
        samples = np.arange(len(values))[:, None]
        by_tap = np.fft.fft(values, axis=1)
        first = np.abs(by_tap).max(axis=2).argmax(axis=1)
        by_tap = by_tap[samples, (first[:, None] + np.arange(self.subbands)) % self.subbands]
        powers = np.square(np.abs(by_tap)).sum(axis=2)
        powers[:, 0] = np.inf  # tap 0 is always chosen
        taps = _largest(powers, self.sizes.taps)
        return taps, by_tap[samples, taps].swapaxes(1, 2)

    def _quantise(self, projection: Projection) -> Report:
        taps, by_beam = self._choose_taps(projection.values)
        samples = np.arange(len(by_beam))
        strongest = np.abs(by_beam[:, :, 0]).argmax(axis=1) * self.sizes.taps

        # Every coefficient is relative to the strongest.
        coefficients = by_beam.reshape(len(by_beam), 2 * self.sizes.beams * self.sizes.taps)
        peaks = coefficients[samples, strongest][:, None]
        coefficients = coefficients / np.where(peaks != 0, peaks, 1)
        coefficients[samples, strongest] = 1
        phases = np.rint(np.angle(coefficients) * PHASES / (2 * np.pi)).astype(np.int64) % PHASES

        # Those of the other polarisation are relative to its own largest as well.
        magnitudes = np.abs(coefficients) + 1e-12
        is_weaker = self._is_weaker(strongest)
        largest_weaker = np.where(is_weaker, magnitudes, 0).max(axis=1)
        reference = np.rint(-4 * np.log2(largest_weaker)).clip(0, REFERENCES - 1).astype(np.int64)
        relative = magnitudes * np.where(is_weaker, 2.0 ** (reference[:, None] / 4), 1)
        amplitudes = np.rint(-2 * np.log2(relative)).clip(0, AMPLITUDES - 1).astype(np.int64)

        # Keep the largest, unless they are nearer to zero than to the least amplitude.
        magnitudes[samples, strongest] = np.inf
        ranks = np.argsort(np.argsort(-magnitudes))
        least_amplitude = 2 ** (-(AMPLITUDES - 1) / 2)
        kept = (ranks < self.sizes.kept) & (relative > least_amplitude / 2)
        kept &= peaks != 0  # an empty bitmap stands for a blocked user
        return Report(projection.rotation, projection.beams, taps, kept, strongest, reference, amplitudes, phases)


def _largest(powers: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest in each row, in rising order."""
    return np.sort(np.argsort(-powers)[:, :count])


def _replace_rows(target: Scored, rows: Any, source: Scored, source_rows: Any) -> None:
    target.scores[rows] = source.scores[source_rows]
    for field, source_field in zip(target.report, source.report, strict=True):
        field[rows] = source_field[source_rows]


@cache
def _bases(columns: int, rows: int) -> np.ndarray:
    def along(size: int) -> list[np.ndarray]:
        elements = np.arange(size)
        shifts = np.arange(OVERSAMPLING if size > 1 else 1) / OVERSAMPLING
        return [np.exp(2j * np.pi * np.outer(elements + shift, elements) / size) / size**0.5 for shift in shifts]

    return np.array([np.kron(across, up) for across in along(columns) for up in along(rows)], np.complex64)


@cache
def _tap_sets(subbands: int, size: int) -> np.ndarray:
    """The sets of taps that differ by more than a cyclic shift."""
    distinct = set()
    for rest in combinations(range(1, subbands), size - 1):
        taps = (0, *rest)
        shifted = [sorted((tap - shift) % subbands for tap in taps) for shift in taps]
        distinct.add(tuple(min(shifted)))
    return np.array(sorted(distinct))
