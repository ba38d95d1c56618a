"""Convolution in the Fourier domain, sixteen channels to a vector register.

Images are [sample, row, column, channel] and are cut into tiles of 36×36. A real tile's negacyclic transform is
648 complex bins with no special cases: the two halves of each row are packed as one complex row, twisted and
transformed. Spectra are [bin, tile, real or imaginary, channel], and a convolution is a matrix product in each bin.

LLVM does not find this vectorisation by itself, so the inner steps are unrolled here as Numba intrinsics. They
share a file with their callers because Numba's cache misses changes in other files.
"""

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ancinet.core.jit import kernel

LANES = 16
TILE = 36
HALF = TILE // 2
BINS = TILE * HALF
ROWS_AT_ONCE = 8  # of a matrix product: 16 accumulators, half the registers

_VECTOR_BYTES = 4 * LANES
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)
_FUSE = ("contract",)


class _Emitter:
    """Writes vector instructions. Addresses are plain integers, and a complex vector is a pair."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def at(self, address: Any, index: Any = 0, stride: Any = _VECTOR_BYTES) -> Any:
        index, stride = (ir.Constant(address.type, n) if isinstance(n, int) else n for n in (index, stride))
        return self.builder.add(address, self.builder.mul(index, stride))

    def pointer(self, address: Any, kind: Any = _VECTOR) -> Any:
        return self.builder.inttoptr(address, kind.as_pointer())

    def load(self, address: Any, half: bool = False) -> Any:
        if half:
            halves = self.builder.load(self.pointer(address, ir.VectorType(ir.HalfType(), LANES)), align=2)
            return self.builder.fpext(halves, _VECTOR)
        return self.builder.load(self.pointer(address), align=4)

    def store(self, address: Any, value: Any) -> None:
        self.builder.store(value, self.pointer(address), align=4)

    def splat(self, value: Any) -> Any:
        if isinstance(value, float):
            return ir.Constant(_VECTOR, [value] * LANES)
        empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
        first = self.builder.insert_element(empty, value, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, empty, ir.Constant(_INDICES, [0] * LANES))

    def broadcast(self, address: Any) -> Any:
        return self.splat(self.builder.load(self.pointer(address, ir.FloatType())))

    def first_lanes(self, count: Any) -> Any:
        limit = self.splat(self.builder.trunc(count, ir.IntType(32)))
        return self.builder.icmp_signed("<", ir.Constant(_INDICES, list(range(LANES))), limit)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def load_lanes(self, address: Any, mask: Any) -> Any:
        arguments = self.pointer(address), ir.IntType(32)(4), mask, self.splat(0.0)
        return self._call("llvm.masked.load.v16f32.p0", _VECTOR, *arguments)

    def store_lanes(self, address: Any, mask: Any, value: Any) -> None:
        self._call("llvm.masked.store.v16f32.p0", ir.VoidType(), value, self.pointer(address), ir.IntType(32)(4), mask)

    def prefetch(self, address: Any) -> None:
        hints = [ir.IntType(32)(hint) for hint in (0, 2, 1)]  # for reading, into the second-level cache, data
        self._call("llvm.prefetch.p0", ir.VoidType(), self.pointer(address), *hints)

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.fadd(a, b, flags=_FUSE)

    def subtract(self, a: Any, b: Any) -> Any:
        return self.builder.fsub(a, b, flags=_FUSE)

    def multiply(self, a: Any, b: Any) -> Any:
        return self.builder.fmul(a, self.splat(b) if isinstance(b, float) else b, flags=_FUSE)

    def leak(self, sign: Any, value: Any, slope: Any) -> Any:
        positive = self.builder.fcmp_ordered(">", sign, self.splat(0.0))
        return self.builder.select(positive, value, self.multiply(value, self.splat(slope)))

    def rotate(self, z: Any, factor: complex) -> Any:
        if abs(factor - 1) < 1e-12:
            return z
        real = self.subtract(self.multiply(z[0], factor.real), self.multiply(z[1], factor.imag))
        return real, self.add(self.multiply(z[0], factor.imag), self.multiply(z[1], factor.real))

    def butterfly(self, a: Any, b: Any, quarter_turns: int = 0) -> list[Any]:
        """a ± jⁿ·b, for n of −1, 0 or 1."""
        add, subtract = self.add, self.subtract
        if quarter_turns == 0:
            return [(add(a[0], b[0]), add(a[1], b[1])), (subtract(a[0], b[0]), subtract(a[1], b[1]))]
        return [(subtract(a[0], b[1]), add(a[1], b[0])), (add(a[0], b[1]), subtract(a[1], b[0]))][::quarter_turns]

    def dft(self, read: Callable[[int], Any], write: Callable[[int, Any], None], size: int, sign: int) -> None:
        """An unscaled DFT. Values are read late and written early, so that few are live at a time."""
        if size == 2:
            results = self.butterfly(read(0), read(1))
        elif size == 3:
            first, (total, difference) = read(0), self.butterfly(read(1), read(2))
            middle = [self.add(a, self.multiply(b, -0.5)) for a, b in zip(first, total, strict=True)]
            scaled = [self.multiply(part, 0.75**0.5) for part in difference]
            results = [self.butterfly(first, total)[0], *self.butterfly(middle, scaled, sign)]
        elif size == 4:
            even, odd = self.butterfly(read(0), read(2)), self.butterfly(read(1), read(3))
            (zero, two), (one, three) = self.butterfly(even[0], odd[0]), self.butterfly(even[1], odd[1], sign)
            results = [zero, one, two, three]
        else:
            return self._split_dft(read, write, size, sign)
        for index, value in enumerate(results):
            write(index, value)

    def _split_dft(self, read: Callable[[int], Any], write: Callable[[int, Any], None], size: int, sign: int) -> None:
        inner, outer = {9: (3, 3), 18: (2, 9), 36: (4, 9)}[size]
        coprime = inner != outer  # the prime-factor algorithm then needs no twiddles
        stage: list[dict[int, Any]] = [{} for _ in range(outer)]

        def first_pass(m: int) -> None:
            step = inner if coprime else 1
            self.dft(lambda n: read((outer * n + step * m) % size), stage[m].__setitem__, inner, sign)

        def second_pass(k: int) -> None:
            turn = 0 if coprime else sign * 2j * cmath.pi * k / size
            targets = sorted(range(k, size, inner), key=lambda index: index % outer if coprime else index)
            self.dft(
                lambda m: self.rotate(stage[m][k], cmath.exp(turn * m)), lambda j, z: write(targets[j], z), outer, sign
            )

        for m in range(outer):
            first_pass(m)
        for k in range(inner):
            second_pass(k)


def _step(emit: Callable[..., None]) -> Any:
    """Make `emit(emitter, *arguments)` callable from Numba, with its arguments in one tuple."""

    @intrinsic
    def step(typing_context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
            emit(_Emitter(builder), *cgutils.unpack_tuple(builder, values[0]))

        return types.none(arguments), generate

    return step


def _twist(index: int) -> complex:
    return cmath.exp(1j * cmath.pi * index / TILE)


@_step
def _row_forward(e: _Emitter, line: Any, row: Any) -> None:
    def write(index: int, z: Any) -> None:
        e.store(e.at(row, 2 * index), z[0])
        e.store(e.at(row, 2 * index + 1), z[1])

    e.dft(lambda n: e.rotate((e.load(e.at(line, n)), e.load(e.at(line, n + HALF))), _twist(n)), write, HALF, -1)


@_step
def _row_inverse(e: _Emitter, row: Any, line: Any) -> None:
    def write(index: int, z: Any) -> None:
        real, imaginary = e.rotate(z, _twist(-index) / BINS)
        e.store(e.at(line, index), real)
        e.store(e.at(line, index + HALF), imaginary)

    e.dft(lambda k: (e.load(e.at(row, 2 * k)), e.load(e.at(row, 2 * k + 1))), write, HALF, 1)


def _column_step(sign: int) -> Any:
    def emit(
        e: _Emitter, source: Any, stride: Any, part: Any, target: Any, target_stride: Any, target_part: Any
    ) -> None:
        bins, bin_stride, bin_part = (target, target_stride, target_part) if sign < 0 else (source, stride, part)

        def read(index: int) -> Any:
            # The processor cannot follow this order of access, so fetch the bins of a later column.
            e.prefetch(e.at(bins, 2 * TILE + index, bin_stride))
            e.prefetch(e.at(e.at(bins, 2 * TILE + index, bin_stride), 1, bin_part))
            address = e.at(source, index, stride)
            return e.load(address), e.load(e.at(address, 1, part))

        def write(index: int, z: Any) -> None:
            address = e.at(target, index, target_stride)
            e.store(address, z[0])
            e.store(e.at(address, 1, target_part), z[1])

        e.dft(read, write, TILE, sign)

    return _step(emit)


_column_forward, _column_inverse = _column_step(-1), _column_step(1)


@_step
def _copy_lanes(e: _Emitter, source: Any, lanes: Any, target: Any) -> None:
    e.store(target, e.load_lanes(source, e.first_lanes(lanes)))


@_step
def _prefetch(e: _Emitter, address: Any) -> None:
    e.prefetch(address)


def _finish(
    e: _Emitter, value: Any, bias: Any, slope: Any, addend: Any, addend_lanes: Any, out: Any, lanes: Any
) -> None:
    """Add the bias, apply the leaky ReLU, add a residual, and store."""
    value = e.add(value, e.load(bias))
    value = e.leak(value, value, slope)
    e.store_lanes(out, e.first_lanes(lanes), e.add(value, e.load_lanes(addend, e.first_lanes(addend_lanes))))


@_step
def _finish_pixel(e: _Emitter, source: Any, *rest: Any) -> None:
    _finish(e, e.load(source), *rest)


@_step
def _gate_pixel(e: _Emitter, gradient: Any, result: Any, out: Any, sums: Any, lanes: Any, slope: Any) -> None:
    mask = e.first_lanes(lanes)
    for address in gradient, result, out:
        e.prefetch(e.at(address, 64))
    value = e.leak(e.load_lanes(result, mask), e.load_lanes(gradient, mask), slope)
    e.store_lanes(out, mask, value)
    e.store(sums, e.add(e.load(sums), value))


def _product_step(rows: int, half: bool, conjugate: bool) -> Any:
    """`rows` rows of a complex matrix product, 16 columns wide."""

    def emit(e: _Emitter, a: Any, a_row: Any, a_part: Any, a_column: Any, *rest: Any) -> None:
        b, b_row, b_part, depth, out, out_row, out_part, a_ahead, b_ahead, out_ahead = rest
        builder = e.builder
        sums = [[cgutils.alloca_once_value(builder, e.splat(0.0)) for _ in range(2)] for _ in range(rows)]
        mix_real, mix_imaginary = (e.add, e.subtract) if conjugate else (e.subtract, e.add)
        with cgutils.for_range(builder, depth) as loop:
            vector = e.at(b, loop.index, b_row)
            e.prefetch(e.at(vector, 1, b_ahead))
            e.prefetch(e.at(e.at(vector, 1, b_ahead), 1, b_part))
            c, d = e.load(vector, half), e.load(e.at(vector, 1, b_part), half)
            for row, (real, imaginary) in enumerate(sums):
                scalar = e.at(e.at(a, loop.index, a_column), row, a_row)
                x, y = e.broadcast(scalar), e.broadcast(e.at(scalar, 1, a_part))
                builder.store(mix_real(e.add(builder.load(real), e.multiply(x, c)), e.multiply(y, d)), real)
                builder.store(
                    mix_imaginary(e.add(builder.load(imaginary), e.multiply(y, c)), e.multiply(x, d)), imaginary
                )
        for row, (real, imaginary) in enumerate(sums):
            for base, stride, part in (out_ahead, out_row, out_part), (a_ahead, a_row, a_part):
                e.prefetch(e.at(base, row, stride))
                e.prefetch(e.at(e.at(base, row, stride), 1, part))
            e.store(e.at(out, row, out_row), builder.load(real))
            e.store(e.at(e.at(out, row, out_row), 1, out_part), builder.load(imaginary))

    return _step(emit)


def _pointwise_step(rows: int) -> Any:
    """`rows` rows of a real matrix product, up to 16 columns wide."""

    def emit(e: _Emitter, a: Any, a_row: Any, a_column: Any, b: Any, b_row: Any, depth: Any, *rest: Any) -> None:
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
            e.prefetch(e.at(address, 4 * ROWS_AT_ONCE, out_row))
            _finish(e, builder.load(total), bias, slope, address, addend_lanes, address, lanes)

    return _step(emit)


_pointwise_many, _pointwise_one = _pointwise_step(ROWS_AT_ONCE), _pointwise_step(1)

# Kernels take addresses and strides as tuples of integers: one compilation serves every layout, and a call is cheap.
Images = tuple[int, int, int, int, int]  # address, samples, rows, columns, channels
Spectra = tuple[int, int, int, int, int]  # address, and the bytes to the next bin, tile, part and channel
Cut = tuple[int, int, int, int, int]  # tiles down and across, pixels between them, lead and span of each

_ROW_BYTES = (TILE + 1) * _VECTOR_BYTES  # odd, so that a column spreads over the cache's sets
SCRATCH_FLOATS = (TILE + 2) * (TILE + 1) * LANES


@kernel
def analyse(images: Images, cut: Cut, spectra: Spectra, scratch: int) -> None:
    """Transform every tile. Position t of tile i holds pixel i·step − lead + t if t < span, and otherwise zero."""
    source, samples, height, width, channels = images
    down, across, step, lead, span = cut
    target, bin_bytes, tile_bytes, part_bytes, _ = spectra
    line = scratch + TILE * _ROW_BYTES
    for tile in range(samples * down * across):
        sample, top, left = tile // (down * across), tile // across % down * step - lead, tile % across * step - lead
        first, last = max(0, -left), min(span, width - left)
        for group in range(0, channels, LANES):
            for column in range(TILE):
                _copy_lanes((source, 0, line + column * _VECTOR_BYTES))
            for row in range(TILE):
                if row < span and 0 <= top + row < height:
                    pixel = source + 4 * (((sample * height + top + row) * width + left) * channels + group)
                    for column in range(first, last):
                        _prefetch((pixel + 4 * (column + 3 * width) * channels,))
                        _copy_lanes((pixel + 4 * column * channels, channels - group, line + column * _VECTOR_BYTES))
                    _row_forward((line, scratch + row * _ROW_BYTES))
                else:
                    for column in range(TILE):
                        _copy_lanes((source, 0, scratch + row * _ROW_BYTES + column * _VECTOR_BYTES))
            for column in range(HALF):
                bins = target + column * TILE * bin_bytes + tile * tile_bytes + 4 * group
                packed = scratch + 2 * column * _VECTOR_BYTES
                _column_forward((packed, _ROW_BYTES, _VECTOR_BYTES, bins, bin_bytes, part_bytes))


@kernel
def synthesise(spectra: Spectra, cut: Cut, images: Images, finish: tuple[int, float, int], scratch: int) -> None:
    """Undo `analyse`, then apply `finish`: the bias's address, the slope, and a residual's address or 0."""
    target, samples, height, width, channels = images
    down, across, step, lead, span = cut
    source, bin_bytes, tile_bytes, part_bytes, _ = spectra
    bias, slope, addend = finish[0], np.float32(finish[1]), finish[2]
    line = scratch + TILE * _ROW_BYTES
    for tile in range(samples * down * across):
        sample, top, left = tile // (down * across), tile // across % down * step - lead, tile % across * step - lead
        for group in range(0, channels, LANES):
            for column in range(HALF):
                bins = source + column * TILE * bin_bytes + tile * tile_bytes + 4 * group
                packed = scratch + 2 * column * _VECTOR_BYTES
                _column_inverse((bins, bin_bytes, part_bytes, packed, _ROW_BYTES, _VECTOR_BYTES))
            lanes = channels - group
            residual, residual_lanes = (addend, lanes) if addend else (target, 0)
            for row in range(max(0, -top), min(span, height - top)):
                _row_inverse((scratch + row * _ROW_BYTES, line))
                for column in range(max(0, -left), min(span, width - left)):
                    at = 4 * (((sample * height + top + row) * width + left + column) * channels + group)
                    _prefetch((target + at + 12 * width * channels,))
                    _prefetch((residual + at + 12 * width * channels,))
                    value = line + column * _VECTOR_BYTES
                    _finish_pixel((value, bias + 4 * group, slope, residual + at, residual_lanes, target + at, lanes))


_correlate_many, _correlate_one = (_product_step(rows, False, True) for rows in (ROWS_AT_ONCE, 1))
_convolve_many, _convolve_one = (_product_step(rows, False, False) for rows in (ROWS_AT_ONCE, 1))
_correlate_half_many, _correlate_half_one = (_product_step(rows, True, True) for rows in (ROWS_AT_ONCE, 1))
CORRELATE, CONVOLVE, CORRELATE_HALF = range(3)


@kernel
def multiply(a: Spectra, b: Spectra, out: Spectra, sizes: tuple[int, int, int], mode: int) -> None:
    """In every bin, out [rows, columns] = a [rows, depth] @ b [depth, columns]. Correlation conjugates b."""
    rows, depth, columns = sizes
    for index in range(BINS):
        if a[4] > 4:
            for tile in range(depth):
                for at in range(0, 2 * a[3], _VECTOR_BYTES):
                    _prefetch((a[0] + (index + 4) * a[1] + tile * a[4] + at,))
        for column in range(0, columns, LANES):
            vectors, row = b[0] + index * b[1] + column * b[4], 0
            while row < rows:
                scalars, results = a[0] + index * a[1] + row * a[2], out[0] + index * out[1] + row * out[2] + 4 * column
                block = (
                    scalars,
                    a[2],
                    a[3],
                    a[4],
                    vectors,
                    b[2],
                    b[3],
                    depth,
                    results,
                    out[2],
                    out[3],
                    scalars + 4 * a[1],
                    4 * b[1],
                    results + 4 * out[1],
                )
                many = rows - row >= ROWS_AT_ONCE
                if mode == CORRELATE:
                    _correlate_many(block) if many else _correlate_one(block)
                elif mode == CONVOLVE:
                    _convolve_many(block) if many else _convolve_one(block)
                else:
                    _correlate_half_many(block) if many else _correlate_half_one(block)
                row += ROWS_AT_ONCE if many else 1


@kernel
def pointwise(a: tuple[int, int, int], b: int, out: int, sizes: tuple[int, int, int], bias: int, slope: float) -> None:
    """out = leaky ReLU(a @ b + bias), where a is an address with the bytes to its next row and column."""
    rows, depth, columns = sizes
    ahead = (4 * ROWS_AT_ONCE, 4 * ROWS_AT_ONCE * a[1]) if a[2] == 4 else (a[2], 256 * a[2])
    # A deep product, such as a weight's gradient, is summed in pieces that stay in cache. It has no bias or slope.
    for start in range(0, depth, 256):
        row, piece = 0, min(256, depth - start)
        while row < rows:
            many = rows - row >= ROWS_AT_ONCE
            for column in range(0, columns, LANES):
                lanes, vectors = columns - column, b + 4 * (start * columns + column)
                block = (a[0] + row * a[1] + start * a[2], a[1], a[2], vectors, 4 * columns, piece, bias + 4 * column)
                rest = (
                    np.float32(slope),
                    lanes if start else 0,
                    out + 4 * (row * columns + column),
                    4 * columns,
                    lanes,
                    *ahead,
                )
                _pointwise_many(block + rest) if many else _pointwise_one(block + rest)
            row += ROWS_AT_ONCE if many else 1


@kernel
def gate(gradient: int, result: int, out: int, sums: int, sizes: tuple[int, int], slope: float) -> None:
    """Pass a gradient [pixel, channel] back through the leaky ReLU that gave `result`, and add it up by channel."""
    pixels, channels = sizes
    for pixel in range(pixels):
        for group in range(0, channels, LANES):
            at = 4 * (pixel * channels + group)
            _gate_pixel((gradient + at, result + at, out + at, sums + 4 * group, channels - group, np.float32(slope)))


def as_tape(calls: list[tuple[Any, tuple[Any, ...]]]) -> tuple[np.ndarray, np.ndarray]:
    """Recorded calls as a table for `replay`: each row is a kernel's number and its integers, beside its slope."""
    table, slopes = np.zeros((len(calls), 20), np.int64), np.zeros(len(calls))
    for row, (called, arguments) in enumerate(calls):
        flat = [value for each in arguments for value in (each if isinstance(each, tuple) else (each,))]
        integers = [value for value in flat if not isinstance(value, float)]
        table[row, : len(integers) + 1] = (analyse, synthesise, multiply, pointwise).index(called), *integers
        slopes[row] = sum(value for value in flat if isinstance(value, float))
    return table, slopes


@kernel
def replay(table: np.ndarray, slopes: np.ndarray) -> None:
    """Make recorded calls without the GIL, which threads would otherwise queue for between any two of them."""
    for row in range(len(table)):
        n = table[row]
        first, second = (n[1], n[2], n[3], n[4], n[5]), (n[6], n[7], n[8], n[9], n[10])
        third = n[11], n[12], n[13], n[14], n[15]
        if n[0] == 0:
            analyse(first, second, third, n[16])
        elif n[0] == 1:
            synthesise(first, second, third, (n[16], slopes[row], n[17]), n[18])
        elif n[0] == 2:
            multiply(first, second, third, (n[16], n[17], n[18]), n[19])
        else:
            pointwise((n[1], n[2], n[3]), n[4], n[5], (n[6], n[7], n[8]), n[9], slopes[row])
