"""The users of a comparison: those to train on, and the test users that no training or validation sees."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ancinet.comparison.options import CompareOptions
from ancinet.core.errors import AncinetError
from ancinet.core.options import gather, given
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.data import Csi
from ancinet.evaluation.sweep import TEST_USERS
from ancinet.sources import scenarios
from ancinet.sources.base import MemorySource, Source
from ancinet.sources.derived import DerivedSource
from ancinet.sources.fingerprints import content_digest
from ancinet.sources.options import ReadOptions, ScenarioOptions
from ancinet.sources.pairs import HELD_OUT_SHARE

FEW_USERS = 4
LEAST_USERS = 3  # one each to train, validate and test on


class Part(DerivedSource):
    """Some consecutive users of another source."""

    def __init__(self, inner: Source, users: range) -> None:
        super().__init__(inner, inner.link)
        self.first = users.start
        self.users = len(users)

    def read(self, start: int, stop: int) -> Csi:
        return self.inner.read(self.first + start, self.first + min(stop, self.users))

    def take(self, users: np.ndarray) -> Csi:
        return self.inner.take(self.first + users)


@dataclass(frozen=True)
class Split:
    """`training` and `options` are for `train`, and `contents` identifies them. `test_users` says what `test` is."""

    training: Any
    options: dict[str, Any]
    contents: dict[str, str]
    test: Source
    test_users: str

    def briefly(self) -> "Split":
        """With only a few test users, none of whom is all zeros."""
        chunks = [self.test.read(0, FEW_USERS)] if self.test.scenario else self.test.chunks()
        for chunk in chunks:
            is_live = chunk.energies().any(axis=1)
            if is_live.any():
                return replace(self, test=MemorySource(chunk[is_live][:FEW_USERS], self.test.name))
        raise AncinetError(f"every test user {self.test_users} is all zeros")


def split(data: Any, options: CompareOptions, keywords: Mapping[str, Any], precoders: bool) -> Split:
    """Open `data` and the `val` and `test` of `options`. `keywords` say how to read files, and set up scenarios."""
    opener = _Opener([data, options.val, options.test], keywords, options, precoders)
    whole = opener.open(data)
    validation = None if options.val is None else opener.open(options.val, whole)
    training = whole
    if options.test is not None:
        test = opener.open(options.test, whole)
        _check_unseen(test, {"--data": whole, "--val": validation})
        test_users = f"of {test.name}"
    elif whole.scenario:
        test = whole  # training and validation draw from other streams
        test_users = f"of {test.name}"
    else:
        training, test = _held_out(whole)
        test_users = f"held out of {test.name}"
    contents = {"data": _identity(training)}
    for_training: dict[str, Any] = {}
    if validation is not None:
        contents["val"] = _identity(validation)
        for_training["val"] = validation.scenario or validation
    if training.scenario is None:
        return Split(training, for_training | {"delay_rows": opener.reading.delay_rows}, contents, test, test_users)
    # As it was typed, so that a model's record has the command that makes it again.
    return Split(data, for_training | opener.settings, contents, test, test_users)


class _Opener:
    """Gives a file the options that describe files, and a scenario its settings."""

    def __init__(
        self, inputs: list[Any], keywords: Mapping[str, Any], options: CompareOptions, precoders: bool
    ) -> None:
        self.reading = gather(ReadOptions, keywords)
        self.settings = given(gather(ScenarioOptions, keywords))
        self.stream = Stream.of(options.seed, Purpose.TEST)
        self.users = TEST_USERS if options.samples is None else options.samples
        self.precoders = precoders
        if any(map(scenarios.is_scenario, inputs)):
            scenarios.check_options_apply(replace(self.reading, interval=None), *inputs)
        else:
            scenarios.split_options(inputs[0], keywords)  # refuses a scenario's settings
            scenarios.check_options_apply(self.reading, *inputs)

    def open(self, data: Any, like: Source | None = None) -> Source:
        """`data` as a source. A file that goes with the file `like` is read as that is."""
        reading = self.reading
        settings: dict[str, Any] = {}
        if scenarios.is_scenario(data):
            reading, settings = scenarios.split_options(data, self.settings, also=("delay_rows",))
        elif like is not None and like.scenario is None:
            return scenarios.open_companion(data, like, reading, self.stream, self.users)
        return scenarios.open_source(
            data, reading, self.stream, self.users, precoders=self.precoders, settings=settings
        )


def _held_out(whole: Source) -> tuple[Source, Source]:
    """The last users, since neighbours in a file are often alike."""
    if len(whole) < LEAST_USERS:
        raise AncinetError(f"{whole.name} has too few users to hold some out for testing: name a file with --test")
    training_users = len(whole) - max(int(len(whole) * HELD_OUT_SHARE), 1)
    return Part(whole, range(training_users)), Part(whole, range(training_users, len(whole)))


def _identity(source: Source) -> str:
    if source.scenario:
        return json.dumps(scenarios.described(source.scenario))
    return content_digest(source)


def _check_unseen(test: Source, others: dict[str, Source | None]) -> None:
    """Refuse test users that are in another file too."""
    files = {option: other for option, other in others.items() if other is not None and other.scenario is None}
    if test.scenario or not files:
        return
    unseen = set(_user_digests(test))
    for option, file in files.items():
        shared = unseen.intersection(_user_digests(file))
        if shared:
            raise AncinetError(
                f"{len(shared)} of the users of --test are in {option} too: a test needs users of its own"
            )


def _user_digests(source: Source) -> Iterator[bytes]:
    """Of each user that is not all zeros."""
    for chunk in source.chunks():
        for user in chunk.stored:
            if user.any():
                yield hashlib.sha256(user.tobytes()).digest()
