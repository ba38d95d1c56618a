"""Reports on disk: a header, the rows, and a checksum of both. docs/formats.md has the layout."""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ancinet.bitstream.reports import LENGTH, MAX_BITS, RankForm, Reports, payload_bytes, untrimmed
from ancinet.core.atomic import PathLike, atomic_output
from ancinet.core.errors import AncinetError, blame
from ancinet.core.options import takes
from ancinet.core.placement import on_host
from ancinet.core.threads import spans
from ancinet.csi.link import Link

MAGIC = b"\x89ANCICSI"
VERSION = 2
MAX_EMPTY_STEPS = 2**12  # only where there are users does the size of the file bound their reports
FLOATS, PAYLOADS, TRIMMED = range(3)
HEADER = struct.Struct("<8sHHIIQ32s")
CHECKSUM = struct.Struct("<I")


class Header(NamedTuple):
    magic: bytes
    version: int
    kind: int
    size: int  # floats or bits in a row
    extra: int  # bytes of JSON that follow; in version 1, the first delay row
    users: int
    decoder: bytes


def _header(first: Reports, users: int) -> bytes:
    described: dict[str, Any] = {
        "link": first.link and first.link.as_dict(),
        "steps": first.steps,
        "side_floats": first.side_floats,
        "window_start": first.window_start,
        "is_plain": first.is_plain,
        "has_memory": first.has_memory,
    }
    if first.ranks:
        described["ranks"] = first.ranks
    if first.period > 1:
        described["period"] = first.period
    text = json.dumps(described, separators=(",", ":"), default=np.generic.item).encode()
    if first.bits is None:
        kind = FLOATS
    else:
        kind = TRIMMED if first.trimmed else PAYLOADS
    size = first.bits or first.rows.shape[2]
    return HEADER.pack(*Header(MAGIC, VERSION, kind, size, len(text), users, bytes.fromhex(first.decoder))) + text


def _rank_form(rank: Any, bits: Any, decoder: Any) -> RankForm:
    if not all(type(count) is int and count >= 1 for count in (rank, bits)) or len(bytes.fromhex(decoder)) != 32:
        raise ValueError("its header holds an impossible choice of rank")
    return RankForm(rank, bits, decoder)


def _body(reports: Reports) -> bytes:
    if reports.trimmed:
        return b"".join(reports.payloads)
    rows = on_host(reports.rows)
    return rows.astype(rows.dtype.newbyteorder("<")).tobytes()


def write_feedback(path: PathLike, chunks: Iterable[Reports], users: int, force: bool = False) -> None:
    """Write consecutive pieces from one encoder, `users` users in all, atomically."""
    with atomic_output(path, force) as scratch, scratch.open("wb") as file:
        chunks = iter(chunks)
        first = next(chunks)
        checksum = 0
        for block in chain([_header(first, users), _body(first)], map(_body, chunks)):
            file.write(block)
            checksum = zlib.crc32(block, checksum)
        file.write(CHECKSUM.pack(checksum))


class FeedbackFile:
    """A checked feedback file, whose rows are read piece by piece. `form` is its reports, with no users."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise AncinetError(f"there is no feedback file {path}")
        self.body_end = self.path.stat().st_size - CHECKSUM.size
        with self.path.open("rb") as file:
            self._verify(file)
            file.seek(0)
            self.header = Header(*HEADER.unpack(file.read(HEADER.size)))
            if not 1 <= self.header.version <= VERSION:
                version = self.header.version
                raise AncinetError(f"{path} has format version {version}, and this release reads up to {VERSION}")
            with blame(f"{path} is not valid"):
                self.form = self._read_form(file)
            self.body_start = file.tell()
        self.users = self.header.users
        self.row_bytes = self.form.rows.shape[2] * self.form.rows.itemsize
        reports = self.users * self.form.steps
        if self.form.trimmed:
            fits = reports * LENGTH.size <= self.body_bytes
        else:
            fits = reports * self.row_bytes == self.body_bytes
        if not fits:
            raise AncinetError(f"{path} is not valid: its header does not describe its contents")

    @property
    def body_bytes(self) -> int:
        return self.body_end - self.body_start

    def _verify(self, file: BinaryIO) -> None:
        if file.read(len(MAGIC)) != MAGIC:
            raise AncinetError(f"{self.path} is not an ancinet feedback file")
        if self.body_end < HEADER.size:
            raise AncinetError(f"{self.path} is cut short")
        file.seek(0)
        checksum = 0
        for span in spans(self.body_end, 2**22):
            checksum = zlib.crc32(file.read(span.stop - span.start), checksum)
        if file.read() != CHECKSUM.pack(checksum):
            raise AncinetError(f"{self.path} is damaged or cut short: its checksum does not match")

    def _read_form(self, file: BinaryIO) -> Reports:
        header = self.header
        bits = None if header.kind == FLOATS else header.size
        if header.kind > TRIMMED or not header.size or (bits or 0) > MAX_BITS:
            raise ValueError("its header names no kind of row")
        described: dict[str, Any]
        if header.version == 1:
            described = {"steps": 1, "link": None, "side_floats": 0, "window_start": header.extra, "is_plain": True}
        else:
            described = json.loads(file.read(min(header.extra, self.body_end)))
        steps, side_floats, window_start = (described[name] for name in ("steps", "side_floats", "window_start"))
        if not all(type(count) is int and count >= 0 for count in (steps, side_floats, window_start)) or not steps:
            raise ValueError("its header holds an impossible count")
        if not header.users and steps > MAX_EMPTY_STEPS:
            raise ValueError(f"it claims {steps:,} reports a user, and holds no user")
        period = described.get("period", 1)
        if type(period) is not int or not 1 <= period <= MAX_BITS // (bits or MAX_BITS):
            raise ValueError("its header holds an impossible period")
        if bits:
            rows = np.empty((0, steps, payload_bytes(period * bits)), np.uint8)
        else:
            rows = np.empty((0, steps, header.size), "<f4")
        return Reports(
            rows,
            header.decoder.hex(),
            bits,
            link=None if described["link"] is None else Link.from_dict(described["link"]),
            trimmed=header.kind == TRIMMED,
            side_floats=side_floats,
            window_start=window_start,
            has_memory=bool(described.get("has_memory")),
            is_plain=bool(described["is_plain"]),
            ranks=tuple(_rank_form(*form) for form in described.get("ranks", ())),
            period=period,
        )

    def chunks(self, users: int) -> Iterator[Reports]:
        """The reports, `users` users at a time. There is always a first piece, even if it is empty."""
        form = self.form
        with self.path.open("rb") as file:
            file.seek(self.body_start)
            for span in spans(self.users, users) or [slice(0, 0)]:
                reports = (span.stop - span.start) * form.steps
                if form.trimmed:
                    body = b"".join(self._read_trimmed(file) for _ in range(reports))
                else:
                    body = file.read(reports * self.row_bytes)
                rows = np.frombuffer(bytearray(body), form.rows.dtype)
                yield replace(form, rows=rows.reshape(-1, *form.rows.shape[1:]))

    def _read_trimmed(self, file: BinaryIO) -> bytes:
        length = file.read(LENGTH.size)  # the checksum follows, so these bytes are there
        row = untrimmed(length + file.read(*LENGTH.unpack(length)), self.row_bytes)
        if row is None or file.tell() > self.body_end:
            raise AncinetError(f"{self.path} is not valid: a payload has an impossible length")
        return row


@takes()
def save_feedback(path: PathLike, feedback: Reports, force: bool = False) -> None:
    """Write `feedback` as the file that `ancinet decode` takes."""
    if not isinstance(feedback, Reports):
        raise AncinetError(f"save_feedback takes a path and then what `encode` gives, not a {type(feedback).__name__}")
    write_feedback(path, [feedback], len(feedback), force)


@takes()
def load_feedback(path: PathLike) -> Reports:
    """Read a file that `ancinet encode` or `save_feedback` wrote."""
    file = FeedbackFile(path)
    return next(file.chunks(max(file.users, 1)))
