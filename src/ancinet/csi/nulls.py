"""Fill null subcarriers with what the channel would be there.

A hole in the band smears every path over all delay rows. A few paths obey a short linear recurrence over frequency,
so each report's own recurrence, run into the holes from both sides, makes its image as compact as one without holes.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ancinet.core.threads import map_rows
from ancinet.csi.data import Csi

MAX_ORDER = 32
MAX_EQUATIONS = 1024  # more only cost time
RIDGE = 1e-9


def filled(csi: Csi) -> Csi:
    """`csi` on a link without nulls, each report filled from itself alone."""
    link = csi.link
    if not link.band.nulls:
        return csi
    is_live = np.ones(link.band.subcarriers, bool)
    is_live[list(link.band.nulls)] = False
    reports = csi.values.reshape(-1, link.receivers, *link.shape).swapaxes(1, 2)
    columns = reports.reshape(len(reports), len(is_live), link.receivers * link.panel.ports)
    whole = map_rows(lambda some: _fill(some, is_live), columns, rows=32).reshape(reports.shape).swapaxes(1, 2)
    return Csi.of_values(np.ascontiguousarray(whole), link.with_band(nulls=()), csi.steps)


def _fill(columns: np.ndarray, is_live: np.ndarray) -> np.ndarray:
    """`columns` is [report, frequency, antenna]."""
    values = columns.astype(np.complex128)
    live = np.flatnonzero(is_live)
    nulls = np.flatnonzero(~is_live)
    edges = np.concatenate([[-np.inf], live, [np.inf]])
    next_edge = np.searchsorted(live, nulls) + 1
    below = nulls - edges[next_edge - 1]
    above = edges[next_edge] - nulls
    # Where the recurrence has nothing to run on, the nearest subcarrier stands in.
    values[:, nulls] = values[:, np.where(below <= above, nulls - below, nulls + above).astype(int)]
    longest_run = np.diff(np.concatenate([[-1], nulls, [len(is_live)]])).max() - 1
    order = min(longest_run // 3, MAX_ORDER)
    if order:
        taps = _recurrence(values, is_live, order)
        upwards = _extend(values, nulls, taps)
        downwards = _extend(values[:, ::-1], len(is_live) - 1 - nulls[::-1], taps.conj())[:, ::-1]
        # The side that has had to run less far counts for more.
        from_below = np.where(nulls - order >= live[0], below**-2.0, 0) + 1e-9 * below**-2.0
        from_above = np.where(nulls + order <= live[-1], above**-2.0, 0) + 1e-9 * above**-2.0
        share = (from_below / (from_below + from_above))[:, None]
        values[:, nulls] = share * upwards[:, nulls] + (1 - share) * downwards[:, nulls]
    return values.astype(np.complex64)


def _recurrence(values: np.ndarray, is_live: np.ndarray, order: int) -> np.ndarray:
    """Taps [report, order] that predict a subcarrier from those below it, by least squares in both directions."""
    starts = np.flatnonzero(sliding_window_view(is_live, order + 1).all(axis=1))
    stride = max(1, len(starts) * values.shape[2] // MAX_EQUATIONS)
    windows = sliding_window_view(values, order + 1, axis=1)[:, starts[::stride]]
    equations = windows.reshape(len(values), windows.shape[1] * windows.shape[2], order + 1)
    gram = equations.conj().swapaxes(1, 2) @ equations
    gram = gram + gram[:, ::-1, ::-1].conj()
    ridge = RIDGE * gram[:, :1, :1].real + 1e-300
    return np.linalg.solve(gram[:, :-1, :-1] + ridge * np.eye(order), gram[:, :-1, -1:])[..., 0]


def _extend(values: np.ndarray, nulls: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Run the recurrence up through the nulls."""
    extended = values.copy()
    order = taps.shape[1]
    largest = np.linalg.norm(values, axis=2).max(axis=1, keepdims=True)
    for null in nulls[nulls >= order]:
        predicted = (taps[:, None] @ extended[:, null - order : null])[:, 0]
        size = np.linalg.norm(predicted, axis=1, keepdims=True)
        extended[:, null] = predicted * np.minimum(1, 1.5 * largest / (size + 1e-300))  # a recurrence may grow
    return extended
