"""Write a pair of PyTorch halves as ONNX files."""

import logging
import warnings
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn

from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.deployment import files
from ancinet.deployment.int8.rewrite import Calibration, quantise


class Names(NamedTuple):
    """Of the tensors that enter and leave the halves."""

    data: str
    feedback: list[str]


def write_halves(
    handset: nn.Module,
    station: nn.Module,
    names: Names,
    calibration: Calibration,
    options: files.HalfOptions,
    folder: Path,
) -> None:
    """Write both ONNX files. Float ones take no more than an example from `calibration`."""
    if options.int8 and len(calibration.inputs) < files.LEAST_SAMPLES:
        count = len(calibration.inputs)
        raise AncinetError(f"--int8 needs at least {files.LEAST_SAMPLES} samples to calibrate on, got {count}")
    example = torch.from_numpy(calibration.inputs[[0, -1]])
    feedback = dict(zip(names.feedback, handset(example), strict=True))
    models = as_onnx(handset, {names.data: example}, names.feedback), as_onnx(station, feedback, [names.data])
    if options.int8:
        models = quantise(*models, calibration, Stream.of(0, Purpose.VALIDATE).generator())
    for model, name in zip(models, (files.HANDSET, files.BASE_STATION), strict=True):
        if options.batch is not None:
            _fix_batch(model, options.batch)
        onnx.save(model, folder / name)


def _fix_batch(model: onnx.ModelProto, batch: int) -> None:
    """Give every tensor a fixed shape, and leave no operator that computes one."""
    for tensor in *model.graph.input, *model.graph.output:
        tensor.type.tensor_type.shape.dim[0].dim_value = batch
    model.graph.ClearField("value_info")
    optimizer.fold_constants(
        model,
        onnx_shape_inference=True,
        # Folding these would make the weights floats again, and the gains large.
        should_fold=lambda node: False if node.op_type in ("DequantizeLinear", "Expand") else None,
    )
    optimizer.remove_unused_nodes(model)


def as_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> onnx.ModelProto:
    """A model that takes any number of samples. `inputs` must hold at least two."""
    samples = torch.export.Dim("sample")
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[{0: samples} for _ in inputs],
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths in them
    return program.model_proto
