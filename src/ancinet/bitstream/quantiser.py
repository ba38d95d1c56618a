"""Codewords to payloads of any length, with no retraining.

Codewords are sorted into classes. Each class is rotated to its principal axes, where every coordinate gets the same
step and an entropy code for its own spread: that shares the bits out by variance. A sample takes the finest step
that fits its budget.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ancinet.bitstream import scaling
from ancinet.bitstream.codeword_classes import Gaussians, classify, fit_classes, rotate
from ancinet.bitstream.reports import payload_bytes
from ancinet.core.arrays import Tensors
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows

if TYPE_CHECKING:
    from ancinet.bitstream.quantiser_kernels import Model

MAX_SPREAD = 2**10  # far beyond the grid of the steps
TABLES = 76  # one for each ratio of a spread to the step
BUCKETS = 68  # of magnitudes
TAIL = 8  # degrees of freedom of the Student distribution behind the tables


class Parsed(NamedTuple):
    """The integers in some payloads."""

    headers: np.ndarray  # [sample, (scale code, class, step)]
    levels: np.ndarray  # [sample, size]


def _scale_bits(bits: int) -> int:
    """Enough that the scale's own error stays well below the rest."""
    return min(9 + bits // 128, 16)


def rounded_scales(scales: np.ndarray, bits: int) -> np.ndarray:
    """`scales` [sample] as payloads of `bits` bits carry them."""
    return scaling.scale_values(scaling.scale_codes(scales, _scale_bits(bits)), _scale_bits(bits))


@dataclass(frozen=True, eq=False)
class Quantiser:
    """Codes real codewords [sample, size], each with the scale of its sample."""

    mean: np.ndarray  # [size]
    gain: np.ndarray  # [1], which normalises the codewords
    axes: np.ndarray  # [class, size, size], or empty
    spreads: np.ndarray  # integers [class, size], on the grid of the steps
    tables: np.ndarray  # cumulative counts [spread over step, bucket]

    def __post_init__(self) -> None:
        from ancinet.bitstream.range_coder import is_table

        classes = len(self.spreads)
        is_valid = (
            classes > 0
            and self.mean.ndim == 1
            and self.gain.shape == (1,)
            and self.gain[0] > 0
            and all(array.dtype.kind == "f" for array in (self.mean, self.gain, self.axes))
            and self.spreads.shape == (classes, self.size)
            and self.spreads.dtype == np.int32
            and np.abs(self.spreads, dtype=np.int64).max() <= MAX_SPREAD
            and self.axes.shape in [(0, self.size, self.size), (classes, self.size, self.size)]
            and self.tables.shape == (TABLES, BUCKETS + 1)
            and is_table(self.tables)
        )
        if not is_valid:
            raise AncinetError("the model's quantiser is not valid")

    @property
    def size(self) -> int:
        return len(self.mean)

    def tensors(self) -> Tensors:
        """What a model file holds: the arguments of the constructor."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _gaussians(self) -> Gaussians:
        from ancinet.bitstream.quantiser_kernels import step_size  # loads Numba

        return Gaussians(self.axes.astype(np.float32), step_size.py_func(-self.spreads) ** 2)

    @cached_property
    def _lengths(self) -> np.ndarray:
        """Bits for a level in each bucket, its sign and low bits included."""
        from ancinet.bitstream.buckets import level_bits  # loads Numba

        return level_bits(self.tables)

    def kernel_model(self, bits: int) -> "Model":
        from ancinet.bitstream.quantiser_kernels import Model  # loads Numba

        return Model(2 ** _scale_bits(bits), self.spreads, self.tables)

    def pack(self, codewords: np.ndarray, scales: np.ndarray, bits: int) -> np.ndarray:
        """Payloads, uint8 [sample, ⌈bits / 8⌉], of `codewords` [sample, size] and their `scales` [sample]."""
        from ancinet.bitstream import quantiser_kernels as kernels  # loads Numba

        values = ((codewords - self.mean) * self.gain).astype(np.float32)
        if not np.isfinite(values).all():
            raise AncinetError("the model is not valid: its codewords overflow")
        classes = classify(values, self._gaussians)
        headers = np.zeros((len(values), 3), np.int64)
        headers[:, kernels.SCALE] = scaling.scale_codes(scales, _scale_bits(bits))
        headers[:, kernels.CLASS] = classes
        model = self.kernel_model(bits)

        def pack_rows(values: np.ndarray, headers: np.ndarray) -> np.ndarray:
            payloads = np.empty((len(values), payload_bytes(bits)), np.uint8)
            kernels.pack(model, self._lengths, values, headers, bits, payloads)
            return payloads

        return map_rows(pack_rows, rotate(values, classes, self._gaussians.axes), headers, rows=128)

    def parse(self, payloads: np.ndarray, bits: int) -> Parsed:
        """The integers in `payloads`, uint8 [sample, byte]."""
        from ancinet.bitstream import quantiser_kernels as kernels  # loads Numba

        headers = np.zeros((len(payloads), 3), np.int64)
        levels = np.zeros((len(payloads), self.size), np.int64)
        kernels.unpack(self.kernel_model(bits), np.array(payloads), headers, levels)
        return Parsed(headers, levels)

    def unpack(self, payloads: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
        """Undo `pack`: codewords [sample, size] and scales [sample]."""
        from ancinet.bitstream import quantiser_kernels as kernels  # loads Numba

        headers, levels = self.parse(payloads, bits)
        steps = kernels.step_size.py_func(headers[:, kernels.STEP, None])
        rotated = (levels * steps).astype(np.float32)
        values = rotate(rotated, headers[:, kernels.CLASS], self._gaussians.axes.transpose(0, 2, 1))
        scales = scaling.scale_values(headers[:, kernels.SCALE], _scale_bits(bits))
        return (values / self.gain + self.mean).astype(np.float32, copy=False), scales

    @classmethod
    def fit(cls, codewords: np.ndarray, rng: np.random.Generator) -> "Quantiser":
        """Learn the classes from training codewords [sample, size]."""
        from ancinet.bitstream import quantiser_kernels as kernels  # loads Numba

        mean = codewords.mean(axis=0, dtype=np.float64).astype(np.float32)
        axes, variances = fit_classes((codewords - mean).astype(np.float32), rng)
        gain = max(variances.max(), 1e-30) ** -0.5
        octaves = np.log2(np.maximum(variances * gain**2, 1e-12) / kernels.LARGEST_STEP**2) / 2
        return cls(
            mean=mean,
            gain=np.array([gain], np.float32),
            axes=axes.astype(np.float16),
            spreads=np.rint(octaves * kernels.STEPS_PER_OCTAVE).astype(np.int32),
            tables=_tables(),
        )


def _tables() -> np.ndarray:
    """Cumulative counts [table, bucket + 1] of Student's distribution, rounded to levels."""
    from scipy.special import stdtr

    from ancinet.bitstream import quantiser_kernels as kernels
    from ancinet.bitstream.buckets import least_magnitudes
    from ancinet.bitstream.range_coder import cumulative

    edges = np.maximum(least_magnitudes(BUCKETS) - 0.5, 0)
    spreads = 2.0 ** ((kernels.NARROWEST + kernels.STEPS_PER_TABLE * np.arange(TABLES)) / kernels.STEPS_PER_OCTAVE)
    student_scales = spreads * np.sqrt(1 - 2 / TAIL)
    beyond_edges = stdtr(TAIL, -edges / student_scales[:, None])
    return cumulative(-np.diff(beyond_edges))
