"""Gather each model's measures chunk by chunk, and sum them up as scores."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ancinet.codecs.base import Codec
from ancinet.codecs.rank_choice import RankChooser
from ancinet.csi.data import Csi
from ancinet.csi.tasks import Measures, Scorer, Task, per_user
from ancinet.csi.throughput import Downlink
from ancinet.evaluation.scores import NOISY_INPUT, PERFECT, Score, paired_gain, summarise

PERFECT_MEASURES = "rate", "sum_rate", "rank", "throughput", "sum_throughput"  # the others are trivially perfect

Judge = Callable[[Csi], dict[float | None, Measures]]  # gives the measures of what was recovered, by SNR


class Row(NamedTuple):
    label: str
    cnr_db: float | None = None
    bits: int | None = None  # written, where that is the same for every report
    snr_db: float | None = None


@dataclass(frozen=True)
class Service:
    """How the downlink is used: at each of `snrs_db`, to one user and to `users` together."""

    snrs_db: tuple[float, ...]
    users: int
    baseline: str | None = None  # the label of the model that gains are measured over


@dataclass
class Tally:
    """The measures of `codecs` on one task. With a `service`, they include throughput."""

    task: Task
    codecs: dict[str, Codec]
    budgets: list[int | None]
    denoisers: bool = False
    service: Service | None = None
    snr_db: float | None = None  # that the rank is chosen for, if it is
    measures: dict[Row, list[Measures]] = field(default_factory=lambda: defaultdict(list))
    written: dict[str, dict[int | None, int | None]] = field(default_factory=lambda: defaultdict(dict))  # by budget

    def judge(self, clean: Csi, score: Scorer) -> Judge:
        """`score`, with the throughput on `clean` where that is wanted."""
        service = self.service
        if service is None:
            return lambda recovered: {self.snr_db: score(recovered)}
        downlink = Downlink(clean, self.task.target(clean[:1]).link.band.subcarriers)

        def with_throughput(recovered: Csi) -> dict[float | None, Measures]:
            precoders = self.task.target(recovered)
            measures = score(precoders)
            return {
                snr_db: {
                    **measures,
                    "throughput": per_user(downlink.single_user(precoders, snr_db), clean),
                    "sum_throughput": downlink.multi_user(precoders, snr_db, service.users),
                }
                for snr_db in service.snrs_db
            }

        return with_throughput

    def add(self, row: Row, by_snr: dict[float | None, Measures]) -> None:
        for snr_db, measures in by_snr.items():
            compact = {name: values.astype(np.float32) for name, values in measures.items()}
            self.measures[row._replace(snr_db=snr_db)].append(compact)

    def add_perfect(self, judge: Judge, clean: Csi) -> None:
        for snr_db, measures in judge(clean).items():
            self.add(Row(PERFECT), {snr_db: {name: measures[name] for name in PERFECT_MEASURES if name in measures}})

    def add_models(self, judge: Judge, cnr_db: float | None, noisy: Csi) -> None:
        target = self.task.target(noisy)
        if cnr_db != np.inf:
            self.add(Row(NOISY_INPUT, cnr_db), judge(target))
        for label, codec in self.codecs.items():
            if self.denoisers and codec.can_denoise:
                self.add(Row(f"{label} (denoiser)", cnr_db), judge(codec.denoise(noisy)))
            takes_target = codec.task == "precoder" and not isinstance(codec, RankChooser)
            # Two budgets may give a codebook the same payload, which is then one row.
            by_row = {}
            for budget in self.budgets:
                reports = codec.encode(target if takes_target else noisy, budget)
                by_snr = judge(codec.decode(reports))
                if reports.trimmed:
                    by_snr = {snr: measures | {"bits": reports.bits_written} for snr, measures in by_snr.items()}
                self.written[label][budget] = None if reports.trimmed else reports.bits
                by_row[Row(label, cnr_db, self.written[label][budget])] = by_snr
            for row, by_snr in by_row.items():
                self.add(row, by_snr)

    def scores(self, receivers: int, noise: str, users: int, blocked: int) -> Iterator[Score]:
        costs = {label: codec.costs() for label, codec in self.codecs.items()}
        for row in self.measures:
            fields = self._summary(row)
            if row.label in costs:
                size = self.codecs[row.label].codeword_size
                fields["codeword_size"] = None if fields["bits"] or not size else size * receivers
                for half, cost in zip(("handset", "base_station"), costs[row.label], strict=True):
                    fields |= {f"{half}_parameters": cost.parameters, f"{half}_multiply_adds": cost.multiply_adds}
            if self.service and "sum_throughput" in fields:
                fields |= {"users": self.service.users, **self._gain(row, self.service.baseline)}
            kind = None if row.cnr_db in (None, np.inf) else noise
            yield Score(row.label, row.cnr_db, kind, users, blocked, snr_db=row.snr_db, **fields)

    def _joined(self, row: Row) -> Measures:
        chunks = self.measures[row]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _summary(self, row: Row) -> dict[str, Any]:
        fields = summarise(self._joined(row))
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
