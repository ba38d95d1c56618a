"""What the handsets send."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.csi.link import Link

MAX_BITS = 2**16
LENGTH = struct.Struct("<H")  # begins a payload of varying length, and counts the bytes after it


class RankForm(NamedTuple):
    """What follows a report's choice of `rank`: a payload of `bits` bits for the decoder with this digest."""

    rank: int
    bits: int
    decoder: str


class Payload(bytes):
    """One report's bytes. Until they are copied, they also know the link and the budget that both ends agreed on."""

    link: Link | None
    bits: int | None
    follows_others: bool = False  # whether it is one of a sequence whose reports build on each other
    ranks: tuple[RankForm, ...]


@dataclass(frozen=True, eq=False)
class Reports:
    """`rows` [user, time, width] has one row a report, for the decoder whose digest is `decoder`.

    With `bits`, a row is a payload of ⌈period × bits / 8⌉ bytes. Without, it is float32: `side_floats` numbers of side
    information, then a codeword and its scale for each of the user's antennas.
    """

    rows: np.ndarray
    decoder: str
    bits: int | None = None
    link: Link | None = None  # None in a file of version 1, whose samples have the decoder's own shape
    trimmed: bool = False  # each payload is sent without its trailing zero bytes, so lengths vary up to `bits`
    side_floats: int = 0
    window_start: int = 0  # in a file of version 1: the delay row of the user's data at which every sample begins
    has_memory: bool = False  # whether a user's later reports build on the earlier ones
    is_plain: bool = True  # whether they decode to a plain array, or to a `Csi` because one was encoded
    ranks: tuple[RankForm, ...] = ()  # those that the handset chose from, if each payload begins with its choice
    period: int = 1  # steps from one report to the next. Rows between are zeros, and `bits` is the mean a step

    @classmethod
    def join(cls, pieces: Sequence["Reports"], axis: int = 0) -> "Reports":
        """Pieces from one encoder, one after another: as users (`axis` 0) or in time (`axis` 1)."""
        if len(pieces) == 1:
            return pieces[0]
        return replace(pieces[0], rows=np.concatenate([piece.rows for piece in pieces], axis))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, users: int | slice | np.ndarray) -> "Reports":
        return replace(self, rows=self.rows[users].reshape(-1, *self.rows.shape[1:]))

    @property
    def steps(self) -> int:
        return self.rows.shape[1]

    def at(self, step: int) -> "Reports":
        """Every user's report at one time."""
        return self if self.steps == 1 else replace(self, rows=self.rows[:, step : step + 1])

    @property
    def payloads(self) -> list[bytes]:
        """Each report's bytes, in the order of user and time. They are empty at a step that sends nothing."""
        if self.bits is None:
            raise AncinetError("this feedback holds float codewords: encode with bits=... to get payloads")
        return [
            self._payload(b"" if step % self.period else row.tobytes())
            for user in self.rows
            for step, row in enumerate(user)
        ]

    def _payload(self, content: bytes) -> Payload:
        if self.trimmed:
            content = content.rstrip(b"\0")
            content = LENGTH.pack(len(content)) + content
        payload = Payload(content)
        payload.link = self.link
        payload.follows_others = self.has_memory and self.steps > 1
        payload.bits = None if self.trimmed else self.bits
        payload.ranks = self.ranks
        return payload

    @property
    def bits_written(self) -> np.ndarray:
        """Each report's length, in the order of user and time."""
        return np.array([8 * len(payload) if self.trimmed else self.bits for payload in self.payloads])

    @property
    def codewords(self) -> np.ndarray:
        """Float32 [sample, size]. Each of a report's antennas is a sample."""
        return self._floats[:, :-1]

    @property
    def scales(self) -> np.ndarray:
        """What each sample was divided by: side information that travels with its codeword."""
        return self._floats[:, -1]

    @property
    def _floats(self) -> np.ndarray:
        if self.bits is not None:
            raise AncinetError("this feedback holds payloads of bits, not float codewords")
        floats = self.rows[..., self.side_floats :]
        receivers = self.link.receivers if self.link else 1
        return floats.reshape(-1, floats.shape[2] // receivers)


Feedback = Reports


def payload_bytes(bits: int) -> int:
    return -(-bits // 8)


def untrimmed(payload: bytes, width: int) -> bytes | None:
    """A payload of varying length as a row of `width` bytes, or None if it is not one."""
    content = payload[LENGTH.size :]
    if len(content) > width or payload[: LENGTH.size] != LENGTH.pack(len(content)):
        return None
    return content.ljust(width, b"\0")
