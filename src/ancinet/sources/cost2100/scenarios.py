"""The parameter sets of the three scenarios. Units are metres, seconds and radians."""

from math import inf, log, log1p, radians, sqrt
from typing import Any, NamedTuple

import numpy as np

LogNormal = tuple[float, float]  # the median, and the standard deviation of the natural logarithm
PER_DB = log(10) / 10


def _from_moments(mean: float, deviation: float) -> LogNormal:
    variance = log1p((deviation / mean) ** 2)
    return mean**2 / sqrt(mean**2 + deviation**2), sqrt(variance)


class Environment(NamedTuple):
    """A scenario's statistics."""

    carrier: float
    base_station: tuple[float, float]
    user_range: float  # users are uniform in the square ±user_range
    cell_radius: float
    region_radius: float  # of a visibility region
    region_transition: float
    far_clusters: float
    far_clusters_vary: bool  # a Poisson number for each environment
    extra_regions: float  # mean visibility regions of a cluster beyond its first
    single_bounce: float
    scatterers: int
    local_clusters: int  # the first is around the user, and a second around the base station
    decay_rate: float
    decay_cutoff: float
    # Shadowing, then the spreads of delay, departure azimuth and elevation, arrival azimuth and elevation.
    spreads: tuple[LogNormal, ...]
    spread_correlation: float  # among the delay and the two azimuth spreads
    shadowing_correlation: float  # between each of those and shadowing
    link_delay: tuple[float, float]  # the minimum, and the mean of the exponential above it
    sight_cutoff: float = 0.0
    sight_radius: float = 0.0
    sight_factor_db: tuple[float, float] = (0.0, 0.0)
    bandwidth: float = 20e6

    def as_record(self) -> Any:
        """The same fields for a kernel. Numba would work out a tuple's type again at each call, holding the GIL."""
        fields = [(name, np.asarray(value).dtype, np.shape(value)) for name, value in self._asdict().items()]
        return np.array([tuple(self)], np.dtype(fields, align=True))[0]


INDOOR = Environment(
    carrier=5.3e9,
    base_station=(10.0, 10.0),
    user_range=10.0,
    cell_radius=30.0,
    region_radius=2.72,
    region_transition=1.0,
    far_clusters=3.8,
    far_clusters_vary=True,
    extra_regions=4.0,
    single_bounce=0.0,
    scatterers=3,
    local_clusters=2,
    decay_rate=16e6,
    decay_cutoff=inf,
    spreads=(
        (1.0, 0.0),
        _from_moments(3e-9, 0.6e-9),
        _from_moments(radians(3), radians(2)),
        _from_moments(radians(1.5), radians(1.5)),
        _from_moments(radians(4), radians(2)),
        _from_moments(radians(1), radians(1)),
    ),
    spread_correlation=0.0,
    shadowing_correlation=0.0,
    link_delay=(33.6e-9, 107e-9),
)

OUTDOOR = Environment(
    carrier=285e6,
    base_station=(0.0, 0.0),
    user_range=200.0,
    cell_radius=500.0,
    region_radius=32.8,
    region_transition=16.8,
    far_clusters=6.0,
    far_clusters_vary=False,
    extra_regions=0.0,
    single_bounce=0.1,
    scatterers=27,
    local_clusters=1,
    decay_rate=12.1e6 * PER_DB,
    decay_cutoff=2.4e-6,
    spreads=(
        (1.0, 2.05 * PER_DB),
        (139e-9, 3.66 * PER_DB),
        (0.255, 2.43 * PER_DB),
        (1.578, 0.0),
        (0.2575, 2.68 * PER_DB),
        (radians(1.578), 0.0),
    ),
    spread_correlation=0.9,
    shadowing_correlation=0.0,
    link_delay=(47.9e-9, 854e-9),
    sight_cutoff=350.0,
    sight_radius=343.0,
    sight_factor_db=(-4.7, 2.0),
)

OUTDOOR_NLOS = OUTDOOR._replace(
    region_radius=24.5,
    region_transition=12.2,
    single_bounce=0.2,
    scatterers=48,
    decay_rate=7.2e6 * PER_DB,
    decay_cutoff=4.2e-6,
    spreads=(
        (1.0, 2.27 * PER_DB),
        (317e-9, 2.5 * PER_DB),
        (0.3254, 2.02 * PER_DB),
        (1.578, 0.0),
        (0.3318, 2.03 * PER_DB),
        (radians(1.578), 0.0),
    ),
    shadowing_correlation=-0.1,
    link_delay=(52.4e-9, 1020e-9),
    sight_cutoff=0.0,
)

ENVIRONMENTS = {"indoor": INDOOR, "outdoor": OUTDOOR, "outdoor-nlos": OUTDOOR_NLOS}
