"""Take the users of one source through every model, a chunk at a time."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from ancinet.codecs.base import Codec
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.core.threads import spans
from ancinet.csi.data import Csi
from ancinet.csi.noise import corrupt
from ancinet.evaluation.estimates import estimates_ahead
from ancinet.evaluation.scores import Score
from ancinet.evaluation.tally import Row, Tally
from ancinet.evaluation.timing import Timing
from ancinet.sources.base import Source
from ancinet.sources.files.csinet import FullBand
from ancinet.sources.fingerprints import fingerprints

log = logging.getLogger("ancinet")


@dataclass
class Trial:
    """All that is the same for every source of one evaluation."""

    codecs: Mapping[str, Codec]
    users: int  # the first so many are scored
    group: int  # users who are served together
    cnrs: tuple[float, ...]
    noise: str
    seed: int
    timing: Timing
    scores_perfect: bool
    measured: Source | None  # estimates in place of added noise
    outside: Source | None  # another tool's output
    full_band: FullBand | None
    warned: set[str] = field(default_factory=set)

    def run(self, source: Source, tallies: list[Tally], on_progress: Callable[[int], None]) -> list[Score]:
        """Fill `tallies` from `source`, and sum them up. `on_progress` is told of each number of users done."""
        blocked = 0
        # Whole groups, so that the users who share a beam do not depend on the chunks.
        for span in spans(self.users, max(1, source.chunk_users // self.group) * self.group):
            whole = source.read(span.start, span.stop)
            is_live = whole.energies().sum(axis=1) > 0
            blocked += int((~is_live).sum())
            if is_live.any():
                self._add_chunk(tallies, whole, span, slice(None) if is_live.all() else is_live)
            on_progress(span.stop - span.start)
        if blocked == self.users:
            raise AncinetError("there is nothing to score: every clean sample is all zeros")
        if blocked:
            log.warning(f"{blocked} all-zero samples are left out of the scores")
        scored = self.users - blocked
        sizes = source.link.receivers, source.steps
        return [each for tally in tallies for each in tally.scores(*sizes, self.noise, scored, blocked)]

    def _add_chunk(self, tallies: list[Tally], whole: Csi, span: slice, live: slice | np.ndarray) -> None:
        clean = whole[live]
        self._warn_of_training_data(clean)
        full_band = self.full_band.read(span.start, span.stop)[live] if self.full_band else None
        judged = [(tally, tally.judge(clean, full_band)) for tally in tallies]
        lost = self.timing.lost(self.seed, range(span.start, span.stop), whole.steps)[live]
        for cnr_db, noisy in self._noisy(whole, span):
            for estimates in estimates_ahead(noisy[live], cnr_db, self.timing.aheads):
                for tally, judge in judged:
                    tally.add_models(judge, estimates, lost)
        for tally, judge in judged:
            for ahead in self.timing.aheads:
                if self.outside:
                    recovered = self.outside.read(span.start, span.stop)[live]
                    tally.add(Row(self.outside.name, ahead=ahead), judge.verdicts(recovered, ahead))
                if self.scores_perfect:
                    tally.add_perfect(judge, ahead)

    def _noisy(self, clean: Csi, span: slice) -> Iterator[tuple[float | None, Csi]]:
        """The handsets' estimates at each CNR."""
        if self.measured:
            yield None, self.measured.read(span.start, span.stop)
        elif self.codecs:
            stream = Stream.of(self.seed, Purpose.TEST, Purpose.NOISE)
            for cnr_db in self.cnrs:
                yield cnr_db, corrupt(clean, cnr_db, self.noise, stream, span.start)

    def _warn_of_training_data(self, clean: Csi) -> None:
        known = {label: codec.record.get("fingerprints", []) for label, codec in self.codecs.items()}
        known = {label: prints for label, prints in known.items() if prints and label not in self.warned}
        here = fingerprints(clean) if known else ()
        for label, prints in known.items():
            if np.isin(here, prints).any():
                log.warning(f"{label} was trained on some of this data, which flatters its scores")
                self.warned.add(label)
