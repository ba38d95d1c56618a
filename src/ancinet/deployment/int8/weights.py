"""Choose a layer's int8 weights.

They are fitted by least squares, to give the float network's outputs from the rounded network's inputs. Each weight's
rounding error is then passed on to those not yet rounded, as in GPTQ (Frantar et al., 2023).
"""

from typing import NamedTuple

import numpy as np

from ancinet.deployment.int8.layers import Layer

LIMIT = 127
# Without VNNI, x86 adds each two neighbouring products in 16 bits, and 255 × 128 is as much as those hold.
PAIR_LIMIT = 128
POSITIONS = 16_000  # that a layer is fitted on
DAMPING = 1e-4  # towards the float weights, as a share of the taps' mean power
# More damping, as a share of each tap's own power, where there are as many taps as positions.
FIT_PRIOR = 3.0
ROUNDING_PRIOR = 0.3


class Weights(NamedTuple):
    levels: np.ndarray  # in the shape of the layer's weight: whole numbers, or means of them over copies
    steps: np.ndarray  # [output]: what one level is worth
    bias: np.ndarray  # [output]

    def values(self) -> np.ndarray:
        """The float32 weight that the levels stand for."""
        return (self.levels.T * self.steps).T.astype(np.float32, order="C")

    def copies(self, count: int) -> np.ndarray:
        """int8 [copy × output, ...]: levels that are rounded up in some copies, and down in the others."""
        return np.concatenate([np.floor(self.levels + (copy + 0.5) / count) for copy in range(count)]).astype(np.int8)


def fit_weights(
    layer: Layer,
    inputs: np.ndarray,
    input_units: np.ndarray,
    wanted: np.ndarray,
    copies: int,
    generator: np.random.Generator,
) -> Weights:
    """Those that take `inputs`, which are in `input_units` [channel], closest to the outputs `wanted`."""
    outputs = layer.by_channel(wanted)
    positions, shares = _draw_positions(outputs, generator)
    groups = zip(
        layer.matrices(input_units),
        layer.taps(inputs, positions),
        np.split(outputs[positions], layer.groups, axis=1),
        strict=True,
    )
    levels, steps, biases = zip(*(_fit_matrix(*group, shares, copies) for group in groups), strict=True)
    return Weights(layer.as_weight(np.stack(levels)), np.concatenate(steps), np.concatenate(biases))


def _draw_positions(outputs: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of [position, channel], with all the rare peaks among them, and the share that each stands for."""
    power = np.square(outputs - outputs.mean(axis=0)).sum(axis=1, dtype=np.float64) + 1e-30
    chances = np.minimum(1, POSITIONS / len(power) * (1 + power / power.mean()) / 2)
    positions = np.flatnonzero(generator.random(len(power)) < chances)
    shares = 1 / chances[positions]
    return positions, (shares / shares.sum()).astype(np.float32)


def _fit_matrix(matrix: np.ndarray, taps: np.ndarray, outputs: np.ndarray, shares: np.ndarray, copies: int) -> Weights:
    """Move `matrix` [output, tap] to take [position, tap] to [position, output], with a free bias, and round it."""
    mean_tap = shares @ taps
    mean_output = shares @ outputs
    roots = np.sqrt(shares)[:, None]
    taps = (taps - mean_tap) * roots
    errors = (outputs - mean_output) * roots - taps @ matrix.T.astype(np.float32)

    gram = (taps.T @ taps).astype(np.float64)
    power = gram.diagonal().copy()
    gram += np.eye(len(gram)) * (DAMPING * power.mean() + 1e-12)
    scarcity = len(gram) / len(taps)
    fitted = matrix + np.linalg.solve(gram + np.diag(FIT_PRIOR * scarcity * power), taps.T @ errors).T

    steps = _steps(fitted)
    damped = gram + np.diag(ROUNDING_PRIOR * min(scarcity, 1) ** 2 * power)
    levels = _round_in_turn(fitted / steps[:, None], damped, copies)
    return Weights(levels, steps, mean_output - steps * (levels @ mean_tap))


def _steps(matrix: np.ndarray) -> np.ndarray:
    """For each output of [output, tap], the finest step that keeps to both limits."""
    pair_sums = np.add.reduceat(matrix, np.arange(0, matrix.shape[1], 2), axis=1)
    largest = np.maximum(np.abs(matrix).max(axis=1), np.abs(pair_sums).max(axis=1))
    return np.maximum(largest, 1e-6 * largest.max() + 1e-20) / LIMIT


def _round_in_turn(matrix: np.ndarray, gram: np.ndarray, copies: int) -> np.ndarray:
    """Round [output, tap] to multiples of 1 / `copies`, strongest tap first. The later ones make up for its error."""
    order = np.argsort(-gram.diagonal(), kind="stable")
    spread = np.linalg.cholesky(np.linalg.inv(gram[np.ix_(order, order)]))
    outputs, taps = matrix.shape
    errors = np.zeros((taps, outputs))  # by turn
    levels = np.zeros((taps + 1, outputs))  # by tap, with a neighbour for an odd last one
    for turn, tap in enumerate(order):
        wanted = matrix[:, tap] - spread[turn, :turn] @ errors[:turn]
        neighbour = levels[tap ^ 1]
        level = np.clip(np.round(wanted * copies) / copies, -LIMIT, LIMIT)
        levels[tap] = np.clip(level, -PAIR_LIMIT - np.floor(neighbour), PAIR_LIMIT - np.ceil(neighbour))
        errors[turn] = (wanted - levels[tap]) / spread[turn, turn]
    return levels[:taps].T
