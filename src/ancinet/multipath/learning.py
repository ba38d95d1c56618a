"""Learn, from noisy reports alone, an array's errors and the tables that suit its channels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import scaling
from ancinet.core.arrays import Channels, energies
from ancinet.core.threads import map_rows, spans, thread_map
from ancinet.csi.link import Link
from ancinet.multipath.budget import most_paths
from ancinet.multipath.coder import PathCoder
from ancinet.multipath.effort import USUAL_EFFORT, effort_of
from ancinet.multipath.frames import Frame
from ancinet.multipath.geometry import Space
from ancinet.multipath.priors import guessed_tables, learn_tables
from ancinet.multipath.records import MAX_RECORDS, Coded
from ancinet.multipath.syntax import Tables

BUDGETS = 64, 90, 128, 180, 256, 400, 700  # bits, for one gain a path
PATH_SYMBOLS = 100_000  # roughly how many paths one round of learning sees
ROUNDS = 3
BATCH = 16  # reports that a thread takes at a time
CALIBRATION_ENTRIES = 2**18
CALIBRATION_PATHS = 2, 3, 4, 6, 8, 12, 16, 16, 24  # few at first, so that extra paths cannot hide the errors
QUICK = effort_of(USUAL_EFFORT)._replace(more_counts=0, retries=0)

Encoder = Callable[[Tables, np.ndarray, int], Coded]  # takes tables, samples and bits


class Batch(NamedTuple):
    indices: np.ndarray  # of samples
    bits: int


def learn_frame(noisy: Channels, link: Link) -> Frame:
    """The frame whose antenna gains best explain `noisy`, complex [report, rx × delay, angle].

    If the link does not say how many subcarriers lie behind its delay rows, the best of a few is taken.
    """
    few = noisy[: min(256, max(8, CALIBRATION_ENTRIES // link.entries))]
    unit = scaling.divide(few, np.sqrt(energies(few)))
    rows = link.band.subcarriers
    periods = [link.band.uncut] if link.band.uncut else sorted({rows, 3 * rows // 2, 2 * rows, 4 * rows, 32 * rows})
    coders = [_untrained(Frame(link, period)) for period in periods]
    if len(coders) > 1:
        coders.sort(key=lambda each: np.log(_errors(each, unit, limit=6) + 1e-9).mean())
    return _calibrate(coders[0], unit).frame


def learn_channel_tables(noisy: Channels, frame: Frame, start: Tables, paths: int = PATH_SYMBOLS) -> Tables:
    """Tables for reports like `noisy`, complex [report, rx × delay, angle], from about so many `paths`."""

    def encode(tables: Tables, reports: Channels, bits: int) -> Coded:
        coder = PathCoder(frame, tables, effort=QUICK)
        return coder.code_paths(coder.fit(_by_antenna(reports, frame), coder.most_paths(bits)), bits)

    growth = (frame.space.planes + 6) / 8  # of a path's bits
    budgets = [int(bits * growth) for bits in BUDGETS]
    return learn_priors(frame.space, start, noisy, encode, budgets, int(paths / growth))


def learn_priors(
    space: Space,
    tables: Tables,
    samples: np.ndarray,
    encode: Encoder,
    budgets: Sequence[int],
    paths: int = PATH_SYMBOLS,
) -> Tables:
    """Code samples at each budget in turn, count what was written, and repeat with the tables that this gives."""

    def encode_batch(tables: Tables, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        coded = encode(tables, samples[batch.indices % len(samples)], batch.bits)
        missing = min(MAX_RECORDS, most_paths(space, max(budgets)) + 2) - coded.records.shape[1]
        return np.pad(coded.records, ((0, 0), (0, missing), (0, 0))), coded.counts

    paths_a_sample = sum(most_paths(space, bits) for bits in budgets) / 2  # over all the budgets
    for round_index in range(ROUNDS):
        share = 3.0 ** (round_index + 1 - ROUNDS)  # the early rounds only need to be roughly right
        count = min(len(samples), int(share * paths / paths_a_sample) + 1)
        batches: list[Batch] = []
        for budget_index, bits in enumerate(budgets):
            indices = np.arange(count) + count * (budget_index + round_index * len(budgets))
            batches.extend(Batch(indices[span], bits) for span in spans(count, BATCH))
        records, counts = map(np.concatenate, zip(*thread_map(partial(encode_batch, tables), batches), strict=True))
        tables = learn_tables(space, tables, records, counts)
    return tables


def _untrained(frame: Frame) -> PathCoder:
    return PathCoder(frame, guessed_tables(frame.space, relative=False))


def _by_antenna(reports: Channels, frame: Frame) -> Channels:
    return reports.reshape(-1, *frame.link.shape)


def _modelled(coder: PathCoder, unit: Channels, limit: int) -> Channels:
    limit = min(limit, coder.most_paths(2**16))

    def model(some: Channels) -> Channels:
        return coder.render(coder.fit(_by_antenna(some, coder.frame), limit)).reshape(some.shape)

    return map_rows(model, unit, rows=BATCH)


def _errors(coder: PathCoder, unit: Channels, limit: int) -> np.ndarray:
    return energies(unit - _modelled(coder, unit, limit))


def _calibrate(ideal: PathCoder, unit: Channels) -> PathCoder:
    """Alternate fitting paths with least squares for each antenna's gain. Keep the gains only if they help."""
    measured = np.fft.ifft(unit)
    coder = ideal
    gains = np.ones(unit.shape[2], np.complex64)
    for limit in CALIBRATION_PATHS:
        modelled = np.fft.ifft(_modelled(coder, unit, limit))
        weights = 1 / (energies(measured - modelled) + 1e-9)  # well-explained samples say the most
        products = np.einsum("s,sda->a", weights, modelled.conj() * measured)
        powers = np.einsum("s,sda->a", weights, modelled.conj() * modelled)
        ridge = 1e-3 * powers.mean()
        gains = gains * (products + ridge) / (powers + ridge)
        magnitudes = np.maximum(np.abs(gains) / np.abs(gains).mean(), 0.05)
        gains = (magnitudes * np.exp(1j * np.angle(gains))).astype(np.complex64)
        coder = replace(coder, frame=replace(coder.frame, antenna_gains=gains))
    helps = _errors(coder, unit, limit=8).mean() < 0.99 * _errors(ideal, unit, limit=8).mean()
    return coder if helps else ideal
