"""Numba's compiler, arranged so that a kernel and all that it calls are optimised once, together.

Left to itself, Numba optimises every function and makes machine code of it, then does both again in each caller, all
the way up. Only the outermost copy ever runs. This file leans on Numba's private names.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types.functions import BaseFunction

ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"  # of the globals through which compiled functions reach Python objects


class KernelCompiler(Compiler):
    """Compiles a function into a `LazyLibrary`, and likewise those of Numba's own functions that it calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        # Numba holds its compiler's lock, so what other threads compile is not affected.
        with (
            _replaced(self.state.targetctx.codegen(), "_library_class", LazyLibrary),
            _replaced(BaseFunction, "get_call_type", _remembered_call_type),
            _garbage_collection_paused(),
        ):
            return super().compile_extra(function)


class LazyLibrary(JITCodeLibrary):
    """The LLVM code of one function. It is optimised and made executable only once its address is asked for."""

    _is_executable = False

    def _optimize_functions(self, module: Any) -> None:
        """Only tidy the code, so that callers have less to copy."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())

    def finalize(self) -> None:
        """Link in all that the function calls, and no more."""
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        """Numba asks for each function's wrapper for Python. Those that have none get the address 0."""
        self._ensure_finalized()
        if not any(function.name == name for function in self.get_defined_functions()):
            self._define_environments()
            return 0
        if not self._is_executable:
            self._optimize_final_module()
            self._finalize_final_module()
            self._is_executable = True
        return super().get_pointer_to_function(name)

    def _optimize_final_module(self) -> None:
        """One run of LLVM's passes, where Numba makes two."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def _define_environments(self) -> None:
        """Numba is about to set the function's environment, so that much must have an address."""
        engine = self._codegen._engine
        definitions = [
            str(variable)
            for variable in self._final_module.global_variables
            if variable.name.startswith(ENVIRONMENT_PREFIX) and not engine.is_symbol_defined(variable.name)
        ]
        engine.add_module(llvm.parse_assembly("\n".join(definitions)))


_search_call_type = BaseFunction.get_call_type
_call_types: dict[Any, Any] = {}


def _remembered_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """The signature of a built-in such as `+`, for which Numba searches dozens of templates at each use."""
    key = function, context, tuple(arguments), tuple(dict(keywords).items())
    if signature := _call_types.get(key):
        function._impl_keys[signature.args] = function.typing_key  # as the search would
        return signature
    signature = _search_call_type(function, context, arguments, keywords)
    # The others are written in Python, and are compiled anew for each caller's options.
    if function.get_impl_key(signature) is function.typing_key:
        _call_types[key] = signature
    return signature


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """The compiler makes millions of objects, which the collector would search again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
