"""Find the convolutions and dense layers of an ONNX graph, and see each as matrices that act on rows of taps."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from ancinet.core.errors import AncinetError
from ancinet.deployment.int8.graph import Graph

WITHOUT_INTEGER_FORM = {"ConvTranspose", "LSTM", "GRU", "RNN"}
WITH_INNER_GRAPHS = {"If", "Loop", "Scan"}
KERNEL_INPUTS = 4  # channels that an integer convolution takes at a time
KERNEL_OUTPUTS = 16  # and that it gives
LEAST_ROWS = 16  # of images that are worth cutting
UNTRAINED = "orientation."  # begins the names of the constants that steer precoders, which must stay exact

log = logging.getLogger("ancinet")


@dataclass(frozen=True)
class Layer:
    """A dense layer takes [..., channel], and a convolution [sample, channel, *image]."""

    input: str
    output: str
    weight: np.ndarray  # [output, input of its group, *kernel]
    bias: np.ndarray  # [output]
    attributes: dict[str, Any]  # of a convolution

    @property
    def is_dense(self) -> bool:
        return self.weight.ndim == 2

    @property
    def groups(self) -> int:
        return self.attributes.get("group", 1)

    def can_be_cut(self, outputs: np.ndarray) -> bool:
        """Whether it is a convolution that keeps the rows of its images, and `outputs` have enough of them."""
        if outputs.ndim != 4 or self.is_dense or outputs.shape[2] < LEAST_ROWS:
            return False
        top, _, bottom, _ = self.attributes.get("pads", [0] * 4)
        is_plain = all(self.attributes.get(name, [1])[0] == 1 for name in ("strides", "dilations"))
        return is_plain and top + bottom == self.weight.shape[2] - 1

    def cut(self, rows: range, height: int) -> tuple["Layer", range]:
        """The convolution that gives only these of its `height` rows, and the rows of the input that it takes."""
        top, left, bottom, right = self.attributes.get("pads", [0] * 4)
        taken = range(max(rows.start - top, 0), min(rows.stop + bottom, height))
        pads = [top - (rows.start - taken.start), left, bottom - (taken.stop - rows.stop), right]
        return replace(self, attributes=self.attributes | {"pads": pads}), taken

    def by_channel(self, values: np.ndarray) -> np.ndarray:
        """Its input or its output as [position, channel]."""
        if not self.is_dense:
            values = np.moveaxis(values, 1, -1)
        return values.reshape(-1, values.shape[-1])

    def matrices(self, input_units: np.ndarray) -> np.ndarray:
        """The weight as [group, output, tap], for inputs in `input_units` [channel]. Channels vary fastest."""
        weight = np.moveaxis(self.weight, 1, -1)
        by_group = weight.reshape(self.groups, len(weight) // self.groups, -1, weight.shape[-1])
        return (by_group * input_units.reshape(self.groups, 1, 1, -1)).reshape(*by_group.shape[:2], -1)

    def as_weight(self, matrices: np.ndarray) -> np.ndarray:
        """[group, output, tap] in the shape of `weight`."""
        outputs, inputs, *kernel = self.weight.shape
        return np.moveaxis(matrices.reshape(outputs, *kernel, inputs), -1, 1)

    def taps(self, inputs: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """What the outputs at `positions`, as `by_channel` counts them, are sums of: [group, position, tap]."""
        if self.is_dense:
            return self.by_channel(inputs)[None, positions]
        kernel = self.weight.shape[2:]
        axes = len(kernel)
        pads = self.attributes.get("pads", [0] * 2 * axes)
        strides = self.attributes.get("strides", [1] * axes)
        dilations = self.attributes.get("dilations", [1] * axes)
        padded = np.pad(np.moveaxis(inputs, 1, -1), [(0, 0), *zip(pads[:axes], pads[axes:], strict=True), (0, 0)])
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
        windows = sliding_window_view(padded, spans, axis=tuple(range(1, axes + 1)))  # type: ignore[call-overload]
        windows = windows[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilations))]
        windows = np.moveaxis(windows, axes + 1, -1)  # [sample, *image, *kernel, channel]
        chosen = windows[np.unravel_index(positions, windows.shape[: axes + 1])]
        by_group = chosen.reshape(len(positions), math.prod(kernel), self.groups, -1)
        return np.moveaxis(by_group, 2, 0).reshape(self.groups, len(positions), -1)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def layer_of(node: onnx.NodeProto, graph: Graph) -> Layer | None:
    """The layer that `node` is, if it multiplies by trained weights. `graph` has run it."""
    if node.op_type not in ("Conv", "Gemm", "MatMul"):
        return None
    source, *parameters = filter(None, node.input)
    is_constant = [name in graph.constants for name in (source, *parameters)]
    is_attention = node.op_type == "MatMul" and not any(is_constant)
    if is_attention or all(is_constant) or parameters[0].startswith(UNTRAINED):
        return None
    attributes = attributes_of(node)
    weight = graph.values[parameters[0]]
    is_matrix = weight.ndim == 2 and not attributes.get("transA")
    is_convolution = node.op_type == "Conv" and attributes.get("auto_pad", b"NOTSET") == b"NOTSET"
    if not (all(is_constant[1:]) and (is_matrix or is_convolution)):
        raise AncinetError(f"--int8 has no integer form for this network's {node.op_type}, which is no plain layer")
    if is_matrix:
        weight = attributes.get("alpha", 1) * (weight if attributes.get("transB") else weight.T)
    bias = np.zeros(len(weight), np.float32)
    if len(parameters) > 1:
        bias += attributes.get("beta", 1) * graph.values[parameters[1]].ravel()
    return Layer(source, node.output[0], weight, bias, attributes if is_convolution else {})


def check_operators(*models: onnx.ModelProto) -> None:
    """Refuse what cannot be rewritten, and say which layers stay as they are."""
    operators = {node.op_type for model in models for node in model.graph.node}
    for operator in sorted(operators & WITH_INNER_GRAPHS):
        raise AncinetError(f"--int8 cannot rewrite this network's {operator}: export it without")
    if in_float := sorted(operators & WITHOUT_INTEGER_FORM):
        log.warning(
            f"ONNX Runtime has no integer form of this network's {' and '.join(in_float)}, which stays in float"
        )
