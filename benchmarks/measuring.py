"""The time and the peak memory of a call or a command. It needs Linux."""

import io
import logging
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

# Reports the command's peak itself: the one that `wait4` gives starts from the parent's.
COMMAND = """
import atexit
from ancinet.cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read()))
main()
"""
MOST_GROWTH = 16  # from one trial to the next


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # the process's peak


def _peak_megabytes(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def time_call(call):
    """In this process, whose peak starts again from what it holds."""
    Path("/proc/self/clear_refs").write_text("5")
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return Usage(seconds, _peak_megabytes(Path("/proc/self/status").read_text()))


def time_command(line):
    """`ancinet LINE`, from the start of its process."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", COMMAND, *line.split()], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"ancinet {line} failed: {done.stderr}")
    return Usage(seconds, _peak_megabytes(done.stdout))


def run_here(line):
    """`ancinet LINE`, quietly and in this process."""
    from ancinet.cli.main import main

    sys.argv = ["ancinet", *line.split()]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"ancinet {line} failed: {errors.getvalue()}") from None


def grow(measure, users, most, seconds):
    """Raise `users` until `measure(users)` takes about `seconds`, or they reach `most`. Return them, and that usage."""
    users = min(users, most)
    usage = measure(users)
    while usage.seconds < 0.6 * seconds and users < most:
        factor = min(max(seconds / usage.seconds, 2), MOST_GROWTH)
        users = min(round(users * factor), most)
        usage = measure(users)
    return users, usage


def _enter(folder):
    os.chdir(folder)
    logging.getLogger("ancinet").setLevel(logging.ERROR)


def in_new_process(folder, function, *arguments):
    """Call `function` in `folder`, where nothing that others have loaded counts as its memory."""
    with ProcessPoolExecutor(1, get_context("spawn"), _enter, (folder,)) as worker:
        return worker.submit(function, *arguments).result()
