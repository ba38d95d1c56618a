"""A second thread that shares the calls of a few samples, when there are too few to give each core its own."""

import math
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np

from ancinet.backends.cpu import buffers, calls, crew
from ancinet.backends.cpu.crew import CREW_RECORD, Crew
from ancinet.core.threads import has_spare_core

WORTH_SECONDS = 30e-6  # a sample, alone: anything quicker is over before a partner has joined
FIRST_RUNS_ALONE = 2  # they time the calls, and spare a short command the thread
STALLED = 2.0  # times as long as alone: the partner's core has been taken away
REST_RUNS = 32  # alone, after a stall


class _Partner:
    """One for the process. It stays in the kernel for a moment after each job, so that the next need not wake it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.board = np.zeros(crew.BOARD_INTEGERS, np.int64)
        self.board_address = self.board.ctypes.data
        self.record = np.array([Crew(0, size=2, member=1, board=self.board_address)], CREW_RECORD)
        self.executor = ThreadPoolExecutor(1, "ancinet-partner")
        self.waiting: Future[None] | None = None

    def wake(self) -> None:
        if self.waiting is None or self.waiting.done():
            with suppress(RuntimeError):  # once Python is shutting down, the leader does it all
                self.waiting = self.executor.submit(calls.assist, self.record)


@cache
def _partner(process: int) -> _Partner:
    """A forked child has no threads, so it gets a partner of its own."""
    return _Partner()


class SharedCalls:
    """Calls that one thread makes again and again, with a partner whenever that pays. The results are the same."""

    def __init__(self, program: calls.Program) -> None:
        self.program = program  # keeps alive what the records point into
        self.records, self.scratch = program.prepare()
        self.alone = crew.alone(self.scratch)
        self.partners_scratch = buffers.flat(len(self.scratch))
        self.crew_partner: _Partner | None = None  # whom `crew` was made for
        self.has_spare_core = has_spare_core()
        self.seconds_alone = math.inf  # a sample
        self.runs_to_rest = FIRST_RUNS_ALONE

    def run_on(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Fill `outputs` [sample, ...] from `inputs`. Both are contiguous float32."""
        ends = inputs.ctypes.data, outputs.ctypes.data, len(inputs)
        began = time.perf_counter()
        is_shared = self._wants_partner() and self._run_with_partner(*ends)
        if not is_shared:
            calls.make_calls(self.records, self.alone, *ends)
        seconds = (time.perf_counter() - began) / max(len(inputs), 1)
        if not is_shared:
            self.seconds_alone = min(self.seconds_alone, seconds)
            self.runs_to_rest -= 1
        elif seconds > STALLED * self.seconds_alone:
            self.runs_to_rest = REST_RUNS

    def _wants_partner(self) -> bool:
        return self.runs_to_rest <= 0 and self.seconds_alone > WORTH_SECONDS and self.has_spare_core

    def _run_with_partner(self, source: int, target: int, samples: int) -> bool:
        """Return False, with nothing done, if another thread has the partner."""
        partner = _partner(os.getpid())
        if not partner.lock.acquire(blocking=False):
            return False
        try:
            if self.crew_partner is not partner:
                self._make_crew(partner)
            partner.record[0] = self.crew[1]
            partner.wake()
            calls.make_calls(self.records, self.crew, source, target, samples)
        finally:
            partner.lock.release()
        return True

    def _make_crew(self, partner: _Partner) -> None:
        leader = Crew(self.scratch.ctypes.data, size=2, board=partner.board_address)
        second = leader._replace(
            scratch=self.partners_scratch.ctypes.data,
            member=1,
            records=self.records.ctypes.data,
            calls=len(self.records),
        )
        self.crew = np.array([leader, second], CREW_RECORD)
        self.crew_partner = partner
