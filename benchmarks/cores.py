"""How much of each job stays serial, which bounds what any number of cores can gain. It needs two idle cores.

python benchmarks/cores.py
"""

import os
import sys
import threading
import time

from timing import machine

import ancinet

STALL_SECONDS = 5e-6  # a longer gap between two readings of the clock is a wait for the GIL


def share_outside_pool(job):
    """The calling thread's share of the processor time."""
    own, total = time.thread_time(), time.process_time()
    job()
    return (time.thread_time() - own) / (time.process_time() - total)


def share_holding_gil(job):
    """For how much of the job's processor time a spinning thread is stalled. Handing the GIL over counts too."""
    seconds = []

    def run():
        began = time.thread_time()
        job()
        seconds.append(time.thread_time() - began)

    os.environ["OMP_NUM_THREADS"] = "1"
    worker = threading.Thread(target=run)
    worker.start()
    stalled = 0.0
    before = time.perf_counter()
    while not seconds:
        now = time.perf_counter()
        if now - before > STALL_SECONDS:
            stalled += now - before
        before = now
    worker.join()
    del os.environ["OMP_NUM_THREADS"]
    return stalled / seconds[0]


noisy = ancinet.add_noise(ancinet.generate("indoor", 1024, seed=1), 10, seed=2)
paths = ancinet.load("paths-indoor")
JOBS = {
    "generate": lambda: ancinet.generate("indoor", 8192, seed=1),
    "paths-indoor, encode at 256 bits": lambda: paths.encode(noisy, 256),
}

sys.setswitchinterval(1e-4)  # or the job would wait long for the spinning thread
print(machine())
print(f"{'':34}{'outside the pool':>18}{'holding the GIL':>18}")
for name, job in JOBS.items():
    job()
    print(f"{name:34}{share_outside_pool(job):18.1%}{share_holding_gil(job):18.1%}")
