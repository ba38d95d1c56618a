"""The delay axis of the eType II search: which taps each layer takes, and the window that holds them."""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ancinet.codecs.codebooks.etype2_book import Codebook
from ancinet.codecs.codebooks.subsets import largest
from ancinet.csi.precoders import unit_vectors

AS_STRONG = 0.98  # of the strongest coefficient's power: either may then stand as the strongest
SETS_A_SIZE = 3
NO_LOSS = 1e-3  # of a subband's energy


class Support(NamedTuple):
    window: np.ndarray  # [sample]
    taps: np.ndarray  # [sample, layer, tap]
    coefficients: np.ndarray  # [sample, layer, polarisation × beam, component], the strongest on tap 0


def choose_taps(book: Codebook, by_tap: np.ndarray) -> Support:
    """The strongest taps of `by_tap` [sample, layer, tap, shift, polarisation × beam], from each layer's peak on."""
    count, rank, _, _, rows = by_tap.shape
    powers = np.square(np.abs(by_tap))
    peaks = powers.max(axis=(3, 4))
    tap_powers = powers.sum(axis=(3, 4))
    if book.has_window:
        window, first = _place_window(book, tap_powers, peaks)
    else:
        window = np.zeros(count, np.int64)
        first = peaks.argmax(axis=2)

    offsets = np.arange(book.subbands)
    shifted = np.take_along_axis(tap_powers, (first[..., None] + offsets) % book.subbands, axis=2)
    is_inside = (offsets - window[:, None, None]) % book.subbands < book.tap_choices
    shifted = np.where(is_inside, shifted, -1)
    shifted[..., 0] = np.inf  # tap 0 is always chosen
    taps = largest(shifted, book.sizes.taps)

    samples = np.arange(count)[:, None, None]
    layers = np.arange(rank)[:, None]
    coefficients = by_tap[samples, layers, (first[..., None] + taps) % book.subbands]
    return Support(window, taps, coefficients.reshape(count, rank, book.sizes.components, rows).swapaxes(2, 3))


def _place_window(book: Codebook, tap_powers: np.ndarray, peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The window [sample] that keeps the most energy, and the tap [sample, layer] that becomes each layer's tap 0."""
    width = book.tap_choices
    starts = -np.arange(width)
    offsets = starts[:, None] + np.arange(width)
    others = offsets[offsets != 0].reshape(width, width - 1)

    # Where coefficients tie for the strongest, the choice among them decides whether the layers fit one window.
    is_tied = peaks >= AS_STRONG * peaks.max(axis=2, keepdims=True)
    most_ties = min(is_tied.sum(axis=2).max(initial=1), book.sizes.taps)
    firsts = np.argsort(-peaks)[..., :most_ties]
    taps = (firsts[..., None, None] + others) % book.subbands
    inside = np.take_along_axis(tap_powers[:, :, None, None], taps, axis=4)  # [sample, layer, first, window, tap]
    energies = np.sort(inside)[..., width - book.sizes.taps :].sum(axis=4)
    energies += np.take_along_axis(tap_powers, firsts, axis=2)[..., None]
    energies *= np.take_along_axis(is_tied, firsts, axis=2)[..., None]

    best = energies.max(axis=2).sum(axis=1).argmax(axis=1)
    chosen = energies[np.arange(len(best)), :, :, best].argmax(axis=2)
    return starts[best], np.take_along_axis(firsts, chosen[..., None], axis=2)[..., 0]


def exact_weights(book: Codebook, layer: np.ndarray) -> np.ndarray:
    """Weights [candidate, unit] that put all of `layer` [unit, port] on a few taps. There may be none.

    A word of the codebook has lost each subband's gain and phase. These are the ways to give them back.
    """
    by_interval = layer.reshape(book.intervals, book.subbands, -1)
    found: list[np.ndarray] = []
    for tap_sets in _tap_sets(book.subbands, book.sizes.taps, book.has_window):
        losses, weights = confining_weights(by_interval, tap_sets)
        worst = losses.max(axis=0)
        best_sets = np.argsort(worst)[:SETS_A_SIZE]
        found.extend(weights.swapaxes(0, 1)[best_sets[worst[best_sets] < NO_LOSS]])
    return np.array(found, np.complex64).reshape(-1, book.units)


def confining_weights(vectors: np.ndarray, bin_sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weigh `vectors` [..., point, entry] so that their DFT over the points lies on each of `bin_sets` [set, bin].

    It gives the energy [..., set] that stays outside, and the weights [..., set, point], whose mean power is 1.
    """
    points = vectors.shape[-2]
    precise = vectors.astype(np.complex128)
    gram = precise.conj() @ precise.swapaxes(-1, -2)
    waves = np.exp(2j * np.pi * bin_sets[..., None] * np.arange(points) / points)
    outside = np.eye(points) - waves.swapaxes(1, 2) @ waves.conj() / points
    losses, weights = np.linalg.eigh(gram[..., None, :, :] * outside)
    return losses[..., 0], weights[..., 0] * points**0.5


def levelling_weights(values: np.ndarray) -> np.ndarray:
    """Weights [..., row, point] that make each row of `values` [..., point, row] one coefficient.

    Evenly spaced bins, such as taps 0 and N3 / 2, fit many weights. A row with one coefficient tells which is right.
    """
    rows = values.swapaxes(-1, -2)
    return unit_vectors(1 / np.where(np.abs(rows) > 1e-6, rows, 1)) * rows.shape[-1] ** 0.5


@cache
def _tap_sets(subbands: int, most: int, has_window: bool) -> list[np.ndarray]:
    """For each size, the sets [set, tap] that may hold a layer's taps, up to a cyclic shift."""
    if has_window:  # the shortest run of taps that holds a layer leaves its weights no freedom
        return [np.arange(size)[None] for size in range(1, 2 * most + 1)]
    return [_distinct_sets(subbands, size) for size in range(1, most + 1)]


def _distinct_sets(subbands: int, size: int) -> np.ndarray:
    distinct = set()
    for rest in combinations(range(1, subbands), size - 1):
        taps = (0, *rest)
        shifted = [sorted((tap - shift) % subbands for tap in taps) for shift in taps]
        distinct.add(tuple(min(shifted)))
    return np.array(sorted(distinct))
