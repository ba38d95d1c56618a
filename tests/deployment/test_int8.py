"""The int8 halves, as ONNX Runtime runs them."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import ancinet
from ancinet.deployment.files import BASE_STATION, HANDSET, as_parts, from_parts, run_onnx
from ancinet.deployment.int8.graph import Graph
from ancinet.deployment.int8.layers import Layer
from ancinet.deployment.int8.weights import fit_weights

EXAMPLE = Path(__file__).parents[2] / "examples" / "run_onnx.py"
HALVES = HANDSET, BASE_STATION
BATCH = 3


def optimised_operators(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path.with_suffix(".optimised"))
    options.log_severity_level = 3
    onnxruntime.InferenceSession(path, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def products(path):
    """The kinds of operator that multiply by matrices or kernels, after optimisation."""
    return {name for name in optimised_operators(path) if any(part in name for part in ("Conv", "Gemm", "MatMul"))}


def recovered(folder, noisy):
    codeword, scale = run_onnx(folder / HANDSET, {"channel": as_parts(noisy)})
    return from_parts(*run_onnx(folder / BASE_STATION, {"codeword": codeword, "scale": scale}))


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    ancinet.export("ancinet-indoor-16", folder, int8=True, batch=BATCH)
    return folder


def test_every_layer_is_an_integer_operator(shipped):
    for name in HALVES:
        assert products(shipped / name) == {"QLinearConv", "QLinearMatMul"}
        check_form_for_phones(onnx.load(shipped / name))


@pytest.fixture(scope="module")
def losses_db(shipped, noisy, clean):
    """Against the library, with floats and with 640 bits."""
    codec = ancinet.load("ancinet-indoor-16")
    np.save(shipped / "noisy.npy", noisy * np.float32(1e-9))
    np.save(shipped / "clean.npy", clean * np.float32(1e-9))
    output = subprocess.check_output([sys.executable, EXAMPLE, ".", "noisy.npy", "clean.npy"], text=True, cwd=shipped)
    return [
        float(line.split()[-2]) - ancinet.nmse_db(codec.decode(codec.encode(noisy, bits)), clean)
        for line, bits in zip(output.splitlines(), (None, 640), strict=True)
    ]


def test_they_lose_little(losses_db):
    assert max(losses_db) <= 0.7


def check_form_for_phones(model):
    onnx.checker.check_model(model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(model).graph
    assert all(tensor.type.tensor_type.shape.dim[0].dim_value == BATCH for tensor in (*graph.input, *graph.output))
    assert all(side.dim_value for tensor in graph.value_info for side in tensor.type.tensor_type.shape.dim)
    assert {node.domain for node in graph.node} == {""}
    constants = {tensor.name for tensor in graph.initializer}
    makers = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        assert node.op_type != "Shape"
        if node.op_type == "QuantizeLinear":
            assert constants.issuperset(node.input[1:])
        if node.op_type in ("Conv", "MatMul"):
            assert {makers[name] for name in node.input} == {"DequantizeLinear"}
            assert [later.op_type for later in graph.node if node.output[0] in later.input] == ["QuantizeLinear"]


class Outside(nn.Module):
    """With strides, groups, dilation, a norm to fold, and dense layers on tokens and on samples."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(2, 6, 3, stride=(2, 1), padding=1),
            nn.BatchNorm2d(6),
            nn.ReLU(),
            nn.Conv2d(6, 6, 3, padding=2, dilation=2, groups=2),
            nn.Linear(8, 5),
            nn.Flatten(),
            nn.Linear(6 * 6 * 5, 24),
        )
        self.decoder = nn.Sequential(
            nn.Linear(24, 192), nn.Unflatten(1, (2, 12, 8)), nn.Conv2d(2, 2, (1, 3), padding=(0, 1))
        )


def test_an_outside_network_keeps_its_outputs(oblong, tmp_path):
    torch.manual_seed(0)
    codec = ancinet.as_codec(Outside(), oblong)
    ancinet.export(codec, tmp_path, int8=True, data=oblong[:48])
    for name in HALVES:
        assert products(tmp_path / name) == {"QLinearConv", "QLinearMatMul"}
    found = recovered(tmp_path, oblong[48:])
    assert ancinet.nmse_db(found, codec.decode(codec.encode(oblong[48:]))) < -30

    # The graph as written has no 16-bit sums to saturate, and so gives what any processor should.
    model = onnx.load(tmp_path / HANDSET)
    inputs = {"channel": as_parts(oblong[48:])}
    as_written = Graph(model, inputs)
    for node in model.graph.node:
        as_written.run(node)
    codeword, _ = run_onnx(tmp_path / HANDSET, inputs)
    assert np.linalg.norm(codeword - as_written.outputs()["codeword"]) < 2e-3 * np.linalg.norm(codeword)


@pytest.mark.parametrize("copies", [1, 8])
def test_no_two_neighbouring_products_overflow_16_bits(copies):
    generator = np.random.default_rng(0)
    weight = generator.uniform(0.8, 1, (4, 6, 3, 3)) * np.reshape([1, -1, 1, -1], (4, 1, 1, 1))
    layer = Layer("input", "output", weight.astype(np.float32), np.zeros(4), {})
    inputs = generator.normal(size=(8, 1, 10, 10)) + 0.1 * generator.normal(size=(8, 6, 10, 10))
    wanted = torch.conv2d(torch.tensor(inputs), torch.tensor(weight)).float().numpy()
    levels = fit_weights(layer, inputs.astype(np.float32), np.ones(6), wanted, copies, generator).copies(copies)
    pair_sums = levels[:, ::2].astype(int) + levels[:, 1::2]
    assert 120 <= np.abs(pair_sums).max() <= 128


def test_a_layer_with_no_integer_form_stays_in_float_and_is_named(oblong, tmp_path, caplog):
    module = Outside()
    module.decoder[-1] = nn.ConvTranspose2d(2, 2, 1)
    ancinet.export(ancinet.as_codec(module, oblong), tmp_path, int8=True, data=oblong)
    assert products(tmp_path / BASE_STATION) == {"ConvTranspose", "QLinearMatMul"}
    assert "ConvTranspose, which stays in float" in caplog.text


def test_bad_options_are_refused(run, clean):
    np.save("few.npy", clean[:5])
    assert "at least 32 samples" in run.fails("export ancinet-indoor-16 --int8 --data few.npy -o deploy")
    assert "--batch must be" in run.fails("export ancinet-indoor-16 --batch 0 -o deploy")
    assert "--batch is for networks" in run.fails("export paths-indoor --batch 1 -o deploy")
