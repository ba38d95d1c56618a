"""Numeric arrays in a file, where they lie in it, and how several of them make one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ancinet.core.errors import blame

Box = tuple[slice, ...]


class Slot(NamedTuple):
    """One place in a cell array, a struct array or a list."""

    position: int  # from 0, in MATLAB's order
    shape: tuple[int, ...]  # of the whole cell array
    in_struct_array: bool = False


Address = tuple[str | Slot, ...]  # the way to an array: names of variables, fields or groups, and slots


def name_of(address: Address) -> str:
    """The dotted name that all arrays along the same path through cells share."""
    return ".".join(step for step in address if isinstance(step, str))


@dataclass(frozen=True)
class Variable:
    """A numeric array that can be read box by box, with its axes in the order that the tool that saved it shows."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Box], np.ndarray]
    is_list: bool = False  # the items of a cell array, list or folder, stacked along a new first axis
    joined_axis: int | None = None  # along which files of different lengths follow one another

    @classmethod
    def of(cls, array: np.ndarray) -> "Variable":
        return cls(array.shape, array.dtype, array.__getitem__)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def everything(self) -> Box:
        return tuple(slice(0, size) for size in self.shape)

    def describe(self) -> str:
        return f"a {'complex' if self.is_complex else 'real'} array of shape {list(self.shape)}"


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fciu"


def from_parts(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """Complex numbers, in at least single precision."""
    values = np.empty_like(real, np.result_type(real, imaginary, np.complex64))
    values.real = real
    values.imag = imaginary
    return values


def _common_dtype(items: Sequence[Variable]) -> np.dtype:
    # MATLAB stores a complex matrix as real where it can, as for a user with no path.
    return np.result_type(*{item.dtype for item in items})


def stacked(items: Sequence[Variable]) -> Variable:
    """Arrays of one shape as [item, ...]."""
    dtype = _common_dtype(items)

    def read(box: Box) -> np.ndarray:
        return np.stack([item.read(box[1:]) for item in items[box[0]]], dtype=dtype)

    return Variable((len(items), *items[0].shape), dtype, read, is_list=True)


def joined(items: Sequence[Variable], axis: int) -> Variable:
    """Arrays that differ only in the length of `axis`, one after another along it."""
    dtype = _common_dtype(items)
    edges = [0, *accumulate(item.shape[axis] for item in items)]

    def read(box: Box) -> np.ndarray:
        pieces = []
        for item, first in zip(items, edges, strict=False):
            start = max(box[axis].start - first, 0)
            stop = min(box[axis].stop - first, item.shape[axis])
            if start < stop:
                pieces.append(item.read((*box[:axis], slice(start, stop), *box[axis + 1 :])))
        return np.concatenate(pieces, axis, dtype=dtype)

    shape = items[0].shape
    return Variable((*shape[:axis], edges[-1], *shape[axis + 1 :]), dtype, read, joined_axis=axis)


def corner(variable: Variable, entries: int) -> np.ndarray:
    """The first `entries` or so of an array, with its longest axes cut short."""
    sizes = list(variable.shape)
    while np.prod(sizes, dtype=float) > entries:
        sizes[int(np.argmax(sizes))] //= 2
    with blame("it is damaged or cut short"):
        return variable.read(tuple(slice(0, size) for size in sizes))
