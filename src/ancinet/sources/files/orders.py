"""The order of a file's ports and subcarriers, and its null subcarriers, from the options that state them."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ancinet.core.errors import AncinetError, choose
from ancinet.csi.link import Panel
from ancinet.sources.base import consecutive_runs
from ancinet.sources.files.layout import PANEL_AXES, split_names


def panel_sizes(panel: Panel) -> dict[str, int]:
    """The length of each of a panel's axes, in our order."""
    return {"polarisation": panel.polarisations, "column": panel.columns, "row": panel.rows}


def port_positions(panel: Panel, port_order: str) -> np.ndarray:
    """For each of our ports, its index in a file whose ports go by `port_order`, slowest first."""
    names = split_names(port_order)
    sizes = panel_sizes(panel)
    if not set(names) <= set(PANEL_AXES) or len(set(names)) != len(names):
        raise AncinetError(f"--port-order takes polarisation, column and row, each once, got {port_order}")
    unnamed = [name for name in PANEL_AXES if name not in names]
    for name in unnamed:
        if sizes[name] > 1:
            raise AncinetError(f"--port-order {port_order} must name {name} too, since the array is {panel}")
    names += unnamed
    indices = np.arange(panel.ports).reshape([sizes[name] for name in names])
    return indices.transpose([names.index(name) for name in PANEL_AXES]).ravel()


def subcarrier_positions(subcarriers: int, subcarrier_order: str) -> np.ndarray:
    """For each subcarrier from the lowest up, its index in the file."""
    ascending = np.arange(subcarriers)
    return choose({"ascending": ascending, "fft": np.fft.fftshift(ascending)}, subcarrier_order, "subcarrier order")


def parse_nulls(nulls: Any, subcarriers: int) -> set[int]:
    """The indices in a text such as "0-3,32", or in a sequence. The text "none" says that there are none."""
    problem = AncinetError(
        f"--null-subcarriers takes indices from 0 to {subcarriers - 1} and ranges, as in 0-3,32, or none; got {nulls}"
    )
    if not isinstance(nulls, str):
        listed = list(nulls) if isinstance(nulls, Iterable) else [nulls]
        if not all(isinstance(index, Integral) and 0 <= int(index) < subcarriers for index in listed):
            raise problem
        return set(map(int, listed))
    indices: set[int] = set()
    if nulls.strip() in ("", "none"):
        return indices
    for term in nulls.split(","):
        bounds = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", term)
        if bounds is None:
            raise problem
        first = int(bounds[1])
        last = int(bounds[2] or first)
        if not first <= last < subcarriers:
            raise problem
        indices.update(range(first, last + 1))
    return indices


def format_indices(indices: Sequence[int] | np.ndarray) -> str:
    """Sorted indices as `--null-subcarriers` takes them, with a range for three or more in a row."""
    runs = consecutive_runs(np.asarray(indices))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)
