"""Codewords to payloads and back, with NumPy alone. `ancinet export` copies this file beside the ONNX halves.

It is the reference for a port: slow and short, with the range coder on whole integers. The library decodes what it
writes and it decodes what the library writes, and the tests hold it to that.
"""

import math
from typing import Any

import numpy as np

STEPS, WINDOW = 256, 56


class _Coder:
    """Writes when it is given no payload, and reads when it is."""

    def __init__(self, payload: bytes | None = None) -> None:
        self.payload, self.low, self.range, self.bits = payload, 0, 1 << WINDOW, WINDOW

    def code(self, value: int, counts: Any) -> int:
        """`counts` is cumulative: a table, or a range for equally likely values."""
        part = self.range // int(counts[-1])
        if self.payload is not None:
            seen = int.from_bytes(self.payload[: self.bits // 8].ljust(self.bits // 8, b"\0"))
            target = min((seen - self.low) // part, int(counts[-1]) - 1)
            value = target if isinstance(counts, range) else int(np.searchsorted(counts, target, side="right")) - 1
        self.low, self.range = self.low + part * int(counts[value]), part * int(counts[value + 1] - counts[value])
        while self.range <= 1 << WINDOW - 8:
            self.low, self.range, self.bits = self.low << 8, self.range << 8, self.bits + 8
        return value

    def finish(self, bits: int) -> bytes | None:
        """The payload, or None if the message needs more than `bits`."""
        if self.range << bits < 1 << self.bits:
            return None
        return (-(-self.low << bits >> self.bits) << -bits % 8).to_bytes(-(-bits // 8))


class PayloadCoder:
    """Packs one codeword and its scale into `bits` bits, with the tables of `quantiser.npz`."""

    def __init__(self, path: Any, bits: int) -> None:
        with np.load(path) as file:
            self.mean, self.gain, self.spreads, self.tables = (
                file[name] for name in ("mean", "gain", "spreads", "tables")
            )
            self.axes = (
                file["axes"].astype(np.float32) if len(file["axes"]) else np.eye(len(self.mean), dtype=np.float32)[None]
            )
        self.bits, self.scale_bits = bits, min(9 + bits // 128, 16)

    def _syntax(self, coder: _Coder, header: list[int], levels: np.ndarray) -> None:
        for index, count in enumerate((2**self.scale_bits, len(self.spreads), STEPS)):
            header[index] = coder.code(header[index], range(count + 1))
        for index, table in enumerate(((self.spreads[header[1]] + header[2] + 66) // 4).clip(0, len(self.tables) - 1)):
            level = int(levels[index])
            shift = max(abs(level).bit_length() - 3, 0)
            bucket = coder.code(4 * shift + (abs(level) >> shift), self.tables[table]) if table else 0
            shift = max(bucket // 4 - 1, 0)
            rest = coder.code(2 * (abs(level) % 2**shift) + (level < 0), range(2 ** (shift + 1) + 1)) if bucket else 0
            levels[index] = (((bucket - 4 * shift) << shift) + rest // 2) * (-1) ** (rest % 2)

    def pack(self, codeword: np.ndarray, scale: float) -> bytes:
        rotated = (codeword - self.mean) * self.gain @ self.axes
        variances = _step_size(-self.spreads) ** 2
        chosen = int((rotated**2 / variances + np.log(variances)).sum(axis=1).argmin())
        code = round(max(math.log2(scale) + 80, 0) * 2**self.scale_bits / 128) if scale else 0
        payload, step, too_fine = bytes(-(-self.bits // 8)), -1, STEPS
        while too_fine - step > 1:
            coder, middle = _Coder(), (step + too_fine) // 2
            sizes = np.minimum(np.abs(rotated[chosen]) / _step_size(middle) + 0.45, 2**18 - 1).astype(np.int64)
            self._syntax(coder, [code, chosen, middle], np.where(rotated[chosen] < 0, -sizes, sizes))
            fitted = coder.finish(self.bits)
            payload, step, too_fine = (payload, step, middle) if fitted is None else (fitted, middle, too_fine)
        return payload

    def unpack(self, payload: bytes) -> tuple[np.ndarray, float]:
        header, levels = [0, 0, 0], np.zeros(len(self.mean), np.int64)
        self._syntax(_Coder(payload), header, levels)
        codeword = levels * _step_size(header[2]) @ self.axes[header[1]].T / self.gain + self.mean
        return codeword.astype(np.float32), 2 ** (header[0] * 128 / 2**self.scale_bits - 80) if header[0] else 0.0


def _step_size(step: Any) -> Any:
    return 16 * 2.0 ** (-step / 16)
