"""The usual predictors. Each weighs a user's past estimates with one filter, the same for all entries."""

from collections.abc import Sequence

import numpy as np
from scipy.special import j0

from ancinet.core.arrays import Channels
from ancinet.prediction.history import History, over_runs

MAX_ORDER = 8
LEAST_NOISE = 1e-6  # of the channel's power, so that the covariance of a clean channel has an inverse
GREATEST_SHIFTS = np.concatenate([[0], np.geomspace(0.002, 2, 96)])  # the Jakes spectra to try, in cycles a report


def hold(history: History, aheads: Sequence[int]) -> Channels:
    """The newest estimate, [ahead, rx, frequency, port]."""
    return np.stack([history.newest] * len(aheads))


def autoregression(history: History, aheads: Sequence[int]) -> Channels:
    """Run on the recurrence that fits the user's past best, forwards and backwards: [ahead, rx, frequency, port]."""
    steps = history.steps
    entries = history.newest.size
    order = min(MAX_ORDER, steps - 1, steps * entries // (entries + 4))  # at least four equations a tap
    if order == 0:
        return hold(history, aheads)
    covariance = over_runs(history.covariance, order + 1) + LEAST_NOISE * np.eye(order + 1)
    precision = np.linalg.inv(covariance)[-1]
    taps = -precision[:-1] / precision[-1]

    # Row t gives the estimate at time t from the known ones.
    weights = np.eye(steps + max(aheads), steps, dtype=complex)
    for time in range(steps, len(weights)):
        weights[time] = taps @ weights[time - order : time]
    # The noise in the newest estimate is its share of what the recurrence did not foresee.
    weights[steps - 1, -order - 1 :] -= min(history.noise.power, 1 / precision[-1].real) * precision
    return history.combined(weights[steps - 1 + np.array(aheads)])


def wiener(history: History, aheads: Sequence[int]) -> Channels:
    """The Wiener filter for the Jakes spectrum that predicts the past best: [ahead, rx, frequency, port]."""
    steps = history.steps
    noise = max(history.noise.power, LEAST_NOISE)
    signal = max(1 - noise, LEAST_NOISE)
    times = np.arange(steps)
    correlations = signal * j0(2 * np.pi * GREATEST_SHIFTS[:, None] * np.arange(steps + max(aheads)))
    covariances = correlations[:, abs(times[:, None] - times)] + noise * np.eye(steps)

    # Row t of the inverse of a Cholesky factor, scaled to end in 1, gives the error in predicting time t.
    whitening = np.linalg.inv(np.linalg.cholesky(covariances))
    errors = whitening / np.diagonal(whitening, axis1=1, axis2=2)[:, :, None]
    later = errors[:, steps // 2 :]
    best = np.argmin(np.sum(later @ history.covariance.real * later, axis=(1, 2)))

    lags = steps - 1 + np.array(aheads) - times[:, None]
    return history.combined(np.linalg.solve(covariances[best], correlations[best, lags]).T)
