"""The payload of a quantised codeword: scale, class, step, then one entropy-coded level a coordinate.

A level is coded as the bucket of its magnitude, then the magnitude's low bits and its sign, which are uniform.
"""

from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import inner, kernel

STEPS = np.int64(256)
STEPS_PER_OCTAVE = 16
STEPS_PER_TABLE = 4
LARGEST_STEP = 16.0  # over the widest coordinate's spread. Step 0 then codes nothing, so it always fits
NARROWEST = -4 * STEPS_PER_OCTAVE  # the spread of table 0, in steps of the grid
LAGRANGE_MULTIPLIER = 0.13  # the squared steps of error that one bit is worth

SCALE, CLASS, STEP = range(3)  # the fields of a header


class Model(NamedTuple):
    """What both ends need to parse a payload."""

    scales: int  # how many codes of scale there are
    spreads: np.ndarray  # integers [class, coordinate], on the grid of the steps
    tables: np.ndarray  # cumulative counts [spread over step, bucket]


@inner
def step_size(step: int) -> float:
    return LARGEST_STEP * 2.0 ** (-step / STEPS_PER_OCTAVE)


@inner
def low_bits(bucket: int) -> int:
    """The bits that tell a bucket's magnitudes apart. Those below 8 have a bucket each; then an octave has four."""
    return np.maximum(bucket // 4 - 1, 0)


@inner
def least_magnitude(bucket: int, low_bits: int) -> int:
    return (bucket - 4 * low_bits) << low_bits


@inner
def bucket_of(magnitude: int) -> int:
    shift = 0
    while magnitude >> shift >= 8:
        shift += 1
    return 4 * shift + (magnitude >> shift)


@inner
def table_of(spread: int, step: int, tables: int) -> int:
    """Spreads are in steps of the grid above the largest step, so their ratio to a step is an integer sum."""
    nearest = (spread + step - NARROWEST + STEPS_PER_TABLE // 2) // STEPS_PER_TABLE
    return min(max(nearest, 0), tables - 1)


@inner
def code_level(coder: Coder, level: int, table: np.ndarray) -> int:
    bucket = rc.symbol(coder, bucket_of(abs(level)), table)
    if bucket == 0:
        return 0
    bits = low_bits(bucket)
    low_part = abs(level) & ((1 << bits) - 1)
    sign = 1 if level < 0 else 0
    rest = rc.uniform(coder, 2 * low_part + sign, 2 << bits)
    magnitude = least_magnitude(bucket, bits) + rest // 2
    return -magnitude if rest % 2 else magnitude


@inner
def _code_payload(coder: Coder, model: Model, header: np.ndarray, levels: np.ndarray) -> None:
    header[SCALE] = rc.uniform(coder, header[SCALE], model.scales)
    header[CLASS] = rc.uniform(coder, header[CLASS], len(model.spreads))
    header[STEP] = rc.uniform(coder, header[STEP], STEPS)
    for index in range(len(levels)):
        table = table_of(model.spreads[header[CLASS], index], header[STEP], len(model.tables))
        if table == 0:  # the spread is so far below the step that nothing is sent
            levels[index] = 0
        else:
            levels[index] = code_level(coder, levels[index], model.tables[table])


@inner
def _round(values: np.ndarray, step: int, spreads: np.ndarray, lengths: np.ndarray, levels: np.ndarray) -> float:
    """Round each value to the level with the least error plus weighted length, and return the total bits."""
    per_step = 1 / step_size(step)
    buckets = lengths.shape[1]
    largest = least_magnitude(buckets, low_bits(buckets)) - 1
    total = 0.0
    for index in range(len(values)):
        table = table_of(spreads[index], step, len(lengths))
        if table == 0:
            levels[index] = 0
            continue
        magnitude = min(abs(values[index]) * per_step, largest - 1)
        level = int(magnitude)
        bits_below = lengths[table, bucket_of(level)]
        bits_above = lengths[table, bucket_of(level + 1)]
        error_saved = 2 * (magnitude - level) - 1
        rounds_up = error_saved > LAGRANGE_MULTIPLIER * (bits_above - bits_below)
        total += bits_above if rounds_up else bits_below
        level += 1 if rounds_up else 0
        levels[index] = -level if values[index] < 0 else level
    return total


@kernel
def pack(
    model: Model, lengths: np.ndarray, values: np.ndarray, headers: np.ndarray, bits: int, payloads: np.ndarray
) -> None:
    """Write each row of `values` [sample, coordinate] at the finest step that fits in `bits`.

    `lengths` are the bits of a level, [table, bucket]. `headers` [sample, field] come with their scales and classes.
    """
    room = bits - np.log2(model.scales * len(model.spreads) * STEPS) - 1e-3
    levels = np.empty(values.shape[1], np.int64)
    for sample in range(len(values)):
        header = headers[sample]
        spreads = model.spreads[header[CLASS]]
        # Bisect between a step that fits the budget and one that overflows it.
        fitting = np.int64(0)
        too_fine = STEPS
        while too_fine - fitting > 1:
            middle = (fitting + too_fine) // 2
            if _round(values[sample], middle, spreads, lengths, levels) <= room:
                fitting = middle
            else:
                too_fine = middle
        _round(values[sample], fitting, spreads, lengths, levels)
        header[STEP] = fitting
        coder = rc.start(rc.WRITE, payloads[sample])
        _code_payload(coder, model, header, levels)
        rc.finish(coder, bits)


@kernel
def unpack(model: Model, payloads: np.ndarray, headers: np.ndarray, levels: np.ndarray) -> None:
    """Fill `headers` [sample, field] and `levels` [sample, coordinate]."""
    for sample in range(len(payloads)):
        _code_payload(rc.start(rc.READ, payloads[sample]), model, headers[sample], levels[sample])
