"""The two ends of one user's link, as separate objects that take one report at a time."""

from dataclasses import replace
from typing import Any

import numpy as np

from ancinet.codecs.base import Codec
from ancinet.codecs.following import FollowingCodec, Receiver, Sender, latest, nothing_heard
from ancinet.codecs.loops import State
from ancinet.codecs.model_file import Model, load
from ancinet.codecs.payloads import BYTES
from ancinet.core.errors import AncinetError
from ancinet.core.options import takes
from ancinet.core.threads import thread_map
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.csi.noise import with_known_noise
from ancinet.prediction.predictor import Predictor


class Handset:
    """Turns one user's estimates, one after another, into payloads of at most `bits` bits each.

    `link` is what its base station must be given. It is known once the first estimate has been sent.
    """

    def __init__(self, model: Model, bits: int) -> None:
        self.codec = load(model)
        self.bits = bits
        self.link: Link | None = None
        self._estimates: Csi | None = None  # the latest few, where the codec predicts
        self._sender: Sender | None = None
        self._state: State = None
        self._steps = 0
        self._for_now = self.codec.without_prediction()

    @takes()
    def send(self, estimate: Any, arrived: bool | None = None, *, noise_power: float | None = None) -> bytes:
        """The payload for `estimate`, one user's at one time: a `Csi`, or an array that `encode` takes.

        It is empty between the reports of a codec that sends one for several steps.

        arrived: Whether the previous payload reached the base station. If it is never told, a handset makes every
            fifth report stand alone, so that a loss does not last.
        noise_power: Of one entry, in the data's own units, where it is known.
        """
        report = self._report(estimate, noise_power)
        if self.link not in (None, report.link):
            raise AncinetError(f"this handset is on {self.link}, but the estimate has {report.link}")
        self.link = report.link
        if self._sender:
            return self._sender.send(report, arrived).tobytes()
        reports, self._state = self.codec.encode_step(report, self.bits, self._state)
        if reports.has_memory and isinstance(self.codec, FollowingCodec):
            assert reports.bits is not None
            self._sender = Sender(self.codec.memory_on(report.link), reports.bits, report, reports.rows[0, 0])
        is_due = self._steps % reports.period == 0
        self._steps += 1
        return reports.rows.tobytes() if is_due else b""

    def _report(self, estimate: Any, noise_power: float | None) -> Csi:
        csi = self.codec.read(estimate)
        if (len(csi), csi.steps) != (1, 1):
            raise AncinetError(f"a handset takes one user at one time, got {len(csi)} users at {csi.steps} times")
        csi = with_known_noise(csi, noise_power, None)
        if self.codec.ahead is not None and not self.codec.predicts_for_itself:
            predictor = Predictor()
            self._estimates = latest(self._estimates, csi, predictor.depth) if self._estimates is not None else csi
            csi = predictor.ahead_of(self._estimates, [self.codec.ahead])
        return self._for_now.prepared(csi)


class BaseStation:
    """Recovers one user's reports of `bits` bits on `link`. Call `receive` at every step, lost or not, in order."""

    def __init__(self, model: Model, bits: int, link: Link) -> None:
        self.codec = load(model)
        self.link = self.codec.coded_link(link)
        self._form = self.codec.empty_reports(self.link, bits)
        self._state: State = None
        self._latest = nothing_heard(self.link)
        self._steps = 0
        self._has_report = False  # whether the latest that was due arrived
        self._receiver = None
        if self._form.has_memory and isinstance(self.codec, FollowingCodec):
            assert self._form.bits is not None
            self._receiver = Receiver(self.codec.memory_on(self.link), self._form.bits, self.link)

    def receive(self, payload: bytes | None) -> Csi:
        """The best estimate of this report, whose `payload` is None if it was lost. Before any arrives it is zeros."""
        row = self._row_between_reports(payload) if self._steps % self._form.period else self._row(payload)
        self._steps += 1
        self._has_report = row is not None
        if self._receiver:
            return self._receiver.receive(row)
        if row is not None:
            reports = replace(self._form, rows=row[None, None])
            self._latest, self._state = self.codec.decode_step(reports, self._state)
        return self._latest

    def _row(self, payload: bytes | None) -> np.ndarray | None:
        if payload is None:
            _check_survives_losses(self.codec)
            return None
        width = self._form.rows.shape[2]
        if not isinstance(payload, BYTES) or len(payload) != width:
            raise AncinetError(f"a payload on this link is {width} bytes, or None if it was lost")
        return np.frombuffer(payload, np.uint8).copy()

    def _row_between_reports(self, payload: bytes | None) -> np.ndarray | None:
        """Such a step shares the fate of the report that covers it."""
        if payload is not None and not (isinstance(payload, BYTES) and len(payload) == 0):
            raise AncinetError(f"a report comes every {self._form.period} steps, and the payloads between are empty")
        return np.zeros(self._form.rows.shape[2], np.uint8) if self._has_report else None


def transmit(codec: Codec, noisy: Csi, bits: int | None, lost: np.ndarray, told: bool) -> Csi:
    """What the base station has of each report, when those marked in `lost` [user, time] do not arrive.

    If it is `told`, a handset hears of each report's fate before it sends the next.
    """
    _check_survives_losses(codec)
    form = codec.empty_reports(codec.coded_link(noisy.link), bits)
    if not (form.has_memory and isinstance(codec, FollowingCodec)):
        sent_at = np.arange(noisy.steps) // form.period * form.period
        return _held(codec.recover(codec.encode(noisy, bits)), lost[:, sent_at])
    csi = codec.take(noisy)
    memory = codec.memory_on(csi.link)
    firsts = codec.encode_reports(csi.at(0), form.bits)

    def follow(user: int) -> Csi:
        assert form.bits is not None
        own = csi[[user]]
        sender = Sender(memory, form.bits, own.at(0), firsts[user])
        receiver = Receiver(memory, form.bits, csi.link)
        recovered = [receiver.receive(None if lost[user, 0] else firsts[user])]
        for time in range(1, csi.steps):
            row = sender.send(own.at(time), not lost[user, time - 1] if told else None)
            recovered.append(receiver.receive(None if lost[user, time] else row))
        return Csi.join(recovered, axis=1)

    return Csi.join(thread_map(follow, range(len(csi))))


def _held(recovered: Csi, lost: np.ndarray) -> Csi:
    """Each lost report replaced by the last that arrived, or by zeros."""
    last_arrived = np.maximum.accumulate(np.where(lost, -1, np.arange(recovered.steps)), axis=1)
    held = recovered.stored[np.arange(len(recovered))[:, None], last_arrived]
    held[last_arrived < 0] = 0
    return recovered.holding(held)


def _check_survives_losses(codec: Codec) -> None:
    if not codec.survives_losses:
        raise AncinetError(f"{codec.name} has no way to recover from a lost report")
