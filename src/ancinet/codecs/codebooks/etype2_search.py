"""The handset's search of the eType II codebook, for the best mean SGCS over layers and subbands.

Each subband's phase is free, and decides how few taps a layer needs. So the search alternates between quantising and
turning the subbands towards the result.
"""

from typing import Any, NamedTuple

import numpy as np

from ancinet.codecs.codebooks.etype2_book import AMPLITUDES, PHASES, REFERENCES, Codebook, Report
from ancinet.codecs.codebooks.etype2_taps import choose_taps, exact_weights
from ancinet.codecs.codebooks.subsets import largest
from ancinet.csi.precoders import unit_vectors

FINALISTS = 5  # of the rotations
TRIAL_ALIGNMENTS = 3  # from each start
FINAL_ALIGNMENTS = 3
NEARLY_ALL = 0.9995  # of the energy
COEFFICIENT_COST = 1e-5  # just above rounding: of two exact fits, the shorter leaves more to the other layers
LEAST_AMPLITUDE = 2 ** (-(AMPLITUDES - 1) / 2)


class Projection(NamedTuple):
    """Precoders on the strongest beams of a rotation, one row a candidate."""

    values: np.ndarray  # [candidate, layer, subband, polarisation × beam]
    rotation: np.ndarray
    beams: np.ndarray

    def rows(self, chosen: Any) -> "Projection":
        return Projection(*(field[chosen] for field in self))


class Fit(NamedTuple):
    report: Report
    weights: np.ndarray  # [candidate, layer, subband]: what the subbands were multiplied by before quantising
    scores: np.ndarray  # [candidate, layer]: the SGCS, summed over subbands


def search(book: Codebook, precoders: np.ndarray) -> Report:
    """The best report found for `precoders`, complex [sample, layer, subband, port]."""
    precoders = unit_vectors(precoders)
    count = len(precoders)
    rotations = len(book.bases)
    projection = _project(book, precoders)

    # Every rotation is quantised once, and the most promising are searched in earnest.
    first_scores = _align(book, projection, _on_strongest_beam(projection.values), 1).scores.sum(axis=1)
    finalists = projection.rows(_best_rows(first_scores, rotations, min(FINALISTS, rotations)))
    fit = _refine(book, finalists)
    fit = _rows(fit, _best_rows(fit.scores.sum(axis=1), min(FINALISTS, rotations), 1))

    # Beams that hold everything suggest a word of the codebook, whose subbands' weights can be solved for.
    held = _powers(projection.values).sum(axis=(1, 2, 3)).reshape(count, rotations)
    holds_all = held > NEARLY_ALL * _powers(precoders).sum(axis=(1, 2, 3))[:, None]
    for sample in np.flatnonzero(holds_all.any(axis=1)):
        candidates = projection.rows(sample * rotations + np.flatnonzero(holds_all[sample]))
        exact = _solve(book, candidates, precoders[sample], fit.weights[sample])
        if exact and exact.scores.sum() > fit.scores[sample].sum():
            _replace_rows(fit, [sample], exact)
    return fit.report


def _project(book: Codebook, precoders: np.ndarray) -> Projection:
    """A candidate for each sample and rotation."""
    count, layers, subbands, _ = precoders.shape
    rotations, all_beams, ports = book.bases.shape
    vectors = layers * subbands * 2
    on_all = precoders.reshape(count, 1, vectors, ports) @ book.bases.conj().swapaxes(1, 2)
    on_all = on_all.reshape(count * rotations, vectors, all_beams)
    beams = largest(_powers(on_all).sum(axis=1), book.sizes.beams)
    values = np.take_along_axis(on_all, beams[:, None], axis=2)
    values = values.reshape(count * rotations, layers, subbands, 2 * book.sizes.beams)
    return Projection(values, np.tile(np.arange(rotations), count), beams)


def _on_strongest_beam(values: np.ndarray) -> np.ndarray:
    """Weights that put the subbands in phase on each layer's strongest beam."""
    strongest = _powers(values).sum(axis=2).argmax(axis=2)
    return _phasors(np.take_along_axis(values, strongest[..., None, None], axis=3)[..., 0].conj())


def _on_neighbours(values: np.ndarray) -> np.ndarray:
    """Weights that put each subband in phase with the one before."""
    steps = _phasors(np.vecdot(values[:, :, 1:], values[:, :, :-1]))
    return np.pad(steps, ((0, 0), (0, 0), (1, 0)), constant_values=1).cumprod(axis=2)


def _refine(book: Codebook, projection: Projection) -> Fit:
    """Try both starts, and go on from whichever suits each layer."""
    first, second = (
        _align(book, projection, start(projection.values), TRIAL_ALIGNMENTS)
        for start in (_on_strongest_beam, _on_neighbours)
    )
    weights = np.where((first.scores >= second.scores)[..., None], first.weights, second.weights)
    return _best_of([first, second, _align(book, projection, weights, FINAL_ALIGNMENTS)])


def _solve(book: Codebook, candidates: Projection, precoders: np.ndarray, searched: np.ndarray) -> Fit | None:
    """The best fit of one sample's `candidates` if its `precoders` [layer, subband, port] are a word.

    `searched` [layer, subband] are the weights that the alignments came to.
    """
    solutions = [exact_weights(book, layer) for layer in precoders]
    if not all(map(len, solutions)):
        return None
    count = len(candidates.values)
    weights = np.empty(candidates.values.shape[:3], np.complex64)
    for layer, solved in enumerate(solutions):
        # Each layer is tried alone, so that another's wrong weights cannot take its coefficients.
        values = candidates.values[:, layer : layer + 1]
        shared = np.tile(np.vstack([solved, searched[layer]]), (count, 1, 1))
        options = np.hstack([shared, _levelling_rows(values[:, 0])])  # [candidate, option, subband]
        alone = candidates._replace(values=values).rows(np.repeat(np.arange(count), options.shape[1]))
        tried = _align(book, alone, options.reshape(-1, 1, book.subbands), 1)
        scores = tried.scores - COEFFICIENT_COST * tried.report.kept.sum(axis=2)
        weights[:, layer] = options[np.arange(count), scores.reshape(count, -1).argmax(axis=1)]
    fit = _align(book, candidates, weights, FINAL_ALIGNMENTS)
    return _rows(fit, _best_rows(fit.scores.sum(axis=1), count, 1))


def _levelling_rows(values: np.ndarray) -> np.ndarray:
    """Weights [candidate, row, subband] that make each row of `values` [candidate, subband, row] one coefficient.

    Evenly spaced taps, such as 0 and N3 / 2, fit many weights. A row that has one coefficient tells which is right.
    """
    rows = values.swapaxes(1, 2)
    return unit_vectors(1 / np.where(np.abs(rows) > 1e-6, rows, 1)) * rows.shape[2] ** 0.5


def _align(book: Codebook, projection: Projection, weights: np.ndarray, rounds: int) -> Fit:
    """The best of `rounds` reports, from `weights` [candidate, layer, subband] on."""
    fits = []
    for _ in range(rounds):
        report = _quantise(book, projection._replace(values=projection.values * weights[..., None]))
        reported = book.in_beams(report)
        matches = np.vecdot(projection.values, reported)
        energies = np.vecdot(reported, reported).real
        scores = _powers(matches) / np.where(energies > 0, energies, 1)
        fits.append(Fit(report, weights, scores.sum(axis=2, dtype=np.float64)))
        weights = _phasors(matches)
    return _best_of(fits)


def _quantise(book: Codebook, projection: Projection) -> Report:
    window, taps, matrices = choose_taps(book, projection.values)
    strongest = np.abs(matrices[..., 0]).argmax(axis=2) * book.sizes.components
    is_strongest = np.arange(book.sizes.places) == strongest[..., None]
    coefficients = matrices.reshape(is_strongest.shape)

    # Every coefficient is relative to its layer's strongest.
    peaks = np.take_along_axis(coefficients, strongest[..., None], axis=2)
    is_live = np.abs(peaks) > 1e-12
    ratios = np.where(is_strongest, 1, coefficients / np.where(is_live, peaks, 1))
    phases = np.rint(np.angle(ratios) * PHASES / (2 * np.pi)).astype(np.int64) % PHASES

    # Those of the other polarisation are relative to its own largest as well.
    magnitudes = np.abs(ratios) + 1e-12
    is_weaker = book.is_weaker(strongest)
    steps_down = np.rint(-4 * np.log2(np.where(is_weaker, magnitudes, 0).max(axis=2))).clip(min=0)
    # Below the least reference, amplitudes make up the rest, and each of their steps is two of these.
    reference = np.where(steps_down < REFERENCES, steps_down, REFERENCES - 1 - steps_down % 2)
    relative = magnitudes * np.where(is_weaker, np.exp2(reference[..., None] / 4), 1)
    amplitudes = np.rint(-2 * np.log2(relative)).clip(0, AMPLITUDES - 1).astype(np.int64)

    # A coefficient is worth its energy, unless it is nearer to zero than to the least amplitude.
    is_useful = (relative > LEAST_AMPLITUDE / 2) & ~is_strongest
    kept = is_strongest | _within_caps(book, np.where(is_useful, np.abs(coefficients), 0))
    kept &= is_live  # an empty bitmap stands for a layer of zeros
    shared = projection.rotation, projection.beams, window
    return Report(*shared, taps, kept, strongest, reference.astype(np.int64), amplitudes, phases)


def _within_caps(book: Codebook, worth: np.ndarray) -> np.ndarray:
    """Which coefficients to keep beside each layer's strongest, by their `worth` [candidate, layer, place]."""
    count, layers, places = worth.shape
    kept = _are_largest(worth, book.sizes.kept_a_layer - 1)
    if layers * book.sizes.kept_a_layer > book.sizes.kept:
        together = (worth * kept).reshape(count, layers * places)
        kept = _are_largest(together, book.sizes.kept - layers).reshape(worth.shape)
    return kept


def _are_largest(worth: np.ndarray, count: int) -> np.ndarray:
    """Which are above zero and among the `count` largest along the last axis."""
    chosen = np.zeros(worth.shape, bool)
    np.put_along_axis(chosen, np.argsort(-worth)[..., :count], True, axis=-1)
    return chosen & (worth > 0)


def _powers(values: np.ndarray) -> np.ndarray:
    return np.square(np.abs(values))


def _phasors(values: np.ndarray) -> np.ndarray:
    """`values` at unit magnitude, and 1 where they are zero."""
    return np.where(values != 0, np.sign(values), 1)


def _best_rows(scores: np.ndarray, group: int, count: int) -> np.ndarray:
    """The rows of the `count` best `scores` in each `group` of consecutive rows."""
    starts = np.arange(0, len(scores), group)
    return (starts[:, None] + largest(scores.reshape(-1, group), count)).ravel()


def _rows(fit: Fit, rows: np.ndarray) -> Fit:
    return Fit(Report(*(field[rows] for field in fit.report)), fit.weights[rows], fit.scores[rows])


def _replace_rows(target: Fit, rows: Any, source: Fit) -> None:
    target.weights[rows] = source.weights
    target.scores[rows] = source.scores
    for field, source_field in zip(target.report, source.report, strict=True):
        field[rows] = source_field


def _best_of(fits: list[Fit]) -> Fit:
    """For each candidate, the one of `fits` that scores highest."""
    best = _rows(fits[0], np.arange(len(fits[0].scores)))
    for other in fits[1:]:
        better = np.flatnonzero(other.scores.sum(axis=1) > best.scores.sum(axis=1))
        _replace_rows(best, better, _rows(other, better))
    return best
