"""Scenarios by name, and the one way to open channels: a scenario, a file or an array."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from ancinet.core.arrays import Shape
from ancinet.core.errors import AncinetError, choose, whole_number
from ancinet.core.options import flag, gather, given, takes
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.data import Csi
from ancinet.csi.link import Panel
from ancinet.csi.precoders import SUBBANDS
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources.base import GeneratedSource, MemorySource, Scenario, Source
from ancinet.sources.derived import DeclaredSource, as_precoders, matching, precoders_wanted
from ancinet.sources.files.reader import NO_VARIABLES, ChannelFile, open_channels
from ancinet.sources.files.selection import has_variables
from ancinet.sources.options import ReadOptions, ScenarioOptions

MAX_SAMPLES = 10**9
READ_OF_SCENARIOS = "array", "delay_rows"  # the `ReadOptions` that mean something for a scenario too

LINEAR_SCENARIOS = dict.fromkeys(("indoor", "outdoor", "outdoor-nlos"), "ancinet.sources.cost2100.generator:Cost2100")
SCENARIOS = LINEAR_SCENARIOS | dict.fromkeys(("uma", "umi", "cdl-c"), "ancinet.sources.tr38901:Tr38901")


@takes(ScenarioOptions, others=True)
def scenario(name: str | Scenario, **settings: Any) -> Scenario:
    """A scenario with settings other than its defaults. It can stand wherever a scenario's name does."""
    settings = {key: value for key, value in settings.items() if value is not None}
    if not isinstance(name, str) and is_scenario(name):
        return scenario(**described(name) | settings) if settings else name
    kind = resolve_name(choose(SCENARIOS, str(name), "scenario"))
    known = list(inspect.signature(kind).parameters)[1:]
    for key in settings:
        if key not in known:
            raise AncinetError(f"{name} has no setting {key}: its settings are {', '.join(known)}")
    return kind(
        name,
        **{key: tuple(value) if isinstance(value, list | np.ndarray) else value for key, value in settings.items()},
    )


def described(chosen: Any) -> dict[str, Any]:
    """A scenario as the arguments of `scenario`."""
    return asdict(chosen) if is_dataclass(chosen) and not isinstance(chosen, type) else {"name": chosen.name}


def is_scenario(data: Any) -> bool:
    return data in SCENARIOS if isinstance(data, str) else hasattr(data, "draw")


def check_count(count: Any) -> int:
    return whole_number(count, "the number of samples", 1, MAX_SAMPLES)


def check_options_apply(options: ReadOptions, *inputs: Any) -> None:
    """Refuse options that describe a file or an array, where none of the `inputs` is one."""
    if all(data is None or is_scenario(data) or isinstance(data, Csi | Source) for data in inputs):
        for field in fields(options):
            if getattr(options, field.name) is not None and field.name not in READ_OF_SCENARIOS:
                raise AncinetError(f"{flag(field.name)} describes a file or an array, and there is none here")
    if options.key is not None and not any(has_variables(data) and not is_scenario(data) for data in inputs):
        raise AncinetError(NO_VARIABLES)


def split_options(
    data: Any, options: Mapping[str, Any], also: tuple[str, ...] = ()
) -> tuple[ReadOptions, dict[str, Any]]:
    """Of `options`, how to read `data`, and its settings if it is a scenario.

    An option of both groups goes to a scenario, except those of `READ_OF_SCENARIOS` that are not named in `also`.
    """
    reading = gather(ReadOptions, options)
    settings = given(gather(ScenarioOptions, options))
    if not is_scenario(data):
        for name in settings.keys() - vars(reading).keys():
            raise AncinetError(f"{flag(name.removeprefix('num_'))} is a setting of a scenario, and the data is not one")
        return reading, {}
    settings = {name: value for name, value in settings.items() if name in also or name not in READ_OF_SCENARIOS}
    return replace(reading, **dict.fromkeys(settings.keys() & vars(reading).keys())), settings


def open_source(
    data: Any,
    options: ReadOptions,
    stream: Stream,
    users: int,
    *,
    shape: Shape | None = None,
    precoders: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Source:
    """`data` as a source. A scenario, with `settings`, gives `users` users of `stream`.

    A COST 2100 scenario that is only named is drawn at a model's `shape`. With `precoders`, the data is wanted for
    its precoders, and a plain array is taken to hold them.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, Csi):
        return _declared(MemorySource(data), options)
    if is_scenario(data):
        return _generated(data, options, stream, check_count(users), shape, precoders, dict(settings or {}))
    if isinstance(data, str | os.PathLike) and not os.path.exists(data):
        raise AncinetError(f"there is no file {data}, and no scenario of that name ({', '.join(SCENARIOS)})")
    if not has_variables(data):
        options = replace(options, key=None)  # it is for another of the inputs, as `check_options_apply` has seen
    return open_channels(data, options, precoders=precoders)


def _declared(source: Source, options: ReadOptions) -> Source:
    return source if options.array is None else DeclaredSource(source, Panel.parse(options.array))


def _generated(
    data: Any,
    options: ReadOptions,
    stream: Stream,
    users: int,
    shape: Shape | None,
    precoders: bool,
    settings: dict[str, Any],
) -> Source:
    name = data if isinstance(data, str) else data.name
    if name not in LINEAR_SCENARIOS:
        return GeneratedSource(scenario(data, array=options.array, **settings), stream, users)
    if options.array is not None and not precoders:
        raise AncinetError(f"{name} has a line of antennas, so --array does not apply")
    if isinstance(data, str):
        rows, ports = shape or (None, None)
        settings = {"delay_rows": options.delay_rows or (None if precoders else rows), "num_antennas": ports} | settings
    return _declared(GeneratedSource(scenario(data, **settings), stream, users), options)


def open_companion(data: Any, source: Source, options: ReadOptions, stream: Stream, users: int) -> Source:
    """Data that goes with `source`, on the same link: in our own layout, or else in that of `source`."""
    if isinstance(source, ChannelFile) and not (is_scenario(data) or isinstance(data, Csi | Source)):
        return matching(source.companion(data, options), source)
    link = source.link
    options = replace(options, delay_rows=None, array=None if is_scenario(data) else options.array)
    return matching(open_source(data, options, stream, users, shape=link.shape, precoders=link.holds_precoders), source)


def _drawn(name: str | Scenario, users: int, seed: int | None, task: PrecoderTask | None) -> Source:
    source = open_source(name, ReadOptions(), Stream.of(seed, Purpose.GENERATE), users)
    return source if task is None else as_precoders(source, task)


def generated_source(chosen: Scenario, samples: int, seed: int | None, task: PrecoderTask | None) -> Source:
    """Whole users enough for `samples` samples: of channels or, given a `task`, of precoders."""
    a_user = chosen.link.receivers if task is None else 1
    return _drawn(chosen, -(-check_count(samples) // a_user), seed, task)


@takes(ScenarioOptions, others=True)
def generate(
    name: str | Scenario,
    count: int,
    *,
    seed: int | None = None,
    precoders: bool = False,
    subbands: int = SUBBANDS,
    rank: int | None = None,
    **settings: Any,
) -> Any:
    """Draw `count` channels of a scenario, complex64 [sample, delay, angle]. A user's antennas are consecutive samples.

    With `precoders` or a `rank`, the result is `count` users' precoders over 13 `subbands`: [sample, subband, port] at
    rank 1, and [sample, layer, subband, port] at ranks 2 to 4.

    With `steps`, the result is a `Csi` of those samples' users, since a plain array has no time axis.
    """
    task = precoders_wanted(precoders, None if subbands == SUBBANDS else subbands, rank)
    source = generated_source(scenario(name, **settings), count, seed, task)
    csi = source.read_all()
    return csi if getattr(source.scenario, "steps", None) else csi.array[: int(count)]


@takes(ScenarioOptions, others=True)
def generate_csi(name: str | Scenario, users: int, *, seed: int | None = None, **settings: Any) -> Csi:
    """Draw the channels of `users` users of a scenario, with their link."""
    return _drawn(scenario(name, **settings), users, seed, None).read_all()
