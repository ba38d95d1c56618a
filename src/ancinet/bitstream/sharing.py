"""One report's payload from a header and the payloads of its antennas.

The antennas' bits take turns, so that the zeros which end short payloads come together at the end of the report.
"""

import numpy as np

from ancinet.bitstream.bit_fields import pack_fields, unpack_fields
from ancinet.bitstream.reports import payload_bytes


def share_of(bits: int, header_bits: int, parts: int) -> int:
    """What each of `parts` antennas gets of a report of `bits` bits."""
    return (bits - header_bits) // parts


def join_payloads(headers: np.ndarray, header_bits: int, payloads: np.ndarray, parts: int, bits: int) -> np.ndarray:
    """Rows [report, ⌈bits / 8⌉] from integer `headers` [report] and `payloads` [report × part, byte]."""
    if parts == 1 and not header_bits:
        return payloads
    share = share_of(bits, header_bits, parts)
    by_part = np.unpackbits(payloads, axis=1, count=share).reshape(len(headers), parts, share)
    joined = np.zeros((len(headers), 8 * payload_bytes(bits)), np.uint8)
    if header_bits:
        packed = pack_fields(headers[:, None], [header_bits], header_bits)
        joined[:, :header_bits] = np.unpackbits(packed, axis=1, count=header_bits)
    joined[:, header_bits : header_bits + share * parts] = by_part.swapaxes(1, 2).reshape(len(headers), share * parts)
    return np.packbits(joined, axis=1)


def split_payloads(rows: np.ndarray, header_bits: int, parts: int, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Undo `join_payloads`: the headers, and the payloads."""
    headers = unpack_fields(rows, [header_bits])[:, 0] if header_bits else np.zeros(len(rows), np.int64)
    if parts == 1 and not header_bits:
        return headers, rows
    share = share_of(bits, header_bits, parts)
    in_turns = np.unpackbits(rows, axis=1)[:, header_bits : header_bits + share * parts]
    by_part = in_turns.reshape(len(rows), share, parts).swapaxes(1, 2)
    return headers, np.ascontiguousarray(np.packbits(by_part.reshape(len(rows) * parts, share), axis=1))
