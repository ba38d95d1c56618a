"""Codewords to payloads of any length, with no retraining.

Codewords are sorted into classes. Each class is rotated to its principal axes, where every coordinate gets the same
step and an entropy code for its own spread: that shares the bits out by variance. A sample takes the finest step
that fits its budget.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from ancinet.bitstream import scaling
from ancinet.bitstream.reports import payload_bytes
from ancinet.core.arrays import Tensors
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows

MAX_CLASSES = 32
MAX_AXES_VALUES = 2**19  # bounds what the classes add to a model file: 1 MB
MAX_ROTATED = 2048  # longer codewords are coded on their own axes
TABLES, BUCKETS = 76, 68
TAIL = 8  # degrees of freedom of the Student distribution behind the tables


def _scale_bits(bits: int) -> int:
    """Enough that the scale's own error stays well below the rest."""
    return min(9 + bits // 128, 16)


def rounded_scales(scales: np.ndarray, bits: int) -> np.ndarray:
    """The scales as payloads of `bits` bits carry them."""
    return scaling.scale_values(scaling.scale_codes(scales, _scale_bits(bits)), _scale_bits(bits))


@dataclass(frozen=True, eq=False)
class Quantiser:
    mean: np.ndarray  # [size]
    gain: np.ndarray  # [1], which normalises the codewords
    axes: np.ndarray  # [class, size, size], or empty
    spreads: np.ndarray  # integers [class, size], on the grid of the steps
    tables: np.ndarray  # cumulative counts [spread over step, bucket]

    def __post_init__(self) -> None:
        from ancinet.bitstream.range_coder import is_table

        classes = len(self.spreads)
        fitting = self.spreads.shape == (classes, self.size) and self.axes.shape[1:] == (self.size, self.size)
        whole = len(self.axes) in (0, classes) and self.tables.shape == (TABLES, BUCKETS + 1)
        if not (classes and fitting and whole and self.spreads.dtype == np.int32 and is_table(self.tables)):
            raise AncinetError("the model's quantiser is not valid")

    @property
    def size(self) -> int:
        return len(self.mean)

    def tensors(self) -> Tensors:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _axes(self) -> np.ndarray:
        return self.axes.astype(np.float32)

    @cached_property
    def _lengths(self) -> np.ndarray:
        """Bits for a level in each bucket, its sign and low bits included."""
        buckets = np.arange(BUCKETS)
        return np.log2(self.tables[:, -1:] / np.diff(self.tables)) + np.maximum(buckets // 4 - 1, 0) + (buckets > 0)

    def pack(self, codewords: np.ndarray, scales: np.ndarray, bits: int) -> np.ndarray:
        """Payloads, uint8 [sample, ⌈bits / 8⌉]."""
        from ancinet.bitstream import quantiser_kernels as kernels  # loads Numba

        values = ((codewords - self.mean) * self.gain).astype(np.float32)
        variances = kernels.step_size.py_func(-self.spreads) ** 2
        classes = _classify(values, self._axes, variances)
        headers = np.column_stack([scaling.scale_codes(scales, _scale_bits(bits)), classes, np.zeros_like(classes)])
        sizes, model, lengths = (bits, 2 ** _scale_bits(bits)), (self.spreads, self.tables), self._lengths

        def pack_rows(values: np.ndarray, headers: np.ndarray) -> np.ndarray:
            payloads = np.empty((len(values), payload_bytes(bits)), np.uint8)
            kernels.pack(values, headers, sizes, model, lengths, payloads)
            return payloads

        return map_rows(pack_rows, _rotate(values, classes, self._axes), headers, rows=128)

    def parse(self, payloads: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
        """The integers in each payload: its scale code, class and step, and its levels."""
        from ancinet.bitstream import quantiser_kernels as kernels  # loads Numba

        headers, levels = np.zeros((len(payloads), 3), np.int64), np.zeros((len(payloads), self.size), np.int64)
        kernels.unpack(np.array(payloads), 2 ** _scale_bits(bits), (self.spreads, self.tables), headers, levels)
        return headers, levels

    def unpack(self, payloads: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
        """Codewords and scales."""
        from ancinet.bitstream.quantiser_kernels import step_size  # loads Numba

        headers, levels = self.parse(payloads, bits)
        values = (levels * step_size.py_func(headers[:, 2:])).astype(np.float32)
        codewords = _rotate(values, headers[:, 1], self._axes.transpose(0, 2, 1)) / self.gain + self.mean
        return codewords, scaling.scale_values(headers[:, 0], _scale_bits(bits))

    @classmethod
    def fit(cls, codewords: np.ndarray, rng: np.random.Generator) -> "Quantiser":
        """Learn the classes from training codewords [sample, size]."""
        from ancinet.bitstream import quantiser_kernels as kernels  # loads Numba

        mean = codewords.mean(axis=0, dtype=np.float64).astype(np.float32)
        axes, variances = _fit_classes((codewords - mean).astype(np.float32), rng)
        gain = max(variances.max(), 1e-30) ** -0.5
        spreads = (
            np.log2(np.maximum(variances * gain**2, 1e-12) / kernels.LARGEST_STEP**2) * kernels.STEPS_PER_OCTAVE / 2
        )
        return cls(
            mean, np.array([gain], np.float32), axes.astype(np.float16), np.rint(spreads).astype(np.int32), _tables()
        )


def _tables() -> np.ndarray:
    from scipy.special import stdtr

    from ancinet.bitstream import quantiser_kernels as kernels
    from ancinet.bitstream.range_coder import cumulative

    buckets = np.arange(BUCKETS + 1)
    shifts = np.maximum(buckets // 4 - 1, 0)
    edges = np.maximum(((buckets - 4 * shifts) << shifts) - 0.5, 0)
    spreads = 2.0 ** ((kernels.NARROWEST + kernels.STEPS_PER_TABLE * np.arange(TABLES)) / kernels.STEPS_PER_OCTAVE)
    return cumulative(-np.diff(stdtr(TAIL, -edges / (spreads[:, None] * np.sqrt(1 - 2 / TAIL)))))


def _rotate(values: np.ndarray, classes: np.ndarray, axes: np.ndarray) -> np.ndarray:
    if not len(axes):
        return values
    rotated = np.empty_like(values)
    for index in np.unique(classes):
        rotated[classes == index] = values[classes == index] @ axes[index]
    return rotated


def _distances(values: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """−2 ln of each row's likelihood under each class's Gaussian, up to a constant: [class, row]."""
    precisions = (1 / variances).astype(np.float32)
    distances = np.array([np.square(values @ basis) @ weights for basis, weights in zip(axes, precisions, strict=True)])
    return distances + np.log(variances).sum(axis=1, keepdims=True)


def _classify(values: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    if len(variances) == 1:
        return np.zeros(len(values), np.int64)
    return _distances(values, axes, variances).argmin(axis=0)


def _gaussians(members: list[np.ndarray], overall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's axes and variances. Imagined samples of the whole keep a small one from claiming too much."""
    imagined = len(overall) / 4
    covariances = np.array([(rows.T @ rows + overall * imagined) / (len(rows) + imagined) for rows in members])
    variances, axes = np.linalg.eigh(covariances)
    return axes, np.maximum(variances, 1e-7 * variances.max() + 1e-30)


def _fit_classes(values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    count, size = values.shape
    if size > MAX_ROTATED:
        return np.empty((0, size, size)), np.square(values).mean(axis=0, keepdims=True)
    class_count = int(np.clip(min(MAX_AXES_VALUES // size**2, count // (8 * size)), 1, MAX_CLASSES))
    overall = values.T @ values / count
    overall += np.diag(overall.diagonal()) * max(size / count - 0.25, 0) / 10  # too few samples leave it singular
    if class_count == 1:
        return _gaussians([values], overall)
    held_out, rest = np.split(values, [count // 8])
    # Sparse channels that point the same way have codewords that are nearly parallel or opposite.
    seeds = rest[rng.choice(len(rest), class_count, replace=False)]
    classes = np.abs(rest @ (seeds / (np.linalg.norm(seeds, axis=1, keepdims=True) + 1e-30)).T).argmax(axis=1)
    for _ in range(7):
        several = _gaussians([rest[classes == index] for index in range(class_count)], overall)
        classes = _classify(rest, *several)
    # Classes must pay for their index. Where fading makes the codewords Gaussian, they do not.
    saved = _distances(held_out, *_gaussians([rest], overall))[0] - _distances(held_out, *several).min(axis=0)
    if saved.mean() / 2 < np.log(class_count):
        return _gaussians([values], overall)
    classes = _classify(values, *several)
    return _gaussians([values[classes == index] for index in range(class_count)], overall)
