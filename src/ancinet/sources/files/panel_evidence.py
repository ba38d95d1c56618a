"""Which array, and which order of ports, the data speaks for.

A plane wave turns by the same phase between any two antennas that lie the same way apart. So with the right geometry,
the ports' covariance depends on little but that offset: it is block Toeplitz. The misfit is what is left over.
"""

from itertools import permutations

import numpy as np

from ancinet.csi.link import Panel
from ancinet.sources.files.layout import PANEL_AXES
from ancinet.sources.files.orders import panel_sizes, port_positions

COVARIANCE_ENTRIES = 2**18  # of all samples together
MOST_PORTS = 512
FEWEST_SAMPLES = 4
FEWEST_FOR_A_TIE = 16  # a few users may fit two geometries alike by chance

CLEARLY_LESS = 0.8  # of the misfit
NEARLY_EQUAL = 1.15
SMALLEST_MISFIT = 0.02
STANDARD_ERRORS = 5

OUR_ORDER = ",".join(PANEL_AXES)
# Where several fit alike, the tools' own come first: DeepMIMO's, then QuaDRiGa's.
COMMON_ORDERS = ("polarisation,row,column", "column,row,polarisation")
ORDERS = tuple(dict.fromkeys([*COMMON_ORDERS, *map(",".join, permutations(PANEL_AXES))]))


def covariances(samples: np.ndarray) -> np.ndarray:
    """Of some of [sample, frequency, port], as [sample, port × port] of unit norm, less the ports' own powers."""
    ports = samples.shape[-1]
    count = min(len(samples), max(FEWEST_SAMPLES, COVARIANCE_ENTRIES // ports**2))
    samples = samples[np.linspace(0, len(samples) - 1, count).astype(int)]
    matrices = samples.swapaxes(1, 2) @ samples.conj()
    matrices[:, np.arange(ports), np.arange(ports)] = 0  # noise lies there, and fits every geometry
    flat = matrices.reshape(count, -1)
    norms = np.linalg.norm(flat, axis=1, keepdims=True)
    return flat / np.where(norms > 0, norms, 1)


def misfits(covariance: np.ndarray, panel: Panel, order: str = OUR_ORDER) -> np.ndarray:
    """For each sample: 0 if it is plane waves on this panel with its ports in this order, and about 1 for noise."""
    ours = np.argsort(port_positions(panel, order))
    polarisation, column, row = np.unravel_index(ours, tuple(panel_sizes(panel).values()))
    column_offset = column[:, None] - column
    row_offset = row[:, None] - row
    polarisations = 2 * polarisation[:, None] + polarisation
    labels = ((column_offset * 2 * panel.rows + row_offset) * 4 + polarisations).ravel()
    by_label = np.argsort(labels)
    _, starts, counts = np.unique(labels[by_label], return_index=True, return_counts=True)
    sums = np.add.reduceat(covariance[:, by_label], starts, axis=1)
    explained = (np.square(np.abs(sums)) / counts).sum(axis=1)
    # A geometry with more distinct offsets explains more of anything.
    share_left_by_chance = 1 - (len(counts) - panel.polarisations) / (panel.ports**2 - panel.ports)
    return (1 - explained) / max(share_left_by_chance, 1e-3)


def _is_clearly_less(other: np.ndarray, assumed: np.ndarray) -> bool:
    if len(assumed) < FEWEST_SAMPLES or assumed.mean() < SMALLEST_MISFIT:
        return False
    gains = assumed - other
    is_steady = gains.mean() > STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(is_steady and other.mean() < CLEARLY_LESS * assumed.mean())


def _clearly_better(candidates: dict[str, np.ndarray], assumed: np.ndarray) -> str | None:
    """The first of the candidates that fit best, if it fits clearly better than what was assumed."""
    least = min(each.mean() for each in candidates.values())
    for name, misfit in candidates.items():
        if misfit.mean() <= NEARLY_EQUAL * least + SMALLEST_MISFIT and _is_clearly_less(misfit, assumed):
            return name
    return None


def better_order(samples: np.ndarray, panel: Panel) -> str | None:
    """The value of `--port-order` that [sample, frequency, port] clearly has on `panel`, if that is not ours."""
    long_axes = [name for name, size in panel_sizes(panel).items() if size > 1]
    if len(long_axes) < 2 or not 8 <= panel.ports <= MOST_PORTS:
        return None
    covariance = covariances(samples)
    orders = dict.fromkeys(",".join(name for name in order.split(",") if name in long_axes) for order in ORDERS)
    return _clearly_better({order: misfits(covariance, panel, order) for order in orders}, misfits(covariance, panel))


def better_panel(samples: np.ndarray, usual: Panel) -> str | None:
    """The options for the dual-polarised panel that [sample, frequency, port] clearly comes from, if not `usual`."""
    covariance = covariances(samples)
    assumed = misfits(covariance, usual)
    pairs = usual.ports // 2
    panels = [Panel(pairs // rows, rows, 2) for rows in range(2, pairs) if pairs % rows == 0]
    candidates = {f"--array {panel}": misfits(covariance, panel) for panel in panels}
    for order in COMMON_ORDERS:
        for panel in panels:
            candidates[f"--array {panel} --port-order {order}"] = misfits(covariance, panel, order)
    if better := _clearly_better(candidates, assumed):
        return better
    # One row of antennas fits every panel that it can be folded into, so it shows by fitting no worse than any.
    one_row = Panel(pairs, 1, 2)
    as_one_row = misfits(covariance, one_row)
    fits_as_well = as_one_row.mean() <= NEARLY_EQUAL * min(each.mean() for each in candidates.values()) + 1e-3
    has_structure = _is_clearly_less(as_one_row, misfits(covariance, Panel(usual.ports)))
    if len(covariance) >= FEWEST_FOR_A_TIE and fits_as_well and has_structure and not _is_one_line(samples):
        return f"--array {one_row}"
    return None


def _is_one_line(samples: np.ndarray) -> bool:
    """Whether the phase turns between the two middle ports as between any others. Polarisations would meet there."""
    turns = np.sum(samples[..., 1:] * samples[..., :-1].conj(), axis=1)
    usual_turn = turns.mean(axis=1)
    middle_turn = turns[:, turns.shape[1] // 2]
    return bool(np.vdot(usual_turn, middle_turn).real > 0.4 * np.vdot(usual_turn, usual_turn).real)
