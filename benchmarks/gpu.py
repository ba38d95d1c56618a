"""Inference and training on a GPU, beside eager PyTorch and `torch.compile`. It is sized for under four minutes.

`python benchmarks/gpu.py --device cpu` is a brief run, which shows only that the script works.
"""

import argparse
import copy

import torch
from timing import machine, rates

import ancinet
from ancinet.backends.devices import choose_device

MODEL = "ancinet-indoor-16"
CNR_DB = 10


def finished(function, samples):
    """`function(samples)`, as a call that returns only once the device has done the work."""

    def call():
        with torch.inference_mode():
            function(samples)
        if samples.device.type != "cpu":
            torch.accelerator.synchronize(samples.device)

    return call


def inference(device, batch, seconds, compiles):
    """Print samples a second through the handset and the base station, from tensors that are already on `device`."""
    clean = ancinet.generate("indoor", batch, seed=1)
    noisy = torch.tensor(ancinet.add_noise(clean, CNR_DB, seed=2), device=device)
    codec = ancinet.load(MODEL, device=device)
    # From a second codec: one that has lent its network looks for edits in every call.
    network = copy.deepcopy(ancinet.load(MODEL).network).to(device)
    # The alternatives are given scaled planes, while our time includes scaling and checking.
    scaled = noisy / (1.25 * noisy.abs().amax((1, 2), keepdim=True))
    planes = torch.view_as_real(scaled).permute(0, 3, 1, 2).contiguous()

    def ours(samples):
        return codec.decode(codec.encode(samples))

    methods = {"eager PyTorch, float32": (network, planes)}
    if compiles:
        half = copy.deepcopy(network).to(torch.float16, memory_format=torch.channels_last)
        half_planes = planes.to(torch.float16, memory_format=torch.channels_last)
        methods["torch.compile, float16"] = (torch.compile(half, mode="reduce-overhead", dynamic=False), half_planes)
    methods["ancinet"] = (ours, noisy)

    for size in batch, 1:
        cases = {name: (finished(function, data[:size]), size) for name, (function, data) in methods.items()}
        for call, _ in 3 * list(cases.values()):
            call()  # graphs are captured only once a size has come again
        found = rates(cases, seconds, rounds=3)
        print(f"\nencode and decode, batch {size:,}: samples/s, and times eager PyTorch's")
        for name, rate in found.items():
            print(f"  {name:24} {rate:10,.0f} {rate / found['eager PyTorch, float32']:6.1f}", flush=True)
    reference = ancinet.load(MODEL, device="cpu")
    on_host = ancinet.nmse_db(reference.decode(reference.encode(noisy.cpu())), clean)
    print(f"\nNMSE {ancinet.nmse_db(ours(noisy), clean):.2f} dB, and {on_host:.2f} dB on the processor", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps")
    device = choose_device(parser.parse_args().device)
    is_cuda = device.type == "cuda"
    print(f"{torch.cuda.get_device_name(device) if is_cuda else device}; {machine()}")
    if device.type == "cpu":
        inference(device, batch=16, seconds=0.1, compiles=False)
    else:
        inference(device, batch=1024, seconds=0.5, compiles=is_cuda)

    from gpu_training import training

    training(0.2 if device.type == "cpu" else 3)  # seconds for each case


if __name__ == "__main__":
    main()
