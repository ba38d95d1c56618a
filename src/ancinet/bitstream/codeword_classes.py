"""Sort codewords into classes, each a Gaussian with its own principal axes."""

from typing import NamedTuple

import numpy as np

MAX_CLASSES = 32
MAX_AXES_VALUES = 2**19  # bounds what the classes add to a model file: 1 MB
MAX_ROTATED = 2048  # longer codewords are coded on their own axes


class Gaussians(NamedTuple):
    """A zero-mean Gaussian for each class."""

    axes: np.ndarray  # [class, size, axis]
    variances: np.ndarray  # [class, axis]


def rotate(values: np.ndarray, classes: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Each row of `values` [row, size] on the `axes` [class, size, axis] of its class. With no axes, it stays."""
    if not len(axes):
        return values
    rotated = np.empty_like(values)
    for index in set(classes.tolist()):
        is_member = classes == index
        rotated[is_member] = values[is_member] @ axes[index]
    return rotated


def _distances(values: np.ndarray, gaussians: Gaussians) -> np.ndarray:
    """−2 ln of each row's likelihood under each class's Gaussian, up to a constant: [class, row]."""
    precisions = (1 / gaussians.variances).astype(np.float32)
    distances = [np.square(values @ axes) @ weights for axes, weights in zip(gaussians.axes, precisions, strict=True)]
    return np.array(distances) + np.log(gaussians.variances).sum(axis=1, keepdims=True)


def classify(values: np.ndarray, gaussians: Gaussians) -> np.ndarray:
    """The likeliest class of each row of `values` [row, size]."""
    if len(gaussians.variances) == 1:
        return np.zeros(len(values), np.int64)
    return _distances(values, gaussians).argmin(axis=0)


def _gaussians(members: list[np.ndarray], overall: np.ndarray) -> Gaussians:
    """A Gaussian for each class's `members`. Imagined samples of the whole keep a small one from claiming too much."""
    imagined = len(overall) / 4
    covariances = np.array([(rows.T @ rows + overall * imagined) / (len(rows) + imagined) for rows in members])
    variances, axes = np.linalg.eigh(covariances)
    return Gaussians(axes, np.maximum(variances, 1e-7 * variances.max() + 1e-30))


def _cluster(values: np.ndarray, class_count: int, overall: np.ndarray, rng: np.random.Generator) -> Gaussians:
    """Alternate fitting each class's Gaussian with moving each row to its likeliest class."""
    # Sparse channels that point the same way have codewords that are nearly parallel or opposite.
    seeds = values[rng.choice(len(values), class_count, replace=False)]
    directions = seeds / (np.linalg.norm(seeds, axis=1, keepdims=True) + 1e-30)
    classes = np.abs(values @ directions.T).argmax(axis=1)
    for _ in range(7):
        gaussians = _gaussians([values[classes == index] for index in range(class_count)], overall)
        classes = classify(values, gaussians)
    return gaussians


def fit_classes(values: np.ndarray, rng: np.random.Generator) -> Gaussians:
    """As many classes as pay, for `values` [row, size] whose mean is zero."""
    count, size = values.shape
    if size > MAX_ROTATED:
        return Gaussians(np.empty((0, size, size)), np.square(values).mean(axis=0, keepdims=True))
    class_count = int(np.clip(min(MAX_AXES_VALUES // size**2, count // (8 * size)), 1, MAX_CLASSES))
    overall = values.T @ values / count
    overall += np.diag(overall.diagonal()) * max(size / count - 0.25, 0) / 10  # too few samples leave it singular
    if class_count == 1:
        return _gaussians([values], overall)
    held_out, rest = np.split(values, [count // 8])
    several = _cluster(rest, class_count, overall, rng)
    single = _gaussians([rest], overall)
    # Classes must pay for their index. Where fading makes the codewords Gaussian, they do not.
    nats_saved = (_distances(held_out, single)[0] - _distances(held_out, several).min(axis=0)).mean() / 2
    if nats_saved < np.log(class_count):
        return _gaussians([values], overall)
    classes = classify(values, several)
    return _gaussians([values[classes == index] for index in range(class_count)], overall)
