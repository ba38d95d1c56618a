import copy
import csv
import json
import math
from pathlib import Path

import pytest

import ancinet
from ancinet.evaluation.fairness import fairness_note
from ancinet.evaluation.figures import score_figure
from ancinet.evaluation.scores import Score
from ancinet.evaluation.tables import Table


def score(model, cnr_db=10, ratio=None):
    return Score(model, cnr_db, None, 9, nmse_db=-5, nmse_low_db=-6, nmse_high_db=-3, ratio=ratio)


def texts(labels):
    return [label.get_text().strip() for label in labels]


def test_a_cnr_of_inf_has_a_tick_of_its_own_and_an_interval():
    (axes,) = score_figure([score("a", cnr_db) for cnr_db in (math.inf, 0, 10)]).axes
    assert texts(axes.get_xticklabels()) == ["0", "10", "∞"] and list(axes.lines[0].get_xdata()) == [0, 10, 20]
    assert axes.collections[0].get_segments()[-1].tolist() == [[20, -6], [20, -3]]


def test_models_that_differ_in_ratio_make_one_curve():
    scores = [score("net-16", ratio=1 / 16), score("net-4", ratio=1 / 4), score("$b$", ratio=1 / 4), score("paths")]
    (axes,) = score_figure(scores).axes
    assert texts(axes.get_xticklabels()) == ["1/16", "1/4"]
    assert texts(axes.get_legend().get_texts()) == ["paths", "net", r"\$b\$"]


def test_with_nothing_swept_each_model_has_a_line():
    (axes,) = score_figure([score("a", math.inf), score("b", math.inf)]).axes
    assert texts(axes.get_yticklabels()) == ["a", "b"] and axes.get_xlabel() == "NMSE (dB)"


def test_any_name_is_text_in_latex_and_in_csv():
    table = Table(["model"], [["*β|\n\n[1]"], ["1/16"], [" =1"]], notes=["50% & more"])
    assert r"{*}$\beta$$|$ {[}1] \\" in table.latex() and r"50\% \& more" in table.latex()
    assert table.csv().endswith("50% & more\n'1/16,\n' =1,\n")


@pytest.fixture(scope="module")
def network(oblong):
    return ancinet.train(oblong, codec="csinet", epochs=0.5)


def with_record(codec, **changes):
    codec = copy.copy(codec)
    codec.record = codec.record | {"start": "own", "learned_nothing": False} | changes
    return codec


def test_what_is_unfair_is_said_in_one_line(network, oblong):
    fair = with_record(network)
    others = {
        "unequal starts: own (a), random (b)": with_record(network, start="random"),
        "unequal budgets: 0.5 epochs (a), 2 min (b)": with_record(network, budget=None, command="train --minutes 2"),
        "unequal budgets: 0.5 epochs (a), as shipped (b)": ancinet.load("ancinet-indoor-64"),
        "b learned nothing": with_record(network, learned_nothing=True),
        None: ancinet.train(oblong, codec="klt"),
    }
    for note, other in others.items():
        assert fairness_note([("a", fair), ("b", other)]) == note
    assert fairness_note([("a", fair), ("a", others["b learned nothing"])]) == "a learned nothing in 1 of 2 runs"
    shipped = "ancinet-indoor-64", "ancinet-indoor-64@1", "ancinet-lite-indoor-16"
    assert fairness_note((name, ancinet.load(name)) for name in shipped) is None


def test_evaluate_takes_labels_and_writes_the_note(run, network, caplog):
    with_record(network).save("a.safetensors")
    with_record(network, start="random").save("b.safetensors")
    line = "evaluate a.safetensors b.safetensors --data indoor -n 4"
    rows = json.loads(run(f"{line} --label b=Theirs --json --csv s.csv --latex s.tex --plot s.svg --title Heading"))
    note = "unequal starts: own (a), random (Theirs)"
    assert [(row["model"], row["ratio"]) for row in rows[1:]] == [("a", 1 / 16), ("Theirs", 1 / 16)]
    assert caplog.text.count(note) == 1 and note in Path("s.tex").read_text()
    assert next(csv.DictReader(Path("s.csv").read_text().splitlines()))["note"] == note
    assert "Heading" in Path("s.svg").read_text("utf-8") and "Theirs" in Path("s.svg").read_text("utf-8")
    assert "one of a, b" in run.fails(f"{line} --label Theirs")
    assert "two models" in run.fails(f"{line} --label b=a")
    assert "give --plot" in run.fails(f"{line} --title Heading")
