"""Vector instructions for Numba kernels, written as LLVM IR, since LLVM does not find this vectorisation itself."""

import cmath
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from ancinet.core.jit import processor_features

LANES = 16
FLOAT_BYTES = 4
HALF_BYTES = 2
VECTOR_BYTES = FLOAT_BYTES * LANES
HALF_VECTOR_BYTES = HALF_BYTES * LANES
MASK_BYTES = LANES // 8

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_HALVES = ir.VectorType(ir.HalfType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)
_INT32 = ir.IntType(32)
_FUSE = ("contract",)
_DFT_FACTORS = {9: (3, 3), 12: (4, 3), 18: (2, 9)}

Value = Any  # a number in a kernel, and the LLVM value that stands for it while a step is written


class Complex(NamedTuple):
    """Sixteen complex numbers, as two vectors. In memory the imaginary one follows the real one."""

    real: Value
    imag: Value


Read = Callable[[int], Complex]
Write = Callable[[int, Complex], None]


@register_jitable
def groups_of(channels: int) -> int:
    """How many vectors hold `channels`."""
    return (channels + LANES - 1) // LANES


class Emitter:
    """Writes instructions on vectors of sixteen floats. Addresses are plain integers, and strides are in bytes."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder
        self.vector = _VECTOR
        self.offset: Value = None  # of the lanes that are in hand, if those are not all sixteen
        # AVX-512 has 32 registers of sixteen floats. AVX2 has 16 of eight, so that a quarter as many vectors fit.
        self.has_many_registers = "avx512f" in processor_features()

    @contextmanager
    def register_at_a_time(self) -> Iterator[None]:
        """Repeat what is written inside for each register's worth of lanes. It may not use masks or half precision."""
        if self.has_many_registers:
            yield
            return
        with self.loop(ir.IntType(64)(2)) as half:
            self.vector = ir.VectorType(ir.FloatType(), LANES // 2)
            self.offset = self.builder.mul(half, half.type(VECTOR_BYTES // 2))
            yield
        self.vector = _VECTOR
        self.offset = None

    def _in_hand(self, address: Value) -> Value:
        return address if self.offset is None else self.builder.add(address, self.offset)

    def at(self, address: Value, index: Value = 0, stride: Value = VECTOR_BYTES) -> Value:
        """address + index × stride."""
        if isinstance(index, int):
            index = address.type(index)
        if isinstance(stride, int):
            stride = address.type(stride)
        return self.builder.add(address, self.builder.mul(index, stride))

    @contextmanager
    def loop(self, count: Value) -> Iterator[Value]:
        """A loop at run time, which yields its index. Python's own loops are unrolled."""
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index

    def below(self, index: int, count: Value) -> AbstractContextManager[Any]:
        """What is written inside runs only if index < count, as is likely."""
        return self.builder.if_then(self.builder.icmp_signed("<", count.type(index), count), likely=True)

    def pointer(self, address: Value, kind: ir.Type = _VECTOR) -> Value:
        return self.builder.inttoptr(address, kind.as_pointer())

    def load(self, address: Value) -> Value:
        return self.builder.load(self.pointer(self._in_hand(address), self.vector), align=FLOAT_BYTES)

    def store(self, address: Value, value: Value) -> None:
        self.builder.store(value, self.pointer(self._in_hand(address), value.type), align=HALF_BYTES)

    def load_half(self, address: Value) -> Value:
        halves = self.builder.load(self.pointer(address, _HALVES), align=HALF_BYTES)
        return self.builder.fpext(halves, _VECTOR)

    def store_half(self, address: Value, value: Value) -> None:
        self.store(address, self.builder.fptrunc(value, _HALVES))

    def load_complex(self, address: Value) -> Complex:
        return Complex(self.load(address), self.load(self.at(address, 1)))

    def store_complex(self, address: Value, z: Complex) -> None:
        self.store(address, z.real)
        self.store(self.at(address, 1), z.imag)

    def splat(self, value: Value) -> Value:
        """A float, or a value known at run time, in every lane."""
        lanes = self.vector.count
        if isinstance(value, float):
            return ir.Constant(self.vector, [value] * lanes)
        empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
        first = self.builder.insert_element(empty, value, _INT32(0))
        return self.builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, lanes), [0] * lanes))

    def broadcast(self, address: Value) -> Value:
        """The float at `address`, in every lane."""
        return self.splat(self.builder.load(self.pointer(address, ir.FloatType())))

    def first_lanes(self, count: Value) -> Value:
        """A mask of the first `count` lanes, or of all if there are fewer."""
        limit = self.splat(self.builder.trunc(count, _INT32))
        return self.builder.icmp_signed("<", ir.Constant(_INDICES, list(range(LANES))), limit)

    def call(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def load_lanes(self, address: Value, mask: Value) -> Value:
        """The lanes of `mask`, and zeros in the others, whose memory is not touched."""
        arguments = self.pointer(address), _INT32(FLOAT_BYTES), mask, self.splat(0.0)
        return self.call("llvm.masked.load.v16f32.p0", _VECTOR, *arguments)

    def store_lanes(self, address: Value, count: Value, value: Value) -> None:
        """Store the first `count` lanes. AMD's masked stores of AVX2 are slow, so a whole vector goes without."""
        with self.builder.if_else(self.builder.icmp_signed(">=", count, count.type(LANES))) as (whole, partial):
            with whole:
                self.store(address, value)
            with partial:
                arguments = value, self.pointer(address), _INT32(FLOAT_BYTES), self.first_lanes(count)
                self.call("llvm.masked.store.v16f32.p0", ir.VoidType(), *arguments)

    def load_mask(self, address: Value) -> Value:
        return self.builder.bitcast(self.builder.load(self.pointer(address, ir.IntType(LANES))), _MASK)

    def store_mask(self, address: Value, mask: Value) -> None:
        self.builder.store(self.builder.bitcast(mask, ir.IntType(LANES)), self.pointer(address, ir.IntType(LANES)))

    def within(self, index: int, first: Value, last: Value, address: Value, otherwise: Value) -> Value:
        """`address` if first ≤ index < last."""
        # Unsigned, an index before the first is huge, so one comparison tests both ends.
        from_first = self.builder.sub(first.type(index), first)
        inside = self.builder.icmp_unsigned("<", from_first, self.builder.sub(last, first))
        return self.builder.select(inside, address, otherwise)

    def prefetch(self, address: Value) -> None:
        hints = [_INT32(hint) for hint in (0, 3, 1)]  # for reading, into every cache, data
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(address), *hints)

    def add(self, a: Value, b: Value) -> Value:
        return self.builder.fadd(a, b, flags=_FUSE)

    def subtract(self, a: Value, b: Value) -> Value:
        return self.builder.fsub(a, b, flags=_FUSE)

    def multiply(self, a: Value, b: Value) -> Value:
        return self.builder.fmul(a, self.splat(b) if isinstance(b, float) else b, flags=_FUSE)

    def scaled_sum(self, a: Value, factor: float, b: Value) -> Value:
        """a + factor × b."""
        return self.add(a, self.multiply(b, factor))

    def divide(self, a: Value, b: Value) -> Value:
        return self.builder.fdiv(a, b)

    def clamp(self, value: Value, limit: float) -> Value:
        """`value`, kept within ±limit."""
        highest = self.splat(limit)
        lowest = self.splat(-limit)
        value = self.builder.select(self.builder.fcmp_ordered(">", value, highest), highest, value)
        return self.builder.select(self.builder.fcmp_ordered("<", value, lowest), lowest, value)

    def start_sum(self, value: Value) -> Value:
        """A running sum that lasts across a loop. LLVM keeps it in a register."""
        return cgutils.alloca_once_value(self.builder, value)

    def add_product(self, running: Value, a: Value, b: Value) -> None:
        self.builder.store(self.add(self.total(running), self.multiply(a, b)), running)

    def subtract_product(self, running: Value, a: Value, b: Value) -> None:
        self.builder.store(self.subtract(self.total(running), self.multiply(a, b)), running)

    def total(self, running: Value) -> Value:
        """What a running sum has come to."""
        return self.builder.load(running)

    def positive(self, value: Value) -> Value:
        return self.builder.fcmp_ordered(">", value, self.splat(0.0))

    def leak(self, positive: Value, value: Value, slope: Value) -> Value:
        """`value` where the mask `positive` is set, and `slope` times it elsewhere."""
        return self.builder.select(positive, value, self.multiply(value, self.splat(slope)))

    def rotate(self, z: Complex, factor: complex) -> Complex:
        """z times a constant."""
        if abs(factor - 1) < 1e-12:
            return z
        real = self.subtract(self.multiply(z.real, factor.real), self.multiply(z.imag, factor.imag))
        imag = self.add(self.multiply(z.real, factor.imag), self.multiply(z.imag, factor.real))
        return Complex(real, imag)

    def butterfly(self, a: Complex, b: Complex, quarter_turns: int = 0) -> tuple[Complex, Complex]:
        """a + jⁿ·b and a − jⁿ·b, for n of −1, 0 or 1."""
        if quarter_turns == 0:
            total = Complex(self.add(a.real, b.real), self.add(a.imag, b.imag))
            difference = Complex(self.subtract(a.real, b.real), self.subtract(a.imag, b.imag))
            return total, difference
        plus_j = Complex(self.subtract(a.real, b.imag), self.add(a.imag, b.real))
        minus_j = Complex(self.add(a.real, b.imag), self.subtract(a.imag, b.real))
        if quarter_turns == 1:
            return plus_j, minus_j
        return minus_j, plus_j

    def dft(self, read: Read, write: Write, size: int, sign: int) -> None:
        """An unscaled DFT with `sign` in its exponent. It reads late and writes early, so that few values are live."""
        if size in _DFT_FACTORS:
            self._split_dft(read, write, size, sign)
            return
        small_dft = {2: self._dft2, 3: self._dft3, 4: self._dft4}[size]
        for index, value in enumerate(small_dft(read, sign)):
            write(index, value)

    def _dft2(self, read: Read, sign: int) -> list[Complex]:
        return list(self.butterfly(read(0), read(1)))

    def _dft3(self, read: Read, sign: int) -> list[Complex]:
        first = read(0)
        total, difference = self.butterfly(read(1), read(2))
        # The cosine of a third of a turn is −1/2, and its sine is √(3/4).
        middle = Complex(*(self.scaled_sum(a, -0.5, b) for a, b in zip(first, total, strict=True)))
        scaled = Complex(*(self.multiply(part, 0.75**0.5) for part in difference))
        zero, _ = self.butterfly(first, total)
        one, two = self.butterfly(middle, scaled, sign)
        return [zero, one, two]

    def _dft4(self, read: Read, sign: int) -> list[Complex]:
        even_total, even_difference = self.butterfly(read(0), read(2))
        odd_total, odd_difference = self.butterfly(read(1), read(3))
        zero, two = self.butterfly(even_total, odd_total)
        one, three = self.butterfly(even_difference, odd_difference, sign)
        return [zero, one, two, three]

    def _split_dft(self, read: Read, write: Write, size: int, sign: int) -> None:
        """Two passes of smaller DFTs: the prime-factor algorithm for coprime sizes, and otherwise Cooley–Tukey."""
        inner, outer = _DFT_FACTORS[size]
        coprime = inner != outer
        between: list[dict[int, Complex]] = [{} for _ in range(outer)]

        def first_pass(m: int) -> None:
            start = inner * m if coprime else m
            self.dft(lambda n: read((start + outer * n) % size), between[m].__setitem__, inner, sign)

        def second_pass(k: int) -> None:
            targets = list(range(k, size, inner))
            if coprime:
                targets.sort(key=lambda index: index % outer)

            def twiddled(m: int) -> Complex:
                if coprime:
                    return between[m][k]
                return self.rotate(between[m][k], cmath.exp(sign * 2j * cmath.pi * k / size * m))

            self.dft(twiddled, lambda j, z: write(targets[j], z), outer, sign)

        for m in range(outer):
            first_pass(m)
        for k in range(inner):
            second_pass(k)


def step(emit: Callable[..., Value], result: Any = types.none) -> Any:
    """Make `emit(emitter, ...)` callable from Numba without its emitter. Its instructions go where it is called.

    `result` is the Numba type of what it returns.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Value:
        arguments = []
        for kind, value in zip(signature.args, values, strict=True):
            if isinstance(kind, types.NamedTuple | types.NamedUniTuple):
                value = kind.instance_class(*cgutils.unpack_tuple(builder, value))
            arguments.append(value)
        return emit(Emitter(builder), *arguments)

    @functools.wraps(emit)  # Numba reads the parameters' names from it
    def typed(typing_context: Any, *kinds: Any, **named_kinds: Any) -> Any:
        in_order = inspect.signature(emit).bind(typing_context, *kinds, **named_kinds).args[1:]
        return result(*in_order), generate

    return intrinsic(typed)
