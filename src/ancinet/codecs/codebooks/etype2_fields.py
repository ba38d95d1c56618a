"""An eType II report as the standard's indices, and as bits: their numbers are the standard's, their order ours."""

import math

import numpy as np

from ancinet.bitstream.bit_fields import Widths, pack_groups, unpack_groups
from ancinet.codecs.codebooks.base import Indices
from ancinet.codecs.codebooks.etype2_book import AMPLITUDES, PHASES, REFERENCES, Codebook, Report
from ancinet.codecs.codebooks.layouts import beam_numbers, index_bits, rotation_indices
from ancinet.codecs.codebooks.subsets import numbered_subset, subset_index, subset_number


def field_widths(book: Codebook) -> Widths:
    """The fields of the longest report (TS 38.212 Tables 6.3.2.1.2-1A, -1C). Shorter ones are padded to it."""
    sizes = book.sizes
    strongest_choices = sizes.kept if book.rank == 1 else 2 * sizes.beams * sizes.shifts
    return {
        "rotation": [index_bits(len(book.bases))],
        "beams": [index_bits(math.comb(book.columns * book.rows, sizes.beams))],
        "window": [index_bits(book.tap_choices) if book.has_window else 0],
        "taps": [index_bits(math.comb(book.tap_choices - 1, sizes.taps - 1))] * book.rank,
        "shifts": [index_bits(book.intervals - 1)] * (book.rank * (sizes.shifts - 1)),
        "bitmap": [1] * (sizes.places * book.rank),
        "strongest": [index_bits(strongest_choices)] * book.rank,
        "reference": [index_bits(REFERENCES)] * book.rank,
        "coefficients": [index_bits(AMPLITUDES * PHASES)] * (sizes.kept - book.rank),
    }


def write_report(book: Codebook, report: Report) -> np.ndarray:
    """Payloads [sample, byte]."""
    codes = (report.amplitudes * PHASES + report.phases) * report.kept
    others = _others(book, report.kept, report.strongest)
    if book.rank == 1:
        strongest = _kept_before(report.kept, report.strongest)
    else:
        row, shift = np.divmod(report.strongest, book.sizes.components)
        strongest = row * book.sizes.shifts + shift
    groups = {
        "rotation": report.rotation,
        "beams": subset_number(report.beams, book.columns * book.rows),
        "window": report.window % book.tap_choices,
        "taps": subset_number(_among_choices(book, report), book.tap_choices - 1),
        "shifts": report.shifts[..., 1:] - 1,
        "bitmap": report.kept,
        "strongest": strongest,
        "reference": report.reference,
        "coefficients": np.take_along_axis(_flat(codes), others, axis=1),
    }
    return pack_groups(groups, field_widths(book))


def read_report(book: Codebook, payloads: np.ndarray) -> Report:
    """Undo `write_report`. Any bits give some report."""
    sizes = book.sizes
    groups = unpack_groups(payloads, field_widths(book))
    beams = numbered_subset(groups["beams"][:, 0], book.columns * book.rows, sizes.beams)

    window = -(-groups["window"][:, 0] % book.tap_choices)
    later_taps = numbered_subset(groups["taps"], book.tap_choices - 1, sizes.taps - 1) + 1
    later_taps += _skipped_taps(book, window, later_taps)
    taps = np.pad(later_taps, ((0, 0), (0, 0), (1, 0)))
    later_shifts = groups["shifts"].reshape(len(payloads), book.rank, sizes.shifts - 1) + 1
    shifts = np.pad(later_shifts.clip(max=book.intervals - 1), ((0, 0), (0, 0), (1, 0)))

    kept = groups["bitmap"].reshape(len(payloads), book.rank, sizes.places) > 0
    if book.rank == 1:
        strongest = (kept.cumsum(axis=2) > groups["strongest"][..., None]).argmax(axis=2)
    else:
        row, shift = np.divmod(groups["strongest"].clip(max=2 * sizes.beams * sizes.shifts - 1), sizes.shifts)
        strongest = row * sizes.components + shift
    codes = np.zeros(kept.shape, np.int64)
    np.put_along_axis(_flat(codes), _others(book, kept, strongest), groups["coefficients"], axis=1)
    amplitudes, phases = np.divmod(codes, PHASES)
    reference = groups["reference"].clip(max=REFERENCES - 1)
    rotation = groups["rotation"][:, 0]
    return Report(rotation, beams, window, taps, shifts, kept, strongest, reference, amplitudes, phases)


def standard_indices(book: Codebook, report: Report) -> Indices:
    """The indices of TS 38.214 5.2.2.2.5 and 5.2.2.2.10.

    Those of coefficients are [sample, layer, shift, tap, polarisation × beam], with no shift for one interval.
    """
    sizes = book.sizes
    count = len(report.beams)

    # The standard numbers the beams otherwise, and lists the rows in its own order of them.
    numbers = beam_numbers(report.beams, book.columns, book.rows)
    order = np.argsort(numbers)
    rows = np.hstack([order, order + sizes.beams])

    def by_tap(places: np.ndarray) -> np.ndarray:
        matrices = places.reshape(count, book.rank, 2 * sizes.beams, sizes.taps, sizes.shifts).swapaxes(2, 4)
        ordered = np.take_along_axis(matrices, rows[:, None, None, None], axis=4).astype(np.int64)
        return ordered if book.intervals > 1 else ordered[:, :, 0]

    bitmap = by_tap(report.kept)
    strongest_row = np.take_along_axis(np.argsort(rows), report.strongest // sizes.components, axis=1)
    is_weaker = np.arange(2) != strongest_row[..., None] // sizes.beams
    strongest = 2 * sizes.beams * (report.strongest % sizes.shifts) + strongest_row
    if book.rank == 1:
        on_first_tap = bitmap[..., 0, :].reshape(count, 1, 2 * sizes.beams * sizes.shifts)
        strongest = _kept_before(on_first_tap > 0, strongest)

    indices = {
        "i1,1": rotation_indices(report.rotation, book.rows),
        "i1,2": subset_index(numbers, book.columns * book.rows),
    }
    if book.has_window:
        indices["i1,5"] = report.window % book.tap_choices
    if book.intervals > 2:
        indices["i1,10"] = report.shifts[..., 1] - 1
    return indices | {
        "i1,6": subset_index(_among_choices(book, report), book.tap_choices - 1),
        "i1,7": bitmap,
        "i1,8": strongest,
        "i2,3": REFERENCES - np.where(is_weaker, report.reference[..., None], 0),
        "i2,4": by_tap(AMPLITUDES - 1 - report.amplitudes) * bitmap,
        "i2,5": by_tap(report.phases) * bitmap,
    }


def _skipped_taps(book: Codebook, window: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """How many taps below each of `taps` [sample, layer, tap] lie outside the window."""
    is_wrapped = taps >= window[:, None, None] + book.tap_choices
    return np.where(is_wrapped, book.subbands - book.tap_choices, 0)


def _among_choices(book: Codebook, report: Report) -> np.ndarray:
    """Each layer's taps after tap 0, numbered from 0 among those that it could choose."""
    later_taps = report.taps[..., 1:]
    return later_taps - _skipped_taps(book, report.window, later_taps) - 1


def _kept_before(kept: np.ndarray, place: np.ndarray) -> np.ndarray:
    return (kept & (np.arange(kept.shape[2]) < place[..., None])).sum(axis=2)


def _flat(places: np.ndarray) -> np.ndarray:
    """[sample, layer, place] as a view [sample, layer × place]."""
    count, layers, size = places.shape
    return places.reshape(count, layers * size)


def _others(book: Codebook, kept: np.ndarray, strongest: np.ndarray) -> np.ndarray:
    """The flat places of the kept coefficients but each layer's strongest, in order, followed by unused places."""
    order = np.where(np.arange(book.sizes.places) == strongest[..., None], 2, ~kept)
    return np.argsort(_flat(order), kind="stable")[:, : book.sizes.kept - book.rank]
