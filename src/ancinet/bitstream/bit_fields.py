"""Payloads made of fixed-width unsigned fields, alone or in named groups, most significant bit first."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ancinet.bitstream.reports import payload_bytes

Widths = dict[str, list[int]]  # the bits of each group's fields, in the order in which they are sent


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


def total_bits(widths: Widths) -> int:
    return sum(map(sum, widths.values()))


def pack_groups(groups: dict[str, np.ndarray], widths: Widths) -> np.ndarray:
    """Payloads [sample, byte] of integers [sample, ...] by group."""
    columns = [groups[name].reshape(len(groups[name]), len(group)) for name, group in widths.items()]
    return pack_fields(np.hstack(columns), _flat(widths), total_bits(widths))


def unpack_groups(payloads: np.ndarray, widths: Widths) -> dict[str, np.ndarray]:
    """Undo `pack_groups`: int64 [sample, field] by group."""
    fields = unpack_fields(payloads, _flat(widths))
    ends = list(accumulate(map(len, widths.values())))
    return dict(zip(widths, np.split(fields, ends[:-1], axis=1), strict=True))


def _flat(widths: Widths) -> list[int]:
    return [width for group in widths.values() for width in group]
