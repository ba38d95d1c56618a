"""COST 2100 links as seen by a uniform linear array."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import hypot

import numpy as np

from ancinet.core.arrays import MAX_ENTRIES, Channels, Shape
from ancinet.core.errors import AncinetError, blame
from ancinet.core.streams import Stream
from ancinet.core.threads import spans, thread_map
from ancinet.csi.data import Csi
from ancinet.csi.link import MAX_REPORT_ENTRIES, Band, Link, Panel
from ancinet.sources.cost2100.scenarios import ENVIRONMENTS, Environment
from ancinet.sources.motion import KM_PER_HOUR, Motion

# In cell radii. Clusters lie in the cell, so beyond this they arrive before the direct path, with ever more power.
FARTHEST_RADII = 4
DEFAULT_INTERVAL = 10e-3  # seconds
DEFAULT_SPEED = 3.0  # km/h
STEPS_AT_ONCE = 64


@dataclass(frozen=True)
class Cost2100(Motion):
    """A scenario and the array that observes it. `spacing` is in wavelengths and `bs_position` in metres."""

    name: str
    num_antennas: int = 32
    num_subcarriers: int = 1024
    delay_rows: int = 32
    spacing: float = 0.5
    bs_position: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if min(self.num_antennas, self.delay_rows) < 1 or self.num_antennas * self.delay_rows > MAX_ENTRIES:
            raise AncinetError(f"antennas × delay rows must be from 1 to {MAX_ENTRIES:,}")
        if self.delay_rows > self.num_subcarriers:
            raise AncinetError(f"cannot keep {self.delay_rows} delay rows of {self.num_subcarriers} subcarriers")
        if not 0 < self.spacing < 1000:
            raise AncinetError(f"the antenna spacing must be a positive number of wavelengths, got {self.spacing}")
        if self.num_subcarriers > MAX_REPORT_ENTRIES:
            raise AncinetError(f"a band has up to {MAX_REPORT_ENTRIES:,} subcarriers, got {self.num_subcarriers}")
        if self.bs_position is not None:
            self._check_position(self.bs_position)
        self.check_motion(self.num_antennas * self.delay_rows)

    def _check_position(self, position: tuple[float, float]) -> None:
        with blame("the base station's position must be two numbers: x,y in metres"):
            x, y = position
            distance = hypot(x, y)
        farthest = FARTHEST_RADII * ENVIRONMENTS[self.name].cell_radius
        if not distance <= farthest:
            raise AncinetError(f"{self.name}'s base station must be within {farthest:g} m of 0,0, got {x:g},{y:g}")

    @property
    def shape(self) -> Shape:
        return self.delay_rows, self.num_antennas

    @cached_property
    def link(self) -> Link:
        # A line is what undeclared ports stand for, and a codebook may still take them as its own panel.
        panel = Panel(self.num_antennas, spacing=self.spacing, is_declared=False)
        spacing_hz = self.environment.bandwidth / self.delay_rows
        band = Band(self.delay_rows, (), spacing_hz, self.environment.carrier, self.num_subcarriers)
        return Link(panel, band, interval_s=self.interval_or(DEFAULT_INTERVAL))

    @cached_property
    def environment(self) -> Environment:
        environment = ENVIRONMENTS[self.name]
        x, y = self.bs_position or environment.base_station
        return environment._replace(base_station=(float(x), float(y)))

    def draw(self, stream: Stream, start: int, stop: int) -> Csi:
        """Users `start` to `stop` of `stream`."""
        if self.steps is None:
            return self._draw_still(stream, start, stop)
        return self._draw_moving(stream, start, stop)

    def _draw_moving(self, stream: Stream, start: int, stop: int) -> Csi:
        from ancinet.sources.cost2100 import tracks  # loads Numba

        speed = DEFAULT_SPEED if self.speed is None else self.speed
        distances = speed * KM_PER_HOUR * self.times(DEFAULT_INTERVAL)
        images = np.empty((stop - start, len(distances), *self.shape), np.complex64)

        def follow(user: int) -> None:
            track = tracks.draw_track(stream.generator(user), self.environment, distances[-1])
            for span in spans(len(distances), STEPS_AT_ONCE):
                paths, ends = tracks.paths_along(track, self.environment, distances[span])
                images[user - start, span] = self._observe_links(paths, ends)

        thread_map(follow, range(start, stop))
        return Csi.of_images(images, self.link, len(distances))

    def _draw_still(self, stream: Stream, start: int, stop: int) -> Csi:
        from ancinet.sources.cost2100 import links  # loads Numba

        mixing = links.spread_mixing(self.environment)
        record = self.environment.as_record()

        def draw_blocks(generators: Iterator[np.random.Generator], count: int) -> Channels:
            room = np.empty((count * (links.MAX_REGIONS + 3) * self.environment.scatterers, 4))
            blocks = []
            ends = []
            for generator in generators:
                ends.append(np.empty(count, np.int64))
                links.draw_links(generator, record, mixing, room, ends[-1])
                blocks.append(room[: ends[-1][-1]].copy())
            firsts = np.cumsum([0, *map(len, blocks[:-1])])
            return self._observe_links(np.concatenate(blocks), (np.array(ends) + firsts[:, None]).ravel())

        return Csi.of_images(stream.draw_together(draw_blocks, start, stop), self.link)

    def _observe_links(self, paths: np.ndarray, ends: np.ndarray) -> Channels:
        azimuths, delays, real, imaginary = paths.T
        return self.observe(azimuths, delays, real + 1j * imaginary, ends)

    def observe(self, azimuths: np.ndarray, delays: np.ndarray, gains: np.ndarray, ends: np.ndarray) -> Channels:
        """The channels of paths given in radians and seconds. Link i's paths stop before `ends[i]`."""
        from ancinet.sources.cost2100.synthesis import synthesise  # loads Numba

        carrier = self.environment.carrier
        bandwidth = self.environment.bandwidth
        gains = gains * np.exp(-2j * np.pi * (carrier - bandwidth / 2) * delays)
        columns = -self.spacing * self.num_antennas * np.cos(azimuths)
        return synthesise(bandwidth * delays, columns, gains, ends, self.shape, self.num_subcarriers)
