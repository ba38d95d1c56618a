"""One result format for every codec."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ancinet.csi.metrics import decibels

NOISY_INPUT, PERFECT = "noisy input", "perfect knowledge"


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
    rate: float | None = None  # bit/s/Hz, beamforming to one user
    sum_rate: float | None = None  # bit/s/Hz, zero-forcing to four
    handset_parameters: int | None = None
    handset_multiply_adds: int | None = None
    base_station_parameters: int | None = None
    base_station_multiply_adds: int | None = None


def _interval(values: np.ndarray) -> tuple[float, float, float]:
    mean = values.mean(dtype=np.float64)
    margin = 1.96 * values.std(ddof=1, dtype=np.float64) / np.sqrt(len(values)) if len(values) > 1 else 0.0
    return mean, max(mean - margin, values.min()), min(mean + margin, values.max())


def summarise(per_user: dict[str, np.ndarray]) -> dict[str, Any]:
    """The fields of a `Score` from one value for each user."""
    fields = {name: values.mean(dtype=np.float64) for name, values in per_user.items() if len(values)}
    if "nmse" in fields:
        names = "nmse_db", "nmse_low_db", "nmse_high_db", "nmse_p5_db", "nmse_p50_db", "nmse_p95_db"
        ratios = *_interval(per_user["nmse"]), *np.percentile(per_user["nmse"], [5, 50, 95])
        fields |= dict(zip(names, decibels(ratios), strict=True))
        del fields["nmse"]
    if "sgcs" in fields:
        fields["sgcs_low"], fields["sgcs_high"] = _interval(per_user["sgcs"])[1:]
    return {name: float(value) for name, value in fields.items()}
