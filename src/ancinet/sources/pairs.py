"""Noisy and clean reports to learn from, and others, of users that training never sees, to validate on."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ancinet.core.arrays import Shape, describe_shape
from ancinet.core.errors import AncinetError, choose
from ancinet.core.options import flag, refuse_together
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.csi.cnr import Cnrs
from ancinet.csi.data import Csi
from ancinet.csi.noise import NOISE_KINDS, corrupt
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources.base import Source
from ancinet.sources.options import PairOptions, ReadOptions
from ancinet.sources.scenarios import (
    check_count,
    check_options_apply,
    is_scenario,
    open_companion,
    open_source,
    scenario,
)

DEFAULT_CNRS = "-5:30"
SCENARIO_EPOCH = 100_000  # the paper's training set
SLOW_SCENARIO_USERS = 4000  # drawn once and kept
HELD_OUT_SHARE = 0.1
VALIDATION_USERS = 1000


@dataclass(frozen=True)
class Examples:
    """Inputs, and what each should come back as if that is known."""

    noisy: Csi
    clean: Csi | None

    @property
    def best(self) -> Csi:
        """The clean reports, or the noisy ones where there are no others."""
        return self.noisy if self.clean is None else self.clean


class Pairs:
    """What a codec is fitted to. The first `users` users of `source` are for training.

    `shape` is that of a model which training starts from, and `precoders` says that they are what will be coded.
    With a `task`, the examples are its precoders. `settings` are those of a scenario.
    """

    def __init__(
        self,
        data: Any,
        options: PairOptions | None = None,
        reading: ReadOptions | None = None,
        *,
        shape: Shape | None = None,
        precoders: bool = False,
        task: PrecoderTask | None = None,
        settings: dict[str, Any] | None = None,
        most_held_out: int = VALIDATION_USERS,
    ) -> None:
        self.options = options = options or PairOptions()
        self.reading = reading = reading or ReadOptions()
        refuse_together(options, ("noisy", "noisy_only"), ("noisy", "cnr"), ("noisy_only", "cnr"))
        refuse_together(options, ("noisy", "noise"), ("noisy_only", "noise"))
        check_options_apply(reading, data, options.val, options.noisy)
        choose(NOISE_KINDS, options.noise, "kind of noise")
        self.cnrs = Cnrs.parse(DEFAULT_CNRS if options.cnr is None else options.cnr)
        self.stream = Stream.of(options.seed, Purpose.TRAIN)
        self.validation_noise = Stream.of(options.seed, Purpose.VALIDATE, Purpose.NOISE)
        self.task = task
        self.settings = settings or {}
        self.source = open_source(
            data, reading, self.stream, SCENARIO_EPOCH, shape=shape, precoders=precoders, settings=settings
        )
        self.link = self.source.link
        if task:
            task.link(self.link)  # refuses a rank that the data cannot give
        if self.link.holds_precoders and not precoders:
            raise AncinetError(f"{self.source.name} holds precoders, and this codec takes channels")
        self.scenario = self.source.scenario
        if self.scenario and (options.noisy_only or options.noisy is not None):
            raise AncinetError(f"--noisy and --noisy-only take files, and {self.source.name} gives clean channels")
        self.measured = None if options.noisy is None else self._measured(options.noisy)
        self.validation_source, self.validation_users = self._held_out(most_held_out)
        self._is_slow = getattr(self.scenario, "is_slow", False)
        self.users = self._training_users()
        is_fixed = options.samples is not None or options.fixed_noise or self._is_slow
        self.is_endless = is_scenario(data) and not is_fixed

    def _companion(self, data: Any, users: int) -> Source:
        stream = Stream.of(self.options.seed, Purpose.VALIDATE)
        if is_scenario(data) and self.settings:
            data = scenario(data, **self.settings)
        other = open_companion(data, self.source, self.reading, stream, users)
        if other.link.shape != self.link.shape:
            theirs = describe_shape(other.link.shape)
            ours = describe_shape(self.link.shape)
            raise AncinetError(f"{other.name} has samples of {theirs}, but the training data has {ours}")
        return other

    def _measured(self, data: Any) -> Source:
        other = self._companion(data, len(self.source))
        other.check_pairs_with(self.source)
        return other

    def _held_out(self, most: int) -> tuple[Source, range]:
        validation = self.scenario if self.options.val is None else self.options.val
        if validation is not None:
            if self.measured is not None:
                raise AncinetError("--val holds no measured estimates: with --noisy, leave it out to hold out a part")
            source = self._companion(validation, most)
            return source, range(len(source))
        users = len(self.source)
        if users < 2:
            raise AncinetError(f"{self.source.name} has one user: training needs more, or --val")
        held_out = min(max(int(users * HELD_OUT_SHARE), 1), most)
        return self.source, range(users - held_out, users)

    def _training_users(self) -> int:
        wanted = None if self.options.samples is None else check_count(self.options.samples)
        if self.scenario:
            return wanted or (SLOW_SCENARIO_USERS if self._is_slow else SCENARIO_EPOCH)
        available = self.validation_users.start if self.validation_source is self.source else len(self.source)
        return min(available, wanted or available)

    def refuse_noise_on_precoders(self, options: Collection[str]) -> None:
        """`options` are the names of those that the user gave."""
        for name in "cnr", "noise":
            if name in options and self.link.holds_precoders:
                raise AncinetError(f"{flag(name)} is for channels, and {self.source.name} holds precoders")

    @property
    def samples_a_user(self) -> int:
        """Each antenna at each time is a sample."""
        return self.source.samples_a_user

    @cached_property
    def rng(self) -> np.random.Generator:
        """For what a fit draws at random."""
        return Stream.of(self.options.seed, Purpose.FIT).generator()

    def training(self, users: int) -> Examples:
        """Up to `users` different training users, without blocked ones."""
        return self._for_task(self.training_as_read(users))

    def training_as_read(self, users: int) -> Examples:
        """`training`, before any precoders are made."""
        if self.scenario:
            chosen = np.arange(users if self.is_endless else min(users, self.users))
        else:
            chosen = np.sort(self.stream.child(Purpose.SHUFFLE).generator().permutation(self.users)[:users])
        return self._examples(self.source, chosen, self.stream.child(Purpose.NOISE), "training")

    def training_chunks(self, users: int) -> Iterator[Examples]:
        """The first `users` training users as they are read, a few megabytes at a time."""
        noise = self.stream.child(Purpose.NOISE)
        for span in spans(users, self.source.chunk_users):
            yield self._paired(self.source, np.arange(span.start, span.stop), noise, span.start)

    def validation(self, users: int) -> Examples:
        """Up to `users` users that training never sees, without blocked ones."""
        return self._for_task(self.validation_as_read(users))

    def validation_as_read(self, users: int) -> Examples:
        """`validation`, before any precoders are made."""
        chosen = np.array(self.validation_users[:users])
        return self._examples(self.validation_source, chosen, self.validation_noise, "validation")

    def _for_task(self, examples: Examples) -> Examples:
        if self.task is None:
            return examples
        precoders = self.task.target(examples.best)
        return Examples(precoders, precoders)

    def _paired(self, source: Source, users: np.ndarray, noise: Stream, start: int = 0) -> Examples:
        """The `users`, with the noise that the stream holds from position `start` on."""
        reports = source.take(users)
        if self.options.noisy_only:
            return Examples(reports, None)
        if self.measured:
            return Examples(self.measured.take(users), reports)
        if reports.link.holds_precoders:
            return Examples(reports, reports)
        cnrs = self.cnrs.of_samples(noise, start, len(reports))
        return Examples(corrupt(reports, cnrs, self.options.noise, noise, start), reports)

    def _examples(self, source: Source, users: np.ndarray, noise: Stream, purpose: str) -> Examples:
        examples = self._paired(source, users, noise)
        is_live = examples.noisy.energies().any(axis=1) & examples.best.energies().any(axis=1)
        if not is_live.any():
            raise AncinetError(f"every {purpose} sample is all zeros")
        if is_live.all():
            return examples
        return replace(examples, noisy=examples.noisy[is_live], clean=examples.clean and examples.clean[is_live])
