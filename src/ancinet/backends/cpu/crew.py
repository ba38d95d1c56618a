"""How threads share the calls of one sample, without a lock or the GIL.

Each call is a phase, with a part for every member of the crew, such as a band of rows. A member takes its own part,
then any that is still free, and waits only for parts that another has really begun. So a partner that comes late, or
never, holds nothing up.

A `crew` is a record with the fields of `Crew`: one member's view of the work.
"""

import os
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from ancinet.backends.cpu.emitter import Emitter, Value, step
from ancinet.core.jit import inner

# The board is a few shared integers. These are their offsets in bytes.
INTEGER_BYTES = 8
OFFER = 0
PARTS_DONE = 8  # over all phases
PHASES_BEGUN = 16  # for each part
BOARD_INTEGERS = 4

# The states of the offer.
NONE, OPEN, TAKEN = range(3)

# In the processor's cycles.
SPIN_CYCLES = 20_000  # a longer wait means that the other thread may need this very core
LINGER_CYCLES = 10_000_000  # a few milliseconds, which bridge the Python between two samples


class Crew(NamedTuple):
    """One member's record. Addresses are plain integers."""

    scratch: int
    size: int = 1
    member: int = 0  # the leader is 0
    board: int = 0
    records: int = 0  # for a partner: where the calls lie,
    calls: int = 0  # and how many there are
    phase: int = 0
    tried: int = 0  # parts of this phase
    first: int = 0  # this and `stop` bound the part that it has taken
    stop: int = 0


CREW_RECORD = np.dtype([(name, np.int64) for name in Crew._fields], align=True)


def alone(scratch: np.ndarray) -> np.ndarray:
    """The record of a thread that works by itself."""
    return np.array([Crew(scratch.ctypes.data)], CREW_RECORD)


@partial(step, result=types.int64)
def _read(e: Emitter, address: Value) -> Value:
    return e.builder.load_atomic(e.pointer(address, address.type), "acquire", INTEGER_BYTES)


@step
def _increment(e: Emitter, address: Value) -> None:
    e.builder.atomic_rmw("add", e.pointer(address, address.type), address.type(1), "seq_cst")


@partial(step, result=types.boolean)
def _replace(e: Emitter, address: Value, old: Value, new: Value) -> Value:
    """Put `new` in the place of `old`, and return whether that was there."""
    outcome = e.builder.cmpxchg(e.pointer(address, address.type), old, new, "seq_cst")
    return e.builder.extract_value(outcome, 1)


@step
def _pause(e: Emitter) -> None:
    e.call("llvm.x86.sse2.pause", ir.VoidType())


@step
def _give_way(e: Emitter) -> None:
    if hasattr(os, "sched_yield"):  # Windows has none
        e.call("sched_yield", ir.IntType(32))


@partial(step, result=types.int64)
def _cycles(e: Emitter) -> Value:
    return e.call("llvm.readcyclecounter", ir.IntType(64))


@partial(step, result=types.voidptr)
def as_pointer(e: Emitter, address: Value) -> Value:
    """For `numba.carray`."""
    return e.pointer(address, ir.IntType(8))


@inner
def _idle(since: int) -> None:
    """One turn of a wait that began at the cycle `since`."""
    _pause()
    if _cycles() - since > SPIN_CYCLES:
        _give_way()


@inner
def takes_part(crew: Any, count: int) -> bool:
    """Take a part of a phase of `count` items, as `crew.first` to `crew.stop`. Call it until the phase is over."""
    if crew.size == 1:
        crew.first = 0
        crew.stop = count
        crew.tried = 1 - crew.tried
        return crew.tried == 1
    if crew.tried > 0:  # it has come back from a part
        _increment(crew.board + PARTS_DONE)
    while crew.tried < crew.size:
        part = (crew.member + crew.tried) % crew.size
        crew.tried += 1
        if _replace(crew.board + PHASES_BEGUN + INTEGER_BYTES * part, crew.phase, crew.phase + 1):
            crew.first = count * part // crew.size
            crew.stop = count * (part + 1) // crew.size
            return True
    crew.phase += 1
    crew.tried = 0
    since = _cycles()
    while _read(crew.board + PARTS_DONE) < crew.phase * crew.size:
        _idle(since)
    return False


@inner
def open_offer(crew: Any) -> None:
    """The leader clears the board and lets a partner in, if there is a board to meet at."""
    if crew.size > 1:
        crew.phase = 0
        for offset in range(PARTS_DONE, PHASES_BEGUN + INTEGER_BYTES * crew.size, INTEGER_BYTES):
            _replace(crew.board + offset, _read(crew.board + offset), 0)
        _replace(crew.board + OFFER, NONE, OPEN)


@inner
def close_offer(crew: Any) -> None:
    """The leader goes on only once no partner can touch its memory."""
    if crew.size > 1 and not _replace(crew.board + OFFER, OPEN, NONE):
        since = _cycles()
        while _read(crew.board + OFFER) != NONE:
            _idle(since)


@inner
def takes_offer(crew: Any) -> bool:
    """A partner waits a little for work."""
    since = _cycles()
    while 0 <= _cycles() - since < LINGER_CYCLES:
        if _read(crew.board + OFFER) == OPEN and _replace(crew.board + OFFER, OPEN, TAKEN):
            crew.phase = 0
            return True
        _idle(since)
    return False


@inner
def leave_offer(crew: Any) -> None:
    """A partner says that it has finished."""
    _replace(crew.board + OFFER, TAKEN, NONE)
