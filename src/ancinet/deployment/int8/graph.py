"""An ONNX graph that runs each node as it is added, so that the next one can be fitted to real values."""

import copy
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Arrays = dict[str, np.ndarray]


class Graph:
    """Starts with the constants of `model` and the values of its `inputs`, and with no nodes."""

    def __init__(self, model: onnx.ModelProto, inputs: Arrays) -> None:
        self.model = model
        self.nodes: list[onnx.NodeProto] = []
        self.initialisers = list(model.graph.initializer)
        self.values = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.initialisers}
        self.constants = set(self.values)  # the names of all that does not depend on the inputs
        self.values |= inputs

    def run(self, node: onnx.NodeProto) -> None:
        """Add `node`, and keep the values that it gives."""
        inputs = {name: self.values[name] for name in node.input if name}
        outputs = [name for name in node.output if name]
        types = [helper.np_dtype_to_tensor_dtype(value.dtype) for value in inputs.values()]
        graph = helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(name, kind, None) for name, kind in zip(inputs, types, strict=True)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
        )
        session = _session(self._as_model(graph).SerializeToString())
        self.values.update(zip(outputs, session.run(None, inputs), strict=True))
        self.nodes.append(node)
        if self.constants.issuperset(inputs):
            self.constants.update(outputs)

    def add(self, operator: str, *inputs: str | np.ndarray, output: str | None = None, **attributes: Any) -> str:
        """Run a new node on named values and arrays, and return the name of its result."""
        names = [source if isinstance(source, str) else self.constant(source) for source in inputs]
        output = output or f"{operator}_{len(self.nodes)}"
        self.run(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.initialisers)}"
        self.initialisers.append(numpy_helper.from_array(array, name))
        self.values[name] = array
        self.constants.add(name)
        return name

    def outputs(self) -> Arrays:
        return {output.name: self.values[output.name] for output in self.model.graph.output}

    def rerun(self, name: str, values: np.ndarray) -> Arrays:
        """The outputs, were the tensor `name` to hold other `values`."""
        graph = self.fork()
        graph.values[name] = values
        changed = {name}
        for node in self.nodes:
            if changed.intersection(node.input):
                graph.run(node)
                changed.update(node.output)
        return graph.outputs()

    def keep_only(self, names: Collection[str]) -> None:
        """Free the values of all but `names`."""
        self.values = {name: value for name, value in self.values.items() if name in names}

    def fork(self) -> "Graph":
        """A copy to try things on, which shares the arrays."""
        other = copy.copy(self)
        other.nodes = self.nodes.copy()
        other.initialisers = self.initialisers.copy()
        other.values = self.values.copy()
        other.constants = self.constants.copy()
        return other

    def finished(self) -> onnx.ModelProto:
        """The model, less whatever its outputs do not need."""
        original = self.model.graph
        needed = {output.name for output in original.output}
        nodes: list[onnx.NodeProto] = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.insert(0, node)
        initialisers = [tensor for tensor in self.initialisers if tensor.name in needed]
        return self._as_model(helper.make_graph(nodes, original.name, original.input, original.output, initialisers))

    def _as_model(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        return helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)


@lru_cache(maxsize=512)
def _session(model: bytes) -> Any:
    # Hundreds of these are alive at once, so none may hold threads or memory.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options)
