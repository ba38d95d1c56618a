"""Payloads made of fixed-width unsigned fields, most significant bit first."""

from typing import NamedTuple

import numpy as np

from ancinet.bitstream.reports import payload_bytes


class Places(NamedTuple):
    """For each bit of a payload, its field and its place value's exponent."""

    fields: np.ndarray
    shifts: np.ndarray


def _places(widths: list[int]) -> Places:
    fields = np.repeat(np.arange(len(widths)), widths)
    last_bits = np.cumsum(widths) - 1
    return Places(fields, last_bits[fields] - np.arange(len(fields)))


def pack_fields(values: np.ndarray, widths: list[int], bits: int) -> np.ndarray:
    """Integers [sample, field] of `widths` bits as payloads, uint8 [sample, ⌈bits / 8⌉], padded with zeros."""
    places = _places(widths)
    digits = (values[:, places.fields] >> places.shifts) & 1
    packed = np.packbits(digits.astype(np.uint8), axis=1)
    return np.pad(packed, ((0, 0), (0, payload_bytes(bits) - packed.shape[1])))


def unpack_fields(payloads: np.ndarray, widths: list[int]) -> np.ndarray:
    """Undo `pack_fields`: int64 [sample, field]."""
    shifts = _places(widths).shifts
    weighted = np.unpackbits(payloads, axis=1, count=len(shifts)).astype(np.int64) << shifts
    # A field is a difference of running totals, which also serves those of no width. They wrap around harmlessly.
    totals = np.pad(weighted, ((0, 0), (1, 0))).cumsum(axis=1, dtype=np.uint64)
    edges = np.cumsum([0, *widths])
    return np.diff(totals[:, edges]).astype(np.int64)
