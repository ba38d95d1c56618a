"""The whole job on the shipped models, with nothing to download."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ancinet.codecs.model_file import load
from ancinet.csi.data import as_csi
from ancinet.csi.metrics import nmse_db, squared_errors
from ancinet.csi.noise import add_noise
from ancinet.evaluation.channel_figures import channel_figure
from ancinet.evaluation.score_tables import by_cnr_table
from ancinet.evaluation.sweep import evaluate
from ancinet.evaluation.tables import Table
from ancinet.sources.scenarios import generate

SAMPLES = 96
SEED = 2020
RATIOS = 4, 8, 16, 32, 64
PATH_BITS = 256
CNRS = 0, 10, 20


def demo_table(paths: bool, on_progress: Callable[[float], None] | None = None) -> Table:
    clean = generate("indoor", SAMPLES, seed=SEED)
    networks = {f"AnciNet, ratio 1/{ratio}": f"ancinet-indoor-{ratio}" for ratio in RATIOS}
    scores = evaluate(networks, clean, cnr=CNRS, seed=SEED, on_progress=on_progress)
    if paths:
        scores += evaluate({f"paths, {PATH_BITS} bits": "paths-indoor"}, clean, cnr=CNRS, bits=PATH_BITS, seed=SEED)
    return by_cnr_table(scores)


def demo_figure() -> Figure:
    """One channel at each step. It is the one whose error is the median, not the best."""
    clean = generate("indoor", 31, seed=SEED)
    codec = load("ancinet-indoor-16")
    noisy = add_noise(clean, 5, seed=SEED)
    steps = {"noisy": noisy, "denoised": codec.denoise(noisy), "recovered at 1/16": codec.decode(codec.encode(noisy))}
    index = np.argsort(squared_errors(as_csi(steps["recovered at 1/16"]), as_csi(clean))[:, 0])[len(clean) // 2]
    titled = {f"{name}: {nmse_db(step[[index]], clean[[index]]):.1f} dB": step[index] for name, step in steps.items()}
    return channel_figure({"clean": clean[index], **titled})


def free_picture_name(force: bool) -> Path:
    """A name that is not taken, so that the demo can run twice without overwriting anything."""
    names = (Path(f"ancinet-demo{f'-{number}' if number > 1 else ''}.png") for number in count(1))
    return next(name for name in names if force or not name.exists())
