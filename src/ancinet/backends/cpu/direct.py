"""Convolutions with few taps and channels, and dense layers, as products of real matrices.

A `call` is a record with the fields of `calls.Call`. Each row of a kernel is one run of the product's terms.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ancinet.backends.cpu import steps
from ancinet.backends.cpu.crew import takes_part
from ancinet.backends.cpu.emitter import (
    FLOAT_BYTES,
    HALF_BYTES,
    HALF_VECTOR_BYTES,
    LANES,
    MASK_BYTES,
    VECTOR_BYTES,
    groups_of,
)
from ancinet.backends.cpu.steps import (
    LINE_AT,
    MATRIX_ROWS,
    TILES_AT,
    WIDE,
    Activation,
    Extent,
    Pixels,
    Scalars,
    Vectors,
)
from ancinet.core.jit import inner

MOST_PRODUCTS = 80  # of vectors, a pixel: beyond this the Fourier domain is faster


def is_direct(outputs: int, inputs: int, height: int, width: int) -> bool:
    """Whether a convolution by a weight of this shape is done here."""
    return height * width == 1 or height * width * inputs * groups_of(outputs) <= MOST_PRODUCTS


@register_jitable
def padded_bytes(call: Any) -> int:
    """The room that a sample takes with its margins."""
    pixels = (call.height + 2 * call.reach_down) * (call.width + 2 * call.reach_across)
    return FLOAT_BYTES * pixels * call.inputs + VECTOR_BYTES


@inner
def _pad(call: Any, crew: Any, sample: int, padded: int, by_row: int) -> None:
    """Copy the rows that `crew` needs inside their margins, through any gates. Spare lanes write zeros."""
    # The fields are read once, since the compiler cannot tell that the stores leave them alone.
    width = call.width
    inputs = call.inputs
    gates = call.gates
    slope = call.slope
    groups = groups_of(inputs)
    for row in range(max(0, crew.first - call.reach_down), min(call.height, crew.stop + call.reach_down)):
        pixel = (sample * call.height + row) * width
        source = call.source + FLOAT_BYTES * pixel * inputs
        target = padded + (row + call.reach_down) * by_row + FLOAT_BYTES * call.reach_across * inputs
        if not gates:
            for done in range(0, width * inputs, LANES):
                steps.copy_lanes(source + FLOAT_BYTES * done, width * inputs - done, target + FLOAT_BYTES * done)
            continue
        for column in range(width):
            for group in range(groups):
                offset = FLOAT_BYTES * (column * inputs + group * LANES)
                signs = gates + MASK_BYTES * ((pixel + column) * groups + group)
                sums = call.sums + (group * WIDE + call.reach_across) * VECTOR_BYTES
                steps.gate_pixel(source + offset, inputs - group * LANES, signs, slope, target + offset, sums)


@inner
def _filter(call: Any, crew: Any, sample: int, source: int, by_row: int) -> None:
    """Multiply a padded sample by the taps [row, column, input, output], into the rows that `crew` has taken."""
    height = call.height
    width = call.width
    outputs = call.outputs
    by_input_pixel = FLOAT_BYTES * call.inputs
    by_output_pixel = FLOAT_BYTES * outputs
    runs = 2 * call.reach_down + 1
    terms = (2 * call.reach_across + 1) * call.inputs
    slope = np.float32(1) if call.gates else call.slope
    # Signs that nobody wants all go to one spare place.
    signs = call.signs if call.signs else crew.scratch + LINE_AT
    by_signs = MASK_BYTES * groups_of(outputs) if call.signs else 0
    for row in range(crew.first, crew.stop):
        for column in range(0, width, MATRIX_ROWS):
            pixel = (sample * height + row) * width + column
            patches = Scalars(source + row * by_row + column * by_input_pixel, by_input_pixel, by_row, FLOAT_BYTES)
            extent = Extent(width - column, runs, terms)
            for output in range(0, outputs, LANES):
                offset = FLOAT_BYTES * output
                taps = Vectors(call.filters + offset, by_run=terms * by_output_pixel, by_term=by_output_pixel)
                noted = signs + pixel * by_signs + output // 8  # a bit for each output
                activation = Activation(call.bias + offset, slope, noted, by_signs)
                target = Pixels(call.target + pixel * by_output_pixel + offset, by_output_pixel, outputs - output)
                steps.matrix_rows(patches, taps, extent, activation, target)


@inner
def _correlate(call: Any, sample: int, source: int, by_row: int, scratch: int) -> None:
    """Add a padded sample's correlation with its partner to the products [output, row, column, input]."""
    height = call.height
    width = call.width
    outputs = call.outputs
    by_pixel = FLOAT_BYTES * outputs
    kernel_rows = 2 * call.reach_down + 1
    row_taps = (2 * call.reach_across + 1) * call.inputs
    partner = call.partner + sample * height * width * by_pixel
    identity = Activation(bias=scratch, slope=np.float32(1), signs=scratch + LINE_AT, by_pixel=0)
    for output in range(0, outputs, MATRIX_ROWS):
        channels = Scalars(
            partner + FLOAT_BYTES * output, by_row=FLOAT_BYTES, by_run=width * by_pixel, by_term=by_pixel
        )
        extent = Extent(outputs - output, runs=height, terms=width)
        for row in range(kernel_rows):
            for tap in range(0, row_taps, LANES):
                patches = Vectors(source + row * by_row + FLOAT_BYTES * tap, by_row, FLOAT_BYTES * call.inputs)
                products = call.products + FLOAT_BYTES * ((output * kernel_rows + row) * row_taps + tap)
                target = Pixels(products, FLOAT_BYTES * kernel_rows * row_taps, row_taps - tap)
                steps.add_matrix_rows(channels, patches, extent, identity, target)


@inner
def convolve(call: Any, crew: Any) -> None:
    """Fill the call's target, and add to its products, where it has them. Only a lone thread may have those."""
    by_row = FLOAT_BYTES * (call.width + 2 * call.reach_across) * call.inputs
    has_margins = call.reach_down > 0 or call.reach_across > 0
    padded = crew.scratch + TILES_AT
    if has_margins:
        for offset in range(0, padded_bytes(call), VECTOR_BYTES):
            steps.clear(padded + offset)
    for sample in range(call.samples):
        while takes_part(crew, call.height):
            if has_margins or call.gates:
                _pad(call, crew, sample, padded, by_row)
                source = padded
            else:
                source = call.source + sample * call.height * by_row
            if call.target:
                _filter(call, crew, sample, source, by_row)
            if call.partner:
                _correlate(call, sample, source, by_row, crew.scratch)


@inner
def dense(call: Any, crew: Any) -> None:
    """A dense layer. Its filters are half-precision [group of outputs, input, lane], and are read once."""
    while takes_part(crew, groups_of(call.outputs)):
        _dense_groups(call, crew)


@inner
def _dense_groups(call: Any, crew: Any) -> None:
    samples = call.samples
    inputs = call.inputs
    outputs = call.outputs
    scratch = crew.scratch
    for output in range(crew.first * LANES, crew.stop * LANES, LANES):
        weights = Vectors(call.filters + HALF_BYTES * output * inputs, by_run=0, by_term=HALF_VECTOR_BYTES)
        activation = Activation(call.bias + FLOAT_BYTES * output, call.slope, signs=scratch + LINE_AT, by_pixel=0)
        for sample in range(0, samples, MATRIX_ROWS):
            source = Scalars(call.source + FLOAT_BYTES * sample * inputs, FLOAT_BYTES * inputs, 0, FLOAT_BYTES)
            extent = Extent(samples - sample, runs=1, terms=inputs)
            target_at = call.target + FLOAT_BYTES * (sample * outputs + output)
            target = Pixels(target_at, FLOAT_BYTES * outputs, outputs - output)
            if samples - sample > 1:
                steps.half_matrix_rows(source, weights, extent, activation, target)
            else:
                steps.half_matrix_row(source, weights, extent, activation, target)
