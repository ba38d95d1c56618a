"""One layer's codeword and orientation to a payload and back, with NumPy alone.

`ancinet export` copies this file beside the ONNX halves of a precoder network. It is the reference for a port.
"""

from typing import Any

import numpy as np


class LayerCoder:
    """Packs a layer into `bits` bits, with the tables of `quantiser.npz`: its orientation, then its codeword."""

    def __init__(self, path: Any, bits: int) -> None:
        with np.load(path) as file:
            self.mean = file["mean"]
            self.gain = file["gain"]
            self.orientation_bits = int(file["orientation_bits"])
            is_entropy_coded = "tables" in file
        self.codeword_bits = bits - self.orientation_bits
        self.entropy_coder: Any = None
        if is_entropy_coded:
            from payload import PayloadCoder  # type: ignore[import-not-found]  # it is exported beside this file

            self.entropy_coder = PayloadCoder(path, self.codeword_bits)
            self.entropy_coder.scale_bits = 0  # a precoder has no scale
        elif self.codeword_bits != 2 * len(self.mean):
            raise ValueError(f"this model's layers have {self.orientation_bits + 2 * len(self.mean)} bits, not {bits}")

    def pack(self, codeword: np.ndarray, orientation: int) -> bytes:
        """The payload for a codeword [size] and its orientation."""
        if self.entropy_coder:
            body = _digits_of(self.entropy_coder.pack(codeword, 0))[: self.codeword_bits]
        else:
            # The sigmoid passes 1/4, 1/2 and 3/4 at these edges.
            levels = np.digitize((codeword - self.mean) * self.gain, [-np.log(3), 0, np.log(3)])
            body = np.column_stack([levels >> 1, levels & 1]).ravel()
        header = [int(digit) for digit in f"{orientation:0{self.orientation_bits}b}"]
        return np.packbits(np.concatenate([header, body])).tobytes()

    def unpack(self, payload: bytes) -> tuple[np.ndarray, int]:
        """The float32 codeword [size] and the orientation that a payload holds."""
        header, rest = np.split(_digits_of(payload), [self.orientation_bits])
        orientation = int("".join(map(str, header)), 2)
        body = rest[: self.codeword_bits]
        if self.entropy_coder:
            codeword, _ = self.entropy_coder.unpack(np.packbits(body).tobytes())
        else:
            levels = 2 * body[0::2] + body[1::2]
            codeword = self.mean + (levels - 1.5) / self.gain
        return codeword.astype(np.float32), orientation


def _digits_of(payload: bytes) -> np.ndarray:
    return np.unpackbits(np.frombuffer(payload, np.uint8))
