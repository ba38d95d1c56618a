"""What the handset sends."""

from dataclasses import dataclass, replace

import numpy as np

from ancinet.core.errors import AncinetError


@dataclass(frozen=True, eq=False)
class Feedback:
    """One row a sample, and the digest of the decoder that the rows are meant for.

    With `bits`, a row is a payload of ⌈bits / 8⌉ bytes. Without, it is a float32 codeword followed by its scale.
    """

    rows: np.ndarray
    decoder: str
    bits: int | None = None
    window_start: int = 0  # the delay row of the user's data at which the coded rows begin
    trimmed: bool = False  # each payload is sent without its trailing zero bytes, so lengths vary up to `bits`

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, samples: int | slice | np.ndarray) -> "Feedback":
        return replace(self, rows=np.atleast_2d(self.rows[samples]))

    @property
    def payloads(self) -> list[bytes]:
        """Each sample's bytes. Any one of them decodes alone."""
        if self.bits is None:
            raise AncinetError("this feedback holds float codewords: encode with bits=... to get payloads")
        return [row.tobytes().rstrip(b"\0") if self.trimmed else row.tobytes() for row in self.rows]

    @property
    def bits_written(self) -> np.ndarray:
        """Each sample's length. One of varying length also needs the two bytes that say how long it is."""
        return np.array([8 * (len(payload) + 2) if self.trimmed else self.bits for payload in self.payloads])

    @property
    def codewords(self) -> np.ndarray:
        """Float32 [sample, size]."""
        return self._floats[:, :-1]

    @property
    def scales(self) -> np.ndarray:
        """What each sample was divided by: side information that travels with its codeword."""
        return self._floats[:, -1]

    @property
    def _floats(self) -> np.ndarray:
        if self.bits is not None:
            raise AncinetError("this feedback holds payloads of bits, not float codewords")
        return self.rows


def payload_bytes(bits: int) -> int:
    return -(-bits // 8)
