"""Training steps of AnciNet at ratio 1/16, beside eager PyTorch and torch.compile: python benchmarks/gpu_training.py"""

import sys
import time
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import nn

import ancinet
from ancinet.backends.cuda.graph import working_on
from ancinet.backends.devices import choose_device
from ancinet.networks.ancinet import AnciNet
from ancinet.sources.options import PairOptions
from ancinet.sources.pairs import Pairs
from ancinet.training.backends import DeviceBackend
from ancinet.training.checkpoint import RunState
from ancinet.training.data import TrainingData
from ancinet.training.recipes import FAST, GPU_BATCH
from ancinet.training.step import Stage

SHAPE = 32, 32
CODEWORD_SIZE = 128
RATE = 1e-6  # the weights are random, and only the time matters
PLAIN_BATCH = 1000
WHOLE_BATCH = 512
PROCESSOR_BATCH = 8
STEPS_A_WAIT = 8


def samples_a_second(step, batch, device, seconds):
    def run(steps):
        for _ in range(steps):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()

    run(3)  # compiles and captures
    burst = STEPS_A_WAIT if device.type == "cuda" else 1
    steps = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        run(burst)
        steps += burst
    return steps * batch / (time.perf_counter() - start)


def plain_rate(device, batch, seconds, bfloat16=False, compiled=False):
    """The script that a user would write, on a batch that already lies on the device."""
    layout = torch.channels_last if bfloat16 else torch.contiguous_format
    network = AnciNet(SHAPE, CODEWORD_SIZE).to(device, memory_format=layout)
    adam = torch.optim.Adam(network.parameters(), RATE, fused=True)
    forward = torch.compile(network) if compiled else network
    planes = (0.1 * torch.randn(batch, 2, *SHAPE, device=device)).contiguous(memory_format=layout)

    def step():
        adam.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            outputs = forward(planes)
        nn.functional.mse_loss(outputs.float(), planes).backward()
        adam.step()

    return samples_a_second(step, batch, device, seconds)


def our_rate(stage, images, device, batch, seconds):
    """With all that a step of ours has: drawing the batch and its noise, the frozen layers and both optimisers."""
    state = RunState()
    data = TrainingData(images, replace(FAST.at_rate(RATE), batch=batch))
    with DeviceBackend(data, device, state).start(stage, output_scale=1.0) as work:

        def step():
            if work.stepper.step(*next(work.batches), progress=0.5) is None:
                raise RuntimeError("training diverged")
            state.drawn += batch

        return samples_a_second(step, batch, device, seconds)


def training(seconds=3.0):
    """Print samples a second, timing each case for `seconds`. Without a GPU, it only shows that the cases run."""
    device = choose_device()
    on_gpu = device.type == "cuda"
    pairs = Pairs("indoor", PairOptions(samples=None if on_gpu else 64))
    _, images = ancinet.ImageCodec.frame(pairs)
    network = AnciNet(SHAPE, CODEWORD_SIZE).to(device)
    codec = nn.Sequential(network.encoder, network.decoder)
    ours = {
        "ours, denoiser stage": (Stage("denoiser", network.denoiser, 0.2), GPU_BATCH),
        "ours, codec stage": (Stage("codec", codec, 0.75, front=network.denoiser), GPU_BATCH),
        "ours, whole network": (Stage("end-to-end", nn.Sequential(network.denoiser, *codec), 0.75), WHOLE_BATCH),
    }
    plain = {"eager float32, whole network": {}}
    if on_gpu:
        plain["eager bfloat16, whole network"] = {"bfloat16": True}
        plain["torch.compile bfloat16, whole network"] = {"bfloat16": True, "compiled": True}
    name = torch.cuda.get_device_name(device) if on_gpu else "the processor (the GPU's step, and no torch.compile)"
    print(f"Training on {name}, PyTorch {torch.__version__}")
    rates = {}
    with working_on(device, seed=0) if on_gpu else nullcontext():
        for case, (stage, gpu_batch) in ours.items():
            batch = gpu_batch if on_gpu else PROCESSOR_BATCH
            rates[case] = our_rate(stage, images, device, batch, seconds)
            print(f"{case:<40} batch {batch:>5} {rates[case]:>9,.0f} samples/s", flush=True)
        for case, options in plain.items():
            batch = PLAIN_BATCH if on_gpu else PROCESSOR_BATCH
            rates[case] = plain_rate(device, batch, seconds, **options)
            ratio = rates["ours, whole network"] / rates[case]
            print(f"{case:<40} batch {batch:>5} {rates[case]:>9,.0f} samples/s; ours is {ratio:.2f}×", flush=True)
    return rates


if __name__ == "__main__":
    training(*map(float, sys.argv[1:]))
