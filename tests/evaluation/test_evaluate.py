import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat, savemat

import ancinet
from ancinet.csi import metrics
from ancinet.evaluation.tables import Table


def test_nmse_is_the_mean_of_ratios_without_blocked_users():
    clean = np.ones((3, 2, 2), complex) * np.array([1, 1000, 0])[:, None, None]
    assert ancinet.nmse_db(clean * np.array([1.1, 1.3, 5])[:, None, None], clean) == pytest.approx(10 * np.log10(0.05))


def test_zero_forcing_on_orthogonal_users_shares_the_power():
    users = np.eye(4, 8, dtype=complex)[:, None]
    assert metrics.zero_forcing_rates(users, users) == pytest.approx([4 * np.log2(1 + 10 / 4)])


def test_all_models_see_the_same_noise_and_zeros_are_counted(clean):
    data = np.concatenate([clean[:30], 0 * clean[:2]])
    found = ancinet.evaluate({"a": "ancinet-indoor-64", "b": "ancinet-indoor-64"}, data, cnr="0,10", rate=True)
    by_row = {(score.model, score.cnr_db): score for score in found}
    a, noisy = by_row["a", 0], by_row["noisy input", 10]
    assert (a.nmse_db, a.samples, a.zero_samples) == (by_row["b", 0].nmse_db, 30, 2)
    assert a.nmse_low_db < a.nmse_db < a.nmse_high_db and a.nmse_p5_db < a.nmse_p50_db < a.nmse_p95_db
    assert noisy.nmse_db == pytest.approx(-10, abs=0.1) and a.rate < by_row["perfect knowledge", None].rate


def test_every_output(run):
    line = "evaluate ancinet-indoor-64 -n 20 --cnr 10,inf --bits 64,128 --denoisers --json"
    line += " --csv s.csv --latex s.tex --plot s.pdf"
    rows = json.loads(run(line))
    assert len(rows) == 7 and rows[-1]["cnr_db"] == "inf" and rows[-1]["handset_multiply_adds"] > 1e8
    assert [float(row["nmse_db"]) for row in csv.DictReader(Path("s.csv").read_text().splitlines())] == [
        r["nmse_db"] for r in rows
    ]
    assert r"\toprule" in Path("s.tex").read_text() and Path("s.pdf").read_bytes().startswith(b"%PDF")
    assert "already exists" in run.fails(line)


def test_an_outside_tools_output_and_the_full_band(run):
    run("generate indoor -n 12 --seed 1 --layout csinet -o test.mat")
    planes = loadmat("test.mat")["HT"].reshape(12, 2, 32, 32) - 0.5
    savemat("band.mat", {"HF_all": np.fft.fft(planes[:, 0] + 1j * planes[:, 1], 257)[:, :, :125]})
    savemat("theirs.mat", {"HT": 0.9 * planes.reshape(12, -1) + 0.5})
    (row,) = json.loads(run("evaluate --data test.mat --recovered theirs.mat --full-band band.mat --json"))
    assert (row["nmse_db"], row["rho"]) == pytest.approx((-20, 1), abs=1e-3)


def test_channel_and_precoder_codecs_meet_on_sgcs(clean):
    found = ancinet.evaluate(["etype2", "paths-indoor"], ancinet.scenario("indoor"), samples=20, cnr=10, bits=128)
    by_model = {score.model: score for score in found}
    assert by_model["etype2"].bits == 111 and 0.3 < by_model["etype2"].sgcs < by_model["paths-indoor"].sgcs


def test_a_models_name_stays_text():
    table = Table(["model", "x"], [["=cmd|a_b%", "-1.5"]])
    assert table.csv() == "model,x\n'=cmd|a_b%,-1.5\n" and r"=cmd$|$a\_b\% & $-$1.5" in table.latex()


def test_a_timing_offset_does_not_change_a_channel_codecs_precoders(clean, tmp_path):
    found = []
    for offset in 0, 50:
        np.save(
            tmp_path / "h.npy", np.fft.fft(np.roll(np.pad(clean[:20], ((0, 0), (0, 72), (0, 0))), offset, 1), axis=1)
        )
        options = {"axes": "sample,subcarrier,angle", "precoders": True, "cnr": 20}
        found += [
            s.sgcs for s in ancinet.evaluate("ancinet-indoor-4", tmp_path / "h.npy", **options) if s.codeword_size
        ]
    assert found[0] > 0.95 and found[1] == pytest.approx(found[0], abs=0.01)
