"""The end of a convolution that was done by a transform: its bias, its activation and its addend."""

from typing import Any

import numpy as np

from ancinet.backends.cpu import steps
from ancinet.backends.cpu.emitter import FLOAT_BYTES, LANES, MASK_BYTES, VECTOR_BYTES, groups_of
from ancinet.backends.cpu.steps import LINE_AT, WIDE, Activation, Pixels
from ancinet.core.jit import inner


@inner
def finish_line(call: Any, line: int, pixel: int, count: int, group: int, scratch: int) -> None:
    """Store `count` vectors from `line` as one group of the call's outputs, from the target's `pixel` on."""
    channels = call.target_channels
    by_pixel = FLOAT_BYTES * channels
    channel = group * LANES
    addends = call.addend
    if channel >= channels:  # outputs beyond the target's channels are summed into it
        channel = 0
        addends = call.target
    offset = pixel * by_pixel + FLOAT_BYTES * channel
    target = Pixels(call.target + offset, by_pixel, channels - channel)
    addend = Pixels(target.address, by_pixel, np.int64(0))
    if addends:
        addend = Pixels(addends + offset, by_pixel, target.lanes)

    # Signs that nobody wants all go to the spare vector of the scratch line.
    signs = scratch + LINE_AT + WIDE * VECTOR_BYTES
    by_signs = 0
    if call.signs:
        by_signs = MASK_BYTES * groups_of(call.outputs)
        signs = call.signs + pixel * by_signs + MASK_BYTES * group
    slope = np.float32(1) if call.gates else call.slope
    activation = Activation(call.bias + group * VECTOR_BYTES, slope, signs, by_signs)
    steps.finish_row(line, count, activation, addend, target)
