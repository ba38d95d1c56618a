import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import InferenceSession

import ancinet
from ancinet.deployment.payload import PayloadCoder

EXAMPLE = Path(__file__).parents[2] / "examples" / "run_onnx.py"
WITHOUT_US = "import runpy, sys; sys.modules.update(torch=None, ancinet=None, numba=None)"
WITHOUT_US += "; del sys.argv[0]; runpy.run_path(sys.argv[0])"


def test_the_exported_halves_match_the_library_without_pytorch(run, noisy, clean):
    model = "ancinet-lite-indoor-16"
    run(f"export {model} --batch 3 -o deploy")
    np.save("noisy.npy", noisy * np.float32(1e-9))
    np.save("clean.npy", clean * np.float32(1e-9))
    output = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_US, EXAMPLE, "deploy", "noisy.npy", "clean.npy"], text=True
    )
    codec = ancinet.load(model)
    for line, bits in zip(output.splitlines(), (None, 640), strict=True):
        assert float(line.split()[-2]) == pytest.approx(
            ancinet.nmse_db(codec.decode(codec.encode(noisy, bits)), clean), abs=0.05
        )
    vectors = np.load("deploy/test_vectors.npz")
    codeword, _ = InferenceSession("deploy/handset.onnx").run(None, {"channel": vectors["noisy"][-3:]})
    np.testing.assert_allclose(codeword, vectors["codeword"][-3:], atol=1e-3)
    assert "already exists" in run.fails(f"export {model} -o deploy")


@pytest.mark.parametrize("bits", [64, 333, 2000])
def test_the_reference_coder_and_the_library_read_each_other(bits, noisy, tmp_path):
    codec = ancinet.load("ancinet-indoor-16")
    np.savez(tmp_path / "quantiser.npz", **codec.quantiser.tensors())
    reference, floats = PayloadCoder(tmp_path / "quantiser.npz", bits), codec.encode(noisy[:6])
    theirs = [reference.pack(codeword, scale) for codeword, scale in zip(floats.codewords, floats.scales, strict=True)]
    for payload in theirs + codec.encode(noisy[:6], bits).payloads:
        (codeword,), (scale,) = codec.quantiser.unpack(np.frombuffer(payload, np.uint8)[None], bits)
        np.testing.assert_allclose(reference.unpack(payload)[0], codeword, atol=1e-4)
        assert reference.unpack(payload)[1] == pytest.approx(scale)
