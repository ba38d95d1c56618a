"""Which network a model file holds, and a summary of it that spares later runs from building it.

The summary is derived from the network's own modules, and kept in the cache. A model file never supplies one.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ancinet.backends.cpu.outline import Outline, outline_from_json
from ancinet.codecs.base import Cost
from ancinet.codecs.registry import NETWORKS
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.cache import cache_path, read_cached, write_cached
from ancinet.core.source_digest import folders_digest

SUFFIX = ".network"
SOURCES = "networks", "backends", "codecs"  # the packages whose code decides a summary


@dataclass(frozen=True)
class Blueprint:
    """What a network is built from. Its decoder may be that of another kind."""

    name: str
    settings: dict[str, Any]
    decoder_name: str
    decoder_settings: dict[str, Any]
    shape: Shape
    size: int  # of a codeword


class Summary(NamedTuple):
    """All that a codec asks of its network, but for the weights."""

    outlines: dict[str, Outline]  # of those parts that run wholly on the kernels
    has_denoiser: bool
    costs: tuple[Cost, Cost]


def layout_of(weights: Tensors) -> list[tuple[str, str, tuple[int, ...]]]:
    """The name, type and shape of each."""
    return [(name, weights[name].dtype.str, weights[name].shape) for name in sorted(weights)]


def summary_path(blueprint: Blueprint, weights: Tensors) -> Path | None:
    """Where the summary is kept. None for a network from outside the package, whose code may change unseen.

    The name covers the weights' layout, so a summary is found only for weights that have been seen to fit.
    """
    classes = [NETWORKS.get(name, "") for name in (blueprint.name, blueprint.decoder_name)]
    sources = folders_digest(SOURCES)
    if sources is None or not all(each.startswith("ancinet.networks.") for each in classes):
        return None
    return cache_path(blueprint.name, (sources, classes, blueprint, layout_of(weights)), SUFFIX)


def read_summary(path: Path) -> Summary | None:
    """None if there is none yet."""
    content = read_cached(path)
    if content is None:
        return None
    stored = Summary(*json.loads(content))
    outlines = {part: outline_from_json(stages) for part, stages in stored.outlines.items()}
    handset, station = (Cost(**cost) for cost in stored.costs)  # type: ignore[arg-type]
    return Summary(outlines, stored.has_denoiser, (handset, station))


def write_summary(path: Path, summary: Summary) -> None:
    write_cached(path, json.dumps(summary, default=vars).encode())
