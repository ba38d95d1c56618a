"""The unrolled inner steps of the kernels. Each works on sixteen channels, one to a vector lane.

A row of 36 real pixels has a negacyclic transform of 18 complex bins with no special cases: its two halves are
packed as one complex row, twisted and transformed. Each bin is then transformed down tiles of 12 rows.

Arguments are addresses, counts and strides. A stride is in bytes, and is named `by_` what it steps over.
"""

import cmath
import itertools
from typing import Any, NamedTuple

from ancinet.backends.cpu.emitter import FLOAT_BYTES, LANES, VECTOR_BYTES, Complex, Emitter, Value, step

WIDE = 36  # pixels in a row of a strip
TALL = 12  # rows in a tile
ROW_BINS = WIDE // 2
BINS = ROW_BINS * TALL
MANY_TILES = 6  # the most that are in hand at a time
PRODUCT_ROWS = 4  # the channels that `add_products` takes at a time
MATRIX_ROWS = 8  # the rows that `matrix_rows` takes at a time
AHEAD = 64  # vectors to prefetch by: in training, images come from memory

# Transformed rows are [row, bin, part]. The spare vector spreads a column over the cache's sets.
BIN_BYTES = 2 * VECTOR_BYTES
ROW_BYTES = (WIDE + 1) * VECTOR_BYTES
# Transformed tiles, for one bin of the rows, are [group of channels, bin, tile, part]. A third part is their sum.
TILE_BYTES = 3 * VECTOR_BYTES
TILES_BYTES = MANY_TILES * TILE_BYTES
GROUP_BYTES = TALL * TILES_BYTES

# Scratch space begins with one bin of zeros, then a line of pixels. Tiles or a padded image follow.
LINE_AT = BIN_BYTES
TILES_AT = LINE_AT + ROW_BYTES

FORWARD = -1  # the sign of a DFT's exponent
INVERSE = 1


class Activation(NamedTuple):
    """What ends a layer: a vector of biases, a leaky ReLU, and a note of which outputs were positive."""

    bias: Value
    slope: Value
    signs: Value
    by_pixel: Value  # of the signs


class Pixels(NamedTuple):
    """Consecutive pixels of an image, of which the first `lanes` channels count."""

    address: Value
    by_pixel: Value
    lanes: Value


class Scalars(NamedTuple):
    """The left factor of a matrix product, [row, run, term]."""

    address: Value
    by_row: Value
    by_run: Value
    by_term: Value


class Vectors(NamedTuple):
    """The right factor of a matrix product, [run, term, lane]."""

    address: Value
    by_run: Value
    by_term: Value


class Extent(NamedTuple):
    """The rows of a matrix product that are left to do, and its depth: `runs` of `terms` each."""

    rows: Value
    runs: Value
    terms: Value


def _twist(index: int) -> complex:
    return cmath.exp(1j * cmath.pi * index / WIDE)


@step
def row_forward(e: Emitter, line: Value, row: Value) -> None:
    """Transform a line [pixel, lane] to a row [bin, part, lane]."""

    def read(index: int) -> Complex:
        left_half = e.load(e.at(line, index))
        right_half = e.load(e.at(line, index + ROW_BINS))
        return e.rotate(Complex(left_half, right_half), _twist(index))

    def write(index: int, z: Complex) -> None:
        e.store_complex(e.at(row, index, BIN_BYTES), z)

    with e.register_at_a_time():
        e.dft(read, write, ROW_BINS, FORWARD)


@step
def row_inverse(e: Emitter, row: Value, line: Value) -> None:
    """Undo `row_forward`, with the scaling of both transforms."""

    def read(index: int) -> Complex:
        return e.load_complex(e.at(row, index, BIN_BYTES))

    def write(index: int, z: Complex) -> None:
        halves = e.rotate(z, _twist(-index) / BINS)
        e.store(e.at(line, index), halves.real)
        e.store(e.at(line, index + ROW_BINS), halves.imag)

    with e.register_at_a_time():
        e.dft(read, write, ROW_BINS, INVERSE)


@step
def column_forward(e: Emitter, rows: Value, first: Value, last: Value, zeros: Value, tile: Value) -> None:
    """Transform a tile whose rows are zero outside `first` to `last`."""

    def read(index: int) -> Complex:
        return e.load_complex(e.within(index, first, last, e.at(rows, index, ROW_BYTES), zeros))

    def write(index: int, z: Complex) -> None:
        for part, value in enumerate([z.real, z.imag, e.add(z.real, z.imag)]):
            e.store(e.at(e.at(tile, index, TILES_BYTES), part), value)

    with e.register_at_a_time():
        e.dft(read, write, TALL, FORWARD)


@step
def column_inverse(e: Emitter, tile: Value, rows: Value, last: Value, discard: Value) -> None:
    """Undo `column_forward`, for the rows before `last`. The others go to `discard`."""

    def read(index: int) -> Complex:
        return e.load_complex(e.at(tile, index, TILES_BYTES))

    def write(index: int, z: Complex) -> None:
        e.store_complex(e.within(index, last.type(0), last, e.at(rows, index, ROW_BYTES), discard), z)

    with e.register_at_a_time():
        e.dft(read, write, TALL, INVERSE)


@step
def clear(e: Emitter, target: Value) -> None:
    """Write a vector of zeros."""
    e.store(target, e.splat(0.0))


@step
def copy_lanes(e: Emitter, source: Value, lanes: Value, target: Value) -> None:
    """Write a whole vector: the first `lanes` numbers of `source`, then zeros."""
    e.prefetch(e.at(source, AHEAD))
    e.store(target, e.load_lanes(source, e.first_lanes(lanes)))


@step
def gate_pixel(e: Emitter, source: Value, lanes: Value, signs: Value, slope: Value, target: Value, sums: Value) -> None:
    """Pass a gradient back through the leaky ReLU that noted these `signs`, and add it to `sums`."""
    e.prefetch(e.at(source, AHEAD))
    value = e.leak(e.load_mask(signs), e.load_lanes(source, e.first_lanes(lanes)), slope)
    e.store(target, value)
    e.store(sums, e.add(e.load(sums), value))


def _activate(e: Emitter, biased: Value, activation: Activation, pixel: Value) -> Value:
    positive = e.positive(biased)
    e.store_mask(e.at(activation.signs, pixel, activation.by_pixel), positive)
    return e.leak(positive, biased, activation.slope)


@step
def finish_row(e: Emitter, line: Value, count: Value, activation: Activation, addend: Pixels, target: Pixels) -> None:
    """Activate `count` pixels of a line, add a residual to them, and store them."""
    bias = e.load(activation.bias)
    with e.loop(count) as pixel:
        addend_at = e.at(addend.address, pixel, addend.by_pixel)
        target_at = e.at(target.address, pixel, target.by_pixel)
        e.prefetch(e.at(addend_at, AHEAD, addend.by_pixel))
        e.prefetch(e.at(target_at, AHEAD, target.by_pixel))
        value = _activate(e, e.add(e.load(e.at(line, pixel)), bias), activation, pixel)
        residual = e.load_lanes(addend_at, e.first_lanes(addend.lanes))
        e.store_lanes(target_at, target.lanes, e.add(value, residual))


@step
def tanh_lanes(e: Emitter, source: Value, lanes: Value, target: Value) -> None:
    """Lambert's continued fraction at a quarter of the argument, then doubled twice."""
    mask = e.first_lanes(lanes)
    x = e.clamp(e.multiply(e.load_lanes(source, mask), 0.25), 2.5)
    square = e.multiply(x, x)

    # tanh x = x / (1 + x² / (3 + x² / (5 + ...))), summed from the far end as one fraction.
    numerator = e.splat(1.0)
    denominator = e.splat(15.0)
    for odd in range(13, 0, -2):
        next_denominator = e.add(e.multiply(denominator, float(odd)), e.multiply(square, numerator))
        numerator = denominator
        denominator = next_denominator
    numerator = e.divide(e.multiply(x, numerator), denominator)
    denominator = e.splat(1.0)

    # tanh 2x = 2 tanh x / (1 + tanh² x)
    for _ in range(2):
        doubled = e.multiply(e.multiply(numerator, denominator), 2.0)
        denominator = e.add(e.multiply(numerator, numerator), e.multiply(denominator, denominator))
        numerator = doubled
    e.store_lanes(target, lanes, e.divide(numerator, denominator))


@step
def store_halves(e: Emitter, tile: Value, filters: Value, by_part: Value) -> None:
    """Copy a transformed tile to half-precision filters [bin, part, ...]."""
    for index in range(TALL):
        z = e.load_complex(e.at(tile, index, TILES_BYTES))
        e.store_half(e.at(filters, 2 * index, by_part), z.real)
        e.store_half(e.at(filters, 2 * index + 1, by_part), z.imag)


@step
def take_products(e: Emitter, products: Value, by_bin: Value, tile: Value) -> None:
    """Move what `add_products` has summed to a tile, and leave zeros."""
    for index in range(TALL):
        product = e.at(products, index, by_bin)
        e.store_complex(e.at(tile, index, TILES_BYTES), e.load_complex(product))
        e.store_complex(product, Complex(e.splat(0.0), e.splat(0.0)))


def _parts_together(e: Emitter, tiles: int) -> list[tuple[int, ...]]:
    """The parts of a product whose sums fit in the registers at one time."""
    if e.has_many_registers:
        return [(0, 1, 2)]
    return [(0, 1), (2,)] if tiles <= 2 else [(0,), (1,), (2,)]


def _filter_step(count: int) -> Any:
    @step
    def filter_tiles(
        e: Emitter, tiles: Value, inputs: Value, filters: Value, by_input: Value, ahead: Value, target: Value
    ) -> None:
        """One bin of `count` tiles times the conjugates of half-precision filters [part, input, output].

        Gauss's trick takes three real products for each complex one.
        """
        lanes = inputs.type(LANES)
        sums = [[e.start_sum(e.splat(0.0)) for _ in range(3)] for _ in range(count)]
        for parts in _parts_together(e, count):
            with e.loop(inputs) as channel:
                if 0 in parts:
                    e.prefetch(e.at(ahead, channel))
                filter_at = e.at(filters, channel, by_input)
                real = e.load_half(filter_at)
                imag = e.load_half(e.at(filter_at, inputs, by_input))
                factors = e.add(real, imag), e.subtract(imag, real), real  # one for each part of a tile
                group_at = e.at(tiles, e.builder.udiv(channel, lanes), GROUP_BYTES)
                channel_at = e.at(group_at, e.builder.urem(channel, lanes), FLOAT_BYTES)
                for tile, part in itertools.product(range(count), parts):
                    scalar = e.broadcast(e.at(e.at(channel_at, tile, TILE_BYTES), part))
                    e.add_product(sums[tile][part], scalar, factors[part])
        for tile, tile_sums in enumerate(sums):
            from_real, from_imag, from_both = map(e.total, tile_sums)
            product = Complex(e.add(from_both, from_imag), e.subtract(from_both, from_real))
            e.store_complex(e.at(target, tile, TILE_BYTES), product)

    return filter_tiles


# 32 rows take six tiles under a 7×7 kernel and four under a 5×5 one, and a crew of two halves these.
filter_6_tiles = _filter_step(6)
filter_4_tiles = _filter_step(4)
filter_3_tiles = _filter_step(3)
filter_2_tiles = _filter_step(2)


@step
def add_products(e: Emitter, vectors: Value, scalars: Value, tiles: Value, target: Value) -> None:
    """For one bin, sum over the tiles `vectors` times the conjugates of a few channels of `scalars`."""
    places = [e.at(target, row, BIN_BYTES) for row in range(PRODUCT_ROWS)]
    with e.register_at_a_time():
        sums = [Complex(*map(e.start_sum, e.load_complex(place))) for place in places]
        with e.loop(tiles) as tile:
            vector = e.load_complex(e.at(vectors, tile, TILE_BYTES))
            for row, total in enumerate(sums):
                scalar_at = e.at(e.at(scalars, tile, TILE_BYTES), row, FLOAT_BYTES)
                scalar = Complex(e.broadcast(scalar_at), e.broadcast(e.at(scalar_at, 1)))
                e.add_product(total.real, vector.real, scalar.real)
                e.add_product(total.real, vector.imag, scalar.imag)
                e.add_product(total.imag, vector.imag, scalar.real)
                e.subtract_product(total.imag, vector.real, scalar.imag)
        for place, total in zip(places, sums, strict=True):
            e.store_complex(place, Complex(e.total(total.real), e.total(total.imag)))
            e.prefetch(e.at(place, AHEAD))
            e.prefetch(e.at(place, AHEAD + 1))


def _matrix_step(most_rows: int, half_precision: bool = False, adds_to_target: bool = False) -> Any:
    def multiply_rows(
        e: Emitter, rows: range, left: Scalars, right: Vectors, extent: Extent, activation: Activation, target: Pixels
    ) -> None:
        def row_addresses(first: Value, by_row: Value) -> list[Value]:
            # Rows past the last repeat the first, and are not stored.
            zero = extent.rows.type(0)
            return [e.within(row, zero, extent.rows, e.at(first, row, by_row), first) for row in rows]

        mask = e.first_lanes(target.lanes)
        if adds_to_target:
            sums = [e.start_sum(e.load_lanes(at, mask)) for at in row_addresses(target.address, target.by_pixel)]
        else:
            sums = [e.start_sum(e.splat(0.0)) for _ in rows]

        left_rows = row_addresses(left.address, left.by_row)
        with e.loop(extent.runs) as run, e.loop(extent.terms) as term:
            vector_at = e.at(e.at(right.address, run, right.by_run), term, right.by_term)
            offset = e.at(e.builder.mul(run, left.by_run), term, left.by_term)
            # Prefetch the factor that comes from memory: a dense layer's weights, or a convolution's images.
            if half_precision:
                e.prefetch(e.at(vector_at, AHEAD // 2))
                vector = e.load_half(vector_at)
            else:
                e.prefetch(e.at(e.builder.add(left.address, offset), AHEAD // 2))
                vector = e.load_lanes(vector_at, mask)
            for left_row, total in zip(left_rows, sums, strict=True):
                e.add_product(total, e.broadcast(e.builder.add(left_row, offset)), vector)

        for row, total in zip(rows, sums, strict=True):
            with e.below(row, extent.rows):
                target_at = e.at(target.address, row, target.by_pixel)
                e.prefetch(e.at(target_at, AHEAD))
                biased = e.add(e.total(total), e.load(activation.bias))
                e.store_lanes(target_at, target.lanes, _activate(e, biased, activation, row))

    @step
    def multiply(
        e: Emitter, left: Scalars, right: Vectors, extent: Extent, activation: Activation, target: Pixels
    ) -> None:
        """A few rows of a real matrix product, up to 16 columns wide. Each row is a pixel of `target`."""
        at_once = MATRIX_ROWS if e.has_many_registers else MATRIX_ROWS // 2
        for first in range(0, most_rows, at_once):
            rows = range(first, min(first + at_once, most_rows))
            with e.below(first, extent.rows):
                multiply_rows(e, rows, left, right, extent, activation, target)

    return multiply


matrix_rows = _matrix_step(MATRIX_ROWS)
add_matrix_rows = _matrix_step(MATRIX_ROWS, adds_to_target=True)
half_matrix_rows = _matrix_step(MATRIX_ROWS, half_precision=True)
half_matrix_row = _matrix_step(1, half_precision=True)
