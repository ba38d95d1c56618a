"""The cache of compiled kernels, on a small package that compiles at once."""

import importlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ancinet
from ancinet.core import cache, kernel_cache
from ancinet.core.source_digest import source_digest

TOY = {
    "__init__.py": "",
    "constants.py": "GAIN = 2\n",
    "unrelated.py": "",
    "steps.py": """
from ancinet.core.jit import inner
from toy.constants import (
    GAIN,  # a comment
)

@inner
def amplify(x):
    return GAIN * x
""",
    "top.py": """
from ancinet.core.jit import kernel
from toy import steps

@kernel
def run(x):
    return steps.amplify(x)
""",
}


class Toy:
    def __init__(self, folder):
        self.package = folder / "site" / "toy"
        self.cache = folder / "cache"
        self.package.mkdir(parents=True)
        for name, text in TOY.items():
            (self.package / name).write_text(text)

    def load(self):
        """The kernel, as a new process would find it."""
        self.forget()
        importlib.invalidate_caches()
        importlib.import_module("toy.unrelated")
        return importlib.import_module("toy.top").run

    def call(self, value=10):
        """The result, and whether it had to be compiled."""
        kernel = self.load()
        return kernel(value), bool(kernel.stats.cache_misses)

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]

    def files(self):
        return sorted(self.cache.rglob("*.kernel"))

    def process(self, code):
        command = [sys.executable, "-c", code]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.package.parent, text=True, **pipes)


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toy = Toy(tmp_path)
    monkeypatch.syspath_prepend(toy.package.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(toy.cache))
    yield toy
    toy.forget()


def test_a_constant_two_files_away_shows(toy):
    assert toy.call() == (20, True)
    assert toy.call() == (20, False)
    (toy.package / "constants.py").write_text("GAIN = 3\n")
    assert toy.call() == (30, True)


def test_each_signature_has_its_own_code(toy):
    assert toy.call(10) == (20, True)
    assert toy.call(0.25) == (0.5, True)
    assert toy.call(10) == (20, False)


def test_another_place_date_or_unrelated_file_compiles_nothing(toy, tmp_path, monkeypatch):
    toy.call()
    moved = shutil.copytree(toy.package, tmp_path / "elsewhere" / "toy", copy_function=shutil.copyfile)
    (moved / "unrelated.py").write_text("EDITED = True\n")
    shutil.rmtree(toy.package)
    monkeypatch.syspath_prepend(moved.parent)
    assert toy.call() == (20, False)


def test_a_change_to_the_compiler_compiles_again(toy, monkeypatch):
    toy.call()

    def edited_digest(module):
        return "edited" if module == "ancinet.core.compiler" else source_digest(module)

    monkeypatch.setattr(kernel_cache, "source_digest", edited_digest)
    assert toy.call() == (20, True)


def test_an_upgrade_under_a_running_process_does_not_poison_the_cache(toy):
    running = toy.load()
    (toy.package / "constants.py").write_text("GAIN = 3\n")
    assert running(10) == 20
    assert toy.call() == (30, True)


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:-100], lambda content: content[:999] + bytes(50) + content[1049:]],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_file_is_compiled_again_and_mended(damage, toy):
    toy.call()
    (file,) = toy.files()
    file.write_bytes(damage(file.read_bytes()))
    assert toy.call() == (20, True)
    assert toy.call() == (20, False)


def test_where_nothing_can_be_written_it_compiles_each_time(toy):
    toy.cache.write_text("a file, which not even root can make a folder in")
    assert toy.call() == (20, True)
    assert toy.call() == (20, True)


def test_the_kernels_unused_for_longest_make_room(toy, monkeypatch):
    toy.call(1)
    (used,) = toy.files()
    toy.call(1.0)
    (unused,) = set(toy.files()) - {used}
    os.utime(used, (1, 1))
    os.utime(unused, (2, 2))
    toy.call(1)
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * used.stat().st_size)
    toy.call(True)
    assert len(toy.files()) == 2 and used.exists() and not unused.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_default_place_is_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.cache_folder() == tmp_path / "ancinet"


def test_processes_share_a_new_cache_and_say_once_that_they_compile(toy):
    code = "from toy.top import run; print(run(10), run(0.25))"
    results = [process.communicate(timeout=120) for process in [toy.process(code) for _ in range(2)]]
    assert [output for output, _ in results] == ["20 0.5\n"] * 2
    assert max(errors.count("compiling") for _, errors in results) == 1
    assert toy.process(code).communicate(timeout=120) == ("20 0.5\n", "")


ENDLESS = """
import signal, sys, time
from ancinet.cli import main
from ancinet.core import threads
from toy import steps, top

def compile_for_ever(*arguments):
    print("in the compiler", flush=True)
    while True:
        time.sleep(1)

@main.app.command()
@main._one_line_errors
def endless():
    threads.thread_map(top.run, range({items}))

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits none
steps.amplify.compile = compile_for_ever
threads.thread_count = lambda: 2
sys.argv[1:] = ["endless"]
main.main()
"""


@pytest.mark.parametrize("items", [1, 4], ids=["main thread", "pool"])
def test_ctrl_c_ends_a_compile(items, toy):
    process = toy.process(ENDLESS.format(items=items))
    try:
        assert process.stdout.readline() == "in the compiler\n"
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=20)
    finally:
        process.kill()
    assert process.returncode == 130 and errors.endswith("ancinet: stopped\n")


GENERATOR = "ancinet.sources.cost2100.links"
NETWORKS = "ancinet.backends.cpu.calls"
PATHS = "ancinet.multipath.channel_kernels"


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("backends/cpu/emitter.py", {NETWORKS}),
        ("multipath/algebra.py", {PATHS}),
        ("bitstream/range_coder.py", {PATHS}),
        ("sources/cost2100/scenarios.py", {GENERATOR}),
        ("core/jit.py", {GENERATOR, NETWORKS, PATHS}),
        ("codecs/paths.py", set()),
        ("cli/main.py", set()),
    ],
)
def test_an_edit_touches_only_the_kernels_that_it_can_change(edited, stale, tmp_path, monkeypatch):
    modules = [importlib.import_module(name).__name__ for name in (GENERATOR, NETWORKS, PATHS)]
    before = {module: source_digest(module) for module in modules}
    leave_out = shutil.ignore_patterns("__pycache__", "*.safetensors")
    copy = shutil.copytree(Path(ancinet.__file__).parent, tmp_path / "ancinet", ignore=leave_out)
    with (copy / edited).open("a") as file:
        file.write("EDITED = True\n")
    monkeypatch.setattr(ancinet, "__path__", [str(copy)])
    assert {module for module in modules if source_digest(module) != before[module]} == stale
