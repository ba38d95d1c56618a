"""The tables that paths are coded with: a first guess, and what is learned from coded examples."""

import numpy as np

from ancinet.bitstream.range_coder import cumulative, is_table
from ancinet.core.arrays import Tensors
from ancinet.core.errors import AncinetError
from ancinet.multipath import syntax as s
from ancinet.multipath.fit import MAX_PATHS
from ancinet.multipath.space import AZIMUTH, DELAY, ELEVATION, OVERSAMPLING, Space, grid_positions
from ancinet.multipath.syntax import Tables

PER_BIN = s.FINE // s.TABLE_UNIT
CELL = 0.65  # bins between positions, times the radius of the ring: it matches their error to that of the gain
FLOOR = 0.03  # of each table of positions is uniform, for channels unlike those of training
MOST_PENALTY = 10.5


def _rings() -> np.ndarray:
    """The first ring of each class: one each up to 6, then a third more each time."""
    rings = list(range(7))
    while len(rings) <= s.CLASSES:
        rings.append(rings[-1] * 4 // 3)
    return np.array(rings, np.int32)


def _tables(space: Space, relative: bool, *weights: np.ndarray) -> Tables:
    """`weights` are those of classes, phases, kinds, parents and positions."""
    rings = _rings()
    radii = (rings[:-1] + rings[1:]) / 2
    sharpness = np.sqrt(1 - 1 / np.array(space.periods) ** 2) * (np.array(space.sizes) > 1)
    cells = np.maximum(np.rint(np.outer(np.array(space.spans) * sharpness, np.minimum(radii / CELL, s.FINE / 2))), 1)
    return Tables._make([*map(cumulative, weights), rings, cells.astype(np.int32), relative])


def _offsets(space: Space, axis: int) -> np.ndarray:
    """The signed offset, in bins, at the centre of each entry of a table of positions."""
    span = space.spans[axis]
    return ((np.arange(span * PER_BIN) + 0.5) / PER_BIN + span / 2) % span - span / 2


def _guesses(space: Space) -> tuple[np.ndarray, ...]:
    previous, own = np.ogrid[: s.CLASSES, : s.CLASSES]
    classes = np.where(
        previous == 0, 1.0, 0.6 ** np.where(own > previous, 3 * (own - previous), previous - own) + 0.05 * (own == 0)
    )
    positions = np.zeros((3, s.KINDS, s.STRENGTHS, max(space.spans) * PER_BIN))
    for axis in range(3):
        offsets = _offsets(space, axis)
        for kind in range(s.KINDS):
            width = np.inf if not kind >> min(axis, AZIMUTH) & 1 else 0.5 if kind == s.KINDS - 1 else 0.05
            positions[axis, kind, :, : len(offsets)] = 1 / (1 + (offsets / width) ** 2)
    parents = np.tile(1 / np.arange(1, MAX_PATHS + 1), (s.KINDS, 1))
    classes = np.tile(classes[:, None, None], (1, s.SECTORS // s.SECTORS_AT_ONCE, s.ROOMS, 1))
    before, sector = np.ogrid[: s.SECTORS + 1, : s.SECTORS]
    phases = np.tile(
        np.where((before == s.SECTORS) | (sector >= before), 1, 0.2), (s.PHASE_CLASSES, s.ROOMS // 2, 1, 1)
    )
    return classes, phases, np.ones((s.RANKS, s.STRENGTHS, s.KINDS)), parents, positions


def first_tables(space: Space, relative: bool) -> Tables:
    return _tables(space, relative, *_guesses(space))


def _blend(counts: np.ndarray, guess: np.ndarray, weight: float) -> np.ndarray:
    """Counts, plus `weight` imagined ones that follow `guess`."""
    return counts + weight * guess / guess.sum(axis=-1, keepdims=True)


def _tally(shape: tuple[int, ...], *indices: np.ndarray) -> np.ndarray:
    counts = np.zeros(shape)
    np.add.at(counts, indices, 1)
    return counts


def learn_tables(space: Space, tables: Tables, records: np.ndarray, counts: np.ndarray) -> Tables:
    """Better tables, from the records [sample, path, field] that were written with `tables`."""
    classes, phases, kinds, parents, _ = _guesses(space)
    samples, ranks = np.nonzero(np.arange(records.shape[1]) < counts[:, None])
    paths, ends = records[samples, ranks], records[np.arange(len(records)), counts]
    coded = np.concatenate([paths, ends[ends[:, s.ROOM] >= 0]])  # a payload that ran out of room wrote no end
    later = paths[ranks > 0]
    kinds = _blend(_tally(kinds.shape, later[:, s.RANK], later[:, s.STRENGTH], later[:, s.KIND]), kinds, 8)
    for kind in range(1, s.KINDS):
        mine = paths[:, s.KIND] == kind
        chosen = _blend(np.bincount(paths[mine, s.PARENT], minlength=MAX_PATHS), parents[kind], 20)
        offered = np.bincount(ranks[mine] - 1, minlength=MAX_PATHS) + 20 * (np.arange(MAX_PATHS) == MAX_PATHS - 1)
        for _ in range(20):  # a parent competes only with those that came before the path
            parents[kind] = chosen / (offered / parents[kind].cumsum())[::-1].cumsum()[::-1]
    classes, phases = _learn_classes(classes, coded), _learn_phases(phases, later if tables.relative else paths)
    positions = _learn_positions(space, tables, records, samples, ranks)
    return _tables(space, tables.relative, classes, phases, kinds, parents, positions)


def _learn_classes(guess: np.ndarray, coded: np.ndarray) -> np.ndarray:
    """The previous phase only sets the odds of staying in a class, so those are learned apart from the rest."""
    contexts = coded[:, s.PREVIOUS], coded[:, s.SECTOR_BEFORE] // s.SECTORS_AT_ONCE, coded[:, s.ROOM]
    by_phase = _tally(guess.shape, *contexts, coded[:, s.CLASS])
    seen = by_phase.sum(axis=1)
    near = seen + np.pad(seen, ((0, 0), (1, 0), (0, 0)))[:, :-1] + np.pad(seen, ((0, 0), (0, 1), (0, 0)))[:, 1:]
    weights = np.repeat(_blend(seen, _blend(near, guess[:, 0], 12), 12)[:, None], guess.shape[1], axis=1)
    stays = np.eye(s.CLASSES)[:, None, None]
    for _ in range(3):
        expected = weights / weights.sum(axis=-1, keepdims=True) * by_phase.sum(axis=-1, keepdims=True)
        for which in stays, 1 - stays:
            found, wanted = ((counts * which).sum(axis=(2, 3), keepdims=True) + 3 for counts in (by_phase, expected))
            weights *= (found / wanted) ** which
    return _blend(by_phase, weights, 40)


def _learn_phases(guess: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Each path's count is shared among the sectors that its phase covers."""
    from scipy.ndimage import gaussian_filter

    counts = paths[:, s.PHASES]
    covered = np.diff((np.arange(s.SECTORS + 1) / s.SECTORS * counts[:, None] - paths[:, s.PHASE, None]).clip(0, 1))
    before = np.where(paths[:, s.CLASS] == paths[:, s.PREVIOUS], paths[:, s.SECTOR_BEFORE], s.SECTORS)
    seen = np.zeros(guess.shape)
    np.add.at(seen, (paths[:, s.CLASS].clip(max=s.PHASE_CLASSES) - 1, paths[:, s.ROOM] // 2, before), covered)
    near = gaussian_filter(seen, 0.8, axes=(0, 1), mode="constant")
    return _blend(seen, _blend(near, _blend(seen.sum(axis=(0, 1)), guess, 16), 16), 60)


def _learn_positions(
    space: Space, tables: Tables, records: np.ndarray, samples: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """Each path's count is spread over its cell in proportion to the density, a few times over."""
    from scipy.ndimage import gaussian_filter1d

    paths, densities = records[samples, ranks], _guesses(space)[-1]
    for axis in range(space.axes):
        size, column = space.spans[axis] * PER_BIN, s.POSITION + axis
        from_first = records[samples, 0, column] * (ranks > 0) * (tables.relative or axis == ELEVATION)
        anchors = np.where(
            paths[:, s.KIND] >> min(axis, AZIMUTH) & 1, records[samples, paths[:, s.PARENT], column], from_first
        )
        centres = (paths[:, column] - anchors) / s.TABLE_UNIT % size + size
        reach = size / tables.cells[axis, paths[:, s.CLASS]] / 2
        lows = np.floor(centres - reach + 0.5).astype(int)
        highs = np.maximum(np.floor(centres + reach + 0.5).astype(int), lows + 1)
        for kind, strength in np.ndindex(s.KINDS, s.STRENGTHS):
            mine = (paths[:, s.KIND] == kind) & (paths[:, s.STRENGTH] == strength)
            guess = densities[axis, kind, strength, :size]
            density, low, high = guess / guess.sum(), lows[mine], highs[mine]
            is_narrow = kind >> min(axis, AZIMUTH) & 1
            blur = (0.3 if is_narrow else PER_BIN / 8) * max(1, (2000 / max(mine.sum(), 30)) ** 0.4)
            for _ in range(12):
                below = np.concatenate([[0], np.tile(density, 3).cumsum()])
                shares = 1 / (below[high] - below[low])
                cover = (np.bincount(low, shares, 3 * size + 1) - np.bincount(high, shares, 3 * size + 1)).cumsum()
                seen = density * np.maximum(cover[:-1].reshape(3, size).sum(axis=0), 0)
                density = _blend(gaussian_filter1d(seen, blur, mode="wrap"), guess, 10)
                density /= density.sum()
            densities[axis, kind, strength, :size] = density + FLOOR / size
    return densities


def search_penalties(space: Space, tables: Tables) -> np.ndarray:
    """For each point of the matched filter, −ln of the chance that a weak new path lies in its bin."""
    chances = []
    for axis in DELAY, ELEVATION, AZIMUTH:
        size, points = space.spans[axis] * PER_BIN, len(grid_positions(space, axis))
        counts = np.diff(tables.positions[axis, 0, 1:, : size + 1]).sum(axis=0)
        chance = (
            np.roll(counts, PER_BIN // 4).reshape(points, -1).sum(axis=1) / counts.sum() * min(points, OVERSAMPLING)
        )
        chances.append(np.full(points, 1 / space.spans[axis]) if tables.relative else chance)
    return np.minimum(-np.log(np.outer(np.outer(*chances[:2]), chances[2])), MOST_PENALTY).astype(np.float32)


def table_tensors(tables: Tables) -> Tensors:
    return {f"tables.{name}": value for name, value in tables._asdict().items() if name != "relative"}


def read_tables(space: Space, relative: bool, tensors: Tensors) -> Tables:
    """Undo `table_tensors`, refusing tables that the kernels could not index safely."""
    model = first_tables(space, relative)
    tables = Tables._make([*(np.array(tensors[name]) for name in table_tensors(model)), relative])
    same_form = all(a.shape == b.shape and a.dtype == b.dtype for a, b in zip(tables[:-1], model[:-1], strict=True))
    if not (
        same_form and all(map(is_table, tables[:6])) and tables.first_rings[1] == 1 and tables.first_rings[-1] < 2**12
    ):
        raise AncinetError("the model's tables are not valid")
    if tables.cells.min() < 1 or np.any(tables.cells > np.array(space.spans)[:, None] * s.FINE // 2):
        raise AncinetError("the model's grids are not valid")
    return tables
