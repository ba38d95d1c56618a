"""Measure what was recovered of some users, against their clean channels at the time when it is used."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ancinet.csi import metrics
from ancinet.csi.data import Csi
from ancinet.csi.tasks import Measures, PrecoderTask, Task, per_user
from ancinet.csi.throughput import Downlink
from ancinet.evaluation.scores import BY_TIME
from ancinet.evaluation.timing import Timing, lag
from ancinet.sources.files import csinet

GROUP_MEASURES = "sum_rate", "sum_throughput"  # the others have a value for each user

BySnr = dict[float | None, Measures]


@dataclass(frozen=True)
class Service:
    """How the downlink is used: at each of `snrs_db`, to one user and to `users` together."""

    snrs_db: tuple[float, ...]
    users: int
    baseline: str | None = None  # the label of the model that gains are measured over


class Verdict(NamedTuple):
    age: int | None
    snr_db: float | None
    measures: Measures


class Judge:
    """Measures on `task` against `clean`. With a `service`, they include throughput.

    `snr_db` is what the rank is chosen for, if it is. `full_band` is the same users of the CsiNet `HF_all`.
    """

    def __init__(
        self,
        task: Task,
        clean: Csi,
        timing: Timing,
        service: Service | None,
        snr_db: float | None,
        full_band: np.ndarray | None,
    ) -> None:
        self.task = task
        self.clean = clean
        self.timing = timing
        self.service = service
        self.snr_db = snr_db
        self.full_band = full_band
        self._scorers: dict[int, Callable[[Csi], BySnr]] = {}  # by lag

    def verdicts(self, recovered: Csi, ahead: int | None) -> Iterator[Verdict]:
        """At each age and SNR, for `recovered` whose time t stands for t + `ahead`."""
        target = self.task.target(recovered)
        for age in self.timing.ages:
            delay = lag(ahead, age)
            used = _between(target, 0, target.steps - delay)
            over_time = {BY_TIME: self._by_time(used, delay)} if self.clean.steps > 1 else {}
            for snr_db, measures in self._measure(used, delay).items():
                yield Verdict(age, snr_db, measures | over_time)

    def perfect(self, ahead: int | None) -> Iterator[Verdict]:
        """`verdicts`, for a base station that knows the channel at the time of use."""
        target = self.task.target(self.clean)
        for age in self.timing.ages:
            delay = lag(ahead, age)
            for snr_db, measures in self._measure(_between(target, delay), delay).items():
                yield Verdict(age, snr_db, measures)

    def _measure(self, used: Csi, delay: int) -> BySnr:
        warm_up = self.timing.warm_up
        if delay not in self._scorers:
            self._scorers[delay] = self._scorer(_between(self.clean, warm_up + delay))
        return self._scorers[delay](_between(used, warm_up))

    def _scorer(self, clean: Csi) -> Callable[[Csi], BySnr]:
        score = self.task.scorer(clean)
        is_blocked = clean.energies().sum(axis=1) == 0
        # The function must not hold `self`, which holds it: that cycle would keep every chunk in memory.
        service = self.service
        full_band = self.full_band
        rank_snr_db = self.snr_db
        downlink = Downlink(clean, self.task.target(clean[:1]).link.band.subcarriers) if service else None

        def by_snr(recovered: Csi) -> BySnr:
            measures = score(recovered)
            if full_band is not None:
                measures["rho"] = metrics.cosines(csinet.full_band(recovered.plain), full_band).mean(axis=1)
            if service is None or downlink is None:
                return {rank_snr_db: _without(measures, is_blocked)}
            results: BySnr = {}
            for snr_db in service.snrs_db:
                throughputs = {
                    "throughput": per_user(downlink.single_user(recovered, snr_db), clean),
                    "sum_throughput": downlink.multi_user(recovered, snr_db, service.users),
                }
                results[snr_db] = _without(measures | throughputs, is_blocked)
            return results

        return by_snr

    @cached_property
    def _truth(self) -> Csi:
        return self.task.truth(self.clean) if isinstance(self.task, PrecoderTask) else self.clean

    def _by_time(self, used: Csi, delay: int) -> np.ndarray:
        """Each report's SGCS or NMSE, [user, time]. It is NaN where the clean channel is all zeros."""
        truth = _between(self._truth, delay)
        if isinstance(self.task, PrecoderTask):
            values = metrics.similarities(used, self.task.layers_scored(used, truth))
        else:
            values = self.task.errors(used, truth)
        return np.where(truth.energies() > 0, values, np.nan)


def _between(csi: Csi, start: int, stop: int | None = None) -> Csi:
    """Every user's reports from time `start` to before `stop`."""
    kept = csi.stored[:, start:stop]
    return csi if kept.shape[1] == csi.steps else csi.holding(np.ascontiguousarray(kept))


def _without(measures: Measures, is_blocked: np.ndarray) -> Measures:
    """`measures`, with NaN for the users who have no channel at any time that is scored."""
    if not is_blocked.any():
        return measures
    return {
        name: values if name in GROUP_MEASURES else np.where(is_blocked, np.nan, values)
        for name, values in measures.items()
    }
