"""Subsets as single numbers. A subset is a sorted row of distinct members of range(choices)."""

import math

import numpy as np


def _binomials(choices: int, size: int) -> np.ndarray:
    table = [[math.comb(member, place + 1) for member in range(choices)] for place in range(size)]
    return np.array(table, np.int64).reshape(size, choices)


def subset_number(subsets: np.ndarray, choices: int) -> np.ndarray:
    """The number [...] of each of `subsets` [..., member] in the combinatorial number system."""
    size = subsets.shape[-1]
    return _binomials(choices, size)[np.arange(size), subsets].sum(axis=-1)


def numbered_subset(numbers: np.ndarray, choices: int, size: int) -> np.ndarray:
    """Undo `subset_number`."""
    subsets = np.empty((*numbers.shape, size), np.int64)
    for place, binomials in reversed(list(enumerate(_binomials(choices, size)))):
        subsets[..., place] = np.searchsorted(binomials, numbers, side="right") - 1
        numbers = numbers - binomials[subsets[..., place]]
    return subsets


def subset_index(subsets: np.ndarray, choices: int) -> np.ndarray:
    """As `subset_number`, in the standard's numbering, which counts the members down from the last choice."""
    return subset_number(np.sort(choices - 1 - subsets), choices)


def largest(powers: np.ndarray, count: int) -> np.ndarray:
    """The subset of the `count` largest along the last axis."""
    return np.sort(np.argsort(-powers)[..., :count])
