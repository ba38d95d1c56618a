from pathlib import Path

import pytest

from ancinet.reproduction import experiments
from ancinet.reproduction.study import Settings, Study


def moving_users():
    study = Study(Settings("smoke"), Path("unused"))
    (experiment,) = [each for each in experiments.experiments(study) if each.name == "moving"]
    return experiment.run(study, experiment.entries)


def test_moving_users_are_scored_against_bits_speed_losses_and_prediction():
    pytest.importorskip("sionna")
    result = moving_users()
    assert [len(axes.lines) for axes in result.figure.axes] == [3, 3, 5, 5]
    with_losses = {score.told: score.sgcs for score in result.scores if "lost: paths" in score.model}
    assert with_losses[None] > with_losses[True] > with_losses[False]
    assert len(result.table.rows) == len(result.scores) and all(0 < score.sgcs <= 1 for score in result.scores)


def test_moving_users_are_left_out_without_sionna(monkeypatch):
    monkeypatch.setattr(experiments, "find_spec", lambda name: None)
    result = moving_users()
    assert result.figure is None and "needs Sionna" in result.note
