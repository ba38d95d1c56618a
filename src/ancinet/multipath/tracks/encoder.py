"""The update that brings the shared tracks nearest to the handset's own fit, now and over the next few reports."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.multipath.geometry import DELAY, Space
from ancinet.multipath.syntax import FINE
from ancinet.multipath.tracks import fitting, rounding, syntax, tables, waves
from ancinet.multipath.tracks.fitting import Past
from ancinet.multipath.tracks.rounding import Problem, Rounded
from ancinet.multipath.tracks.state import (
    FUTURE,
    HIGHEST_SIZE,
    LOWEST_SIZE,
    MAX_TRACKS,
    Births,
    Revision,
    State,
    Tracks,
    Update,
    advanced,
    from_bins,
    lengths,
    magnitude,
    move_units,
    revised,
    size_of,
    waves_of,
    with_births,
)
from ancinet.multipath.tracks.waves import DOPPLER, Waves

BITS_A_BIRTH = 20  # at the least, beside its gains
BITS_A_TRACK = 2  # fewer than this cannot keep one up to date
BITS_A_REVISION = 64  # for each death, and each change of size
DEATH_SIZE = -2  # half octaves from the step, below which a track is not worth keeping
SIZE_SLACK = 3  # half octaves by which a size may be wrong
STEP_TRIES = 12
REFITS = 2
BIRTH_SHARE = 0.3
SPARE_BITS = 0.01  # for the range coder's own rounding


def best_update(space: Space, state: State, past: Past, scale: float, bits: int) -> Update | None:
    """An update of at most `bits`, if one fits. `state` must have tracks, and `past` is in units of `scale`."""
    count = len(state.tracks.sizes)
    fitted = _fit(space, state, past, scale, bits)
    revision = _revision(space, state, Waves(fitted.coordinates[:count], scale * fitted.gains[:count]), bits)
    tracks = revised(state.tracks, revision)
    new = Waves(fitted.coordinates[count:], scale * fitted.gains[count:])
    births = _births(space, new, state.step, _room(tracks, bits))

    stream = syntax.Stream(rc.MEASURE, np.zeros(0, np.uint8))
    syntax.code_revision(stream, space, state, revision)
    other_bits = [stream.bits_used()]
    for index in range(len(births.sizes)):
        syntax.code_birth(stream, space, state.step, tracks, births, index)
        other_bits.append(stream.bits_used())
    for born in range(len(other_bits)):
        other_bits[born] += syntax.count_bits(born, syntax.BIRTH_COUNT, syntax.most_births(tracks))

    target = fitting.caught_up(space, past, fitted)
    search = _StepSearch(space, state.step, tracks, births, target, scale, np.array(other_bits), bits - SPARE_BITS)
    step, rounded = search.best()
    if rounded.bits > search.budget:
        return None
    return Update(
        revision=revision,
        births=Births(*(each[: rounded.births] for each in births)),
        step=step,
        moves=rounded.moves.reshape(-1, len(tracks.sizes)),
        levels=rounded.levels.reshape(-1, space.planes)[: len(tracks.sizes) + rounded.births],
    )


def _room(tracks: Tracks, bits: int) -> int:
    """How many more tracks so many `bits` a report can follow."""
    return max(min(bits // BITS_A_TRACK, MAX_TRACKS) - len(tracks.sizes), 0)


def _fit(space: Space, state: State, past: Past, scale: float, bits: int) -> Waves:
    """The tracks as they should be now, then some that are missing."""
    if state.is_fresh:
        fitted = fitting.with_dopplers(space, past, waves_of(space, state.tracks, scale))
    else:
        fitted = waves_of(space, advanced(state.tracks), scale)
    fitted = fitting.refined(space, past, fitted)
    most = min(1 + bits // (BITS_A_BIRTH + 2 * space.planes), syntax.MAX_BIRTHS)
    fitted = fitting.with_more(space, past, fitted, most)
    for _ in range(REFITS):
        fitted = fitting.refined(space, past, fitted)
    return fitted


def _revision(space: Space, state: State, fitted: Waves, bits: int) -> Revision:
    tracks = state.tracks
    most = min(max(bits // BITS_A_REVISION, 1), syntax.MAX_BIRTHS)
    sizes = np.maximum(size_of(fitted.gains), size_of(tracks.gains))
    weakest = np.argsort(sizes)[: min(most, len(sizes) - 1)]
    # With no room left, a track must make way for any that is worth a birth.
    least_size = state.step + (DEATH_SIZE if _room(tracks, bits) else 0)
    deaths = weakest[sizes[weakest] < least_size]
    sizes = np.delete(sizes, deaths)
    if state.is_fresh:
        wanted = np.delete(from_bins(space, fitted.coordinates)[:, DOPPLER], deaths)
        units = np.array([syntax.grid_unit(size, state.step) for size in sizes.tolist()])
        return Revision(deaths, sizes, syntax.on_grid(wanted, units, lengths(space)[DOPPLER]))
    kept = np.delete(tracks.sizes, deaths)
    errors = np.abs(sizes - kept)
    worst = np.argsort(-errors)[:most]
    resized = worst[errors[worst] >= SIZE_SLACK]
    kept[resized] = sizes[resized]
    return Revision(deaths, kept, np.delete(tracks.coordinates[:, DOPPLER], deaths))


def _births(space: Space, new: Waves, step: int, most: int) -> Births:
    """The strongest of `new`, on their grids."""
    strongest = np.argsort(-np.vecdot(new.gains, new.gains).real)[:most]
    sizes = size_of(new.gains[strongest])
    coordinates = from_bins(space, new.coordinates[strongest])
    if space.spans[DELAY] < space.periods[DELAY]:
        coordinates[:, DELAY] = np.clip(coordinates[:, DELAY], 0, lengths(space)[DELAY] - FINE // 2)
    units = np.array([syntax.grid_unit(size, step) for size in sizes.tolist()], np.int64)
    return Births(syntax.on_grid(coordinates, units[:, None], lengths(space)), sizes)


@dataclass(frozen=True, eq=False)
class _StepSearch:
    space: Space
    last_step: int
    tracks: Tracks
    births: Births
    target: Waves
    scale: float  # the unit of the target's gains
    other_bits: np.ndarray  # [births + 1], of what comes before the step
    budget: float

    def best(self) -> tuple[int, Rounded]:
        """Walk from the last step for as long as the error falls."""
        step = self.last_step
        best = self._at(step)
        for direction in -1, 1:
            for _ in range(STEP_TRIES):
                is_too_fine = best.bits > self.budget
                if (is_too_fine and direction < 0) or not LOWEST_SIZE <= step + direction <= HIGHEST_SIZE:
                    break
                tried = self._at(step + direction)
                if not is_too_fine and (tried.bits > self.budget or tried.error >= best.error):
                    break
                step += direction
                best = tried
            if step != self.last_step:
                break
        return step, best

    @cached_property
    def _error(self) -> tuple[np.ndarray, ...]:
        """The first four parts of a `Problem`, in the target's units. Births do not move."""
        space = self.space
        shared = waves_of(space, with_births(self.tracks, self.births), self.scale)
        functions = waves.functions_of(space, shared.coordinates, FUTURE, with_slopes=True)
        wanted = waves.overlaps(functions, waves.functions_of(space, self.target.coordinates, FUTURE))
        error = waves.quadratic(functions, shared.gains, wanted @ self.target.gains)
        moves = np.flatnonzero(np.arange(len(error.pulls)) % len(shared.gains) < len(self.tracks.sizes))
        couplings = error.leaks.T[moves, :, None] * error.moved_gains[moves, None]
        return (
            error.coefficients.view(float).ravel(),
            couplings.reshape(len(moves), -1).view(float),
            error.curvature[np.ix_(moves, moves)],
            error.pulls[moves],
        )

    def _at(self, step: int) -> Rounded:
        """With its error in the target's units."""
        coefficients, couplings, curvature, pulls = self._error
        size = float(magnitude(step)) / self.scale
        axes = len(waves.moving_axes(self.space))
        level_bits = tables.level_tables().bits
        problem = Problem(
            coefficients=coefficients / size,
            couplings=couplings / size,
            curvature=curvature / size**2,
            pulls=pulls / size**2,
            units=np.tile(move_units(self.tracks.sizes, step) / FINE, axes),
            move_tables=tables.move_tables(self.tracks, axes).ravel(),
            gain_tables=tables.gain_tables(self.tracks, self.births.sizes, step),
            other_bits=self.other_bits + level_bits[tables.table_for(syntax.STEP_CHANGE), abs(step - self.last_step)],
            bits=level_bits,
            birth_share=BIRTH_SHARE,
        )
        rounded = rounding.best_within(problem, self.budget)
        return rounded._replace(error=rounded.error * size**2)
