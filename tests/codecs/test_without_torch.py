"""A stored network runs on the kernels from a cached summary, and PyTorch loads only when its modules are needed."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import ancinet
from ancinet.backends import presence
from ancinet.backends.cpu.frozen import Frozen
from ancinet.backends.cpu.tracing import outline_of
from ancinet.backends.runner import to_channels, to_planes
from ancinet.codecs import blueprint
from ancinet.codecs.building import build_network
from ancinet.codecs.held_network import StoredNetwork
from ancinet.codecs.neural import NeuralCodec
from ancinet.core.archive import read_archive, write_archive
from ancinet.core.errors import AncinetError

SHIPPED = "ancinet-indoor-64"
SHAPE = 32, 32
SIZE = 32
ON_KERNELS = "ancinet-lite", "ancinet-no-denoiser", "ancinet-plain-blocks", "csinet", "csinet-plus", "crnet"

SCRIPT = """
import os, pickle, sys

os.environ["CUDA_VISIBLE_DEVICES"] = ""
import numpy as np

import ancinet
from ancinet.cli.main import app

shipped, *files = sys.argv[1:]
for line in (
    f"encode {shipped} noisy.npy -o floats.csi",
    f"encode {shipped} noisy.npy --bits 128 --device cpu -o bits.csi",
    f"decode {shipped} floats.csi -o floats.npy",
    f"decode {shipped} bits.csi -o bits.npy",
    f"denoise {shipped} noisy.npy -o denoised.npy",
    f"inspect {shipped}",
    f"evaluate {shipped} --data noisy.npy",
):
    app(line.split(), standalone_mode=False)
for file in files:
    codec = pickle.loads(pickle.dumps(ancinet.load(file)))
    np.save(f"{file}.npy", codec.decode(codec.encode(np.load("noisy.npy"))))
assert "torch" not in sys.modules
"""


def untrained(name):
    """Random weights and statistics, with a shipped quantiser."""
    torch.manual_seed(0)
    network = build_network(name, SHAPE, SIZE)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.5, 1.5)
    codec = NeuralCodec(name, SHAPE, SIZE, network)
    codec.quantiser = ancinet.load(SHIPPED).quantiser
    return codec


def stored(model):
    """The second load is from the summary that the first has left."""
    ancinet.load(model)
    codec = ancinet.load(model, device="cpu")
    assert isinstance(codec._held, StoredNetwork)
    return codec


@pytest.fixture
def summaries(tmp_path, monkeypatch):
    """An empty cache of summaries. The kernels stay where they are."""
    folder = tmp_path / "summaries"
    usual = blueprint.cache_path
    monkeypatch.setattr(blueprint, "cache_path", lambda *key: folder / usual(*key).name)
    return folder


def test_commands_and_the_api_leave_pytorch_unloaded(tmp_path, noisy):
    np.save(tmp_path / "noisy.npy", noisy[:2])
    expected = {}
    for name in ON_KERNELS:
        codec = untrained(name).to("cpu")
        codec.save(tmp_path / name)
        expected[name] = codec.decode(codec.encode(noisy[:2]))
        assert stored(tmp_path / name).decoder_digest == codec.decoder_digest
    subprocess.run([sys.executable, "-c", SCRIPT, SHIPPED, *ON_KERNELS], cwd=tmp_path, check=True)
    for name in ON_KERNELS:
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), expected[name])


@pytest.mark.parametrize("name", [*ON_KERNELS, "clnet"])
def test_a_stored_network_answers_as_its_modules_do(name, tmp_path, noisy):
    built = untrained(name)
    built.save(tmp_path / "m")
    codec = stored(tmp_path / "m")
    scaled = noisy[:3] / np.abs(noisy[:3]).max()
    with torch.no_grad():
        codewords = built.network.handset(to_planes(scaled))
        recovered = to_channels(built.network.decoder(codewords))
    assert np.linalg.norm(codec.compress(scaled) - codewords.numpy()) < 3e-3 * codewords.norm()
    assert np.linalg.norm(codec.expand(codewords.numpy()) - recovered) < 3e-3 * np.linalg.norm(recovered)
    assert (codec.costs(), codec.can_denoise) == (built.costs(), built.can_denoise)


def test_edits_reach_a_stored_network_and_its_copies(noisy):
    codec = stored(SHIPPED)
    twin = copy.copy(codec)
    before = twin.encode(noisy[:2])
    with torch.inference_mode():
        network = codec.network
    assert codec.decoder_digest == before.decoder
    network.encoder.dense.bias.data += 1
    network.decoder.dense.bias.data += 1
    for each in codec, twin, pickle.loads(pickle.dumps(codec)):
        after = each.encode(noisy[:2])
        np.testing.assert_allclose(after.codewords, before.codewords + 1, atol=1e-4)
        assert after.decoder != before.decoder
    assert not network.encoder.dense.bias.is_inference()
    network.denoiser = None
    assert not codec.can_denoise and codec.costs()[0].parameters < stored(SHIPPED).costs()[0].parameters


def test_a_summary_does_not_vouch_for_weights_of_another_shape(tmp_path):
    stored(SHIPPED).save(tmp_path / "m")
    header, tensors = read_archive(tmp_path / "m", "model")
    tensors["decoder.refine.0.conv.weight"] = np.zeros((16, 3, 1, 1), np.float16)
    write_archive(tmp_path / "m", "model", header, tensors, force=True)
    with pytest.raises(AncinetError, match="do not fit the network's layers"):
        ancinet.load(tmp_path / "m")


def test_a_damaged_or_outdated_summary_is_made_again(summaries, monkeypatch):
    stored(SHIPPED)
    (file,) = summaries.iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole.replace(b"0.3", b"0.4"))
    stored(SHIPPED)
    assert file.read_bytes() == whole
    monkeypatch.setattr(blueprint, "folders_digest", lambda folders: "of edited sources")
    stored(SHIPPED)
    assert len(list(summaries.iterdir())) == 2


def test_the_kernels_refuse_images_that_their_weights_do_not_fit():
    layers = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 1))
    weights = {name: tensor.numpy() for name, tensor in layers.state_dict().items()}
    with pytest.raises(ValueError, match="4 channels"):
        Frozen(outline_of(layers, layers), weights)(np.zeros((1, 16, 16, 2), np.float32))


@pytest.mark.parametrize(
    ("visible", "is_cpu_build", "has_driver", "expected"),
    [("0", False, True, True), ("", False, True, False), ("0", True, True, False), ("0", False, False, False)],
)
def test_a_gpu_is_ruled_out_only_where_there_can_be_none(monkeypatch, visible, is_cpu_build, has_driver, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(presence, "_is_cpu_build", lambda: is_cpu_build)
    monkeypatch.setattr(presence, "_has_driver", lambda: has_driver)
    assert presence.may_have_gpu.__wrapped__() == expected


def test_the_kind_of_build_is_told_from_pytorchs_files():
    assert presence._is_cpu_build() == (torch.version.cuda is None and torch.version.hip is None)
