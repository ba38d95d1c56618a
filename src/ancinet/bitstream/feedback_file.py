"""Feedback on disk: a fixed header, the rows, and a checksum of both. docs/formats.md has the layout."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ancinet.bitstream.reports import Feedback, payload_bytes
from ancinet.codecs.base import MAX_BITS
from ancinet.core.atomic import PathLike, atomic_output
from ancinet.core.errors import AncinetError
from ancinet.core.threads import spans

MAGIC = b"\x89ANCICSI"
VERSION = 1
FLOATS, PAYLOADS, TRIMMED = range(3)
HEADER = struct.Struct("<8sHHIIQ32s")  # magic, version, kind, floats or bits a row, window start, rows, decoder
CHECKSUM, LENGTH = struct.Struct("<I"), struct.Struct("<H")


def _body(feedback: Feedback) -> bytes:
    if feedback.trimmed:
        return b"".join(LENGTH.pack(len(payload)) + payload for payload in feedback.payloads)
    return feedback.rows.astype(feedback.rows.dtype.newbyteorder("<")).tobytes()


def write_feedback(path: PathLike, chunks: Iterable[Feedback], count: int, force: bool = False) -> None:
    """Write consecutive pieces of one feedback, `count` rows in all, atomically."""
    with atomic_output(path, force) as scratch, scratch.open("wb") as file:
        first = next(chunks := iter(chunks))
        kind = TRIMMED if first.trimmed else PAYLOADS if first.bits else FLOATS
        sizes = first.bits or first.rows.shape[1], first.window_start, count
        checksum, header = 0, HEADER.pack(MAGIC, VERSION, kind, *sizes, bytes.fromhex(first.decoder))
        for block in chain([header], map(_body, chain([first], chunks))):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
        file.write(CHECKSUM.pack(checksum))


class FeedbackFile:
    """A checked feedback file, whose rows are read piece by piece."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.body_bytes = Path(path), Path(path).stat().st_size - HEADER.size - CHECKSUM.size
        with self.path.open("rb") as file:
            header = file.read(HEADER.size)
            if not header.startswith(MAGIC):
                raise AncinetError(f"{path} is not an ancinet feedback file")
            if self.body_bytes < 0:
                raise AncinetError(f"{path} is cut short")
            _, version, self.kind, self.size, self.window_start, self.count, decoder = HEADER.unpack(header)
            checksum = zlib.crc32(header)
            for span in spans(self.body_bytes, 2**22):
                checksum = zlib.crc32(file.read(span.stop - span.start), checksum)
            if file.read() != CHECKSUM.pack(checksum):
                raise AncinetError(f"{path} is damaged or cut short: its checksum does not match")
        if version != VERSION:
            raise AncinetError(f"{path} has format version {version}, and this release reads {VERSION}")
        self.bits, self.decoder = None if self.kind == FLOATS else self.size, decoder.hex()
        self.row_bytes = payload_bytes(self.bits) if self.bits else 4 * self.size
        fits = (
            self.count * LENGTH.size <= self.body_bytes
            if self.kind == TRIMMED
            else self.count * self.row_bytes == self.body_bytes
        )
        if not fits or self.kind > TRIMMED or not self.size or (self.bits or 0) > MAX_BITS:
            raise AncinetError(f"{path} is not valid: its header does not describe its contents")

    def chunks(self, rows: int) -> Iterator[Feedback]:
        """The feedback, `rows` samples at a time. There is always a first piece, even if it is empty."""
        with self.path.open("rb") as file:
            file.seek(HEADER.size)
            for span in spans(self.count, rows) or [slice(0, 0)]:
                count = span.stop - span.start
                if self.kind == TRIMMED:
                    body = b"".join(self._padded_payload(file) for _ in range(count))
                else:
                    body = file.read(count * self.row_bytes)
                table = np.frombuffer(bytearray(body), np.uint8).reshape(count, self.row_bytes)
                yield Feedback(
                    table if self.bits else table.view("<f4"),
                    self.decoder,
                    self.bits,
                    self.window_start,
                    self.kind == TRIMMED,
                )

    def _padded_payload(self, file: BinaryIO) -> bytes:
        (length,) = LENGTH.unpack(file.read(LENGTH.size))
        if length > self.row_bytes or file.tell() + length > HEADER.size + self.body_bytes:
            raise AncinetError(f"{self.path} is not valid: a payload has an impossible length")
        return file.read(length).ljust(self.row_bytes, b"\0")


def save_feedback(path: PathLike, feedback: Feedback, force: bool = False) -> None:
    """Write `feedback` as the file that `ancinet decode` takes."""
    write_feedback(path, [feedback], len(feedback), force)


def load_feedback(path: PathLike) -> Feedback:
    """Read a file that `ancinet encode` or `save_feedback` wrote."""
    file = FeedbackFile(path)
    return next(file.chunks(max(file.count, 1)))
