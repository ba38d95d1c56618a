"""Time every feature of every codec, through the command and the API, with peak memory.

python benchmarks/features.py [--features encode,decode] [--codecs klt] [--samples 1,1000] [--shapes 32x32]

Each cell runs in its own process. One that would take over 20 s runs on fewer samples, and its rate is reported.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from timing import machine

import ancinet

CELL_SECONDS, MAX_BYTES = 20, 2**31
NETWORKS = "ancinet", "ancinet-lite", "csinet", "csinet-plus", "crnet"
CODECS = *NETWORKS, "klt", "topk", "paths", "precoder", "etype2"

# The command, then the same job as a user of the API would write it; `x` is the data and `codec` the model.
FEATURES = {
    "generate": (
        "generate indoor -n {n} --delay-rows {rows} --antennas {columns} -o out.npy",
        "ancinet.generate('indoor', {n}, delay_rows={rows}, num_antennas={columns})",
    ),
    "convert": ("convert {data} -o out.h5", "ancinet.read_channels('{data}')"),
    "train": (
        "train {data} --val {few} --codec {codec} {training} -o out.safetensors",
        "ancinet.train(x, val='{few}', codec='{codec}', **{options})",
    ),
    "denoise": ("denoise {model} {data} -o out.npy", "codec.denoise(x)"),
    "encode": ("encode {model} {data} --bits 256 -o out.csi", "codec.encode(x, 256)"),
    "decode": ("decode {model} in.csi -o out.npy", "codec.decode(feedback)"),
    "evaluate": ("evaluate {model} --data {data} --bits 256", "ancinet.evaluate(codec, x, bits=256)"),
    "export": ("export {model} -o deploy", "ancinet.export(codec, 'deploy', force=True)"),
}
API = """
import time, numpy, ancinet
x = numpy.load('{data}')
if '{model}':
    codec = ancinet.load('{model}')
    codec.decode(codec.encode(x[:1], 256))
    feedback = ancinet.load_feedback('in.csi')
ancinet.generate('indoor', 1)
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""


def run(*arguments):
    """Seconds, peak megabytes and output of a Python process. The peak counts mapped pages of files too."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def data_file(shape, count, precoders):
    name = f"{'w' if precoders else 'h'}-{shape[0]}-{shape[1]}-{count}.npy"
    if not Path(name).exists():
        line = f"generate indoor -n {count} --delay-rows {shape[0]} --antennas {shape[1]} --seed {count} -o {name}"
        run("-m", "ancinet", *line.split(), *["--precoders"] * precoders)
    return name


def training_options(codec, shape):
    return {"array": (shape[1] // 4, 2, 2)} if codec == "precoder" else {"epochs": 1, "ratio": "1/64"}


def model_file(codec, shape):
    """Speed does not depend on how well a model is trained, so a brief run will do."""
    name = f"{codec}-{shape[0]}.safetensors"
    if not Path(name).exists():
        if codec == "etype2":
            ancinet.load(codec, array=(shape[1] // 4, 2, 2)).save(name)
        else:
            ancinet.train(
                data_file(shape, 128, codec == "precoder"), codec=codec, output=name, **training_options(codec, shape)
            )
    return name


def measure(feature, codec, shape, count, interface):
    precoders, options = codec in ("precoder", "etype2"), training_options(codec, shape)
    data, model = data_file(shape, count, precoders), model_file(codec, shape) if codec and feature != "train" else ""
    if model:  # the feedback of a few samples, repeated
        few = ancinet.load(model).encode(
            ancinet.read_channels(data_file(shape, 8, precoders), axes="sample,delay,angle"), 256
        )
        ancinet.save_feedback("in.csi", few[[index % 8 for index in range(count)]], force=True)
    flags = " ".join(
        f"--{name} {','.join(map(str, value)) if name == 'array' else value}" for name, value in options.items()
    )
    fields = {"n": count, "rows": shape[0], "columns": shape[1], "data": data, "few": data_file(shape, 8, precoders)}
    fields |= {"codec": codec, "model": model, "training": flags, "options": options}
    command, call = (text.format(**fields) for text in FEATURES[feature])
    if interface == "command":
        return run("-m", "ancinet", *command.split(), "--force")[:2]
    _, memory, output = run("-c", API.format(call=call, **fields))
    return float(output), memory


def applies(feature, codec):
    if feature in ("generate", "convert"):
        return not codec
    limited = {"denoise": ("ancinet", "klt", "paths"), "export": NETWORKS, "train": CODECS[:-1]}
    return codec in limited.get(feature, CODECS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {
        "features": FEATURES,
        "codecs": CODECS,
        "samples": ("1", "1000", "100000"),
        "shapes": ("32x32", "128x64"),
    }
    for name, values in (defaults | {"interfaces": ("command", "api")}).items():
        parser.add_argument(f"--{name}", default=list(values), type=lambda text: text.split(","))
    chosen = parser.parse_args()
    print(machine(), "\nfeature   codec         shape   interface   asked     run  seconds  samples/s  peak MB")
    for feature, codec, size, interface in product(
        chosen.features, ["", *chosen.codecs], chosen.shapes, chosen.interfaces
    ):
        shape, last = tuple(map(int, size.split("x"))), None
        for asked in (
            map(int, chosen.samples[:1] if feature == "export" else chosen.samples) if applies(feature, codec) else ()
        ):
            # Start-up makes a small cell's rate too low, so this errs towards short runs.
            affordable = max(int(last[0] * CELL_SECONDS / last[1]), last[0], 200) if last else asked
            count = min(asked, affordable, MAX_BYTES // (8 * shape[0] * shape[1]))
            seconds, memory = measure(feature, codec, shape, count, interface)
            last = count, seconds
            row = f"{asked:7} {count:7} {seconds:8.3f} {count / seconds:10.0f} {memory:8.0f}"
            print(f"{feature:9} {codec:13} {size:7} {interface:9} {row}", flush=True)


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    main()
