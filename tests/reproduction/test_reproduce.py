from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import ancinet
from ancinet.comparison import store
from ancinet.reproduction import study
from ancinet.reproduction.run import reproduce
from ancinet.reproduction.study import Entry, Settings, Study
from ancinet.sources.options import ReadOptions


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

    monkeypatch.setattr(store, "train", train)
    with pytest.raises(KeyboardInterrupt):
        reproduce("report", study.Settings("smoke", "train.npy", test="<b>.npy"))
    run("reproduce --budget smoke --train train.npy --test <b>.npy -o report")
    assert len(set(trained)) == len(trained) == len(list(Path("report/models").glob("*.safetensors"))) + 1
    page = Path("report/report.html").read_text()
    figures = 7 if find_spec("sionna") else 6
    assert page.count("data:image/png") == len(list(Path("report/figures").glob("*.pdf"))) == figures
    assert "&lt;b&gt;.npy" in page and "<b>" not in page and Path("report/tables/table2.tex").exists()
    assert "other settings" in run.fails("reproduce --budget smoke -o report")
    np.save("train.npy", np.load("train.npy")[::-1])
    assert "other settings or data" in run.fails("reproduce --budget smoke --train train.npy --test <b>.npy -o report")


def test_a_folder_of_the_first_release_resumes_but_for_the_users_own_network(run, monkeypatch):
    class Stop(Exception):
        pass

    def train(data, output, **options):
        raise Stop(output.name)

    monkeypatch.setattr(store, "train", train)
    Path("report/models").mkdir(parents=True)
    Path("report/settings.json").write_text(
        '{"budget": "smoke", "train": "indoor", "val": null, "test": null, "seed": 0, '
        '"key": null, "axes": null, "delay_rows": null}'
    )
    for name in "csinet-4", "custom-4":
        Path(f"report/models/{name}.safetensors").write_text("finished")
    with pytest.raises(Stop, match="ancinet-4"):  # the second in turn
        reproduce("report", study.Settings("smoke"))
    assert "custom-4.safetensors was trained with settings that were not recorded" in run.fails(
        "reproduce --budget smoke --network ancinet.networks:CsiNet -o report"
    )


def test_a_test_files_options_do_not_reach_training_on_a_scenario(tmp_path, oblong):
    np.savez(tmp_path / "test.npz", h=oblong, other=oblong)
    reading = ReadOptions(key="h", axes="sample,delay,angle", delay_rows=12)
    study = Study(Settings("smoke", test=str(tmp_path / "test.npz"), reading=reading), tmp_path)
    assert ancinet.train("indoor", **study.options(Entry("KLT", "klt", 64))).shape[0] == 12
