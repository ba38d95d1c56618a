"""Groups of options, each declared once as a dataclass and offered by many functions as keywords of their own.

A field is `Annotated[type, "what it does"]`. The command line makes its options from the same fields.
"""

import inspect
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import wraps
from itertools import chain, repeat
from numbers import Real
from types import NoneType, UnionType
from typing import Any, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin

from ancinet.core.errors import AncinetError, is_whole

T = TypeVar("T")
P = ParamSpec("P")


class Keyword(NamedTuple):
    name: str
    kind: Any
    default: Any
    description: str


class Plain(NamedTuple):
    """A type that is checked wherever an annotation names it."""

    description: str
    accepts: Callable[[Any], bool]


PLAIN_TYPES: dict[Any, Plain] = {
    int: Plain("a whole number", is_whole),
    float: Plain("a number", lambda value: isinstance(value, Real) and not isinstance(value, bool)),
    bool: Plain("True or False", lambda value: isinstance(value, Hashable) and value in (True, False)),
    str: Plain("one text", lambda value: isinstance(value, str)),
    os.PathLike: Plain("a path", lambda value: isinstance(value, os.PathLike)),
    Callable: Plain("a function", callable),
}


def plain_types(annotation: Any) -> list[Any]:
    """The alternatives of an annotation. There are none if one is not plain: the function then checks for itself."""
    alternatives = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    kinds = [get_origin(kind) or kind for kind in alternatives if kind is not NoneType]
    return kinds if all(kind in PLAIN_TYPES or is_dataclass(kind) for kind in kinds) else []


def _plain(kind: Any) -> Plain:
    return PLAIN_TYPES.get(kind) or Plain(f"a {kind.__name__}", lambda value: isinstance(value, kind))


def conformed(name: str, value: Any, kinds: list[Any]) -> Any:
    """`value`, if it is of one of `kinds`. A float such as 1e3 becomes the integer that is wanted."""
    if value is None or not kinds:
        return value
    for kind in kinds:
        if _plain(kind).accepts(value):
            return kind(value) if kind in (int, bool) else value
    wanted = " or ".join(_plain(kind).description for kind in kinds)
    got = repr(value) if isinstance(value, str | Real) else f"a {type(value).__name__}"
    raise AncinetError(f"{name} must be {wanted}, got {got}")


def keywords(*groups: Any) -> Iterator[Keyword]:
    """The options of the dataclasses `groups`. One that several have is as the first declares it."""
    by_name: dict[str, Keyword] = {}
    for group in groups:
        for field in fields(group):
            kind, description = get_args(field.type)
            by_name.setdefault(field.name, Keyword(field.name, kind, field.default, description))
    return iter(by_name.values())


def flag(name: str) -> str:
    """A keyword as the command spells it."""
    return "--" + name.replace("_", "-")


def gather(group: type[T], options: Mapping[str, Any]) -> T:
    """The dataclass `group`, from those of `options` that are its fields."""
    names = {field.name for field in fields(group)}  # type: ignore[arg-type]
    return group(**{name: value for name, value in options.items() if name in names})


def given(options: Any) -> dict[str, Any]:
    """The fields of a dataclass of options that do not have their default."""
    values = {name: value for name, value in vars(options).items() if value is not None}
    return {name: value for name, value in values.items() if not is_default(value, getattr(type(options), name))}


def is_default(value: Any, default: Any) -> bool:
    return value is None or (isinstance(value, str | int | float) and value == default)


def refuse_given(options: Any, reason: str) -> None:
    """Refuse any field that is given. The message is its flag, and then `reason`."""
    for name in given(options):
        raise AncinetError(f"{flag(name)} {reason}")


def refuse_together(options: Any, *clashes: tuple[str, str]) -> None:
    """Refuse each pair of fields that are both given."""
    names = given(options)
    for first, second in clashes:
        if first in names and second in names:
            raise AncinetError(f"pass {flag(first)} or {flag(second)}, not both")


def with_keywords(function: Callable[..., Any], extra: list[inspect.Parameter]) -> inspect.Signature:
    """The signature of `function`, with the parameters `extra` in place of its `**options`."""
    signature = inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
    return signature.replace(parameters=own + extra)


def takes(*groups: Any, others: bool = False) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Spell out a function's `**options` as the fields of `groups`, in its signature and its docstring.

    Any other keyword is refused, unless the function deals with `others` itself. So is a value of the wrong type.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        offered = list(keywords(*groups))
        extra = [
            inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.kind)
            for each in offered
        ]
        if others:
            extra.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD, annotation=Any))
        signature = with_keywords(function, extra)
        kinds = {name: plain_types(parameter.annotation) for name, parameter in signature.parameters.items()}

        @wraps(function)
        def checked(*arguments: P.args, **options: P.kwargs) -> T:
            for name in options:
                if name not in signature.parameters and not others:
                    raise AncinetError(f"{function.__name__} has no option '{name}'")
            names = chain(kinds, repeat(""))
            by_position = [
                conformed(name, value, kinds.get(name, [])) for name, value in zip(names, arguments, strict=False)
            ]
            by_name = {name: conformed(name, value, kinds.get(name, [])) for name, value in options.items()}
            return function(*by_position, **by_name)  # type: ignore[arg-type]

        checked.__signature__ = signature  # type: ignore[attr-defined]
        described = [f"{each.name}: {each.description}" for each in offered]
        checked.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", *described]).strip()
        return checked

    return decorate
