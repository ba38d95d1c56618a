"""The options of `evaluate` for users who report several times."""

from dataclasses import dataclass
from typing import Annotated


@dataclass(frozen=True)
class TimeOptions:
    """`ahead` and `speed` stand in for the settings of those names, which take one value each."""

    ahead: Annotated[
        tuple[int, ...] | int | None, "Predict this many reports ahead before coding, and score there: 1, or 0,1,2."
    ] = None
    age: Annotated[
        tuple[int, ...] | int | None, "Use each report unchanged this many reports later: 0,1,2. [default: 0]"
    ] = None
    speed: Annotated[
        tuple[float, ...] | float | None,
        "In km/h, with --steps: 30, or 3,30,120. [default: 3; for 3GPP, 3 indoors and 30 outdoors]",
    ] = None
    loss: Annotated[float | None, "The chance that a report is lost. The handset hears of it one report later."] = None
    untold: Annotated[bool, "With --loss: the handset never hears of a loss."] = False
    warm_up: Annotated[int, "Leave each user's first reports, this many, out of the means."] = 0
    also_alone: Annotated[bool, "Also score each model that has memory without it."] = False
