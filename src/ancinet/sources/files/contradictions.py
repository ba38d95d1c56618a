"""Stop where data clearly contradicts what was assumed about it, and name the option that fits.

An option that was given is trusted. A false alarm is worse than a miss, so each test asks for a wide margin.
"""

import math

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.csi.data import Csi
from ancinet.csi.link import Panel
from ancinet.csi.transforms import concentration, dft, to_angular_delay
from ancinet.sources.base import Source
from ancinet.sources.files import band_evidence, csinet, panel_evidence
from ancinet.sources.files.form import noted_link
from ancinet.sources.files.layout import OWN_AXES, PANEL_AXES, PRECODER_AXES
from ancinet.sources.files.orders import format_indices
from ancinet.sources.files.stored import StoredChannels
from ancinet.sources.files.suggestions import SMOOTH, advice_from, advice_on_reversal, coherence, glimpse

PROBE_USERS = 64
PROBE_PLACES = 8  # where samples are the last axis, each place costs a pass over the pages of the file
PROBE_ENTRIES = 2**17
FEWEST_PROBE_USERS = 8
USUAL_PRECODER_PANEL = Panel(8, 2, 2)  # what codecs take 32 undeclared ports for


def live_users(source: Source) -> Csi | None:
    """A few users from all through `source` that are not blocked, or None if all are."""
    wanted = max(FEWEST_PROBE_USERS, min(PROBE_USERS, PROBE_ENTRIES // (source.steps * source.link.entries)))
    probe = source.spread(wanted, PROBE_PLACES)
    live = _not_blocked(probe)
    if len(live) >= min(len(probe), FEWEST_PROBE_USERS // 2):
        return live
    # Nearly all are blocked, so the few that are not must be sought.
    found = []
    for chunk in source.chunks():
        found.append(_not_blocked(chunk)[:wanted])
        if sum(map(len, found)) >= wanted:
            break
    return Csi.join(found) if any(map(len, found)) else None


def _not_blocked(csi: Csi) -> Csi:
    return csi[np.flatnonzero(csi.stored.any(axis=(1, 2, 3, 4)))]


def _unit_samples(reports: np.ndarray) -> np.ndarray:
    """Some of [..., frequency, port] as [sample, frequency, port] of unit power, so that no path loss counts."""
    samples = reports.reshape(-1, *reports.shape[-2:])
    samples = samples[samples.any(axis=(1, 2))]
    count = min(len(samples), max(FEWEST_PROBE_USERS, PROBE_ENTRIES // math.prod(samples.shape[1:])))
    samples = samples[np.linspace(0, len(samples) - 1, count).astype(int)]
    powers = np.square(np.abs(samples), dtype=np.float64).mean(axis=(1, 2), keepdims=True)
    return (samples / np.sqrt(powers)).astype(np.complex64)


def check_axes(file: StoredChannels) -> None:
    """The domain of an array with no `--axes`, an offset left in, and the direction of a plain HDF5 file's axes."""
    if file.is_csinet or "axes" in file.selection.container.notes:
        return
    if file.selection.container.kind == "h5" and not file.has_assumed_axes:
        _check_direction(file)
    is_guess = file.has_assumed_axes and not file.is_in_memory
    if not (is_guess or file.form.is_over_delay or file.link.holds_precoders):
        return
    probe = live_users(file)
    if probe is None:
        return
    stored = file.form.from_csi(probe)
    if csinet.centres_on_offset(stored.real) and csinet.centres_on_offset(stored.imag):
        raise AncinetError("its values centre on 0.5, so subtract that, or pass --axes csinet for that layout")
    if not is_guess:
        return
    samples = _unit_samples(stored)
    described = f"it holds {file.variable.describe()}"
    if file.link.holds_precoders:
        norms = np.linalg.norm(samples, axis=2)
        if np.any(norms.max(axis=1) > 4 * norms.min(axis=1)):
            raise AncinetError(
                f"{described} whose rows differ in norm, unlike precoders, so name its axes: "
                f"--axes {OWN_AXES} or {PRECODER_AXES}"
            )
    elif concentration(to_angular_delay(samples)) > 2 * concentration(samples):
        advice = advice_from(samples, (max(file.users, 2), *file.link.shape), is_complex=True, is_matlab=False)
        raise AncinetError(
            f"{described} that looks like antenna-frequency data, so {advice} "
            f"(else {OWN_AXES}, or {PRECODER_AXES} for precoders)"
        )
    else:
        _check_half_transformed(samples, described)


def _check_half_transformed(samples: np.ndarray, described: str) -> None:
    """Taps by antenna are over delay already, but not yet over angle."""
    for axis, axes in ((1, "sample,antenna,delay"), (2, "sample,delay,antenna")):
        if concentration(dft(samples, axis)) > 4 * concentration(samples):
            raise AncinetError(
                f"{described} that is not over both delay and angle, so name its axes, "
                f"for example --axes {axes} (else {OWN_AXES})"
            )


def _check_direction(file: StoredChannels) -> None:
    """Nothing marks a file from h5write. But read backwards, samples stand where subcarriers or antennas should."""
    names = file.layout.names
    if file.options.array is not None or file.layout.has("part", "delay", "angle") or names == names[::-1]:
        return
    values = glimpse(file.variable)
    coherences = [coherence(values, axis) for axis in range(values.ndim)]

    def of_smooth_axes(order: tuple[str, ...]) -> list[float]:
        """Those that a channel is smooth along, and that are long enough to show it."""
        axes = [axis for axis, name in enumerate(order) if name in ("subcarrier", "antenna", "port")]
        return [coherences[axis] for axis in axes if values.shape[axis] >= 8]

    as_named = of_smooth_axes(names)
    backwards = of_smooth_axes(names[::-1])
    if as_named and backwards and min(as_named) < SMOOTH / 3 and min(backwards) > 2 * SMOOTH:
        raise AncinetError(
            f"it looks like channels only with its axes reversed. {advice_on_reversal(names)} "
            "(if not, confirm the antennas with --array)"
        )


def check_link(file: StoredChannels) -> None:
    """Null subcarriers, the order of the subcarriers, the order of the ports, and the array of precoders."""
    options = file.options
    panel = file.link.panel
    doubts_nulls = file.layout.has("subcarrier") and options.null_subcarriers is None
    doubts_band_order = file.layout.has("subcarrier") and options.subcarrier_order is None
    own_link = noted_link(file.selection.container.notes)
    knows_port_order = options.port_order or file.layout.has(*PANEL_AXES) or (own_link and own_link.panel.is_declared)
    doubts_port_order = panel.is_declared and not knows_port_order
    doubts_panel = file.link.holds_precoders and not panel.is_declared and panel.ports == USUAL_PRECODER_PANEL.ports
    if not (doubts_nulls or doubts_band_order or doubts_port_order or doubts_panel):
        return
    probe = live_users(file)
    if probe is None:
        return
    samples = _unit_samples(probe.values)
    if doubts_nulls:
        _check_junk(file, samples)
    if doubts_band_order and band_evidence.is_in_fft_order(samples):
        raise AncinetError(
            "its band has its edges in the middle, as when DC comes first: "
            "pass --subcarrier-order fft (or ascending, if that is so)"
        )
    if doubts_port_order and (order := panel_evidence.better_order(samples, panel)):
        raise AncinetError(
            f"its ports do not go by polarisation, column and row on an array of {panel}: "
            f"pass --port-order {order} (or polarisation,column,row if they do)"
        )
    if doubts_panel and (better := panel_evidence.better_panel(samples, USUAL_PRECODER_PANEL)):
        raise AncinetError(
            f"its precoders do not fit the usual array of {USUAL_PRECODER_PANEL}: "
            f"pass {better} (or the array that you know them to be for)"
        )


def _check_junk(file: StoredChannels, samples: np.ndarray) -> None:
    junk = band_evidence.junk_subcarriers(samples)
    if not len(junk):
        return
    share = np.square(np.abs(samples[:, junk])).sum() / np.square(np.abs(samples)).sum()
    positions = file.form.subcarrier_positions
    indices = np.sort(junk if positions is None else positions[junk])
    raise AncinetError(
        f"a few subcarriers stand far above their neighbours, with {share:.0%} of the energy, as junk does: "
        f"pass --null-subcarriers {format_indices(indices)} (or none, if they are channel)"
    )
