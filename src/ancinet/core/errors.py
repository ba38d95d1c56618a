"""The one exception that stands for a mistake in the user's input."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class AncinetError(ValueError):
    """Bad input. The message is one line that names the cause."""


def choose(options: Mapping[str, T], name: str, what: str) -> T:
    """Return `options[name]`, or say which names there are."""
    if name not in options:
        raise AncinetError(f"unknown {what} '{name}': choose from {', '.join(options)}")
    return options[name]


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
