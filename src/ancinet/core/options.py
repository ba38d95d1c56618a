"""Groups of options, each declared once as a dataclass and offered by many functions as keywords of their own.

A field is `Annotated[type, "what it does"]`. The command line makes its options from the same fields.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, get_args

from ancinet.core.errors import AncinetError

T = TypeVar("T")
P = ParamSpec("P")


class Keyword(NamedTuple):
    name: str
    kind: Any
    default: Any
    description: str


def keywords(*groups: Any) -> Iterator[Keyword]:
    """The options of the dataclasses `groups`."""
    for group in groups:
        for field in fields(group):
            kind, description = get_args(field.type)
            yield Keyword(field.name, kind, field.default, description)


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

    Any other keyword is refused, unless the function deals with `others` itself.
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

        @wraps(function)
        def checked(*arguments: P.args, **options: P.kwargs) -> T:
            for name in options:
                if name not in signature.parameters and not others:
                    raise AncinetError(f"{function.__name__} has no option '{name}'")
            return function(*arguments, **options)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        described = [f"{each.name}: {each.description}" for each in offered]
        checked.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", *described])
        return checked

    return decorate
