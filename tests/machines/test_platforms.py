"""What can be simulated of Windows, of other processors, and of other builds of our libraries."""

import csv
import io
import os
import stat
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

import ancinet
from ancinet.cli import scoring
from ancinet.cli.main import main
from ancinet.core.errors import AncinetError
from ancinet.core.recent import RecentArrays
from ancinet.sources import tr38901
from ancinet.training import ranks, step

EVALUATE = "evaluate klt.model --data h.npy --bits 128"


@pytest.fixture
def scored(run, oblong):
    """The command, in a folder with what EVALUATE needs."""
    np.save("h.npy", oblong)
    run("train h.npy --codec klt -o klt.model")
    return run


def output_in(encoding, line, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "argv", ["ancinet", *line.split()])
        main()
    assert not stop.value.code
    return pipe.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_symbols_that_the_output_lacks_are_spelled(encoding, scored, monkeypatch):
    header, _, row, *_ = output_in(encoding, EVALUATE, monkeypatch).splitlines()
    assert "rho" in header and len(header) == len(row)


def test_help_prints_in_a_windows_pipe(monkeypatch):
    assert "Score rho against" in output_in("cp1252", "evaluate --help", monkeypatch)


def test_scores_are_written_before_they_are_printed(scored, monkeypatch):
    def closed_pipe(table):
        raise BrokenPipeError

    monkeypatch.setattr(scoring, "print_table", closed_pipe)
    scored._run(f"{EVALUATE} --csv scores.csv")
    assert len(list(csv.DictReader(Path("scores.csv").read_text("utf-8").splitlines()))) >= 1


@pytest.mark.parametrize("outputs", ["--csv o --latex o", "--csv o.pdf --plot x/../o.pdf --force"])
def test_two_outputs_in_one_file_are_refused_before_any_work(outputs, run):
    assert "both name" in run.fails(f"evaluate no-such-model {outputs}")


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_a_private_file_stays_private_when_it_is_overwritten(run):
    Path("h.npy").touch(0o600)
    run("generate indoor -n 2 --force -o h.npy")
    assert stat.S_IMODE(Path("h.npy").stat().st_mode) == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="it asks /proc what is open")
@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "mat"])
def test_no_file_is_open_or_mapped_when_it_is_replaced(suffix, scored, monkeypatch):
    replace = Path.replace

    def replace_as_windows_does(source, target):
        held = Path("/proc/self/maps").read_text().split()
        held += [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        if {str(source), str(target)} & set(held):
            raise PermissionError(13, "the file is in use")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_as_windows_does)
    name = f"g.{suffix}"
    scored(f"convert h.npy -o {name}")
    scored(f"convert {name} -o {name} --force")
    scored(f"corrupt {name} --cnr 20 --like {name} -o {name} --force")
    scored(f"encode klt.model {name} --bits 128 -o f.csi")
    scored(f"decode klt.model f.csi --like {name} -o {name} --force")
    scored(f"encode klt.model {name} --bits 128 -o {name} --force")
    scored(f"decode klt.model {name} -o {name} --force")


def test_a_processor_without_wide_vectors_runs_the_plain_network(clean, tmp_path):
    np.save(tmp_path / "h.npy", clean[:4])
    code = """
import ancinet, numpy as np
codec = ancinet.load("ancinet-indoor-16")
np.save("recovered.npy", codec.decode(codec.encode(np.load("h.npy"))))
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True, timeout=300)
    codec = ancinet.load("ancinet-indoor-16")
    expected = codec.decode(codec.encode(clean[:4]))
    assert np.linalg.norm(np.load(tmp_path / "recovered.npy") - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("has_onednn", [True, False])
def test_bfloat16_needs_onednn(has_onednn, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"bf16": True})
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: has_onednn)
    assert step._has_bfloat16(torch.device("cpu")) == has_onednn


def test_a_build_without_distributed_is_a_team_of_one(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_available", lambda: False)
    monkeypatch.delattr(torch.distributed, "is_initialized")
    with ranks.team(torch.device("cpu")):
        assert (ranks.rank(), ranks.world_size(), ranks.agree(3.0)) == (0, 1, [3.0])
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(AncinetError, match="without torchrun"), ranks.team(torch.device("cpu")):
        pass


def test_remembered_arrays_are_bounded_by_their_bytes():
    made = []

    def make(size):
        made.append(size)
        return np.zeros(size, np.uint8)

    recent = RecentArrays(make, max_bytes=100)
    for size in 40, 41, 40, 42, 40, 41, 500, 500:
        assert len(recent(size)) == size
    assert made == [40, 41, 42, 41, 500, 500]


@pytest.mark.skipif(find_spec("sionna") is None, reason="the 3gpp extra is not installed")
def test_the_callers_sionna_precision_neither_matters_nor_changes(monkeypatch):
    from sionna.phy import config

    expected = ancinet.generate("uma", 4, seed=1, array=(2, 1, 2))
    tr38901._draw_users.cache_clear()
    monkeypatch.setattr(config, "precision", "double")
    np.testing.assert_array_equal(ancinet.generate("uma", 4, seed=1, array=(2, 1, 2)), expected)
    assert config.precision == "double"
