"""3GPP TR 38.901 channels, drawn by Sionna."""

import threading
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from ancinet.core.arrays import MAX_ENTRIES, Channels
from ancinet.core.errors import AncinetError, blame
from ancinet.core.recent import RecentArrays
from ancinet.core.streams import Stream
from ancinet.csi.data import Csi
from ancinet.csi.link import Band, Link, Panel
from ancinet.csi.transforms import to_angular_delay

USERS_AT_ONCE = 16
LEAD_ROWS = 3  # Sionna puts the first arrival at delay 0, where half its sidelobes would wrap to the last rows
CDL_DELAY_SPREAD = 300e-9
CACHE_BYTES = 2**28

_sionna_in_use = threading.Lock()  # its random state is global


@dataclass(frozen=True)
class Tr38901:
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

    @property
    def link(self) -> Link:
        rows = self.num_subcarriers if self.delay_rows is None else self.delay_rows
        band = Band(rows, carrier_hz=self.carrier, uncut=self.num_subcarriers)
        band = replace(band, spacing_hz=self.bandwidth / rows)
        return Link(Panel(*self.array, self.spacing), band, self.user_antennas)

    def draw(self, stream: Stream, start: int, stop: int) -> Csi:
        """Users `start` to `stop` of `stream`."""
        if find_spec("sionna") is None:
            raise AncinetError(f"{self.name} channels need Sionna: pip install 'ancinet[3gpp]'")
        whole = replace(self, delay_rows=None)

        def draw_block(rng: np.random.Generator, count: int) -> Channels:
            return _draw_users(whole, int(rng.integers(2**63)))[:, :, : self.delay_rows]

        return Csi.of_images(replace(stream, block=USERS_AT_ONCE).draw(draw_block, start, stop), self.link)


def _ask_sionna(scenario: Tr38901, seed: int) -> Channels:
    """A block of users, [user, rx, delay, angle]."""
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
            if scenario.name != "cdl-c":
                model.set_topology(
                    *gen_single_sector_topology(USERS_AT_ONCE, 1, scenario.name, indoor_probability=0.8, device="cpu")
                )
            gains, delays = model(USERS_AT_ONCE, 1, 1.0) if scenario.name == "cdl-c" else model(1, 1.0)  # one instant
        finally:
            vars(config).update(callers)
    gains = gains.numpy()[:, 0, :, 0, :, :, 0][:, :, ports]  # [user, rx, port, path]
    delays = delays.numpy()[:, 0, 0].astype(np.float64)
    bins = np.arange(scenario.num_subcarriers) / scenario.num_subcarriers
    phases = np.exp(-2j * np.pi * bins[:, None] * (delays[:, None, None] * scenario.bandwidth + LEAD_ROWS))
    response = phases @ gains.swapaxes(2, 3)
    return to_angular_delay(response).astype(np.complex64)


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
