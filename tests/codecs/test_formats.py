"""Files that a release wrote open in every later one. The golden files are never made again."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ancinet

GOLDEN = Path(__file__).parent / "golden"


@pytest.mark.parametrize("feedback", sorted(path.name for path in GOLDEN.glob("*.csi")))
def test_golden_feedback_decodes_as_it_did(feedback):
    name = feedback.split(".")[0]
    codec = ancinet.load(name if name == "etype2" else GOLDEN / f"{name}.safetensors")
    recovered = codec.decode(ancinet.load_feedback(GOLDEN / feedback))
    assert ancinet.nmse_db(recovered, np.load(GOLDEN / "recovered.npz")[feedback]) < -60


@pytest.mark.parametrize("feedback", sorted(path.name for path in (GOLDEN / "v2").glob("*.csi")))
def test_golden_feedback_of_version_2_decodes_as_it_did(feedback):
    name = feedback.split(".")[0]
    model = {"etype2": "etype2", "small": GOLDEN / "v2/small.safetensors"}.get(name, GOLDEN / f"{name}.safetensors")
    recovered = ancinet.load(model).decode(ancinet.load_feedback(GOLDEN / "v2" / feedback))
    assert ancinet.nmse_db(recovered, np.load(GOLDEN / "v2/recovered.npz")[feedback]) < -60


@pytest.mark.parametrize("name", sorted(path.stem for path in (GOLDEN / "shipped").glob("*.csi")))
def test_feedback_of_the_first_shipped_models_decodes_under_their_names(name):
    recovered = ancinet.load(name).decode(ancinet.load_feedback(GOLDEN / "shipped" / f"{name}.csi"))
    assert ancinet.nmse_db(recovered, np.load(GOLDEN / "shipped/recovered.npz")[name]) < -60


@pytest.mark.parametrize("feedback", sorted(path.name for path in (GOLDEN / "links").glob("*.csi")))
def test_golden_feedback_of_the_models_for_any_link_decodes_as_it_did(feedback):
    recovered = ancinet.load(feedback.split(".")[0]).decode(ancinet.load_feedback(GOLDEN / "links" / feedback))
    np.testing.assert_allclose(recovered.values, np.load(GOLDEN / "links/recovered.npz")[feedback], atol=1e-4)


def test_a_golden_path_model_with_residuals_decodes_as_it_did():
    folder = GOLDEN / "sharpened"
    recovered = ancinet.load(folder / "site.safetensors").decode(ancinet.load_feedback(folder / "site.dense.csi"))
    assert ancinet.nmse_db(recovered, np.load(folder / "recovered.npy")) < -60


@pytest.mark.parametrize("folder", [GOLDEN, GOLDEN / "v2"], ids=["version 1", "version 2"])
def test_a_golden_checkpoint_resumes(folder, run):
    Path("m.safetensors.checkpoint").write_bytes((folder / "csinet.checkpoint").read_bytes())
    run(f"train {GOLDEN / 'clean.npy'} --codec csinet --epochs 8 --resume -o m.safetensors")
    assert ancinet.load("m.safetensors").record["history"][-1]["epoch"] >= 8


def test_fuzzed_files_are_refused_or_work():
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)

    command = [sys.executable, Path(__file__).with_name("fuzz.py"), os.environ.get("ANCINET_MUTATIONS", "400")]
    done = subprocess.run(command, preexec_fn=cap_memory, capture_output=True, text=True, timeout=500)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert min(outcomes["used"], outcomes["refused"]) > sum(outcomes.values()) / 10, "edits must get past the seal"
