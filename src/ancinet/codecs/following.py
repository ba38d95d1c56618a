"""Frame the reports of a codec with memory, and keep its two ends in step whatever is lost.

A user's first report is a plain one. Each later one begins with a 1 if it stands alone. An update begins with a 0, then
a 1 for each report just before it that the handset knows to be lost, then a 0. The base station compares that with its
own count, so it never applies an update to another state than the one that it was made for.
"""

from dataclasses import dataclass, replace

import numpy as np

from ancinet.bitstream.reports import Reports, payload_bytes
from ancinet.codecs.base import Codec
from ancinet.codecs.loops import State
from ancinet.codecs.memory import Memory, Shared
from ancinet.core.threads import thread_map
from ancinet.csi.data import Csi
from ancinet.csi.link import Link

MOST_SKIPPED = 6  # after more lost reports than this in a row, the next stands alone
REFRESH = 5  # a handset that hears nothing of its reports' fate makes one in so many stand alone
USERS_AT_ONCE = 4


class Sender:
    """One user's handset. It begins once the `first` report has been sent as `row`."""

    def __init__(self, memory: Memory, bits: int, first: Csi, row: np.ndarray) -> None:
        self.memory = memory
        self.bits = bits
        self.past = first
        self.shared: Shared | None = memory.read_alone(row, bits)
        self.without_last: Shared | None = None  # what the base station had before the last report
        self.skipped_before_last = 0
        self.doubts = 0  # reports since the base station was last known to be in step
        self.doubts_before_last = 0

    def send(self, report: Csi, has_arrived: bool | None) -> np.ndarray:
        """The row for `report`. `has_arrived` is what was heard of the one before: None for nothing."""
        shared = self.shared
        skipped = 0
        if has_arrived is False:
            shared = None if self.without_last is None else self.memory.coast(self.without_last)
            skipped = self.skipped_before_last + 1
            self.doubts = self.doubts_before_last
        if has_arrived is None or self.doubts:
            self.doubts += 1
        self.past = latest(self.past, report, self.memory.depth)
        may_update = skipped <= MOST_SKIPPED and self.doubts < REFRESH
        written = self.memory.write(self.past, shared if may_update else None, self.bits - 1, self.bits - 2 - skipped)
        self.without_last = shared
        self.skipped_before_last = skipped
        self.shared = written.shared
        self.doubts_before_last = self.doubts
        if written.is_alone:
            self.doubts = 0
        header = [1] if written.is_alone else [0, *[1] * skipped, 0]
        return np.packbits(np.concatenate([header, np.unpackbits(written.payload, count=self.bits - len(header))]))


class Receiver:
    """The base station's end for one user."""

    def __init__(self, memory: Memory, bits: int, link: Link) -> None:
        self.memory = memory
        self.bits = bits
        self.link = link
        self.shared: Shared | None = None
        self.has_begun = False
        self.missed = 0  # reports in a row
        self.is_in_step = False

    def receive(self, row: np.ndarray | None) -> Csi:
        """The best estimate of the report that came as `row`, or that was lost. It is zeros until one has arrived."""
        self.follow(row)
        if self.shared is None:
            return nothing_heard(self.link)
        return self.memory.recovered(self.shared)

    def follow(self, row: np.ndarray | None) -> None:
        """`receive`, where the estimate is not wanted."""
        if row is None:
            self.missed += 1
            self._coast()
        elif self.has_begun:
            self._read(np.unpackbits(row, count=self.bits))
        else:
            self._begin(row, self.bits)
        self.has_begun = True

    def _read(self, bits: np.ndarray) -> None:
        if bits[0]:
            self._begin(np.packbits(bits[1:]), len(bits) - 1)
            return
        skipped = int(bits[1 : MOST_SKIPPED + 2].argmin())
        self.is_in_step = self.is_in_step and skipped == self.missed
        self.missed = 0
        if self.is_in_step:
            update = bits[2 + skipped :]
            self.shared = self.memory.read_update(self.shared, np.packbits(update), len(update))
        else:
            self._coast()

    def _begin(self, payload: np.ndarray, bits: int) -> None:
        self.shared = self.memory.read_alone(payload, bits)
        self.missed = 0
        self.is_in_step = True

    def _coast(self) -> None:
        if self.shared is not None:
            self.shared = self.memory.coast(self.shared)


@dataclass(frozen=True)
class _First:
    """The state after one report. Most data has no second, so the ends are made only when one comes."""

    csi: Csi
    rows: np.ndarray


class FollowingCodec(Codec):
    """A codec whose reports follow one another through a `Memory`, where a user has several."""

    alone = False  # a setting: with it, no report builds on another

    def memory_on(self, link: Link) -> Memory:
        raise NotImplementedError

    def empty_reports(self, link: Link, bits: int | None) -> Reports:
        form = super().empty_reports(link, bits)
        has_room = form.bits is not None and form.bits > self.least_bits(link) and not form.trimmed
        return replace(form, has_memory=has_room and not self.alone)

    def encode_step(self, csi: Csi, bits: int | None, state: State = None) -> tuple[Reports, State]:
        form = self.empty_reports(csi.link, bits)
        if state is None or not form.has_memory:
            reports = super().encode_step(csi, bits)[0]
            return reports, _First(csi, reports.rows[:, 0])
        assert form.bits is not None
        if isinstance(state, _First):
            memory = self.memory_on(csi.link)
            state = [Sender(memory, form.bits, state.csi[[user]], row) for user, row in enumerate(state.rows)]
        rows = thread_map(lambda user: state[user].send(csi[[user]], True), range(len(csi)), USERS_AT_ONCE)
        return replace(form, rows=np.array(rows, np.uint8).reshape(len(csi), 1, payload_bytes(form.bits))), state

    def decode_step(self, reports: Reports, state: State = None) -> tuple[Csi, State]:
        if state is None or not reports.has_memory or not len(reports):
            csi = super().decode_step(reports)[0]
            return csi, _First(csi, reports.rows[:, 0])
        assert reports.link is not None and reports.bits is not None
        if isinstance(state, _First):
            memory = self.memory_on(reports.link)
            receivers = [Receiver(memory, reports.bits, reports.link) for _ in state.rows]
            for receiver, row in zip(receivers, state.rows, strict=True):
                receiver.follow(row)
            state = receivers
        return Csi.join([receiver.receive(row) for receiver, row in zip(state, reports.rows[:, 0], strict=True)]), state


def nothing_heard(link: Link) -> Csi:
    """A base station's estimate of one report before any has arrived: zeros."""
    return Csi.of_values(np.zeros((link.receivers, *link.shape), np.complex64), link)


def latest(past: Csi, report: Csi, depth: int) -> Csi:
    """The last `depth` reports of `past` and then `report`."""
    kept = slice(max(past.steps + 1 - depth, 0), None)
    latest = report.holding(np.concatenate([report.aligned(past)[:, kept], report.stored], axis=1))
    if past.noise_powers is not None and report.noise_powers is not None:
        latest.noise_powers = np.concatenate([past.noise_powers[:, kept], report.noise_powers], axis=1)
    return latest
