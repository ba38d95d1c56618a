"""Rewrite both halves layer by layer. Each is fitted to the float network's values, from the rounded network's."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx

from ancinet.deployment.int8 import operators
from ancinet.deployment.int8.forms import Form, Plan, Trial, choose_forms, strong_band
from ancinet.deployment.int8.graph import Arrays, Graph
from ancinet.deployment.int8.layers import Layer, attributes_of, check_operators, layer_of
from ancinet.deployment.int8.operators import Scaled

TRIAL_SAMPLES = 12  # on which each layer's rounding is tried alone
SCALE_FREE = "LeakyRelu", "Relu"  # they act alike in any positive unit


class Calibration(NamedTuple):
    """What the halves are fitted on. The first few samples should be the most typical."""

    inputs: np.ndarray  # of the handset, [sample, ...]
    clean: np.ndarray  # what the base station should make of them
    error: Callable[[np.ndarray, np.ndarray], float]  # of what it does make, against a reference; a power, not in dB


def quantise(
    handset: onnx.ModelProto, station: onnx.ModelProto, calibration: Calibration, generator: np.random.Generator
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The int8 form of the two float halves, which must take any number of samples."""
    check_operators(handset, station)
    handset_plans, station_plans = _plans(handset, station, calibration, generator)

    inputs = {handset.graph.input[0].name: calibration.inputs}
    exact = Graph(handset, inputs)
    rounded_handset = Graph(handset, inputs)
    _rewrite(exact, rounded_handset, handset_plans, generator)
    rounded_station = Graph(station, rounded_handset.outputs())
    _rewrite(Graph(station, exact.outputs()), rounded_station, station_plans, generator)
    return rounded_handset.finished(), rounded_station.finished()


def _plans(
    handset: onnx.ModelProto, station: onnx.ModelProto, calibration: Calibration, generator: np.random.Generator
) -> list[dict[str, Plan]]:
    """For each half, by the names of its layers' outputs."""
    exact_handset = _ran(handset, {handset.graph.input[0].name: calibration.inputs[:TRIAL_SAMPLES]})
    exact_station = _ran(station, exact_handset.outputs())
    (reference,) = exact_station.outputs().values()

    def station_error(outputs: Arrays) -> float:
        (recovered,) = outputs.values()
        return calibration.error(recovered, reference)

    def handset_error(outputs: Arrays) -> float:
        return station_error(_ran(station, outputs).outputs())

    plans = []
    for exact, error_of in (exact_handset, handset_error), (exact_station, station_error):
        layers = filter(None, (layer_of(node, exact) for node in exact.nodes))
        trials = [_trial(exact, layer, error_of, generator) for layer in layers]
        forms = choose_forms(trials, calibration.error(reference, calibration.clean[:TRIAL_SAMPLES]))
        plans.append({trial.layer.output: Plan(form, trial.band) for trial, form in zip(trials, forms, strict=True)})
    return plans


def _ran(model: onnx.ModelProto, inputs: Arrays) -> Graph:
    graph = Graph(model, inputs)
    for node in model.graph.node:
        graph.run(node)
    return graph


def _trial(exact: Graph, layer: Layer, error_of: Callable[[Arrays], float], generator: np.random.Generator) -> Trial:
    wanted = exact.values[layer.output]
    graph = exact.fork()
    if layer.is_dense:
        operators.add_dense(graph, layer, wanted, False, generator)
    else:
        result = operators.add_convolution(graph, layer, Scaled(layer.input), wanted, Plan(), True, generator)
        operators.in_units(graph, result, 1, output=layer.output)
    rounded = graph.values[layer.output]

    def error_with(outputs: np.ndarray) -> float:
        return error_of(exact.rerun(layer.output, outputs))

    positions = wanted.size // len(layer.weight)
    if not layer.can_be_cut(wanted):
        return Trial(layer, positions, range(0), error_with(rounded), 0)
    band = strong_band(wanted)
    is_in_band = np.isin(np.arange(wanted.shape[2]), band)[:, None]
    band_error = error_with(np.where(is_in_band, rounded, wanted))
    return Trial(layer, positions, band, band_error, error_with(np.where(is_in_band, wanted, rounded)))


def _rewrite(exact: Graph, graph: Graph, plans: dict[str, Plan], generator: np.random.Generator) -> None:
    """Run the float nodes in `exact`, and build their int8 form in `graph`."""
    nodes = list(exact.model.graph.node)
    scaled: dict[str, Scaled] = {}  # what passes from one convolution to the next in its own units, by its float name
    for index, node in enumerate(nodes):
        exact.run(node)
        output = node.output[0]
        layer = layer_of(node, exact)
        if layer and layer.is_dense:
            operators.add_dense(graph, layer, exact.values[output], plans[output].form is Form.SPLIT, generator)
        elif layer:
            source = scaled.get(layer.input, Scaled(layer.input))
            is_passed_on = _leads_to_convolution(output, nodes)
            wanted = exact.values[output]
            result = operators.add_convolution(graph, layer, source, wanted, plans[output], not is_passed_on, generator)
            operators.in_units(graph, result, 1, output=output)
            if is_passed_on:
                scaled[output] = result
        elif node.op_type in SCALE_FREE and node.input[0] in scaled:
            source = scaled[node.input[0]]
            scaled[output] = source._replace(name=graph.add(node.op_type, source.name, **attributes_of(node)))
            operators.in_units(graph, scaled[output], 1, output=output)
        else:
            graph.run(node)

        needed = {name for later in nodes[index + 1 :] for name in later.input}
        needed.update(result.name for result in exact.model.graph.output)
        exact.keep_only(needed)
        graph.keep_only(needed | {scaled[name].name for name in needed & scaled.keys()})


def _leads_to_convolution(name: str, nodes: list[onnx.NodeProto]) -> bool:
    """Whether the tensor `name` reaches one through operators that keep its units."""
    return any(
        node.op_type == "Conv" or (node.op_type in SCALE_FREE and _leads_to_convolution(node.output[0], nodes))
        for node in nodes
        if name in node.input
    )
