"""Precoders with memory. Both ends predict from the decoded past, and paths are added for what that misses.

Parsing depends on integers alone. The predictions are linear, with every pole on or inside the unit circle, and a model
is only ever scaled down, so rounding errors that differ between machines never grow.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ancinet.bitstream.range_coder import cumulative, running_counts
from ancinet.bitstream.reports import payload_bytes
from ancinet.core.arrays import Channels
from ancinet.multipath import syntax, update_kernels
from ancinet.multipath.budget import Steps, most_paths
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, MAX_AXES, OVERSAMPLING
from ancinet.multipath.precoder_coder import PrecoderCoder, as_vectors
from ancinet.multipath.precoder_kernels import Attempts
from ancinet.multipath.priors import PER_BIN
from ancinet.multipath.pursuit import new_fits
from ancinet.multipath.records import images_of
from ancinet.multipath.sieve import Grid
from ancinet.multipath.syntax import FINE, POSITION, TABLE_UNIT, Tables

TRENDS = np.array([0, 0.55, 0.95], np.float32)  # the steps along the trend that the handset chooses among
TREND_KEPT = 0.5  # of the old trend, at each report
PLACES_KEPT = 11  # twelfths of the old places
NEARNESS = 6  # entries of a table, over which a path makes its neighbourhood cheap
UNIFORM_PART = 12  # one part in about so many of a table of places is uniform
FIRST_CLASSES = 0.1, 6, 6, 3  # how likely the first path's class is; later ones fall away
MORE_PATHS = 1.4  # are fitted than for a report that stands alone, since they are cheaper
ATTEMPTS = Attempts(counts=4, polishes=0, ascents=1, tries=5, retries=2)
STEPS_PER_OCTAVE = 3
STEP_REACH = 2  # how far a step may be from the last
COARSEST_OCTAVE = -2
FINEST_OCTAVE = -12
FIRST_OCTAVES = 6  # of steps that the first update chooses among
COASTING = 0.7  # of the trend is followed when nothing is heard


class History(NamedTuple):
    """What both ends have worked out."""

    model: np.ndarray  # an image, of norm 1 or a little less
    trend: np.ndarray  # its mean change from one report to the next
    places: tuple[np.ndarray, ...]  # for each axis, integers: how many recent paths lay near each entry of a table
    step: int | None  # of the last update, if there has been one


@dataclass(frozen=True, eq=False)
class Updater:
    """Takes one user's precoders, complex [layer, subband, port]."""

    coder: PrecoderCoder

    def begin(self, payload: np.ndarray, bits: int) -> History:
        """From a report that stands alone."""
        paths = self.coder.paths(payload[None], bits)
        model = images_of(self.coder.space, paths)[0]
        model /= np.linalg.norm(model) + np.float32(1e-30)
        positions = np.rint(FINE * paths.positions[0, : paths.counts[0]]).astype(np.int64)
        nowhere = tuple(np.zeros(len(each), np.int64) for each in self._nearness)
        return History(model, np.zeros_like(model), self._with_paths(nowhere, positions), None)

    def write(self, history: History, precoders: Channels, bits: int, hopeless: float) -> tuple[np.ndarray, float]:
        """An update and its SGCS, or 0 in its place if the prediction's is below `hopeless`."""
        coder = self.coder
        payload = np.zeros(payload_bytes(bits), np.uint8)
        score = update_kernels.encode(
            coder.space,
            self._tables(history),
            self._grid(history),
            coder.points,
            coder.breadth.pursuit,
            ATTEMPTS,
            coder.transforms,
            as_vectors(coder.beams(precoders))[0],
            _predictions(history),
            hopeless,
            _steps(history),
            bits,
            new_fits(coder.space, 1, most_paths(coder.space, bits, MORE_PATHS)),
            payload,
        )
        return payload, score

    def read(self, history: History, payload: np.ndarray, bits: int) -> History:
        model = np.empty_like(history.model)
        step, records = update_kernels.decode(
            self.coder.space, self._tables(history), _predictions(history), _steps(history), bits, payload, model
        )
        places = self._with_paths(history.places, records[:, POSITION : POSITION + MAX_AXES])
        return _moved_to(history, model)._replace(places=places, step=step)

    def coast(self, history: History) -> History:
        return _moved_to(history, history.model + np.float32(COASTING) * history.trend)

    @cached_property
    def _nearness(self) -> list[np.ndarray]:
        """For each axis, what a path at entry 0 adds to each entry of its places."""
        kernels = []
        for span in self.coder.space.spans:
            entries = span * PER_BIN
            apart = np.minimum(np.arange(entries), np.arange(entries, 0, -1))
            kernels.append(256 * NEARNESS**4 // (NEARNESS**2 + apart**2) ** 2)
        return kernels

    def _with_paths(self, places: tuple[np.ndarray, ...], positions: np.ndarray) -> tuple[np.ndarray, ...]:
        """`places` a report later, with paths at `positions` [path, axis], in units of FINE."""
        later = []
        for counts, nearness, entries in zip(places, self._nearness, positions.T // TABLE_UNIT, strict=True):
            added = nearness[np.arange(len(counts)) - entries[:, None]].sum(axis=0)  # a negative index wraps
            later.append(counts * PLACES_KEPT // 12 + added)
        return tuple(later)

    @cached_property
    def _fixed_tables(self) -> Tables:
        """The coder's, for a first path that is no stronger than the rest and has a delay and a phase to send."""
        tables = self.coder.tables
        falling = np.cumprod(np.full(syntax.CLASSES - len(FIRST_CLASSES), 0.55))
        weights = np.concatenate([FIRST_CLASSES, FIRST_CLASSES[-1] * falling]) + 0.001
        classes = tables.classes.copy()
        classes[0] = cumulative(weights)
        return tables._replace(classes=classes, relative=False, anchored=False)

    def _tables(self, history: History) -> Tables:
        """With positions that are cheap where recent paths lay."""
        positions = self._fixed_tables.positions.copy()
        for axis, counts in enumerate(history.places):
            table = running_counts(_with_floor(counts))
            if axis == ELEVATION:  # only the first path's is absolute
                positions[axis, 0, 0, : len(table)] = table
            else:
                positions[axis, _OWN_KINDS[axis], :, : len(table)] = table
        return self._fixed_tables._replace(positions=positions)

    def _grid(self, history: History) -> Grid:
        penalties = []
        for counts in history.places[DELAY], history.places[AZIMUTH]:
            at_points = _with_floor(counts)[:: PER_BIN // OVERSAMPLING]
            penalties.append(-np.log(OVERSAMPLING * at_points / at_points.sum(), dtype=np.float32))
        return self.coder.grid._replace(delay_penalties=penalties[0], azimuth_penalties=penalties[1], is_anchored=False)


# The kinds of path whose position along each axis is no offset from a parent's.
_OWN_KINDS = [
    [kind for kind in range(syntax.KINDS) if not syntax.follows_parent.py_func(kind, axis)] for axis in range(MAX_AXES)
]


def _with_floor(counts: np.ndarray) -> np.ndarray:
    return counts + 1 + counts.sum() // (UNIFORM_PART * len(counts))


def _predictions(history: History) -> np.ndarray:
    return history.model + TRENDS[:, None, None] * history.trend


def _steps(history: History) -> Steps:
    coarsest = COARSEST_OCTAVE * STEPS_PER_OCTAVE
    if history.step is None:
        return Steps(0.0, STEPS_PER_OCTAVE, coarsest - FIRST_OCTAVES * STEPS_PER_OCTAVE, coarsest)
    centre = min(max(history.step, FINEST_OCTAVE * STEPS_PER_OCTAVE), coarsest)
    return Steps(0.0, STEPS_PER_OCTAVE, centre - STEP_REACH, centre + STEP_REACH - 1)


def _moved_to(history: History, model: np.ndarray) -> History:
    scale = 1 / max(np.linalg.norm(model), np.float32(1))
    trend = np.float32(TREND_KEPT) * history.trend + np.float32(1 - TREND_KEPT) * (model - history.model)
    return history._replace(model=model * scale, trend=trend * scale)
