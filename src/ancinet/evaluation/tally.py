"""Gather each model's measures chunk by chunk, and sum them up as scores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ancinet.bitstream.reports import Reports
from ancinet.codecs.base import Codec
from ancinet.codecs.rank_choice import RankChooser
from ancinet.core.errors import AncinetError
from ancinet.csi.data import Csi
from ancinet.csi.tasks import ChannelTask, Measures, Task
from ancinet.evaluation.estimates import Estimates
from ancinet.evaluation.judge import Judge, Service, Verdict
from ancinet.evaluation.models import looking_ahead
from ancinet.evaluation.scores import (
    BY_TIME,
    HELD,
    NOISY_INPUT,
    PERFECT,
    PREDICTION,
    Score,
    paired_gain,
    summarise,
    summarise_by_time,
)
from ancinet.evaluation.timing import Timing, lag

PERFECT_MEASURES = "rate", "sum_rate", "rank", "throughput", "sum_throughput"  # the others are trivially perfect


class Row(NamedTuple):
    label: str
    cnr_db: float | None = None
    ahead: int | None = None
    bits: int | None = None  # written, where that is the same for every report
    snr_db: float | None = None
    age: int | None = None


def row_bits(reports: Reports) -> int | None:
    """What a row says that each report costs. It is None for floats, and where lengths vary."""
    return None if reports.trimmed else reports.bits


def ratio_of(codec: Codec, size: int | None) -> float | None:
    """A codeword of `size` numbers over those of one of the codec's samples. It is None without a codeword."""
    return size / (2 * math.prod(codec.shape)) if size else None


@dataclass
class Tally:
    """The measures of `codecs` on one task. With a `service`, they include throughput."""

    task: Task
    codecs: dict[str, Codec]
    budgets: list[int | None]
    timing: Timing
    denoisers: bool = False
    service: Service | None = None
    snr_db: float | None = None  # that the rank is chosen for, if it is
    measures: dict[Row, list[Measures]] = field(default_factory=lambda: defaultdict(list))
    written: dict[str, dict[int | None, int | None]] = field(default_factory=lambda: defaultdict(dict))  # by budget

    def judge(self, clean: Csi, full_band: np.ndarray | None) -> Judge:
        return Judge(self.task, clean, self.timing, self.service, self.snr_db, full_band)

    def add(self, row: Row, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            compact = {name: values.astype(np.float32) for name, values in verdict.measures.items()}
            self.measures[row._replace(snr_db=verdict.snr_db, age=verdict.age)].append(compact)

    def add_perfect(self, judge: Judge, ahead: int | None) -> None:
        for verdict in judge.perfect(ahead):
            measures = {name: values for name, values in verdict.measures.items() if name in PERFECT_MEASURES}
            self.add(Row(PERFECT, ahead=ahead), [verdict._replace(measures=measures)])

    def add_models(self, judge: Judge, estimates: Estimates, lost: np.ndarray) -> None:
        """The rows of every model and budget, and those of their input. `lost` is [user, time]."""
        target = self.task.target(estimates.to_send)
        if estimates.ahead is None:
            self._add_input(judge, self._input_label, target, estimates)
        else:
            self._add_input(judge, self._input_label, estimates.noisy, estimates)
            self._add_input(judge, PREDICTION, target, estimates)
        for label, codec in self.codecs.items():
            row = Row(label, estimates.cnr_db, estimates.ahead)
            if self.denoisers and codec.can_denoise:
                denoised = codec.denoise(estimates.to_send)
                self.add(row._replace(label=f"{label} (denoiser)"), judge.verdicts(denoised, row.ahead))
            if codec.predicts_for_itself:
                self._add_budgets(judge, row, looking_ahead(codec, row.ahead), estimates.noisy, lost)
            elif codec.task == "precoder" and not isinstance(codec, RankChooser):
                self._add_budgets(judge, row, codec, target, lost)
            else:
                self._add_budgets(judge, row, codec, estimates.to_send, lost)

    @property
    def _input_label(self) -> str:
        return HELD if self.timing.longest_lag else NOISY_INPUT

    def _add_input(self, judge: Judge, label: str, csi: Csi, estimates: Estimates) -> None:
        """What the handset itself knows. A clean channel that is used at once says nothing, so it has no row."""
        is_clean = estimates.cnr_db == np.inf
        ages = [age for age in self.timing.ages if not is_clean or lag(estimates.ahead, age)]
        if ages:
            verdicts = (verdict for verdict in judge.verdicts(csi, estimates.ahead) if verdict.age in ages)
            self.add(Row(label, estimates.cnr_db, estimates.ahead), verdicts)

    def _add_budgets(self, judge: Judge, row: Row, codec: Codec, csi: Csi, lost: np.ndarray) -> None:
        # Two budgets may give a codebook the same payload, which is then one row.
        by_row = {}
        for budget in self.budgets:
            reports, recovered = self._sent(codec, csi, budget, lost)
            lengths = {"bits": reports.bits_written} if reports.trimmed else {}
            self.written[row.label][budget] = row_bits(reports)
            by_row[row._replace(bits=row_bits(reports))] = [
                verdict._replace(measures=verdict.measures | lengths)
                for verdict in judge.verdicts(recovered, row.ahead)
            ]
        for each, verdicts in by_row.items():
            self.add(each, verdicts)

    def _sent(self, codec: Codec, csi: Csi, budget: int | None, lost: np.ndarray) -> tuple[Reports, Csi]:
        """Reports that tell the length of those sent, and what the base station makes of the ones that arrive."""
        if not self.timing.loss:
            reports = codec.encode(csi, budget)
            return reports, codec.decode(reports)
        from ancinet.codecs.ends import transmit  # loads Numba

        reports = codec.empty_reports(codec.coded_link(csi.link), budget)
        if reports.trimmed:
            reports = codec.encode(csi, budget)
        return reports, transmit(codec, csi, budget, lost, self.timing.told)

    def scores(self, receivers: int, steps: int, noise: str, users: int, blocked: int) -> Iterator[Score]:
        costs = {label: codec.costs() for label, codec in self.codecs.items()}
        for row in self.measures:
            fields = self._summary(row)
            if row.label in costs:
                size = self.codecs[row.label].mean_codeword_size(steps)
                fields["ratio"] = ratio_of(self.codecs[row.label], size)
                fields["codeword_size"] = None if fields["bits"] or not size else size * receivers
                for half, cost in zip(("handset", "base_station"), costs[row.label], strict=True):
                    fields |= {f"{half}_parameters": cost.parameters, f"{half}_multiply_adds": cost.multiply_adds}
            if row.label in self.codecs and self.timing.loss is not None:
                fields |= {"loss": self.timing.loss, "told": self.timing.told}
            fields |= {"ahead": row.ahead, "age": row.age, "warm_up": self.timing.warm_up or None}
            if self.service and "sum_throughput" in fields:
                fields |= {"users": self.service.users, **self._gain(row, self.service.baseline)}
            kind = None if row.cnr_db in (None, np.inf) else noise
            yield Score(row.label, row.cnr_db, kind, users, blocked, snr_db=row.snr_db, **fields)

    def _joined(self, row: Row) -> Measures:
        chunks = self.measures[row]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _summary(self, row: Row) -> dict[str, Any]:
        measures = self._joined(row)
        by_time = measures.pop(BY_TIME, None)
        fields = summarise(measures)
        if by_time is not None:
            if np.isnan(by_time[:, self.timing.warm_up :]).all():
                raise AncinetError("there is nothing to score: every clean report at the times scored is all zeros")
            fields |= summarise_by_time(by_time, in_decibels=isinstance(self.task, ChannelTask))
        return fields | {"bits": round(fields["bits"]) if "bits" in fields else row.bits}

    def _gain(self, row: Row, baseline: str | None) -> dict[str, Any]:
        """Over the baseline at the same budget. Of several that gave this row, the least is nearest to its bits."""
        if baseline is None or row.label == baseline or row.label not in self.codecs:
            return {}
        budgets = [budget for budget, bits in self.written[row.label].items() if bits == row.bits]
        budget = min(budgets, key=lambda bits: bits or np.inf)
        theirs = row._replace(label=baseline, bits=self.written[baseline][budget])
        gain = paired_gain(self._joined(row)["sum_throughput"], self._joined(theirs)["sum_throughput"])
        return {"baseline": baseline, "baseline_bits": self._summary(theirs)["bits"], **gain}
