"""When each report is used, and whether it arrives. Time is counted in reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import conformed, flag, given
from ancinet.core.streams import Purpose, Stream
from ancinet.evaluation.options import TimeOptions
from ancinet.sources.base import Source


@dataclass(frozen=True)
class Timing:
    """The report made at time t is scored at t + ahead + age, for each of `aheads` and `ages` (None if not given)."""

    aheads: tuple[int | None, ...]
    ages: tuple[int | None, ...]
    warm_up: int
    loss: float | None
    told: bool

    @classmethod
    def of(cls, options: TimeOptions, source: Source) -> "Timing":
        """The timing that `options` ask for, once it is known to leave something of `source` to score."""
        if source.steps == 1:
            for name in given(options):
                if name != "speed":
                    remedy = "give --steps" if source.scenario else "name its time axis in --axes, if it has one"
                    raise AncinetError(f"{flag(name)} needs a time axis, and {source.name} has none: {remedy}")
        if options.loss is not None and not 0 <= options.loss < 1:
            raise AncinetError(f"--loss must be at least 0 and below 1, got {options.loss}")
        if options.untold and options.loss is None:
            raise AncinetError("--untold says what the handset hears of losses: give --loss too")
        timing = cls(
            aheads=_delays(options.ahead, "--ahead"),
            ages=_delays(options.age, "--age"),
            warm_up=whole_number(options.warm_up or 0, "--warm-up", 0),
            loss=None if options.loss is None else float(options.loss),
            told=not options.untold,
        )
        needed = timing.warm_up + timing.longest_lag + 1
        if needed > source.steps:
            raise AncinetError(
                f"--warm-up, --ahead and --age leave nothing to score: they need {needed} reports of each user, "
                f"and {source.name} has {source.steps}"
            )
        return timing

    @property
    def longest_lag(self) -> int:
        return max(lag(ahead, age) for ahead in self.aheads for age in self.ages)

    def lost(self, seed: int, users: range, steps: int) -> np.ndarray:
        """Which reports never arrive, [user, time]. A higher `loss` loses these and more."""
        if not self.loss:
            return np.zeros((len(users), steps), bool)
        stream = Stream.of(seed, Purpose.TEST, Purpose.LOSS)
        return np.array([stream.generator(user).random(steps) < self.loss for user in users])


def lag(ahead: int | None, age: int | None) -> int:
    """From the making of a report to its use."""
    return (ahead or 0) + (age or 0)


def speeds_of(options: TimeOptions) -> list[float | None]:
    """In km/h. None is the data's own."""
    if options.speed is None:
        return [None]
    return [float(conformed("--speed", speed, [float])) for speed in _several(options.speed, "--speed")]


def _delays(values: Any, name: str) -> tuple[int | None, ...]:
    if values is None:
        return (None,)
    return tuple(whole_number(value, name, 0) for value in _several(values, name))


def _several(values: Any, name: str) -> list[Any]:
    """One value or several as a list, without repeats."""
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    listed = list(values) if is_several else [values]
    if not listed:
        raise AncinetError(f"{name} is an empty list: give at least one value")
    return [value for index, value in enumerate(listed) if value not in listed[:index]]
