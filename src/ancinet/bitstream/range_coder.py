"""A range coder on integers alone, so that a payload parses the same on every machine.

A payload's syntax is written once, as calls to `symbol` and `uniform`; the coder's mode makes those calls measure,
write or read it. It is Numba code because encoders measure many candidates a sample inside their own loops,
and it ends on a bit, where library coders end on a 32-bit word.
"""

import math

import numpy as np

from ancinet.core.jit import allocating, inner

MEASURE, WRITE, READ = np.arange(3)  # not literals, each of which would compile its own copy
TABLE_TOTAL = 2**16  # the largest sum of a table's counts that `cumulative` gives, apart from its floor of 1 each

_MODE, _LOW, _RANGE, _SHIFTED = range(4)
_WINDOW = 56
Coder = tuple[np.ndarray, np.ndarray]  # the state and the payload's bytes


def cumulative(weights: np.ndarray) -> np.ndarray:
    """Tables for `symbol` from weights along the last axis. No symbol is impossible."""
    counts = 1 + np.floor(weights / weights.sum(axis=-1, keepdims=True) * TABLE_TOTAL).astype(np.int32)
    return np.concatenate([np.zeros_like(counts[..., :1]), counts.cumsum(axis=-1, dtype=np.int32)], axis=-1)


def is_table(tables: np.ndarray) -> bool:
    """Whether `tables` is safe to code with."""
    rising = tables.dtype == np.int32 and bool((np.diff(tables.astype(np.int64)) > 0).all())
    return rising and not tables[..., 0].any()


@allocating
def start(mode: int, payload: np.ndarray) -> Coder:
    state = np.empty(4, np.int64)
    state[_MODE], state[_LOW], state[_RANGE], state[_SHIFTED] = mode, 0, 1 << _WINDOW, 0
    if mode == READ:
        for index in range(_WINDOW // 8):
            state[_LOW] = state[_LOW] << 8 | (payload[index] if index < len(payload) else 0)
    elif mode == WRITE:
        for index in range(len(payload)):
            payload[index] = 0
    return state, payload


@inner
def is_reading(coder: Coder) -> bool:
    return coder[0][_MODE] == READ


@inner
def bits_used(coder: Coder) -> float:
    """The length so far. A message fits a payload if this is no more than the payload's bits."""
    return 8 * coder[0][_SHIFTED] + _WINDOW - math.log2(coder[0][_RANGE])


@inner
def whole_bits_used(coder: Coder) -> int:
    """`bits_used` rounded up, in integers alone, so that a syntax may depend on it."""
    bits, width = 8 * coder[0][_SHIFTED], coder[0][_RANGE]
    while width < 1 << _WINDOW:
        bits, width = bits + 1, width << 1
    return bits


@inner
def _shift_out(state: np.ndarray, payload: np.ndarray) -> None:
    at, value = state[_SHIFTED], state[_LOW] >> (_WINDOW - 8)
    state[_LOW] = (state[_LOW] & ((1 << (_WINDOW - 8)) - 1)) << 8
    while value and at >= 0:  # a carry ripples back
        if at < len(payload):  # a message that fits has only zeros past the end
            value += payload[at]
            payload[at] = value & 255
        value, at = value >> 8, at - 1


@inner
def interval(coder: Coder, first: int, width: int, total: int) -> None:
    """Narrow the range to `width` parts of `total`, from part `first`."""
    state, payload = coder
    part = state[_RANGE] // total
    state[_RANGE] = part * width
    if state[_MODE] == READ:
        # Bytes that no encoder wrote may point past the last symbol.
        state[_LOW] = min(state[_LOW] - part * first, state[_RANGE] - 1)
    elif state[_MODE] == WRITE:
        state[_LOW] += part * first
    while state[_RANGE] <= 1 << (_WINDOW - 8):
        if state[_MODE] == READ:
            at = state[_SHIFTED] + _WINDOW // 8
            state[_LOW] = state[_LOW] << 8 | (payload[at] if at < len(payload) else 0)
        elif state[_MODE] == WRITE:
            _shift_out(state, payload)
        state[_RANGE] <<= 8
        state[_SHIFTED] += 1


@inner
def peek(coder: Coder, total: int) -> int:
    """When reading: the part of `total` that the next symbol covers."""
    return min(coder[0][_LOW] // (coder[0][_RANGE] // total), total - 1)


@inner
def uniform(coder: Coder, value: int, count: int) -> int:
    """Code one of `count` equally likely values, and return it."""
    if is_reading(coder):
        value = peek(coder, count)
    interval(coder, value, 1, count)
    return value


@inner
def symbol(coder: Coder, value: int, table: np.ndarray) -> int:
    """Code `value` with the cumulative counts `table`, and return it."""
    if is_reading(coder):
        part, value, above = peek(coder, table[-1]), 0, len(table) - 1
        while above - value > 1:
            middle = (value + above) // 2
            value, above = (middle, above) if table[middle] <= part else (value, middle)
    interval(coder, table[value], table[value + 1] - table[value], table[-1])
    return value


@inner
def finish(coder: Coder, bits: int) -> None:
    """End a message that fits in `bits` bits; every later bit of the payload is zero."""
    state, payload = coder
    spare = 8 * state[_SHIFTED] + _WINDOW - bits
    if spare > 0:
        state[_LOW] = -(-state[_LOW] >> spare) << spare
    for _ in range(_WINDOW // 8):
        _shift_out(state, payload)
        state[_SHIFTED] += 1
