"""Payloads made of named groups of fields."""

from itertools import accumulate

import numpy as np

from ancinet.bitstream.bit_fields import pack_fields, unpack_fields

Widths = dict[str, list[int]]  # the bits of each group's fields, in the order in which they are sent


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
