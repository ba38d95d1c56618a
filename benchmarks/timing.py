"""What the benchmarks share."""

import platform
import statistics
import time
from pathlib import Path

import torch

from ancinet.core.threads import thread_count


def rates(cases, seconds=0.5, rounds=5):
    """Samples a second for each of {name: (function, samples)}. Cases take turns, so that all see the same machine."""
    found = {name: [] for name in cases}
    for function, _ in cases.values():
        function()
    for _ in range(rounds):
        for name, (function, samples) in cases.items():
            start, calls = time.perf_counter(), 0
            while time.perf_counter() - start < seconds:
                function()
                calls += 1
            found[name].append(calls * samples / (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in found.items()}


def machine():
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(": ")[1] for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    )
    processor = names[0] if names else platform.processor()
    return (
        f"{processor}, {thread_count()} threads, {torch.backends.cpu.get_cpu_capability()}, PyTorch {torch.__version__}"
    )
