"""Choose an update: deaths and sizes, births, moves, and last the gains, which take whatever bits are left."""

from typing import NamedTuple

import numpy as np

from ancinet.multipath.geometry import DELAY, Space
from ancinet.multipath.syntax import FINE
from ancinet.multipath.tracks import fitting, rounding, syntax, tables, waves
from ancinet.multipath.tracks.fitting import Past, Slope
from ancinet.multipath.tracks.state import (
    HIGHEST_SIZE,
    LOWEST_SIZE,
    MAX_TRACKS,
    Births,
    Revision,
    State,
    Tracks,
    Update,
    advanced,
    basis_of,
    from_bins,
    lengths,
    magnitude,
    move_units,
    moved,
    revised,
    size_of,
    waves_of,
    with_births,
)
from ancinet.multipath.tracks.waves import DOPPLER, Waves

BITS_A_BIRTH = 18  # about, beside its gains
BITS_A_TRACK = 2  # fewer than this cannot keep one up to date
BITS_A_REVISION = 64  # for each death, and each change of size
MOVES_SHARE = 0.52  # of the bits that births leave, the most that moves take
BIRTHS_SHARE = 0.9  # of the spare bits, the most that births take
BITS_A_LEVEL = 2.5  # of a new track
MOVE_MULTIPLIER = 0.08  # the worth of a bit, in squared steps; a move goes on paying in later reports
LONGEST_MOVE = 0.4  # bins
BIRTH_ENERGY = 1.2  # in squared steps a gain, for a track to be worth its bits
BIRTH_PATIENCE = 4.0  # reports in which a birth must make up for the bits that it takes from the gains
DEATH_ENERGY = 0.1  # in squared steps a gain, for a track to be worth keeping
SIZE_SLACK = 4  # half octaves by which a size may be wrong
STEP_TRIES = 12
SPARE_BITS = 0.01  # for the range coder's own rounding


class _Gains(NamedTuple):
    step: int
    levels: np.ndarray  # int [track or birth, plane]
    error: float  # infinite if they do not fit


def best_update(space: Space, state: State, past: Past, scale: float, bits: int) -> Update | None:
    """An update of at most `bits`, if one fits. `state` must have tracks, and `past` is in units of `scale`."""
    squared_step = float(magnitude(state.step) / scale) ** 2
    stream = syntax.measuring()

    fitted = waves_of(space, advanced(state.tracks), scale)
    if state.is_fresh:
        fitted = fitting.refined(space, past, fitting.with_dopplers(space, past, fitted))
    slope = fitting.slope(space, past, fitted)
    revision = _revision(space, state, Waves(fitted.coordinates, scale * slope.gains), bits)
    tracks = revised(state.tracks, syntax.code_revision(stream, space, state, revision))
    alive = waves_of(space, tracks, scale)
    if state.is_fresh or len(revision.deaths):
        slope = fitting.slope(space, past, alive)
    idle_moves, idle_gains = _idle_bits(space, tracks)
    spare = bits - stream.bits_used() - idle_moves - idle_gains

    # Births come before moves, which would otherwise spend every report's bits on making up for missing tracks.
    gain_bits = BITS_A_LEVEL * space.planes
    most = min(round(BIRTHS_SHARE * spare / (BITS_A_BIRTH + gain_bits)), _room(tracks, bits), syntax.MAX_BIRTHS)
    residual = fitting.without(space, past, fitting.stepped(space, alive, slope))
    new = fitting.new_waves(space, residual, most, BIRTH_ENERGY * squared_step * space.planes / 2)
    births = _births(space, new._replace(gains=scale * new.gains), state.step)
    birth_bits = _bits_of_births(space, state.step, tracks, births)
    with_gains = birth_bits + gain_bits * np.arange(len(birth_bits))
    count = int(np.count_nonzero(with_gains[1:] <= BIRTHS_SHARE * spare))

    for_moves = idle_moves + MOVES_SHARE * (spare - with_gains[count])
    moves = _moves(space, tracks, state.step, slope, MOVE_MULTIPLIER * squared_step, for_moves)
    syntax.code_moves(stream, space, tracks, moves)

    placed = with_births(moved(space, tracks, moves, state.step), births.first(count))
    changes = scale * fitting.gain_changes(space, past, waves_of(space, placed, scale))
    coefficients = np.linalg.solve(basis_of(space, placed), changes).view(float)
    budgets = bits - SPARE_BITS - stream.bits_used() - birth_bits[: count + 1]
    chosen = _best_gains(state.step, tracks, births, coefficients, budgets)
    if not np.isfinite(chosen.error):
        return None
    born = births.first(len(chosen.levels) - len(tracks.sizes))
    return Update(revision, moves, born, chosen.step, chosen.levels)


def _idle_bits(space: Space, tracks: Tracks) -> tuple[float, float]:
    """What it takes to move no track, and to change no gain."""
    zero_bits = tables.level_tables().bits[:, 0]
    of_moves = zero_bits[tables.move_tables(tracks, len(waves.moving_axes(space)))].sum()
    no_births = np.zeros(0, np.int64)
    of_gains = space.planes * zero_bits[tables.gain_tables(tracks, no_births, step=0)].sum()
    return of_moves, of_gains


def _room(tracks: Tracks, bits: int) -> int:
    """How many more tracks so many `bits` a report can follow."""
    return max(min(bits // BITS_A_TRACK, MAX_TRACKS) - len(tracks.sizes), 0)


def _revision(space: Space, state: State, fitted: Waves, bits: int) -> Revision:
    tracks = state.tracks
    most = min(max(bits // BITS_A_REVISION, 1), syntax.MAX_BIRTHS)
    sizes = np.maximum(size_of(fitted.gains), size_of(tracks.gains))
    weakest = np.argsort(sizes)[: min(most, len(sizes) - 1)]
    # With no room left, a track must make way for any that is worth a birth.
    least_energy = DEATH_ENERGY if _room(tracks, bits) else BIRTH_ENERGY
    deaths = weakest[sizes[weakest] < state.step + np.log2(least_energy * space.planes / 2)]
    sizes = np.delete(sizes, deaths)
    if state.is_fresh:
        wanted = np.delete(from_bins(space, fitted.coordinates)[:, DOPPLER], deaths)
        return Revision(deaths, sizes, syntax.on_grid(wanted, _grid_units(sizes, state.step), lengths(space)[DOPPLER]))
    kept = np.delete(tracks.sizes, deaths)
    errors = np.abs(sizes - kept)
    worst = np.argsort(-errors)[:most]
    resized = worst[errors[worst] >= SIZE_SLACK]
    kept[resized] = sizes[resized]
    return Revision(deaths, kept, np.delete(tracks.coordinates[:, DOPPLER], deaths))


def _moves(space: Space, tracks: Tracks, step: int, slope: Slope, multiplier: float, budget: float) -> np.ndarray:
    """Int [moving axis, track]: those that are worth their bits, or fewer if they take more than `budget`."""
    axes = len(waves.moving_axes(space))
    units = np.tile(move_units(tracks.sizes, step) / FINE, axes)
    curvature = slope.curvature * units * units[:, None]
    chosen = tables.move_tables(tracks, axes).ravel()
    level_bits = tables.level_tables().bits
    while True:
        moves = rounding.best_moves(
            curvature, slope.pulls * units, LONGEST_MOVE / units, chosen, level_bits, multiplier
        )
        if not moves.any() or level_bits[chosen, np.abs(moves)].sum() <= budget:
            return moves.reshape(axes, -1)
        multiplier *= 2


def _grid_units(sizes: np.ndarray, step: int) -> np.ndarray:
    return np.array([syntax.grid_unit(size, step) for size in sizes.tolist()], np.int64)


def _births(space: Space, new: Waves, step: int) -> Births:
    """`new`, strongest first, on their grids."""
    strongest = np.argsort(-np.vecdot(new.gains, new.gains).real)
    sizes = size_of(new.gains[strongest])
    coordinates = from_bins(space, new.coordinates[strongest])
    if space.spans[DELAY] < space.periods[DELAY]:
        coordinates[:, DELAY] = np.clip(coordinates[:, DELAY], 0, lengths(space)[DELAY] - FINE // 2)
    return Births(syntax.on_grid(coordinates, _grid_units(sizes, step)[:, None], lengths(space)), sizes)


def _bits_of_births(space: Space, step: int, tracks: Tracks, births: Births) -> np.ndarray:
    """[births + 1]: what none of them takes, then the first, then the first two, and so on. Gains are left out."""
    stream = syntax.measuring()
    coded = Births(births.coordinates.copy(), births.sizes.copy())
    bits = np.zeros(len(births.sizes) + 1)
    for count in range(len(bits)):
        if count:
            syntax.code_birth(stream, space, step, tracks, coded, count - 1)
        counter = syntax.measuring()
        syntax.code_birth_count(counter, tracks, count)
        bits[count] = stream.bits_used() + counter.bits_used()
    return bits


def _best_gains(
    last_step: int, tracks: Tracks, births: Births, coefficients: np.ndarray, budgets: np.ndarray
) -> _Gains:
    """For `coefficients` [track or birth, plane], and `budgets` by the number of births.

    The last birth is put off for as long as its bits do more for the other tracks' gains.
    """
    survivors = len(tracks.sizes)
    best = _best_step(last_step, tracks, births.first(len(budgets) - 1), coefficients, budgets[-1])
    for count in reversed(range(len(budgets) - 1)):
        kept = survivors + count
        fewer = _best_step(last_step, tracks, births.first(count), coefficients[:kept], budgets[count])
        forgone = BIRTH_PATIENCE * np.sum(coefficients[kept] ** 2)
        if best.levels[kept].any() and best.error < fewer.error + forgone:
            break
        best = fewer
    return best


def _best_step(last_step: int, tracks: Tracks, births: Births, coefficients: np.ndarray, budget: float) -> _Gains:
    """Walk from the last step for as long as the error falls."""
    level_bits = tables.level_tables().bits
    step_bits = level_bits[tables.table_for(syntax.STEP_CHANGE)]

    def rounded_at(step: int) -> _Gains:
        size = float(magnitude(step))
        for_levels = budget - step_bits[abs(step - last_step)]
        chosen = tables.gain_tables(tracks, births.sizes, step)
        levels, bits, error = rounding.best_levels(coefficients / size, chosen, level_bits, for_levels)
        fits = bits <= for_levels and LOWEST_SIZE <= step <= HIGHEST_SIZE
        return _Gains(step, levels, error * size**2 if fits else np.inf)

    best = rounded_at(last_step)
    directions = (-1, 1) if np.isfinite(best.error) else (1,)  # if nothing fits, only a coarser step can
    for direction in directions:
        for _ in range(STEP_TRIES):
            tried = rounded_at(best.step + direction)
            if np.isfinite(best.error) and tried.error >= best.error:
                break
            best = tried
        if best.step != last_step:
            break
    return best
