"""Numbered samples that can be read in pieces, whether they lie in memory, in a file or in a generator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ancinet.core.arrays import Channels, Shape, as_channels, chunk_rows
from ancinet.core.streams import Stream
from ancinet.core.threads import spans


class Scenario(Protocol):
    """A channel model with its settings."""

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> Shape: ...

    def draw(self, stream: Stream, start: int, stop: int) -> Channels: ...


class Source(ABC):
    """Complex samples of one shape."""

    name: str
    shape: Shape
    count: int
    window_start = 0  # the delay row of the original data that is row 0 here
    receivers = 1  # how many consecutive samples are the antennas of one user
    subcarriers: int | None = None  # how many lie behind the delay rows, where precoders need to know
    holds_precoders = False  # then samples are [subband, port]

    def __len__(self) -> int:
        return self.count

    @abstractmethod
    def read(self, start: int, stop: int) -> Channels:
        """Samples `start` to `stop`."""

    def take(self, rows: np.ndarray) -> Channels:
        """The samples at `rows`, read a run of neighbours at a time."""
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return np.concatenate([self.read(int(run[0]), int(run[-1]) + 1) for run in runs])

    def chunks(self) -> Iterator[Channels]:
        """All samples in order, a few megabytes at a time."""
        for span in spans(self.count, chunk_rows(self.shape)):
            yield self.read(span.start, span.stop)

    def read_all(self) -> Channels:
        channels, at = np.empty((self.count, *self.shape), np.complex64), 0
        for chunk in self.chunks():
            channels[at : at + len(chunk)] = chunk
            at += len(chunk)
        return channels


class ArraySource(Source):
    def __init__(self, values: Any, name: str = "the array", holds_precoders: bool = False) -> None:
        self.channels, self.holds_precoders = as_channels(values), holds_precoders
        self.name, self.count, self.shape = name, len(self.channels), (self.channels.shape[1], self.channels.shape[2])

    def read(self, start: int, stop: int) -> Channels:
        return self.channels[start:stop]

    def take(self, rows: np.ndarray) -> Channels:
        return self.channels[rows]


class GeneratedSource(Source):
    """The first `count` samples of a scenario's stream. Reading past them gives fresh ones."""

    def __init__(self, scenario: Scenario, stream: Stream, count: int) -> None:
        self.scenario, self.stream = scenario, stream
        self.name, self.shape, self.count = scenario.name, scenario.shape, count
        self.receivers, self.subcarriers = getattr(scenario, "receivers", 1), getattr(scenario, "whole_band", None)

    def read(self, start: int, stop: int) -> Channels:
        return self.scenario.draw(self.stream, start, stop)
