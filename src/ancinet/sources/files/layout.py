"""What each axis of a user's array means, and how its samples map to [sample, row, column]."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ancinet.core.errors import AncinetError

ROW_AXES = ("delay", "subcarrier", "subband")
COLUMN_AXES = ("angle", "antenna", "port")
AXES = ("sample", "delay", "angle", "subcarrier", "antenna", "part", "rx", "subband", "port")
SAMPLE_AXES = ("sample", "rx")  # each of a user's antennas gives a sample, unless precoders are wanted
OWN_AXES = "sample,delay,angle"
PRECODER_AXES = "sample,subband,port"

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Layout:
    """An array's shape, with a name for every axis. Unnamed axes of length 1 count as `sample`."""

    names: tuple[str, ...]
    shape: tuple[int, ...]

    @classmethod
    def parse(cls, axes: str, shape: tuple[int, ...], is_complex: bool) -> "Layout":
        """Match the comma-separated `axes` to `shape`, or say why they do not fit."""
        names = [name.strip().lower() for name in axes.split(",")]
        for name in names:
            if name not in AXES:
                raise AncinetError(f"unknown axis '{name}': choose from {', '.join(AXES)}")
        if [sum(name in group for name in names) for group in (ROW_AXES, COLUMN_AXES)] != [1, 1]:
            raise AncinetError(f"--axes {axes} must name one of delay or subcarrier, and one of angle or antenna")
        if names.count("part") != (not is_complex):
            need = (
                "is complex, so no axis is 'part'" if is_complex else "is real, so one axis of length 2 must be 'part'"
            )
            raise AncinetError(f"the array of shape {list(shape)} {need}")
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
        if not is_complex and shape[layout.names.index("part")] != 2:
            raise AncinetError(f"--axes {axes} puts 'part' on an axis of shape {list(shape)} whose length is not 2")
        return layout

    def _axes(self, *names: str) -> list[int]:
        return [axis for wanted in names for axis, name in enumerate(self.names) if name == wanted]

    @property
    def _order(self) -> list[int]:
        return self._axes(*SAMPLE_AXES) + self._axes(*ROW_AXES) + self._axes(*COLUMN_AXES) + self._axes("part")

    @property
    def sample_sizes(self) -> list[int]:
        return [self.shape[axis] for axis in self._axes(*SAMPLE_AXES)]

    @property
    def receivers(self) -> int:
        return math.prod(self.shape[axis] for axis in self._axes("rx"))

    @property
    def count(self) -> int:
        return math.prod(self.sample_sizes)

    @property
    def sample_shape(self) -> tuple[int, int]:
        return self.shape[self._axes(*ROW_AXES)[0]], self.shape[self._axes(*COLUMN_AXES)[0]]

    def holding(self, count: int) -> "Layout":
        """The same layout for `count` samples. Only the first long sample axis changes."""
        if count == self.count:
            return self
        axes = [axis for axis in self._axes(*SAMPLE_AXES) if self.shape[axis] > 1] or self._axes(*SAMPLE_AXES)
        inner = math.prod(self.shape[axis] for axis in axes[1:])
        if not axes or count % inner:
            raise AncinetError(
                f"{count} samples do not fit the axes {','.join(self.names)} of shape {list(self.shape)}"
            )
        return replace(self, shape=(*self.shape[: axes[0]], count // inner, *self.shape[axes[0] + 1 :]))

    def boxes(self, start: int, stop: int) -> Iterator[Box]:
        """The few rectangular pieces of the array that hold samples `start` to `stop`, in order."""
        for box in _boxes(self.sample_sizes, start, stop):
            ranges = dict(zip(self._axes(*SAMPLE_AXES), box, strict=True))
            yield tuple(ranges.get(axis, slice(0, size)) for axis, size in enumerate(self.shape))

    def to_samples(self, piece: np.ndarray) -> np.ndarray:
        """A box of the array as complex [sample, row, column]."""
        piece = piece.transpose(self._order)
        if "part" in self.names:
            piece = piece[..., 0] + np.complex64(1j) * piece[..., 1]
        return piece.reshape(-1, *self.sample_shape)

    def from_samples(self, samples: np.ndarray, box: Box) -> np.ndarray:
        """Undo `to_samples`."""
        if "part" in self.names:
            samples = np.stack([samples.real, samples.imag], axis=-1)
        sizes = [box[axis].stop - box[axis].start for axis in self._order]
        return samples.reshape(sizes).transpose(np.argsort(self._order))

    def samples_in(self, box: Box) -> int:
        return math.prod(box[axis].stop - box[axis].start for axis in self._axes(*SAMPLE_AXES))


def _boxes(sizes: list[int], start: int, stop: int) -> Iterator[Box]:
    if not sizes:
        yield ()
        return
    inner = math.prod(sizes[1:])
    while start < stop:
        index, offset = divmod(start, inner)
        whole = 0 if offset else (stop - start) // inner
        if whole:
            yield slice(index, index + whole), *(slice(0, size) for size in sizes[1:])
            start += whole * inner
        else:
            end = min(inner, offset + stop - start)
            yield from ((slice(index, index + 1), *rest) for rest in _boxes(sizes[1:], offset, end))
            start += end - offset


def suggest_axes(shape: tuple[int, ...], is_complex: bool, matlab: bool) -> str:
    """A likely value of `--axes`, to show in a message and never to act on."""
    sizes = [size for size in shape if size != 1]
    if not is_complex:
        return "sample,delay,angle,part" if sizes[-1:] == [2] else "sample,part,delay,angle"
    samples = ["sample"] * max(len(sizes) - 2, 0)
    return ",".join(["antenna", "subcarrier", *samples] if matlab else [*samples, "antenna", "subcarrier"])
