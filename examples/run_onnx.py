"""Run both exported halves with ONNX Runtime and NumPy alone: python run_onnx.py deploy/ [noisy.npy clean.npy]"""

import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

folder = Path(sys.argv[1])
bits = 640
sys.path.insert(0, str(folder))
from payload import PayloadCoder  # noqa: E402 (it lies in the exported folder)

if len(sys.argv) > 2:
    noisy, clean = (np.stack([array.real, array.imag], axis=-1) for array in map(np.load, sys.argv[2:]))
else:
    noisy, clean = (np.load(folder / "test_vectors.npz")[name] for name in ("noisy", "clean"))
coder = PayloadCoder(folder / "quantiser.npz", bits)


def run(name, inputs):
    """In batches of the file's own size, if it has one. The last is filled with repeats."""
    session = InferenceSession(folder / name)
    size = session.get_inputs()[0].shape[0]
    batch = size if isinstance(size, int) else len(noisy)
    outputs = []
    for start in range(0, len(noisy), batch):
        rows = np.arange(start, start + batch) % len(noisy)
        outputs.append(session.run(None, {key: values[rows] for key, values in inputs.items()}))
    return [np.concatenate(parts)[: len(noisy)] for parts in zip(*outputs, strict=True)]


# The handset
codewords, scales = run("handset.onnx", {"channel": noisy})
payloads = [coder.pack(codeword, scale) for codeword, scale in zip(codewords, scales, strict=True)]

# The base station
received = [np.float32(part) for part in zip(*map(coder.unpack, payloads), strict=True)]
for label, (codeword, scale) in {"floats": (codewords, scales), f"{bits} bits": received}.items():
    (recovered,) = run("base_station.onnx", {"codeword": codeword, "scale": scale})
    errors = np.square(recovered - clean).sum(axis=(1, 2, 3)) / np.square(clean).sum(axis=(1, 2, 3))
    print(f"{label}: NMSE {10 * np.log10(errors.mean()):.3f} dB")
