"""What surrounds a fit: the command that describes it, its checkpoint, and who is told of its progress."""

import math
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ancinet.codecs.outside import full_name
from ancinet.core.options import flag


@dataclass(frozen=True)
class Run:
    options: dict[str, Any] = field(default_factory=dict)  # as `described` gives them
    checkpoint: Path | None = None
    resume: bool = False
    on_progress: Callable[[Any], None] | None = None
    contents: dict[str, str] = field(default_factory=dict)  # digests of the data and the models, by option

    @property
    def command(self) -> str:
        words = ["ancinet", "train", self.options["data"]]
        for name, value in self.options.items():
            if name != "data":
                words.append(flag(name.removeprefix("num_")))
            if name != "data" and value is not True:
                words.append(_spelled(value))
        return shlex.join(words)


def _spelled(value: Any) -> str:
    """Briefly, unless that would change a number."""
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    return str(value)


def described(options: dict[str, Any]) -> dict[str, Any]:
    """Options as plain values, with no folders in them."""
    as_text = "ratio", "first_ratio", "key", "device"
    return {name: str(value) if name in as_text else plain(value) for name, value in options.items()}


def plain(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return os.path.basename(os.path.normpath(value))
    if isinstance(value, bool | int | float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, tuple | list):
        return ",".join(full_name(each) if callable(each) else str(each) for each in value)
    if isinstance(value, dict):
        return ",".join(f"{name}={each!r}" for name, each in value.items())
    if isinstance(value, partial):
        return f"{plain(value.func)}({plain(value.keywords)})"
    if callable(value):
        return full_name(value)
    return repr(value) if hasattr(value, "__dataclass_fields__") else getattr(value, "name", "an array")
