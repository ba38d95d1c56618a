"""Trellis-coded quantisation (Marcellin and Fischer, 1990) with four states. It gains 1 dB over plain rounding.

Two quantisers take turns: one has the whole steps, the other zero and the half steps between them. Whether a level is
odd decides the next state, and with it the quantiser.
"""

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.quantiser_kernels import STEPS, bucket_of, code_level, step_size, table_of
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import ZERO, allocating, inner

STATES = 4
NEXT = np.array([[0, 2], [2, 0], [1, 3], [3, 1]])  # [state, parity]
LAGRANGE_MULTIPLIER = 0.09  # the squared steps of error that one bit is worth
LARGEST_LEVEL = 2**15 - 3


@inner
def _magnitude(level: int, state: int) -> float:
    """In steps, of a `level` of 0 or more."""
    return level - 0.5 if level and state // 2 else float(level)


@allocating
def _round(values: np.ndarray, step: int, spreads: np.ndarray, lengths: np.ndarray, levels: np.ndarray) -> float:
    """By Viterbi's search, fill the `levels` with the least error plus weighted length, and return their bits."""
    per_step = 1 / step_size(step)
    chosen = np.empty((len(values), STATES), np.int32)  # the level that leads to each state, times STATES, plus whence
    costs = np.empty((2, STATES))  # before a value and after it, in turn
    now = 0
    for state in range(STATES):
        costs[now, state] = np.inf if state else 0.0
    for index in range(len(values)):
        table = table_of(spreads[index], step, lengths.shape[1])
        if table == 0:  # the spread is so far below the step that nothing is sent
            continue
        wanted = min(abs(values[index]) * per_step, LARGEST_LEVEL)
        for state in range(STATES):
            costs[1 - now, state] = np.inf
        for state in range(STATES):
            below = int(wanted + 0.5 * (state // 2))
            for level in range(below if below > 1 else 0, below + 2):
                bits = lengths[state // 2, table, bucket_of(level)]
                cost = costs[now, state] + (wanted - _magnitude(level, state)) ** 2 + LAGRANGE_MULTIPLIER * bits
                following = NEXT[state, level % 2]
                if cost < costs[1 - now, following]:
                    costs[1 - now, following] = cost
                    chosen[index, following] = level * STATES + state
        now = 1 - now
    state = 0
    for other in range(STATES):
        state = other if costs[now, other] < costs[now, state] else state
    total = 0.0
    for index in range(len(values) - 1, -1, -1):
        table = table_of(spreads[index], step, lengths.shape[1])
        level = 0
        if table:
            level, state = divmod(int(chosen[index, state]), STATES)
            total += lengths[state // 2, table, bucket_of(level)]
        levels[index] = -level if values[index] < 0 else level
    return total


@allocating
def fit_levels(
    values: np.ndarray, spreads: np.ndarray, lengths: np.ndarray, room: float, too_fine: int, levels: np.ndarray
) -> int:
    """Round `values` at the finest step before `too_fine` whose `levels` take at most `room` bits, and return it.

    `lengths` are the bits of a level, [quantiser, table, bucket].
    """
    fitting = ZERO
    while too_fine - fitting > 1:
        middle = (fitting + too_fine) // 2
        if _round(values, middle, spreads, lengths, levels) <= room:
            fitting = middle
        else:
            too_fine = middle
    _round(values, fitting, spreads, lengths, levels)
    return fitting


@inner
def code_levels(
    coder: Coder, step: int, spreads: np.ndarray, tables: np.ndarray, levels: np.ndarray, values: np.ndarray
) -> None:
    """Code the step and the levels, and fill `values` with what they stand for."""
    step = rc.uniform(coder, step, STEPS)
    size = step_size(step)
    state = ZERO
    for index in range(len(levels)):
        table = table_of(spreads[index], step, tables.shape[1])
        values[index] = 0
        if table:
            level = code_level(coder, levels[index], tables[state // 2, table])
            values[index] = (-size if level < 0 else size) * _magnitude(abs(level), state)
            state = NEXT[state, abs(level) % 2]
