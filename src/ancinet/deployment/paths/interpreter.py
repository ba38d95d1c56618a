"""Run the source of compiled functions as plain Python, to see what they pass to one another.

That shows every step of the real decoder, and adds nothing to its compiled loops.
"""

import dis
from collections.abc import Callable
from functools import wraps
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from ancinet.multipath.syntax import Tables

Watcher = Callable[[tuple[Any, ...], Any], None]  # of a call's arguments and its result


def widened(tables: Tables) -> Tables:
    """As interpreted code needs them: NumPy keeps an integer's width in a product, where Numba widens it."""
    return Tables._make(each.astype(np.int64) if isinstance(each, np.ndarray) else each for each in tables)


class Interpreter:
    def __init__(self) -> None:
        self._watchers: dict[CodeType, Watcher] = {}
        self._copies: dict[Any, Any] = {}

    def watch(self, function: Any, watcher: Watcher) -> None:
        """Call `watcher` whenever the compiled `function`, or another closure of its source, returns."""
        self._watchers[function.py_func.__code__] = watcher

    def run(self, function: Any, *arguments: Any) -> Any:
        """Call `function`. It and all the compiled functions that it reaches are interpreted."""
        return self._copy(getattr(function, "py_func", function))(*arguments)

    def plain(self, value: Any) -> Any:
        """What stands for `value` in interpreted code."""
        if isinstance(value, Dispatcher):
            return self._copy(value.py_func)
        if isinstance(value, ModuleType) and value.__name__.startswith("ancinet."):
            return _Module(self, value)
        return value

    def _copy(self, function: FunctionType) -> Callable[..., Any]:
        if function in self._copies:
            return self._copies[function]
        code = function.__code__
        used = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
        names = {name: self.plain(function.__globals__[name]) for name in used & function.__globals__.keys()}
        cells = tuple(CellType(self.plain(cell.cell_contents)) for cell in function.__closure__ or ())
        copy = FunctionType(code, function.__globals__ | names, argdefs=function.__defaults__, closure=cells)

        @wraps(function)
        def watched(*arguments: Any) -> Any:
            result = copy(*arguments)
            if code in self._watchers:
                self._watchers[code](arguments, result)
            return result

        self._copies[function] = watched
        return watched


class _Module:
    """One of our modules, whose compiled functions are interpreted."""

    def __init__(self, interpreter: Interpreter, module: ModuleType) -> None:
        self._interpreter = interpreter
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = self._interpreter.plain(getattr(self._module, name))
        setattr(self, name, value)
        return value
