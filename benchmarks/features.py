"""Time every feature of every codec, through the API and the command, with peak memory. It needs Linux.

python benchmarks/features.py [--features encode,decode] [--codecs klt] [--samples 1,1000] [--shapes 32x32]

A cell that would work for over `--seconds` runs on fewer samples, and its rate is what counts. The API is timed once
loaded; a command is timed whole, from the start of its process.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ancinet

MAX_BYTES, PROBE = 2**30, 64
NETWORKS = "ancinet", "ancinet-lite", "csinet", "csinet-plus", "crnet"
PRECODERS = "precoder", "etype2"
CODECS = *NETWORKS, "klt", "topk", "paths", *PRECODERS
FEATURES = {
    "generate": ("",),
    "convert": ("",),
    "train": CODECS[:-1],
    "denoise": ("ancinet", "klt", "paths"),
    "encode": CODECS,
    "decode": CODECS,
    "evaluate": CODECS,
    "export": NETWORKS,
}
# Reports the command's peak itself: the one that `wait4` gives starts from the parent's.
COMMAND = """
import atexit, sys
from ancinet.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read()))
main()
"""


def peak_megabytes(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


class Bench:
    """One codec at one shape."""

    def __init__(self, name, shape):
        self.name, (rows, columns) = name, shape
        self.sizes, array = {"delay_rows": rows, "num_antennas": columns}, (columns // 4, 2, 2)
        self.some = ancinet.generate("indoor", 256, seed=1, **self.sizes)
        if name in PRECODERS:
            self.some = ancinet.precoders(self.some)
        else:
            self.some = ancinet.add_noise(self.some, 20, seed=2)
        np.save("val.npy", self.some[:16])
        self.training = {"array": array} if name in PRECODERS else {"epochs": 1, "ratio": "1/64", "val": "val.npy"}
        if name:
            # Speed does not depend on how well a model is trained, so a brief run will do.
            brief = {"codec": name, **self.training}
            self.codec = ancinet.load(name, array=array) if name == "etype2" else ancinet.train(self.some, **brief)
            self.codec.save("model.safetensors", force=True)
            self.feedback = self.codec.encode(self.some[:PROBE], 256)

    def prepare(self, feature, count):
        """Write the cell's input. Return its call of the API and its command line."""
        model, samples, feedback = "model.safetensors", None, None
        if feature == "decode":
            feedback = self.feedback[np.arange(count) % PROBE]
            ancinet.save_feedback("in.csi", feedback, force=True)
        elif feature != "generate":
            samples = self.some[np.arange(count) % len(self.some)]
            np.save("in.npy", samples)
        flags = " ".join(f"--{k} {','.join(map(str, v)) if k == 'array' else v}" for k, v in self.training.items())
        return {
            "generate": (
                lambda: ancinet.generate("indoor", count, **self.sizes),
                "indoor -n {} --delay-rows {} --antennas {} -o out.npy".format(count, *self.sizes.values()),
            ),
            "convert": (lambda: ancinet.read_channels("in.npy"), "in.npy -o out.h5"),
            "train": (
                lambda: ancinet.train(samples, codec=self.name, **self.training),
                f"in.npy --codec {self.name} {flags} -o out.safetensors",
            ),
            "denoise": (lambda: self.codec.denoise(samples), f"{model} in.npy -o out.npy"),
            "encode": (lambda: self.codec.encode(samples, 256), f"{model} in.npy --bits 256 -o out.csi"),
            "decode": (lambda: self.codec.decode(feedback), f"{model} in.csi -o out.npy"),
            "evaluate": (lambda: ancinet.evaluate(self.codec, samples, bits=256), f"{model} --data in.npy --bits 256"),
            "export": (lambda: ancinet.export(self.codec, "deploy", force=True), f"{model} -o deploy"),
        }[feature]


def through_api(call):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = time.perf_counter()
    call()
    return time.perf_counter() - start, peak_megabytes(Path("/proc/self/status").read_text())


def through_command(line):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", COMMAND, *line.split(), "--force"], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"ancinet {line} failed: {done.stderr}")
    return time.perf_counter() - start, peak_megabytes(done.stdout)


def measure(name, size, chosen):
    bench = Bench(name, tuple(map(int, size.split("x"))))
    for feature in (each for each in chosen.features if name in FEATURES[each]):
        # The first call loads what the feature needs, and the second gives a rate to size the cells by.
        probes = (1,) if feature in ("train", "export") else (1, PROBE)
        seconds = [through_api(bench.prepare(feature, count)[0])[0] for count in probes]
        last, rate = 0, PROBE / seconds[-1]
        for asked in map(int, chosen.samples[:1] if feature == "export" else chosen.samples):
            count = min(asked, max(int(rate * chosen.seconds), PROBE), MAX_BYTES // bench.some[0].nbytes)
            if count > 2 * last:  # or else the cell before has measured this rate
                call, line = bench.prepare(feature, count)
                api, command = through_api(call), through_command(f"{feature} {line}")
                cells = "".join(f"{time:9.3f} {count / time:9.0f} {peak:6.0f}" for time, peak in (api, command))
                print(f"{feature:9} {name:13} {size:7} {asked:6} {count:6} {cells}", flush=True)
                last, rate = count, count / api[0] if count > 1 else rate


def main():
    from timing import machine

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="the most work in a cell")
    sizes = {"samples": ("1", "1000", "100000"), "shapes": ("32x32", "128x64")}
    for name, values in ({"features": FEATURES, "codecs": CODECS} | sizes).items():
        parser.add_argument(f"--{name}", default=list(values), type=lambda text: text.split(","))
    chosen = parser.parse_args()
    print(machine(), f"\n{'':46}{'API':^26}{'command':^26}")
    print("feature   codec         shape    asked    run " + "  seconds samples/s     MB" * 2, flush=True)
    for size, name in product(chosen.shapes, ["", *chosen.codecs]):
        # A new process for each, so that one codec's memory is not counted against the next.
        with (
            TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn"), os.chdir, (folder,)) as worker,
        ):
            worker.submit(measure, name, size, chosen).result()


if __name__ == "__main__":
    main()
