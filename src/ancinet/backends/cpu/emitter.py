"""Vector instructions for Numba kernels, written as LLVM IR, since LLVM does not find this vectorisation itself."""

import cmath
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
VECTOR_BYTES, HALF_VECTOR_BYTES = 4 * LANES, 2 * LANES

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_HALVES = ir.VectorType(ir.HalfType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)
_FUSE = ("contract",)


class Emitter:
    """Writes vector instructions. Addresses are plain integers, and a complex vector is a pair."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def at(self, address: Any, index: Any = 0, stride: Any = VECTOR_BYTES) -> Any:
        index, stride = (ir.Constant(address.type, n) if isinstance(n, int) else n for n in (index, stride))
        return self.builder.add(address, self.builder.mul(index, stride))

    def pointer(self, address: Any, kind: Any = _VECTOR) -> Any:
        return self.builder.inttoptr(address, kind.as_pointer())

    def load(self, address: Any, half: bool = False) -> Any:
        if half:
            return self.builder.fpext(self.builder.load(self.pointer(address, _HALVES), align=2), _VECTOR)
        return self.builder.load(self.pointer(address), align=4)

    def store(self, address: Any, value: Any, half: bool = False) -> None:
        value = self.builder.fptrunc(value, _HALVES) if half else value
        self.builder.store(value, self.pointer(address, value.type), align=2)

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

    def load_mask(self, address: Any) -> Any:
        return self.builder.bitcast(self.builder.load(self.pointer(address, ir.IntType(LANES))), _MASK)

    def store_mask(self, address: Any, mask: Any) -> None:
        self.builder.store(self.builder.bitcast(mask, ir.IntType(LANES)), self.pointer(address, ir.IntType(LANES)))

    def within(self, index: int, first: Any, last: Any, address: Any, otherwise: Any) -> Any:
        """`address` if first ≤ index < last."""
        builder = self.builder
        inside = builder.icmp_unsigned("<", builder.sub(first.type(index), first), builder.sub(last, first))
        return builder.select(inside, address, otherwise)

    def prefetch(self, address: Any) -> None:
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # for reading, into every cache, data
        self._call("llvm.prefetch.p0", ir.VoidType(), self.pointer(address), *hints)

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.fadd(a, b, flags=_FUSE)

    def subtract(self, a: Any, b: Any) -> Any:
        return self.builder.fsub(a, b, flags=_FUSE)

    def multiply(self, a: Any, b: Any) -> Any:
        return self.builder.fmul(a, self.splat(b) if isinstance(b, float) else b, flags=_FUSE)

    def positive(self, value: Any) -> Any:
        return self.builder.fcmp_ordered(">", value, self.splat(0.0))

    def leak(self, positive: Any, value: Any, slope: Any) -> Any:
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
        inner, outer = {9: (3, 3), 12: (4, 3), 18: (2, 9)}[size]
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


def step(emit: Callable[..., None]) -> Any:
    """Make `emit(emitter, *arguments)` callable from Numba, with its arguments in one tuple."""

    @intrinsic
    def inlined(typing_context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
            emit(Emitter(builder), *cgutils.unpack_tuple(builder, values[0]))

        return types.none(arguments), generate

    return inlined
