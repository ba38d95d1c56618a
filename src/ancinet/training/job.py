"""What the user asks of a training run."""

import math
import os
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Any

from ancinet.core.arrays import Shape
from ancinet.core.errors import AncinetError
from ancinet.training.recipes import Recipe

MAX_DENSE_WEIGHTS = 2**29


@dataclass(frozen=True)
class Job:
    """The options of `ancinet train`, under the same names."""

    data: Any
    codec: str | None = None
    ratio: str | float | None = None
    minutes: float | None = None
    epochs: float | None = None
    cnr: Any = None
    noise: str = "gaussian"
    recipe: str | Recipe = "fast"
    learning_rate: float | None = None
    seed: int = 0
    val: Any = None
    samples: int | None = None
    fixed_noise: bool = False
    noisy: Any = None
    noisy_only: bool = False
    end_to_end: bool = False
    denoiser_only: bool = False
    denoiser: Any = None
    decoder: Any = None
    teacher: Any = None
    init: Any = None
    network: Any = None
    bits: int | None = None
    array: tuple[int, int, int] | None = None
    key: str | None = None
    axes: str | None = None
    delay_rows: int | None = None

    def __post_init__(self) -> None:
        for name in "minutes", "epochs", "learning_rate":
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise AncinetError(f"{flag(name)} must be a positive number, got {value}")
        clashes = [("minutes", "epochs"), ("noisy", "noisy_only"), ("noisy", "cnr"), ("noisy_only", "cnr")]
        clashes += [("end_to_end", "denoiser"), ("end_to_end", "denoiser_only"), ("denoiser", "denoiser_only")]
        for first, second in clashes:
            if self.has(first) and self.has(second):
                raise AncinetError(f"pass {flag(first)} or {flag(second)}, not both")

    def has(self, name: str) -> bool:
        return getattr(self, name) is not None and getattr(self, name) is not False

    def described(self) -> dict[str, Any]:
        """The options that differ from their defaults, as plain values with no folders in them."""
        changed = {field.name: getattr(self, field.name) for field in fields(self) if self.has(field.name)}
        defaults = {field.name: field.default for field in fields(self)}
        plain = {name: _plain(name, value) for name, value in changed.items()}
        return {name: value for name, value in plain.items() if value != defaults[name]}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return str(value) if name == "ratio" else os.path.basename(value)
    if isinstance(value, bool | int | float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    return repr(value) if hasattr(value, "__dataclass_fields__") else getattr(value, "name", "an array")


def codeword_size(ratio: str | float, shape: Shape) -> int:
    """How many numbers a codeword has at `ratio`, such as "1/16" or 0.0625."""
    try:
        fraction = Fraction(ratio)
    except (ValueError, ZeroDivisionError, OverflowError):
        raise AncinetError(f"the ratio must be a fraction such as 1/16, got {ratio}") from None
    reals = 2 * shape[0] * shape[1]
    size = round(fraction * reals)
    if fraction > 1 or size < 1:
        raise AncinetError(f"the ratio must be from 1/{reals} to 1, such as 1/16, got {ratio}")
    if size * reals > MAX_DENSE_WEIGHTS:
        raise AncinetError(f"{size} numbers from {reals} need over {MAX_DENSE_WEIGHTS:,} weights: lower the ratio")
    return size
