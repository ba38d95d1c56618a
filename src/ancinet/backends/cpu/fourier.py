"""Convolution in the Fourier domain, a strip of an image at a time, so that its spectra never leave the cache.

A `call` is a record with the fields of `calls.Call`. Scratch space holds zeros, a line of pixels, each group of
channels' tiles, and then a strip's rows. Among both tiles and rows, the inputs' groups come before the outputs'.
Each member of a `crew` takes a band of whole tiles, so that only the rows at its edge pass between cores.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from ancinet.backends.cpu import steps
from ancinet.backends.cpu.crew import takes_part
from ancinet.backends.cpu.emitter import FLOAT_BYTES, HALF_VECTOR_BYTES, LANES, MASK_BYTES, VECTOR_BYTES, groups_of
from ancinet.backends.cpu.finishing import finish_line
from ancinet.backends.cpu.steps import (
    BIN_BYTES,
    GROUP_BYTES,
    LINE_AT,
    MANY_TILES,
    PRODUCT_ROWS,
    ROW_BINS,
    ROW_BYTES,
    TALL,
    TILE_BYTES,
    TILES_AT,
    TILES_BYTES,
    WIDE,
)
from ancinet.core.jit import ZERO, inner

BINS_AHEAD = 4  # how far ahead filters are prefetched


class Band(NamedTuple):
    """Consecutive rows of one sample."""

    sample: int
    top: int
    bottom: int  # the first row after them


@register_jitable
def product_rows(outputs: int) -> int:
    """`outputs`, rounded up to what `steps.add_products` writes."""
    return (outputs + PRODUCT_ROWS - 1) // PRODUCT_ROWS * PRODUCT_ROWS


@register_jitable
def strip_step(width: int, reach: int) -> int:
    """The columns that a strip yields. A lone strip's two margins are both zeros, so they share their positions."""
    return width if width + reach <= WIDE else WIDE - 2 * reach


def scratch_bytes(groups: int, height: int) -> int:
    """The room for `groups` of inputs and outputs together, of images with `height` rows."""
    return TILES_AT + groups * (GROUP_BYTES + height * ROW_BYTES)


@inner
def _transform_rows(call: Any, is_partner: bool, band: Band, left: int, span: int, line: int, rows: int) -> None:
    """Transform `span` columns from `left`, of the source or its partner, into `rows` [group, row]."""
    # The fields are read once, since the compiler cannot tell that the stores leave them alone.
    height = call.height
    width = call.width
    slope = call.slope
    sums = call.sums
    if is_partner:
        images = call.partner
        gates = 0
        channels = call.target_channels
        groups = groups_of(call.outputs)
    else:
        images = call.source
        gates = call.gates
        channels = call.source_channels
        groups = groups_of(call.inputs)
    # The line stays zero outside the image.
    first = max(0, -left)
    last = min(span, width - left)
    for column in range(WIDE):
        steps.clear(line + column * VECTOR_BYTES)
    for row in range(band.top, band.bottom):
        pixel = (band.sample * height + row) * width + left
        for group in range(groups):
            channel = group * LANES if group * LANES < channels else 0
            lanes = channels - channel
            for column in range(first, last):
                source = images + FLOAT_BYTES * ((pixel + column) * channels + channel)
                target = line + column * VECTOR_BYTES
                if gates:
                    signs = gates + MASK_BYTES * ((pixel + column) * groups + group)
                    total = sums + (group * WIDE + column) * VECTOR_BYTES
                    steps.gate_pixel(source, lanes, signs, slope, target, total)
                else:
                    steps.copy_lanes(source, lanes, target)
            steps.row_forward(line, rows + (group * height + row) * ROW_BYTES)


@inner
def _restore_rows(call: Any, band: Band, left: int, span: int, scratch: int, rows: int) -> None:
    """Undo `_transform_rows` into the target, with the bias, the activation and the addend."""
    line = scratch + LINE_AT
    for row in range(band.top, band.bottom):
        pixel = (band.sample * call.height + row) * call.width + left
        for group in range(groups_of(call.outputs)):
            steps.row_inverse(rows + (group * call.height + row) * ROW_BYTES, line)
            finish_line(call, line, pixel, min(span, call.width - left), group, scratch)


@inner
def _transform_tiles(call: Any, rows: int, start: int, count: int, scratch: int) -> None:
    """Transform `count` overlapping tiles of one bin of `rows`, from row `start` down."""
    height = call.height
    step = TALL - 2 * call.reach_down
    input_groups = groups_of(call.inputs)
    # The partner's rows and tiles lie where the results will go, and its tiles do not overlap.
    partner_groups = groups_of(call.outputs) if call.partner else 0
    for group in range(input_groups + partner_groups):
        margin = call.reach_down if group < input_groups else 0
        span = TALL if group < input_groups else step
        for tile in range(count):
            top = start + tile * step - margin
            source = rows + (group * height + top) * ROW_BYTES
            target = scratch + TILES_AT + group * GROUP_BYTES + tile * TILE_BYTES
            steps.column_forward(source, first=max(0, -top), last=min(span, height - top), zeros=scratch, tile=target)


@inner
def _multiply_tiles(call: Any, row_bin: int, count: int, scratch: int) -> None:
    """Bin by bin, correlate `count` tiles with the partner's, and then multiply them by the filters."""
    inputs = call.inputs
    outputs = call.outputs
    input_groups = groups_of(inputs)
    output_groups = groups_of(outputs)
    by_input = output_groups * HALF_VECTOR_BYTES
    by_bin = 2 * inputs * by_input
    for column_bin in range(TALL):
        bin_index = row_bin * TALL + column_bin
        tiles = scratch + TILES_AT + column_bin * TILES_BYTES
        results = tiles + input_groups * GROUP_BYTES
        if call.partner:
            for group in range(input_groups):
                products = call.products + (bin_index * input_groups + group) * product_rows(outputs) * BIN_BYTES
                for output in range(0, outputs, PRODUCT_ROWS):
                    partner = results + output // LANES * GROUP_BYTES + FLOAT_BYTES * (output % LANES)
                    steps.add_products(tiles + group * GROUP_BYTES, partner, count, products + output * BIN_BYTES)
        if call.target:
            bin_filters = call.filters + bin_index * by_bin
            for group in range(output_groups):
                filters = bin_filters + group * HALF_VECTOR_BYTES
                ahead = bin_filters + BINS_AHEAD * by_bin + group * inputs * VECTOR_BYTES
                target = results + group * GROUP_BYTES
                if count > 4:
                    steps.filter_6_tiles(tiles, inputs, filters, by_input, ahead, target)
                elif count == 4:
                    steps.filter_4_tiles(tiles, inputs, filters, by_input, ahead, target)
                elif count == 3:
                    steps.filter_3_tiles(tiles, inputs, filters, by_input, ahead, target)
                else:
                    steps.filter_2_tiles(tiles, inputs, filters, by_input, ahead, target)


@inner
def _restore_tiles(call: Any, rows: int, start: int, count: int, scratch: int) -> None:
    """Undo `_transform_tiles` for the outputs, keeping the rows that did not wrap around."""
    height = call.height
    step = TALL - 2 * call.reach_down
    input_groups = groups_of(call.inputs)
    for group in range(input_groups, input_groups + groups_of(call.outputs)):
        for tile in range(count):
            top = start + tile * step
            source = scratch + TILES_AT + group * GROUP_BYTES + tile * TILE_BYTES
            target = rows + (group * height + top) * ROW_BYTES
            steps.column_inverse(source, target, last=min(step, height - top), discard=scratch + LINE_AT)


@inner
def _convolve_band(call: Any, band: Band, scratch: int) -> None:
    columns = strip_step(call.width, call.reach_across)
    tile_step = TALL - 2 * call.reach_down
    line = scratch + LINE_AT
    input_groups = groups_of(call.inputs)
    input_rows = scratch + TILES_AT + (input_groups + groups_of(call.outputs)) * GROUP_BYTES
    output_rows = input_rows + input_groups * call.height * ROW_BYTES
    reached = Band(band.sample, max(0, band.top - call.reach_down), min(call.height, band.bottom + call.reach_down))
    for left in range(0, call.width, columns):
        # Numba compiles a function again for each literal argument, so constants are given NumPy's types.
        _transform_rows(call, np.bool_(False), reached, left - call.reach_across, np.int64(WIDE), line, input_rows)
        if call.partner:
            _transform_rows(call, np.bool_(True), band, left, columns, line, output_rows)
        for row_bin in range(ROW_BINS):
            rows = input_rows + row_bin * BIN_BYTES
            for start in range(band.top, band.bottom, MANY_TILES * tile_step):
                count = min((band.bottom - start + tile_step - 1) // tile_step, MANY_TILES)
                _transform_tiles(call, rows, start, count, scratch)
                _multiply_tiles(call, row_bin, count, scratch)
                if call.target:
                    _restore_tiles(call, rows, start, count, scratch)
        if call.target:
            _restore_rows(call, band, left, columns, scratch, output_rows)


@inner
def convolve(call: Any, crew: Any) -> None:
    """Fill the call's target, and add to its products, where it has them. Only a lone thread may have those."""
    tile_step = TALL - 2 * call.reach_down
    for sample in range(call.samples):
        while takes_part(crew, (call.height + tile_step - 1) // tile_step):
            band = Band(sample, crew.first * tile_step, min(crew.stop * tile_step, call.height))
            _convolve_band(call, band, crew.scratch)


@inner
def transform_taps(call: Any, scratch: int) -> None:
    """Taps [input, row, column, output], as images, to half-precision filters [bin, part, input, output]."""
    groups = groups_of(call.inputs)
    tile = scratch + TILES_AT
    rows = tile + GROUP_BYTES
    by_part = call.samples * groups * HALF_VECTOR_BYTES
    for sample in range(call.samples):
        whole = Band(sample, ZERO, call.height)
        _transform_rows(call, np.bool_(False), whole, ZERO, call.width, scratch + LINE_AT, rows)
        for row_bin in range(ROW_BINS):
            for group in range(groups):
                source = rows + group * call.height * ROW_BYTES + row_bin * BIN_BYTES
                steps.column_forward(source, first=0, last=call.height, zeros=scratch, tile=tile)
                filters = call.target + 2 * row_bin * TALL * by_part + (sample * groups + group) * HALF_VECTOR_BYTES
                steps.store_halves(tile, filters, by_part)


@inner
def restore_taps(call: Any, scratch: int) -> None:
    """The products that `convolve` has summed to taps [output, row, column, input]. It leaves the products zero."""
    groups = groups_of(call.outputs)
    tile = scratch + TILES_AT
    rows = tile + GROUP_BYTES
    padded = product_rows(call.samples)
    by_bin = groups * padded * BIN_BYTES
    for sample in range(padded):
        for row_bin in range(ROW_BINS):
            for group in range(groups):
                products = call.source + row_bin * TALL * by_bin + (group * padded + sample) * BIN_BYTES
                steps.take_products(products, by_bin, tile)
                target = rows + group * call.height * ROW_BYTES + row_bin * BIN_BYTES
                steps.column_inverse(tile, target, last=call.height, discard=scratch + LINE_AT)
        if sample < call.samples:
            whole = Band(sample, ZERO, call.height)
            _restore_rows(call, whole, ZERO, call.width, scratch, rows)
