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
        function()  # warms up, and compiles
    for _ in range(rounds):
        for name, (function, samples) in cases.items():
            calls = 0
            start = time.perf_counter()
            while time.perf_counter() - start < seconds:
                function()
                calls += 1
            found[name].append(calls * samples / (time.perf_counter() - start))
    return {name: statistics.median(values) for name, values in found.items()}


def machine():
    """One line that says what the figures were measured on."""
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{_processor()}, {thread_count()} threads, {vectors}, PyTorch {torch.__version__}"


def _processor():
    info = Path("/proc/cpuinfo")
    if info.exists():
        for line in info.read_text().splitlines():
            if "model name" in line:
                return line.split(": ")[1]
    return platform.processor()
