"""The interface that every codec shares."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ancinet.bitstream.reports import Reports, payload_bytes
from ancinet.codecs.link_rules import LinkRules
from ancinet.codecs.loops import State, in_chunks, in_turn
from ancinet.codecs.options import NoOptions
from ancinet.codecs.payloads import reports_of
from ancinet.codecs.site import Site
from ancinet.codecs.suitability import Suitability
from ancinet.core import placement
from ancinet.core.archive import digest, write_archive
from ancinet.core.arrays import Shape, Tensors
from ancinet.core.atomic import PathLike
from ancinet.core.errors import AncinetError
from ancinet.core.options import given, refuse_given, takes
from ancinet.csi.data import NOT_FOR_CSI, Csi, as_csi
from ancinet.csi.link import Link, Panel
from ancinet.csi.noise import with_known_noise
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources.files.reader import open_channels
from ancinet.sources.files.writer import arranged_like
from ancinet.sources.options import ReadOptions
from ancinet.sources.pairs import Pairs

WATCHED_USERS = 16  # of the first input on each link, which `encode` decodes again to see whether the model suits


@dataclass(frozen=True)
class Cost:
    """One half's trainable parameters, and its multiply-adds a sample where they do not depend on the sample."""

    parameters: int
    multiply_adds: int | None


class Codec(LinkRules, ABC):
    """Turns noisy reports into feedback, and feedback into clean reports.

    A codec without memory implements `encode_reports` and `decode_reports`; one with memory overrides `encode_step` and
    `decode_step`. All four get input that is already checked. `LinkRules` says which links and budgets it takes.
    """

    Options: ClassVar[type] = NoOptions  # a dataclass of its training options
    unused_pair_options: ClassVar[tuple[str, ...]] = ()  # those of `PairOptions` that would not change its fit
    ahead: int | None = None  # reports by which the handset predicts, before it codes
    predicts_for_itself = False  # whether it takes the estimates as they are, and applies `ahead` on its own
    survives_losses = True  # whether its decoder can go on after a report that never came
    uses_known_noise = False  # whether its encoder reads `Csi.noise_powers`
    trims_payloads = False  # whether, without a budget, it sends only what is worth sending
    codeword_size: int | None = None
    _device: Any = None  # where its networks run; None leaves the choice open

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.site = Site()
        self.record: dict[str, Any] = {}  # how it was trained; inference never reads this
        self.predecessors: list[Callable[[], Codec]] = []  # load the shipped models that once had its name
        self.watched_links: set[Link] = set()  # on which `encode` has seen whether the model suits the data

    @classmethod
    def fit(cls, pairs: Pairs, options: Any) -> Self:
        """A codec that is trained on `pairs`, with its own `Options`."""
        raise AncinetError(f"{cls.name} needs no training: use it as a model's name")

    def configure(self, **settings: Any) -> None:
        """Check and keep some of its `settings`."""
        vars(self).update(settings)
        if self.rank is not None or self.subbands is not None:
            self.task = "precoder"

    def on_array(self, panel: Panel) -> Self:
        """The codec for data on `panel` that does not name its array. It refuses a panel that it does not take."""
        self.accept(Link(panel, self.bare_link().band, holds_precoders=self.task == "precoder"), "--array")
        return self

    def to(self, device: Any) -> Self:
        """Choose where the codec runs. Only networks run on anything but the cpu."""
        if device is not None and str(device) != "cpu":
            raise AncinetError(f"only networks run on {device}, and {self.name} is not one: leave out --device")
        return self

    @takes(ReadOptions)
    def encode(
        self,
        noisy: Any,
        bits: int | None = None,
        *,
        noise_power: Any = None,
        cnr: Any = None,
        as_tensor: bool | None = None,
        **reading: Any,
    ) -> Reports:
        """Compress `noisy` to float codewords, or to at most `bits` bits a report.

        It is a `Csi`, complex [sample, delay, angle] ([sample, (layer,) subband, port] for precoders), or whatever
        array or file the options below describe.

        noise_power: Of one entry, in the data's own units, where it is known: one value, or one a user.
        cnr: The same as a ratio in dB.
        as_tensor: Whether float codewords come back as tensors. By default they do for a tensor on an accelerator.
        """
        predicts = self.ahead is not None or self.predicts_for_itself
        uses_noise = predicts or (self.uses_known_noise and self.task == "channel")
        if not uses_noise and (noise_power is not None or cnr is not None):
            raise AncinetError(f"a {self.name} encoder cannot use --noise-power or --cnr: leave them out")
        reports = self.encode_on_device(noisy) if bits is None and not reading and self.ahead is None else None
        if reports is None:
            csi = self.prepared(with_known_noise(self.read(noisy, **reading), noise_power, cnr))
            reports = self._encode_all(csi, bits)
            if csi.link not in self.watched_links:
                self._watch(csi[:WATCHED_USERS], reports[:WATCHED_USERS])
        elif reports.link not in self.watched_links:
            self._watch(self.take(noisy[:WATCHED_USERS]), reports[:WATCHED_USERS])
        if reports.bits is None:
            rows = placement.handed_back(reports.rows, noisy, as_tensor, self._device)
            if rows is not reports.rows:
                reports = replace(reports, rows=rows)
        return replace(reports, is_plain=False) if isinstance(noisy, Csi) else reports

    @takes(ReadOptions)
    def decode(
        self,
        feedback: Reports | Iterable[bytes] | bytes,
        bits: int | None = None,
        *,
        link: Link | None = None,
        like: Any = None,
        as_tensor: bool | None = None,
        **reading: Any,
    ) -> Any:
        """Recover the reports in the sender's units: as a `Csi` if one was encoded, and otherwise as a plain array.

        Bare payloads need the `bits` that they had and, unless they were of single samples of the model's shape, their
        `link`. With `like`, an array or file that the options below describe, the result is arranged as that is.

        as_tensor: Whether a tensor comes back. By default one does for codewords on an accelerator.
        """
        if reading and like is None:
            refuse_given(ReadOptions(**reading), "describes what `like` names, and there is none")
        feedback = reports_of(self, feedback, bits, link)
        decoder = self.decoder_for(feedback)
        result = decoder.decode_on_device(feedback) if like is None else None
        if result is None:
            csi = decoder.recover(feedback)
            if like is not None:
                options = ReadOptions(**reading)
                template = open_channels(like, options, precoders=csi.link.holds_precoders, is_template=True)
                result = arranged_like(csi, template)
            else:
                result = csi.array if feedback.is_plain else csi
        return placement.handed_back(result, feedback.rows, as_tensor, self._device)

    @takes(ReadOptions)
    def denoise(
        self, noisy: Any, *, noise_power: Any = None, cnr: Any = None, as_tensor: bool | None = None, **reading: Any
    ) -> Any:
        """Estimate the clean channels over the whole band, without compressing them. They come back as they came.

        noise_power: Of one entry, in the data's own units, where it is known: one value, or one a user.
        cnr: The same as a ratio in dB.
        as_tensor: Whether a tensor comes back. By default one does for a tensor on an accelerator.
        """
        if not self.can_denoise:
            raise AncinetError(f"this {self.name} model has no denoiser: use encode and decode")
        result = None if reading else self.denoise_on_device(noisy, noise_power, cnr)
        if result is None:
            result = self._denoise_on_host(noisy, noise_power, cnr, reading)
        return placement.handed_back(result, noisy, as_tensor, self._device)

    def _denoise_on_host(self, noisy: Any, noise_power: Any, cnr: Any, reading: dict[str, Any]) -> Any:
        csi = with_known_noise(self.take(noisy, **reading), noise_power, cnr)
        denoised = in_chunks(self.denoise_reports, csi, csi.link)
        _check_finite(denoised.stored)
        if isinstance(noisy, Csi):
            return denoised
        if reading.get("axes"):
            return arranged_like(denoised, open_channels(noisy, ReadOptions(**reading), is_template=True))
        return denoised.plain

    def suitability(self, noisy: Any, bits: int | None = None) -> Suitability | None:
        """How far this model's reconstruction of `noisy` is from it, and from training. None if it is all zeros."""
        csi = self.take(noisy)
        return self._suitability(csi, self._encode_all(csi, bits))

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write a model file."""
        settings, tensors = self.state()
        content = {"codec": self.name, "shape": self.shape, "settings": settings, "site": self.site.as_dict()}
        write_archive(path, "model", content | {"record": self.record}, tensors, force)

    def take(self, data: Any, **reading: Any) -> Csi:
        """`data` as what this codec codes: for a precoder codec, the precoders of channels."""
        return self.prepared(self.read(data, **reading))

    def read(self, data: Any, **reading: Any) -> Csi:
        """`data` as it is."""
        wants_precoders = self.task == "precoder"
        is_file = isinstance(data, str) or hasattr(data, "__fspath__")
        if reading or is_file:
            options = ReadOptions(**reading)
            self.check_rows(options.delay_rows)
            if isinstance(data, Csi):
                refuse_given(options, NOT_FOR_CSI)
            if given(options) or is_file:
                return open_channels(data, options, precoders=wants_precoders).read_all()
        return as_csi(data, wants_precoders)

    def prepared(self, csi: Csi) -> Csi:
        """`take`, for data that has been read."""
        csi = self._predicted(csi)
        link = self.coded_link(csi.link)
        if self.predicts_for_itself:
            return csi
        task = self.task_on(csi.link)
        if isinstance(task, PrecoderTask) and task.link(csi.link) != csi.link:
            csi = in_chunks(task.target, csi, csi.link)
        if link == csi.link:
            return csi
        accepted = csi.holding(csi.stored, link)
        accepted.noise_powers = csi.noise_powers
        return accepted

    def _predicted(self, csi: Csi) -> Csi:
        if self.ahead is None or self.predicts_for_itself:
            return csi
        from ancinet.prediction.predictor import Predictor  # loads Numba

        return Predictor().along(csi, self.ahead)

    def without_prediction(self) -> Self:
        """A copy that codes its input as it is, for reports that are predicted already."""
        codec = copy.copy(self)
        codec.ahead = None
        return codec

    def empty_reports(self, link: Link, bits: int | None) -> Reports:
        """The form of what a budget of `bits` gives on `link`, with no users."""
        length = self.payload_bits(bits, link)
        if length is None:
            side_floats = self.side_floats(link)
            rows = np.empty((0, 1, side_floats + link.receivers * ((self.codeword_size or 0) + 1)), np.float32)
            return Reports(rows, self.decoder_digest, None, link, side_floats=side_floats)
        rows = np.empty((0, 1, payload_bytes(length)), np.uint8)
        return Reports(rows, self.decoder_digest, length, link, trimmed=self.trims_payloads and bits is None)

    def side_floats(self, link: Link) -> int:
        """How many numbers come before a report's float codewords."""
        return 0

    def decoder_for(self, reports: Reports) -> "Codec":
        """This codec, unless `reports` are for a shipped model that it has replaced, or begin with a choice of rank."""
        if reports.ranks:
            from ancinet.codecs.rank_choice import RankChooser  # which is itself a codec

            return RankChooser(self.decoder_for(replace(reports, ranks=())))
        if self.predecessors and reports.decoder != self.decoder_digest:
            return next(
                (codec for load in self.predecessors if (codec := load()).decoder_digest == reports.decoder), self
            )
        return self

    def checked(self, reports: Reports) -> Reports:
        """`reports` with their link, once they are known to be for this decoder."""
        if placement.is_tensor(reports.rows):
            reports = replace(reports, rows=placement.on_host(reports.rows))
        if reports.decoder != self.decoder_digest:
            raise AncinetError(
                f"this feedback was made for another model: it names decoder {reports.decoder[:12]}, "
                f"and this one is {self.decoder_digest[:12]}"
            )
        link = self.feedback_link(reports.link) if reports.link else self.bare_link()
        form = self.empty_reports(link, reports.bits)
        ours = form.bits, form.rows.shape[2], form.rows.dtype
        theirs = reports.bits, reports.rows.shape[2], reports.rows.dtype
        if ours != theirs:
            raise AncinetError(f"this model's feedback has rows of {form.rows.shape[2]}, not {reports.rows.shape[2]}")
        if reports.bits is None and not np.isfinite(reports.rows).all():
            raise AncinetError("the feedback holds a NaN or an infinite value")
        return reports if link is reports.link else replace(reports, link=link)

    def recover(self, reports: Reports) -> Csi:
        """`decode`, always as a `Csi`."""
        reports = self.checked(reports)
        assert reports.link is not None
        csi = in_chunks(lambda some: in_turn(self.decode_step, some), reports, reports.link)
        _check_finite(csi.stored)
        return csi

    def encode_step(self, csi: Csi, bits: int | None, state: State = None) -> tuple[Reports, State]:
        """Code every user's report at one time, and hand back the handsets' state for the next."""
        form = self.empty_reports(csi.link, bits)
        return replace(form, rows=self.encode_reports(csi, form.bits)[:, None]), state

    def decode_step(self, reports: Reports, state: State = None) -> tuple[Csi, State]:
        """Recover every user's report at one time, and hand back the base station's state for the next."""
        return self.decode_reports(reports.rows[:, 0], reports.bits, reports.link or self.bare_link()), state

    def encode_reports(self, csi: Csi, bits: int | None) -> np.ndarray:
        """The rows [user, width] of reports at one time."""
        raise NotImplementedError

    def decode_reports(self, rows: np.ndarray, bits: int | None, link: Link) -> Csi:
        """Undo `encode_reports`."""
        raise NotImplementedError

    def denoise_reports(self, noisy: Csi) -> Csi:
        raise NotImplementedError

    def encode_on_device(self, noisy: Any) -> Reports | None:
        """Float codewords, made where a tensor lies. None leaves the input to the host, which also names its faults."""
        return None

    def decode_on_device(self, reports: Reports) -> Any:
        """As `encode_on_device`, for `decode`."""
        return None

    def denoise_on_device(self, noisy: Any, noise_power: Any, cnr: Any) -> Any:
        """As `encode_on_device`, for `denoise`."""
        return None

    @property
    def can_denoise(self) -> bool:
        return False

    def size_advice(self, inputs: Csi, recovered: Csi) -> str | None:
        """What to train instead, if the model's size is what limits this reconstruction."""
        return None

    @cached_property
    def decoder_digest(self) -> str:
        """Identifies all that decoding depends on, and nothing else."""
        tensors = {name: t for name, t in self.state()[1].items() if not name.startswith(("encoder.", "denoiser."))}
        settings = [self.shape, self.decoder_settings()]
        return digest([*settings, "aligned"] if self.site.aligns else settings, tensors)

    def mean_codeword_size(self, steps: int) -> int | None:
        """The floats of one antenna in a report, over a user's first `steps` reports."""
        return self.codeword_size

    def decoder_settings(self) -> Any:
        return [self.name, self.state()[0]]

    @abstractmethod
    def costs(self) -> tuple[Cost, Cost]:
        """For the handset, then for the base station."""

    @abstractmethod
    def state(self) -> tuple[dict[str, Any], Tensors]:
        """Settings for JSON, and arrays. Names of arrays that only the handset needs start with `encoder.`."""

    @classmethod
    @abstractmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        """Undo `state`."""

    def _encode_all(self, csi: Csi, bits: int | None) -> Reports:
        def step(now: Csi, state: State) -> tuple[Reports, State]:
            return self.encode_step(now, bits, state)

        reports = in_chunks(lambda some: in_turn(step, some), csi, csi.link)
        if reports.bits is None:
            _check_finite(reports.rows)
        return reports

    def _watch(self, csi: Csi, reports: Reports) -> None:
        if self.site.errors_db or self.shape != csi.link.shape:
            found = self._suitability(csi, reports)
            if found:
                found.warn(self.name)
        self.watched_links.add(csi.link)

    def _suitability(self, csi: Csi, reports: Reports) -> Suitability | None:
        if not csi.energies().any():
            return None
        recovered = self.recover(reports)
        expected = self.site.expected_db(reports.bits and reports.bits / csi.link.receivers)
        found = Suitability.measure(self.task_on(csi.link), csi, recovered, expected)
        return replace(found, advice=self.size_advice(csi, recovered))


def _check_finite(result: np.ndarray) -> None:
    """Finite weights and finite feedback can still be so large that they overflow."""
    if not np.isfinite(result).all():
        raise AncinetError("the result overflows: the model or its input holds impossibly large numbers")
