"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option

from ancinet.core.errors import AncinetError
from ancinet.core.options import Keyword, flag, keywords, with_keywords

Model = Annotated[str, Argument(help="A shipped model's name (see `ancinet models`) or a model file.")]
Data = Annotated[str, Argument(help="A file or folder of channels, or a scenario's name.")]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write into.")]
Force = Annotated[bool, Option("--force", help="Overwrite what is already there.")]
Like = Annotated[Path | None, Option(help="Write in this file's domain and axes; --key and --axes describe it.")]
Layout = Annotated[str, Option(help="ancinet, or csinet for the layout of the public CsiNet files.")]
Noise = Annotated[str, Option("--noise", "--kind", help="gaussian, laplacian, impulsive or multiplicative.")]
NoisePower = Annotated[float | None, Option(help="Of the noise in one entry, in the data's units, if you know it.")]
KnownCnr = Annotated[float | None, Option("--cnr", help="The data's own CNR in dB, if you know it.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
FreshSeed = Annotated[int | None, Option("--seed", help="The same seed gives the same result. [default: a new one]")]
Network = Annotated[str | None, Option(help="Your own network, as module:Class.")]
Device = Annotated[str | None, Option(help="Where networks run: cpu, cuda, cuda:N or mps. [default: cuda, or cpu]")]
Precoders = Annotated[bool, Option("--precoders", help="Write precoders [sample, subband, port] instead.")]
Rank = Annotated[int | None, Option(help="Write precoders of this many layers, 1 to 4. [default: 1]")]
Subbands = Annotated[int | None, Option(min=1, max=275, help="Subbands, with --precoders or --rank. [default: 13]")]

# The options whose flags are not just their keywords.
FLAGS = {
    "samples": ["--samples", "-n"],
    "noise": ["--noise", "--kind"],
    "num_antennas": ["--antennas"],
    "num_subcarriers": ["--subcarriers"],
}


def offers(*groups: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the fields of the dataclasses `groups` as options. They arrive in its `**options`."""
    offered = list(keywords(*groups))

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def parsed(**arguments: Any) -> None:
            for keyword in offered:
                if parts := _tuple_of(keyword):
                    arguments[keyword.name] = numbers(arguments[keyword.name], parts, flag(keyword.name))
            command(**arguments)

        signature = with_keywords(command, list(map(_parameter, offered)))
        parsed.__signature__ = signature  # type: ignore[attr-defined]
        parsed.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return parsed

    return decorate


def _kinds(keyword: Keyword) -> tuple[Any, ...]:
    return get_args(keyword.kind) or (keyword.kind,)


def _tuple_of(keyword: Keyword) -> type | None:
    """The type of its numbers, if the library takes it only as a tuple."""
    kind = _kinds(keyword)[0]
    return get_args(kind)[0] if get_origin(kind) is tuple else None


def _parameter(keyword: Keyword) -> inspect.Parameter:
    kind = _kinds(keyword)[0]
    if kind not in (bool, int, float):
        kind = str
    if keyword.default is None:
        kind = kind | None
    option = Option(*FLAGS.get(keyword.name, [flag(keyword.name)]), help=keyword.description)
    only_keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(keyword.name, only_keyword, default=keyword.default, annotation=Annotated[kind, option])


def numbers(text: str | None, kind: Callable[[str], Any], name: str) -> Any:
    """Comma-separated numbers as a tuple."""
    try:
        return None if text is None else tuple(kind(part) for part in text.split(","))
    except ValueError:
        raise AncinetError(f"{name} takes numbers separated by commas, got {text}") from None
