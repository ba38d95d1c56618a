"""3GPP TR 38.901 channels, drawn by Sionna."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from ancinet.core.arrays import MAX_ENTRIES, Channels
from ancinet.core.errors import AncinetError, blame
from ancinet.core.recent import RecentArrays
from ancinet.core.streams import Stream
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.csi.transforms import dft, to_angular_delay
from ancinet.sources.motion import KM_PER_HOUR, Motion
from ancinet.sources.sionna_rays import Rays, keep_rays, sum_rays

USERS_AT_ONCE = 16
LEAD_ROWS = 3  # Sionna puts the first arrival at delay 0, where half its sidelobes would wrap to the last rows
CDL_DELAY_SPREAD = 300e-9
CACHE_BYTES = 2**28
LIGHT_SPEED = 299_792_458.0

# 3GPP's usual mix of users. Speeds are in km/h.
INDOOR_SHARE = 0.8
INDOOR_SPEED = 3.0
OUTDOOR_SPEED = 30.0
DEFAULT_INTERVAL = 5e-3  # seconds
FASTEST_WALK = 5.0  # nobody indoors goes faster

_sionna_in_use = threading.Lock()  # its random state is global


@dataclass(frozen=True)
class Tr38901(Motion):
    """One sector's downlink with no path loss. Ports go by polarisation, then column (N1), then row (N2).

    `num_subcarriers` frequencies are spread over `bandwidth`: by default one for each of 52 resource blocks.
    """

    name: str
    array: tuple[int, int, int] = (8, 2, 2)
    user_antennas: int = 4
    carrier: float = 2e9
    bandwidth: float = 52 * 180e3
    num_subcarriers: int = 52
    delay_rows: int | None = None  # None keeps them all
    spacing: float = 0.5
    spec_version: str = "16.1"

    is_slow = True  # so training keeps a fixed set

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", Panel.parse(self.array).sizes)
        if not (5e8 <= self.carrier <= 1e11 and 0 < self.bandwidth < self.carrier and 0 < self.spacing < 1000):
            raise AncinetError("the carrier must be from 0.5e9 to 100e9 Hz, with a positive bandwidth and spacing")
        if self.link.receivers * self.num_subcarriers * self.link.panel.ports > MAX_ENTRIES:
            raise AncinetError(f"user antennas × subcarriers × ports must be from 1 to {MAX_ENTRIES:,}")
        self.check_motion(self.link.entries)

    @property
    def indoor_share(self) -> float:
        """Of the users of `uma` and `umi`."""
        return INDOOR_SHARE if self.speed is None or self.speed <= FASTEST_WALK else 0.0

    @property
    def link(self) -> Link:
        rows = self.num_subcarriers if self.delay_rows is None else self.delay_rows
        band = Band(rows, carrier_hz=self.carrier, uncut=self.num_subcarriers)
        band = replace(band, spacing_hz=self.bandwidth / rows)
        return Link(Panel(*self.array, self.spacing), band, self.user_antennas, self.interval_or(DEFAULT_INTERVAL))

    def draw(self, stream: Stream, start: int, stop: int) -> Csi:
        """Users `start` to `stop` of `stream`."""
        if find_spec("sionna") is None:
            raise AncinetError(f"{self.name} channels need Sionna: pip install 'ancinet[3gpp]'")
        if self.steps is None:
            return self._draw_still(stream, start, stop)
        return self._draw_moving(stream, start, stop)

    def _draw_moving(self, stream: Stream, start: int, stop: int) -> Csi:
        times = self.times(DEFAULT_INTERVAL)
        images = np.empty((stop - start, len(times), self.user_antennas, *self.link.shape), np.complex64)
        for user in range(start, stop):
            block, place = divmod(user, USERS_AT_ONCE)
            rays, velocity = _moving_users(self, stream, block)[place]
            shifts = (rays.arrivals * velocity.conjugate()).real * self.carrier / LIGHT_SPEED
            rows = dft(_path_responses(self, rays.delays), 0, inverse=True)[: self.delay_rows].astype(np.complex64)
            sum_rays(dft(rays.gains, -1), shifts, rays.paths, rows, times, images[user - start])
        return Csi.of_images(images, self.link, len(times))

    def _draw_still(self, stream: Stream, start: int, stop: int) -> Csi:
        whole = replace(self, delay_rows=None)

        def draw_block(rng: np.random.Generator, count: int) -> Channels:
            return _draw_users(whole, _sionna_seed(rng))[:, :, : self.delay_rows]

        return Csi.of_images(replace(stream, block=USERS_AT_ONCE).draw(draw_block, start, stop), self.link)


class Drop(NamedTuple):
    """Sionna's model, holding a block of users."""

    model: Any
    ports: np.ndarray  # which of its elements each of our ports is
    is_indoors: np.ndarray  # [user]

    def sample(self) -> tuple[Any, Any]:
        """Sionna's gains and delays at one instant."""
        return self.model(1, 1.0) if hasattr(self.model, "set_topology") else self.model(USERS_AT_ONCE, 1, 1.0)


@contextmanager
def _dropped(scenario: Tr38901, seed: int) -> Iterator[Drop]:
    """A block of users. Sionna draws from `seed` until the context ends."""
    import torch

    # Importing and seeding Sionna both reseed PyTorch.
    with _sionna_in_use, torch.random.fork_rng(), blame(f"Sionna cannot draw {scenario.name}"):
        from sionna.phy import config
        from sionna.phy.channel import gen_single_sector_topology

        # Sionna has no public way to save its generators, and the caller may be using them.
        callers = dict(vars(config))
        config._torch_rngs = dict.fromkeys(config._torch_rngs)
        config.seed = seed
        config.precision = "single"  # in another, a seed draws other channels
        try:
            model, ports = _model(scenario)
            is_indoors = np.zeros(USERS_AT_ONCE, bool)
            if scenario.name != "cdl-c":
                topology = gen_single_sector_topology(
                    USERS_AT_ONCE, 1, scenario.name, indoor_probability=scenario.indoor_share, device="cpu"
                )
                model.set_topology(*topology)
                is_indoors = topology[-1].numpy()[:, 0]
            yield Drop(model, ports, is_indoors)
        finally:
            vars(config).update(callers)


def _path_responses(scenario: Tr38901, delays: np.ndarray) -> np.ndarray:
    """Of paths with `delays` [..., path] in seconds: [..., frequency, path]."""
    bins = np.arange(scenario.num_subcarriers) / scenario.num_subcarriers
    return np.exp(-2j * np.pi * bins[:, None] * (delays[..., None, :] * scenario.bandwidth + LEAD_ROWS))


def _ask_sionna(scenario: Tr38901, seed: int) -> Channels:
    """A block of users, [user, rx, delay, angle]."""
    with _dropped(scenario, seed) as drop:
        gains, delays = drop.sample()
    gains = gains.numpy()[:, 0, :, 0, :, :, 0][:, :, drop.ports]  # [user, rx, port, path]
    response = _path_responses(scenario, delays.numpy()[:, 0].astype(np.float64)) @ gains.swapaxes(2, 3)
    return to_angular_delay(response).astype(np.complex64)


class MovingUser(NamedTuple):
    rays: Rays  # with gains over our ports
    velocity: complex  # x + jy, in metres a second


@lru_cache(2)  # long sequences are read a user at a time
def _moving_users(scenario: Tr38901, stream: Stream, block: int) -> list[MovingUser]:
    rng = stream.generator(block)
    with _dropped(scenario, _sionna_seed(rng)) as drop:
        users = keep_rays(drop.model._cir_gen if scenario.name == "cdl-c" else drop.model._cir_sampler)
        drop.sample()
    speeds = np.where(drop.is_indoors, INDOOR_SPEED, OUTDOOR_SPEED) if scenario.speed is None else scenario.speed
    velocities = speeds * KM_PER_HOUR * np.exp(2j * np.pi * rng.random(USERS_AT_ONCE))
    return [
        MovingUser(rays._replace(gains=rays.gains[:, :, drop.ports]), velocity)
        for rays, velocity in zip(users, velocities, strict=True)
    ]


def _sionna_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


# The same test and validation users are asked for again and again.
_draw_users = RecentArrays(_ask_sionna, CACHE_BYTES)


def _model(scenario: Tr38901) -> tuple[Any, np.ndarray]:
    """Sionna's channel model, and which of its elements each of our ports is."""
    from sionna.phy.channel import tr38901

    def panel(columns: int, rows: int, polarisations: int, pattern: str, spacing: float) -> Any:
        kinds = ("dual", "cross") if polarisations == 2 else ("single", "V")
        return tr38901.AntennaArray(rows, columns, *kinds, pattern, scenario.carrier, spacing, spacing, device="cpu")

    sides = 2 - scenario.user_antennas % 2
    user = panel(scenario.user_antennas // sides, 1, sides, "omni", 0.5)
    station = panel(*scenario.array, "38.901", scenario.spacing)
    common = {
        "ut_array": user,
        "bs_array": station,
        "direction": "downlink",
        "spec_version": scenario.spec_version,
        "device": "cpu",
    }
    if scenario.name == "cdl-c":
        model = tr38901.CDL("C", CDL_DELAY_SPREAD, scenario.carrier, **common)
    else:
        kind = tr38901.UMa if scenario.name == "uma" else tr38901.UMi
        model = kind(scenario.carrier, "low", enable_pathloss=False, enable_shadow_fading=False, **common)
    _, across, up = station.ant_pos.numpy().round(6).T
    return model, np.lexsort((-up, across, ~np.isin(np.arange(len(up)), station.ant_ind_pol1.numpy())))
