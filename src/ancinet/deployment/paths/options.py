"""The options of a path model's export. The command reads them before NumPy is loaded."""

from dataclasses import dataclass
from typing import Annotated

PATH_CODECS = "paths", "precoder"


@dataclass(frozen=True)
class LinkOptions:
    """What describes a link, beside the array, the delay rows and the nulls of `ReadOptions`."""

    subcarriers: Annotated[int | None, "Of a path model's link. [default: the model's own, or indoor's]"] = None
    user_antennas: Annotated[int | None, "Of a user on that link. [default: the model's own, or 1]"] = None
    rank: Annotated[int | None, "Export a path model for precoders of this many layers, 1 to 4."] = None
    subbands: Annotated[int | None, "Export a path model for precoders of this many subbands."] = None
