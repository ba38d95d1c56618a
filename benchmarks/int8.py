"""The float halves against the int8 ones in ONNX Runtime: python benchmarks/int8.py [--no-timing] [MODEL ...]"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import onnxruntime
from timing import machine, rates

import ancinet
from ancinet.core.threads import thread_count
from ancinet.deployment.files import BASE_STATION, HANDSET, as_parts, from_parts

MODELS = [f"ancinet-indoor-{ratio}" for ratio in (4, 8, 16, 32, 64)] + ["ancinet-lite-indoor-16"]
KINDS = "float", "int8"
CNRS_DB = 0, 10, 20
BATCHES = 1, 32
SAMPLES = 256  # from another stream than those that the export calibrates on


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would steal the next case's cores
    return onnxruntime.InferenceSession(path, options)


def feedback(handset, channels):
    codeword, scale = handset.run(None, {"channel": as_parts(channels)})
    return {"codeword": codeword, "scale": scale}


def print_losses(handsets, stations, clean):
    for cnr_db in CNRS_DB:
        noisy = ancinet.add_noise(clean, cnr_db, seed=2)
        scores = {}
        for kind in KINDS:
            (recovered,) = stations[kind].run(None, feedback(handsets[kind], noisy))
            scores[kind] = ancinet.nmse_db(from_parts(recovered), clean)
        loss = scores["int8"] - scores["float"]
        print(f"  CNR {cnr_db} dB: float {scores['float']:.2f} dB, int8 {scores['int8']:.2f} dB, loss {loss:.2f} dB")


def print_times(half, sessions, inputs):
    for batch in BATCHES:
        given = {name: values[:batch] for name, values in inputs.items()}
        found = rates({kind: (partial(sessions[kind].run, None, given), batch) for kind in KINDS})
        times = ", ".join(f"{kind} {1e3 / found[kind]:.2f} ms" for kind in KINDS)
        print(f"  {half}, batch {batch}: {times} a sample; int8 is {found['int8'] / found['float']:.2f} times as fast")


def compare(model, folder, clean):
    ancinet.export(model, folder / "float")
    start = time.process_time()
    ancinet.export(model, folder / "int8", int8=True)
    print(f"{model}: the int8 export took {time.process_time() - start:.0f} s of CPU")
    handsets = {kind: session(folder / kind / HANDSET) for kind in KINDS}
    stations = {kind: session(folder / kind / BASE_STATION) for kind in KINDS}
    print_losses(handsets, stations, clean)
    if "--no-timing" not in sys.argv:
        noisy = ancinet.add_noise(clean[: max(BATCHES)], 10, seed=2)
        print_times("handset", handsets, {"channel": as_parts(noisy)})
        print_times("base station", stations, feedback(handsets["float"], noisy))


if __name__ == "__main__":
    print(f"{machine()}, ONNX Runtime {onnxruntime.__version__}")
    channels = ancinet.generate("indoor", SAMPLES, seed=1)
    for name in [argument for argument in sys.argv[1:] if not argument.startswith("--")] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, Path(scratch), channels)
