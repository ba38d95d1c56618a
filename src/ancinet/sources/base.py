"""Numbered users that can be read in pieces, whether they lie in memory, in a file or in a generator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from ancinet.core.arrays import chunk_rows, collect, describe_shape
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Stream
from ancinet.core.threads import spans
from ancinet.csi.data import Csi
from ancinet.csi.link import Link


def consecutive_runs(indices: np.ndarray) -> list[range]:
    """[1, 2, 3, 7] as range(1, 4) and range(7, 8)."""
    breaks = np.flatnonzero(np.diff(indices) != 1) + 1
    return [range(run[0], run[-1] + 1) for run in np.split(indices, breaks) if len(run)]


class Scenario(Protocol):
    """A channel model with its settings. One whose users report several times also has `steps`."""

    @property
    def name(self) -> str: ...

    @property
    def link(self) -> Link: ...

    def draw(self, stream: Stream, start: int, stop: int) -> Csi:
        """Users `start` to `stop` of `stream`."""


class Source(ABC):
    """The reports of `users` users on one link, `steps` of them each."""

    name: str
    link: Link
    users: int
    steps: int = 1
    scenario: Scenario | None = None  # that draws them, if one does

    def __len__(self) -> int:
        return self.users

    @abstractmethod
    def read(self, start: int, stop: int) -> Csi:
        """Users `start` to `stop`."""

    def describe(self) -> str:
        """Its sizes, for a message."""
        times = f" at {self.steps} times" if self.steps > 1 else ""
        shape = self.link.shape if self.link.receivers == 1 else (self.link.receivers, *self.link.shape)
        return f"{self.users} samples of {describe_shape(shape)}{times}"

    def check_pairs_with(self, clean: "Source") -> None:
        """Refuse these reports unless there is one for each of `clean`."""
        if self.describe() != clean.describe():
            raise AncinetError(f"{self.name} has {self.describe()}, but the clean data has {clean.describe()}")

    @property
    def samples_a_user(self) -> int:
        """Each antenna or layer at each time is a sample."""
        return self.steps * self.link.receivers

    @property
    def chunk_users(self) -> int:
        """How many users to hold at a time when streaming."""
        return chunk_rows((self.steps, self.link.entries))

    def take(self, users: np.ndarray) -> Csi:
        """The users at these indices, read a run of neighbours at a time."""
        return Csi.join([self.read(run.start, run.stop) for run in consecutive_runs(users)])

    def spread(self, count: int, places: int = 64) -> Csi:
        """Up to `count` users, from about `places` places all through, as far as a few chunks' memory allows."""
        count = min(count, self.users, 4 * self.chunk_users)
        runs = spans(count, max(1, count // places))
        gaps = np.linspace(0, self.users - count, len(runs)).astype(int)
        return Csi.join([self.read(gap + run.start, gap + run.stop) for gap, run in zip(gaps, runs, strict=True)])

    def chunks(self) -> Iterator[Csi]:
        """All users in order, a few megabytes at a time."""
        for span in spans(self.users, self.chunk_users):
            yield self.read(span.start, span.stop)

    def read_all(self) -> Csi:
        """All users, with little memory beyond their own."""
        first = self.read(0, 1)
        return first.holding(collect(map(first.aligned, self.chunks()), self.users))


class MemorySource(Source):
    def __init__(self, csi: Csi, name: str = "the array") -> None:
        self.csi = csi
        self.name = name
        self.link = csi.link
        self.users = len(csi)
        self.steps = csi.steps

    def read(self, start: int, stop: int) -> Csi:
        return self.csi[start:stop]

    def take(self, users: np.ndarray) -> Csi:
        return self.csi[users]

    def read_all(self) -> Csi:
        return self.csi


class GeneratedSource(Source):
    """The first `users` users of a scenario's stream. Reading past them gives fresh ones."""

    scenario: Scenario

    def __init__(self, scenario: Scenario, stream: Stream, users: int) -> None:
        self.scenario = scenario
        self.stream = stream
        self.name = scenario.name
        self.link = scenario.link
        self.steps = getattr(scenario, "steps", None) or 1
        self.users = users

    def read(self, start: int, stop: int) -> Csi:
        return self.scenario.draw(self.stream, start, stop)

    def read_all(self) -> Csi:
        return self.read(0, self.users)
