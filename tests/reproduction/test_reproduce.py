from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import ancinet
from ancinet.reproduction import study
from ancinet.reproduction.run import reproduce


def test_a_stopped_reproduction_trains_no_model_twice_and_writes_its_report(run, monkeypatch):
    for seed, name in enumerate(("train.npy", "<b>.npy")):
        np.save(name, ancinet.generate("indoor", 60, seed=seed, delay_rows=12, num_antennas=8))
    trained = []

    def train(data, output, **options):
        if len(trained) == 3 and None not in trained:
            trained.append(None)
            raise KeyboardInterrupt
        trained.append(output.name)
        ancinet.train(data, output=output, **options | ({"minutes": 0.002} if "minutes" in options else {}))

    monkeypatch.setattr(study, "train", train)
    with pytest.raises(KeyboardInterrupt):
        reproduce("report", study.Settings("smoke", "train.npy", test="<b>.npy"))
    run("reproduce --budget smoke --train train.npy --test <b>.npy -o report")
    assert len(set(trained)) == len(trained) == len(list(Path("report/models").iterdir())) + 1
    page = Path("report/report.html").read_text()
    figures = 7 if find_spec("sionna") else 6
    assert page.count("data:image/png") == len(list(Path("report/figures").glob("*.pdf"))) == figures
    assert "&lt;b&gt;.npy" in page and "<b>" not in page and Path("report/tables/table2.tex").exists()
    assert "other settings" in run.fails("reproduce --budget smoke -o report")
    np.save("train.npy", np.load("train.npy")[::-1])
    assert "other settings or data" in run.fails("reproduce --budget smoke --train train.npy --test <b>.npy -o report")
