"""The Doppler axis of the eType II search: which two shifts each layer takes."""

import numpy as np

from ancinet.codecs.codebooks.etype2_book import Codebook
from ancinet.codecs.codebooks.etype2_taps import confining_weights, levelling_weights
from ancinet.codecs.codebooks.subsets import largest

SPARSEST_TRIED = 8
NEGLIGIBLE = 3e-3  # of the strongest coefficient: under half of the least that a report can hold


def choose_shifts(book: Codebook, values: np.ndarray, second: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The shifts [sample, layer, shift] for `values` [sample, layer, unit, polarisation × beam], and what lies on them.

    That is [sample, layer, tap, shift, polarisation × beam]. Each interval's phase is free, so shifts are counted from
    that of the layer's peak. The `second` is by default the one that adds most to the strongest taps.
    """
    count, layers, _, rows = values.shape
    by_tap = _over_delay(book, values)
    if book.intervals == 1:
        return np.zeros((count, layers, 1), np.int64), by_tap.swapaxes(2, 3)
    by_shift = book.dopplers.conj() @ by_tap.reshape(count, layers, book.intervals, book.subbands * rows)
    powers = np.square(np.abs(by_shift))
    from_peak = (powers.max(axis=3).argmax(axis=2)[..., None] + np.arange(book.intervals)) % book.intervals
    samples = np.arange(count)[:, None, None]
    each_layer = np.arange(layers)[:, None]

    shifts = np.zeros((count, layers, 2), np.int64)
    if second is None:
        tap_powers = powers.reshape(by_tap.shape).sum(axis=4)[samples, each_layer, from_peak]
        in_pairs = tap_powers[:, :, :1] + tap_powers[:, :, 1:]
        shifts[..., 1] = 1 + np.sort(in_pairs)[..., -book.sizes.taps :].sum(axis=3).argmax(axis=2)
    else:
        shifts[..., 1] = second
    chosen = by_shift.reshape(by_tap.shape)[samples, each_layer, np.take_along_axis(from_peak, shifts, axis=2)]
    return shifts, chosen.swapaxes(2, 3)


def with_interval_gains(book: Codebook, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weights [candidate, option, unit] that leave `values` [candidate, unit, row] the fewest coefficients.

    `weights` [candidate, option, unit] may be right within each interval of a word. These add each interval's gain.
    """
    count, options, _ = weights.shape
    places = _over_delay(book, values[:, None] * weights[..., None]).reshape(count, options, book.intervals, -1)
    strongest = largest(np.linalg.norm(places, axis=2), book.sizes.kept_a_layer)
    places = np.take_along_axis(places, strongest[:, :, None], axis=3)

    pairs = np.array([(0, second) for second in range(1, book.intervals // 2 + 1)])
    _, confining = confining_weights(places, pairs)
    gains = np.concatenate([confining.astype(np.complex64), levelling_weights(places)], axis=2)
    weighted = gains[..., None] * places[:, :, None]  # [candidate, option, gain, interval, place]
    magnitudes = np.abs(book.dopplers.conj() @ weighted)
    coefficients = (magnitudes > NEGLIGIBLE * magnitudes.max(axis=(3, 4), keepdims=True)).sum(axis=(3, 4))

    # Gains that silence an interval may leave few coefficients too, but they lose its precoders.
    norms = np.linalg.norm(weighted, axis=4)
    coefficients = np.where(norms.min(axis=3) > NEGLIGIBLE * norms.max(axis=3), coefficients, np.inf)

    option, gain = np.divmod(largest(-coefficients.reshape(count, -1), SPARSEST_TRIED), gains.shape[2])
    candidates = np.arange(count)[:, None]
    return weights[candidates, option] * gains[candidates, option, gain].repeat(book.subbands, axis=2)


def _over_delay(book: Codebook, values: np.ndarray) -> np.ndarray:
    """`values` [..., unit, row] as [..., interval, tap, row]."""
    *others, _, rows = values.shape
    return book.delays.conj() @ values.reshape(*others, book.intervals, book.subbands, rows)
