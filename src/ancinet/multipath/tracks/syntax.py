"""How an update is written, in integers alone.

It holds deaths, changes of size, the Doppler shifts of fresh tracks, moves, births, a step, and levels of gains.
Each function codes a part and returns it, whether its stream measures, writes or reads. A reader passes anything.
"""

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.quantiser_kernels import code_level
from ancinet.core.jit import kernel
from ancinet.multipath.geometry import Space
from ancinet.multipath.tracks import tables
from ancinet.multipath.tracks.state import (
    MAX_TRACKS,
    Births,
    Revision,
    State,
    Tracks,
    Update,
    bounded,
    lengths,
    revised,
    survivors,
)
from ancinet.multipath.tracks.tables import CELL
from ancinet.multipath.tracks.waves import AXES, DOPPLER, moving_axes

MAX_BIRTHS = 16
USUAL_BIRTH_SIZE = 2  # half octaves above the step
COARSEST_SIZE = 2  # up to this far above the step, a new coordinate is a whole cell

# The mean magnitudes that are expected.
RARE_COUNT = 0.15
BIRTH_COUNT = 1.5
STEP_CHANGE = 0.9
SIZE_CHANGE = 2.0


@kernel
def _start(mode: int, payload: np.ndarray) -> np.ndarray:
    return rc.start(mode, payload).state


@kernel
def _code_levels(
    state: np.ndarray, payload: np.ndarray, levels: np.ndarray, chosen: np.ndarray, counts: np.ndarray
) -> None:
    coder = rc.Coder(state, payload)
    for index in range(len(levels)):
        levels[index] = code_level(coder, levels[index], counts[chosen[index]])


@kernel
def _code_symbol(state: np.ndarray, payload: np.ndarray, value: int, table: np.ndarray) -> int:
    return rc.symbol(rc.Coder(state, payload), value, table)


@kernel
def _code_uniform(state: np.ndarray, payload: np.ndarray, value: int, count: int) -> int:
    return rc.uniform(rc.Coder(state, payload), value, count)


@kernel
def _bits_used(state: np.ndarray, payload: np.ndarray) -> float:
    return rc.bits_used(rc.Coder(state, payload))


@kernel
def _finish(state: np.ndarray, payload: np.ndarray) -> None:
    coder = rc.Coder(state, payload)
    rc.finish(coder, rc.whole_bits_used(coder))


class Stream:
    """The range coder, for Python."""

    def __init__(self, mode: np.integer, payload: np.ndarray) -> None:
        self.payload = np.array(payload, np.uint8)
        self._state = _start(mode, self.payload)
        self.is_reading = mode == rc.READ

    def levels(self, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Signed `values`, each by its `chosen` table of levels."""
        coded = np.zeros(chosen.shape, np.int64)
        if not self.is_reading:
            coded[:] = values
        _code_levels(self._state, self.payload, coded.ravel(), chosen.flatten(), tables.level_tables().counts)
        return coded

    def level(self, value: int, mean: float) -> int:
        return int(self.levels(np.array(value), np.array([tables.table_for(mean)]))[0])

    def count(self, value: int, mean: float, most: int) -> int:
        """From 0 to `most`."""
        return self.symbol(value, tables.level_tables().counts[tables.table_for(mean), : most + 2])

    def symbol(self, value: int, table: np.ndarray) -> int:
        return _code_symbol(self._state, self.payload, value, table)

    def uniform(self, value: int, count: int) -> int:
        return _code_uniform(self._state, self.payload, value, count)

    def bits_used(self) -> float:
        return _bits_used(self._state, self.payload)

    def finish(self) -> None:
        _finish(self._state, self.payload)


def measuring() -> Stream:
    return Stream(rc.MEASURE, np.zeros(0, np.uint8))


def grid_unit(size: int, step: int) -> int:
    """The spacing of a new coordinate's grid, in units of FINE: finer for a stronger track."""
    return max(CELL >> max((size - step - COARSEST_SIZE) // 2, 0), 1)


def on_grid(coordinates: np.ndarray, unit: np.ndarray, length: np.ndarray) -> np.ndarray:
    """The nearest that can be sent."""
    return (coordinates + unit // 2) // unit * unit % length


def _code_size(stream: Stream, size: int, expected: int) -> int:
    return bounded(expected + stream.level(size - expected, SIZE_CHANGE))


def _code_coordinates(
    stream: Stream, space: Space, axes: list[int], point: np.ndarray, unit: int, known: np.ndarray
) -> np.ndarray:
    """Code `point` [axis] along `axes`. It is likely to lie near one of the `known` [track, axis], or near 0."""
    known_cells = (np.vstack([known, np.zeros(AXES, np.int64)]) + CELL // 2) // CELL
    weights = np.full(len(known_cells), 16)
    parts = CELL // unit
    coded = np.zeros(AXES, np.int64)
    for axis, length in zip(axes, lengths(space)[axes].tolist(), strict=True):
        cells = length // CELL
        by_track = tables.nearness(axis, cells)[(np.arange(cells) - known_cells[:, axis, None]) % cells]
        cell, part = divmod(int(point[axis]) // unit + parts // 2, parts)
        cell = stream.symbol(cell % cells, rc.running_counts(weights @ by_track))
        part = stream.uniform(part, parts)
        coded[axis] = (cell * parts + part - parts // 2) * unit % length
        # The tracks that it has been near so far say the most about the next axis.
        weights = weights * by_track[:, cell]
        weights = 1 + 31 * weights // weights.max()
    return coded


def _code_indices(stream: Stream, indices: np.ndarray, tracks: int) -> list[int]:
    """A few of so many `tracks`."""
    count = stream.count(len(indices), RARE_COUNT, min(tracks, MAX_BIRTHS))
    return [stream.uniform(index, tracks) for index in np.resize(indices, count).tolist()]


def code_revision(stream: Stream, space: Space, state: State, revision: Revision) -> Revision:
    deaths = np.array(_code_indices(stream, revision.deaths, len(state.tracks.sizes)), np.int64)
    alive = survivors(state.tracks, deaths)
    sizes = alive.sizes
    coordinates = alive.coordinates
    wanted_sizes = np.resize(revision.sizes, len(sizes))
    if state.is_fresh:
        coordinates[:, DOPPLER] = np.resize(revision.dopplers, len(sizes))
        expected = state.step + 2 * USUAL_BIRTH_SIZE
        for track, size in enumerate(wanted_sizes.tolist()):
            expected = _code_size(stream, size, expected)  # each is expected to be like the one before
            sizes[track] = expected
            unit = grid_unit(expected, state.step)
            coded = _code_coordinates(stream, space, [DOPPLER], coordinates[track], unit, coordinates[:track])
            coordinates[track, DOPPLER] = coded[DOPPLER]
    else:
        for track in _code_indices(stream, np.flatnonzero(wanted_sizes != sizes), len(sizes)):
            sizes[track] = _code_size(stream, wanted_sizes[track], sizes[track])
    return Revision(deaths, sizes, coordinates[:, DOPPLER])


def code_moves(stream: Stream, space: Space, tracks: Tracks, moves: np.ndarray) -> np.ndarray:
    return stream.levels(moves, tables.move_tables(tracks, len(moving_axes(space))))


def code_birth_count(stream: Stream, tracks: Tracks, count: int) -> int:
    return stream.count(count, BIRTH_COUNT, min(MAX_BIRTHS, MAX_TRACKS - len(tracks.sizes)))


def code_birth(stream: Stream, space: Space, step: int, tracks: Tracks, births: Births, index: int) -> None:
    """Code one of `births`, in place. `step` is the state's."""
    size = _code_size(stream, births.sizes[index], step + USUAL_BIRTH_SIZE)
    known = np.vstack([tracks.coordinates, births.coordinates[:index]])
    point = births.coordinates[index]
    point[:] = _code_coordinates(stream, space, moving_axes(space), point, grid_unit(size, step), known)
    births.sizes[index] = size


def code_update(stream: Stream, space: Space, state: State, update: Update) -> Update:
    revision = code_revision(stream, space, state, update.revision)
    tracks = revised(state.tracks, revision)
    moves = code_moves(stream, space, tracks, update.moves)
    count = code_birth_count(stream, tracks, len(update.births.sizes))
    births = Births(np.resize(update.births.coordinates, (count, AXES)), np.resize(update.births.sizes, count))
    for index in range(count):
        code_birth(stream, space, state.step, tracks, births, index)
    step = bounded(state.step + stream.level(update.step - state.step, STEP_CHANGE))
    by_track = tables.gain_tables(tracks, births.sizes, step)
    levels = stream.levels(update.levels, np.repeat(by_track[:, None], space.planes, axis=1))
    return Update(revision, moves, births, step, levels)


def write(space: Space, state: State, update: Update, payload_bytes: int) -> np.ndarray:
    """The payload, uint8 [byte], of an `update` that fits."""
    stream = Stream(rc.WRITE, np.zeros(payload_bytes, np.uint8))
    code_update(stream, space, state, update)
    stream.finish()
    return stream.payload


def read(space: Space, state: State, payload: np.ndarray) -> Update:
    """Any `payload`, uint8 [byte], gives an update that can be applied."""
    nothing = np.zeros(0, np.int64)
    blank = Update(Revision(nothing, nothing, nothing), nothing, Births(nothing, nothing), 0, nothing)
    return code_update(Stream(rc.READ, payload), space, state, blank)
