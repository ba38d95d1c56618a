"""What both ends know of a user's tracks, and how an update changes it.

Only the gains are floats. They are turned, shrunk and added to by amounts that follow from integers alone, so a
difference between two machines can only die away.
"""

from typing import NamedTuple

import numpy as np

from ancinet.multipath.geometry import DELAY, Space
from ancinet.multipath.syntax import FINE
from ancinet.multipath.tracks import waves
from ancinet.multipath.tracks.waves import AXES, DOPPLER, DOPPLER_BINS, Waves

MAX_TRACKS = 96
LEAK = 1 - 2**-10  # what a report leaves of each gain
LOWEST_SIZE = -300  # steps and sizes are in half octaves
HIGHEST_SIZE = 160
STEP_MEMORY = 2  # reports
LAG = 2.0  # reports for which a Doppler shift is taken to have been wrong, when it is corrected
FUTURE = waves.fading_window(np.arange(3), 0.22)  # an update is for this report and the next few

MOVE_UNIT = 1.1  # bins, for a track as large as the step
LONGEST_MOVE_UNIT = 0.25

# Activity is the running mean of a track's levels, by magnitude. It says which tables suit the next ones.
GAINS, POSITIONS, DOPPLERS = range(3)
ACTIVITY_UNIT = 1024  # stands for a level of 1
ACTIVITY_MEMORY = 5  # reports
FIRST_ACTIVITY = np.array([300, 150, 300])


class Tracks(NamedTuple):
    coordinates: np.ndarray  # int [track, axis], in units of FINE from the origin
    sizes: np.ndarray  # int [track], roughly the norm of its gains
    activities: np.ndarray  # int [track, kind of level]
    gains: np.ndarray  # complex [track, gain]

    def some(self, chosen: np.ndarray) -> "Tracks":
        return Tracks(*(each[chosen] for each in self))


class State(NamedTuple):
    tracks: Tracks
    step: int  # a running mean of the reports' steps, which sets the units of coordinates
    is_fresh: bool  # whether the tracks are the paths of a report that stood alone, with no size or Doppler shift


class Revision(NamedTuple):
    """The first part of an update, which says what tracks there are."""

    deaths: np.ndarray  # int [death], indices of tracks
    sizes: np.ndarray  # int [survivor]
    dopplers: np.ndarray  # int [survivor], in units of FINE; they are sent only for fresh tracks


class Births(NamedTuple):
    coordinates: np.ndarray  # int [birth, axis]
    sizes: np.ndarray  # int [birth]

    def first(self, count: int) -> "Births":
        return Births(self.coordinates[:count], self.sizes[:count])


class Update(NamedTuple):
    revision: Revision
    moves: np.ndarray  # int [moving axis, survivor], in each one's `move_units`
    births: Births
    step: int
    levels: np.ndarray  # int [survivor or birth, plane]: changes of gains in the Gram-Schmidt basis, in steps


def magnitude(sizes: np.ndarray | int) -> np.ndarray:
    """What `sizes` in half octaves stand for. Every machine rounds this alike."""
    return np.ldexp(np.where(sizes % 2, np.sqrt(2.0), 1.0), sizes // 2)


def bounded(size: int) -> int:
    """The nearest size, or step, that there is."""
    return min(max(size, LOWEST_SIZE), HIGHEST_SIZE)


def size_of(gains: np.ndarray) -> np.ndarray:
    """The nearest size to each row of `gains`. Only the handset may use this."""
    energies = np.vecdot(gains, gains).real
    return np.clip(np.rint(np.log2(energies + 1e-300)), LOWEST_SIZE, HIGHEST_SIZE).astype(np.int64)


def lengths(space: Space) -> np.ndarray:
    """Of each axis, in units of FINE."""
    return FINE * np.array([*space.spans, DOPPLER_BINS])


def to_bins(space: Space, coordinates: np.ndarray) -> np.ndarray:
    return coordinates / FINE + (*space.origins, 0)


def from_bins(space: Space, bins: np.ndarray) -> np.ndarray:
    return np.rint((bins - (*space.origins, 0)) * FINE).astype(np.int64)


def waves_of(space: Space, tracks: Tracks, scale: float) -> Waves:
    """With gains in units of `scale`."""
    return Waves(to_bins(space, tracks.coordinates), tracks.gains / scale)


def move_units(sizes: np.ndarray, step: int) -> np.ndarray:
    """For each track, the move in units of FINE that changes the channel by about a step."""
    bins = np.minimum(MOVE_UNIT * magnitude(step - sizes), LONGEST_MOVE_UNIT)
    return np.ceil(FINE * bins).astype(np.int64)


def _new_tracks(coordinates: np.ndarray, sizes: np.ndarray, gains: np.ndarray) -> Tracks:
    return Tracks(coordinates, sizes, np.tile(FIRST_ACTIVITY, (len(sizes), 1)), gains)


def fresh_state(space: Space, positions: np.ndarray, gains: np.ndarray, octave: float) -> State:
    """From a report that stood alone: `positions` [path, axis] in bins, complex `gains`, and log2 of its step."""
    step = bounded(round(2 * octave))
    bins = np.zeros((len(positions), AXES))
    bins[:, :DOPPLER] = positions
    return State(_new_tracks(from_bins(space, bins), np.full(len(bins), step), gains), step, is_fresh=True)


def advanced(tracks: Tracks) -> Tracks:
    """One report later."""
    return tracks._replace(gains=LEAK * waves.turned(tracks.gains, tracks.coordinates[:, DOPPLER] / FINE))


def survivors(tracks: Tracks, deaths: np.ndarray) -> Tracks:
    is_alive = np.ones(len(tracks.sizes), bool)
    is_alive[deaths] = False
    return tracks.some(is_alive)


def revised(tracks: Tracks, revision: Revision) -> Tracks:
    """The tracks that live on, one report later."""
    alive = survivors(tracks, revision.deaths)
    alive.coordinates[:, DOPPLER] = revision.dopplers
    return advanced(alive._replace(sizes=revision.sizes))


def with_births(tracks: Tracks, births: Births) -> Tracks:
    """The new ones come last, and have no gains yet."""
    born = _new_tracks(*births, np.zeros((len(births.sizes), tracks.gains.shape[1]), complex))
    return Tracks(*(np.concatenate(pair) for pair in zip(tracks, born, strict=True)))


def moved(space: Space, tracks: Tracks, moves: np.ndarray, step: int) -> Tracks:
    """By `moves` [moving axis, track]. `step` is the state's."""
    offsets = np.zeros_like(tracks.coordinates)
    offsets[:, waves.moving_axes(space)] = (moves * move_units(tracks.sizes, step)).T
    # A Doppler shift that was wrong has left the phase wrong too.
    gains = waves.turned(tracks.gains, LAG * offsets[:, DOPPLER] / FINE)
    return tracks._replace(coordinates=_in_range(space, tracks.coordinates + offsets), gains=gains)


def basis_of(space: Space, tracks: Tracks) -> np.ndarray:
    """The upper triangular matrix from the coefficients that are sent to changes of gains."""
    return waves.gram_schmidt(waves.overlaps(waves.functions_of(space, to_bins(space, tracks.coordinates), FUTURE)))


def updated(space: Space, state: State, update: Update) -> State:
    """One report later."""
    tracks = with_births(moved(space, revised(state.tracks, update.revision), update.moves, state.step), update.births)
    gains = tracks.gains + basis_of(space, tracks) @ (magnitude(update.step) * update.levels).view(complex)

    old = slice(update.moves.shape[1])
    activities = tracks.activities
    by_kind = {GAINS: update.levels[old].T, POSITIONS: update.moves[:-1], DOPPLERS: update.moves[-1:]}
    for kind, levels in by_kind.items():
        latest = ACTIVITY_UNIT * np.abs(levels).sum(axis=0) // max(len(levels), 1)
        activities[old, kind] += (latest - activities[old, kind]) // ACTIVITY_MEMORY

    step = state.step + (update.step - state.step) // STEP_MEMORY
    strongest_first = np.argsort(-tracks.sizes, kind="stable")
    return State(tracks._replace(gains=gains).some(strongest_first), step, is_fresh=False)


def _in_range(space: Space, coordinates: np.ndarray) -> np.ndarray:
    """A kernel of even length changes its sign each period, so coordinates wrap after two."""
    wrapped = coordinates % (2 * lengths(space))
    if space.spans[DELAY] < space.periods[DELAY]:
        wrapped[:, DELAY] = np.clip(coordinates[:, DELAY], 0, lengths(space)[DELAY] - 1)
    return wrapped
