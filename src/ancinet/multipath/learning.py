"""Learn, from noisy samples alone, an array's errors and the tables that suit its channels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import scaling
from ancinet.core.arrays import Channels, energies
from ancinet.core.errors import AncinetError
from ancinet.core.threads import map_rows, spans, thread_map
from ancinet.multipath.budget import most_paths
from ancinet.multipath.coder import BATCH, MAX_FLAG_BITS, PathCoder
from ancinet.multipath.geometry import Space, make_space
from ancinet.multipath.priors import first_tables, learn_tables
from ancinet.multipath.records import Coded
from ancinet.multipath.syntax import Tables

BUDGETS = 64, 90, 128, 180, 256, 400, 700  # bits
PATH_SYMBOLS = 100_000  # roughly how many paths one round of learning sees
ROUNDS = 3
CALIBRATION_SAMPLES = 256
CALIBRATION_PATHS = 2, 3, 4, 6, 8, 12, 16, 16, 24  # few at first, so that extra paths cannot hide the errors

Encoder = Callable[[Tables, np.ndarray, int], Coded]  # takes tables, samples and bits


class Batch(NamedTuple):
    indices: np.ndarray  # of samples
    bits: int


def learn_array(noisy: Channels, subcarriers: int | None = None) -> PathCoder:
    """A coder with the antenna gains that best explain `noisy`, complex [sample, delay, angle], and untrained tables.

    `subcarriers` is the period of the delay axis, in rows. If it is not given, the best of a few is taken.
    """
    few = noisy[:CALIBRATION_SAMPLES]
    unit = scaling.divide(few, np.sqrt(energies(few)))
    _, rows, antennas = unit.shape
    if subcarriers is None:
        periods = sorted({rows, 3 * rows // 2, 2 * rows, 4 * rows, 32 * rows})
        coders = [_ideal_coder(rows, period, antennas) for period in periods]
        coder = min(coders, key=lambda each: np.log(_errors(each, unit, limit=6) + 1e-9).mean())
    elif subcarriers < rows:
        raise AncinetError(f"{subcarriers} subcarriers cannot give {rows} delay rows")
    else:
        coder = _ideal_coder(rows, int(subcarriers), antennas)
    return _calibrate(coder, unit)


def learn_coder(noisy: Channels, subcarriers: int | None = None) -> PathCoder:
    """`learn_array`, and the tables too."""
    coder = learn_array(noisy, subcarriers)

    def encode(tables: Tables, samples: Channels, bits: int) -> Coded:
        current = replace(coder, tables=tables)
        fitted = current.fit(samples, current.most_paths(bits))
        return current.encode(fitted, bits, is_thorough=False)

    return replace(coder, tables=learn_priors(coder.model_space, coder.tables, noisy, encode, BUDGETS))


def learn_priors(space: Space, tables: Tables, samples: np.ndarray, encode: Encoder, budgets: Sequence[int]) -> Tables:
    """Code samples at each budget in turn, count what was written, and repeat with the tables that this gives."""

    def encode_batch(tables: Tables, batch: Batch) -> Coded:
        return encode(tables, samples[batch.indices % len(samples)], batch.bits)

    paths_a_sample = sum(most_paths(space, bits) for bits in budgets) / 2  # over all the budgets
    for round_index in range(ROUNDS):
        share = 3.0 ** (round_index + 1 - ROUNDS)  # the early rounds only need to be roughly right
        count = min(len(samples), int(share * PATH_SYMBOLS / paths_a_sample) + 1)
        batches: list[Batch] = []
        for budget_index, bits in enumerate(budgets):
            indices = np.arange(count) + count * (budget_index + round_index * len(budgets))
            batches.extend(Batch(indices[span], bits) for span in spans(count, BATCH))
        coded = thread_map(partial(encode_batch, tables), batches)
        records = np.concatenate([each.records for each in coded])
        counts = np.concatenate([each.counts for each in coded])
        tables = learn_tables(space, tables, records, counts)
    return tables


def _ideal_coder(rows: int, period: int, antennas: int) -> PathCoder:
    space = make_space(rows, period, antennas)
    return PathCoder(space, first_tables(space, relative=False), np.ones(antennas, np.complex64), MAX_FLAG_BITS)


def _modelled(coder: PathCoder, unit: Channels, limit: int) -> Channels:
    limit = min(limit, coder.most_paths(2**16))
    return map_rows(lambda some: coder.render(coder.fit(some, limit)), unit, rows=BATCH)


def _errors(coder: PathCoder, unit: Channels, limit: int) -> np.ndarray:
    return energies(unit - _modelled(coder, unit, limit))


def _calibrate(ideal: PathCoder, unit: Channels) -> PathCoder:
    """Alternate fitting paths with least squares for each antenna's gain. Keep the gains only if they help."""
    measured = np.fft.ifft(unit)
    coder = ideal
    for limit in CALIBRATION_PATHS:
        modelled = np.fft.ifft(_modelled(coder, unit, limit))
        weights = 1 / (energies(measured - modelled) + 1e-9)  # well-explained samples say the most
        products = np.einsum("s,sda->a", weights, modelled.conj() * measured)
        powers = np.einsum("s,sda->a", weights, modelled.conj() * modelled)
        ridge = 1e-3 * powers.mean()
        gains = coder.antenna_gains * (products + ridge) / (powers + ridge)
        magnitudes = np.maximum(np.abs(gains) / np.abs(gains).mean(), 0.05)
        gains = magnitudes * np.exp(1j * np.angle(gains))
        coder = replace(coder, antenna_gains=gains.astype(np.complex64))
    helps = _errors(coder, unit, limit=8).mean() < 0.99 * _errors(ideal, unit, limit=8).mean()
    return coder if helps else ideal
