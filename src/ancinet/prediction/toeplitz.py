"""Solve many small Hermitian Toeplitz systems side by side.

Every array ends in [part, lane]: the real and the imaginary parts of `LANES` independent systems, so that each step of
the algebra is one loop of vector instructions.
"""

import numpy as np

from ancinet.core.jit import allocating, inner, kernel

LANES = 64
PLUS = np.float32(1)
MINUS = np.float32(-1)


@inner
def _add_product(total: np.ndarray, first: np.ndarray, second: np.ndarray, sign: np.float32) -> None:
    """total += first × second, or with a `sign` of `MINUS`, first × conj(second)."""
    for lane in range(total.shape[1]):
        second_imaginary = sign * second[1, lane]
        real = first[0, lane] * second[0, lane] - first[1, lane] * second_imaginary
        imaginary = first[0, lane] * second_imaginary + first[1, lane] * second[0, lane]
        total[0, lane] += real
        total[1, lane] += imaginary


@inner
def _add_products(total: np.ndarray, first: np.ndarray, second: np.ndarray, sign: np.float32) -> None:
    """As `_add_product`, summed over the first axis of both. Four terms a pass spare most of the loads and stores."""
    whole = len(first) - len(first) % 4
    for start in range(0, whole, 4):
        some = first[start : start + 4]
        others = second[start : start + 4]
        for lane in range(total.shape[1]):
            real_real = np.float32(0)
            real_imaginary = np.float32(0)
            imaginary_real = np.float32(0)
            imaginary_imaginary = np.float32(0)
            for term in range(4):
                real_real += some[term, 0, lane] * others[term, 0, lane]
                real_imaginary += some[term, 0, lane] * others[term, 1, lane]
                imaginary_real += some[term, 1, lane] * others[term, 0, lane]
                imaginary_imaginary += some[term, 1, lane] * others[term, 1, lane]
            total[0, lane] += real_real - sign * imaginary_imaginary
            total[1, lane] += imaginary_real + sign * real_imaginary
    for term in range(whole, len(first)):
        _add_product(total, first[term], second[term], sign)


@inner
def _scale(result: np.ndarray, values: np.ndarray, factors: np.ndarray, sign: np.float32) -> None:
    """result = values × sign × factors, which are real."""
    for part in range(2):
        for lane in range(len(factors)):
            result[part, lane] = sign * values[part, lane] * factors[lane]


@inner
def _copy(result: np.ndarray, values: np.ndarray) -> None:
    for part in range(2):
        for lane in range(values.shape[1]):
            result[part, lane] = values[part, lane]


@allocating
def _levinson(lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The taps of the prediction-error filter, and one over the power of its error."""
    size, _, lanes = lags.shape
    taps = np.zeros((size, 2, lanes), np.float32)
    before = np.zeros((size, 2, lanes), np.float32)
    reflection = np.zeros((2, lanes), np.float32)
    precision = np.zeros(lanes, np.float32)
    for lane in range(lanes):
        taps[0, 0, lane] = PLUS
        precision[lane] = PLUS / lags[0, 0, lane]
    for order in range(1, size):
        reflection[:] = 0
        for tap in range(order):
            _add_product(reflection, taps[tap], lags[order - tap], PLUS)
            _copy(before[tap], taps[tap])
        _scale(reflection, reflection, precision, MINUS)
        for tap in range(order):
            _add_product(taps[order - tap], reflection, before[tap], MINUS)
        for lane in range(lanes):
            precision[lane] /= PLUS - reflection[0, lane] ** 2 - reflection[1, lane] ** 2
    return taps, precision


@allocating
def _solve_block(lags: np.ndarray, sides: np.ndarray, solutions: np.ndarray, inverse_sums: np.ndarray) -> None:
    """By Trench's recurrence, each row of the inverse is the row above it, moved one place on, plus two products."""
    size, _, lanes = lags.shape
    taps, precision = _levinson(lags)
    rows = np.zeros((2 * size, 2, lanes), np.float32)
    factor = np.zeros((2, lanes), np.float32)
    for index in range(size):
        row = rows[size - index : 2 * size - index]
        _scale(factor, taps[index], precision, PLUS)
        for column in range(size):
            _add_product(row[column], factor, taps[column], MINUS)
        if index > 0:
            _scale(factor, taps[size - index], precision, MINUS)
            for column in range(1, size):
                _add_product(row[column], taps[size - column], factor, MINUS)
        for look in range(len(sides)):
            _add_products(solutions[look, index], row, sides[look], PLUS)
        for column in range(index + 1):
            for part in range(2):
                for lane in range(lanes):
                    inverse_sums[index - column, part, lane] += row[column, part, lane]


@kernel
def solve(lags: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve R x = y, where `lags` [block, lag, part, lane] is the first column of R.

    `sides` holds y, [block, look, time, part, lane]. Returns x in that shape, and the sums along the diagonals of the
    inverse of R in the shape of `lags`.
    """
    solutions = np.zeros_like(sides)
    inverse_sums = np.zeros_like(lags)
    for block in range(len(lags)):
        _solve_block(lags[block], sides[block], solutions[block], inverse_sums[block])
    return solutions, inverse_sums


@kernel
def autocorrelations(series: np.ndarray) -> np.ndarray:
    """Σ x(t + lag) conj(x(t)) over time and looks: [block, lag, part, lane], of [block, look, time, part, lane]."""
    blocks, looks, size, _, lanes = series.shape
    sums = np.zeros((blocks, size, 2, lanes), np.float32)
    for block in range(blocks):
        for look in range(looks):
            one = series[block, look]
            for lag in range(size):
                _add_products(sums[block, lag], one[lag:], one[: size - lag], MINUS)
    return sums


@kernel
def put_in_lanes(looks: np.ndarray, chosen: np.ndarray, factors: np.ndarray, time: int, series: np.ndarray) -> None:
    """Write the `chosen` cells of `looks` [cell, look], times their `factors`, at one `time` of `series`."""
    lanes = series.shape[4]
    for block in range(len(series)):
        for lane in range(lanes):
            place = block * lanes + lane
            for look in range(looks.shape[1]):
                value = looks[chosen[place], look]
                series[block, look, time, 0, lane] = value.real * factors[place]
                series[block, look, time, 1, lane] = value.imag * factors[place]


@kernel
def inner_products(weights: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Σ w(t) x(t): [block, look, part, lane], of `weights` [block, time, part, lane] and `series` as above."""
    blocks, looks, _, _, lanes = series.shape
    sums = np.zeros((blocks, looks, 2, lanes), np.float32)
    for block in range(blocks):
        for look in range(looks):
            _add_products(sums[block, look], weights[block], series[block, look], PLUS)
    return sums
