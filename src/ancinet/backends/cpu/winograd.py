"""3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), which takes a quarter of the multiplications.

Tiles of 6×6 pixels are transformed down and then across, multiplied entry by entry, and brought back as 4×4.
A `call` is a record with the fields of `calls.Call`. A `crew` shares the bands of four rows.
"""

from typing import Any

import numpy as np

from ancinet.backends.cpu import buffers
from ancinet.backends.cpu.crew import takes_part
from ancinet.backends.cpu.emitter import FLOAT_BYTES, LANES, VECTOR_BYTES, Emitter, Value, groups_of, step
from ancinet.backends.cpu.finishing import finish_line
from ancinet.backends.cpu.steps import TILES_AT, Pixels
from ancinet.core.jit import inner

FEWEST_INPUTS = 6  # below this the transforms cost more than they save
SIDE = 6  # of a tile
YIELD = 4  # pixels a side that a tile gives
TILES = 8  # in a strip
STRIP = TILES * YIELD  # the columns that it gives

# A line is one row of a strip, with its margins: [column, lane].
LINE_BYTES = (STRIP + SIDE - YIELD) * VECTOR_BYTES
LINES_BYTES = SIDE * LINE_BYTES
# One line, transformed across: [entry, tile, lane].
ENTRY_BYTES = TILES * VECTOR_BYTES
ENTRIES_BYTES = SIDE * ENTRY_BYTES
GROUP_BYTES = LINES_BYTES + ENTRIES_BYTES  # each group of channels has both, and inputs come before outputs

# From three taps to six entries: the polynomial at 0, ±1, ±2 and infinity, with the interpolation's divisors.
_TO_ENTRIES = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], np.float32) / 24


def suits(inputs: int, height: int, width: int) -> bool:
    """Whether a convolution by a weight of this shape is fastest here."""
    return (height, width) == (3, 3) and inputs >= FEWEST_INPUTS


def scratch_bytes(groups: int) -> int:
    """The room for `groups` of inputs and outputs together."""
    return TILES_AT + groups * GROUP_BYTES


def filters_of(taps: np.ndarray) -> np.ndarray:
    """Taps [input, row, column, output] as filters [entry down, group of outputs, entry across, input, lane]."""
    inputs, _, _, outputs = taps.shape
    padded = np.zeros((3, 3, inputs, groups_of(outputs) * LANES), np.float32)
    padded[..., :outputs] = taps.transpose(1, 2, 0, 3)
    entries = np.kron(_TO_ENTRIES, _TO_ENTRIES) @ padded.reshape(9, -1)
    ordered = entries.reshape(SIDE, SIDE, inputs, -1, LANES).transpose(0, 3, 1, 2, 4)
    filters = buffers.aligned(ordered.size, np.float32).reshape(ordered.shape)
    filters[:] = ordered
    return filters


def _forward(e: Emitter, pixels: list[Value]) -> list[Value]:
    """Six pixels to six entries."""
    even_at_1 = e.scaled_sum(pixels[4], -4.0, pixels[2])
    odd_at_1 = e.scaled_sum(pixels[3], -4.0, pixels[1])
    even_at_2 = e.subtract(pixels[4], pixels[2])
    odd_at_2 = e.subtract(pixels[3], pixels[1])
    return [
        e.scaled_sum(e.scaled_sum(pixels[4], -5.0, pixels[2]), 4.0, pixels[0]),
        e.add(even_at_1, odd_at_1),
        e.subtract(even_at_1, odd_at_1),
        e.scaled_sum(even_at_2, 2.0, odd_at_2),
        e.scaled_sum(even_at_2, -2.0, odd_at_2),
        e.scaled_sum(e.scaled_sum(pixels[5], -5.0, pixels[3]), 4.0, pixels[1]),
    ]


def _inverse(e: Emitter, source: Value, by_entry: int, target: Value, by_pixel: int) -> None:
    """Six entries to four pixels."""
    entries = [e.load(e.at(source, index, by_entry)) for index in range(SIDE)]
    even_at_1 = e.add(entries[1], entries[2])
    odd_at_1 = e.subtract(entries[1], entries[2])
    even_at_2 = e.add(entries[3], entries[4])
    odd_at_2 = e.subtract(entries[3], entries[4])
    pixels = [
        e.add(e.add(entries[0], even_at_1), even_at_2),
        e.scaled_sum(odd_at_1, 2.0, odd_at_2),
        e.scaled_sum(even_at_1, 4.0, even_at_2),
        e.add(e.scaled_sum(odd_at_1, 8.0, odd_at_2), entries[5]),
    ]
    for index, pixel in enumerate(pixels):
        e.store(e.at(target, index, by_pixel), pixel)


@step
def _transform_down(e: Emitter, column: Pixels, first: Value, last: Value, zeros: Value, lines: Value) -> None:
    """Transform six pixels of a column, which are zero outside `first` to `last`, into that column of `lines`."""
    mask = e.first_lanes(column.lanes)
    addresses = [e.within(row, first, last, e.at(column.address, row, column.by_pixel), zeros) for row in range(SIDE)]
    for index, entry in enumerate(_forward(e, [e.load_lanes(address, mask) for address in addresses])):
        e.store(e.at(lines, index, LINE_BYTES), entry)


@step
def _transform_across(e: Emitter, line: Value, entries: Value) -> None:
    with e.loop(line.type(TILES)) as tile, e.register_at_a_time():
        pixels = [e.load(e.at(e.at(line, tile, YIELD * VECTOR_BYTES), index)) for index in range(SIDE)]
        for index, entry in enumerate(_forward(e, pixels)):
            e.store(e.at(e.at(entries, index, ENTRY_BYTES), tile), entry)


@step
def _multiply(e: Emitter, entries: Value, inputs: Value, filters: Value, target: Value) -> None:
    """One entry of every tile, times the filters [input, lane]."""
    lanes = inputs.type(LANES)
    at_once = TILES if e.has_many_registers else TILES // 2
    for first in range(0, TILES, at_once):
        sums = {tile: e.start_sum(e.splat(0.0)) for tile in range(first, first + at_once)}
        with e.loop(inputs) as channel:
            vector = e.load(e.at(filters, channel))
            group_at = e.at(entries, e.builder.udiv(channel, lanes), GROUP_BYTES)
            channel_at = e.at(group_at, e.builder.urem(channel, lanes), FLOAT_BYTES)
            for tile, total in sums.items():
                e.add_product(total, e.broadcast(e.at(channel_at, tile)), vector)
        for tile, total in sums.items():
            e.store(e.at(target, tile), e.total(total))


@step
def _restore_across(e: Emitter, entries: Value, line: Value) -> None:
    with e.loop(line.type(TILES)) as tile, e.register_at_a_time():
        _inverse(e, e.at(entries, tile), ENTRY_BYTES, e.at(line, tile, YIELD * VECTOR_BYTES), VECTOR_BYTES)


@step
def _restore_down(e: Emitter, lines: Value) -> None:
    """In place: the first four lines become rows of the result."""
    with e.loop(lines.type(STRIP)) as column, e.register_at_a_time():
        _inverse(e, e.at(lines, column), LINE_BYTES, e.at(lines, column), LINE_BYTES)


@inner
def _read_strip(call: Any, sample: int, top: int, left: int, scratch: int) -> None:
    """Transform down the columns that the pixels from (`top`, `left`) on depend on."""
    width = call.width
    inputs = call.inputs
    by_pixel = FLOAT_BYTES * inputs
    corner = call.source + ((sample * call.height + top - 1) * width + left - 1) * by_pixel
    first = max(0, 1 - top)
    last = min(SIDE, call.height + 1 - top)
    for group in range(groups_of(inputs)):
        lines = scratch + TILES_AT + group * GROUP_BYTES
        for column in range(STRIP + SIDE - YIELD):
            pixels = Pixels(corner + column * by_pixel + group * VECTOR_BYTES, width * by_pixel, inputs - group * LANES)
            is_inside = 0 <= left - 1 + column < width
            _transform_down(pixels, first, last if is_inside else first, scratch, lines + column * VECTOR_BYTES)


@inner
def _filter_strip(call: Any, scratch: int) -> None:
    """From the inputs' lines to the outputs'."""
    inputs = call.inputs
    input_groups = groups_of(inputs)
    input_lines = scratch + TILES_AT
    filters = call.filters
    for line in range(SIDE):
        for group in range(input_groups):
            lines = input_lines + group * GROUP_BYTES
            _transform_across(lines + line * LINE_BYTES, lines + LINES_BYTES)
        for group in range(input_groups, input_groups + groups_of(call.outputs)):
            lines = input_lines + group * GROUP_BYTES
            for entry in range(SIDE):
                offset = LINES_BYTES + entry * ENTRY_BYTES
                _multiply(input_lines + offset, inputs, filters, lines + offset)
                filters += inputs * VECTOR_BYTES
            _restore_across(lines + LINES_BYTES, lines + line * LINE_BYTES)


@inner
def _write_strip(call: Any, sample: int, top: int, left: int, scratch: int) -> None:
    for group in range(groups_of(call.outputs)):
        lines = scratch + TILES_AT + (groups_of(call.inputs) + group) * GROUP_BYTES
        _restore_down(lines)
        for row in range(min(YIELD, call.height - top)):
            pixel = (sample * call.height + top + row) * call.width + left
            finish_line(call, lines + row * LINE_BYTES, pixel, min(STRIP, call.width - left), group, scratch)


@inner
def convolve(call: Any, crew: Any) -> None:
    """Fill the call's target. There is no way back through this one."""
    scratch = crew.scratch
    for sample in range(call.samples):
        while takes_part(crew, (call.height + YIELD - 1) // YIELD):
            for top in range(crew.first * YIELD, crew.stop * YIELD, YIELD):
                for left in range(0, call.width, STRIP):
                    _read_strip(call, sample, top, left, scratch)
                    _filter_strip(call, scratch)
                    _write_strip(call, sample, top, left, scratch)
