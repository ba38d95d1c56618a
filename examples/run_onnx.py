"""Run both exported halves with ONNX Runtime and NumPy alone: python run_onnx.py deploy/ [noisy.npy clean.npy]"""

import sys
from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession

folder, bits = Path(sys.argv[1]), 640
sys.path.insert(0, str(folder))
from payload import PayloadCoder  # noqa: E402 (it lies in the exported folder)

if len(sys.argv) > 2:
    noisy, clean = (np.stack([array.real, array.imag], axis=-1) for array in map(np.load, sys.argv[2:]))
else:
    noisy, clean = (np.load(folder / "test_vectors.npz")[name] for name in ("noisy", "clean"))
coder = PayloadCoder(folder / "quantiser.npz", bits)

# The handset
codewords, scales = InferenceSession(folder / "handset.onnx").run(None, {"channel": noisy})
payloads = [coder.pack(codeword, scale) for codeword, scale in zip(codewords, scales, strict=True)]

# The base station
received = [np.float32(part) for part in zip(*map(coder.unpack, payloads), strict=True)]
station = InferenceSession(folder / "base_station.onnx")
for label, (codeword, scale) in {"floats": (codewords, scales), f"{bits} bits": received}.items():
    (recovered,) = station.run(None, {"codeword": codeword, "scale": scale})
    errors = np.square(recovered - clean).sum(axis=(1, 2, 3)) / np.square(clean).sum(axis=(1, 2, 3))
    print(f"{label}: NMSE {10 * np.log10(errors.mean()):.3f} dB")
