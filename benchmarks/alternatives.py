"""AnciNet through this package against the same network in other runtimes, side by side in one process.

python benchmarks/alternatives.py [--compile] [--codec ancinet-plain-blocks]

OpenVINO joins in if it is installed, and bfloat16 if the processor has it.
"""

import argparse
import copy
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from timing import machine, rates

import ancinet
from ancinet.backends.folding import folded
from ancinet.backends.runner import one_torch_thread, to_planes
from ancinet.core.threads import thread_count
from ancinet.deployment.halves import as_onnx
from ancinet.training.recipes import FAST
from ancinet.training.step import Stage, Stepper, training_precision

BATCHES = 2, 8, 32, 128
EAGER = "eager float32 PyTorch"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--compile", action="store_true", help="add torch.compile, which takes a minute to set up")
parser.add_argument("--codec", help="another of our networks, at the same ratio of 1/4")
arguments = parser.parse_args()

if arguments.codec:  # speed does not depend on how well it is trained
    codec = ancinet.train("indoor", codec=arguments.codec, ratio="1/4", epochs=0.001, device="cpu")
else:
    codec = ancinet.load("ancinet-indoor-4", device="cpu")
paths = ancinet.load("paths")
noisy = ancinet.add_noise(ancinet.generate("indoor", 512, seed=1), 10, seed=2)
planes = to_planes(noisy / (1.25 * np.abs(noisy).max(axis=(1, 2), keepdims=True))).contiguous()


def runtimes(folder):
    """Each alternative as a function of planes, given its best settings."""
    network = copy.deepcopy(codec).network  # a codec that has lent its own looks for edits at every call
    tuned = folded(network).to(memory_format=torch.channels_last)
    onnx.save(as_onnx(folded(network), {"planes": planes[:2]}, ["recovered"]), folder / "whole.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would steal the next case's cores
    session = onnxruntime.InferenceSession(folder / "whole.onnx", options)

    has_bfloat16 = training_precision(torch.device("cpu")) == torch.bfloat16
    precision = "bfloat16" if has_bfloat16 else "float32"

    def at_its_best(module):
        autocast = torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16)
        return autocast(lambda x: module(x.contiguous(memory_format=torch.channels_last)))

    found = {EAGER: network, f"PyTorch, folded, {precision}": at_its_best(tuned)}
    found["ONNX Runtime"] = lambda x: session.run(None, {"planes": x.numpy()})
    if arguments.compile:
        found[f"torch.compile, {precision}"] = at_its_best(torch.compile(tuned, dynamic=True))
    if find_spec("openvino"):
        sys.modules["openvino_telemetry"] = None  # it would report usage over the network
        import openvino

        for kind in ["f32", "bf16"] if has_bfloat16 else ["f32"]:
            found[f"OpenVINO, {kind}"] = with_openvino(openvino.Core(), folder / "whole.onnx", kind)
    return found


def with_openvino(core, path, kind):
    """A model for each batch size, since fixed shapes are its fastest."""
    compiled = {}
    for batch in 1, *BATCHES:
        model = core.read_model(path)
        model.reshape([batch, *planes.shape[1:]])
        compiled[batch] = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": kind})
    return lambda x: compiled[len(x)](x.numpy())


def round_trip(model, channels, bits):
    return model.decode(model.encode(channels, bits))


@torch.inference_mode()
def inference():
    with tempfile.TemporaryDirectory() as folder:
        others = runtimes(Path(folder))
    cases = {}
    for name, run in others.items():
        for batch in 1, *BATCHES:
            cases[name, batch] = partial(run, planes[:batch]), batch
    for name, model, bits in ("ancinet", codec, None), ("ancinet, paths at 256 bits", paths, 256):
        for batch in 1, len(noisy):
            cases[name, batch] = partial(round_trip, model, noisy[:batch], bits), batch
    found = rates(cases, seconds=0.3)

    best = {}  # each runtime's rate at its best batch
    for (name, batch), rate in found.items():
        if batch > 1:
            best[name] = max(rate, best.get(name, 0))
    print(f"{'encode and decode':28} samples/s  × eager   one sample, ms  × eager")
    for name, rate in best.items():
        alone = found[name, 1]
        print(f"{name:28} {rate:9.0f} {rate / best[EAGER]:8.2f} {1000 / alone:16.2f} {alone / found[EAGER, 1]:8.2f}")


def training():
    plain = copy.deepcopy(codec.network).train()
    adam = torch.optim.Adam(plain.parameters(), 1e-6)
    stage = Stage("all", copy.deepcopy(codec.network), order=0.5)
    stepper = Stepper(stage, FAST.at_rate(1e-6), torch.device("cpu"), codec.shape, output_scale=1)

    def eager_step(batch):
        adam.zero_grad()
        torch.nn.functional.mse_loss(plain(batch), batch).backward()
        adam.step()

    def our_step(batch):
        with one_torch_thread():
            stepper.step(batch, batch, progress=0.5)

    cases = {batch: (partial(eager_step, planes[:batch]), batch) for batch in (8, 32, 64)}
    our_batch = to_planes(noisy[: FAST.batch] / np.abs(noisy).max())
    cases["ours"] = partial(our_step, our_batch), FAST.batch
    found = rates(cases, seconds=1.0, rounds=3)
    ours = found.pop("ours")
    eager = max(found.values())
    print(f"training the whole network: {ours:.0f} samples/s, against {eager:.0f} for {EAGER}: {ours / eager:.2f}×")


print(machine())
inference()
training()
