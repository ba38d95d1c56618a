"""The GPU's back end, run on the processor and on the meta device, whose tensors have no values to read."""

import copy
import random
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ancinet
from ancinet.backends.cuda import graph
from ancinet.backends.cuda.layers import for_training
from ancinet.backends.cuda.probe import needs_host
from ancinet.codecs.building import build_network
from ancinet.csi.noise import NOISE_KINDS
from ancinet.networks.layers import Foreign
from ancinet.sources.options import PairOptions
from ancinet.sources.pairs import Pairs
from ancinet.training import backends, device_step, loop, pool
from ancinet.training.batches import as_tensor, prepare
from ancinet.training.checkpoint import RunState
from ancinet.training.data import TrainingData
from ancinet.training.recipes import FAST, PAPER
from ancinet.training.step import Stage

CPU = torch.device("cpu")
META = torch.device("meta")
SHAPE = 12, 8


def data_of(channels, recipe=FAST, **options):
    return TrainingData(ancinet.ImageCodec.frame(Pairs(channels, PairOptions(**options)))[1], replace(recipe, batch=8))


@pytest.fixture
def device_backend(monkeypatch):
    monkeypatch.setattr(loop, "backend_for", backends.DeviceBackend)


@pytest.fixture
def rehearsed_capture(monkeypatch):
    """In place of a graph: the same warm-up, and then the function itself."""

    def capture(function):
        for _ in range(graph.WARM_UP_CALLS):
            function()
        return function

    monkeypatch.setattr(device_step, "can_capture", lambda device: True)
    monkeypatch.setattr(graph, "capture", capture)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, planes):
        return self.function(planes)


def steps_on_meta(data, monkeypatch, extra=None, teacher=False):
    # Fused Adam has a meta kernel, but only for a rate that is a number, and its list of devices lacks this one.
    fused_adam = torch._fused_adam_
    monkeypatch.setattr(torch, "_fused_adam_", lambda *tensors, lr, **rest: fused_adam(*tensors, lr=1.0, **rest))
    monkeypatch.setitem(torch.optim.Adam.__init__.__globals__, "_device_dtype_check_for_fused", lambda _: None)
    network = build_network("ancinet", SHAPE, 12).to(META)
    stage = Stage(
        "codec", nn.Sequential(network.encoder, extra or nn.Identity(), network.decoder), 0.75, network.denoiser
    )
    if teacher:
        stage = replace(stage, module=network.encoder, teacher=network.handset)
    state = RunState()
    with backends.DeviceBackend(data, META, state).start(stage, 0.1) as work:
        for _ in range(2):
            assert work.stepper.step(*next(work.batches), 0.5).errors.is_meta
            state.drawn += work.stepper.batch
        assert work.stepper.optimisers.state()


@pytest.mark.parametrize(("recipe", "teacher"), [(FAST, False), (FAST, True), (PAPER, False)])
def test_a_step_reads_nothing_back(recipe, teacher, oblong, monkeypatch):
    steps_on_meta(data_of(oblong, recipe, fixed_noise=not recipe.tuned), monkeypatch, teacher=teacher)


@pytest.mark.parametrize("read", [lambda x: x * x.max().item(), lambda x: x.cpu(), lambda x: x if x.sum() else -x])
def test_a_step_that_reads_back_fails_on_the_meta_device(read, oblong, monkeypatch):
    with pytest.raises((RuntimeError, NotImplementedError), match="meta tensor"):
        steps_on_meta(data_of(oblong), monkeypatch, Calls(read))


@pytest.mark.parametrize("kind", NOISE_KINDS)
@pytest.mark.parametrize("cnr", ["0:20", "3,inf"])
def test_batches_have_the_hosts_noise_and_read_nothing_back(kind, cnr, oblong):
    def statistics(inputs, targets):
        noise = (inputs - targets).square().sum(1)
        shares = noise.sum((1, 2)) / targets.square().sum((1, 2, 3))
        evenness = (noise.sqrt().mean((1, 2)) / noise.mean((1, 2)).sqrt())[shares > 0]
        return shares.mean().item(), evenness.mean().item(), inputs.square().sum(1).amax((1, 2)).mean().item()

    data = data_of(oblong * 1e-22, noise=kind, cnr=cnr)
    host = prepare(data.pairs(0, 6000))
    expected = statistics(as_tensor(host.inputs), as_tensor(host.targets))
    found = statistics(*pool.Pool(data, CPU, 0).draw(0, 6000))
    assert found[0] == pytest.approx(expected[0], rel=0.1)
    assert found[1:] == pytest.approx(expected[1:], rel=0.02)
    assert pool.Pool(data, META, 0).draw(0, 8)[0].shape == (8, 2, *SHAPE)


def test_fixed_noise_gives_each_of_the_hosts_pairs_once_an_epoch(oblong):
    data = data_of(oblong, fixed_noise=True)
    inputs, _ = pool.Pool(data, CPU, 0).draw(data.count, data.count)
    expected = prepare(data.pairs(0, data.count)).inputs[:, 0, 0].real
    np.testing.assert_allclose(np.sort(inputs[:, 0, 0, 0]), np.sort(expected), atol=1e-6)


def test_measured_pairs_stay_together(oblong):
    inputs, targets = pool.Pool(data_of(oblong, noisy=2 * oblong), CPU, 0).draw(0, 100)
    torch.testing.assert_close(inputs, 2 * targets)


def test_labels_take_fresh_noise_of_the_strength_that_was_removed(oblong):
    data = data_of(ancinet.add_noise(oblong, 5, seed=0), noisy_only=True)
    host = prepare(data.pairs(0, 10 * data.count))
    inputs, targets = pool.Pool(data, CPU, 0).draw(0, 10 * data.count)
    expected = np.mean(np.abs(host.inputs - host.targets) ** 2)
    assert 2 * (inputs - targets).square().mean().item() == pytest.approx(expected, rel=0.1)


def test_a_set_too_large_for_the_pool_passes_through_it(oblong, monkeypatch):
    monkeypatch.setattr(pool, "POOL_BYTES", 10 * oblong[0].nbytes)
    data = data_of(oblong, cnr="inf")
    state = RunState()
    held = pool.Pool(data, CPU, 0)
    seen = set()
    deadline = time.monotonic() + 20
    for _ in held.batches(8, state):
        seen |= set(held.samples.abs().mean((1, 2, 3)).numpy().round(5).tolist())
        state.drawn += 8
        if held.stored > 2 * data.count or time.monotonic() > deadline:
            break
    assert held.samples.nbytes <= pool.POOL_BYTES
    assert len(seen) >= data.count - 2  # two samples may round alike


@pytest.mark.parametrize(
    "name",
    ["ancinet", "ancinet-lite", "ancinet-plain-blocks", "csinet", "csinet-plus", "crnet", "clnet", "stnet", "transnet"],
)
@pytest.mark.parametrize("fixed_statistics", [True, False])
def test_the_layers_give_the_plain_networks_outputs_and_gradients(name, fixed_statistics):
    torch.manual_seed(0)
    network = build_network(name, SHAPE, 12)
    plain = copy.deepcopy(network).train(not fixed_statistics)
    planes = torch.randn(4, 2, *SHAPE)
    outputs = [for_training(network, torch.float32, fixed_statistics, compiled=False)(planes), plain(planes)]
    for output in outputs:
        (output * planes).sum().backward()
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=1e-3)
    # STNet's queries have no effect, and so no gradient.
    used = [name for name, parameter in plain.named_parameters() if parameter.grad is not None]
    ours, theirs = (torch.cat([each.get_parameter(name).grad.flatten() for name in used]) for each in (network, plain))
    assert (ours - theirs).norm() < 0.02 * theirs.norm()
    assert not needs_host(network, planes.shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.max().item(),
        lambda x: x * random.random(),
        lambda x: x + torch.ones(1).to(x.device),
        lambda x: x + torch.tensor([1.0], device=x.device),
    ],
)
def test_layers_that_need_the_host_are_found(function):
    assert needs_host(Foreign(Calls(function)), (4, 2, *SHAPE))
    assert not needs_host(Foreign(nn.Dropout()), (4, 2, *SHAPE))


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_warming_up_and_resuming_change_nothing(recipe, oblong, device_backend, request, tmp_path, monkeypatch):
    def crash(progress):
        if progress.done > 0.5:
            raise SystemError

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.Trainer, "_validation_seconds", property(lambda _: 1e9, lambda *_: None))
    options = {"data": oblong, "codec": "csinet", "recipe": recipe, "epochs": 2, "batch": 9}
    whole = ancinet.train(**options, device="cpu")
    request.getfixturevalue("rehearsed_capture")
    with pytest.raises(SystemError):
        ancinet.train(**options, device="cpu", output=tmp_path / "m", on_progress=crash)
    resumed = ancinet.train(**options, device="cpu", output=tmp_path / "m", resume=True)
    assert resumed.decoder_digest == whole.decoder_digest
    assert resumed.record["history"][-1]["samples"] == 108


def test_only_the_quantised_stage_runs_eagerly_and_says_so(oblong, device_backend, rehearsed_capture, caplog):
    teacher = ancinet.train(oblong, codec="csinet", epochs=0.1, device="cpu")
    ancinet.train(oblong, codec="crnet", teacher=teacher, bits=64, epochs=0.1, device="cpu")
    assert caplog.text.count("runs eagerly") == 1
    assert "the quantised stage cannot be captured" in caplog.text


def test_divergence_stops_the_stage_and_keeps_the_best_weights(oblong, device_backend):
    codec = ancinet.train(oblong, codec="csinet", epochs=100, learning_rate=1e30, device="cpu")
    assert codec.record["diverged"]
    assert codec.record["history"][-1]["samples"] <= 32 * device_step.CHECK_STEPS
    assert ancinet.nmse_db(codec.decode(codec.encode(oblong)), oblong) < 0


def test_the_device_step_follows_the_processors(request):
    channels = ancinet.generate("indoor", 1500, seed=5, delay_rows=12, num_antennas=8)
    options = {"data": channels, "ratio": "1/8", "epochs": 2, "cnr": 10, "device": "cpu"}
    expected = ancinet.train(**options).record
    request.getfixturevalue("device_backend")
    found = ancinet.train(**options).record
    assert found["validation_nmse_db"] == pytest.approx(expected["validation_nmse_db"], abs=0.3)
    start = next(point for point in found["history"] if point["stage"] == "codec")
    assert found["validation_nmse_db"] < start["validation_nmse_db"] - 0.6


@pytest.mark.parametrize("fixed_statistics", [True, False])
def test_a_stack_compiles_whole(fixed_statistics, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    features = build_network("ancinet", SHAPE, 12).encoder.features
    planes = torch.randn(4, 2, *SHAPE)
    outputs = for_training(features, torch.bfloat16, fixed_statistics, compiled=True)(planes)
    outputs.sum().backward()
    expected = features.train(not fixed_statistics)(planes)
    assert (outputs - expected).norm() < 0.05 * expected.norm()
    assert all(parameter.grad.dtype == torch.float32 for parameter in features.parameters())


TEAM_MEMBER = """
import os, ancinet
from ancinet.training import backends, loop
loop.backend_for = backends.DeviceBackend
ancinet.train("h.npy", codec="csinet", epochs=8, cnr=10, device="cpu").save("rank" + os.environ["RANK"])
"""


def test_two_processes_keep_one_model(run, oblong, device_backend):
    np.save("h.npy", oblong)
    Path("member.py").write_text(TEAM_MEMBER)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*launcher, "member.py"], check=True)
    first = ancinet.load("rank0")
    assert first.decoder_digest == ancinet.load("rank1").decoder_digest
    alone = ancinet.train("h.npy", codec="csinet", epochs=8, cnr=10, device="cpu")
    errors_db = [codec.record["history"][-1]["training_nmse_db"] for codec in (first, alone)]
    assert errors_db[0] == pytest.approx(errors_db[1], abs=1)


def test_a_gpus_batch_leaves_a_stage_enough_steps():
    assert [FAST.on_gpu(samples).batch for samples in (None, 1000, 50_000, 10**7)] == [256, 32, 96, 256]
    assert PAPER.on_gpu(None).batch == PAPER.batch


def test_bad_options_and_a_full_gpu_get_one_line(run, oblong, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    np.save("h.npy", oblong)
    assert "--batch" in run.fails("train h.npy --batch 0 -o m")
    assert "cuda:99" in run.fails("train h.npy --device cuda:99 -o m")
    monkeypatch.setattr(loop, "backend_for", full)
    assert "out of memory" in run.fails("train h.npy -o m")


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_captured_run_follows_the_processors(caplog):
    channels = ancinet.generate("indoor", 3000, seed=5, delay_rows=16, num_antennas=16)
    records = [ancinet.train(channels, epochs=3, cnr=10, batch=32, device=name).record for name in ("cpu", "cuda")]
    assert "eagerly" not in caplog.text
    assert records[1]["validation_nmse_db"] == pytest.approx(records[0]["validation_nmse_db"], abs=0.3)
