"""The operations for code that takes arrays or tensors, on NumPy arrays. `tensor_ops` has the same names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ancinet.core import arrays
from ancinet.core.threads import map_rows

column_stack = np.column_stack
diff = np.diff
energies = arrays.energies
exp = np.exp
log = np.log
maximum = np.maximum
minimum = np.minimum
ones_like = np.ones_like
sort = np.sort
sqrt = np.sqrt
where = np.where


def single(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


def widened(values: np.ndarray) -> np.ndarray:
    """In a precision that holds their squares."""
    return values.astype(np.float64)


def largest(values: np.ndarray) -> np.ndarray:
    """Of each sample in [sample, ...]."""
    return values.max(axis=tuple(range(1, values.ndim)), initial=-np.inf)


def upper_median(values: np.ndarray) -> np.ndarray:
    """Of each sample in [sample, entry]."""
    middle = values.shape[1] // 2
    return np.partition(values, middle)[:, middle]


def line_means(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of float32 [sample, row, column]: each row's mean [sample, row], and each column's [sample, column]."""
    _, rows, columns = images.shape
    return images @ np.full(columns, 1 / columns, np.float32), np.full(rows, 1 / rows, np.float32) @ images


def group_means(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Of [sample, line]: the means [sample, group] of the lines from each edge up to the next."""
    return np.add.reduceat(values, edges[:-1], axis=1) / np.diff(edges)


def wrapped_means(images: np.ndarray, height: int, width: int) -> np.ndarray:
    """Of [sample, row, column]: the mean of a box around each entry. Both axes wrap around."""
    from scipy.ndimage import uniform_filter

    return uniform_filter(images, (1, height, width), mode="wrap")


def by_case(
    condition: np.ndarray, if_true: Callable[[Any], np.ndarray], if_false: Callable[[Any], np.ndarray]
) -> np.ndarray:
    """[sample, value], from the function that `condition` [sample] picks. Each is given an index of samples."""
    chosen = if_true(condition)
    result = np.empty((len(condition), chosen.shape[1]), chosen.dtype)
    result[condition] = chosen
    result[~condition] = if_false(~condition)
    return result


def in_cache(function: Callable[..., np.ndarray], images: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """`function` of the samples, a few at a time on every core."""
    return map_rows(function, images, *others, rows=arrays.chunk_rows(images.shape[1:]) // 32 + 1)
