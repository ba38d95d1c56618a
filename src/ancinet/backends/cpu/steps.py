"""The unrolled inner steps of the kernels. Each works on sixteen channels, one to a vector lane.

A row of 36 real pixels has a negacyclic transform of 18 complex bins with no special cases: its two halves are
packed as one complex row, twisted and transformed. Each bin is then transformed down tiles of 12 rows.
"""

import cmath
from typing import Any

from numba.core import cgutils

from ancinet.backends.cpu.emitter import LANES, VECTOR_BYTES, Emitter, step

WIDE, TALL = 36, 12
ROW_BINS = WIDE // 2
BINS = ROW_BINS * TALL
MANY_TILES, FEW_TILES = 6, 4  # what 32 rows take under a 7×7 and a 5×5 kernel
PRODUCT_ROWS = 4
MATRIX_ROWS = 8
AHEAD = 64  # vectors to prefetch by: in training, images come from memory

# Transformed rows are [row, bin, part]. The spare vector spreads a column over the cache's sets.
BIN_BYTES = 2 * VECTOR_BYTES
ROW_BYTES = (WIDE + 1) * VECTOR_BYTES
# Transformed tiles, for one bin of the rows, are [group of channels, bin, tile, part]. A third part is their sum.
TILE_BYTES = 3 * VECTOR_BYTES
TILES_BYTES = MANY_TILES * TILE_BYTES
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

    def write(k: int, z: Any) -> None:
        for part, value in enumerate([*z, e.add(*z)]):
            e.store(e.at(e.at(tile, k, TILES_BYTES), part), value)

    e.dft(read, write, TALL, -1)


@step
def column_inverse(e: Emitter, tile: Any, rows: Any, last: Any, unused: Any) -> None:
    """Undo `column_forward`, for the rows before `last`."""

    def write(n: int, z: Any) -> None:
        _store_pair(e, e.within(n, last.type(0), last, e.at(rows, n, ROW_BYTES), unused), z)

    e.dft(lambda k: _load_pair(e, e.at(tile, k, TILES_BYTES)), write, TALL, 1)


@step
def copy_lanes(e: Emitter, source: Any, lanes: Any, target: Any) -> None:
    e.prefetch(e.at(source, AHEAD))
    e.store(target, e.load_lanes(source, e.first_lanes(lanes)))


@step
def gate_pixel(e: Emitter, gradient: Any, lanes: Any, signs: Any, slope: Any, out: Any, sums: Any) -> None:
    """Pass a gradient back through the leaky ReLU that noted these `signs`, and add it to `sums`."""
    e.prefetch(e.at(gradient, AHEAD))
    value = e.leak(e.load_mask(signs), e.load_lanes(gradient, e.first_lanes(lanes)), slope)
    e.store(out, value)
    e.store(sums, e.add(e.load(sums), value))


def _finish(
    e: Emitter, value: Any, bias: Any, slope: Any, signs: Any, addend: Any, addend_lanes: Any, out: Any, lanes: Any
) -> None:
    """Add the bias, note the signs, apply the leaky ReLU, add a residual, and store."""
    value = e.add(value, bias)
    e.store_mask(signs, e.positive(value))
    value = e.leak(e.positive(value), value, slope)
    if addend is not None:
        value = e.add(value, e.load_lanes(addend, e.first_lanes(addend_lanes)))
    e.store_lanes(out, e.first_lanes(lanes), value)


@step
def finish_row(e: Emitter, line: Any, count: Any, bias: Any, slope: Any, signs: Any, by_signs: Any, *rest: Any) -> None:
    """`_finish` for `count` pixels of a line."""
    (addend, addend_lanes, out, lanes, by_pixel), bias = rest, e.load(bias)
    with cgutils.for_range(e.builder, count) as loop:
        places = e.at(addend, loop.index, by_pixel), addend_lanes, e.at(out, loop.index, by_pixel), lanes
        for address in places[::2]:
            e.prefetch(e.at(address, AHEAD, by_pixel))
        _finish(e, e.load(e.at(line, loop.index)), bias, slope, e.at(signs, loop.index, by_signs), *places)


@step
def tanh_lanes(e: Emitter, source: Any, lanes: Any, target: Any) -> None:
    """Lambert's continued fraction at a quarter of the argument, then doubled twice."""
    mask, builder = e.first_lanes(lanes), e.builder
    x = e.multiply(e.load_lanes(source, mask), 0.25)
    for limit, beyond in (2.5, ">"), (-2.5, "<"):
        x = builder.select(builder.fcmp_ordered(beyond, x, e.splat(limit)), e.splat(limit), x)
    square, above, below = e.multiply(x, x), e.splat(1.0), e.splat(15.0)
    for odd in range(13, 0, -2):
        above, below = below, e.add(e.multiply(below, float(odd)), e.multiply(square, above))
    above = e.multiply(x, above)
    above, below = builder.fdiv(above, below), e.splat(1.0)
    for _ in range(2):
        above, below = e.multiply(e.multiply(above, below), 2.0), e.add(*(e.multiply(v, v) for v in (above, below)))
    e.store_lanes(target, mask, builder.fdiv(above, below))


@step
def store_halves(e: Emitter, tile: Any, filters: Any, by_part: Any) -> None:
    """Copy a transformed tile to half-precision filters [bin, part, ...]."""
    for index in range(TALL):
        for part, value in enumerate(_load_pair(e, e.at(tile, index, TILES_BYTES))):
            e.store(e.at(filters, 2 * index + part, by_part), value, half=True)


@step
def take_products(e: Emitter, products: Any, by_bin: Any, tile: Any) -> None:
    """Move what `add_products` has summed to a tile, and leave zeros."""
    for index in range(TALL):
        _store_pair(e, e.at(tile, index, TILES_BYTES), _load_pair(e, e.at(products, index, by_bin)))
        _store_pair(e, e.at(products, index, by_bin), [e.splat(0.0)] * 2)


def _accumulate(e: Emitter, total: Any, z: Any, w: Any) -> None:
    """Add z times the conjugate of w to the pair of variables `total`."""
    real, imaginary = map(e.builder.load, total)
    e.builder.store(e.add(e.add(real, e.multiply(z[0], w[0])), e.multiply(z[1], w[1])), total[0])
    e.builder.store(e.subtract(e.add(imaginary, e.multiply(z[1], w[0])), e.multiply(z[0], w[1])), total[1])


def _broadcast_pair(e: Emitter, address: Any) -> Any:
    return e.broadcast(address), e.broadcast(e.at(address, 1))


def _filter_step(count: int) -> Any:
    def emit(e: Emitter, tiles: Any, inputs: Any, filters: Any, by_input: Any, ahead: Any, out: Any) -> None:
        """One bin of `count` tiles times the conjugates of half-precision filters [part, input, output].

        Gauss's trick takes three real products for each complex one.
        """
        builder, lanes = e.builder, inputs.type(LANES)
        sums = [[cgutils.alloca_once_value(builder, e.splat(0.0)) for _ in range(3)] for _ in range(count)]
        with cgutils.for_range(builder, inputs) as loop:
            e.prefetch(e.at(ahead, loop.index))
            real = e.at(filters, loop.index, by_input)
            c, d = e.load(real, half=True), e.load(e.at(real, inputs, by_input), half=True)
            vectors = e.add(c, d), e.subtract(d, c), c
            group = e.at(tiles, builder.udiv(loop.index, lanes), GROUP_BYTES)
            channel = e.at(group, builder.urem(loop.index, lanes), 4)
            for tile, total in enumerate(sums):
                for part, (variable, vector) in enumerate(zip(total, vectors, strict=True)):
                    scalar = e.broadcast(e.at(e.at(channel, tile, TILE_BYTES), part))
                    builder.store(e.add(builder.load(variable), e.multiply(scalar, vector)), variable)
        for tile, total in enumerate(sums):
            by_real, by_imaginary, by_sum = map(builder.load, total)
            _store_pair(e, e.at(out, tile, TILE_BYTES), (e.add(by_sum, by_imaginary), e.subtract(by_sum, by_real)))

    return step(emit)


filter_many, filter_few = _filter_step(MANY_TILES), _filter_step(FEW_TILES)


@step
def add_products(e: Emitter, vectors: Any, scalars: Any, tiles: Any, out: Any) -> None:
    """For one bin, sum over the tiles `vectors` times the conjugates of a few channels of `scalars`."""
    builder, places = e.builder, [e.at(out, row, BIN_BYTES) for row in range(PRODUCT_ROWS)]
    sums = [[cgutils.alloca_once_value(builder, part) for part in _load_pair(e, place)] for place in places]
    with cgutils.for_range(builder, tiles) as loop:
        vector = _load_pair(e, e.at(vectors, loop.index, TILE_BYTES))
        for row, total in enumerate(sums):
            _accumulate(e, total, vector, _broadcast_pair(e, e.at(e.at(scalars, loop.index, TILE_BYTES), row, 4)))
    for place, total in zip(places, sums, strict=True):
        _store_pair(e, place, [builder.load(part) for part in total])
        for part in range(2):
            e.prefetch(e.at(place, AHEAD + part))


def _matrix_step(most_rows: int, half: bool) -> Any:
    def emit(e: Emitter, a: Any, b: Any, sizes: Any, finish: Any, out: Any) -> None:
        """A few rows of a real matrix product, up to 16 columns wide, whose depth lies in several runs."""
        builder = e.builder
        (a, a_row, a_step, a_run), (b, b_step, b_run), (rows, depth, runs, lanes), finish, out = (
            cgutils.unpack_tuple(builder, values) for values in (a, b, sizes, finish, out)
        )
        (bias, slope, signs, signs_row), (out, out_row, adds), mask = finish, out, e.first_lanes(lanes)
        before = (e.within(row, rows.type(0), rows, e.at(out, row, out_row), out) for row in range(most_rows))
        added = e.first_lanes(builder.mul(adds, lanes))
        sums = [cgutils.alloca_once_value(builder, e.load_lanes(at, added)) for at in before]
        # Rows past the last repeat the first, and are not stored.
        starts = [e.within(row, rows.type(0), rows, e.at(a, row, a_row), a) for row in range(most_rows)]
        with cgutils.for_range(builder, runs) as run, cgutils.for_range(builder, depth) as loop:
            address = e.at(e.at(b, run.index, b_run), loop.index, b_step)
            offset = e.at(builder.mul(run.index, a_run), loop.index, a_step)
            e.prefetch(e.at(address if half else builder.add(a, offset), AHEAD // 2))
            vector = e.load(address, half=True) if half else e.load_lanes(address, mask)
            for start, total in zip(starts, sums, strict=True):
                scalar = e.broadcast(builder.add(start, offset))
                builder.store(e.add(builder.load(total), e.multiply(scalar, vector)), total)
        for row, total in enumerate(sums):
            with builder.if_then(builder.icmp_signed("<", rows.type(row), rows), likely=True):
                address, noted = e.at(out, row, out_row), e.at(signs, row, signs_row)
                e.prefetch(e.at(address, AHEAD))
                _finish(e, builder.load(total), e.load(bias), slope, noted, None, None, address, lanes)

    return step(emit)


matrix_rows = _matrix_step(MATRIX_ROWS, False)
half_matrix_rows, half_matrix_row = _matrix_step(MATRIX_ROWS, True), _matrix_step(1, True)
