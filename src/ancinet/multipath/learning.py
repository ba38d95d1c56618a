"""Learn, from noisy samples alone, an array's errors and the tables that suit its channels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ancinet.bitstream import scaling
from ancinet.core.arrays import Channels, energies
from ancinet.core.threads import map_rows, spans, thread_map
from ancinet.multipath.coder import BATCH, Coded, PathCoder, most_paths
from ancinet.multipath.priors import first_tables, learn_tables
from ancinet.multipath.space import Space, make_space
from ancinet.multipath.syntax import Tables

BUDGETS = 64, 90, 128, 180, 256, 400, 700
PATH_SYMBOLS = 100_000  # roughly how many paths one round of learning sees
ROUNDS = 3
CALIBRATION_SAMPLES = 256
CALIBRATION_PATHS = 2, 3, 4, 6, 8, 12, 16, 16, 24  # few at first, so that extra paths cannot hide the errors


def _new_coder(shape: tuple[int, ...], period: int, gains: np.ndarray) -> PathCoder:
    space = make_space(shape[0], period, shape[1])
    return PathCoder(space, first_tables(space, relative=False), gains, flag_bits=6)


def _modelled(coder: PathCoder, unit: Channels, limit: int) -> Channels:
    limit = min(limit, most_paths(coder.space, 2**16))
    return map_rows(lambda some: coder.render(coder.fit(some, limit)), unit, rows=BATCH)


def _calibrate(coder: PathCoder, unit: Channels) -> PathCoder:
    """Alternate fitting paths with least squares for each antenna's gain."""
    measured, ideal = np.fft.ifft(unit), coder
    for limit in CALIBRATION_PATHS:
        modelled = np.fft.ifft(_modelled(coder, unit, limit))
        weights = 1 / (energies(measured - modelled) + 1e-9)  # well-explained samples say the most
        products, powers = (np.einsum("s,sda->a", weights, modelled.conj() * other) for other in (measured, modelled))
        gains = coder.antenna_gains * (products + 1e-3 * powers.mean()) / (powers + 1e-3 * powers.mean())
        gains = np.maximum(np.abs(gains) / np.abs(gains).mean(), 0.05) * np.exp(1j * np.angle(gains))
        coder = replace(coder, antenna_gains=gains.astype(np.complex64))
    errors = [energies(unit - _modelled(each, unit, 8)).mean() for each in (ideal, coder)]
    return coder if errors[1] < 0.99 * errors[0] else ideal


def learn_array(noisy: Channels) -> PathCoder:
    """A coder with the delay kernel and the antenna gains that explain the samples best."""
    few = noisy[:CALIBRATION_SAMPLES]
    unit, (rows, columns) = scaling.divide(few, np.sqrt(energies(few))), few.shape[1:]
    periods = sorted({rows, 3 * rows // 2, 2 * rows, 4 * rows, 32 * rows})
    coders = [_new_coder((rows, columns), period, np.ones(columns, np.complex64)) for period in periods]
    coder = min(coders, key=lambda each: np.log(energies(unit - _modelled(each, unit, 6)) + 1e-9).mean())
    return _calibrate(coder, unit)


def learn_priors(
    space: Space,
    tables: Tables,
    samples: np.ndarray,
    code: Callable[[Tables, np.ndarray, int], Coded],
    budgets: Sequence[int],
) -> Tables:
    """Code samples at each budget in turn, count what was written, and repeat with the tables that this gives."""
    per_budget = sum(most_paths(space, bits) for bits in budgets) / 2
    for round_index in range(ROUNDS):
        share = 3.0 ** (round_index + 1 - ROUNDS)  # the early rounds only need to be roughly right
        count = min(len(samples), int(share * PATH_SYMBOLS / per_budget) + 1)
        work = [
            (np.arange(span.start, span.stop) + count * (index + round_index * len(budgets)), bits)
            for index, bits in enumerate(budgets)
            for span in spans(count, BATCH)
        ]
        coded = thread_map(lambda item, now=tables: code(now, samples[item[0] % len(samples)], item[1]), work)  # type: ignore[misc]
        tables = learn_tables(
            space, tables, np.concatenate([c.records for c in coded]), np.concatenate([c.counts for c in coded])
        )
    return tables


def learn_coder(noisy: Channels) -> PathCoder:
    coder = learn_array(noisy)

    def code(tables: Tables, samples: Channels, bits: int) -> Coded:
        current = replace(coder, tables=tables)
        return current.encode(current.fit(samples, most_paths(coder.space, bits)), bits, is_thorough=False)

    return replace(coder, tables=learn_priors(coder.space, coder.tables, noisy, code, BUDGETS))
