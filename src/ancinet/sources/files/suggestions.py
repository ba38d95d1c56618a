"""Likely values of `--axes`, to show in a message and never to act on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ancinet.csi.transforms import concentration, to_angular_delay
from ancinet.sources.files.csinet import USUAL_SIZE, centres_on_offset
from ancinet.sources.files.layout import AXES, PRECODER_AXES_BY_COUNT, SEQUENCE_AXES
from ancinet.sources.files.variables import Variable, corner, from_parts

INSPECTED_ENTRIES = 2**18
MOST_USER_ANTENNAS = 16
FEWEST_SUBCARRIERS = 8
SMOOTH = 0.15  # a `coherence` that independent samples do not reach


class Habit(NamedTuple):
    """How a tool lays out its channels."""

    tool: str
    axes: str
    is_matlab: bool


class Guess(NamedTuple):
    axes: str
    condition: str  # under which they are right


HABITS = (
    Habit("QuaDRiGa", "rx,antenna,subcarrier,sample", True),
    Habit("QuaDRiGa", "rx,antenna,subcarrier,time,sample", True),
    Habit("the 5G Toolbox", "subcarrier,time,rx,antenna", True),
    Habit("the 5G Toolbox", "subcarrier,time,rx,antenna,sample", True),
    Habit("Sionna", "sample,sample,rx,sample,antenna,time,subcarrier", False),
    Habit("DeepMIMO", "sample,rx,antenna,subcarrier", False),
    Habit("a Wi-Fi card", "sample,subcarrier,antenna,rx", False),
)


def advice_on_axes(variable: Variable, is_matlab: bool) -> str:
    """Ask for `--axes`, with an example only if the array's shape and content speak for one."""
    return advice_from(glimpse(variable), variable.shape, variable.is_complex, is_matlab and not variable.is_list)


def glimpse(variable: Variable) -> np.ndarray:
    """A corner of an array whose axes are not known, as finite complex128."""
    return np.nan_to_num(corner(variable, INSPECTED_ENTRIES).astype(np.complex128), posinf=0, neginf=0)


def advice_from(values: np.ndarray, shape: tuple[int, ...], is_complex: bool, is_matlab: bool) -> str:
    """`advice_on_axes` for an array of `shape`, of which `values` is a part with the same axes."""
    part_axis = None
    if not is_complex:
        axes_of_two = [axis for axis, size in enumerate(shape) if size == 2]
        if not axes_of_two:
            return "name a second variable with --key if it is half of the data, or pass --axes csinet for that layout"
        if shape[1:] in ((2, USUAL_SIZE, USUAL_SIZE), (USUAL_SIZE, USUAL_SIZE, 2)) and centres_on_offset(values.real):
            return "its values centre on 0.5, so pass --axes csinet if it has that layout"
        part_axis = 1 if 1 in axes_of_two else axes_of_two[-1]
        values = from_parts(values.take(0, part_axis).real, values.take(1, part_axis).real)
        shape = (*shape[:part_axis], *shape[part_axis + 1 :])
    guess = _guess(values, shape, is_matlab)
    if guess is None:
        return f"name its axes with --axes, from {', '.join(AXES)}"
    names = guess.axes.split(",")
    if part_axis is not None:
        names.insert(part_axis, "part")
    return f"name its axes, for example --axes {','.join(names)} if {guess.condition}"


def _guess(values: np.ndarray, shape: tuple[int, ...], is_matlab: bool) -> Guess | None:
    if values.ndim in PRECODER_AXES_BY_COUNT and _has_rows_of_one_norm(values):
        return Guess(PRECODER_AXES_BY_COUNT[values.ndim], "it holds precoders")
    if values.ndim == 5 and _is_over_delay_and_angle(values):
        return Guess(SEQUENCE_AXES, "ancinet wrote it")
    coherences = [coherence(values, axis) for axis in range(values.ndim)]
    habits = [habit for habit in HABITS if _fits(habit, shape, coherences)]
    if habits:
        habit = min(habits, key=lambda each: each.is_matlab != is_matlab)
        return Guess(habit.axes, f"it comes from {habit.tool}")
    if sum(size > 1 for size in shape) == 3:
        return Guess(",".join(_three_axes(values, shape, coherences, is_matlab)), "that is their order")
    return None


def _has_rows_of_one_norm(values: np.ndarray) -> bool:
    norms = np.linalg.norm(values, axis=-1)
    return values.shape[-1] > 1 and bool(np.allclose(norms, 1, atol=0.01))


def _is_over_delay_and_angle(values: np.ndarray) -> bool:
    """Of the last two axes."""
    samples = values.reshape(-1, *values.shape[-2:])
    return concentration(samples) > 2 * concentration(to_angular_delay(samples))


def advice_on_reversal(names: Sequence[str]) -> str:
    return f"MATLAB's h5write stores the axes in reverse: if it wrote this file, pass --axes {','.join(names[::-1])}"


def coherence(values: np.ndarray, axis: int) -> float:
    """How steadily the phase turns along `axis`: 1 for one path over subcarriers or antennas, 0 for white noise."""
    lines = np.moveaxis(values, axis, -1)
    turns = lines[..., 1:] * lines[..., :-1].conj()
    magnitudes = np.abs(turns)
    # Each turn agrees with itself, so that part is left out of both sums.
    own = np.square(magnitudes, dtype=np.float64).sum()
    agreement = np.square(np.abs(turns.sum(axis=-1)), dtype=np.float64).sum() - own
    most = np.square(magnitudes.sum(axis=-1), dtype=np.float64).sum() - own
    return float(agreement / most) if lines.shape[-1] > 2 and most > 0 else 0.0


def _fits(habit: Habit, shape: tuple[int, ...], coherences: list[float]) -> bool:
    names = habit.axes.split(",")
    if len(names) != len(shape):
        return False
    if habit.tool == "Sionna":
        return True  # no other tool has as many axes
    subcarriers = shape[names.index("subcarrier")]
    receivers = shape[names.index("rx")]
    if subcarriers < FEWEST_SUBCARRIERS or receivers > min(MOST_USER_ANTENNAS, subcarriers - 1):
        return False
    if habit.tool == "a Wi-Fi card" and shape[names.index("antenna")] >= FEWEST_SUBCARRIERS:
        return False
    return coherences[names.index("subcarrier")] > SMOOTH or max(coherences) <= SMOOTH


def _three_axes(values: np.ndarray, shape: tuple[int, ...], coherences: list[float], is_matlab: bool) -> list[str]:
    """Samples are first or last, and are the least alike. Of the other two axes, the longer is the subcarriers."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    sample_axis = long_axes[-1] if is_matlab else long_axes[0]
    other_end = long_axes[0] if is_matlab else long_axes[-1]
    names = ["sample"] * len(shape)
    for candidate in (sample_axis, other_end):
        pair = [axis for axis in long_axes if axis != candidate]
        is_smooth = max(coherences[axis] for axis in pair) > 0.5
        if not is_smooth and _is_over_delay_and_angle(np.moveaxis(values, pair, (-2, -1))):
            names[pair[0]] = "delay"
            names[pair[1]] = "angle"
            return names
    if coherences[sample_axis] > SMOOTH > coherences[other_end] and shape[other_end] > 2:
        sample_axis = other_end
    antenna_axis, subcarrier_axis = sorted((axis for axis in long_axes if axis != sample_axis), key=shape.__getitem__)
    names[antenna_axis] = "antenna"
    names[subcarrier_axis] = "subcarrier"
    return names
