"""The layout of the public CsiNet files: real [sample, part × angle × delay], centred on 0.5."""

import math
from dataclasses import replace

import numpy as np

from ancinet.core.arrays import Channels, as_channels
from ancinet.core.atomic import PathLike
from ancinet.core.errors import AncinetError, blame
from ancinet.sources.files.layout import Layout
from ancinet.sources.files.selection import about, select
from ancinet.sources.files.variables import Box, Variable

OFFSET = 0.5
USUAL_SIZE = 32  # of both delay and angle
PARTS_FIRST = ("sample", "part", "angle", "delay")
PARTS_LAST = ("sample", "angle", "delay", "part")

FULL_BAND_KEY = "HF_all"
FULL_BAND_POINTS = 257
FULL_BAND_BINS = 125


def layout_of(variable: Variable, delay_rows: int | None) -> Layout:
    """The four axes of a CsiNet array, of which the last three may be flattened. The parts come first or last."""
    shape = variable.shape
    has_parts_first = len(shape) == 2 or shape[1:2] == (2,)
    names = PARTS_FIRST if has_parts_first else PARTS_LAST
    entries = math.prod(shape[1:]) // 2
    rows = delay_rows or USUAL_SIZE
    if not variable.is_complex and len(shape) >= 2 and (has_parts_first or shape[-1] == 2):
        if len(shape) == 4:
            return Layout(names, shape)
        if math.prod(shape[1:]) % (2 * rows) == 0 and (delay_rows or entries == USUAL_SIZE**2):
            sizes = {"sample": shape[0], "part": 2, "angle": entries // rows, "delay": rows}
            return Layout(names, tuple(sizes[name] for name in names))
    raise AncinetError(
        f"the CsiNet layout is real [sample, 2048], [sample, 2, angle, delay] or [sample, angle, delay, 2], "
        f"not {variable.describe()}; flat rows of other sizes need --delay-rows"
    )


def unflattened(variable: Variable, shape: tuple[int, ...]) -> Variable:
    """`variable` with each sample reshaped in C order. Only whole samples can be read from it."""

    def read(box: Box) -> np.ndarray:
        return variable.read((box[0], *variable.everything[1:])).reshape(-1, *shape[1:])

    return replace(variable, shape=shape, read=read)


def centres_on_offset(parts: np.ndarray) -> bool:
    """Whether real numbers look like those of their files."""
    return bool(parts.min() >= 0 and abs(np.median(parts) - OFFSET) < 0.02)


def mirror(images: np.ndarray) -> np.ndarray:
    """Map between our signs and theirs, both [..., delay, angle]. The map is its own inverse."""
    antennas = images.shape[-1]
    mirrored = images.take((antennas // 2 - np.arange(antennas)) % antennas, axis=-1)
    return np.conj(mirrored, out=mirrored)


def from_theirs(stored: np.ndarray) -> np.ndarray:
    """Their values, complex [..., delay, angle], as our images."""
    return mirror(stored - complex(OFFSET, OFFSET))


def to_theirs(images: np.ndarray) -> np.ndarray:
    """Undo `from_theirs`."""
    return mirror(images) + complex(OFFSET, OFFSET)


def normalise(images: np.ndarray) -> np.ndarray:
    """Divide each image of [..., delay, angle] by twice its largest magnitude, as their files do."""
    peaks = np.abs(images).max(axis=(-2, -1), keepdims=True)
    return images / np.where(peaks > 0, 2 * peaks, 1)


def full_band(images: np.ndarray) -> np.ndarray:
    """What the CsiNet papers compare with `HF_all`: [sample, delay, angle] as [sample, 125, angle]."""
    return np.fft.fft(mirror(images), FULL_BAND_POINTS, axis=-2)[..., :FULL_BAND_BINS, :]


class FullBand:
    """The `HF_all` that goes with `users` samples of `ports` angles: [sample, angle × 125] or [sample, angle, 125]."""

    def __init__(self, path: PathLike, users: int, ports: int) -> None:
        selection = select(path, FULL_BAND_KEY, is_key_optional=True)
        shapes = [(users, ports * FULL_BAND_BINS), (users, ports, FULL_BAND_BINS)]
        if selection.variable.shape not in shapes or not selection.variable.is_complex:
            raise AncinetError(
                f"{selection.label}: {FULL_BAND_KEY} must be complex {list(shapes[0])} or {list(shapes[1])}, "
                f"but '{selection.key}' is {selection.variable.describe()}"
            )
        self._label = selection.label
        self._variable = unflattened(selection.variable, shapes[1])

    def read(self, start: int, stop: int) -> Channels:
        """Samples `start` to `stop`, complex [sample, 125, angle]."""
        with about(self._label), blame("it is damaged or cut short"):
            return as_channels(self._variable.read((slice(start, stop),)).swapaxes(1, 2), first_index=start)
