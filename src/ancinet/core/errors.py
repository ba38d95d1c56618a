"""The one exception that stands for a mistake in the user's input."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


class AncinetError(ValueError):
    """Bad input. The message is one line that names the cause."""


def choose(options: Mapping[str, T], name: str, what: str) -> T:
    """Return `options[name]`, or say which names there are."""
    if not isinstance(name, str) or name not in options:
        raise AncinetError(f"unknown {what} '{name}': choose from {', '.join(options)}")
    return options[name]


def is_whole(value: Any) -> bool:
    """Whether `value` is an integer, or a float such as 1e3. True and False are not."""
    if isinstance(value, Integral):
        return not isinstance(value, bool)
    return isinstance(value, Real) and float(value).is_integer()


def whole_number(value: Any, what: str, least: int, most: float = math.inf) -> int:
    """`value` as an integer within its limits. A float such as 1e3 will do."""
    if not (is_whole(value) and least <= value <= most):
        limits = f"from {least:,} " + ("up" if most == math.inf else f"to {most:,}")
        raise AncinetError(f"{what} must be a whole number {limits}, got {value!r}")
    return int(value)


@contextmanager
def blame(context: str) -> Iterator[None]:
    """Report whatever a third-party parser raises inside as bad input, prefixed with `context`."""
    try:
        yield
    except AncinetError:
        raise
    except Exception as error:
        cause = str(error).strip().split("\n")[0] or type(error).__name__
        raise AncinetError(f"{context}: {cause}") from error
