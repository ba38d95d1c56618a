import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]
REFERENCE_DATA = ROOT.parent / "shared" / "data"

# Whichever test comes first compiles, and the notice of that is no part of what it checks.
logging.getLogger("ancinet.kernels").disabled = True

# Two workers share the cores, so idle threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

import ancinet  # noqa: E402
from ancinet.cli.main import main  # noqa: E402


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no CUDA GPU")


@pytest.fixture
def reference():
    """The path of a reference file; skips the test where there is none."""

    def find(name):
        if not (REFERENCE_DATA / name).exists():
            pytest.skip(f"the reference file {name} is absent")
        return REFERENCE_DATA / name

    return find


@pytest.fixture(scope="session")
def clean():
    return ancinet.generate("indoor", 200, seed=1)


@pytest.fixture(scope="session")
def noisy(clean):
    return ancinet.add_noise(clean, 10, seed=2)


@pytest.fixture(scope="session")
def oblong():
    """Channels that are not square, so that swapped axes show."""
    return ancinet.generate("indoor", 60, seed=3, delay_rows=12, num_antennas=8)


class Command:
    """Runs `ancinet` in this process, in an empty folder."""

    def __init__(self, capsys, monkeypatch):
        self.capsys, self.monkeypatch = capsys, monkeypatch

    def _run(self, line):
        self.monkeypatch.setattr(sys, "argv", ["ancinet", *line.split()])
        self.capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *self.capsys.readouterr()

    def __call__(self, line):
        status, output, errors = self._run(line)
        assert status == 0, errors
        return output

    def fails(self, line):
        """The one line of a command that must fail and leave nothing behind."""
        before = set(Path().rglob("*"))
        status, output, errors = self._run(line)
        assert (status != 0, output, errors.count("\n")) == (True, "", 1), errors
        assert set(Path().rglob("*")) == before
        return errors

    @staticmethod
    def process(line, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "ancinet", *line.split()], text=True, stderr=subprocess.PIPE, **options
        )


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys, monkeypatch)
