"""Score every method on the same estimates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.core.threads import spans, thread_count
from ancinet.csi import metrics
from ancinet.csi.link import Link
from ancinet.csi.precoders import SUBBANDS, precoders_of
from ancinet.prediction.predictor import DEPTHS, Predictor, check_ahead
from ancinet.sources.base import Source

WARM_UP = 8  # reports that are not scored, at most


class MethodScore(NamedTuple):
    method: str
    nmse_db: float
    sgcs: float  # of rank 1 precoders


def first_scored(steps: int, ahead: int) -> int:
    """The index of the first report that is scored. Those before it, up to a third of all, have too short a past."""
    if check_ahead(ahead) >= steps:
        raise AncinetError(f"scoring --ahead {ahead} needs more than {ahead} reports a user, and there are {steps}")
    return max(ahead, min(WARM_UP, steps // 3))


def compare(estimates: Source, channels: Source, ahead: int, on_progress: Callable[[float], None]) -> list[MethodScore]:
    """Predict from noisy `estimates`, and score against the clean `channels` that came `ahead` reports later."""
    errors: dict[str, list[np.ndarray]] = {method: [] for method in DEPTHS}
    similarities: dict[str, list[np.ndarray]] = {method: [] for method in DEPTHS}
    first = first_scored(channels.steps, ahead)
    for span in spans(channels.users, max(channels.chunk_users, thread_count())):
        on_progress(span.start / channels.users)
        noisy = estimates.read(span.start, span.stop)
        clean = channels.read(span.start, span.stop)
        truth = clean.holding(np.ascontiguousarray(clean.stored[:, first:]))
        is_live = truth.energies() > 0
        subbands = _subbands(truth.link)
        best = precoders_of(truth, subbands)
        for method in DEPTHS:
            predicted = Predictor(method).at_times(noisy, range(first - ahead, clean.steps - ahead), [ahead])
            errors[method].append(metrics.squared_errors(predicted, truth)[is_live])
            precoders = precoders_of(predicted.holding(predicted.stored, truth.link), subbands)
            similarities[method].append(metrics.similarities(precoders, best)[is_live])
    return [
        MethodScore(method, float(metrics.decibels(_mean(errors[method]))), _mean(similarities[method]))
        for method in DEPTHS
    ]


def _subbands(link: Link) -> int:
    return min(SUBBANDS, link.band.subcarriers)


def _mean(chunks: list[np.ndarray]) -> float:
    if not any(map(len, chunks)):
        raise AncinetError("there is nothing to score: every clean report is all zeros")
    return float(np.concatenate(chunks).mean())
