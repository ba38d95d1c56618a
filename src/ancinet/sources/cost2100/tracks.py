"""Follow one user along a straight line through one environment. Points in the plane are complex, in metres."""

import cmath
import math
from typing import NamedTuple

import numpy as np

from ancinet.core.jit import inner, kernel
from ancinet.sources.cost2100 import links
from ancinet.sources.cost2100.links import AZIMUTH, DELAY, IMAGINARY, LIGHT_SPEED, REAL
from ancinet.sources.cost2100.scenarios import Environment


class Regions(NamedTuple):
    """Visibility regions, [region]."""

    centres: np.ndarray
    owners: np.ndarray  # the far cluster that each makes visible


class Clusters(NamedTuple):
    """Clusters as they are seen from the start of a track, in full view. The local ones come first."""

    paths: np.ndarray  # [cluster, scatterer, (radians, seconds, real, imaginary)], before the free-space loss
    bounces: np.ndarray  # [cluster, scatterer, (x, y, z)]: each path's last scatterer, from the start
    centres: np.ndarray  # [cluster]: of a far cluster's user side, from the start
    centre_delays: np.ndarray  # [cluster]: in seconds, through a far cluster's centres


class Track(NamedTuple):
    """A user's way, and all that can be seen from it."""

    start: complex
    heading: complex  # of length 1
    regions: Regions
    clusters: Clusters
    sight_centre: complex  # of the line of sight's visibility region
    sight_factor: float  # its power over that of all other paths


def draw_track(rng: np.random.Generator, env: Environment, length: float) -> Track:
    """A user who goes `length` metres. From the same `rng`, a longer track begins as a shorter one does."""
    start = env.user_range * complex(*rng.uniform(-1, 1, 2))
    heading = cmath.rect(1.0, 2 * math.pi * rng.random())
    regions = _draw_regions(rng, env)
    while not np.any(np.abs(regions.centres - start) < env.region_radius):
        regions = _draw_regions(rng, env)
    met, anchors = _regions_met(regions, env.region_radius, start, heading, length)
    count = env.local_clusters + len(anchors)
    clusters = Clusters(
        paths=np.empty((count, env.scatterers, 4)),
        bounces=np.empty((count, env.scatterers, 3)),
        centres=np.zeros(count, np.complex128),
        centre_delays=np.zeros(count),
    )
    sight = _draw_clusters(rng, env.as_record(), links.spread_mixing(env), start, anchors, clusters)
    return Track(start, heading, met, clusters, *sight)


def _draw_regions(rng: np.random.Generator, env: Environment) -> Regions:
    """All the regions of an environment, sorted by owner."""
    far_clusters = max(1, rng.poisson(env.far_clusters)) if env.far_clusters_vary else env.far_clusters
    count = round(far_clusters * (env.cell_radius / (env.region_radius - env.region_transition)) ** 2)
    centres = env.cell_radius * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
    sizes = 1 + rng.poisson(env.extra_regions, count)
    return Regions(centres, np.repeat(np.arange(count), sizes)[:count])


def _regions_met(
    regions: Regions, radius: float, start: complex, heading: complex, length: float
) -> tuple[Regions, np.ndarray]:
    """The regions that a track crosses, with their owners numbered as they come into view, and each owner's anchor."""
    offsets = (regions.centres - start) / heading  # along the track, and across it
    half_chords = np.sqrt(np.maximum(radius**2 - offsets.imag**2, 0))
    entries = offsets.real - half_chords
    exits = offsets.real + half_chords
    met = np.flatnonzero((half_chords > 0) & (entries <= length) & (exits >= 0))
    met = met[np.argsort(entries[met])]
    owners = list(dict.fromkeys(regions.owners[met]))
    numbers = np.array([owners.index(owner) for owner in regions.owners[met]])
    # Centres are independent, so an owner's first region is as good as one picked at random.
    anchors = regions.centres[np.searchsorted(regions.owners, owners)]
    return Regions(regions.centres[met], numbers), anchors


@kernel
def _draw_clusters(
    rng: np.random.Generator,
    env: Environment,
    mixing: np.ndarray,
    start: complex,
    anchors: np.ndarray,
    clusters: Clusters,
) -> tuple[complex, float]:
    """Fill `clusters`, and return the line of sight's centre and factor."""
    station = complex(env.base_station[0], env.base_station[1])
    sight_centre = links.draw_sight_centre(rng, env, station)
    sight_factor = links.draw_sight_factor(rng, env)
    spreads = np.empty(links.SPREADS)
    for cluster in range(len(clusters.paths)):
        links.draw_spreads(rng, env, mixing, spreads)
        paths = clusters.paths[cluster]
        bounces = clusters.bounces[cluster]
        if cluster < env.local_clusters:
            links.local_cluster(rng, start if cluster == 0 else station, station, start, spreads, paths, bounces)
        else:
            anchor = anchors[cluster - env.local_clusters]
            centre, centre_delay = links.far_cluster(rng, env, start, anchor, 1.0, spreads, paths, bounces)
            clusters.centres[cluster] = centre
            clusters.centre_delays[cluster] = centre_delay
    return sight_centre, sight_factor


def paths_along(track: Track, env: Environment, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The links at `distances` metres along a track, as `links.draw_links` gives them: paths, and where each ends."""
    most = len(track.clusters.paths) * env.scatterers + 1
    paths = np.empty((len(distances) * most, 4))
    ends = np.empty(len(distances), np.int64)
    _follow(track, env.as_record(), distances, paths, ends)
    return paths[: ends[-1]], ends


@inner
def _move(seen: np.ndarray, bounces: np.ndarray, moved: complex, paths: np.ndarray) -> None:
    """Fill `paths` with those `seen` from the start, for a user who has `moved`. Only their last legs change."""
    for index in range(len(paths)):
        x, y, z = bounces[index]
        before = math.sqrt(x**2 + y**2 + z**2)
        after = math.sqrt((x - moved.real) ** 2 + (y - moved.imag) ** 2 + z**2)
        paths[index, AZIMUTH] = seen[index, AZIMUTH]
        paths[index, DELAY] = seen[index, DELAY] + (after - before) / LIGHT_SPEED
        paths[index, REAL] = seen[index, REAL]
        paths[index, IMAGINARY] = seen[index, IMAGINARY]


@inner
def _far_amplitude(track: Track, env: Environment, cluster: int, moved: complex) -> float:
    """A far cluster's amplitude over that which it was drawn with: 0 when it is out of view."""
    user = track.start + moved
    nearest = math.inf
    for region in range(len(track.regions.owners)):
        if track.regions.owners[region] == cluster - env.local_clusters:
            nearest = min(nearest, abs(track.regions.centres[region] - user))
    if nearest >= env.region_radius:
        return 0.0
    centre = track.clusters.centres[cluster]
    delay_before = track.clusters.centre_delays[cluster]
    delay_after = delay_before + (abs(centre - moved) - abs(centre)) / LIGHT_SPEED
    decay = links.decay(env, delay_after, user) / links.decay(env, delay_before, track.start)
    return links.region_amplitude(env, nearest) * math.sqrt(decay)


@kernel
def _follow(track: Track, env: Environment, distances: np.ndarray, paths: np.ndarray, ends: np.ndarray) -> None:
    station = complex(env.base_station[0], env.base_station[1])
    clusters = track.clusters
    end = 0
    for step in range(len(distances)):
        first = end
        moved = distances[step] * track.heading
        user = track.start + moved
        for cluster in range(len(clusters.paths)):
            amplitude = 1.0
            if cluster >= env.local_clusters:
                amplitude = _far_amplitude(track, env, cluster, moved)
            if amplitude > 0:
                scatterers = paths[end : end + env.scatterers]
                _move(clusters.paths[cluster], clusters.bounces[cluster], moved, scatterers)
                links.amplify(scatterers, amplitude)
                end += env.scatterers
        if links.is_in_sight(env, track.sight_centre, station, user):
            links.line_of_sight(user - station, links.total_power(paths[first:end]) * track.sight_factor, paths[end])
            end += 1
        links.amplify(paths[first:end], links.free_space(env, user - station))
        ends[step] = end
