"""Tensors on an accelerator. The processor stands in for one, and the `meta` device shows that nothing is read back."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import ancinet
from ancinet import AncinetError
from ancinet.backends import replay
from ancinet.backends.devices import choose_device, device_memory
from ancinet.backends.resident import has_known_layers
from ancinet.core import placement, tensor_ops
from ancinet.csi.noise import NOISE_KINDS
from ancinet.csi.noise_floor import OwnFloors, beyond_noise, evident_noise_power
from ancinet.networks.layers import Foreign

MODEL = "ancinet-indoor-16"
FEW = 6


@pytest.fixture(scope="module")
def codec():
    return ancinet.load(MODEL)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def put(request, monkeypatch):
    """Puts an array on the accelerator."""
    if request.param == "cpu":
        monkeypatch.setattr(placement, "is_on_accelerator", placement.is_tensor)
    return lambda values: torch.tensor(values, device=request.param)


@pytest.mark.parametrize("units", [1, 1e-25])
def test_coding_scores_as_on_the_host(codec, put, clean, noisy, units):
    clean = clean[:FEW] * np.float32(units)
    noisy = noisy[:FEW] * np.float32(units)
    samples = put(noisy)
    reports = codec.encode(samples)
    recovered = codec.decode(reports)
    assert recovered.device == reports.codewords.device == samples.device
    assert torch.equal(reports.codewords, reports.codewords.half().float())
    expected = ancinet.nmse_db(codec.decode(codec.encode(noisy)), clean)
    assert ancinet.nmse_db(recovered, put(clean)) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("known", [{}, {"cnr": 30}, {"noise_power": 1e-7}])
@pytest.mark.parametrize(("cnr", "samples"), [(0, FEW), (30, 64)])  # at 30 dB, rounding shows in a few samples' mean
def test_denoising_scores_as_on_the_host(codec, put, clean, cnr, samples, known):
    clean = clean[:samples]
    noisy = ancinet.add_noise(clean, cnr, seed=1)
    noisy[0] = 0
    denoised = codec.denoise(put(noisy), **known)
    assert torch.is_tensor(denoised) and not denoised[0].any()
    expected = ancinet.nmse_db(codec.denoise(noisy, **known)[1:], clean[1:])
    assert ancinet.nmse_db(denoised[1:], clean[1:]) == pytest.approx(expected, abs=0.02)


def test_a_white_channel_is_not_taken_for_noise(codec, put):
    white = NOISE_KINDS["gaussian"](np.random.default_rng(0), 2, (32, 32))
    assert ancinet.nmse_db(codec.denoise(put(white)), white) < -60


@pytest.mark.parametrize("shape", [(32, 32), (12, 8), (30, 3), (2, 32)])
def test_the_noise_floor_is_the_same_in_both_libraries(clean, shape):
    clean = clean[:, : shape[0], : shape[1]]
    noisy = ancinet.add_noise(clean, np.linspace(-5, 40, len(clean)), seed=1)
    residual = noisy - 0.98 * clean
    own = OwnFloors(1e-4, 1e-4)
    powers = evident_noise_power(noisy, residual, own)
    found = evident_noise_power(torch.tensor(noisy), torch.tensor(residual), own)
    assert powers.any()
    np.testing.assert_allclose(found, powers, rtol=1e-2)
    assert (
        ancinet.nmse_db(
            clean + beyond_noise(torch.tensor(residual), found).numpy(), clean + beyond_noise(residual, powers)
        )
        < -80
    )


@pytest.mark.parametrize("kind", NOISE_KINDS)
def test_a_seed_gives_the_same_noise_on_every_device(put, clean, kind):
    faint = clean[:20] * np.float32(1e-25)
    cnrs = np.linspace(0, 20, 20, dtype=np.float32)
    noisy = ancinet.add_noise(put(faint), put(cnrs), kind=kind, seed=3)
    assert torch.is_tensor(noisy)
    assert ancinet.nmse_db(noisy, ancinet.add_noise(faint, cnrs, kind=kind, seed=3)) < -100


def test_one_value_is_read_back_in_each_call(codec, noisy, monkeypatch):
    codec.encode(noisy[:FEW])  # the first call also sees whether the model suits the data
    checks = []
    monkeypatch.setattr(tensor_ops, "are_finite", lambda tensor: checks.append(tensor) or True)
    samples = torch.empty(1500, 32, 32, dtype=torch.complex64, device="meta")
    results = [codec.decode(codec.encode(samples))]
    results += [codec.denoise(samples, **known) for known in ({}, {"cnr": 10}, {"noise_power": 1})]
    results += [ancinet.add_noise(samples, 10, kind=kind) for kind in NOISE_KINDS]
    assert {(each.device, each.shape, each.dtype) for each in results} == {
        (samples.device, samples.shape, samples.dtype)
    }
    assert len(checks) == len(results) + 1


def test_what_comes_back_is_chosen(codec, noisy):
    samples = torch.tensor(noisy[:2])
    for call in codec.denoise, lambda data, **form: ancinet.add_noise(data, 10, **form):
        assert isinstance(call(samples), np.ndarray)
        assert torch.is_tensor(call(noisy[:2], as_tensor=True))
    reports = codec.encode(samples, as_tensor=True)
    assert torch.is_tensor(reports.codewords)
    assert isinstance(codec.decode(reports), np.ndarray)
    assert torch.is_tensor(codec.decode(reports, as_tensor=True))
    with pytest.raises(AncinetError, match="is a Csi"):
        codec.denoise(ancinet.read_csi(noisy[:2]), as_tensor=True)


def test_reports_of_tensors_are_indexed_and_saved(codec, put, noisy, tmp_path):
    reports = codec.encode(put(noisy[:3]))
    assert torch.equal(reports[1].codewords, reports.codewords[1:2])
    assert torch.equal(reports[np.array([2, 0])].scales, reports.scales[[2, 0]])
    assert len(codec.decode(reports[:0])) == 0
    ancinet.save_feedback(tmp_path / "f.csi", reports)
    from_file = codec.decode(ancinet.load_feedback(tmp_path / "f.csi"))
    on_host = codec.decode(reports, as_tensor=False)
    assert isinstance(on_host, np.ndarray)
    assert ancinet.nmse_db(on_host, from_file) < -45
    assert ancinet.sgcs(codec.decode(reports), from_file) > 0.99


def test_wider_bands_go_through_the_host_and_come_back(codec, put):
    wide = ancinet.generate("indoor", 2, seed=1, delay_rows=64)
    recovered = codec.decode(codec.encode(put(wide)))
    assert torch.equal(recovered, put(codec.decode(codec.encode(wide))))


def test_the_callers_modes_and_views_change_nothing(codec, put, noisy):
    expected = codec.encode(put(noisy[:2])).rows
    awkward = put(noisy[:2].conj().swapaxes(1, 2).copy()).requires_grad_().conj().swapaxes(1, 2)
    with torch.inference_mode(), torch.autocast(expected.device.type, torch.bfloat16):
        torch.testing.assert_close(codec.encode(awkward).rows, expected, atol=5e-3, rtol=5e-3)


def test_bad_tensors_get_the_hosts_lines(codec, put, noisy):
    samples = put(noisy[:2])
    reports = codec.encode(samples)
    with pytest.raises(AncinetError, match="another model"):
        codec.decode(replace(reports, decoder="0" * 64))
    with pytest.raises(AncinetError, match="overflow single precision"):
        codec.encode(samples / samples.abs().max() * 1e37)
    reports.rows[0, 0, 0] = torch.inf
    with pytest.raises(AncinetError, match="feedback holds a NaN"):
        codec.decode(reports)
    samples[1, 2, 3] = torch.nan
    for call in codec.encode, codec.denoise, lambda data: ancinet.add_noise(data, 10):
        with pytest.raises(AncinetError, match="sample 1 holds a NaN"):
            call(samples)


def test_only_known_layers_run_in_half_precision():
    assert has_known_layers(ancinet.load("ancinet-lite-indoor-16").network)
    assert not has_known_layers(Foreign(torch.nn.Identity()))


def test_small_batches_that_come_again_are_captured(monkeypatch):
    monkeypatch.setattr(replay, "Graph", lambda function, examples: lambda values: "replayed")
    replayed = replay.Replayed(lambda values: "eager")
    assert [replayed(torch.zeros(size)) for size in (1, 500, 500, 1, 1)] == 3 * ["eager"] + 2 * ["replayed"]
    for size in 2 * list(range(2, 30)):
        replayed(torch.zeros(size))
    assert len(replayed.graphs) == replay.MOST_GRAPHS


@pytest.mark.cuda
def test_replays_follow_their_input_and_keep_earlier_results(codec, noisy):
    samples = torch.tensor(noisy[:4], device="cuda")
    for call in codec.denoise, lambda data: codec.decode(codec.encode(data)):
        one_by_one = torch.cat([call(sample[None]) for sample in samples])
        assert ancinet.nmse_db(one_by_one, call(samples)) < -45


def test_a_full_gpu_gets_one_line():
    with pytest.raises(AncinetError, match="GPU is out of memory"), device_memory():
        raise torch.OutOfMemoryError("Tried to allocate 2 GiB")
    with pytest.raises(RuntimeError, match="another fault"), device_memory():
        raise RuntimeError("another fault")


def test_devices_are_chosen_by_name(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [str(choose_device(name)) for name in (None, "cuda", "cuda:0", "cpu")] == [
        "cuda:1",
        "cuda:1",
        "cuda:0",
        "cpu",
    ]
    with pytest.raises(AncinetError, match="no device cuda:2"):
        choose_device("cuda:2")


def test_commands_take_a_device(run, noisy):
    np.save("h.npy", noisy[:2])
    run(f"encode {MODEL} h.npy -o f.csi --device cpu")
    for line in f"encode {MODEL} h.npy", f"denoise {MODEL} h.npy", f"decode {MODEL} f.csi", "reproduce":
        assert "no device cuda:99" in run.fails(f"{line} -o out.npy --device cuda:99")
    assert "must be cpu, cuda" in run.fails(f"evaluate {MODEL} --device gpu")
    assert "only networks" in run.fails("encode etype2 h.npy -o g.csi --device cuda")
    assert "only networks" in run.fails("evaluate etype2 --data h.npy --device cuda")


def test_arrays_do_not_load_pytorch():
    code = """
import sys, numpy, ancinet
from ancinet.csi.noise_floor import evident_noise_power
evident_noise_power(ancinet.add_noise(numpy.ones((2, 8, 8), complex), 10))
ancinet.load("etype2", device="cpu")
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
