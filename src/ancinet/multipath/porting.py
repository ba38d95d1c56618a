"""Carry tables from the space that they were learned in to any other, in integers alone.

Whether a spread of delays or angles keeps its size in bins or its share of the axis depends on what differs between
the links, and a file seldom says. So a table is half of each, which costs a path one bit at most.
"""

import numpy as np

from ancinet.bitstream.range_coder import running_counts
from ancinet.multipath import syntax
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, MAX_AXES, Space
from ancinet.multipath.priors import PER_BIN, grid_cells, position_total
from ancinet.multipath.syntax import KINDS, STRENGTHS, Tables

PRECISION = 2**26  # the sum of a table's weights while it is worked on


def ported(tables: Tables, home: Space, space: Space) -> Tables:
    """`tables`, which were learned in `home`, for `space`."""
    if (home.spans, home.origins, home.planes) == (space.spans, space.origins, space.planes):
        return tables
    positions = np.zeros((MAX_AXES, KINDS, STRENGTHS, max(space.spans) * PER_BIN), np.int64)
    for axis, span in enumerate(space.spans):
        positions[axis, :, :, : span * PER_BIN] = _along(tables, home, space, axis)
    counts = 1 + _with_sum(positions, position_total(space))
    return tables._replace(positions=running_counts(counts), cells=grid_cells(space), anchored=True)


def _along(tables: Tables, home: Space, space: Space, axis: int) -> np.ndarray:
    """Weights [kind, strength, entry]."""
    source = AZIMUTH if axis == ELEVATION and home.spans[axis] == 1 else axis
    counts = np.diff(tables.positions[source, :, :, : home.spans[source] * PER_BIN + 1]).astype(np.int64)
    if not tables.anchored and source != ELEVATION:
        counts = _from_first_path(counts, source)
    counts = _with_sum(counts, PRECISION)
    entries = space.spans[axis] * PER_BIN
    old = counts.shape[-1]
    # Most paths come after the strongest, so three quarters of the delay axis count as later.
    earliest = -old // 4 if axis == DELAY else -old // 2
    offsets = (np.arange(old) - earliest) % old + earliest
    weights = _in_bins(counts, offsets, entries) + _in_shares(counts, entries)
    # The first path's position is no offset. Its timing may be anything, and its angles depend on the mounting.
    first = counts[0, 0]
    weights[0, 0] = PRECISION // entries + _in_shares(first, entries) // 2
    if axis == DELAY:
        from_origin = np.arange(old) + (home.origins[DELAY] - space.origins[DELAY]) * PER_BIN
        weights[0, 0] += _in_bins(first, from_origin, entries) // 2
    return weights


def _with_sum(weights: np.ndarray, total: int) -> np.ndarray:
    return weights * total // weights.sum(axis=-1, keepdims=True)


def _from_first_path(counts: np.ndarray, axis: int) -> np.ndarray:
    """`counts` with those of absolute positions made into offsets from the first path's, to the nearest bin."""
    by_bin = counts.reshape(KINDS, STRENGTHS, -1, PER_BIN).sum(axis=3)
    anchored = counts.copy()
    for kind, strength in np.ndindex(KINDS, STRENGTHS):
        if strength and not syntax.follows_parent.py_func(kind, axis):
            twice = np.tile(by_bin[kind, strength], 2)[:-1]
            apart = np.correlate(twice, by_bin[0, 0])
            anchored[kind, strength] = np.roll(np.repeat(apart, PER_BIN), -PER_BIN // 2)
    return anchored


def _in_shares(counts: np.ndarray, entries: int) -> np.ndarray:
    """`counts` [..., entry], stretched over `entries`."""
    whole, part = np.divmod(np.arange(entries + 1) * counts.shape[-1], entries)
    padded = np.concatenate([counts, np.zeros_like(counts[..., :1])], axis=-1)
    below = padded.cumsum(axis=-1) - padded
    return np.diff(below[..., whole] + padded[..., whole] * part // entries)


def _in_bins(counts: np.ndarray, offsets: np.ndarray, entries: int) -> np.ndarray:
    """`counts` [..., entry] at their `offsets`, wrapped around an axis of `entries`."""
    weights = np.zeros((*counts.shape[:-1], entries), np.int64)
    np.add.at(weights.T, offsets % entries, counts.T)
    return weights
