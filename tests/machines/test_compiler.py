"""The compiler leans on Numba's private names. These tests show when a release of Numba moves them."""

import gc

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.core.types.functions import BaseFunction

from ancinet.core import compiler
from ancinet.core.jit import allocating, inner


def uncached_kernel(function):
    return njit(pipeline_class=compiler.KernelCompiler)(function)


def new_ramp():
    """Functions that nothing has compiled yet, two levels deep."""

    @inner
    def fill(values):
        for index in range(len(values)):
            values[index] = max(index, 1)

    @allocating
    def ramp(count):
        values = np.empty(count)
        fill(values)
        return values

    return ramp


def test_only_the_kernel_is_optimised_and_made_executable(monkeypatch):
    optimised = []
    optimise = compiler.LazyLibrary._optimize_final_module

    def record(library):
        optimised.append(library.name.rpartition(".")[2])
        optimise(library)

    monkeypatch.setattr(compiler.LazyLibrary, "_optimize_final_module", record)
    ramp = new_ramp()

    @uncached_kernel
    def outer(count):
        return ramp(count)

    assert outer(4).tolist() == [1, 1, 2, 3]
    assert optimised == ["outer"]
    (compiled,) = ramp.overloads.values()
    assert not compiled.library._is_executable


def test_a_loop_in_an_inner_function_is_vectorised():
    @inner
    def total(values):
        result = np.float32(0)
        for value in values:
            result += value
        return result

    outer = uncached_kernel(lambda values: total(values))
    assert outer(np.ones(100, np.float32)) == 100
    (code,) = outer.inspect_llvm().values()
    assert " x float>" in code


def test_a_users_own_numba_code_can_share_functions_with_a_kernel():
    ramp = new_ramp()
    assert uncached_kernel(lambda: ramp(3)[-1])() == 2
    assert njit(lambda: ramp(4)[-1])() == 3


def test_an_inner_function_can_print_and_raise(capsys):
    @inner
    def check(value):
        print("value", value)
        if value < 0:
            raise ValueError("negative")

    outer = uncached_kernel(lambda value: check(value))
    with pytest.raises(ValueError, match="negative"):
        outer(-1)
    assert capsys.readouterr().out == "value -1\n"


def test_the_signature_of_an_operator_is_searched_for_once(monkeypatch):
    searched = []
    search = compiler._search_call_type

    def record(function, context, arguments, keywords):
        searched.append(function.typing_key.__name__)
        return search(function, context, arguments, keywords)

    monkeypatch.setattr(compiler, "_search_call_type", record)
    monkeypatch.setattr(compiler, "_call_types", {})
    assert uncached_kernel(lambda x: x * x * x)(2.0) == 8
    assert searched == ["mul"]


@pytest.mark.parametrize("collecting", [True, False])
def test_a_failed_compile_leaves_numba_and_the_garbage_collector_as_they_were(collecting):
    codegen = cpu_target.target_context.codegen()
    before = codegen._library_class, BaseFunction.get_call_type
    if not collecting:
        gc.disable()
    try:
        with pytest.raises(TypingError):
            uncached_kernel(lambda x: x.no_such_field)(1)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
    assert (codegen._library_class, BaseFunction.get_call_type) == before
    assert codegen._library_class is not compiler.LazyLibrary
