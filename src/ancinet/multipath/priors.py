"""The tables that paths are coded with: a first guess, and what is learned from coded examples."""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream.range_coder import TABLE_TOTAL, cumulative, is_table
from ancinet.core.arrays import Tensors
from ancinet.core.errors import AncinetError
from ancinet.core.jit import kernel
from ancinet.csi.dirichlet import dirichlet_rows
from ancinet.multipath import levels
from ancinet.multipath import syntax as s
from ancinet.multipath.geometry import AZIMUTH, ELEVATION, MAX_AXES, OVERSAMPLING, POLAR_PLANES, Space, grid_positions
from ancinet.multipath.pursuit import MAX_PATHS
from ancinet.multipath.rounding import radius_of
from ancinet.multipath.sieve import Grid
from ancinet.multipath.syntax import Tables

PER_BIN = s.FINE // s.TABLE_UNIT  # entries of a table of positions
CELL = 0.65  # bins between positions, times the radius of the ring: it matches their error to that of the gain
FLOOR = 0.03  # of each table of positions is uniform, for channels unlike those of training
PENALTY_MARGIN = 3.5  # noise powers by which an unlikely place may cost more than under a flat prior
MAX_RINGS = 2**12
MAX_COUNT = 2**25

_follows_parent = s.follows_parent.py_func  # takes arrays too


class Weights(NamedTuple):
    """How likely each symbol is, on the axes of the table of the same name."""

    classes: np.ndarray
    phases: np.ndarray
    kinds: np.ndarray
    parents: np.ndarray
    positions: np.ndarray
    levels: np.ndarray


def guessed_tables(space: Space, relative: bool) -> Tables:
    """Tables that have seen no examples."""
    return _tables(space, relative, _guesses(space))


def learn_tables(space: Space, tables: Tables, records: np.ndarray, counts: np.ndarray) -> Tables:
    """Better tables, from the `records` [sample, path, field] that were written with `tables`, `counts` a sample."""
    guesses = _guesses(space)
    samples, ranks = np.nonzero(np.arange(records.shape[1]) < counts[:, None])
    paths = records[samples, ranks]
    later = paths[ranks > 0]
    ends = records[np.arange(len(records)), counts]
    ends = ends[ends[:, s.ROOM] >= 0]  # a payload that ran out of room wrote no end
    kinds = _tally(guesses.kinds.shape, (later[:, s.RANK], later[:, s.STRENGTH], later[:, s.KIND]))
    has_levels = space.planes > POLAR_PLANES
    weights = Weights(
        classes=_learn_classes(guesses.classes, np.concatenate([paths, ends])),
        phases=guesses.phases if has_levels else _learn_phases(guesses.phases, later if tables.relative else paths),
        kinds=_blend(kinds, guesses.kinds, 8),
        parents=_learn_parents(guesses.parents, paths, ranks),
        positions=_learn_positions(guesses.positions, space, tables, records, samples, ranks),
        levels=_learn_levels(guesses.levels, paths, ranks, tables) if has_levels else guesses.levels,
    )
    return _tables(space, tables.relative, weights)


def make_grid(space: Space, tables: Tables) -> Grid:
    """Where the pursuit looks for paths, and how much it holds against each place."""
    azimuths, elevations = (
        dirichlet_rows(grid_positions(space, axis), space.sizes[axis], space.periods[axis])
        for axis in (AZIMUTH, ELEVATION)
    )
    penalties = (-np.log(_chances(space, tables, axis)).astype(np.float32) for axis in range(MAX_AXES))
    most_penalty = math.log(max(math.prod(space.spans), 1024)) + PENALTY_MARGIN
    return Grid._make([elevations, np.ascontiguousarray(azimuths.T), *penalties, most_penalty, tables.anchored])


def learned_tables(tables: Tables) -> list[np.ndarray]:
    """The tables of cumulative counts."""
    return [getattr(tables, name) for name in Weights._fields]


def table_tensors(tables: Tables) -> Tensors:
    return {f"tables.{name}": value for name, value in tables._asdict().items() if isinstance(value, np.ndarray)}


def first_table_tensors(tables: Tables) -> Tensors:
    """`table_tensors` as the first format has them."""
    return {name: value for name, value in table_tensors(tables).items() if name != "tables.levels"}


def read_first_tables(space: Space, tensors: Tensors, relative: bool) -> Tables:
    """Undo `first_table_tensors`."""
    tables = read_tables(space, tensors | {"tables.levels": cumulative(_guess_levels())}, relative)
    return tables._replace(anchored=relative)


def read_tables(space: Space, tensors: Tensors, relative: bool) -> Tables:
    """Undo `table_tensors`, refusing tables that the kernels could not index safely."""
    expected = table_tensors(guessed_tables(space, relative))
    found = {name: np.array(tensors[name]) for name in expected}
    tables = Tables._make([*found.values(), relative, True])
    rings = tables.first_rings
    is_valid = (
        all(found[name].shape == like.shape and found[name].dtype == like.dtype for name, like in expected.items())
        and all(is_table(table) for table in [*learned_tables(tables), rings])
        and all(table.max() <= MAX_COUNT for table in learned_tables(tables))
        and rings[1] == 1
        and rings[-1] < MAX_RINGS
    )
    if not is_valid:
        raise AncinetError("the model's tables are not valid")
    if tables.cells.min() < 1 or np.any(tables.cells > np.array(space.spans)[:, None] * s.FINE // 2):
        raise AncinetError("the model's grids are not valid")
    return tables


def _chances(space: Space, tables: Tables, axis: int) -> np.ndarray:
    """For each point of the matched filter along `axis`, the chance that a weak new path lies in its bin."""
    points = len(grid_positions(space, axis))
    if tables.relative or points == 1:
        return np.full(points, 1 / space.spans[axis])
    entries = space.spans[axis] * PER_BIN
    counts = np.diff(tables.positions[axis, 0, 1:, : entries + 1]).sum(axis=0)
    around_points = np.roll(counts, PER_BIN // (2 * OVERSAMPLING)).reshape(points, -1).sum(axis=1)
    return around_points / counts.sum() * min(points, OVERSAMPLING)


def _first_rings() -> np.ndarray:
    """The first ring of each class: one each up to 6, then a third more each time."""
    rings = list(range(7))
    while len(rings) <= s.CLASSES:
        rings.append(rings[-1] * 4 // 3)
    return np.array(rings, np.int32)


def _class_radii() -> np.ndarray:
    rings = _first_rings()
    return (rings[:-1] + rings[1:]) / 2


def grid_cells(space: Space) -> np.ndarray:
    """How many cells the grid of positions has, [axis, class]."""
    sizes = _class_radii() / radius_of.py_func(space.planes, 1.0)
    cells_a_bin = np.minimum(sizes / CELL, s.FINE / 2)
    # A short kernel changes less with its position, and an axis of one bin not at all.
    sharpness = np.where(np.array(space.sizes) > 1, np.sqrt(1 - 1 / np.array(space.periods) ** 2), 0)
    return np.maximum(np.rint(np.outer(np.array(space.spans) * sharpness, cells_a_bin)), 1).astype(np.int32)


def position_total(space: Space) -> int:
    """The sum of the counts in a table of positions. It must dwarf the one that every entry has."""
    return TABLE_TOTAL * max(1, max(space.spans) // 32)


def _tables(space: Space, relative: bool, weights: Weights) -> Tables:
    counts = {name: cumulative(each) for name, each in weights._asdict().items()}
    counts["positions"] = cumulative(weights.positions, position_total(space))
    return Tables(**counts, first_rings=_first_rings(), cells=grid_cells(space), relative=relative, anchored=True)


def _guesses(space: Space) -> Weights:
    return Weights(
        classes=_guess_classes(),
        phases=_guess_phases(),
        kinds=np.ones((s.RANKS, s.STRENGTHS, s.KINDS)),
        parents=np.tile(1 / np.arange(1, MAX_PATHS + 1), (s.KINDS, 1)),
        positions=_guess_positions(space),
        levels=_guess_levels(),
    )


def _guess_classes() -> np.ndarray:
    """The first path may be of any class. Later ones fall slowly, and seldom rise."""
    previous, own = np.ogrid[: s.CLASSES, : s.CLASSES]
    weights = 0.6 ** np.where(own > previous, 3 * (own - previous), previous - own)
    weights[:, 0] += 0.05  # the end may come at any time
    weights[0] = 1.0
    return np.tile(weights[:, None, None], (1, s.SECTORS // s.SECTORS_AT_ONCE, s.ROOMS, 1))


def _guess_phases() -> np.ndarray:
    """Within a class, phases rise."""
    previous, own = np.ogrid[: s.SECTORS + 1, : s.SECTORS]
    weights = np.where((previous == s.SECTORS) | (own >= previous), 1, 0.2)
    return np.tile(weights, (s.PHASE_CLASSES, s.ROOMS // 2, 1, 1))


def _guess_levels() -> np.ndarray:
    return np.tile(levels.bucket_weights(_class_radii() / s.RINGS_A_SPREAD), (s.LAYERS + 1, s.LEVEL_CONTEXTS, 1, 1))


def _guess_positions(space: Space) -> np.ndarray:
    """Offsets from a parent are small, and other positions are uniform."""
    weights = np.zeros((MAX_AXES, s.KINDS, s.STRENGTHS, max(space.spans) * PER_BIN))
    for axis, span in enumerate(space.spans):
        centres = (np.arange(span * PER_BIN) + 0.5) / PER_BIN
        offsets = (centres + span / 2) % span - span / 2  # signed, in bins
        for kind in range(s.KINDS):
            if not _follows_parent(kind, axis):
                width = np.inf
            elif kind == s.KINDS - 1:
                width = 0.5
            else:
                width = 0.05
            weights[axis, kind, :, : len(offsets)] = 1 / (1 + (offsets / width) ** 2)
    return weights


def _blend(counts: np.ndarray, guess: np.ndarray, weight: float) -> np.ndarray:
    """Counts, plus `weight` imagined ones that follow `guess`."""
    return counts + weight * guess / guess.sum(axis=-1, keepdims=True)


def _tally(shape: tuple[int, ...], indices: tuple[np.ndarray, ...], shares: np.ndarray | float = 1.0) -> np.ndarray:
    """A table of `shape` that has `shares` added at each of `indices`."""
    counts = np.zeros(shape)
    np.add.at(counts, indices, shares)
    return counts


def _learn_classes(guess: np.ndarray, records: np.ndarray) -> np.ndarray:
    """The previous phase only sets the odds of staying in a class, so those are learned apart from the rest."""
    sectors = records[:, s.PREVIOUS_SECTOR] // s.SECTORS_AT_ONCE
    by_phase = _tally(guess.shape, (records[:, s.PREVIOUS_CLASS], sectors, records[:, s.ROOM], records[:, s.CLASS]))
    seen = by_phase.sum(axis=1)
    padded = np.pad(seen, ((0, 0), (1, 1), (0, 0)))
    with_similar_room = seen + padded[:, :-2] + padded[:, 2:]
    weights = _blend(seen, _blend(with_similar_room, guess[:, 0], 12), 12)
    weights = np.repeat(weights[:, None], guess.shape[1], axis=1)
    stays = np.eye(s.CLASSES)[:, None, None]
    for _ in range(3):
        expected = weights / weights.sum(axis=-1, keepdims=True) * by_phase.sum(axis=-1, keepdims=True)
        for outcome in stays, 1 - stays:
            found = (by_phase * outcome).sum(axis=(2, 3), keepdims=True) + 3
            predicted = (expected * outcome).sum(axis=(2, 3), keepdims=True) + 3
            weights *= (found / predicted) ** outcome
    return _blend(by_phase, weights, 40)


def _learn_phases(guess: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Each path's count is shared among the sectors that its phase covers."""
    from scipy.ndimage import gaussian_filter

    sector_edges = np.arange(s.SECTORS + 1) / s.SECTORS * paths[:, s.PHASE_COUNT, None]  # in phases
    shares = np.diff((sector_edges - paths[:, s.PHASE, None]).clip(0, 1))
    classes = paths[:, s.CLASS].clip(max=s.PHASE_CLASSES) - 1
    previous = np.where(paths[:, s.CLASS] == paths[:, s.PREVIOUS_CLASS], paths[:, s.PREVIOUS_SECTOR], s.SECTORS)
    seen = _tally(guess.shape, (classes, paths[:, s.ROOM] // 2, previous), shares)
    overall = _blend(seen.sum(axis=(0, 1)), guess, 16)
    nearby = _blend(gaussian_filter(seen, 0.8, axes=(0, 1), mode="constant"), overall, 16)
    return _blend(seen, nearby, 60)


def _learn_levels(guess: np.ndarray, paths: np.ndarray, ranks: np.ndarray, tables: Tables) -> np.ndarray:
    buckets = levels.buckets_of(paths[:, s.LEVEL :])
    planes = range(buckets.shape[1])
    groups = np.array([[s.level_group.py_func(tables, index, plane) for plane in planes] for index in (0, 1)])
    groups = groups[np.minimum(ranks, 1)]
    is_sent = np.roll(groups, 1, axis=1) != s.REFERENCE
    contexts = np.empty_like(buckets)
    _fill_level_contexts(paths, contexts)
    seen = _tally(guess.shape, (groups, contexts, paths[:, s.CLASS, None], buckets), is_sent)
    overall = _blend(seen.sum(axis=1, keepdims=True), guess, 100)
    return _blend(seen, overall, 100)


@kernel
def _fill_level_contexts(paths: np.ndarray, contexts: np.ndarray) -> None:
    for path in range(len(paths)):
        for plane in range(contexts.shape[1]):
            contexts[path, plane] = s.level_context(paths[path], plane)


def _learn_parents(guess: np.ndarray, paths: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A parent competes only with those that came before the path, so the weights are found by iteration."""
    weights = guess.copy()
    for kind in range(1, s.KINDS):
        is_kind = paths[:, s.KIND] == kind
        chosen = _blend(np.bincount(paths[is_kind, s.PARENT], minlength=MAX_PATHS), guess[kind], 20)
        last_offered = np.bincount(ranks[is_kind] - 1, minlength=MAX_PATHS)
        last_offered[-1] += 20  # the imagined paths could choose any parent
        for _ in range(20):
            exposure = (last_offered / weights[kind].cumsum())[::-1].cumsum()[::-1]
            weights[kind] = chosen / exposure
    return weights


def _learn_positions(
    guess: np.ndarray, space: Space, tables: Tables, records: np.ndarray, samples: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    paths = records[samples, ranks]
    weights = guess.copy()
    for axis in range(space.axes):
        entries = space.spans[axis] * PER_BIN
        field = s.POSITION + axis
        # The anchors of `syntax.anchor`, for all paths at once.
        anchors = np.where(ranks > 0, records[samples, 0, field], 0)
        of_parents = records[samples, paths[:, s.PARENT], field]
        anchors = np.where(_follows_parent(paths[:, s.KIND], axis), of_parents, anchors)
        # The entries that each path's cell covers, in the middle one of three periods, since cells wrap around.
        centres = (paths[:, field] - anchors) / s.TABLE_UNIT % entries + entries
        reach = entries / tables.cells[axis, paths[:, s.CLASS]] / 2
        lows = np.floor(centres - reach + 0.5).astype(int)
        highs = np.maximum(np.floor(centres + reach + 0.5).astype(int), lows + 1)
        for kind, strength in np.ndindex(s.KINDS, s.STRENGTHS):
            chosen = (paths[:, s.KIND] == kind) & (paths[:, s.STRENGTH] == strength)
            blur = 0.3 if _follows_parent(kind, axis) else PER_BIN / 8
            blur *= max(1, (2000 / max(chosen.sum(), 30)) ** 0.4)  # fewer examples need more smoothing
            density = _density(guess[axis, kind, strength, :entries], lows[chosen], highs[chosen], blur)
            weights[axis, kind, strength, :entries] = density + FLOOR / entries
    return weights


def _density(guess: np.ndarray, lows: np.ndarray, highs: np.ndarray, blur: float) -> np.ndarray:
    """By expectation-maximisation: each path's count is spread over its cell in proportion to the density."""
    from scipy.ndimage import gaussian_filter1d

    entries = len(guess)
    edges = 3 * entries + 1
    density = guess / guess.sum()
    for _ in range(12):
        below = np.concatenate([[0], np.tile(density, 3).cumsum()])
        shares = 1 / (below[highs] - below[lows])
        cover = (np.bincount(lows, shares, edges) - np.bincount(highs, shares, edges)).cumsum()
        seen = density * np.maximum(cover[:-1].reshape(3, entries).sum(axis=0), 0)
        density = _blend(gaussian_filter1d(seen, blur, mode="wrap"), guess, 10)
        density /= density.sum()
    return density
