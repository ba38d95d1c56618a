"""Payloads made of fixed-width unsigned fields, most significant bit first."""

import numpy as np

from ancinet.bitstream.reports import payload_bytes


def _places(widths: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """For each bit, its field and its place value's exponent."""
    fields = np.repeat(np.arange(len(widths)), widths)
    return fields, np.cumsum(widths)[fields] - 1 - np.arange(len(fields))


def pack_fields(values: np.ndarray, widths: list[int], bits: int) -> np.ndarray:
    """Integers [sample, field] as payloads of `bits` bits, padded with zeros."""
    fields, shifts = _places(widths)
    packed = np.packbits((values[:, fields] >> shifts & 1).astype(np.uint8), axis=1)
    return np.pad(packed, ((0, 0), (0, payload_bytes(bits) - packed.shape[1])))


def unpack_fields(payloads: np.ndarray, widths: list[int]) -> np.ndarray:
    """Undo `pack_fields`."""
    _, shifts = _places(widths)
    weighted = np.unpackbits(payloads, axis=1, count=len(shifts)).astype(np.int64) << shifts
    totals = np.pad(weighted, ((0, 0), (1, 0))).cumsum(axis=1, dtype=np.uint64)  # wraps around harmlessly
    return np.diff(totals[:, np.cumsum([0, *widths])]).astype(np.int64)
