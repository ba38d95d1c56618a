"""Convolution in the Fourier domain, a strip of an image at a time, so that its spectra never leave the cache.

Scratch space holds a zero, a line of pixels, each group of channels' tiles, and then a strip's rows.
"""

from typing import Any

import numpy as np

from ancinet.backends.cpu import steps
from ancinet.backends.cpu.emitter import HALF_VECTOR_BYTES, LANES, VECTOR_BYTES
from ancinet.backends.cpu.steps import (
    BIN_BYTES,
    FEW_TILES,
    GROUP_BYTES,
    MANY_TILES,
    PRODUCT_ROWS,
    ROW_BINS,
    ROW_BYTES,
    TALL,
    TILE_BYTES,
    TILES_BYTES,
    WIDE,
)
from ancinet.core.jit import inner

LINE_AT, TILES_AT = BIN_BYTES, BIN_BYTES + ROW_BYTES


def groups_of(channels: int) -> int:
    """How many vectors hold `channels`."""
    return -(-channels // LANES)


def product_rows(outputs: int) -> int:
    return -(-outputs // PRODUCT_ROWS) * PRODUCT_ROWS


def strip_step(width: int, reach: int) -> int:
    """The columns that a strip yields. A lone strip's two margins are both zeros, so they share their positions."""
    return width if width + reach <= WIDE else WIDE - 2 * reach


def scratch_bytes(groups: int, height: int) -> int:
    return TILES_AT + groups * (GROUP_BYTES + height * ROW_BYTES)


_groups_of, _product_rows, _strip_step = inner(groups_of), inner(product_rows), inner(strip_step)


@inner
def _transform_rows(call: Any, is_partner: int, sample: int, left: int, span: int, line: int, rows: int) -> None:
    """Transform `span` columns from `left`, of the source or its partner, into `rows` [group, row]."""
    height, width, slope, sums = call.height, call.width, call.slope, call.sums
    images, gates = (call.partner, 0) if is_partner else (call.source, call.gates)
    channels = call.target_channels if is_partner else call.source_channels
    groups, first, last = (
        _groups_of(call.outputs if is_partner else call.inputs),
        max(0, -left),
        min(span, width - left),
    )
    for column in range(WIDE):
        steps.copy_lanes((images, 0, line + column * VECTOR_BYTES))
    for row in range(height):
        pixel = (sample * height + row) * width + left
        for group in range(groups):
            channel = group * LANES if group * LANES < channels else 0
            source, lanes = images + 4 * (pixel * channels + channel), channels - channel
            for column in range(first, last):
                at, position = source + 4 * column * channels, column * VECTOR_BYTES
                if gates:
                    signs, total = gates + 2 * ((pixel + column) * groups + group), sums + group * WIDE * VECTOR_BYTES
                    steps.gate_pixel((at, lanes, signs, slope, line + position, total + position))
                else:
                    steps.copy_lanes((at, lanes, line + position))
            steps.row_forward((line, rows + (group * height + row) * ROW_BYTES))


@inner
def _restore_rows(call: Any, sample: int, left: int, span: int, line: int, rows: int) -> None:
    """Undo `_transform_rows` into the target, with the bias, the activation and the addend."""
    height, width, channels, target = call.height, call.width, call.target_channels, call.target
    groups, slope = _groups_of(call.outputs), np.float32(1) if call.gates else call.slope
    signs, by_pixel = (call.signs, 2 * groups) if call.signs else (line + WIDE * VECTOR_BYTES, 0)
    for row in range(height):
        pixel = (sample * height + row) * width + left
        for group in range(groups):
            steps.row_inverse((rows + (group * height + row) * ROW_BYTES, line))
            channel, addend = (group * LANES, call.addend) if group * LANES < channels else (0, target)
            lanes, bias = channels - channel, call.bias + group * VECTOR_BYTES
            addend, addend_lanes = (addend, lanes) if addend else (target, 0)
            at, noted = 4 * (pixel * channels + channel), signs + pixel * by_pixel + 2 * group
            places = addend + at, addend_lanes, target + at, lanes, 4 * channels
            steps.finish_row((line, min(span, width - left), bias, slope, noted, by_pixel) + places)  # noqa: RUF005


@inner
def _filter_columns(call: Any, row_bin: int, rows: int, scratch: int) -> None:
    """For one bin of a strip's rows: transform overlapping tiles, multiply them by the filters, and transform back."""
    height, inputs, outputs, reach = call.height, call.inputs, call.outputs, call.reach_down
    input_groups, output_groups = _groups_of(inputs), _groups_of(outputs)
    step, tiles, rows = TALL - 2 * reach, scratch + TILES_AT, rows + row_bin * BIN_BYTES
    results, by_input = tiles + input_groups * GROUP_BYTES, output_groups * HALF_VECTOR_BYTES
    for start in range(0, height, MANY_TILES * step):
        count = min(-((start - height) // step), MANY_TILES)
        for group in range(input_groups + (output_groups if call.partner else 0)):
            # The partner's rows and tiles lie where the results will go, and its tiles do not overlap.
            lead, span = (reach, TALL) if group < input_groups else (0, step)
            for tile in range(count):
                top, spectrum = start + tile * step - lead, tiles + group * GROUP_BYTES + tile * TILE_BYTES
                source = rows + (group * height + top) * ROW_BYTES
                steps.column_forward((source, max(0, -top), min(span, height - top), scratch, spectrum))
        for index in range(TALL):
            at, which = index * TILES_BYTES, row_bin * TALL + index
            for group in range(input_groups if call.partner else 0):
                products = call.products + (which * input_groups + group) * _product_rows(outputs) * BIN_BYTES
                for output in range(0, outputs, PRODUCT_ROWS):
                    scalars = results + at + output // LANES * GROUP_BYTES + 4 * (output % LANES)
                    steps.add_products(
                        (tiles + at + group * GROUP_BYTES, scalars, count, products + output * BIN_BYTES)
                    )
            filters = call.filters + 2 * which * inputs * by_input
            for group in range(output_groups if call.target else 0):
                ahead = filters + 8 * inputs * by_input + group * inputs * VECTOR_BYTES
                mine, out = filters + group * HALF_VECTOR_BYTES, results + at + group * GROUP_BYTES
                block = tiles + at, inputs, mine, by_input, ahead, out
                steps.filter_many(block) if count > FEW_TILES else steps.filter_few(block)
        for group in range(output_groups if call.target else 0):
            for tile in range(count):
                top, spectrum = start + tile * step, results + group * GROUP_BYTES + tile * TILE_BYTES
                target = rows + ((input_groups + group) * height + top) * ROW_BYTES
                steps.column_inverse((spectrum, target, min(step, height - top), scratch + LINE_AT))


@inner
def convolve(call: Any, scratch: int) -> None:
    step, inputs, line = _strip_step(call.width, call.reach_across), _groups_of(call.inputs), scratch + LINE_AT
    rows = scratch + TILES_AT + (inputs + _groups_of(call.outputs)) * GROUP_BYTES
    results = rows + inputs * call.height * ROW_BYTES
    for sample in range(call.samples):
        for left in range(0, call.width, step):
            for side in range(2 if call.partner else 1):
                first, span, out = (left, step, results) if side else (left - call.reach_across, WIDE, rows)
                _transform_rows(call, side, sample, first, span, line, out)
            for row_bin in range(ROW_BINS):
                _filter_columns(call, row_bin, rows, scratch)
            if call.target:
                _restore_rows(call, sample, left, step, line, results)


@inner
def transform_taps(call: Any, scratch: int) -> None:
    """Taps [input, row, column, output], as images, to half-precision filters [bin, part, input, output]."""
    groups, tile, zero = _groups_of(call.inputs), scratch + TILES_AT, np.int64(0)
    rows, by_part = tile + GROUP_BYTES, call.samples * groups * HALF_VECTOR_BYTES
    for sample in range(call.samples):
        _transform_rows(call, zero, sample, zero, call.width, scratch + LINE_AT, rows)
        for row_bin in range(ROW_BINS):
            for group in range(groups):
                source = rows + group * call.height * ROW_BYTES + row_bin * BIN_BYTES
                steps.column_forward((source, zero, call.height, scratch, tile))
                filters = call.target + 2 * row_bin * TALL * by_part + (sample * groups + group) * HALF_VECTOR_BYTES
                steps.store_halves((tile, filters, by_part))


@inner
def restore_taps(call: Any, scratch: int) -> None:
    """The products that `convolve` has summed to taps [output, row, column, input]. It leaves the products zero."""
    groups, tile, padded = _groups_of(call.outputs), scratch + TILES_AT, _product_rows(call.samples)
    rows, by_bin = tile + GROUP_BYTES, groups * padded * BIN_BYTES
    for sample in range(padded):
        for row_bin in range(ROW_BINS):
            for group in range(groups):
                products = call.source + row_bin * TALL * by_bin + (group * padded + sample) * BIN_BYTES
                steps.take_products((products, by_bin, tile))
                target = rows + group * call.height * ROW_BYTES + row_bin * BIN_BYTES
                steps.column_inverse((tile, target, call.height, scratch + LINE_AT))
        if sample < call.samples:
            _restore_rows(call, sample, np.int64(0), call.width, scratch + LINE_AT, rows)
