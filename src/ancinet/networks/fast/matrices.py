"""Products of real matrices: 1×1 convolutions and dense layers, whose narrow shapes BLAS libraries are slow on."""

from typing import Any

import numpy as np

from ancinet.core.jit import inner
from ancinet.networks.fast import steps
from ancinet.networks.fast.emitter import HALF_VECTOR_BYTES, LANES, VECTOR_BYTES
from ancinet.networks.fast.fourier import LINE_AT, TILES_AT
from ancinet.networks.fast.steps import MATRIX_ROWS, WIDE

PIECE = 128  # pixels at a time: their gated gradient fits where a convolution keeps its tiles


@inner
def _multiply(a: tuple[int, ...], b: tuple[int, ...], sizes: tuple[int, ...], out: tuple[int, ...], slope: Any) -> None:
    """`a` is an address and the bytes to the next row and column, and `b` an address and the bytes to the next row.

    `out` is the result's address, whether to add to it, and the addresses and strides of the bias and of the signs.
    """
    (rows, depth, columns), (target, adds, bias, by_bias, signs, by_signs), row = sizes, out, 0
    while row < rows:
        many = rows - row >= MATRIX_ROWS
        for column in range(0, columns, LANES):
            factors = a[0] + row * a[1], a[1], a[2], b[0] + 4 * column, b[1], depth
            finish = bias + by_bias * column, slope, signs + row * by_signs + column // 8, by_signs
            results = adds * (columns - column), target + 4 * (row * columns + column), 4 * columns, columns - column
            steps.matrix_many(factors + finish + results) if many else steps.matrix_one(factors + finish + results)
        row += MATRIX_ROWS if many else 1


@inner
def pointwise(call: Any, scratch: int) -> None:
    """A 1×1 convolution. Its filters are float32 [input, output], and its products [output, input]."""
    inputs, outputs, gates, slope, one = call.inputs, call.outputs, call.gates, call.slope, np.float32(1)
    pixels, groups, zero = call.samples * call.height * call.width, -(-inputs // LANES), np.int64(0)
    signs, by_signs = (call.signs, 2 * -(-outputs // LANES)) if call.signs else (scratch + LINE_AT, 0)
    for start in range(0, pixels, PIECE):
        count, source, by_pixel = min(PIECE, pixels - start), call.source + 4 * start * inputs, 4 * inputs
        if gates:
            for pixel in range(count):
                for group in range(groups):
                    at, index = source + pixel * by_pixel + group * VECTOR_BYTES, pixel * groups + group
                    gated, total = scratch + TILES_AT + index * VECTOR_BYTES, call.sums + group * WIDE * VECTOR_BYTES
                    noted = gates + 2 * (start * groups + index)
                    steps.gate_pixel((at, inputs - group * LANES, noted, slope, gated, total))
            source, by_pixel = scratch + TILES_AT, groups * VECTOR_BYTES
        if call.target:
            out = call.target + 4 * start * outputs, zero, call.bias, 4, signs + start * by_signs, by_signs
            sizes = count, inputs, outputs
            _multiply((source, by_pixel, 4), (call.filters, 4 * outputs), sizes, out, one if gates else slope)
        if call.partner:
            sums = call.products, 1, scratch, zero, scratch + LINE_AT, zero
            partner = call.partner + 4 * start * outputs, 4, 4 * outputs
            _multiply(partner, (source, by_pixel), (outputs, count, inputs), sums, one)


@inner
def dense(call: Any, scratch: int) -> None:
    """A dense layer. Its filters are half-precision [group of outputs, input, lane], and are read once."""
    rows, inputs, outputs = call.samples, call.inputs, call.outputs
    for column in range(0, outputs, LANES):
        row, panel = 0, call.filters + 2 * column * inputs
        while row < rows:
            many, target = rows - row >= MATRIX_ROWS, call.target + 4 * (row * outputs + column)
            factors = call.source + 4 * row * inputs, 4 * inputs, 4, panel, HALF_VECTOR_BYTES, inputs
            finish = call.bias + 4 * column, call.slope, scratch + LINE_AT, 0, 0, target, 4 * outputs, outputs - column
            steps.half_matrix_many(factors + finish) if many else steps.half_matrix_one(factors + finish)
            row += MATRIX_ROWS if many else 1
