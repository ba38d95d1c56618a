"""Draw a link's paths. Points in the plane z = 0 are complex numbers, in metres."""

import cmath
import math
from typing import NamedTuple

import numpy as np

from ancinet.core.jit import inlined, inner, kernel
from ancinet.sources.cost2100.scenarios import Environment

LIGHT_SPEED = 3e8
MAX_REGIONS = 128  # in sight of one user; the mean is under 25 in every scenario
CLUSTER_BEARING = math.radians(43)  # of a far cluster from its visibility region, as the base station sees them
CLUSTER_BEARING_SPREAD = math.radians(39)

# The fields of a path: radians, seconds, and its gain.
AZIMUTH, DELAY, REAL, IMAGINARY = range(4)

# A cluster's spreads, in the order of `Environment.spreads`.
SPREADS = 6
SHADOWING, DELAY_SPREAD, DEPARTURE_AZIMUTH, DEPARTURE_ELEVATION, ARRIVAL_AZIMUTH, ARRIVAL_ELEVATION = range(SPREADS)


class FarClusters(NamedTuple):
    """The far clusters that a user sees, [cluster]."""

    anchors: np.ndarray  # the centre of the visibility region that each is laid out from
    amplitudes: np.ndarray  # the largest gain among its regions
    regions: np.ndarray  # how many visibility regions it has
    seen: np.ndarray  # how many of those hold the user


class Side(NamedTuple):
    """A cluster as one end of the link sees it."""

    centre: complex  # from that end
    axis: complex  # the direction of its depth
    depth: float  # this and the next two are radii
    width: float
    height: float


def spread_mixing(environment: Environment) -> np.ndarray:
    """The lower triangular matrix [6, 6] that gives independent normals the correlations of a cluster's spreads."""
    correlation = np.zeros((SPREADS, SPREADS))
    linked = [DELAY_SPREAD, DEPARTURE_AZIMUTH, ARRIVAL_AZIMUTH]
    correlation[np.ix_(linked, linked)] = environment.spread_correlation
    correlation[SHADOWING, linked] = correlation[linked, SHADOWING] = environment.shadowing_correlation
    np.fill_diagonal(correlation, 1.0)
    return np.linalg.cholesky(correlation)


@inner
def _poisson(rng: np.random.Generator, mean: float) -> int:
    limit = math.exp(-mean)
    count = 0
    product = rng.random()
    while product > limit:
        count += 1
        product *= rng.random()
    return count


@inner
def _in_disc(rng: np.random.Generator, radius: float) -> complex:
    return cmath.rect(radius * math.sqrt(rng.random()), 2 * math.pi * rng.random())


@inner
def draw_spreads(rng: np.random.Generator, env: Environment, mixing: np.ndarray, spreads: np.ndarray) -> None:
    for index in range(SPREADS):
        spreads[index] = rng.standard_normal()
    for index in range(SPREADS - 1, -1, -1):  # in place, since the mixing is lower triangular
        normal = 0.0
        for other in range(index + 1):
            normal += mixing[index, other] * spreads[other]
        median, deviation = env.spreads[index]
        spreads[index] = median * math.exp(deviation * normal)


@inlined
def _owner(clusters: FarClusters, count: int, pick: float) -> int:
    """The cluster that owns region `pick` of those not yet seen, or `count` if it is none of those found."""
    cluster = 0
    while cluster < count and pick >= clusters.regions[cluster] - clusters.seen[cluster]:
        pick -= clusters.regions[cluster] - clusters.seen[cluster]
        cluster += 1
    return cluster


@inlined
def region_amplitude(env: Environment, distance: float) -> float:
    """Of a cluster, for a user within its visibility region and `distance` metres from the centre."""
    core = env.region_radius - env.region_transition
    sharpness = 2 * math.sqrt(2 * env.carrier / (LIGHT_SPEED * env.region_transition))
    return 0.5 - math.atan(sharpness * (distance - core)) / math.pi


@inner
def _look_for_clusters(rng: np.random.Generator, env: Environment, user: complex, clusters: FarClusters) -> int:
    """Draw the visibility regions that hold the user, fill `clusters` with their owners, and return how many."""
    core = env.region_radius - env.region_transition
    log_miss = math.log1p(-((env.region_radius / env.cell_radius) ** 2))
    far_clusters = max(1, _poisson(rng, env.far_clusters)) if env.far_clusters_vary else env.far_clusters
    regions = round(far_clusters * (env.cell_radius / core) ** 2)
    count = 0
    region = 0.0
    for regions_seen in range(MAX_REGIONS):
        # Geometric gaps between the regions in sight make their number binomial.
        region += math.floor(math.log1p(-rng.random()) / log_miss) + 1
        if region > regions:
            break
        offset = _in_disc(rng, env.region_radius)
        cluster = _owner(clusters, count, rng.random() * (regions - regions_seen))
        if cluster == count:
            clusters.regions[cluster] = 1 + _poisson(rng, env.extra_regions)
            # A cluster that is met through one of its regions is likelier to have many.
            if rng.random() < env.extra_regions / (1 + env.extra_regions):
                clusters.regions[cluster] += 1
            clusters.amplitudes[cluster] = 0
            clusters.seen[cluster] = 0
            count += 1
        clusters.seen[cluster] += 1
        if rng.random() * clusters.seen[cluster] < 1:  # each region seen is as likely to be the anchor
            clusters.anchors[cluster] = user + offset
        amplitude = region_amplitude(env, abs(offset))
        clusters.amplitudes[cluster] = max(clusters.amplitudes[cluster], amplitude)
    return count


@inlined
def _visible_clusters(rng: np.random.Generator, env: Environment, user: complex, clusters: FarClusters) -> int:
    """Fill `clusters` with at least one active far cluster, and return how many."""
    count = 0
    while count == 0:
        count = _look_for_clusters(rng, env, user, clusters)
    for cluster in range(count):
        is_anchored_out_of_sight = rng.random() * clusters.regions[cluster] >= clusters.seen[cluster]
        if is_anchored_out_of_sight:
            clusters.anchors[cluster] = user
            while abs(clusters.anchors[cluster] - user) < env.region_radius:
                clusters.anchors[cluster] = _in_disc(rng, env.cell_radius)
    return count


@inner
def _place(side: Side, depth: float, width: float, height: float) -> tuple[complex, float]:
    """A scatterer's point in the plane and its distance, from its offsets in radii."""
    point = side.centre + side.axis * complex(depth * side.depth, width * side.width)
    return point, math.sqrt(point.real**2 + point.imag**2 + (height * side.height) ** 2)


@inner
def total_power(paths: np.ndarray) -> float:
    total = 0.0
    for index in range(len(paths)):
        total += paths[index, REAL] ** 2 + paths[index, IMAGINARY] ** 2
    return total


@inner
def amplify(paths: np.ndarray, amplitude: float) -> None:
    for index in range(len(paths)):
        paths[index, REAL] *= amplitude
        paths[index, IMAGINARY] *= amplitude


@inner
def _scatter(
    rng: np.random.Generator,
    departure: Side,
    arrival: Side,
    link_delay: float,
    power: float,
    paths: np.ndarray,
    bounces: np.ndarray,
) -> None:
    """Fill `paths` with the scatterers of one cluster. Its radii are three standard deviations.

    `bounces` [path, (x, y, z)] gets each path's last scatterer, as the user sees it.
    """
    for index in range(len(paths)):
        depth = rng.standard_normal() / 3
        width = rng.standard_normal() / 3
        height = rng.standard_normal() / 3
        scatterer, outward = _place(departure, depth, width, height)
        bounce, inward = _place(arrival, depth, width, height)
        bounces[index, 0] = bounce.real
        bounces[index, 1] = bounce.imag
        bounces[index, 2] = height * arrival.height
        paths[index, AZIMUTH] = math.atan2(scatterer.imag, scatterer.real)
        paths[index, DELAY] = (outward + inward) / LIGHT_SPEED + link_delay
        paths[index, REAL] = rng.standard_normal()
        paths[index, IMAGINARY] = rng.standard_normal()
    amplify(paths, math.sqrt(power / total_power(paths)))


@inlined
def decay(env: Environment, centre_delay: float, user: complex) -> float:
    """The share of its power that a far cluster keeps, from the delay through its centres."""
    station = complex(env.base_station[0], env.base_station[1])
    excess_delay = min(centre_delay, env.decay_cutoff) - abs(user - station) / LIGHT_SPEED
    return math.exp(-env.decay_rate * excess_delay)


@inner
def far_cluster(
    rng: np.random.Generator,
    env: Environment,
    user: complex,
    anchor: complex,
    amplitude: float,
    spreads: np.ndarray,
    paths: np.ndarray,
    bounces: np.ndarray,
) -> tuple[complex, float]:
    """Fill `paths` with a single-bounce cluster, or a twin cluster whose second half lies near `anchor`.

    Return its last centre as the user sees it, and the delay through its centres.
    """
    station = complex(env.base_station[0], env.base_station[1])
    bearing = cmath.phase(anchor - station) + CLUSTER_BEARING
    distance = env.cell_radius * rng.random()
    heading = cmath.rect(1.0, bearing + CLUSTER_BEARING_SPREAD * rng.standard_normal())
    depth = spreads[DELAY_SPREAD] * LIGHT_SPEED / 2
    width = distance * math.tan(spreads[DEPARTURE_AZIMUTH] / 2)
    height = distance * math.tan(spreads[DEPARTURE_ELEVATION] / 2)
    departure = Side(distance * heading, -heading, depth, width, height)
    if rng.random() < env.single_bounce:
        arrival = Side(station + distance * heading - user, -heading, depth, width, height)
        link_delay = 0.0
    else:
        twin_distance = width / math.tan(spreads[ARRIVAL_AZIMUTH] / 2)
        heading = cmath.rect(1.0, bearing + CLUSTER_BEARING_SPREAD * rng.standard_normal())
        height = twin_distance * math.tan(spreads[ARRIVAL_ELEVATION] / 2)
        arrival = Side(anchor + twin_distance * heading - user, -heading, depth, width, height)
        least_delay, mean_excess = env.link_delay
        link_delay = least_delay - mean_excess * math.log1p(-rng.random())
    centre_delay = (distance + abs(arrival.centre)) / LIGHT_SPEED + link_delay
    power = amplitude**2 * spreads[SHADOWING] * decay(env, centre_delay, user)
    _scatter(rng, departure, arrival, link_delay, power, paths, bounces)
    return arrival.centre, centre_delay


@inlined
def local_cluster(
    rng: np.random.Generator,
    centre: complex,
    station: complex,
    user: complex,
    spreads: np.ndarray,
    paths: np.ndarray,
    bounces: np.ndarray,
) -> None:
    """Fill `paths` with a flat cluster around `centre`."""
    radius = spreads[DELAY_SPREAD] * LIGHT_SPEED / 2
    departure = Side(centre - station, 1 + 0j, radius, radius, radius / 20)
    arrival = Side(centre - user, 1 + 0j, radius, radius, radius / 20)
    _scatter(rng, departure, arrival, 0.0, spreads[SHADOWING], paths, bounces)


@inlined
def draw_sight_centre(rng: np.random.Generator, env: Environment, station: complex) -> complex:
    """The centre of the line of sight's visibility region."""
    return station + (env.sight_cutoff - env.sight_radius) * complex(rng.random(), rng.random())


@inlined
def is_in_sight(env: Environment, centre: complex, station: complex, user: complex) -> bool:
    return abs(user - station) <= env.sight_cutoff and abs(user - centre) <= env.sight_radius


@inlined
def draw_sight_factor(rng: np.random.Generator, env: Environment) -> float:
    """The line of sight's power over that of all other paths."""
    mean_db, deviation_db = env.sight_factor_db
    factor_db = mean_db + deviation_db * rng.standard_normal()
    return 10 ** (factor_db / 10)


@inlined
def line_of_sight(to_user: complex, power: float, path: np.ndarray) -> None:
    path[AZIMUTH] = cmath.phase(to_user)
    path[DELAY] = abs(to_user) / LIGHT_SPEED
    path[REAL] = math.sqrt(power)
    path[IMAGINARY] = 0.0


@inlined
def free_space(env: Environment, to_user: complex) -> float:
    """The amplitude that the free-space loss leaves."""
    return LIGHT_SPEED / (env.carrier * 4 * math.pi * abs(to_user))


@kernel
def draw_links(
    rng: np.random.Generator, env: Environment, mixing: np.ndarray, paths: np.ndarray, ends: np.ndarray
) -> None:
    """Fill `paths` [path, (radians, seconds, real, imaginary)] with links, and `ends` [link] with where each ends."""
    station = complex(env.base_station[0], env.base_station[1])
    spreads = np.empty(SPREADS)
    bounces = np.empty((env.scatterers, 3))  # only a moving user needs them
    clusters = FarClusters(
        anchors=np.empty(MAX_REGIONS, np.complex128),
        amplitudes=np.empty(MAX_REGIONS),
        regions=np.empty(MAX_REGIONS),
        seen=np.empty(MAX_REGIONS),
    )
    end = 0
    for link in range(len(ends)):
        start = end
        user = env.user_range * complex(2 * rng.random() - 1, 2 * rng.random() - 1)
        for cluster in range(_visible_clusters(rng, env, user, clusters)):
            draw_spreads(rng, env, mixing, spreads)
            scatterers = paths[end : end + env.scatterers]
            anchor = clusters.anchors[cluster]
            far_cluster(rng, env, user, anchor, clusters.amplitudes[cluster], spreads, scatterers, bounces)
            end += env.scatterers
        for local in range(env.local_clusters):
            draw_spreads(rng, env, mixing, spreads)
            centre = user if local == 0 else station
            local_cluster(rng, centre, station, user, spreads, paths[end : end + env.scatterers], bounces)
            end += env.scatterers
        if is_in_sight(env, draw_sight_centre(rng, env, station), station, user):
            line_of_sight(user - station, total_power(paths[start:end]) * draw_sight_factor(rng, env), paths[end])
            end += 1
        amplify(paths[start:end], free_space(env, user - station))
        ends[link] = end
