"""Code what the paths leave: its scale, its spread by delay and by beam, a step, and a level for each number.

A profile's entries count half octaves below its widest, and one at its `depth` stands for nothing at all.
A depth of 0 stands for a flat profile.
"""

import math
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import range_coder as rc
from ancinet.bitstream.quantiser_kernels import LARGEST_STEP, NARROWEST, STEPS, STEPS_PER_OCTAVE
from ancinet.bitstream.range_coder import Coder
from ancinet.core.jit import ONE, ZERO, allocating, inner, kernel
from ancinet.multipath import syntax, trellis
from ancinet.multipath.channel_kernels import Format, code_start, steps_per_octave
from ancinet.multipath.geometry import Space
from ancinet.multipath.records import new_records
from ancinet.multipath.syntax import RING, Tables

SCALES = np.int64(256)
SCALES_PER_OCTAVE = 8
LARGEST_SCALE = 8  # octaves above the paths' step
DEPTHS = np.int64(32)
NOTHING = -(2**20)  # a spread that no step reaches

SCALE, DEPTH = range(2)  # the fields of a header


class Profile(NamedTuple):
    header: np.ndarray
    delays: np.ndarray
    beams: np.ndarray  # [elevation × azimuth]


class Paths(NamedTuple):
    """What a writer has already settled."""

    norm_octave: float
    step: int
    records: np.ndarray


@inner
def _code_entries(coder: Coder, entries: np.ndarray, depth: int) -> None:
    """Each as a change from the one before, at odds that follow how often they have changed so far."""
    changes = 0
    value = ZERO
    for index in range(len(entries)):
        if rc.choice(coder, entries[index] != value, 2 * changes + 1, 2 * index + 2):
            changes += 1
            direction = 1 if rc.choice(coder, entries[index] > value, ONE, ONE + 1) else -1
            value += direction
            while 0 < value < depth and rc.choice(coder, entries[index] != value, ONE, ONE + 1):
                value += direction
        value = min(max(value, 0), depth)
        entries[index] = value


@allocating
def _code_profile(coder: Coder, space: Space, profile: Profile, has_paths: bool) -> np.ndarray:
    """Return the spread of each number of an image, on the grid of the steps."""
    header = profile.header
    # Without paths, their step is free to be the scale.
    header[SCALE] = rc.uniform(coder, header[SCALE], SCALES) if has_paths else LARGEST_SCALE * SCALES_PER_OCTAVE
    if rc.choice(coder, header[DEPTH] > 0, ONE, ONE + 1):
        header[DEPTH] = 1 + rc.uniform(coder, header[DEPTH] - 1, DEPTHS)
        _code_entries(coder, profile.delays, header[DEPTH])
        _code_entries(coder, profile.beams, header[DEPTH])
    else:
        header[DEPTH] = 0
    delays, azimuths, elevations = space.sizes
    width = space.planes * azimuths
    spreads = np.empty(delays * elevations * width, np.int32)
    for index in range(len(spreads)):
        row = index // width
        delay = profile.delays[row // elevations]
        beam = profile.beams[row % elevations * azimuths + index % azimuths]
        is_sent = max(delay, beam) < header[DEPTH] or header[DEPTH] == 0
        spreads[index] = NARROWEST - (delay + beam) * (STEPS_PER_OCTAVE // 2) if is_sent else NOTHING
    return spreads


@inner
def _scale_octave(paths_octave: float, code: int) -> float:
    return paths_octave + LARGEST_SCALE - code / SCALES_PER_OCTAVE


@kernel
def encode(
    space: Space,
    tables: Tables,
    form: Format,
    paths: Paths,
    profile: Profile,
    values: np.ndarray,
    widest: float,
    finest: float,
    level_tables: np.ndarray,
    lengths: np.ndarray,
    payload: np.ndarray,
) -> bool:
    """Write `payload` anew, with `values` after its paths. Return whether there was room.

    `values` are a flat image, whose `widest` spread and `finest` useful step are shares of the sample's norm too.
    """
    levels = np.empty(len(values), np.int64)
    step = ZERO
    has_paths = paths.records[0, RING] > 0
    first_step = paths.step
    if not has_paths:
        first_step = round((paths.norm_octave + math.log2(widest)) * steps_per_octave(form.bits))
    for mode in rc.MEASURE, rc.WRITE:
        coder = rc.start(mode, payload)
        start = code_start(coder, space, tables, form, paths.norm_octave, first_step, paths.records, np.bool_(True))
        below_largest = _scale_octave(start.octave, ZERO) - paths.norm_octave - math.log2(widest)
        profile.header[SCALE] = min(max(round(below_largest * SCALES_PER_OCTAVE), 0), SCALES - 1)
        spreads = _code_profile(coder, space, profile, has_paths)
        if mode == rc.MEASURE:
            room = form.bits - rc.bits_used(coder) - math.log2(STEPS) - 1e-2
            if room <= 0 or not start.has_residual:
                return False
            scale = 2 ** (_scale_octave(start.octave, profile.header[SCALE]) - paths.norm_octave)
            for index in range(len(values)):
                values[index] /= scale
            too_fine = min(round(STEPS_PER_OCTAVE * math.log2(LARGEST_STEP * scale / finest)), STEPS)
            step = trellis.fit_levels(values, spreads, lengths, room, too_fine, levels)
        else:
            trellis.code_levels(coder, step, spreads, level_tables, levels, values)
            syntax.finish(coder, form.bits)
    return True


@kernel
def decode(
    space: Space,
    tables: Tables,
    form: Format,
    profile: Profile,
    level_tables: np.ndarray,
    payload: np.ndarray,
    values: np.ndarray,
) -> float:
    """Fill `values`, a flat image, from a payload that has a residual. Return their unit, in steps of the paths."""
    coder = rc.start(rc.READ, payload)
    start = code_start(coder, space, tables, form, 0.0, ZERO, new_records(space), np.bool_(False))
    spreads = _code_profile(coder, space, profile, start.paths > 0)
    trellis.code_levels(coder, ZERO, spreads, level_tables, np.zeros(len(values), np.int64), values)
    return 2 ** _scale_octave(0.0, profile.header[SCALE])


@kernel
def flatten(wanted: np.ndarray, tolerance: float, depth: int, entries: np.ndarray) -> None:
    """Fill `entries` so that they follow `wanted`, and change only where it is over `tolerance` away."""
    value = 0
    for index in range(len(wanted)):
        if abs(wanted[index] - value) > tolerance:
            value = min(round(wanted[index]), depth)
        entries[index] = value
