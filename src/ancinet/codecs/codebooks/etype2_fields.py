"""The bits of an eType II report. Their numbers are the standard's; their order is ours."""

import math

import numpy as np

from ancinet.bitstream.bit_fields import pack_fields, unpack_fields
from ancinet.codecs.codebooks.etype2_search import PHASES, REFERENCES, Codebook, Report


def _index_bits(choices: int) -> int:
    return (choices - 1).bit_length()


def field_widths(book: Codebook) -> list[int]:
    """Rotation, beams, taps, bitmap, strongest coefficient, reference amplitude, then amplitudes and phases."""
    beams, taps, kept = book.sizes
    choices = len(book.bases), math.comb(book.columns * book.rows, beams), math.comb(book.subbands - 1, taps - 1)
    return [*map(_index_bits, choices), *[1] * (2 * beams * taps), _index_bits(kept), 4, *[7] * (kept - 1)]


def _binomials(most: int, size: int) -> np.ndarray:
    return np.array([[math.comb(n, k + 1) for n in range(most)] for k in range(size)], np.int64).reshape(size, most)


def _rank(subsets: np.ndarray, most: int) -> np.ndarray:
    """The index of each sorted subset of range(most) in the combinatorial number system."""
    return _binomials(most, subsets.shape[1])[np.arange(subsets.shape[1]), subsets].sum(axis=1)


def _unrank(ranks: np.ndarray, most: int, size: int) -> np.ndarray:
    subsets = np.empty((len(ranks), size), np.int64)
    for place, binomials in reversed(list(enumerate(_binomials(most, size)))):
        subsets[:, place] = np.searchsorted(binomials, ranks, side="right") - 1
        ranks = ranks - binomials[subsets[:, place]]
    return subsets


def _others(kept: np.ndarray, strongest: np.ndarray, most: int) -> np.ndarray:
    """The places of the kept coefficients but the strongest, in order, followed by unused places."""
    order = np.where(np.arange(kept.shape[1]) == strongest[:, None], 2, ~kept)
    return np.argsort(order, kind="stable")[:, : most - 1]


def write_report(book: Codebook, report: Report) -> np.ndarray:
    """Payloads [sample, byte]."""
    widths = field_widths(book)
    others = _others(report.kept, report.strongest, book.sizes[2])
    coefficients = np.take_along_axis((report.amplitudes * PHASES + report.phases) * report.kept, others, axis=1)
    strongest = (report.kept & (np.arange(report.kept.shape[1]) < report.strongest[:, None])).sum(axis=1)
    choices = _rank(report.beams, book.columns * book.rows), _rank(report.taps[:, 1:] - 1, book.subbands - 1)
    fields = np.column_stack([report.rotation, *choices, report.kept, strongest, report.reference, coefficients])
    return pack_fields(fields, widths, sum(widths))


def read_report(book: Codebook, payloads: np.ndarray) -> Report:
    """Undo `write_report`."""
    beams, taps, most = book.sizes
    fields = unpack_fields(payloads, field_widths(book))
    end = 3 + 2 * beams * taps
    kept = fields[:, 3:end] > 0
    coefficients = np.zeros(kept.shape, np.int64)
    strongest = (kept.cumsum(axis=1) > fields[:, end, None]).argmax(axis=1)
    np.put_along_axis(coefficients, _others(kept, strongest, most), fields[:, end + 2 :], axis=1)
    chosen_taps = np.pad(_unrank(fields[:, 2], book.subbands - 1, taps - 1) + 1, ((0, 0), (1, 0)))
    chosen_beams = _unrank(fields[:, 1], book.columns * book.rows, beams)
    reference = fields[:, end + 1].clip(max=REFERENCES - 1)
    return Report(fields[:, 0], chosen_beams, chosen_taps, kept, strongest, reference, *np.divmod(coefficients, PHASES))
