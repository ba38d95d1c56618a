"""What lies between convolutions: tanh, residual sums, and the joining of two branches.

A `call` is a record with the fields of `calls.Call`. Each function does the pixels from `first` to `stop`.
"""

from typing import Any

import numpy as np

from ancinet.backends.cpu import steps
from ancinet.backends.cpu.emitter import FLOAT_BYTES, LANES, Emitter, Value, step
from ancinet.core.jit import inner


@step
def _sum_lanes(e: Emitter, source: Value, lanes: Value, addend: Value, added: Value, slope: Value, to: Value) -> None:
    """The leaky ReLU of `lanes` numbers, once the first `added` of them have had their addends."""
    mask = e.first_lanes(lanes)
    total = e.add(e.load_lanes(source, mask), e.load_lanes(addend, e.first_lanes(added)))
    e.store_lanes(to, lanes, e.leak(e.positive(total), total, slope))


@step
def _move_lanes(e: Emitter, source: Value, lanes: Value, target: Value) -> None:
    e.store_lanes(target, lanes, e.load_lanes(source, e.first_lanes(lanes)))


@inner
def tanh(call: Any, first: int, stop: int) -> None:
    """target = tanh(source)."""
    count = stop * call.inputs
    for done in range(first * call.inputs, count, LANES):
        steps.tanh_lanes(call.source + FLOAT_BYTES * done, count - done, call.target + FLOAT_BYTES * done)


@inner
def add(call: Any, first: int, stop: int) -> None:
    """target = leaky ReLU(source + addend)."""
    # The fields are read once, since the compiler cannot tell that the stores leave them alone.
    source = call.source
    addend = call.addend
    target = call.target
    slope = call.slope
    count = stop * call.inputs
    for done in range(first * call.inputs, count, LANES):
        at = FLOAT_BYTES * done
        added = count - done if addend else np.int64(0)
        _sum_lanes(source + at, count - done, addend + at, added, slope, target + at)


@inner
def join(call: Any, first: int, stop: int) -> None:
    """Each pixel of the target gets the source's channels, and then the addend's."""
    target = call.target + FLOAT_BYTES * first * call.outputs
    others = call.outputs - call.inputs
    _spread(call.source + FLOAT_BYTES * first * call.inputs, call.inputs, stop - first, target, call.outputs)
    after_source = target + FLOAT_BYTES * call.inputs
    _spread(call.addend + FLOAT_BYTES * first * others, others, stop - first, after_source, call.outputs)


@inner
def _spread(source: int, channels: int, pixels: int, target: int, target_channels: int) -> None:
    for done in range(0, channels, LANES):
        for pixel in range(pixels):
            source_at = source + FLOAT_BYTES * (pixel * channels + done)
            target_at = target + FLOAT_BYTES * (pixel * target_channels + done)
            _move_lanes(source_at, channels - done, target_at)
