"""Codewords to payloads and back, with NumPy alone. `ancinet export` copies this file beside the ONNX halves.

It is the reference for a port: slow and short, with the range coder on whole integers. The library decodes what it
writes and it decodes what the library writes, and the tests hold it to that.
"""

import math
from typing import Any, NamedTuple

import numpy as np

STEPS = 256  # sizes of the quantiser's step, from the coarsest to the finest
WINDOW = 56  # bits of the coder's range
LARGEST_LEVEL = 2**18 - 1
ROUNDING = 0.45  # below a half, since smaller levels cost fewer bits
SCALE_OCTAVES = 128  # that a scale may span
LOWEST_OCTAVE = -80


class _Header(NamedTuple):
    scale_code: int  # 0 for a channel of zeros
    transform: int  # which of the quantiser's axes and spreads the levels use
    step: int


class _Coder:
    """Writes when it is given no payload, and reads when it is.

    The message so far is the interval from `low` to `low + range`, in units of 2 ** -bits.
    """

    def __init__(self, payload: bytes | None = None) -> None:
        self.payload = payload
        self.low = 0
        self.range = 1 << WINDOW
        self.bits = WINDOW

    def code(self, value: int, counts: Any) -> int:
        """Write `value`, or read one in its place. `counts` is cumulative: a table, or a range for equal odds."""
        total = int(counts[-1])
        part = self.range // total
        if self.payload is not None:
            length = self.bits // 8
            seen = int.from_bytes(self.payload[:length].ljust(length, b"\0"))
            target = min((seen - self.low) // part, total - 1)
            value = target if isinstance(counts, range) else int(np.searchsorted(counts, target, side="right")) - 1
        self.low += part * int(counts[value])
        self.range = part * int(counts[value + 1] - counts[value])
        while self.range <= 1 << (WINDOW - 8):
            self.low <<= 8
            self.range <<= 8
            self.bits += 8
        return value

    def code_uniform(self, value: int, count: int) -> int:
        """`code` for one of `count` equally likely values."""
        return self.code(value, range(count + 1))

    def finish(self, bits: int) -> bytes | None:
        """The payload, or None if the message needs more than `bits`."""
        if (self.range << bits) < (1 << self.bits):
            return None
        # The first fraction of `bits` bits that lies in the interval, padded with zeros to whole bytes.
        fraction = _divide_up(self.low << bits, 1 << self.bits)
        length = _divide_up(bits, 8)
        return (fraction << (8 * length - bits)).to_bytes(length)


class PayloadCoder:
    """Packs one codeword and its scale into `bits` bits, with the tables of `quantiser.npz`."""

    def __init__(self, path: Any, bits: int) -> None:
        with np.load(path) as file:
            self.mean = file["mean"]
            self.gain = file["gain"]
            self.spreads = file["spreads"]
            self.tables = file["tables"]
            self.axes = file["axes"].astype(np.float32)
        if len(self.axes) == 0:  # the codeword is coded as it is
            self.axes = np.eye(len(self.mean), dtype=np.float32)[None]
        self.bits = bits
        self.scale_bits = min(9 + bits // 128, 16)

    def pack(self, codeword: np.ndarray, scale: float) -> bytes:
        """The payload for a codeword [size] and its scale, which is in the channel's unit."""
        rotated = (codeword - self.mean) * self.gain @ self.axes
        variances = _step_size(-self.spreads) ** 2
        transform = int((rotated**2 / variances + np.log(variances)).sum(axis=1).argmin())  # the likeliest
        coefficients = rotated[transform]
        scale_code = self._scale_code(scale)

        # Bisect between a step that fits the budget and one that overflows it. If none fits, zeros are sent.
        payload = bytes(_divide_up(self.bits, 8))
        fitting = -1
        too_fine = STEPS
        while too_fine - fitting > 1:
            step = (fitting + too_fine) // 2
            sizes = np.minimum(np.abs(coefficients) / _step_size(step) + ROUNDING, LARGEST_LEVEL).astype(np.int64)
            coder = _Coder()
            self._syntax(coder, _Header(scale_code, transform, step), np.where(coefficients < 0, -sizes, sizes))
            attempt = coder.finish(self.bits)
            if attempt is None:
                too_fine = step
            else:
                fitting = step
                payload = attempt
        return payload

    def unpack(self, payload: bytes) -> tuple[np.ndarray, float]:
        """The float32 codeword [size] and the scale that a payload holds."""
        header, levels = self._syntax(_Coder(payload), _Header(0, 0, 0), np.zeros(len(self.mean), np.int64))
        codeword = levels * _step_size(header.step) @ self.axes[header.transform].T / self.gain + self.mean
        return codeword.astype(np.float32), self._scale(header.scale_code)

    def _scale_code(self, scale: float) -> int:
        if scale == 0:
            return 0
        octaves = math.log2(scale) - LOWEST_OCTAVE
        if not 1 <= octaves <= SCALE_OCTAVES - 1:
            raise ValueError(f"a payload cannot carry a scale of {scale:.0e}: change the data's units")
        return round(octaves * 2**self.scale_bits / SCALE_OCTAVES)

    def _scale(self, code: int) -> float:
        if code == 0:
            return 0.0
        return 2 ** (code * SCALE_OCTAVES / 2**self.scale_bits + LOWEST_OCTAVE)

    def _syntax(self, coder: _Coder, header: _Header, levels: np.ndarray) -> tuple[_Header, np.ndarray]:
        """Write a header and its levels [size], or read them in their place."""
        scale_code = coder.code_uniform(header.scale_code, 2**self.scale_bits)
        transform = coder.code_uniform(header.transform, len(self.spreads))
        step = coder.code_uniform(header.step, STEPS)
        # Each coefficient's table follows from its spread, measured in steps. Table 0 stands for a certain zero.
        tables = ((self.spreads[transform] + step + 66) // 4).clip(0, len(self.tables) - 1)
        coded = np.zeros_like(levels)
        for index in np.flatnonzero(tables):
            coded[index] = _code_level(coder, int(levels[index]), self.tables[tables[index]])
        return _Header(scale_code, transform, step), coded


def _code_level(coder: _Coder, level: int, counts: np.ndarray) -> int:
    """A level is a bucket, which holds its three leading bits, and then its other bits and its sign as they are."""
    size = abs(level)
    shift = max(size.bit_length() - 3, 0)
    bucket = coder.code(4 * shift + (size >> shift), counts)
    if bucket == 0:
        return 0
    shift = max(bucket // 4 - 1, 0)  # again, since a reader knows only the bucket
    sign_bit = 1 if level < 0 else 0
    rest = coder.code_uniform(2 * (size % 2**shift) + sign_bit, 2 ** (shift + 1))
    low_bits, sign_bit = divmod(rest, 2)
    size = ((bucket - 4 * shift) << shift) + low_bits
    return -size if sign_bit else size


def _step_size(step: Any) -> Any:
    return 16 * 2.0 ** (-step / 16)


def _divide_up(numerator: int, denominator: int) -> int:
    return (numerator + denominator - 1) // denominator
