"""Damage the golden files at random. Each must then be refused in one line, or give exactly what it gave before."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import ancinet

GOLDEN = Path(__file__).parent / "golden"


def mutate(content, rng):
    data = bytearray(content)
    at = int(rng.integers(len(data) if rng.random() < 0.5 else min(len(data), 3000 if len(data) > 3000 else 70)))
    match rng.integers(6):
        case 0:
            data[at] ^= 1 << rng.integers(8)
        case 1:
            data[at : at + 8] = rng.bytes(8)
        case 2:
            del data[at:]
        case 3:
            data[at:at] = rng.bytes(rng.integers(1, 20))
        case 4:
            data[at : at + 4] = b"\xff" * 4
        case _:
            data[at] = rng.choice(list(b'0123456789"{}[],-e '))
    return data


def fuzz(pattern, read, mutations, scratch):
    rng, files, refused = np.random.default_rng(0), sorted(GOLDEN.glob(pattern)), 0
    expected = {file: read(file) for file in files}
    for index in range(mutations):
        file = files[index % len(files)]
        scratch.write_bytes(mutate(file.read_bytes(), rng))
        try:
            assert read(scratch) == expected[file], f"mutation {index} of {file.name} was read, and differs"
        except ancinet.AncinetError as error:
            assert "\n" not in str(error)
            refused += 1
    print(f"{pattern}: {refused} of {mutations} refused, the rest read unchanged")


def read_model(path):
    codec = ancinet.load(path)
    settings, tensors = codec.state()
    return codec.name, codec.shape, codec.record, settings, {name: array.tobytes() for name, array in tensors.items()}


def read_feedback(path):
    feedback = ancinet.load_feedback(path)
    return vars(feedback) | {"rows": feedback.rows.tolist()}


with tempfile.TemporaryDirectory() as folder:
    fuzz("*.safetensors", read_model, int(sys.argv[1]), Path(folder) / "damaged")
    fuzz("*.csi", read_feedback, int(sys.argv[1]), Path(folder) / "damaged")
