"""Numba's compiler, arranged so that a kernel and all that it calls are optimised once, together.

Left to itself, Numba optimises every function and makes machine code of it, then does both again in each caller, all
the way up. Only the outermost copy ever runs.
"""

import gc
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"  # of the globals through which compiled functions reach Python objects


class LazyLibrary(JITCodeLibrary):
    """The LLVM code of one function. It is optimised and made executable only once its address is asked for."""

    _is_executable = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        builder = self._codegen._pass_builder()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, builder)

    def finalize(self) -> None:
        """Link in all that the function calls, and no more."""
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        if not any(function.name == name for function in self.get_defined_functions()):
            self._define_environments()
            return 0
        if not self._is_executable:
            self._optimize_final_module()
            self._finalize_final_module()
            self._is_executable = True
        return super().get_pointer_to_function(name)

    def _define_environments(self) -> None:
        """Numba is about to set the function's environment, so that much must have an address."""
        engine = self._codegen._engine
        module = llvm.parse_assembly(
            "\n".join(
                str(variable)
                for variable in self._final_module.global_variables
                if variable.name.startswith(ENVIRONMENT_PREFIX) and not engine.is_symbol_defined(variable.name)
            )
        )
        engine.add_module(module)


class KernelCompiler(Compiler):
    """Compiles a function into a `LazyLibrary`, and likewise those of Numba's own functions that it calls."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        # Numba holds its compiler's lock, so no other thread's code gets these libraries.
        codegen = self.state.targetctx.codegen()
        library_class = codegen._library_class
        was_collecting = gc.isenabled()
        codegen._library_class = LazyLibrary
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            codegen._library_class = library_class
            if was_collecting:
                gc.enable()
