"""The update that brings the shared tracks nearest to the handset's own fit, now and over the next few reports."""

import numpy as np

from ancinet.multipath.geometry import DELAY, Space
from ancinet.multipath.syntax import FINE
from ancinet.multipath.tracks import fitting, rounding, syntax, tables, waves
from ancinet.multipath.tracks.fitting import Past, Slope
from ancinet.multipath.tracks.rounding import Rounded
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
MOVES_SHARE = 0.45  # of the bits, the most that moves take
BIRTHS_SHARE = 0.8
BITS_A_LEVEL = 2.5  # of a new track
MOVE_MULTIPLIER = 0.1  # the worth of a bit, in squared steps; a move goes on paying in later reports
LONGEST_MOVE = 0.4  # bins
BIRTH_ENERGY = 1.2  # in squared steps a gain, for a track to be worth its bits
DEATH_ENERGY = 0.15  # and for it to be worth keeping
SIZE_SLACK = 3  # half octaves by which a size may be wrong
STEP_TRIES = 12
SPARE_BITS = 0.01  # for the range coder's own rounding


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

    # Births come before moves, which would otherwise spend every report's bits on making up for missing tracks.
    room = BIRTHS_SHARE * (bits - stream.bits_used() - idle_moves - idle_gains)
    most = min(round(room / (BITS_A_BIRTH + BITS_A_LEVEL * space.planes)), _room(tracks, bits), syntax.MAX_BIRTHS)
    residual = fitting.without(space, past, fitting.stepped(space, alive, slope))
    new = fitting.new_waves(space, residual, max(most, 0), BIRTH_ENERGY * squared_step * space.planes / 2)
    births = _births(space, new._replace(gains=scale * new.gains), state.step)
    while len(births.sizes) and _bits_of_births(space, state.step, tracks, births) > room:
        births = Births(*(each[:-1] for each in births))
    syntax.code_births(stream, space, state.step, tracks, births)

    spare = bits - stream.bits_used() - idle_moves - idle_gains - BITS_A_LEVEL * space.planes * len(births.sizes)
    moves = _moves(space, tracks, state.step, slope, MOVE_MULTIPLIER * squared_step, idle_moves + MOVES_SHARE * spare)
    syntax.code_moves(stream, space, tracks, moves)

    placed = with_births(moved(space, tracks, moves, state.step), births)
    changes = scale * fitting.gain_changes(space, past, waves_of(space, placed, scale))
    coefficients = np.linalg.solve(basis_of(space, placed), changes).view(float)
    budget = bits - SPARE_BITS - stream.bits_used()
    step, rounded = _best_step(state.step, tracks, births, coefficients, budget)
    return Update(revision, moves, births, step, rounded.levels) if rounded.bits <= budget else None


def _idle_bits(space: Space, tracks: Tracks) -> tuple[float, float]:
    """What it takes to move no track, and to change no gain."""
    zero_bits = tables.level_tables().bits[:, 0]
    of_moves = zero_bits[tables.move_tables(tracks, len(waves.moving_axes(space)))].sum()
    return of_moves, space.planes * zero_bits[tables.gain_tables(tracks, np.zeros(0, np.int64), 0)].sum()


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


def _bits_of_births(space: Space, step: int, tracks: Tracks, births: Births) -> float:
    stream = syntax.measuring()
    syntax.code_births(stream, space, step, tracks, births)
    return stream.bits_used() + BITS_A_LEVEL * space.planes * len(births.sizes)


def _best_step(
    last_step: int, tracks: Tracks, births: Births, coefficients: np.ndarray, budget: float
) -> tuple[int, Rounded]:
    """Walk from the last step for as long as the error falls. The bits include those of the step itself."""
    level_bits = tables.level_tables().bits
    step_bits = level_bits[tables.table_for(syntax.STEP_CHANGE)]

    def rounded_at(step: int) -> Rounded:
        size = float(magnitude(step))
        own_bits = step_bits[abs(step - last_step)]
        chosen = tables.gain_tables(tracks, births.sizes, step)
        levels, bits, error = rounding.best_levels(coefficients / size, chosen, level_bits, budget - own_bits)
        return Rounded(levels, bits + own_bits, error * size**2)

    step = last_step
    best = rounded_at(step)
    for direction in -1, 1:
        for _ in range(STEP_TRIES):
            is_too_fine = best.bits > budget
            if (is_too_fine and direction < 0) or not LOWEST_SIZE <= step + direction <= HIGHEST_SIZE:
                break
            tried = rounded_at(step + direction)
            if not is_too_fine and (tried.bits > budget or tried.error >= best.error):
                break
            step += direction
            best = tried
        if step != last_step:
            break
    return step, best
