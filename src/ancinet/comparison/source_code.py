"""A digest of a user's class or function, and of all of their own code that it uses.

It follows the compiled code, not the files. So it works in a notebook, and an edit to a comment, or to the rest of the
script that holds the class, changes nothing.
"""

import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ancinet.codecs.outside import full_name

LIBRARIES = "ancinet", "torch", "numpy"  # known by their names, wherever they lie
INSTALLED = tuple(sysconfig.get_path(place) for place in ("purelib", "platlib"))
# What Python keeps in a class for itself. It changes with the place in the file, or as the class is used.
BOOKKEEPING = {"__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}
BOOKKEEPING |= {"__annotations__", "__dataclass_fields__"}


def code_digest(thing: Any) -> str:
    """Of a class, a function or any other object. It changes with any edit that could change what `thing` does."""
    return hashlib.sha256(repr(_Walk(thing).describe(thing)).encode()).hexdigest()


class _Walk:
    """Describes objects as nested lists of text."""

    def __init__(self, root: Any) -> None:
        self.own_package = _package(_module_name(root))  # which is followed even if it is installed
        self.seen: dict[tuple[int, tuple[str, ...] | None], Any] = {}

    def describe(self, value: Any, names: tuple[str, ...] | None = None) -> Any:
        """`names` are those that the code which holds `value` uses: of a module or an object, only they count."""
        if value is None or isinstance(value, str | bytes | Number):
            return repr(value)
        if isinstance(value, type | FunctionType):
            names = None
        if (id(value), names) in self.seen:
            return "as above"
        self.seen[id(value), names] = value  # kept alive, so that no other gets its id
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            return self._attributes(value, names or ()) if self._is_users(value.__name__) else value.__name__
        if isinstance(value, CodeType):
            return self._code(value)
        if (parts := _parts(value)) is not None:
            return [self.describe(part, names) for part in parts]
        return [self.describe(type(value)), self._attributes(value, names)]

    def _class(self, kind: type) -> Any:
        if not self._is_users(kind.__module__):
            return full_name(kind)
        members = {name: member for name, member in vars(kind).items() if name not in BOOKKEEPING}
        return self.describe([kind.__bases__, members])

    def _function(self, function: FunctionType) -> Any:
        if not self._is_users(function.__globals__.get("__name__", "")):
            # A decorator's wrapper, such as that of torch.no_grad, leads back to the user's code.
            return [function.__name__, self.describe(getattr(function, "__wrapped__", None))]
        codes = list(_nested(function.__code__))
        names = tuple(sorted({name for code in codes for name in code.co_names}))
        read = _arguments(codes, "LOAD_GLOBAL")
        outside = {name: function.__globals__[name] for name in read if name in function.__globals__}
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        used = [function.__defaults__, function.__kwdefaults__, outside, enclosed, list(_imports(codes))]
        return [self._code(function.__code__, function.__doc__), self.describe(used, names)]

    def _code(self, code: CodeType, docstring: str | None = None) -> Any:
        constants = [constant for constant in code.co_consts if docstring is None or constant is not docstring]
        return [code.co_code, code.co_names, [self.describe(constant) for constant in constants]]

    def _attributes(self, value: Any, names: tuple[str, ...] | None) -> Any:
        """An object of the user's own class has methods that may read any attribute."""
        attributes = getattr(value, "__dict__", {})
        if names is not None and not self._is_users(type(value).__module__):
            attributes = {name: attributes[name] for name in names if name in attributes}
        return self.describe(attributes, names)

    def _is_users(self, module: str) -> bool:
        package = _package(module)
        if package in LIBRARIES or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        return package == self.own_package or not file.startswith(INSTALLED)


def _module_name(thing: Any) -> str:
    return full_name(thing).partition(":")[0]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _parts(value: Any) -> list[Any] | None:
    """What a container or a wrapper holds, or None if `value` is neither."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.isbuiltin(value):
        return [value.__name__]
    if hasattr(value, "tolist"):  # an array or a tensor
        return [repr(value.tolist())]
    return [value.__wrapped__] if hasattr(value, "__wrapped__") else None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _arguments(codes: list[CodeType], operation: str) -> list[str]:
    """The names that each `operation` in `codes` acts on."""
    return [step.argval for code in codes for step in dis.get_instructions(code) if step.opname == operation]


def _imports(codes: list[CodeType]) -> Iterator[ModuleType]:
    """The modules that a function imports as it runs."""
    for name in _arguments(codes, "IMPORT_NAME"):
        with suppress(ImportError, ValueError):  # it is optional, or relative
            yield import_module(name)
