"""Run a codec's work over many users, a chunk at a time, and over time, a step at a time."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeVar

from ancinet.bitstream.reports import Reports
from ancinet.core.arrays import chunk_rows, collect
from ancinet.core.threads import spans
from ancinet.csi.data import Csi
from ancinet.csi.link import Link

State = Any  # what one end carries from a user's report to the next. It is None at first

Given = TypeVar("Given", Csi, Reports)
Result = TypeVar("Result", Csi, Reports)


def in_turn(step: Callable[[Given, State], tuple[Result, State]], sequence: Given) -> Result:
    """The results of `step` at each time, joined, with its state carried from one to the next."""
    state = None
    results = []
    for time in range(sequence.steps):
        result, state = step(sequence.at(time), state)
        results.append(result)
    return results[0].join(results, axis=1)


def in_chunks(function: Callable[[Given], Result], users: Given, link: Link) -> Result:
    """`function(users)`, with little memory beyond the result's own. `link` says how large a report is."""
    chunk_users = chunk_rows((users.steps, link.entries))
    if len(users) <= chunk_users:
        return function(users)
    results: Iterator[Any] = (function(users[span]) for span in spans(len(users), chunk_users))
    first: Result = next(results)
    if isinstance(first, Reports):
        return Reports.join([first, *results])
    others = (first.aligned(result) for result in results)
    return first.holding(collect(chain([first.stored], others), len(users)))
