"""Scenarios by name, and the one way to open channels: a scenario, a file or an array."""

import inspect
import os
from pkgutil import resolve_name
from typing import Any

from ancinet.core.arrays import Channels
from ancinet.core.errors import AncinetError, choose
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.precoders import as_precoders
from ancinet.sources.base import ArraySource, GeneratedSource, Scenario, Source
from ancinet.sources.files.reader import ChannelFile, Reading

MAX_SAMPLES = 10**9

SCENARIOS = {
    **dict.fromkeys(("indoor", "outdoor", "outdoor-nlos"), "ancinet.sources.cost2100.generator:Cost2100"),
    **dict.fromkeys(("uma", "umi", "cdl-c"), "ancinet.sources.tr38901:Tr38901"),
}


def scenario(name: str, **settings: Any) -> Scenario:
    """A scenario with settings other than its defaults. It can stand wherever a scenario's name does."""
    kind = resolve_name(choose(SCENARIOS, name, "scenario"))
    settings = {key: value for key, value in settings.items() if value is not None}
    known = list(inspect.signature(kind).parameters)[1:]
    for key in settings:
        if key not in known:
            raise AncinetError(f"{name} has no setting {key}: its settings are {', '.join(known)}")
    return kind(name, **settings)


def check_count(count: int) -> int:
    if not 1 <= count <= MAX_SAMPLES:
        raise AncinetError(f"the number of samples must be from 1 to {MAX_SAMPLES:,}, got {count}")
    return count


def open_source(data: Any, reading: Reading, stream: Stream, count: int, columns: int | None = None) -> Source:
    """`data` as a source. A scenario gives `count` samples of `stream`, at the model's size if only named."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str) and data in SCENARIOS:
        antennas = columns if "cost2100" in SCENARIOS[data] else None
        data = scenario(data, delay_rows=reading.delay_rows or reading.model_rows, num_antennas=antennas)
    if hasattr(data, "draw") and reading.precoders and hasattr(data, "uncut"):
        return GeneratedSource(data.uncut(), stream, check_count(count) * data.receivers)
    if hasattr(data, "draw"):
        return GeneratedSource(data, stream, check_count(count))
    if not isinstance(data, str | os.PathLike):
        return ArraySource(data, holds_precoders=reading.precoders)
    if not os.path.exists(data):
        raise AncinetError(f"there is no file {data}, and no scenario of that name ({', '.join(SCENARIOS)})")
    return ChannelFile(data, reading)


def generate(
    name: str | Scenario, count: int, *, seed: int | None = None, precoders: bool = False, **settings: Any
) -> Channels:
    """Draw `count` independent channels of a scenario, complex64 [sample, delay, angle].

    The COST 2100 scenarios take `num_antennas`, `num_subcarriers`, `delay_rows`, `spacing` and `bs_position`.
    With `precoders`, the result is each user's precoders, [sample, subband, port].
    """
    chosen = scenario(name, **settings) if isinstance(name, str) else name
    source = open_source(chosen, Reading(precoders=precoders), Stream.of(seed, Purpose.GENERATE), count)
    return (as_precoders(source) if precoders else source).read_all()
