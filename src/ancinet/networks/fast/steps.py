"""The unrolled inner steps of the kernels. Each works on sixteen channels, one to a vector lane.

A row of 36 real pixels has a negacyclic transform of 18 complex bins with no special cases: its two halves are
packed as one complex row, twisted and transformed. Each bin is then transformed down tiles of 12 rows.
"""

import cmath
from typing import Any

from numba.core import cgutils

from ancinet.networks.fast.emitter import LANES, VECTOR_BYTES, Emitter, step

WIDE, TALL = 36, 12
ROW_BINS = WIDE // 2
BINS = ROW_BINS * TALL
MANY_TILES, FEW_TILES = 6, 4  # what 32 rows take under a 7×7 and a 5×5 kernel
PRODUCT_ROWS = 4
POINTWISE_ROWS = 8

# Transformed rows are [row, bin, part]. The spare vector spreads a column over the cache's sets.
BIN_BYTES = 2 * VECTOR_BYTES
ROW_BYTES = (WIDE + 1) * VECTOR_BYTES
# Transformed tiles, for one bin of the rows, are [group of channels, bin, tile, part].
TILES_BYTES = MANY_TILES * BIN_BYTES
GROUP_BYTES = TALL * TILES_BYTES


def _twist(index: int) -> complex:
    return cmath.exp(1j * cmath.pi * index / WIDE)


def _load_pair(e: Emitter, address: Any) -> Any:
    return e.load(address), e.load(e.at(address, 1))


def _store_pair(e: Emitter, address: Any, z: Any) -> None:
    e.store(address, z[0])
    e.store(e.at(address, 1), z[1])


@step
def row_forward(e: Emitter, line: Any, row: Any) -> None:
    def read(n: int) -> Any:
        return e.rotate((e.load(e.at(line, n)), e.load(e.at(line, n + ROW_BINS))), _twist(n))

    e.dft(read, lambda k, z: _store_pair(e, e.at(row, k, BIN_BYTES), z), ROW_BINS, -1)


@step
def row_inverse(e: Emitter, row: Any, line: Any) -> None:
    def write(index: int, z: Any) -> None:
        real, imaginary = e.rotate(z, _twist(-index) / BINS)
        e.store(e.at(line, index), real)
        e.store(e.at(line, index + ROW_BINS), imaginary)

    e.dft(lambda k: _load_pair(e, e.at(row, k, BIN_BYTES)), write, ROW_BINS, 1)


@step
def column_forward(e: Emitter, rows: Any, first: Any, last: Any, zeros: Any, tile: Any) -> None:
    """Transform a tile whose rows are zero outside `first` to `last`."""

    def read(n: int) -> Any:
        return _load_pair(e, e.within(n, first, last, e.at(rows, n, ROW_BYTES), zeros))

    e.dft(read, lambda k, z: _store_pair(e, e.at(tile, k, TILES_BYTES), z), TALL, -1)


@step
def column_inverse(e: Emitter, tile: Any, rows: Any, last: Any, unused: Any) -> None:
    """Undo `column_forward`, for the rows before `last`."""

    def write(n: int, z: Any) -> None:
        _store_pair(e, e.within(n, last.type(0), last, e.at(rows, n, ROW_BYTES), unused), z)

    e.dft(lambda k: _load_pair(e, e.at(tile, k, TILES_BYTES)), write, TALL, 1)


@step
def copy_lanes(e: Emitter, source: Any, lanes: Any, target: Any) -> None:
    e.store(target, e.load_lanes(source, e.first_lanes(lanes)))


@step
def prefetch(e: Emitter, address: Any) -> None:
    e.prefetch(address)


@step
def gate_pixel(e: Emitter, gradient: Any, lanes: Any, signs: Any, slope: Any, out: Any, sums: Any) -> None:
    """Pass a gradient back through the leaky ReLU that noted these `signs`, and add it to `sums`."""
    value = e.leak(e.load_mask(signs), e.load_lanes(gradient, e.first_lanes(lanes)), slope)
    e.store(out, value)
    e.store(sums, e.add(e.load(sums), value))


@step
def gate_by_result(e: Emitter, gradient: Any, result: Any, out: Any, sums: Any, lanes: Any, slope: Any) -> None:
    mask = e.first_lanes(lanes)
    for address in gradient, result, out:
        e.prefetch(e.at(address, 64))
    value = e.leak(e.positive(e.load_lanes(result, mask)), e.load_lanes(gradient, mask), slope)
    e.store_lanes(out, mask, value)
    e.store(sums, e.add(e.load(sums), value))


def _finish(
    e: Emitter, value: Any, bias: Any, slope: Any, signs: Any, addend: Any, addend_lanes: Any, out: Any, lanes: Any
) -> None:
    """Add the bias, note the signs, apply the leaky ReLU, add a residual, and store."""
    value = e.add(value, e.load(bias))
    if signs is not None:
        e.store_mask(signs, e.positive(value))
    value = e.leak(e.positive(value), value, slope)
    e.store_lanes(out, e.first_lanes(lanes), e.add(value, e.load_lanes(addend, e.first_lanes(addend_lanes))))


@step
def finish_pixel(e: Emitter, source: Any, *rest: Any) -> None:
    _finish(e, e.load(source), *rest)


def _add_product(e: Emitter, total: Any, scalar: Any, vector: Any, conjugate: bool) -> None:
    """Add the complex number at the address `scalar` times `vector`, or its conjugate, to the variables `total`."""
    (real, imaginary), (c, d), builder = total, vector, e.builder
    x, y = e.broadcast(scalar), e.broadcast(e.at(scalar, 1))
    mix_real, mix_imaginary = (e.add, e.subtract) if conjugate else (e.subtract, e.add)
    builder.store(mix_real(e.add(builder.load(real), e.multiply(x, c)), e.multiply(y, d)), real)
    builder.store(mix_imaginary(e.add(builder.load(imaginary), e.multiply(y, c)), e.multiply(x, d)), imaginary)


def _filter_step(count: int) -> Any:
    def emit(e: Emitter, tiles: Any, inputs: Any, filters: Any, by_input: Any, ahead: Any, out: Any) -> None:
        """One bin of `count` tiles times half-precision filters [part, input, output]."""
        builder, lanes = e.builder, inputs.type(LANES)
        sums = [[cgutils.alloca_once_value(builder, e.splat(0.0)) for _ in range(2)] for _ in range(count)]
        with cgutils.for_range(builder, inputs) as loop:
            e.prefetch(e.at(ahead, loop.index))
            real = e.at(filters, loop.index, by_input)
            vector = e.load(real, half=True), e.load(e.at(real, inputs, by_input), half=True)
            group = e.at(tiles, builder.udiv(loop.index, lanes), GROUP_BYTES)
            channel = e.at(group, builder.urem(loop.index, lanes), 4)
            for tile, total in enumerate(sums):
                _add_product(e, total, e.at(channel, tile, BIN_BYTES), vector, conjugate=False)
        for tile, total in enumerate(sums):
            _store_pair(e, e.at(out, tile, BIN_BYTES), [builder.load(part) for part in total])

    return step(emit)


filter_many, filter_few = _filter_step(MANY_TILES), _filter_step(FEW_TILES)


@step
def add_products(e: Emitter, scalars: Any, vectors: Any, tiles: Any, out: Any, by_row: Any, by_part: Any) -> None:
    """For one bin, sum over the tiles a few channels of `scalars` times the conjugates of `vectors`."""
    builder = e.builder
    places = [[e.at(e.at(out, row, by_row), part, by_part) for part in range(2)] for row in range(PRODUCT_ROWS)]
    sums = [[cgutils.alloca_once_value(builder, e.load(address)) for address in row] for row in places]
    with cgutils.for_range(builder, tiles) as loop:
        vector = _load_pair(e, e.at(vectors, loop.index, BIN_BYTES))
        for row, total in enumerate(sums):
            _add_product(e, total, e.at(e.at(scalars, loop.index, BIN_BYTES), row, 4), vector, conjugate=True)
    for addresses, total in zip(places, sums, strict=True):
        for address, part in zip(addresses, total, strict=True):
            e.store(address, builder.load(part))
            e.prefetch(e.at(address, 4, by_part))


def _pointwise_step(rows: int) -> Any:
    def emit(e: Emitter, a: Any, a_row: Any, a_column: Any, b: Any, b_row: Any, depth: Any, *rest: Any) -> None:
        """`rows` rows of a real matrix product, up to 16 columns wide."""
        bias, slope, addend_lanes, out, out_row, lanes, a_step, a_ahead = rest
        builder = e.builder
        sums = [cgutils.alloca_once_value(builder, e.splat(0.0)) for _ in range(rows)]
        mask = e.first_lanes(lanes)
        with cgutils.for_range(builder, depth) as loop:
            e.prefetch(e.at(e.at(a, loop.index, a_step), 1, a_ahead))
            vector = e.load_lanes(e.at(b, loop.index, b_row), mask)
            for row, total in enumerate(sums):
                scalar = e.broadcast(e.at(e.at(a, loop.index, a_column), row, a_row))
                builder.store(e.add(builder.load(total), e.multiply(scalar, vector)), total)
        for row, total in enumerate(sums):
            address = e.at(out, row, out_row)
            e.prefetch(e.at(address, 4 * POINTWISE_ROWS, out_row))
            _finish(e, builder.load(total), bias, slope, None, address, addend_lanes, address, lanes)

    return step(emit)


pointwise_many, pointwise_one = _pointwise_step(POINTWISE_ROWS), _pointwise_step(1)
