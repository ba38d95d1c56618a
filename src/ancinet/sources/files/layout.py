"""What each axis of a user's array means, and how the array maps to reports."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.sources.files.variables import Box, from_parts

RECEIVER_AXES = ("rx", "layer")
FREQUENCY_AXES = ("subcarrier", "subband", "delay")
PORT_AXES = ("antenna", "port", "angle")
PANEL_AXES = ("polarisation", "column", "row")  # in the order of our ports, slowest first
REPEATABLE_AXES = ("sample", "time", *RECEIVER_AXES)
AXES = (*REPEATABLE_AXES, *FREQUENCY_AXES, *PORT_AXES, *PANEL_AXES, "part")

# The axes of a file that make up each axis of `Csi.values`.
REPORT_AXES = (("sample",), ("time",), RECEIVER_AXES, FREQUENCY_AXES, PORT_AXES + PANEL_AXES)

OWN_AXES = "sample,delay,angle"
SEQUENCE_AXES = "sample,time,rx,delay,angle"
PRECODER_AXES = "sample,subband,port"
PRECODER_AXES_BY_COUNT = {3: PRECODER_AXES, 4: "sample,layer,subband,port", 5: "sample,time,layer,subband,port"}


def split_names(text: str) -> list[str]:
    """The names in a comma-separated list of axes."""
    if not isinstance(text, str):
        raise AncinetError(f"axes are one text of names, such as 'sample,antenna,subcarrier', got {text}")
    return [name.strip().lower().replace("polarization", "polarisation") for name in text.split(",")]


def _check_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in AXES:
            raise AncinetError(f"unknown axis '{name}': choose from {', '.join(AXES)}")
    frequency = [name for name in names if name in FREQUENCY_AXES]
    ports = [name for name in names if name in PORT_AXES + PANEL_AXES]
    is_panel = set(ports) <= set(PANEL_AXES) and len(set(ports)) == len(ports)
    if len(frequency) > 1 or not (frequency or ports):
        raise AncinetError(f"--axes {','.join(names)} must name one of subcarrier, subband or delay")
    if len(ports) > 1 and not is_panel:
        raise AncinetError(
            f"--axes {','.join(names)} must name one of antenna, port or angle, or else column, row and polarisation. "
            "A user's antennas are rx"
        )


@dataclass(frozen=True)
class Layout:
    """An array's shape, with a name for every axis. Unnamed axes of length 1 count as `sample`."""

    names: tuple[str, ...]
    shape: tuple[int, ...]

    @classmethod
    def parse(cls, axes: str, shape: tuple[int, ...], is_complex: bool) -> "Layout":
        """Match the comma-separated `axes` to `shape`, or say why they do not fit."""
        names = split_names(axes)
        _check_names(names)
        if is_complex and "part" in names:
            raise AncinetError(f"the array of shape {list(shape)} is complex, so no axis is 'part'")
        if not is_complex and names.count("part") != 1:
            raise AncinetError(
                f"the array of shape {list(shape)} is real, so one axis of length 2 must be 'part', "
                "or --key must name two variables"
            )
        long_axes = [axis for axis, size in enumerate(shape) if size != 1]
        readings = {
            tuple(names[chosen.index(axis)] for axis in long_axes): chosen
            for chosen in combinations(range(len(shape)), len(names))
            if set(long_axes) <= set(chosen)
        }
        if len(readings) != 1:
            problem = "fits in several ways" if readings else "does not fit"
            raise AncinetError(f"--axes {axes} {problem} the shape {list(shape)}: name each of its {len(shape)} axes")
        named = dict(zip(readings.popitem()[1], names, strict=True))
        layout = cls(tuple(named.get(axis, "sample") for axis in range(len(shape))), shape)
        if not is_complex and layout.size("part") != 2:
            raise AncinetError(f"--axes {axes} puts 'part' on an axis of shape {list(shape)} whose length is not 2")
        return layout

    def __str__(self) -> str:
        return ",".join(self.names)

    def has(self, *names: str) -> bool:
        return any(name in self.names for name in names)

    def size(self, *names: str) -> int:
        """The product of the lengths of all axes with these names: 1 if there is none."""
        return math.prod(self.shape[axis] for axis in self._axes(*names))

    def _axes(self, *names: str) -> list[int]:
        return [axis for wanted in names for axis, name in enumerate(self.names) if name == wanted]

    @cached_property
    def _order(self) -> list[int]:
        return [axis for names in (*REPORT_AXES, ("part",)) for axis in self._axes(*names)]

    @cached_property
    def _sample_axes(self) -> list[int]:
        return self._axes("sample")

    @property
    def users(self) -> int:
        return self.size("sample")

    @cached_property
    def user_shape(self) -> tuple[int, ...]:
        """[time, rx, frequency, port]"""
        return tuple(self.size(*names) for names in REPORT_AXES[1:])

    @property
    def has_users_first(self) -> bool:
        """Whether each user's values lie together in the array's memory, in C order."""
        long_names = [name for name, size in zip(self.names, self.shape, strict=True) if size > 1]
        return set(long_names[: long_names.count("sample")]) <= {"sample"}

    def resized(self, name: str, size: int) -> "Layout | None":
        """This layout with the axes called `name` holding `size` in all, if changing the first long one can do that."""
        if size == self.size(name):
            return self
        axes = [axis for axis in self._axes(name) if self.shape[axis] > 1] or self._axes(name)
        inner = math.prod(self.shape[axis] for axis in axes[1:])
        if not axes or size % inner:
            return None
        return replace(self, shape=(*self.shape[: axes[0]], size // inner, *self.shape[axes[0] + 1 :]))

    def boxes(self, start: int, stop: int) -> Iterator[Box]:
        """The few rectangular pieces of the array that hold users `start` to `stop`, in order."""
        for box in _boxes([self.shape[axis] for axis in self._sample_axes], start, stop):
            ranges = dict(zip(self._sample_axes, box, strict=True))
            yield tuple(ranges.get(axis, slice(0, size)) for axis, size in enumerate(self.shape))

    def users_in(self, box: Box) -> int:
        return math.prod(box[axis].stop - box[axis].start for axis in self._sample_axes)

    def to_reports(self, piece: np.ndarray) -> np.ndarray:
        """A box of the array as complex [user, time, rx, frequency, port]."""
        piece = piece.transpose(self._order)
        if self.has("part"):
            piece = from_parts(piece[..., 0], piece[..., 1])
        return piece.reshape(-1, *self.user_shape)

    def from_reports(self, reports: np.ndarray, box: Box) -> np.ndarray:
        """Undo `to_reports`."""
        sizes = [box[axis].stop - box[axis].start for axis in self._order if self.names[axis] != "part"]
        piece = reports.reshape(sizes).transpose(np.argsort(self._order[: len(sizes)]))
        if self.has("part"):
            return np.stack([piece.real, piece.imag], axis=self.names.index("part"))
        return piece


def _boxes(sizes: list[int], start: int, stop: int) -> Iterator[Box]:
    """Cover the entries `start` to `stop`, counted in C order, of an array of these sizes."""
    if not sizes:
        yield ()
        return
    inner = math.prod(sizes[1:])
    while start < stop:
        index, offset = divmod(start, inner)
        whole_rows = 0 if offset else (stop - start) // inner
        if whole_rows:
            yield slice(index, index + whole_rows), *(slice(0, size) for size in sizes[1:])
            start += whole_rows * inner
        else:
            end = min(inner, offset + stop - start)
            yield from ((slice(index, index + 1), *rest) for rest in _boxes(sizes[1:], offset, end))
            start += end - offset
