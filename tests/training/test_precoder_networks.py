import importlib
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from onnxruntime import InferenceSession
from torch import nn

import ancinet
from ancinet import AncinetError, Band, Csi, Link, Panel
from ancinet.backends.runner import to_planes
from ancinet.bitstream.precoder_quantisers import ScalarQuantiser, UnscaledQuantiser
from ancinet.networks.orientation import Orientation
from ancinet.sources.base import MemorySource
from ancinet.sources.pairs import Pairs
from ancinet.training import backends, loop
from ancinet.training.precoder_data import Symmetries
from ancinet.training.rounding import EntropyRounding, TwoBitRounding

PANEL = Panel(4, 2, 2)
SUBBANDS = 5
SMALL = {"codec": "precoder-transformer", "network_settings": "width=8,heads=2,hidden=16", "batch": 32}


def channels(users, seed):
    """Three paths of falling power, to two antennas."""
    rng = np.random.default_rng(seed)
    gains = rng.normal(size=(users, 3, 2, 2, 2)) @ [1, 1j] * np.reshape([1, 0.4, 0.2], (3, 1, 1))
    beams = np.exp(2j * np.pi * rng.random((users, 3, 1)) * np.arange(4).repeat(2))
    delays = np.exp(-0.3j * rng.random((users, 3, 1)) * np.arange(10))
    values = np.einsum("ukrp,ukb,ukf->urfpb", gains, beams, delays).reshape(users, 1, 2, 10, PANEL.ports)
    return Csi(values, Link(PANEL, Band(10, uncut=10), 2))


def precoders(users, seed, rank=1):
    return ancinet.precoders(channels(users, seed), subbands=SUBBANDS, rank=rank)


def score(codec, layers, bits=None):
    return ancinet.sgcs(codec.decode(codec.encode(layers, bits)), layers)


class Mine(nn.Module):
    def __init__(self, shape, size):
        super().__init__()
        reals = 2 * shape[0] * shape[1]
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(reals, size))
        self.decoder = nn.Sequential(nn.Linear(size, reals), nn.Unflatten(1, (2, *shape)))


@pytest.fixture(scope="module")
def two_bit():
    return ancinet.train(precoders(400, 1), **SMALL, bits=31, epochs=6)


@pytest.fixture(scope="module")
def entropy_coded():
    options = {"rank": 2, "subbands": SUBBANDS, "bits": 100, "quantiser": "entropy"}
    return ancinet.train(channels(200, 1), codec="csinet", epochs=1, **options)


def test_training_raises_the_sgcs_that_real_bits_give(two_bit):
    history = [entry["validation_nmse_db"] for entry in two_bit.record["history"]]
    assert history[-1] < history[0] - 0.1
    held_out = precoders(400, 1)[360:]
    assert score(two_bit, held_out) == pytest.approx(two_bit.record["validation_sgcs"], abs=0.005)
    assert score(two_bit, precoders(100, 2)) > 0.8


def test_every_bit_is_counted(two_bit, entropy_coded):
    layers = precoders(8, 2, rank=2)
    for codec, budget, length in (two_bit, 200, 62), (entropy_coded, 77, 77):
        reports = codec.encode(layers, budget)
        assert reports.bits == length
        assert not np.unpackbits(reports.rows, axis=2)[..., length:].any()
    assert two_bit.codeword_size == 13  # 5 bits name the orientation
    with pytest.raises(AncinetError, match="the least that works is 62"):
        two_bit.encode(layers, 61)
    assert score(entropy_coded, layers, 300) > score(entropy_coded, layers, 60) + 0.02


def test_the_inputs_phases_and_norms_do_not_matter(two_bit):
    layers = precoders(30, 2)
    gains = np.random.default_rng(0).normal(size=(30, 1, 1, SUBBANDS, 1, 2)) @ [1e-9, 1e-9j]
    assert two_bit.encode(Csi(layers.values * gains, layers.link)).payloads == two_bit.encode(layers).payloads


@pytest.mark.parametrize("sizes", [(4, 2, 2), (5, 1, 1), (1, 3, 2)])
def test_orienting_is_undone_and_centres_the_beam(sizes):
    columns, rows, polarisations = sizes
    beam = np.exp(2j * np.pi * 0.37 * np.arange(columns)).repeat(rows)
    layers = np.tile(np.kron([0.3j, 1][-polarisations:], beam), (2, 3, 1)).astype(np.complex64)
    layers[1] = 0
    orientation = Orientation(*sizes)
    oriented, codes = orientation(to_planes(layers))
    assert oriented[0, 0, :, : columns * rows].sum(dim=1).min() > 0.85 * np.sqrt(columns * rows)
    restored = orientation.restored(oriented + codes.eq(0).view(-1, 1, 1, 1), codes)
    assert ancinet.sgcs_loss(restored, to_planes(layers)) < 1e-5
    assert codes[1] == 0 and not restored[1].any()


def test_symmetries_change_layers_but_not_how_alike_they_are():
    layers = precoders(40, 2, rank=2).values[:, 0]
    layers[:, 1] += layers[:, 0]
    changed = Symmetries.of(np.random.default_rng(0).normal(size=(40, 8)), 2).apply(layers, PANEL)
    assert ancinet.sgcs(changed[:, 0], layers[:, 0]) < 0.4
    assert ancinet.sgcs(changed[:, 0], changed[:, 1]) == pytest.approx(0.5, abs=1e-4)


def test_the_scalar_quantiser_is_3gpps_and_is_what_training_sees():
    codewords = np.random.default_rng(0).normal(3, 2, size=(200, 4)).astype(np.float32)
    quantiser = ScalarQuantiser.fit(codewords, None)
    rounded, _ = quantiser.unpack(quantiser.pack(codewords, None, 8), 8)
    squashed = 1 / (1 + np.exp((quantiser.mean - codewords) * quantiser.gain))
    levels = np.array([1, 3, 5, 7]) / 8
    nearest = levels[np.abs(squashed[..., None] - levels).argmin(axis=2)]
    np.testing.assert_allclose(0.5 + (rounded - quantiser.mean) * quantiser.gain / 4, nearest, atol=1e-5)
    rounding = TwoBitRounding(4)
    rounding.load_state_dict({name: torch.tensor(value) for name, value in quantiser.tensors().items()})
    np.testing.assert_allclose(rounding(torch.from_numpy(codewords)), rounded, atol=1e-5)


def test_a_run_resumes_to_the_same_model(tmp_path, monkeypatch):
    def interrupt(progress):
        assert 0 < progress.validation_sgcs < 1
        if progress.done > 0.5:
            signal.raise_signal(signal.SIGINT)

    # Validation by the clock would let the two runs keep different weights.
    monkeypatch.setattr(loop.Trainer, "_validation_seconds", property(lambda _: 1e9, lambda *_: None))
    options = SMALL | {"bits": 31, "epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        ancinet.train(precoders(400, 1), on_progress=interrupt, output=tmp_path / "m", **options)
    ancinet.train(precoders(400, 1), resume=True, output=tmp_path / "m", **options)
    assert ancinet.load(tmp_path / "m").decoder_digest == ancinet.train(precoders(400, 1), **options).decoder_digest


def test_the_device_step_learns_too(monkeypatch):
    monkeypatch.setattr(loop, "backend_for", backends.UploadingBackend)
    history = ancinet.train(precoders(400, 1), **SMALL, bits=31, epochs=4).record["history"]
    assert history[-1]["validation_nmse_db"] < history[0]["validation_nmse_db"] - 0.05


def test_another_encoder_learns_for_a_frozen_decoder(two_bit):
    other = ancinet.train(precoders(400, 3), **SMALL, decoder=two_bit, epochs=1)
    layers = precoders(50, 2)
    assert ancinet.sgcs(two_bit.decode(other.encode(layers)), layers) > 0.75


def test_the_commands_take_a_network_of_the_users_own(run):
    np.save("h.npy", channels(100, 1).values[:, 0])
    run(f"convert h.npy --axes sample,rx,subcarrier,antenna --array {PANEL} --rank 2 --subbands {SUBBANDS} -o w.npz")
    network = f"--network {__name__}:Mine"
    assert "validation SGCS" in run(f"train w.npz {network} --rank 2 --bits 90 --epochs 1 -o m.safetensors")
    assert "validation SGCS" in run("inspect m.safetensors")
    run(f"encode m.safetensors w.npz {network} -o f.csi")
    assert "90 bits" in run("inspect f.csi")
    run(f"decode m.safetensors f.csi {network} -o out.npy")
    assert np.load("out.npy").shape == (100, 1, 2, SUBBANDS, PANEL.ports)
    assert "SGCS" in run(f"evaluate m.safetensors {network} --data w.npz")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2}, "needs as many layers"),
        ({"bits": 20}, "--bits at rank 1"),
        ({"bits": 2000}, "over 2 bits"),
        ({"bits": 40, "ratio": "1/8", "quantiser": "2-bit"}, "leave out --ratio"),
        ({"quantiser": "3-bit"}, "quantiser"),
        ({"batch": -1}, "--batch must"),
        ({"cnr": 10}, "holds precoders"),
        ({"denoiser_only": True}, "does not apply to precoders"),
        ({"teacher": "ancinet-lite-indoor-16"}, "codes channels"),
        ({"codec": "csinet", "quantiser": "2-bit"}, "goes with --rank"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(AncinetError, match=message):
        ancinet.train(precoders(20, 1), **SMALL | options, epochs=1)


def test_another_array_is_refused(two_bit):
    layers = precoders(2, 2)
    with pytest.raises(AncinetError, match="takes a 4,2,2 array"):
        two_bit.encode(Csi(layers.values, replace(layers.link, panel=Panel(8, 1, 2))))


def layer_coder(folder, bits, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module("precoder_payload").LayerCoder(folder / "quantiser.npz", bits)


def test_the_exported_halves_give_the_librarys_payloads_and_precoders(two_bit, tmp_path, monkeypatch):
    ancinet.export(two_bit, tmp_path)
    coder = layer_coder(tmp_path, 31, monkeypatch)
    layers = precoders(20, 2).array
    layers[3] = 0
    reports = two_bit.encode(layers)
    sent = InferenceSession(tmp_path / "handset.onnx").run(None, {"precoder": layers[..., None].view(np.float32)})
    payloads = list(map(coder.pack, *sent))
    assert payloads == reports.payloads
    codewords, orientations = map(np.array, zip(*map(coder.unpack, payloads), strict=True))
    station = InferenceSession(tmp_path / "base_station.onnx")
    (recovered,) = station.run(None, {"codeword": codewords, "orientation": orientations})
    np.testing.assert_allclose(recovered @ [1, 1j], two_bit.decode(reports), atol=1e-4)


def test_the_int8_halves_recover_precoders_as_well(two_bit, tmp_path):
    ancinet.export(two_bit, tmp_path, int8=True, batch=100, data=precoders(256, 1))
    layers = precoders(100, 2)
    inputs = {"precoder": layers.array[..., None].view(np.float32)}
    codewords, orientations = InferenceSession(tmp_path / "handset.onnx").run(None, inputs)
    codewords, _ = two_bit.unpack_layers(two_bit.pack_layers(codewords, orientations, 31), 31)
    station = InferenceSession(tmp_path / "base_station.onnx")
    (recovered,) = station.run(None, {"codeword": codewords, "orientation": orientations})
    assert ancinet.sgcs(recovered @ [1, 1j], layers.array) > score(two_bit, layers) - 0.005


def test_the_reference_coder_reads_entropy_coded_layers(entropy_coded, tmp_path, monkeypatch):
    np.savez(tmp_path / "quantiser.npz", **entropy_coded.quantiser.tensors(), orientation_bits=5)
    monkeypatch.syspath_prepend(Path(ancinet.__file__).with_name("deployment"))
    coder = layer_coder(tmp_path, 50, monkeypatch)
    floats = entropy_coded.encode(precoders(3, 2, rank=2)).rows.reshape(6, -1)
    codewords = floats[:, :-1]
    orientations = floats[:, -1].astype(int)
    ours = map(bytes, entropy_coded.pack_layers(codewords, orientations, 50))
    payloads = [*ours, *map(coder.pack, codewords, orientations)]
    unpacked, found = entropy_coded.unpack_layers(np.array([list(each) for each in payloads], np.uint8), 50)
    assert found.tolist() == [coder.unpack(each)[1] for each in payloads] == 2 * orientations.tolist()
    np.testing.assert_allclose([coder.unpack(each)[0] for each in payloads], unpacked, atol=1e-4)


def test_a_users_noise_does_not_depend_on_the_chunks(monkeypatch):
    def noisy():
        return Csi.join([chunk.noisy for chunk in Pairs(channels(50, 1)).training_chunks(40)]).plain

    whole = noisy()
    monkeypatch.setattr(MemorySource, "chunk_users", 7)
    assert np.array_equal(noisy(), whole)


class Trained(Mine):
    """It gives back each precoder with the other sign, which is as good."""

    def __init__(self, shape, size):
        super().__init__(shape, size)
        for layer, sign in (self.encoder[1], 1), (self.decoder[0], -1):
            layer.load_state_dict({"weight": sign * torch.eye(size), "bias": torch.zeros(size)})


def test_weights_that_a_class_has_loaded_are_judged_by_sgcs_and_kept():
    codec = ancinet.train(precoders(40, 1), network=Trained, rank=1, ratio=1, epochs=1, learning_rate=1e-6)
    assert codec.record["start"] == "continued"


def test_the_entropy_coder_gives_training_no_reason_to_inflate_codewords():
    rng = np.random.default_rng(0)
    examples = (rng.normal(size=(500, 20)) * np.geomspace(3, 0.1, 20)).astype(np.float32)
    examples -= examples.mean(axis=0)
    quantiser = UnscaledQuantiser.fit(examples, rng)
    codewords = torch.tensor(examples)

    def slope(rounding):
        """Of the relative error in nepers, against a gain that the decoder undoes."""
        gain = torch.ones((), requires_grad=True)
        (rounding(codewords * gain) / gain - codewords).norm().log().backward()
        return float(gain.grad)

    rounding = EntropyRounding(quantiser, 40, examples)
    rounded, _ = quantiser.unpack(quantiser.pack(examples, np.ones(500), 40), 40)
    torch.testing.assert_close(rounding(codewords), torch.from_numpy(rounded))
    assert slope(rounding) == pytest.approx(0, abs=0.01), "with the error as a constant it would be -1"
