"""Where the path codec wins and loses: the tables of its page in the manual.

    python benchmarks/paths.py [FOLDER]

FOLDER holds the ray-traced and measured files that the page names. Without it, only generated channels are scored.
"""

import logging
import sys
import time
from pathlib import Path

import ancinet

FILES = {
    "new-york-planar.npy": {"axes": "sample,antenna,subcarrier", "array": "8,4,1", "port_order": "row,column"},
    "wifi-intel5300.npy": {"axes": "sample,subcarrier,rx,antenna"},
    "wifi-router.npy": {"axes": "sample,subcarrier,antenna"},
}


def show(name, models, data, budgets, **options):
    for label, model in models.items():
        scores = ancinet.evaluate({label: model}, data, bits=budgets, **options)
        figures = [f"{score.bits}: {score.nmse_db:.1f}" for score in scores if score.model == label]
        print(f"{name}, {label}:", *figures, sep="  ", flush=True)


def generated():
    budgets = 64, 128, 256, 512, 1024
    for scenario, shipped in ("indoor", ["paths-indoor", "ancinet-indoor-16"]), ("outdoor", ["paths-outdoor"]):
        models = {name: name for name in ["paths", *shipped]}
        models["klt"] = ancinet.train(scenario, codec="klt", ratio="1/4")
        show(scenario, models, scenario, budgets, samples=1000)
    klt = ancinet.train("uma", codec="klt", ratio="1/8")
    show("uma", {"paths": "paths", "klt": klt}, "uma", (256, 512, 1024, 2048), samples=200)


def from_files(folder):
    """A file's first two thirds train, and the rest are scored against themselves."""
    for name, reading in FILES.items():
        csi = ancinet.read_csi(folder / name, **reading)
        split = 2 * len(csi) // 3
        models = {"paths": "paths"}
        for codec in "paths", "klt":
            models[f"{codec}, trained"] = ancinet.train(csi[:split], codec=codec, ratio="1/4", cnr="inf")
        show(name, models, csi[split:], (128, 256, 512, 1024), cnr="inf")


def efforts():
    clean = ancinet.generate("indoor", 1000, seed=9)
    noisy = ancinet.add_noise(clean, 10, seed=1)
    for effort in 1, 2, 3, 4:
        codec = ancinet.load("paths-indoor", effort=effort)
        codec.encode(noisy[:64], 256)
        start = time.process_time()
        reports = codec.encode(noisy, 256)
        rate = len(noisy) / (time.process_time() - start)
        print(
            f"effort {effort}: {rate:,.0f} a second on a core, {ancinet.nmse_db(codec.decode(reports), clean):.2f} dB"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    efforts()
    if sys.argv[1:]:
        from_files(Path(sys.argv[1]))
    generated()
