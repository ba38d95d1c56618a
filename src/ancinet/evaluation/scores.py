"""One result format for every codec."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ancinet.csi.metrics import decibels

NOISY_INPUT = "noisy input"
PERFECT = "perfect knowledge"
HELD = "last estimate held"  # the noisy input, where it is used later than it was measured
PREDICTION = "prediction alone"
BY_TIME = "by_time"  # the one measure that is [user, time]
SERIES_FIELDS = "by_time", "by_time_low", "by_time_high"
TIME_FIELDS = "speed_kmh", "ahead", "age", "loss", "told", "warm_up", *SERIES_FIELDS

Series = tuple[float | None, ...]  # a value for each report in turn; None where no user has a channel


@dataclass(frozen=True)
class Score:
    """One model at one CNR and budget. What does not apply is None. Intervals are 95% intervals of the mean."""

    model: str
    cnr_db: float | None
    noise: str | None
    samples: int  # users
    zero_samples: int = 0  # left out
    bits: int | None = None  # written for each report; the mean, where lengths vary
    codeword_size: int | None = None  # floats, where no bits are written; the scale travels beside them
    nmse_db: float | None = None
    nmse_low_db: float | None = None
    nmse_high_db: float | None = None
    nmse_p5_db: float | None = None
    nmse_p50_db: float | None = None
    nmse_p95_db: float | None = None
    rho: float | None = None
    sgcs: float | None = None
    sgcs_low: float | None = None
    sgcs_high: float | None = None
    rate: float | None = None  # bit/s/Hz, beamforming one layer to one user
    sum_rate: float | None = None  # bit/s/Hz, zero-forcing to four
    handset_parameters: int | None = None
    handset_multiply_adds: int | None = None
    base_station_parameters: int | None = None
    base_station_multiply_adds: int | None = None
    rank: float | None = None  # the mean, where the handset chooses
    sgcs_layer_1: float | None = None  # over the users that have this layer
    sgcs_layer_2: float | None = None
    sgcs_layer_3: float | None = None
    sgcs_layer_4: float | None = None
    snr_db: float | None = None  # of the downlink
    throughput: float | None = None  # bit/s/Hz, all layers to one user
    throughput_low: float | None = None
    throughput_high: float | None = None
    users: int | None = None  # that are served together
    sum_throughput: float | None = None  # bit/s/Hz, all layers to all of them
    sum_throughput_low: float | None = None
    sum_throughput_high: float | None = None
    baseline: str | None = None  # the model that the gain is over, at the same budget
    baseline_bits: int | None = None  # what that wrote of the budget
    gain_percent: float | None = None  # in `sum_throughput`, paired group by group
    gain_low_percent: float | None = None
    gain_high_percent: float | None = None
    ratio: float | None = None  # a codeword's numbers over a sample's, for a model that has one
    speed_kmh: float | None = None
    ahead: int | None = None  # reports by which the handset predicts
    age: int | None = None  # reports from the time that a report stands for to its use
    loss: float | None = None  # the chance that a report is lost
    told: bool | None = None  # whether the handset hears of losses
    warm_up: int | None = None  # first reports that the means leave out
    by_time: Series | None = None  # `sgcs`, or else `nmse_db`, of each report from the first, warm-up included
    by_time_low: Series | None = None
    by_time_high: Series | None = None
    note: str | None = None  # what makes the table that it is in unfair

    @property
    def sgcs_by_layer(self) -> list[float]:
        """Of the layers that were sent, the strongest first."""
        layers = self.sgcs_layer_1, self.sgcs_layer_2, self.sgcs_layer_3, self.sgcs_layer_4
        return [sgcs for sgcs in layers if sgcs is not None]


def _margin(values: np.ndarray) -> float:
    """Half the 95% interval of the mean."""
    return 1.96 * values.std(ddof=1, dtype=np.float64) / np.sqrt(len(values)) if len(values) > 1 else 0.0


def _interval(values: np.ndarray) -> tuple[float, float, float]:
    mean = values.mean(dtype=np.float64)
    margin = _margin(values)
    return mean, max(mean - margin, values.min()), min(mean + margin, values.max())


def summarise(per_user: dict[str, np.ndarray]) -> dict[str, Any]:
    """The fields of a `Score` from one value for each user, or group of users. A NaN is one that has none."""
    per_user = {name: values[~np.isnan(values)] for name, values in per_user.items()}
    fields = {name: values.mean(dtype=np.float64) for name, values in per_user.items() if len(values)}
    if "nmse" in fields:
        names = "nmse_db", "nmse_low_db", "nmse_high_db", "nmse_p5_db", "nmse_p50_db", "nmse_p95_db"
        ratios = *_interval(per_user["nmse"]), *np.percentile(per_user["nmse"], [5, 50, 95])
        fields |= dict(zip(names, decibels(ratios), strict=True))
        del fields["nmse"]
    for name in fields.keys() & {"sgcs", "throughput", "sum_throughput"}:
        fields[f"{name}_low"], fields[f"{name}_high"] = _interval(per_user[name])[1:]
    return {name: float(value) for name, value in fields.items()}


def summarise_by_time(values: np.ndarray, in_decibels: bool) -> dict[str, Series]:
    """The fields of a `Score` from `values` [user, time]. A NaN is a report that has none."""
    intervals: list[Series] = []
    for at_one_time in values.T:
        live = at_one_time[~np.isnan(at_one_time)]
        if len(live):
            interval = decibels(_interval(live)) if in_decibels else _interval(live)
            intervals.append(tuple(map(float, interval)))
        else:
            intervals.append((None, None, None))
    return dict(zip(SERIES_FIELDS, zip(*intervals, strict=True), strict=True))


def paired_gain(ours: np.ndarray, theirs: np.ndarray) -> dict[str, float]:
    """The fields of a `Score` for how far the mean of `ours` is above that of `theirs`, on the same groups."""
    reference = theirs.mean(dtype=np.float64)
    ratio = ours.mean(dtype=np.float64) / reference
    # To first order the ratio errs as the mean of these residuals does, in which the groups' own spread cancels.
    margin = float(100 * _margin((ours - ratio * theirs) / reference))
    gain = float(100 * (ratio - 1))
    return {"gain_percent": gain, "gain_low_percent": gain - margin, "gain_high_percent": gain + margin}
