import csv
import signal
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest

import ancinet
from ancinet.comparison import rehearsal, store
from ancinet.comparison.data import split
from ancinet.comparison.methods import Method
from ancinet.comparison.options import CompareOptions, NetworkOptions
from ancinet.comparison.plan import plan
from ancinet.sources.pairs import Pairs

MINE = """
import math
from torch import nn
from my_layers import dense

class Net(nn.Module):
    def __init__(self, shape, size, bias=False):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), dense(2 * math.prod(shape), size, bias))
        self.decoder = nn.Sequential(dense(size, 2 * math.prod(shape), bias), nn.Unflatten(1, (2, *shape)))

class Other(Net):
    def __init__(self, shape, size):
        super().__init__(shape, size)

class TwoStage(Other):
    def __init__(self, shape, size):
        super().__init__(shape, size)
        self.denoiser = nn.Conv2d(2, 2, 1)

class Broken(nn.Module):
    pass
"""
LAYERS = "from torch import nn\ndef dense(inputs, outputs, bias):\n    return nn.Linear(inputs, outputs, bias)\n"
FILE = "--data users.npy -o out"
BRIEF = "--minutes 1e-5"


def forget_modules():
    for name in "mine", "my_layers":
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def files(run, oblong, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(rehearsal, "TIMED_MINUTES", 1e-6)
    np.save("users.npy", oblong)
    Path("mine.py").write_text(MINE)
    Path("my_layers.py").write_text(LAYERS)
    yield
    forget_modules()


@pytest.fixture
def trained(monkeypatch):
    """The names of the models that are trained, in turn."""
    names = []

    def train(data, output, **options):
        names.append(output.stem)
        return ancinet.train(data, output=output, **options)

    monkeypatch.setattr(store, "train", train)
    return names


def rows(name):
    return list(csv.DictReader(Path("out", name).read_text("utf-8").splitlines()))


def test_the_table_holds_the_mean_and_deviation_of_each_seeds_score(run, oblong, caplog):
    line = f"compare --codec klt,topk --network mine:Net --ratio 1/16,1/4 --seeds 2 {BRIEF} {FILE} --label Net==a_b"
    printed = run(line)
    assert "12 of 12 models to train, in under a minute" in caplog.text
    klt = [row for row in rows("runs.csv") if (row["method"], row["ratio"]) == ("klt", "0.25")]
    values = [float(row["nmse_db"]) for row in klt]
    again = ancinet.evaluate(f"out/models/{klt[1]['file']}", oblong[54:])[-1]
    assert [row["seed"] for row in klt] == ["0", "1"] and values[0] != values[1] == pytest.approx(again.nmse_db)
    table = rows("table.csv")
    assert [row["method"] for row in table] == ["klt", "topk", "'=a_b"]
    assert float(table[0]["nmse_db at ratio 1/4"]) == pytest.approx(statistics.mean(values))
    assert float(table[0]["deviation at ratio 1/4"]) == pytest.approx(abs(values[0] - values[1]) / 2**0.5)
    latex = Path("out/table.tex").read_text()
    assert "& ratio 1/4 & ratio 1/16" in latex and r"=a\_b &" in latex and "6 test users held out of" in latex
    for column in "nmse_db at ratio 1/4", "nmse_db at ratio 1/16":
        best = min(float(row[column]) for row in table)
        assert rf"\textbf{{\boldmath $-${-best:.2f} $\pm$" in latex and f"{best:.2f} ±" in printed
    assert latex.count("textbf") == 2 and Path("out/figure.pdf").read_bytes().startswith(b"%PDF")


def test_only_what_is_missing_is_trained(run, trained):
    run(f"compare --codec klt --seeds 1 {FILE}")
    run(f"compare --codec klt,topk --seeds 2 --ratio 0.0625 --cnr 10.0 --bits 64 --label klt=KLT {FILE}")
    assert trained == ["klt-1in16-seed0", "topk-1in16-seed0", "klt-1in16-seed1", "topk-1in16-seed1"]


def test_an_interrupted_model_goes_on_from_its_checkpoint():
    options = {"network": "mine:Net", "data": "users.npy", "epochs": 6, "seeds": 1, "output": "out"}
    with pytest.raises(KeyboardInterrupt, match="same command"):
        ancinet.compare(**options, on_progress=lambda done, text: signal.raise_signal(signal.SIGINT))
    with pytest.raises(ancinet.AncinetError, match="--epochs 6, not 7"):
        ancinet.compare(**options | {"epochs": 7})
    resumed = []
    whole = []
    ancinet.compare(**options, on_progress=lambda done, text: resumed.append(text))
    ancinet.compare(**options | {"output": None}, on_progress=lambda done, text: whole.append(text))
    assert len(resumed) == len(whole) - 2 and not list(Path("out/models").glob("*.checkpoint"))


def test_other_budgets_data_or_code_are_never_mixed_in(run, oblong, trained):
    line = f"compare --codec klt --network mine:Net --seeds 1 {FILE} {BRIEF}"
    run(line)
    assert "--minutes 1e-05, not 2e-05" in run.fails(f"{line} --minutes 2e-5")
    assert "--cnr 10, not inf" in run.fails(f"{line} --cnr inf")
    assert "--start unset, not random" in run.fails(f"{line} --start random")
    np.save("users.npy", oblong[::-1])
    assert "other contents of --data" in run.fails(line)
    np.save("users.npy", oblong)
    Path("mine.py").write_text(f"# A comment.\n{MINE}\nUNUSED = 1\n")
    forget_modules()
    run(line)
    Path("my_layers.py").write_text(LAYERS.replace("bias)\n", "True)\n"))
    forget_modules()
    assert "other code of --network" in run.fails(line)
    assert "too few" in run.fails(f"{line} --force --bits 1")
    run(f"{line} --force")
    assert trained == ["klt-1in16-seed0", "mine.Net-1in16-seed0", "mine.Net-1in16-seed0"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "name what to compare"),
        ("--codec klt,moon", "unknown codec 'moon'"),
        ("--codec klt,klt", "named twice"),
        ("--codec klt --network mine:Absent", "cannot import"),
        ("--codec klt --network mine:Broken", "Broken: the network must"),
        ("--codec klt --model absent.safetensors", "no model file"),
        ("--codec klt --model ancinet-indoor-64", "32×32"),
        ("--codec klt --ratio 1/16,16", "--ratio takes"),
        ("--codec klt,topk --ratio 1/16,1/192", "topk: topk needs"),
        ("--codec klt --bits 64,2", "too few"),
        ("--codec klt --bits many", "--bits takes"),
        ("--codec klt --seeds 0", "--seeds must"),
        ("--codec klt --cnr loud", "a CNR is"),
        ("--codec klt --label moon=Moon", "one of klt"),
        ("--codec klt --start random", "is for networks"),
        ("--codec klt --antennas 8", "setting of a scenario"),
        ("--codec klt --test users.npy", "60 of the users of --test are in --data"),
        ("--codec klt --test indoor --antennas 4", "32×4"),
        ("--codec klt -o .", "holds other files"),
        ("--codec klt,csinet --minutes=-1", "positive"),
        ("--codec csinet --minutes 1 --epochs 1", "not both"),
        ("--codec csinet --network mine:Net --network-settings depth=2", "no setting of Net"),
    ],
)
def test_mistakes_get_one_line_before_any_training(run, trained, options, cause):
    assert cause in run.fails(f"compare {FILE} {options}")
    assert not trained


def test_the_time_that_is_foretold_is_that_of_the_models_still_to_train(run, caplog, monkeypatch):
    def stop(data, output, **options):
        raise KeyboardInterrupt

    run(f"compare --codec klt --seeds 1 {FILE}")
    monkeypatch.setattr(store, "train", stop)
    with pytest.raises(KeyboardInterrupt):
        ancinet.compare(["klt", "mine:Net"], "users.npy", seeds=2, minutes=100, output="out")
    assert "3 of 4 models to train, in about 3 h 50 min" in caplog.text


def test_training_and_validation_never_see_a_test_user(oblong):
    users = split(oblong, CompareOptions(), {}, precoders=False)
    pairs = Pairs(users.training)
    parts = pairs.training(100).clean, pairs.validation(100).clean, users.test.read_all()
    assert [len(part) for part in parts] == [49, 5, 6]
    assert np.array_equal(np.concatenate([part.plain for part in parts]), oblong)


def test_every_file_is_read_with_the_users_options(run, oblong):
    for name, users in {"a": oblong[:40], "b": oblong[40:50], "c": oblong[50:]}.items():
        np.savez(name, h=users.transpose(2, 1, 0), other=users)
    run("compare --codec klt --seeds 1 --data a.npz --val b.npz --test c.npz --key h --axes angle,delay,sample -o out")
    expected = ancinet.evaluate(ancinet.train(oblong[:40], codec="klt", cnr=10), oblong[50:])[-1]
    assert float(rows("runs.csv")[0]["nmse_db"]) == pytest.approx(expected.nmse_db, abs=1)
    assert "10 test users of c.npz" in rows("table.csv")[0]["note"]


def test_settings_go_to_the_networks_that_take_them(run):
    run(f"compare --network mine:Net,mine:Other --network-settings bias=true --seeds 1 {BRIEF} {FILE}")
    assert [int(row["handset_parameters"]) for row in rows("runs.csv")] == [192 * 12 + 12, 192 * 12]


def test_epochs_are_shared_among_stages_and_a_budget_of_ones_own_is_noted(caplog):
    methods = {"two": "mine:TwoStage", "one": {"network": "mine:TwoStage", "end_to_end": True}}
    equal = ancinet.compare(methods, "users.npy", epochs=2, seeds=1, output="out")
    assert [run.codec.record["budget"] for run in equal.runs] == [{"epochs": 1}, {"epochs": 2}]
    assert "had 2 epochs each" in str(equal) and "unequal" not in caplog.text
    methods["more"] = {"network": "mine:TwoStage", "epochs": 4}
    unequal = ancinet.compare(methods, "users.npy", epochs=2, seeds=1, output="out")
    note = "unequal budgets: 2 epochs (two, one), 4 epochs (more)"
    assert note in str(unequal) and note in Path("out/table.tex").read_text() and caplog.text.count("unequal") == 1
    assert note in rows("table.csv")[0]["note"] and note in rows("runs.csv")[2]["note"]


def test_codebooks_go_under_their_budgets_and_the_highest_sgcs_is_best():
    options = {"rank": 1, "bits": [64, 70, 128], "cnr": "0,inf", "samples": 4, "seeds": 1, "train_samples": 48}
    comparison = ancinet.compare(["etype2", "klt"], **options)
    table = comparison.table()
    assert table.header == ["SGCS", "CNR (dB)", "64 bits", "70 bits", "128 bits"]
    assert [row[:2] for row in table.rows] == [["etype2", "0"], ["klt", "0"], ["etype2", "inf"], ["klt", "inf"]]
    assert [cell.bits_written for cell in comparison.cells[:3]] == [62, 62, 111]
    assert "etype2 writes 111 of 128 bits" in table.notes
    assert f"{max(float(row[4]) for row in table.rows[2:]):.3f}*" in table.text()
    assert [axes.get_title() for axes in comparison.figure().axes] == ["CNR 0 dB", "CNR ∞ dB"]


def test_a_network_of_precoders_is_trained_for_each_budget_of_bits():
    options = CompareOptions(rank=2, bits="128,64", seeds=1, cnr=10)
    methods = [Method(name, {"codec": name}) for name in ("csinet", "klt")]
    entrants = plan(methods, split("indoor", options, {}, precoders=True), options, NetworkOptions())
    planned = [(each.budgets, *map(each.job.options.get, ("rank", "bits", "ratio"))) for each in entrants]
    assert planned == [((64,), 2, 64, None), ((128,), 2, 128, None), ((64, 128), None, None, "1/16")]


@pytest.mark.parametrize(
    ("options", "axis", "curves"),
    [({"ratio": "1/4,1/16"}, "compression ratio", 2), ({"cnr": "0,inf"}, "CNR (dB)", 2), ({}, "NMSE (dB)", 1)],
)
def test_the_figure_is_against_what_varies(options, axis, curves):
    comparison = ancinet.compare(["klt", "topk"], "users.npy", seeds=2, title="A title", **options)
    figure = comparison.figure()
    (axes,) = figure.axes
    assert (axes.get_xlabel(), len(axes.lines), figure.get_suptitle()) == (axis, curves, "A title")
    lengths = [np.ptp(bar, axis=0).max() for bars in axes.collections for bar in bars.get_segments()]
    assert sorted(lengths) == pytest.approx(sorted(2 * cell.deviation for cell in comparison.cells))


def test_a_ready_model_of_ones_own_class_is_scored_and_not_trained(run, trained):
    run(f"train users.npy --network mine:Net {BRIEF} -o ready.safetensors")
    line = f"compare --model ready.safetensors --seeds 1 {BRIEF} {FILE}"
    assert "name it with --model-network" in run.fails(f"{line} --network mine:Other")
    run(f"{line} --codec klt --model-network mine:Net")
    assert [row["method"] for row in rows("table.csv")] == ["klt", "ready"]
    run(f"{line} --network mine:Net")
    assert trained == ["klt-1in16-seed0", "mine.Net-1in16-seed0"]


def test_networks_learn_precoders_beside_a_method_that_codes_only_those():
    comparison = ancinet.compare(["etype2", "mine:Net"], bits=62, minutes=1e-5, seeds=1, samples=4, train_samples=48)
    assert [run.codec.task for run in comparison.runs] == ["precoder", "precoder"]


def test_the_models_of_another_comparison_share_a_row_over_ratios(run):
    run(f"compare --codec klt --ratio 1/4,1/16 --seeds 1 {FILE}")
    ready = ancinet.compare(sorted(Path("out/models").glob("*.safetensors")), "users.npy")
    assert [row[0] for row in ready.table().rows] == ["klt-seed0"]
