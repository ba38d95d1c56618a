"""Layers as lists of calls, which one compiled function makes without the GIL.

Images are float32 [sample, row, column, channel]. Calls hold addresses, so one compilation serves every layout.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import carray

from ancinet.backends.cpu import buffers, direct, elementwise, fourier, steps, winograd
from ancinet.backends.cpu.crew import alone, as_pointer, close_offer, leave_offer, open_offer, takes_offer, takes_part
from ancinet.backends.cpu.emitter import FLOAT_BYTES, LANES, VECTOR_BYTES, groups_of
from ancinet.core.jit import inner, kernel

# The kinds of call.
FOURIER, DIRECT, WINOGRAD, DENSE, TANH, SUM, JOIN, TRANSFORM_TAPS, RESTORE_TAPS = range(9)


class Call(NamedTuple):
    """target = leaky ReLU(source ⋆ filters + bias) + addend. An address of 0 leaves its part out."""

    kind: int
    samples: int
    height: int
    width: int
    inputs: int
    outputs: int
    source_channels: int  # if fewer than the inputs, they are read again
    target_channels: int  # if fewer than the outputs, those are summed into them
    reach_down: int = 0
    reach_across: int = 0
    slope: float = 1.0
    source: int = 0
    target: int = 0
    filters: int = 0
    bias: int = 0
    addend: int = 0
    signs: int = 0  # where to note which outputs are positive: 16 bits for each pixel and group of channels
    # The way back is a convolution too, of a gradient. With `gates`, the slope applies to the source instead.
    gates: int = 0  # the signs that were noted on the way forward
    sums: int = 0  # of the gated source, [group, position in a strip, lane]
    partner: int = 0  # images like the target, to be correlated with the source
    products: int = 0  # that correlation, or its spectra


_RECORD = np.dtype([(name, np.float32 if name == "slope" else np.int64) for name in Call._fields], align=True)


@inner
def _make_once(records: np.ndarray, crew: Any) -> None:
    for at in range(0, steps.LINE_AT, VECTOR_BYTES):
        steps.clear(crew.scratch + at)
    for call in records:
        if call.kind == FOURIER:
            fourier.convolve(call, crew)
        elif call.kind == DIRECT:
            direct.convolve(call, crew)
        elif call.kind == WINOGRAD:
            winograd.convolve(call, crew)
        elif call.kind == DENSE:
            direct.dense(call, crew)
        elif call.kind == TRANSFORM_TAPS:
            fourier.transform_taps(call, crew.scratch)
        elif call.kind == RESTORE_TAPS:
            fourier.restore_taps(call, crew.scratch)
        else:
            while takes_part(crew, call.samples * call.height * call.width):
                _on_pixels(call, crew.first, crew.stop)


@inner
def _on_pixels(call: Any, first: int, stop: int) -> None:
    if call.kind == TANH:
        elementwise.tanh(call, first, stop)
    elif call.kind == SUM:
        elementwise.add(call, first, stop)
    else:
        elementwise.join(call, first, stop)


@inner
def _make_for_each(records: np.ndarray, crew: Any, source: int, target: int, samples: int) -> None:
    """Take each sample through all the calls, while it is in cache. A dense layer takes them all at once."""
    first = records[0]
    last = records[-1]
    first.samples = samples if first.kind == DENSE else 1
    for sample in range(0, samples, max(first.samples, 1)):
        first.source = source + FLOAT_BYTES * sample * first.height * first.width * first.source_channels
        last.target = target + FLOAT_BYTES * sample * last.height * last.width * last.target_channels
        open_offer(crew)
        _make_once(records, crew)
        close_offer(crew)


@kernel
def make_calls(records: np.ndarray, crews: np.ndarray, source: int, target: int, samples: int) -> None:
    """Make the calls on `samples` from `source` to `target`; or, with no source, once as they stand.

    `crews` holds this thread's record. One kernel serves a partner too, since each kernel takes time to load.
    """
    crew = crews[0]
    if crew.member > 0:
        while takes_offer(crew):
            _make_once(carray(as_pointer(crew.records), crew.calls, records.dtype), crew)
            leave_offer(crew)
    elif source:
        _make_for_each(records, crew, source, target, samples)
    else:
        _make_once(records, crew)


def assist(crews: np.ndarray) -> None:
    """Be the partner of whoever offers calls, until none has for a moment."""
    make_calls(np.empty(0, _RECORD), crews, 0, 0, 0)


class Program:
    """Calls, with the arrays that they point into kept alive. With `goes_back`, they carry gradients."""

    def __init__(self, goes_back: bool = False) -> None:
        self.goes_back = goes_back
        self.calls: list[Call] = []
        self.held: list[Any] = []

    def add(self, kind: int, shape: tuple[int, ...], outputs: int, **fields: Any) -> None:
        """`shape` is that of the source: samples, inputs, height and width. Arrays stand for their addresses."""
        samples, inputs, height, width = shape
        self.held.append(fields)
        numbers = {"source_channels": inputs, "target_channels": outputs}
        for name, value in fields.items():
            numbers[name] = _as_number(value)
        self.calls.append(Call(kind, samples, height, width, inputs, outputs, **numbers))

    def kind_for(self, outputs: int, inputs: int, height: int, width: int) -> int:
        """The fastest call for a convolution by a weight of this shape."""
        if winograd.suits(inputs, height, width) and not self.goes_back:
            return WINOGRAD
        return DIRECT if direct.is_direct(outputs, inputs, height, width) else FOURIER

    def add_convolution(self, weight_shape: tuple[int, ...], like: tuple[int, ...], **fields: Any) -> None:
        """`like` is the shape of images with the same samples, height and width."""
        outputs, inputs, height, width = weight_shape
        kind = self.kind_for(*weight_shape)
        source_shape = like[0], inputs, *like[2:]
        self.add(kind, source_shape, outputs, reach_down=height // 2, reach_across=width // 2, **fields)

    def add_filters(self, taps: np.ndarray, room: np.ndarray) -> np.ndarray:
        """What a convolution by `taps` multiplies by. That is `room`, once this call has filled it."""
        inputs, height, width, outputs = taps.shape
        kind = self.kind_for(outputs, inputs, height, width)
        if kind == WINOGRAD:
            return winograd.filters_of(taps)
        if kind == DIRECT:
            return taps.transpose(1, 2, 0, 3).copy()
        self.add(TRANSFORM_TAPS, (inputs, outputs, height, width), outputs, source=taps, target=room)
        return room

    def prepare(self) -> tuple[np.ndarray, np.ndarray]:
        """The calls as records, and scratch space for them."""
        scratch_floats = max(map(_scratch_bytes, self.calls)) // FLOAT_BYTES
        return np.array(self.calls, _RECORD), buffers.flat(scratch_floats)

    def run(self) -> None:
        """Make the calls once."""
        records, scratch = self.prepare()
        make_calls(records, alone(scratch), 0, 0, 0)


def _scratch_bytes(call: Call) -> int:
    if call.kind in (DENSE, TANH, SUM, JOIN):
        return steps.TILES_AT
    if call.kind == DIRECT:
        return steps.TILES_AT + direct.padded_bytes(call) + VECTOR_BYTES
    groups = groups_of(call.inputs) + groups_of(call.outputs)
    return winograd.scratch_bytes(groups) if call.kind == WINOGRAD else fourier.scratch_bytes(groups, call.height)


def _as_number(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if hasattr(value, "data_ptr"):  # a tensor of training
        return value.data_ptr()
    return 0 if value is None else value


def taps_of(weight: np.ndarray) -> np.ndarray:
    """A convolution's weight [output, input, row, column] as taps [input, row, column, output]."""
    return weight.transpose(1, 2, 3, 0).copy()


def filter_floats(taps: np.ndarray) -> int:
    """The room that their spectra take. Half precision keeps them near the core, with an error near −70 dB."""
    return steps.BINS * len(taps) * groups_of(taps.shape[3]) * LANES


def whole_vectors(values: np.ndarray) -> np.ndarray:
    """`values`, with the last axis padded so that it can be read a vector at a time."""
    *others, length = values.shape
    padded = np.zeros((*others, groups_of(length) * LANES), values.dtype)
    padded[..., :length] = values
    return padded
