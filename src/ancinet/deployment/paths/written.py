"""Payloads that are written straight from records, to reach what the encoder seldom or never sends."""

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.reports import payload_bytes
from ancinet.deployment.paths.interpreter import Interpreter, widened
from ancinet.multipath import channel_kernels, syntax
from ancinet.multipath.coder import PathCoder
from ancinet.multipath.geometry import POLAR_PLANES, Space
from ancinet.multipath.precoder_coder import PrecoderCoder
from ancinet.multipath.records import new_records

WEAK_LEVEL = 1
STRONG_LEVEL = 100  # so that weak paths beside it have about 10⁻⁴ of the power
RANK_DEFICIENT_PATHS = 4


def weak_paths(space: Space, count: int, rng: np.random.Generator) -> np.ndarray:
    """The records [path, field] of `count` random paths. Writing puts each on its grid."""
    records = Interpreter().run(new_records, space)
    paths = records[:count]
    ring = syntax.RINGS_A_SPREAD * WEAK_LEVEL
    paths[:, syntax.RING] = ring
    for axis in range(space.axes):
        paths[:, syntax.POSITION + axis] = rng.integers(syntax.FINE * space.spans[axis], size=count)
    if space.planes > POLAR_PLANES:
        paths[:, syntax.LEVEL :] = rng.integers(-WEAK_LEVEL, WEAK_LEVEL + 1, (count, space.planes))
    else:
        paths[:, syntax.SPLIT] = rng.integers(syntax.splits.py_func(ring, space.planes), size=count)
        paths[:, syntax.PHASE] = rng.integers(syntax.phases.py_func(ring, 2, 0, 0), size=count)
    return records


def rank_deficient(space: Space, rng: np.random.Generator) -> np.ndarray:
    """The records of precoders whose layers differ only in weak paths."""
    records = weak_paths(space, RANK_DEFICIENT_PATHS, rng)
    records[0, syntax.RING] = syntax.RINGS_A_SPREAD * STRONG_LEVEL
    records[0, syntax.LEVEL :] = STRONG_LEVEL
    return records


def of_channel(coder: PathCoder, records: np.ndarray, bits: int) -> np.ndarray:
    """The payload, uint8 [byte], of `records` that fit in `bits`. Its step is 1, and it has no residual."""
    run = Interpreter().run
    writer = run(rc.start, rc.WRITE, np.empty(payload_bytes(bits), np.uint8))
    settings = coder.space, widened(coder.tables), coder.form(bits)
    run(channel_kernels.code_start, writer, *settings, 0.0, 0, records, False)
    run(syntax.finish, writer, bits)
    return writer.payload


def of_precoders(coder: PrecoderCoder, records: np.ndarray, bits: int) -> np.ndarray:
    """The payload, uint8 [byte], of `records` that fit in `bits`."""
    run = Interpreter().run
    writer = run(rc.start, rc.WRITE, np.empty(payload_bytes(bits), np.uint8))
    run(syntax.code_paths, writer, coder.space, widened(coder.tables), records, bits)
    run(syntax.finish, writer, bits)
    return writer.payload
