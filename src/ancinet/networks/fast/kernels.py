"""Convolution in the Fourier domain, a strip of an image at a time, so that its spectra never leave the cache.

Images are float32 [sample, row, column, channel]. Kernels take addresses as integers: one compilation then serves
every layout, and a call is cheap.
"""

from typing import Any, NamedTuple

import numpy as np

from ancinet.core.jit import inner, kernel
from ancinet.networks.fast import steps
from ancinet.networks.fast.emitter import LANES, VECTOR_BYTES
from ancinet.networks.fast.steps import (
    BIN_BYTES,
    FEW_TILES,
    GROUP_BYTES,
    MANY_TILES,
    POINTWISE_ROWS,
    PRODUCT_ROWS,
    ROW_BINS,
    ROW_BYTES,
    TALL,
    TILES_BYTES,
    WIDE,
)


class Call(NamedTuple):
    """target = leaky ReLU(source ⋆ filters + bias) + addend. An address of 0 leaves its part out."""

    source: int
    target: int
    height: int
    width: int
    inputs: int
    outputs: int
    source_channels: int  # if fewer than the inputs, they are read again
    target_channels: int  # if fewer than the outputs, those are summed into them
    reach_down: int  # of the kernel from its centre; with none either way, the filters are a matrix [input, output]
    reach_across: int
    filters: int  # float16 [bin, part, input, output]
    bias: int
    slope: float
    addend: int = 0
    signs: int = 0  # where to note which outputs are positive, [pixel, group of channels] of 16 bits
    # The way back is the same convolution, of a gradient. With `gates`, the slope applies to the source instead.
    gates: int = 0  # the signs that were noted on the way forward
    sums: int = 0  # of the gated source, [group, position in a strip, lane]
    partner: int = 0  # images like the target, to be correlated with the source
    products: int = 0  # the spectra of that correlation, [bin, part, output, input]


CALL = np.dtype([(name, np.float32 if name == "slope" else np.int64) for name in Call._fields], align=True)


def groups_of(channels: int) -> int:
    return -(-channels // LANES)


def strip_step(width: int, reach: int) -> int:
    """The columns that a strip yields. A lone strip's two margins are both zeros, so they share their positions."""
    return width if width + reach <= WIDE else WIDE - 2 * reach


def scratch_bytes(call: Call, together: int) -> int:
    """Zeros, a line of pixels, then for each group of channels some tiles and the rows of `together` strips."""
    groups = groups_of(call.inputs) + groups_of(call.outputs)
    return BIN_BYTES + ROW_BYTES + groups * (GROUP_BYTES + together * call.height * ROW_BYTES)


_groups_of, _strip_step = inner(groups_of), inner(strip_step)


@inner
def _transform_rows(call: Any, is_partner: bool, sample: int, left: int, span: int, line: int, rows: int) -> None:
    """Transform `span` columns from `left`, of the source or its partner, into `rows` [group, row]."""
    height, width, slope, sums = call.height, call.width, call.slope, call.sums
    images, gates = (call.partner, 0) if is_partner else (call.source, call.gates)
    channels = call.target_channels if is_partner else call.source_channels
    groups, first, last = _groups_of(call.outputs if is_partner else call.inputs), max(0, -left), min(span, width - left)
    for column in range(WIDE):
        steps.copy_lanes((images, 0, line + column * VECTOR_BYTES))
    for row in range(height):
        pixel = (sample * height + row) * width + left
        for group in range(groups):
            channel = group * LANES if group * LANES < channels else 0
            source, lanes = images + 4 * (pixel * channels + channel), channels - channel
            for column in range(first, last):
                at, position = source + 4 * column * channels, column * VECTOR_BYTES
                steps.prefetch((at + 8 * width * channels,))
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
            for column in range(min(span, width - left)):
                at, noted = 4 * ((pixel + column) * channels + channel), signs + (pixel + column) * by_pixel + 2 * group
                steps.prefetch((target + at + 8 * width * channels,))
                steps.prefetch((addend + at + 8 * width * channels,))
                value = line + column * VECTOR_BYTES
                steps.finish_pixel((value, bias, slope, noted, addend + at, addend_lanes, target + at, lanes))


@inner
def _filter_columns(call: Any, row_bin: int, rows: int, scratch: int) -> None:
    """For one bin of a strip's rows: transform overlapping tiles, multiply them by the filters, and transform back."""
    height, inputs, outputs, reach = call.height, call.inputs, call.outputs, call.reach_down
    input_groups, groups = _groups_of(inputs), _groups_of(inputs) + _groups_of(outputs)
    step, tiles, rows = TALL - 2 * reach, scratch + BIN_BYTES + ROW_BYTES, rows + row_bin * BIN_BYTES
    results, by_input = tiles + input_groups * GROUP_BYTES, (groups - input_groups) * VECTOR_BYTES // 2
    by_output, product_rows = input_groups * VECTOR_BYTES, -(-outputs // PRODUCT_ROWS) * PRODUCT_ROWS
    for start in range(0, height, MANY_TILES * step):
        count = min(-((start - height) // step), MANY_TILES)
        for group in range(groups if call.partner else input_groups):
            # The partner's rows lie where the results will go, and its tiles do not overlap.
            lead, span = (reach, TALL) if group < input_groups else (0, step)
            for tile in range(count):
                top, spectrum = start + tile * step - lead, tiles + group * GROUP_BYTES + tile * BIN_BYTES
                source = rows + (group * height + top) * ROW_BYTES
                steps.column_forward((source, max(0, -top), min(span, height - top), scratch, spectrum))
        for index in range(TALL):
            at, which = index * TILES_BYTES, row_bin * TALL + index
            for output in range(0, outputs if call.partner else 0, PRODUCT_ROWS):
                scalars = results + at + output // LANES * GROUP_BYTES + 4 * (output % LANES)
                for group in range(input_groups):
                    out = call.products + (2 * which * product_rows + output) * by_output + group * VECTOR_BYTES
                    vectors = tiles + at + group * GROUP_BYTES
                    steps.add_products((scalars, vectors, count, out, by_output, product_rows * by_output))
            filters = call.filters + 2 * which * inputs * by_input
            for group in range(groups - input_groups if call.target else 0):
                ahead = filters + 8 * inputs * by_input + group * inputs * VECTOR_BYTES
                mine, out = filters + group * VECTOR_BYTES // 2, results + at + group * GROUP_BYTES
                block = tiles + at, inputs, mine, by_input, ahead, out
                steps.filter_many(block) if count > FEW_TILES else steps.filter_few(block)
        for group in range(input_groups, groups if call.target else 0):
            for tile in range(count):
                top, spectrum = start + tile * step, tiles + group * GROUP_BYTES + tile * BIN_BYTES
                target = rows + (group * height + top) * ROW_BYTES
                steps.column_inverse((spectrum, target, min(step, height - top), scratch + BIN_BYTES))


@kernel
def convolve(calls: np.ndarray, index: int, samples: int, together: int, scratch: int) -> None:
    """Make one of `calls`. The strips that go `together` share each fetch of the filters."""
    call, line = calls[index], scratch + BIN_BYTES
    step, inputs = _strip_step(call.width, call.reach_across), _groups_of(call.inputs)
    across, groups, plane = -(-call.width // step), inputs + _groups_of(call.outputs), call.height * ROW_BYTES
    strips = line + ROW_BYTES + groups * GROUP_BYTES
    for at in range(0, BIN_BYTES, VECTOR_BYTES):
        steps.copy_lanes((scratch, 0, scratch + at))
    for start in range(0, samples * across, together):
        count = min(together, samples * across - start)
        for strip in range(count):
            (sample, place), rows = divmod(start + strip, across), strips + strip * groups * plane
            for side in range(2 if call.partner else 1):
                left, span = (place * step, step) if side else (place * step - call.reach_across, WIDE)
                _transform_rows(call, side == 1, sample, left, span, line, rows + side * inputs * plane)
        for row_bin in range(ROW_BINS):
            for strip in range(count):
                _filter_columns(call, row_bin, strips + strip * groups * plane, scratch)
        for strip in range(count if call.target else 0):
            (sample, place), rows = divmod(start + strip, across), strips + (strip * groups + inputs) * plane
            _restore_rows(call, sample, place * step, step, line, rows)


@kernel
def pointwise(a: tuple[int, int, int], b: int, out: int, sizes: tuple[int, int, int], bias: int, slope: float) -> None:
    """out = leaky ReLU(a @ b + bias), where a is an address with the bytes to its next row and column."""
    rows, depth, columns = sizes
    ahead = (4 * POINTWISE_ROWS, 4 * POINTWISE_ROWS * a[1]) if a[2] == 4 else (a[2], 256 * a[2])
    # A deep product, such as a weight's gradient, is summed in pieces that stay in cache. It has no bias or slope.
    for start in range(0, depth, 256):
        row, piece = 0, min(256, depth - start)
        while row < rows:
            many = rows - row >= POINTWISE_ROWS
            for column in range(0, columns, LANES):
                lanes, vectors = columns - column, b + 4 * (start * columns + column)
                block = (a[0] + row * a[1] + start * a[2], a[1], a[2], vectors, 4 * columns, piece, bias + 4 * column)
                results = out + 4 * (row * columns + column)
                rest = np.float32(slope), lanes if start else 0, results, 4 * columns, lanes, *ahead
                steps.pointwise_many(block + rest) if many else steps.pointwise_one(block + rest)
            row += POINTWISE_ROWS if many else 1


@kernel
def gate(gradient: int, result: int, out: int, sums: int, sizes: tuple[int, int], slope: float) -> None:
    """Pass a gradient [pixel, channel] back through the leaky ReLU that gave `result`, and add it up by channel."""
    pixels, channels = sizes
    for pixel in range(pixels):
        for group in range(0, channels, LANES):
            at = 4 * (pixel * channels + group)
            steps.gate_by_result((gradient + at, result + at, out + at, sums + 4 * group, channels - group, np.float32(slope)))


@kernel
def run_layers(calls: np.ndarray, source: int, target: int, samples: int, together: int, scratch: int) -> None:
    """Take a few samples at a time through all of `calls`. The first reads `source`, and the last writes `target`."""
    first, last, pixels = calls[0], calls[-1], calls[0].height * calls[0].width
    for start in range(0, samples, together):
        first.source = source + 4 * start * pixels * first.source_channels
        last.target = target + 4 * start * pixels * last.target_channels
        count = min(together, samples - start)
        for index in range(len(calls)):
            call = calls[index]
            if call.addend:
                call.addend = calls[index - 1].source
            if call.reach_down or call.reach_across:
                convolve(calls, index, count, together, scratch)
            else:
                a, sizes = (call.source, 4 * call.inputs, 4), (count * pixels, call.inputs, call.outputs)
                pointwise(a, call.filters, call.target, sizes, call.bias, np.float64(call.slope))
