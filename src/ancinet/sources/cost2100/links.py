"""Draw a link's paths. Points in the plane z = 0 are complex numbers."""

import cmath
import math

import numpy as np

from ancinet.core.jit import inner, kernel
from ancinet.sources.cost2100.scenarios import Environment

LIGHT_SPEED = 3e8
MAX_REGIONS = 128  # in sight of one user; the mean is under 25 in every scenario
AZIMUTH, DELAY, REAL, IMAGINARY = range(4)


def spread_mixing(environment: Environment) -> np.ndarray:
    """The matrix that gives six independent normals the correlations of a cluster's spreads."""
    correlation = np.zeros((6, 6))
    linked = [1, 2, 4]
    correlation[np.ix_(linked, linked)] = environment.spread_correlation
    correlation[0, linked] = correlation[linked, 0] = environment.shadowing_correlation
    np.fill_diagonal(correlation, 1.0)
    return np.linalg.cholesky(correlation)


@inner
def _poisson(rng: np.random.Generator, mean: float) -> int:
    count, product, limit = 0, rng.random(), math.exp(-mean)
    while product > limit:
        count, product = count + 1, product * rng.random()
    return count


@inner
def _in_disc(rng: np.random.Generator, radius: float) -> complex:
    return cmath.rect(radius * math.sqrt(rng.random()), 2 * math.pi * rng.random())


@inner
def _draw_spreads(rng: np.random.Generator, env: Environment, mixing: np.ndarray, spreads: np.ndarray) -> None:
    for index in range(6):
        spreads[index] = rng.standard_normal()
    for index in range(5, -1, -1):  # in place, since the mixing is lower triangular
        normal = 0.0
        for other in range(index + 1):
            normal += mixing[index, other] * spreads[other]
        median, deviation = env.spreads[index]
        spreads[index] = median * math.exp(deviation * normal)


@inner
def _visible_clusters(
    rng: np.random.Generator, env: Environment, user: complex, anchors: np.ndarray, table: np.ndarray
) -> int:
    """Find the active far clusters; fill their anchors, and `table` with amplitude, size and regions seen."""
    amplitudes, sizes, seen = table[0], table[1], table[2]
    core = env.region_radius - env.region_transition
    sharpness = 2 * math.sqrt(2 * env.carrier / (LIGHT_SPEED * env.region_transition))
    log_miss = math.log1p(-((env.region_radius / env.cell_radius) ** 2))
    count = 0
    while count == 0:
        far_clusters = max(1, _poisson(rng, env.far_clusters)) if env.far_clusters_vary else env.far_clusters
        regions = round(far_clusters * (env.cell_radius / core) ** 2)
        position = 0.0
        for regions_seen in range(MAX_REGIONS):
            # Geometric gaps between the regions in sight make their number binomial.
            position += math.floor(math.log1p(-rng.random()) / log_miss) + 1
            if position > regions:
                break
            offset = _in_disc(rng, env.region_radius)
            cluster, pick = 0, rng.random() * (regions - regions_seen)
            while cluster < count and pick >= sizes[cluster] - seen[cluster]:
                pick -= sizes[cluster] - seen[cluster]
                cluster += 1
            if cluster == count:
                extra = env.extra_regions
                sizes[cluster] = 1 + _poisson(rng, extra) + (rng.random() < extra / (1 + extra))
                amplitudes[cluster] = seen[cluster] = 0
                count += 1
            seen[cluster] += 1
            if rng.random() * seen[cluster] < 1:
                anchors[cluster] = user + offset
            amplitude = 0.5 - math.atan(sharpness * (abs(offset) - core)) / math.pi
            amplitudes[cluster] = max(amplitudes[cluster], amplitude)
    for cluster in range(count):
        if rng.random() * sizes[cluster] >= seen[cluster]:
            anchors[cluster] = user
            while abs(anchors[cluster] - user) < env.region_radius:
                anchors[cluster] = _in_disc(rng, env.cell_radius)
    return count


# One side of a cluster: its centre as seen from its end of the link, its depth axis, and three radii.
Side = tuple[complex, complex, float, float, float]


@inner
def _place(side: Side, depth: float, width: float, height: float) -> tuple[complex, float]:
    centre, axis, depth_radius, width_radius, height_radius = side
    point = centre + axis * complex(depth * depth_radius, width * width_radius)
    return point, math.sqrt(point.real**2 + point.imag**2 + (height * height_radius) ** 2)


@inner
def _scatter(
    rng: np.random.Generator, departure: Side, arrival: Side, link_delay: float, power: float, paths: np.ndarray
) -> None:
    """Fill `paths` with the scatterers of one cluster."""
    total = 0.0
    for path in paths:
        depth, width, height = rng.standard_normal() / 3, rng.standard_normal() / 3, rng.standard_normal() / 3
        scatterer, outward = _place(departure, depth, width, height)
        inward = _place(arrival, depth, width, height)[1]
        path[AZIMUTH] = math.atan2(scatterer.imag, scatterer.real)
        path[DELAY] = (outward + inward) / LIGHT_SPEED + link_delay
        path[REAL], path[IMAGINARY] = rng.standard_normal(), rng.standard_normal()
        total += path[REAL] ** 2 + path[IMAGINARY] ** 2
    scale = math.sqrt(power / total)
    for path in paths:
        path[REAL] *= scale
        path[IMAGINARY] *= scale


@inner
def _far_cluster(
    rng: np.random.Generator,
    env: Environment,
    user: complex,
    anchor: complex,
    amplitude: float,
    spreads: np.ndarray,
    paths: np.ndarray,
) -> None:
    station = complex(env.base_station[0], env.base_station[1])
    bearing = cmath.phase(anchor - station) + math.radians(43)
    depth = spreads[1] * LIGHT_SPEED / 2
    distance = env.cell_radius * rng.random()
    heading = cmath.rect(1.0, bearing + math.radians(39) * rng.standard_normal())
    width, height = distance * math.tan(spreads[2] / 2), distance * math.tan(spreads[3] / 2)
    departure = (distance * heading, -heading, depth, width, height)
    if rng.random() < env.single_bounce:
        arrival = (station + distance * heading - user, -heading, depth, width, height)
        link_delay = 0.0
    else:
        twin_distance = width / math.tan(spreads[4] / 2)
        heading = cmath.rect(1.0, bearing + math.radians(39) * rng.standard_normal())
        height = twin_distance * math.tan(spreads[5] / 2)
        arrival = (anchor + twin_distance * heading - user, -heading, depth, width, height)
        link_delay = env.link_delay[0] - env.link_delay[1] * math.log1p(-rng.random())
    centre_delay = (distance + abs(arrival[0])) / LIGHT_SPEED + link_delay
    excess = min(centre_delay, env.decay_cutoff) - abs(user - station) / LIGHT_SPEED
    _scatter(rng, departure, arrival, link_delay, amplitude**2 * spreads[0] * math.exp(-env.decay_rate * excess), paths)


@kernel
def draw_links(
    rng: np.random.Generator, env: Environment, mixing: np.ndarray, paths: np.ndarray, ends: np.ndarray
) -> None:
    """Fill `paths` [path, (azimuth, delay, real, imaginary)] with links, and `ends` with where each one ends."""
    station = complex(env.base_station[0], env.base_station[1])
    anchors, table, spreads = np.empty(MAX_REGIONS, np.complex128), np.empty((3, MAX_REGIONS)), np.empty(6)
    end = 0
    for link in range(len(ends)):
        start = end
        user = env.user_range * complex(2 * rng.random() - 1, 2 * rng.random() - 1)
        distance = abs(user - station)
        for cluster in range(_visible_clusters(rng, env, user, anchors, table)):
            _draw_spreads(rng, env, mixing, spreads)
            _far_cluster(
                rng, env, user, anchors[cluster], table[0, cluster], spreads, paths[end : end + env.scatterers]
            )
            end += env.scatterers
        for local in range(1 + env.local_cluster_at_base_station):
            _draw_spreads(rng, env, mixing, spreads)
            centre, radius = station if local else user, spreads[1] * LIGHT_SPEED / 2
            departure = (centre - station, 1 + 0j, radius, radius, radius / 20)
            arrival = (centre - user, 1 + 0j, radius, radius, radius / 20)
            _scatter(rng, departure, arrival, 0.0, spreads[0], paths[end : end + env.scatterers])
            end += env.scatterers
        sight_centre = station + (env.sight_cutoff - env.sight_radius) * complex(rng.random(), rng.random())
        if distance <= env.sight_cutoff and abs(user - sight_centre) <= env.sight_radius:
            power = 0.0
            for path in paths[start:end]:
                power += path[REAL] ** 2 + path[IMAGINARY] ** 2
            factor_db = env.sight_factor_db[0] + env.sight_factor_db[1] * rng.standard_normal()
            sight = paths[end]
            sight[AZIMUTH], sight[DELAY] = cmath.phase(user - station), distance / LIGHT_SPEED
            sight[REAL], sight[IMAGINARY] = math.sqrt(power * 10 ** (factor_db / 10)), 0.0
            end += 1
        free_space = LIGHT_SPEED / (env.carrier * 4 * math.pi * distance)
        for path in paths[start:end]:
            path[REAL] *= free_space
            path[IMAGINARY] *= free_space
        ends[link] = end
