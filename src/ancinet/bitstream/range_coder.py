"""A range coder on integers alone, so that a payload parses the same on every machine.

A payload's syntax is written once, as calls to `symbol` and `uniform`; the coder's mode makes those calls measure,
write or read it. It is Numba code because encoders measure many candidates a sample inside their own loops,
and it ends on a bit, where library coders end on a 32-bit word.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ancinet.core.jit import ONE, ZERO, allocating, inlined, inner

MEASURE, WRITE, READ = np.arange(3)  # not literals, each of which would compile its own copy
TABLE_TOTAL = 2**16  # the usual sum of a table's counts, apart from its floor of 1 each

_MODE, _LOW, _RANGE, _SHIFTED = range(4)
_WINDOW = 56  # bits of the interval that are held at a time


class Coder(NamedTuple):
    state: np.ndarray  # the mode, the interval's low end and its range, and how many bytes have left the window
    payload: np.ndarray  # uint8 [byte]


class Mark(NamedTuple):
    """A point in a message that is being measured."""

    range: int
    shifted: int


def cumulative(weights: np.ndarray, total: int = TABLE_TOTAL) -> np.ndarray:
    """Tables for `symbol`, int32 [..., symbol + 1], from weights [..., symbol]. No symbol is impossible."""
    shares = weights / weights.cumsum(axis=-1)[..., -1:]  # the order of a running sum is the same on every machine
    return running_counts(1 + np.floor(shares * total))


def running_counts(counts: np.ndarray) -> np.ndarray:
    """Tables for `symbol` from whole counts [..., symbol]."""
    tables = np.zeros((*counts.shape[:-1], counts.shape[-1] + 1), np.int32)
    counts.astype(np.int32).cumsum(axis=-1, out=tables[..., 1:])
    return tables


def is_table(tables: np.ndarray) -> bool:
    """Whether `tables` [..., symbol + 1] is safe to code with."""
    if tables.dtype != np.int32 or tables[..., 0].any():
        return False
    return bool((np.diff(tables.astype(np.int64)) > 0).all())


@allocating
def start(mode: int, payload: np.ndarray) -> Coder:
    """A coder at the start of `payload`, uint8 [byte]. Writing clears it; measuring leaves it alone."""
    state = np.empty(4, np.int64)
    state[_MODE] = mode
    state[_LOW] = 0
    state[_RANGE] = 1 << _WINDOW
    state[_SHIFTED] = 0
    if mode == READ:
        for index in range(_WINDOW // 8):
            _shift_in(state, payload, index)
    elif mode == WRITE:
        for index in range(len(payload)):
            payload[index] = 0
    return Coder(state, payload)


@inner
def is_reading(coder: Coder) -> bool:
    return coder.state[_MODE] == READ


@inner
def mark(coder: Coder) -> Mark:
    """Where a measuring coder is, for `rewind`."""
    return Mark(coder.state[_RANGE], coder.state[_SHIFTED])


@inner
def rewind(coder: Coder, to: Mark) -> None:
    """Forget what was measured since `to`."""
    coder.state[_RANGE] = to.range
    coder.state[_SHIFTED] = to.shifted


@inner
def bits_used(coder: Coder) -> float:
    """The length so far. A message fits a payload if this is no more than the payload's bits."""
    return 8 * coder.state[_SHIFTED] + _WINDOW - math.log2(coder.state[_RANGE])


@inner
def whole_bits_used(coder: Coder) -> int:
    """`bits_used` rounded up, in integers alone, so that a syntax may depend on it."""
    bits = 8 * coder.state[_SHIFTED]
    width = coder.state[_RANGE]
    while width < 1 << _WINDOW:
        bits += 1
        width <<= 1
    return bits


@inlined
def _shift_in(state: np.ndarray, payload: np.ndarray, index: int) -> None:
    """Take byte `index` into the window. Past its end a payload is zeros."""
    state[_LOW] <<= 8
    if index < len(payload):
        state[_LOW] |= payload[index]


@inner
def _shift_out(state: np.ndarray, payload: np.ndarray) -> None:
    """Move the window's top byte to the payload."""
    carry = state[_LOW] >> (_WINDOW - 8)
    state[_LOW] = (state[_LOW] & ((1 << (_WINDOW - 8)) - 1)) << 8
    index = state[_SHIFTED]
    while carry and index >= 0:
        if index < len(payload):  # a message that fits has only zeros past the end
            carry += payload[index]
            payload[index] = carry & 255
        carry >>= 8
        index -= 1


@inner
def interval(coder: Coder, first: int, width: int, total: int) -> None:
    """Narrow the range to `width` parts of `total`, from part `first`."""
    state = coder.state
    part = state[_RANGE] // total
    state[_RANGE] = part * width
    if state[_MODE] == READ:
        # Bytes that no encoder wrote may point past the last symbol.
        state[_LOW] = min(state[_LOW] - part * first, state[_RANGE] - 1)
    elif state[_MODE] == WRITE:
        state[_LOW] += part * first
    while state[_RANGE] <= 1 << (_WINDOW - 8):
        if state[_MODE] == READ:
            _shift_in(state, coder.payload, state[_SHIFTED] + _WINDOW // 8)
        elif state[_MODE] == WRITE:
            _shift_out(state, coder.payload)
        state[_RANGE] <<= 8
        state[_SHIFTED] += 1


@inner
def peek(coder: Coder, total: int) -> int:
    """When reading: the part of `total` that the next symbol covers."""
    return min(coder.state[_LOW] // (coder.state[_RANGE] // total), total - 1)


@inner
def uniform(coder: Coder, value: int, count: int) -> int:
    """Code one of `count` equally likely values, and return it."""
    if is_reading(coder):
        value = peek(coder, count)
    interval(coder, value, ONE, count)
    return value


@inner
def choice(coder: Coder, is_true: bool, if_true: int, total: int) -> bool:
    """Code a truth that holds `if_true` times in `total`, and return it."""
    if is_reading(coder):
        is_true = peek(coder, total) < if_true
    if is_true:
        interval(coder, ZERO, if_true, total)
    else:
        interval(coder, if_true, total - if_true, total)
    return is_true


def coded_by(count_below: Callable[[Any, int], int]) -> Any:
    """A compiled `code(coder, value, distribution, values, total)`, which codes one of `values` and returns it.

    `count_below(distribution, value)` is compiled too. It gives the cumulative count, which rises by `total` in all.
    """

    @inner
    def code(coder: Coder, value: int, distribution: Any, values: int, total: int) -> int:
        origin = count_below(distribution, ZERO)
        if is_reading(coder):
            # Bisect for the last value whose counts begin at or below the part that the payload points to.
            part = origin + peek(coder, total)
            value = ZERO
            too_high = values
            while too_high - value > 1:
                middle = (value + too_high) // 2
                if count_below(distribution, middle) <= part:
                    value = middle
                else:
                    too_high = middle
        low = count_below(distribution, value)
        high = count_below(distribution, value + 1)
        interval(coder, low - origin, high - low, total)
        return value

    return code


@inner
def _look_up(table: np.ndarray, value: int) -> np.int64:
    return np.int64(table[value])


_code_by_table = coded_by(_look_up)


@inner
def symbol(coder: Coder, value: int, table: np.ndarray) -> int:
    """Code `value` with the cumulative counts `table` [symbol + 1], and return it."""
    return _code_by_table(coder, value, table, len(table) - 1, np.int64(table[-1]))


@inner
def finish(coder: Coder, bits: int) -> None:
    """End a message that fits in `bits` bits; every later bit of the payload is zero."""
    state = coder.state
    spare = 8 * state[_SHIFTED] + _WINDOW - bits
    if spare > 0:
        state[_LOW] = -(-state[_LOW] >> spare) << spare  # round up to a multiple of 2^spare
    for _ in range(_WINDOW // 8):
        _shift_out(state, coder.payload)
        state[_SHIFTED] += 1
