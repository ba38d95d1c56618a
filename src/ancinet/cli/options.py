"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ancinet.core.errors import AncinetError

Model = Annotated[str, Argument(help="A shipped model's name (see `ancinet models`) or a model file.")]
Data = Annotated[str, Argument(help="A file of channels, or a scenario's name.")]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write into.")]
Force = Annotated[bool, Option("--force", help="Overwrite what is already there.")]
Key = Annotated[str | None, Option(help="The variable that holds the channels.")]
Axes = Annotated[
    str | None,
    Option(help="The array's axes in order, from: sample, delay, angle, subcarrier, antenna, part, rx."),
]
DelayRows = Annotated[int | None, Option(help="Delay rows to keep. [default: the model's, or 32]")]
Like = Annotated[Path | None, Option(help="Write in this file's domain and axes; --key and --axes describe it.")]
Layout = Annotated[str, Option(help="ancinet, or csinet for the layout of the public CsiNet files.")]
Noise = Annotated[str, Option("--noise", "--kind", help="gaussian, laplacian, impulsive or multiplicative.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
FreshSeed = Annotated[int | None, Option("--seed", help="The same seed gives the same result. [default: a new one]")]
Network = Annotated[str | None, Option(help="Your own network, as module:Class.")]
Array = Annotated[str | None, Option(help="The base station's array: N1,N2,polarisations. [default: 8,2,2]")]
Combination = Annotated[int | None, Option(help="Fix etype2's parameter combination, 1 to 8.")]
Precoders = Annotated[bool, Option("--precoders", help="Write precoders [sample, subband, port] instead.")]
Subbands = Annotated[int, Option(min=1, max=275, help="Subbands, with --precoders.")]


def numbers(text: str | None, kind: Callable[[str], Any], flag: str) -> Any:
    """Comma-separated numbers as a tuple."""
    try:
        return None if text is None else tuple(kind(part) for part in text.split(","))
    except ValueError:
        raise AncinetError(f"{flag} takes numbers separated by commas, got {text}") from None
