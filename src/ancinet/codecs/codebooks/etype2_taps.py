"""The delay axis of the eType II search: which taps each layer takes, and the window that holds them."""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ancinet.codecs.codebooks.etype2_book import Codebook
from ancinet.codecs.codebooks.subsets import largest

AS_STRONG = 0.98  # of the strongest coefficient's power: either may then stand as the strongest
SETS_A_SIZE = 3
NO_LOSS = 1e-3  # of a subband's energy


class Support(NamedTuple):
    window: np.ndarray  # [sample]
    taps: np.ndarray  # [sample, layer, tap]
    coefficients: np.ndarray  # [sample, layer, polarisation × beam, component], the strongest on component 0


def choose_taps(book: Codebook, values: np.ndarray) -> Support:
    """The strongest taps of `values` [sample, layer, subband, polarisation × beam], from each layer's peak on."""
    by_tap = book.delays.conj() @ values
    powers = np.square(np.abs(by_tap))
    peaks = powers.max(axis=3)
    tap_powers = powers.sum(axis=3)
    if book.has_window:
        window, first = _place_window(book, tap_powers, peaks)
    else:
        window = np.zeros(len(values), np.int64)
        first = peaks.argmax(axis=2)

    offsets = np.arange(book.subbands)
    shifted = np.take_along_axis(tap_powers, (first[..., None] + offsets) % book.subbands, axis=2)
    is_inside = (offsets - window[:, None, None]) % book.subbands < book.tap_choices
    shifted = np.where(is_inside, shifted, -1)
    shifted[..., 0] = np.inf  # tap 0 is always chosen
    taps = largest(shifted, book.sizes.taps)

    samples = np.arange(len(values))[:, None, None]
    layers = np.arange(values.shape[1])[:, None]
    coefficients = by_tap[samples, layers, (first[..., None] + taps) % book.subbands]
    return Support(window, taps, coefficients.swapaxes(2, 3))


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
    """Weights [candidate, subband] that put all of `layer` [subband, port] on a few taps. There may be none.

    A word of the codebook has lost each subband's gain and phase. These are the ways to give them back.
    """
    vectors = layer.astype(np.complex128)
    gram = vectors.conj() @ vectors.T
    found: list[np.ndarray] = []
    for tap_sets in _tap_sets(book.subbands, book.sizes.taps, book.has_window):
        delays = np.exp(2j * np.pi * tap_sets[..., None] * np.arange(book.subbands) / book.subbands)
        outside = np.eye(book.subbands) - delays.swapaxes(1, 2) @ delays.conj() / book.subbands
        losses, weights = np.linalg.eigh(gram * outside)
        best_sets = np.argsort(losses[:, 0])[:SETS_A_SIZE]
        found.extend(weights[best_sets[losses[best_sets, 0] < NO_LOSS], :, 0])
    return np.array(found, np.complex64).reshape(-1, book.subbands) * book.subbands**0.5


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
