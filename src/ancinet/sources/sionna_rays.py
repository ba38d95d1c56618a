"""The rays of Sionna's TR 38.901 drops, and the channels that they give a moving user.

Sionna holds every ray at every antenna and time at once. Taking the rays once and summing them here is far cheaper.
"""

from typing import Any, NamedTuple

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.core.threads import spans

STEPS_AT_ONCE = 256


class Rays(NamedTuple):
    """One user's rays. Those of one cluster or sub-cluster share a delay, and make up a path."""

    gains: np.ndarray  # [ray, rx, Sionna's element], at time 0
    arrivals: np.ndarray  # [ray]: the unit vector that each comes from, projected on the ground as x + jy
    paths: np.ndarray  # [ray]: which path each belongs to
    delays: np.ndarray  # [path], in seconds


def keep_rays(sampler: Any) -> list[Rays]:
    """Make Sionna's coefficient generator `sampler` put each user's rays in the list that is returned.

    This takes the place of its step 11, so the gains that its model returns mean nothing.
    """
    import torch

    users: list[Rays] = []

    def step_11(phases: Any, topology: Any, k_factor: Any, rays: Any, times: Any, cluster_spread: Any) -> Any:
        scattered = sampler._step_11_nlos(phases, topology, rays, times)
        direct = sampler._step_11_los(topology, times)
        count, _, _, clusters, rays_each = scattered.shape[:5]

        # Summing an indicator of each ray shows which path Sionna puts it in.
        total = clusters * rays_each
        indicators = torch.eye(total).reshape(1, 1, 1, clusters, rays_each, 1, 1, total)
        members, delays = sampler._step_11_reduce_nlos(indicators.expand(count, *[-1] * 7), rays, cluster_spread)

        def by_user(tensor: Any) -> np.ndarray:
            return tensor.numpy().reshape(count, -1)

        # The line of sight is one more ray, in the first path.
        factors = np.where(by_user(topology.los), by_user(k_factor), 0)[:, :, None, None]
        antennas = scattered.shape[5:7]
        gains = [scattered.numpy().reshape(count, total, *antennas), direct.numpy().reshape(count, 1, *antennas)]
        gains[1] = gains[1] * np.sqrt(factors)
        azimuths = np.hstack([by_user(rays.aoa), by_user(topology.los_aoa)]).astype(np.float64)
        zeniths = np.hstack([by_user(rays.zoa), by_user(topology.los_zoa)]).astype(np.float64)
        paths = members.numpy().reshape(count, -1, total).argmax(axis=1)
        everyone = Rays(
            gains=np.concatenate(gains, axis=1) / np.sqrt(1 + factors),
            arrivals=np.sin(zeniths) * np.exp(1j * azimuths),
            paths=np.pad(paths, ((0, 0), (0, 1))),
            delays=by_user(delays).astype(np.float64),
        )
        users.extend(map(Rays._make, zip(*everyone, strict=True)))
        return direct, delays

    sampler._step_11 = step_11
    return users


def sum_rays(
    gains: np.ndarray, shifts: np.ndarray, paths: np.ndarray, rows: np.ndarray, times: np.ndarray, out: Channels
) -> None:
    """Fill `out` [time, rx, delay, angle] with one user's channels at `times` seconds.

    A ray has `gains` [ray, rx, angle], one of the Doppler `shifts` in Hz, and the one of `paths` whose delay it has.
    `rows` [delay, path] is each path's response.
    """
    members = [np.flatnonzero(paths == path) for path in range(rows.shape[1])]
    flat = gains.reshape(len(gains), -1)
    for span in spans(len(times), STEPS_AT_ONCE):
        turns = np.exp(2j * np.pi * np.outer(times[span], shifts)).astype(np.complex64)
        by_path = np.stack([turns[:, rays] @ flat[rays] for rays in members], axis=1)
        by_antenna = by_path.reshape(len(turns), len(members), *gains.shape[1:]).swapaxes(1, 2)
        np.matmul(rows, by_antenna, out=out[span])
