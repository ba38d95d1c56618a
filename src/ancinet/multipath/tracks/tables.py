"""How likely the integers of an update are. Both ends work these out, in arithmetic that every machine rounds alike."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ancinet.bitstream.buckets import least_magnitudes, level_bits
from ancinet.bitstream.range_coder import cumulative
from ancinet.multipath.levels import BUCKETS, buckets_of
from ancinet.multipath.syntax import FINE
from ancinet.multipath.tracks.state import ACTIVITY_UNIT, DOPPLERS, GAINS, POSITIONS, Tracks, magnitude

MAX_LEVEL = 4095
SPREADS = np.arange(-1, 25)  # of the tables of levels, in half octaves
OWN_PARTS = 5  # of a track's own activity, to one of the mean over all
LEAST_ACTIVITY = 20  # so that a quiet track can wake

CELL = FINE // 4  # in a table of coordinates
NEARNESS = (2, 4, 2, 2)  # cells along each axis, within which a new track is likely to lie from an old one
STRAYS = (16, 3, 8, 16)  # one in about so many lies anywhere


class LevelTables(NamedTuple):
    counts: np.ndarray  # cumulative, int32 [table, bucket + 1]
    bits: np.ndarray  # [table, magnitude], of a level with its sign
    means: np.ndarray  # int [table], about the mean magnitude, in units of activity


@cache
def level_tables() -> LevelTables:
    """Lomax distributions: nearly geometric, with tails that forgive a wrong guess of the spread."""
    edges = least_magnitudes(BUCKETS)
    spreads = 2 * magnitude(SPREADS)[:, None]
    tails = spreads / (spreads + edges)
    for _ in range(3):  # the eighth power
        tails = tails * tails
    counts = cumulative(-np.diff(tails))
    means = (tails[:, 1:] * np.diff(edges)).cumsum(axis=1)[:, -1]
    bits = np.ascontiguousarray(level_bits(counts)[:, buckets_of(np.arange(MAX_LEVEL + 1))])
    return LevelTables(counts, bits, (ACTIVITY_UNIT * means).astype(np.int64))


def table_for(means: np.ndarray | float) -> np.ndarray:
    """The tables for levels whose magnitudes have about these `means`."""
    # The tables' means are half an octave apart, so the first above 0.8 times a mean is about the nearest.
    return np.asarray(np.searchsorted(level_tables().means[:-1], 0.8 * ACTIVITY_UNIT * means))


def _expected(tracks: Tracks) -> np.ndarray:
    """The mean magnitudes [track, kind of level]: partly each track's own, and partly that of all."""
    overall = tracks.activities.sum(axis=0) // max(len(tracks.sizes), 1)
    return (LEAST_ACTIVITY + (OWN_PARTS * tracks.activities + overall) // (OWN_PARTS + 1)) / ACTIVITY_UNIT


def move_tables(tracks: Tracks, axes: int) -> np.ndarray:
    """[moving axis, track]"""
    kinds = [POSITIONS] * (axes - 1) + [DOPPLERS]
    return table_for(_expected(tracks).T[kinds])


def gain_tables(tracks: Tracks, birth_sizes: np.ndarray, step: int) -> np.ndarray:
    """[track or birth]"""
    planes = 2 * tracks.gains.shape[1]
    of_births = 0.6 * magnitude(birth_sizes - step) / np.sqrt(planes)
    return table_for(np.concatenate([_expected(tracks)[:, GAINS], of_births]))


@cache
def nearness(axis: int, cells: int) -> np.ndarray:
    """How likely a new track is at each offset from an old one, int [cell]. The axis is a circle of `cells`."""
    offsets = np.minimum(np.arange(cells), cells - np.arange(cells))
    near = (NEARNESS[axis] ** 2 << 12) // (NEARNESS[axis] ** 2 + offsets**2)
    return near + 1 + near.sum() // (STRAYS[axis] * cells)
