"""The payload of a quantised codeword: scale, class, step, then one entropy-coded integer a coordinate."""

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import inner, kernel

STEPS = 256
STEPS_PER_OCTAVE = 16
STEPS_PER_TABLE = 4
LARGEST_STEP = 16.0  # over the widest coordinate's spread. Step 0 then codes nothing, so it always fits
NARROWEST = -4 * STEPS_PER_OCTAVE  # the spread of table 0, in steps of the grid
RATE_WEIGHT = 0.13  # squared steps of error that one bit is worth


@inner
def step_size(step: int) -> float:
    return LARGEST_STEP * 2.0 ** (-step / STEPS_PER_OCTAVE)


@inner
def _table(spread: int, step: int, tables: int) -> int:
    """Spreads are in steps of the grid above the largest step, so their ratio to a step is an integer sum."""
    return min(max((spread + step - NARROWEST + STEPS_PER_TABLE // 2) // STEPS_PER_TABLE, 0), tables - 1)


@inner
def _bucket(magnitude: int) -> int:
    """Magnitudes below 8 have a bucket each; above that an octave has four."""
    shift = 0
    while magnitude >> shift >= 8:
        shift += 1
    return 4 * shift + (magnitude >> shift)


@inner
def _syntax(
    coder: Coder, header: np.ndarray, levels: np.ndarray, scales: int, spreads: np.ndarray, tables: np.ndarray
) -> None:
    header[0] = rc.uniform(coder, header[0], scales)
    header[1] = rc.uniform(coder, header[1], len(spreads))
    header[2] = rc.uniform(coder, header[2], STEPS)
    for index in range(len(levels)):
        level, table = levels[index], _table(spreads[header[1], index], header[2], len(tables))
        if table == 0:
            levels[index] = 0
            continue
        bucket = rc.symbol(coder, _bucket(abs(level)), tables[table])
        if bucket:
            shift = max(bucket // 4 - 1, 0)
            rest = rc.uniform(coder, 2 * (abs(level) & ((1 << shift) - 1)) + (level < 0), 2 << shift)
            magnitude = ((bucket - 4 * shift) << shift) + rest // 2
            levels[index] = -magnitude if rest % 2 else magnitude
        else:
            levels[index] = 0


@inner
def _round(values: np.ndarray, step: int, spreads: np.ndarray, lengths: np.ndarray, levels: np.ndarray) -> float:
    """Round each value to the level with the least error plus weighted length, and return the total length."""
    per_step, largest, total = 1 / step_size(step), (8 << (lengths.shape[1] // 4 - 2)) - 1, 0.0
    for index in range(len(values)):
        table, magnitude = _table(spreads[index], step, len(lengths)), min(abs(values[index]) * per_step, largest - 1)
        level = int(magnitude) if table else 0
        if table:
            below, above = lengths[table, _bucket(level)], lengths[table, _bucket(level + 1)]
            up = 2 * (magnitude - level) - 1 > RATE_WEIGHT * (above - below)
            level, total = level + up, total + (above if up else below)
        levels[index] = -level if values[index] < 0 else level
    return total


@kernel
def pack(
    values: np.ndarray,
    headers: np.ndarray,
    sizes: tuple[int, int],
    model: tuple[np.ndarray, ...],
    lengths: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each row of `values` at the finest step that fits. `sizes` is the budget and the number of scales."""
    (bits, scales), (spreads, tables) = sizes, model
    room = bits - np.log2(scales * len(spreads) * STEPS) - 1e-3
    levels = np.empty(values.shape[1], np.int64)
    for sample in range(len(values)):
        header, step, too_fine = headers[sample], 0, STEPS
        while too_fine - step > 1:
            middle = (step + too_fine) // 2
            fits = _round(values[sample], middle, spreads[header[1]], lengths, levels) <= room
            step, too_fine = (middle, too_fine) if fits else (step, middle)
        _round(values[sample], step, spreads[header[1]], lengths, levels)
        header[2] = step
        coder = rc.start(rc.WRITE, out[sample])
        _syntax(coder, header, levels, scales, spreads, tables)
        rc.finish(coder, bits)


@kernel
def unpack(
    payloads: np.ndarray, scales: int, model: tuple[np.ndarray, ...], headers: np.ndarray, levels: np.ndarray
) -> None:
    for sample in range(len(payloads)):
        _syntax(rc.start(rc.READ, payloads[sample]), headers[sample], levels[sample], scales, model[0], model[1])
