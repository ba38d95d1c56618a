"""Convolutions with few taps and channels, and dense layers, as products of real matrices."""

from typing import Any

import numpy as np

from ancinet.backends.cpu import steps
from ancinet.backends.cpu.emitter import HALF_VECTOR_BYTES, LANES, VECTOR_BYTES
from ancinet.backends.cpu.fourier import LINE_AT, TILES_AT, groups_of
from ancinet.backends.cpu.steps import MATRIX_ROWS, WIDE
from ancinet.core.jit import inner

MOST_PRODUCTS = 80  # of vectors, a pixel: beyond this the Fourier domain is faster


def is_direct(outputs: int, inputs: int, height: int, width: int) -> bool:
    """Whether a convolution by a weight of this shape is done here."""
    return height * width == 1 or height * width * inputs * groups_of(outputs) <= MOST_PRODUCTS


def padded_bytes(call: Any) -> int:
    """The room that a sample takes with its margins."""
    pixels = (call.height + 2 * call.reach_down) * (call.width + 2 * call.reach_across)
    return 4 * pixels * call.inputs + VECTOR_BYTES


_groups_of, _padded_bytes = inner(groups_of), inner(padded_bytes)


@inner
def _pad(call: Any, sample: int, padded: int, by_row: int) -> None:
    """Copy a sample inside its margins, through its gates if it has any. Spare lanes write zeros."""
    width, inputs, gates, slope, groups = call.width, call.inputs, call.gates, call.slope, _groups_of(call.inputs)
    for row in range(call.height):
        pixel = (sample * call.height + row) * width
        source = call.source + 4 * pixel * inputs
        target = padded + (row + call.reach_down) * by_row + 4 * call.reach_across * inputs
        for at in range(0, 0 if gates else width * inputs, LANES):
            steps.copy_lanes((source + 4 * at, width * inputs - at, target + 4 * at))
        for column in range(width if gates else 0):
            for group in range(groups):
                at, noted = 4 * (column * inputs + group * LANES), gates + 2 * ((pixel + column) * groups + group)
                total = call.sums + (group * WIDE + call.reach_across) * VECTOR_BYTES
                steps.gate_pixel((source + at, inputs - group * LANES, noted, slope, target + at, total))


@inner
def convolve(call: Any, scratch: int) -> None:
    """Its filters are the taps [row, column, input, output], and its products [output, row, column, input]."""
    height, width, inputs, outputs, unused = call.height, call.width, call.inputs, call.outputs, scratch + LINE_AT
    runs, depth = 2 * call.reach_down + 1, (2 * call.reach_across + 1) * inputs
    by_row, pads = 4 * (width + 2 * call.reach_across) * inputs, call.gates or runs * depth > inputs
    signs, by_signs = (call.signs, 2 * _groups_of(outputs)) if call.signs else (unused, 0)
    slope = np.float32(1) if call.gates else call.slope
    for at in range(0, _padded_bytes(call) if runs * depth > inputs else 0, VECTOR_BYTES):
        steps.copy_lanes((scratch, 0, scratch + TILES_AT + at))
    for sample in range(call.samples):
        source = scratch + TILES_AT if pads else call.source + sample * height * by_row
        if pads:
            _pad(call, sample, source, by_row)
        for row in range(height if call.target else 0):
            for column in range(0, width, MATRIX_ROWS):
                pixel, a = (sample * height + row) * width + column, source + row * by_row + 4 * column * inputs
                for output in range(0, outputs, LANES):
                    b = call.filters + 4 * output, 4 * outputs, 4 * depth * outputs
                    finish = call.bias + 4 * output, slope, signs + pixel * by_signs + output // 8, by_signs
                    sizes, out = (
                        (width - column, depth, runs, outputs - output),
                        call.target + 4 * (pixel * outputs + output),
                    )
                    steps.matrix_rows(((a, 4 * inputs, 4, by_row), b, sizes, finish, (out, 4 * outputs, 0)))
        partner = call.partner + 4 * sample * height * width * outputs
        for output in range(0, outputs if call.partner else 0, MATRIX_ROWS):
            for run in range(runs):
                for at in range(0, depth, LANES):
                    a_t = partner + 4 * output, 4, 4 * outputs, 4 * width * outputs
                    b, sizes = (
                        (source + run * by_row + 4 * at, 4 * inputs, by_row),
                        (outputs - output, width, height, depth - at),
                    )
                    sums = call.products + 4 * ((output * runs + run) * depth + at), 4 * runs * depth, 1
                    steps.matrix_rows((a_t, b, sizes, (scratch, np.float32(1), unused, 0), sums))


@inner
def dense(call: Any, scratch: int) -> None:
    """A dense layer. Its filters are half-precision [group of outputs, input, lane], and are read once."""
    rows, inputs, outputs = call.samples, call.inputs, call.outputs
    for column in range(0, outputs, LANES):
        b = call.filters + 2 * column * inputs, HALF_VECTOR_BYTES, 0
        finish = call.bias + 4 * column, call.slope, scratch + LINE_AT, 0
        for row in range(0, rows, MATRIX_ROWS):
            a, sizes = (call.source + 4 * row * inputs, 4 * inputs, 4, 0), (rows - row, inputs, 1, outputs - column)
            block = a, b, sizes, finish, (call.target + 4 * (row * outputs + column), 4 * outputs, 0)
            steps.half_matrix_rows(block) if rows - row > 1 else steps.half_matrix_row(block)
