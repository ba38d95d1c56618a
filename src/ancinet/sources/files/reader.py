"""The one reader of users' channel files."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ancinet.core.arrays import MAX_ENTRIES, Channels, as_channels, chunk_rows, describe_shape
from ancinet.core.atomic import PathLike
from ancinet.core.errors import AncinetError, blame
from ancinet.core.threads import spans
from ancinet.csi import transforms as angular_delay
from ancinet.sources.base import Source
from ancinet.sources.files import csinet
from ancinet.sources.files.containers import open_container, pick_variable
from ancinet.sources.files.layout import OWN_AXES, PRECODER_AXES, Layout, suggest_axes

DEFAULT_DELAY_ROWS = 32
MAX_AXES = 16
PROBE_SAMPLES = 512
NEARLY_ALL = 0.99

log = logging.getLogger("ancinet")


@dataclass(frozen=True)
class Reading:
    """How to read a file: the user's three options, then what the model or a companion file expects."""

    key: str | None = None
    axes: str | None = None
    delay_rows: int | None = None
    model_rows: int | None = None
    model_profile: np.ndarray | None = None
    window_start: int | None = None
    precoders: bool = False  # an array with no --axes is then [sample, subband, port]
    is_template: bool = False  # only the file's form is wanted, so what it loses is not worth a notice


class ChannelFile(Source):
    """A file's samples as complex [sample, delay, angle], read piece by piece."""

    def __init__(self, path: PathLike, reading: Reading) -> None:
        self.path, self.name = Path(path), Path(path).name
        self.container = open_container(self.path)
        self.key = pick_variable(self.path, self.container, reading.key)
        self.variable = variable = self.container.variables[self.key]
        if 0 in variable.shape or len(variable.shape) > MAX_AXES:
            raise AncinetError(f"{path} holds no samples: its array has shape {list(variable.shape)}")
        if reading.delay_rows is not None and reading.delay_rows < 1:
            raise AncinetError(f"--delay-rows must be at least 1, got {reading.delay_rows}")
        is_real = variable.dtype.kind != "c"
        self.is_csinet = reading.axes == "csinet" or (self.key == csinet.KEY and is_real and len(variable.shape) == 2)
        self.layout = self._csinet_layout(reading) if self.is_csinet else self._layout(reading)
        self.count, (self.total_rows, columns) = self.layout.count, self.layout.sample_shape
        if self.total_rows * columns > 4 * MAX_ENTRIES:
            size = describe_shape(self.layout.sample_shape)
            raise AncinetError(f"{path} has samples of {size}, over the limit of {4 * MAX_ENTRIES:,} entries")
        self.transforms = "subcarrier" in self.layout.names, "antenna" in self.layout.names
        self.receivers, self.holds_precoders = self.layout.receivers, "subband" in self.layout.names
        self.subcarriers = self.total_rows if self.transforms[0] and reading.precoders else None
        self.shape, self.kept_share = (self._rows_to_keep(reading), columns), 1.0
        if self.shape[0] < self.total_rows:
            self._place_window(reading)
        if (self.kept_share < NEARLY_ALL or self.window_start) and not reading.is_template:
            window = f"{self.shape[0]} of {self.total_rows} delay rows from row {self.window_start}"
            log.warning(f"{self.path}: keeping {window}, which hold {self.kept_share:.1%} of the energy")
        if not self.is_csinet and ("delay" in self.layout.names or self.holds_precoders):
            self._check_domain(assumed=reading.axes is None and self.container.axes is None)

    def _csinet_layout(self, reading: Reading) -> Layout:
        shape, rows = self.variable.shape, reading.delay_rows or DEFAULT_DELAY_ROWS
        size = math.prod(shape[1:])
        if size % (2 * rows) or self.variable.dtype.kind == "c" or (size != 2048 and not reading.delay_rows):
            raise AncinetError(
                f"{self.path}: the CsiNet layout is real [sample, 2048], not {list(shape)}; "
                "other sizes need --delay-rows"
            )
        return Layout(("sample", "delay", "angle"), (shape[0], rows, size // (2 * rows)))

    def _layout(self, reading: Reading) -> Layout:
        shape, is_complex = self.variable.shape, self.variable.dtype.kind == "c"
        matlab = self.container.kind.startswith("mat")
        axes = reading.axes or self.container.axes
        if axes is None:
            samples_last = len(shape) == 3 and shape[2] > max(256, shape[0])
            if len(shape) != 3 or not is_complex or matlab or samples_last:
                example = suggest_axes(shape[self.variable.is_list :], is_complex, matlab)
                raise self._ambiguous(f"name its axes, for example --axes {example}")
            axes = PRECODER_AXES if reading.precoders else OWN_AXES
        names = axes.split(",")
        if self.variable.is_list:
            if "sample" in names and len(names) > sum(size > 1 for size in shape[1:]):
                names.remove("sample")
            names.insert(0, "sample")
        if matlab and len(names) > len(shape):  # MATLAB drops trailing axes of length 1
            names = names[: len(shape)] + [name for name in names[len(shape) :] if name != "sample"]
        try:
            return Layout.parse(",".join(names), shape, is_complex)
        except AncinetError as error:
            raise AncinetError(f"{self.path}: {error}") from None

    def _ambiguous(self, advice: str) -> AncinetError:
        kind = "complex" if self.variable.dtype.kind == "c" else "real"
        return AncinetError(f"{self.path} holds a {kind} array of shape {list(self.variable.shape)}: {advice}")

    def _rows_to_keep(self, reading: Reading) -> int:
        if self.holds_precoders or self.subcarriers:
            return self.total_rows
        default = (reading.model_rows or min(DEFAULT_DELAY_ROWS, self.total_rows)) if self.transforms[0] else None
        rows = reading.delay_rows or default or self.total_rows
        if rows > self.total_rows:
            size = describe_shape(self.layout.sample_shape)
            raise AncinetError(f"{self.path} has samples of {size}, too small to give {rows} delay rows")
        return rows

    def _probe(self) -> np.ndarray:
        """Samples from all through the file, with every delay row."""
        count = min(self.count, PROBE_SAMPLES, 4 * chunk_rows(self.layout.sample_shape))
        pieces = spans(count, 8)
        starts = [span.start * (self.count - count) // max(count - 1, 1) for span in pieces]
        return np.concatenate([self._whole(at + s.start, at + s.stop) for at, s in zip(starts, pieces, strict=True)])

    def _place_window(self, reading: Reading) -> None:
        rows, profile = self.shape[0], angular_delay.power_profile(self._probe(), axis=1)
        expected = reading.model_profile if rows == reading.model_rows else None
        start = reading.window_start
        self.window_start = angular_delay.choose_window(profile, rows, expected) if start is None else start
        if profile.any():
            self.kept_share = float(profile[angular_delay.window_rows(self.window_start, rows, self.total_rows)].sum())

    def _check_domain(self, assumed: bool) -> None:
        probe = self._whole(0, min(self.count, 64, chunk_rows(self.layout.sample_shape)))
        parts = probe.view(np.float32)
        if parts.min() >= 0 and abs(np.median(parts) - csinet.OFFSET) < 0.02:
            raise self._ambiguous("its values centre on 0.5, so subtract that, or pass --axes csinet for that layout")
        if not assumed:
            return
        if self.holds_precoders:
            norms = np.linalg.norm(probe, axis=2)
            if np.any(norms.max(axis=1) > 4 * norms.min(axis=1)):
                raise self._ambiguous(
                    f"its rows differ in norm, unlike precoders, so name its axes: --axes {OWN_AXES} or {PRECODER_AXES}"
                )
            return
        transformed = angular_delay.concentration(angular_delay.to_angular_delay(probe))
        if transformed > 2 * angular_delay.concentration(probe):
            raise self._ambiguous(
                "it looks like antenna-frequency data, so name its axes, for example --axes sample,subcarrier,antenna "
                f"(else {OWN_AXES}, or {PRECODER_AXES} for precoders)"
            )

    def reading_for_companion(self, path: Path, reading: Reading) -> Reading:
        """How to read a file that pairs with this one: with the same options if it has the same form, else as ours."""
        if not path.is_file() or reading.axes == "csinet":
            return reading
        container = open_container(path)
        reading = replace(reading, key=reading.key if reading.key in container.variables else None)
        shape = container.variables[pick_variable(path, container, reading.key)].shape
        ours = replace(reading, axes=None)
        if container.axes or len(shape) != len(self.variable.shape):
            return ours if container.axes or len(shape) <= 3 else reading
        if self.is_csinet or replace(self.layout, shape=shape).sample_shape != self.layout.sample_shape:
            return ours
        if len(shape) > 3 or not any(self.transforms):
            return reading
        # The shapes cannot tell them apart, but channels are more concentrated in our domain than in any other.
        other = ChannelFile(path, replace(reading, delay_rows=self.total_rows))
        stored = other.stored(0, min(len(other), 32))
        transformed = angular_delay.to_angular_delay(stored, *self.transforms)
        return ours if angular_delay.concentration(stored) > 2 * angular_delay.concentration(transformed) else reading

    def stored(self, start: int, stop: int) -> Channels:
        """Samples in the file's own domain, complex [sample, row, column]."""
        with blame(f"{self.path} is damaged or cut short"), np.errstate(invalid="ignore"):
            if self.is_csinet:
                rows = self.variable.read((slice(start, stop), *(slice(None) for _ in self.variable.shape[1:])))
                samples = csinet.from_rows(rows, self.total_rows)
            else:
                pieces = [self.layout.to_samples(self.variable.read(box)) for box in self.layout.boxes(start, stop)]
                samples = np.concatenate(pieces)
        try:
            return as_channels(samples, first_index=start)
        except AncinetError as error:
            raise AncinetError(f"{self.path}: {error}") from None

    def _whole(self, start: int, stop: int) -> Channels:
        return np.ascontiguousarray(angular_delay.to_angular_delay(self.stored(start, stop), *self.transforms))

    def read(self, start: int, stop: int) -> Channels:
        if self.shape[0] == self.total_rows:
            return self._whole(start, stop)
        rows = angular_delay.window_rows(self.window_start, self.shape[0], self.total_rows)
        pieces = spans(stop - start, chunk_rows(self.layout.sample_shape))
        return np.concatenate([self._whole(start + s.start, start + s.stop).take(rows, axis=1) for s in pieces])


def read_channels(
    path: PathLike, *, key: str | None = None, axes: str | None = None, delay_rows: int | None = None
) -> Channels:
    """Read a MAT, .npy, .npz, HDF5 or .pt file as complex64 [sample, delay, angle].

    `key` picks the variable. `axes` names the array's axes in order, such as "antenna,subcarrier,sample".
    Antenna-frequency data is transformed and cut to `delay_rows` rows, 32 by default.
    """
    return ChannelFile(path, Reading(key, axes, delay_rows)).read_all()
