"""Write one layer in the QDQ form: DequantizeLinear on all that it takes, and QuantizeLinear on what it gives."""

from typing import NamedTuple

import numpy as np

from ancinet.deployment.int8.forms import Form, Plan
from ancinet.deployment.int8.graph import Graph
from ancinet.deployment.int8.layers import KERNEL_OUTPUTS, Layer
from ancinet.deployment.int8.ranges import TOP, Grid, background_range, clipped_range, whole_range
from ancinet.deployment.int8.weights import Weights, fit_weights

HEADROOM = 1.15  # over the largest value in calibration, where there are few to go by: for peaks and dense layers
ROOM = 6  # levels at each end of the background's grid, for the peaks' rounding error


class Scaled(NamedTuple):
    """Images [sample, channel, *image] that give the float network's when multiplied by `units` [channel]."""

    name: str
    units: np.ndarray | None = None  # for the float network's own

    def gains(self, units: np.ndarray | float) -> np.ndarray | float:
        """What puts them in other `units`."""
        return (1 if self.units is None else self.units) / units


class Term(NamedTuple):
    """A tensor that lies on a grid of this `step`."""

    name: str
    step: float


def in_units(graph: Graph, images: Scaled, units: np.ndarray | float, output: str | None = None) -> str:
    """The same `images` in other `units` [channel]."""
    _, channels, *image = graph.values[images.name].shape
    gains = np.asarray(images.gains(units), np.float32).reshape(channels, *[1] * len(image))
    # ONNX Runtime expands them along a row once, and then multiplies faster than it would pixel by pixel.
    expanded = graph.add("Expand", gains, np.array(image[-1:]))
    return graph.add("Mul", images.name, expanded, output=output)


def add_dense(graph: Graph, layer: Layer, wanted: np.ndarray, is_split: bool, generator: np.random.Generator) -> None:
    """Add the dense layer, fitted to give `wanted` as `layer.output`."""
    centred = graph.add("Sub", layer.input, layer.by_channel(graph.values[layer.input]).mean(axis=0))
    values = graph.values[centred].reshape(-1, 1)
    grid = background_range(values).grid() if is_split else whole_range(values).grid(headroom=HEADROOM)
    terms = _terms(graph, centred, grid, is_split)
    weights = fit_weights(layer, _sum(graph, terms), np.ones(layer.weight.shape[1]), wanted, 1, generator)

    levels = graph.constant(weights.copies(1).T)
    total = graph.constant(weights.bias.astype(np.float32))
    for term in terms:
        span = whole_range(layer.by_channel(graph.values[term.name]) @ weights.values().T)
        units = span.cautious_units()
        weight = _dequantised(graph, levels, weights.steps / units, axis=1)
        product = _rounded(graph, graph.add("MatMul", term.name, weight), span.grid(units, HEADROOM))
        part = graph.add("Mul", product.name, units.astype(np.float32))
        total = graph.add("Add", part, total, output=layer.output if term is terms[-1] else None)


def add_convolution(
    graph: Graph,
    layer: Layer,
    source: Scaled,
    wanted: np.ndarray,
    plan: Plan,
    may_flip: bool,
    generator: np.random.Generator,
) -> Scaled:
    """Add the convolution of `source`, fitted to give `wanted`. Its units are positive, unless it `may_flip` them."""
    form, band = plan
    if form in (Form.PLAIN, Form.SPLIT):
        return _add_piece(graph, layer, source, wanted, form, may_flip, generator)

    height = wanted.shape[2]
    pieces = []
    for rows in filter(None, [range(band.start), band, range(band.stop, height)]):
        piece, taken = layer.cut(rows, height)
        name = graph.add("Slice", source.name, np.array([taken.start]), np.array([taken.stop]), np.array([2]))
        piece_source = source._replace(name=name)
        piece_wanted = wanted[:, :, rows.start : rows.stop]
        piece_form = form if rows == band else Form.PLAIN
        pieces.append(_add_piece(graph, piece, piece_source, piece_wanted, piece_form, may_flip, generator))
    *others, last = pieces
    assert last.units is not None
    names = [in_units(graph, piece, last.units) for piece in others]
    return Scaled(graph.add("Concat", *names, last.name, axis=2), last.units)


def _add_piece(
    graph: Graph,
    layer: Layer,
    source: Scaled,
    wanted: np.ndarray,
    form: Form,
    may_flip: bool,
    generator: np.random.Generator,
) -> Scaled:
    is_split = form is not Form.PLAIN
    terms, input_units = _rounded_images(graph, layer, source, is_split)
    copies = _copies(layer, form)
    weights = fit_weights(layer, _sum(graph, terms), input_units, wanted, copies, generator)

    span = clipped_range(_unrounded(graph, layer, terms[0], weights))
    units = span.units(may_flip)
    total = _convolved(graph, layer, terms[0], weights, copies, units, span.grid(units))
    if is_split:
        unbiased = weights._replace(bias=np.zeros(len(units)))
        span = whole_range(_unrounded(graph, layer, terms[1], unbiased))
        peak_units = span.units(may_flip=True)
        peaks = _convolved(graph, layer, terms[1], unbiased, copies, peak_units, span.grid(peak_units))
        rescaled = in_units(graph, Scaled(peaks, np.tile(peak_units, copies)), np.tile(units, copies))
        total = graph.add("Add", total, rescaled)
    if copies > 1:
        total = _sum_of_copies(graph, total, copies)
    return Scaled(total, units / copies)


def _copies(layer: Layer, form: Form) -> int:
    """Of each output, whose mean is finer than any one of them. Those that fill a kernel's spare outputs are free."""
    if form is Form.PLAIN or layer.groups > 1:
        return 1
    return max(2 if form is Form.DOUBLED_BAND else 1, KERNEL_OUTPUTS // len(layer.weight))


def _sum_of_copies(graph: Graph, name: str, copies: int) -> str:
    _, channels, *image = graph.values[name].shape
    by_copy = graph.add("Reshape", name, np.array([-1, copies, channels // copies, *image]))
    return graph.add("ReduceSum", by_copy, np.array([1]), keepdims=0)


def _rounded_images(graph: Graph, layer: Layer, source: Scaled, is_split: bool) -> tuple[list[Term], np.ndarray]:
    """A convolution's input as terms, and their units [channel]."""
    values = layer.by_channel(graph.values[source.name])
    if source.units is not None and not is_split:  # the convolution before has left it in units that will do
        return _terms(graph, source.name, clipped_range(values).grid(), is_split), source.units
    span = background_range(values) if is_split else clipped_range(values)
    change = span.units(may_flip=True)
    units = change if source.units is None else change * source.units
    return _terms(graph, in_units(graph, source, units), span.grid(change), is_split), units


def _terms(graph: Graph, name: str, grid: Grid, is_split: bool) -> list[Term]:
    """Rounded tensors that add up to `name`: one on `grid`, and if it `is_split` the peaks beyond that."""
    if not is_split:
        return [_rounded(graph, name, grid)]
    ends = min(ROOM, grid.zero), max(TOP - ROOM, grid.zero)
    limits = [np.array(grid.step * (level - grid.zero), np.float32) for level in ends]
    beyond = graph.add("Sub", name, graph.add("Clip", name, *limits))
    peaks = _rounded(graph, beyond, whole_range(graph.values[beyond].reshape(-1, 1)).grid(headroom=HEADROOM))
    return [_rounded(graph, graph.add("Sub", name, peaks.name), grid), peaks]


def _sum(graph: Graph, terms: list[Term]) -> np.ndarray:
    return np.sum([graph.values[term.name] for term in terms], axis=0)


def _unrounded(graph: Graph, layer: Layer, term: Term, weights: Weights) -> np.ndarray:
    """The convolution's output [position, channel]. Nothing takes this node, so the finished model is without it."""
    name = graph.add("Conv", term.name, weights.values(), weights.bias.astype(np.float32), **layer.attributes)
    return layer.by_channel(graph.values.pop(name))


def _convolved(
    graph: Graph, layer: Layer, term: Term, weights: Weights, copies: int, units: np.ndarray, grid: Grid
) -> str:
    """One integer convolution, in `units` [output]. Each of the `copies` of an output is rounded at its own offset."""
    signs = np.tile(np.sign(units), copies).astype(np.int8)
    levels = graph.constant((weights.copies(copies).T * signs).T)
    steps = np.tile(weights.steps / np.abs(units), copies).astype(np.float32)

    offsets = grid.step * ((np.arange(copies) + 0.5) / copies - 0.5)
    bias = (offsets[:, None] + weights.bias / units).ravel()
    bias_steps = steps * np.float32(term.step)
    bias_levels = graph.constant(np.round(bias / bias_steps).clip(-(2**30), 2**30).astype(np.int32))

    parameters = _dequantised(graph, levels, steps, axis=0), _dequantised(graph, bias_levels, bias_steps, axis=0)
    return _rounded(graph, graph.add("Conv", term.name, *parameters, **layer.attributes), grid).name


def _rounded(graph: Graph, name: str, grid: Grid) -> Term:
    step = graph.constant(np.array(grid.step, np.float32))
    zero = graph.constant(np.array(grid.zero, np.uint8))
    levels = graph.add("QuantizeLinear", name, step, zero)
    return Term(graph.add("DequantizeLinear", levels, step, zero), grid.step)


def _dequantised(graph: Graph, levels: str, steps: np.ndarray, axis: int) -> str:
    zeros = np.zeros(len(steps), graph.values[levels].dtype)
    return graph.add("DequantizeLinear", levels, steps.astype(np.float32), zeros, axis=axis)
