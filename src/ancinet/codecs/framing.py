"""Choose, from training data, how many delay rows a model takes and where they lie."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ancinet.bitstream import scaling
from ancinet.codecs.site import Site
from ancinet.core.arrays import MAX_ENTRIES, Channels, energies
from ancinet.core.errors import AncinetError, whole_number
from ancinet.csi.data import Csi
from ancinet.csi.link import Band
from ancinet.csi.noise_floor import ALL_NOISE, noise_shares
from ancinet.csi.nulls import filled
from ancinet.csi.transforms import power_profile
from ancinet.csi.window import Window, delay_powers

LEAST_ROWS = 32
ROWS_AT_ONCE = 8
NEGLIGIBLE = 5e-4  # of the signal's energy may lie outside the rows that are kept by default
FEWEST_ALIGNED = 16  # subcarriers
COMPARED_SAMPLES = 256
ALIGNMENT_SHARE = 0.75  # of a linear codec's bits may be left, with the start's own, for alignment to be chosen

Worth = Callable[[np.ndarray], np.ndarray]  # from a delay profile, how much of each row's energy a codec recovers


@lru_cache(16)  # every call of a codec asks for its window several times
def window_on(band: Band, rows: int, site: Site, worth: Worth) -> Window:
    """The window on `band` of a model of `rows` rows."""
    profile = np.ones(rows) / rows if site.delay_profile is None else np.array(site.delay_profile)
    if site.aligns:
        return Window(band, worth(profile + 1e-9) + profile / (profile.max() + 1e-9), aligns=True)
    trained = site.link.band if site.link else None
    if trained and (trained.subcarriers, trained.is_cut) == (band.subcarriers, band.is_cut):
        # The model has learned wherever this placing puts the paths, so all that counts is to lose nothing.
        window = _centred(band, rows)
        return window if site.usual_start is None else replace(window, usual_start=site.usual_start % window.choices)
    return Window(band, worth(profile + 1e-9))


@lru_cache(16)
def whole_band(band: Band) -> Window:
    """The window of a model that takes all the rows as they come."""
    return Window(band, np.ones(band.subcarriers))


def _centred(band: Band, rows: int) -> Window:
    """Keeps the most energy and, where it is all the same, keeps it in the middle."""
    return Window(band, 1 - NEGLIGIBLE * np.linspace(-1, 1, rows) ** 2)


def learn_framing(examples: Csi, rows: int | None, is_noisy: bool, worth: Worth) -> Site:
    """A site whose delay profile has `rows` rows or, by default, all that hold signal."""
    link = examples.link
    whole = filled(examples)
    band = whole.link.band
    powers = delay_powers(whole, Window(band, np.ones(1)).resolution)[whole.energies().ravel() > 0]
    if is_noisy:
        powers = _without_noise(powers, noise_shares(examples)[examples.energies() > 0], band)
    aligns = _has_timing_offsets(whole)
    if rows is None:
        rows = _rows_with_signal(_from_peaks(powers) if aligns else powers, band)
    rows = whole_number(rows, f"--delay-rows, for data of {band.subcarriers} rows,", 1, band.subcarriers)
    if rows * link.panel.ports > MAX_ENTRIES:
        raise AncinetError(f"a model takes samples of up to {MAX_ENTRIES:,} entries: lower --delay-rows")
    centred = _centred(band, rows)
    if aligns:
        centred = replace(centred, aligns=True)
        site = Site(link, _profile(centred, whole, _peak_starts(centred, whole)), aligns=True)
    else:
        site = Site(link, usual_start=_one_start(centred, powers) if rows < band.subcarriers else None)
    window = window_on(band, rows, site, worth)
    return replace(site, delay_profile=_profile(window, whole, window.place(whole)))


def _peak_starts(window: Window, csi: Csi) -> np.ndarray:
    """Starts that put every report's strongest delay on the same row, with the most energy in the window."""
    powers = delay_powers(csi, window.resolution)
    by_row = window.recovered(_from_peaks(powers))[0, :: window.resolution]
    return (powers.argmax(axis=1) + window.resolution * by_row.argmax()) % window.choices


def _from_peaks(powers: np.ndarray) -> np.ndarray:
    """The mean of `powers` [report, delay], each from its own strongest delay on: [1, delay]."""
    delays = (powers.argmax(axis=1)[:, None] + np.arange(powers.shape[1])) % powers.shape[1]
    return np.take_along_axis(powers, delays, axis=1).mean(axis=0, keepdims=True)


def _has_timing_offsets(csi: Csi) -> bool:
    """Whether the reports are far more alike once their strongest delays coincide, as a card's packets are."""
    band = csi.link.band
    if band.uncut != band.subcarriers or band.subcarriers < FEWEST_ALIGNED:
        return False
    few = csi[: max(1, COMPARED_SAMPLES // (csi.steps * csi.link.receivers))]
    window = Window(band, np.ones(band.subcarriers), aligns=True)
    aligned = window.cut(few, _peak_starts(window, few), band.subcarriers)
    return _linear_bits(aligned) + window.bits < ALIGNMENT_SHARE * _linear_bits(few.plain)


def _linear_bits(images: Channels) -> float:
    """Roughly what a linear codec would spend on each of `images`."""
    unit = scaling.divide(images, np.sqrt(energies(images))).reshape(len(images), -1)[:COMPARED_SAMPLES]
    shares = np.linalg.eigvalsh((unit @ unit.conj().T).astype(np.complex128)) / len(unit)
    return float(np.log2(1 + shares.clip(0) / NEGLIGIBLE).sum())


def _profile(window: Window, csi: Csi, starts: np.ndarray) -> tuple[float, ...]:
    return tuple(power_profile(window.cut(csi, starts, window.rows), axis=1).round(9).tolist())


def _without_noise(powers: np.ndarray, shares: np.ndarray, band: Band) -> np.ndarray:
    if shares.mean() > ALL_NOISE:
        return powers
    return (powers - shares[:, None] / band.subcarriers) / (1 - shares.mean())


def _losses(window: Window, powers: np.ndarray) -> np.ndarray:
    """The share of each report's signal outside each start, [report, start]."""
    flat = replace(window, worth=np.ones(window.rows))
    return powers.sum(axis=1, keepdims=True) / window.resolution - flat.recovered(powers)


def _rows_with_signal(powers: np.ndarray, band: Band) -> int:
    """Delay rows that came as such are all kept: someone has chosen them."""
    if band.uncut == band.subcarriers:
        for rows in range(LEAST_ROWS, 3 * band.subcarriers // 4 + 1, max(ROWS_AT_ONCE, band.subcarriers // 64)):
            if _losses(Window(band, np.ones(rows)), powers).min(axis=1).mean() < NEGLIGIBLE:
                return rows
    return band.subcarriers


def _one_start(window: Window, powers: np.ndarray) -> int | None:
    """The start that serves all reports nearly as well as their own would, if there is one."""
    losses = _losses(window, powers)
    mean_losses = losses.mean(axis=0)
    start = int(window.recovered(powers.mean(axis=0, keepdims=True)).argmax())
    return start if mean_losses[start] < max(1.5 * losses.min(axis=1).mean(), 3 * NEGLIGIBLE) else None
