import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ancinet
from ancinet.core import arrays


def test_the_whole_job_matches_the_library_whatever_the_chunks(run, monkeypatch, clean, noisy):
    monkeypatch.setattr(arrays, "CHUNK_ENTRIES", 37 * 1024)
    run("generate indoor -n 200 --seed 1 -o clean.h5")
    run("corrupt clean.h5 --cnr 10 --seed 2 -o noisy.npy")
    np.testing.assert_array_equal(np.load("noisy.npy"), noisy)
    run("denoise ancinet-indoor-4 noisy.npy -o denoised.npy")
    run("encode ancinet-indoor-16 noisy.npy --bits 640 -o feedback.csi")
    assert run.process("decode ancinet-indoor-16 feedback.csi -o recovered.npy").wait() == 0
    assert (
        ancinet.nmse_db(np.load("denoised.npy"), clean) < -21.5
        and ancinet.nmse_db(np.load("recovered.npy"), clean) < -14.5
    )
    assert "640 bits" in run("inspect feedback.csi") and "200 samples of 32×32" in run("inspect clean.h5 --plot h.png")
    assert "another model" in run.fails("decode ancinet-indoor-32 feedback.csi -o wrong.npy")


def test_the_demo_runs_twice(run):
    assert "ratio 1/64" in run("demo") and "paths, 256 bits" in run("demo --paths")
    assert sorted(path.name for path in Path().iterdir()) == ["ancinet-demo-2.png", "ancinet-demo.png"]


@pytest.mark.parametrize("name", ["wifi", "large"])
def test_users_files_of_other_shapes_go_all_the_way_round(name, run, reference):
    if name == "wifi":
        theirs, options, kind = (
            np.load(reference("wifi-intel5300.npy")),
            "--axes sample,subcarrier,antenna,sample",
            "--noisy-only",
        )
    else:
        channels = ancinet.generate("indoor", 40, seed=1, num_antennas=64, num_subcarriers=96, delay_rows=96)
        theirs, options, kind = (
            np.fft.ifft(np.fft.fft(channels, axis=1)).T,
            "--axes antenna,subcarrier,sample",
            "--delay-rows 48",
        )
    np.save("theirs.npy", theirs)
    run(f"convert theirs.npy {options} -o ours.npy")
    run(f"train theirs.npy {options} {kind} --ratio 1/8 --epochs 1 -o m")
    run(f"denoise m theirs.npy {options} --like theirs.npy -o denoised.npy")
    run(f"encode m theirs.npy {options} -o f.csi")
    run(f"decode m f.csi {options} --like theirs.npy -o back.npy")
    for output in map(np.load, ("denoised.npy", "back.npy")):
        assert output.shape == theirs.shape and np.linalg.norm(output - theirs) < 0.5 * np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("encode ancinet-indoor-16 missing.npy -o f", "no file missing.npy"),
        ("encode ancinet-indoor-17 h.npy -o f", "no shipped model"),
        ("encode h.npy h.npy -o f", "not an ancinet model"),
        ("encode ancinet-indoor-16 h.npy -o f", "32×32 (delay × angle), but h.npy has 12×8"),
        ("encode ancinet-indoor-16 indoor --bits 8 -o f", "the least that works is 32"),
        ("decode ancinet-indoor-16 h.npy -o g.npy", "not an ancinet feedback"),
        ("generate indoor -o h.npy", "--force"),
        ("generate indoor -o g.txt", ".npy"),
        ("generate indoor -n 0 -o g.npy", "number of samples"),
        ("generate indoor --carrier 2e9 -o g.npy", "no setting carrier"),
        ("generate moon -o g.npy", "unknown scenario"),
        ("corrupt h.npy --cnr loud -o g.npy", "CNR"),
        ("train h.npy -o nowhere/m", "does not exist"),
        ("train h.npy --ratio 16 -o m", "ratio"),
        ("train h.npy --minutes 1 --epochs 1 -o m", "not both"),
        ("train h.npy --codec klt --end-to-end -o m", "for networks"),
        ("train h.npy --bogus -o m", "--bogus"),
        ("inspect missing.npy", "missing.npy"),
        ("export etype2 -o deploy", "only networks"),
    ],
)
def test_a_mistake_gets_one_line(line, cause, run, oblong):
    np.save("h.npy", oblong)
    assert cause in run.fails(line)


@pytest.mark.parametrize("suffix", ["npy", "h5", "mat"])
def test_a_full_disk_loses_nothing(suffix, run):
    Path(f"h.{suffix}").write_text("precious")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))}
    ancinet.generate("indoor", 1)  # so that the process has no kernels to write
    process = run.process(f"generate indoor -n 500 --force -o h.{suffix}", **limit)
    assert process.communicate()[1] == f"ancinet: h.{suffix}: File too large\n" and process.returncode == 1
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from ancinet.cli.main import app", ["torch", "numba", "numpy"]),
        ("import ancinet; ancinet.evaluate('paths-indoor', samples=2, bits=64)", ["torch"]),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, unwanted):
    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; assert not {set(unwanted)} & set(sys.modules)"], check=True
    )
