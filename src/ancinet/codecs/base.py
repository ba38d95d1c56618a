"""The interface that every codec shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np

from ancinet.bitstream.reports import MAX_BITS, Reports, payload_bytes
from ancinet.codecs.options import NoOptions
from ancinet.codecs.payloads import reports_of
from ancinet.codecs.site import Site, Suitability
from ancinet.core import placement
from ancinet.core.archive import digest, write_archive
from ancinet.core.arrays import Shape, Tensors, chunk_rows, collect, describe_shape
from ancinet.core.atomic import PathLike
from ancinet.core.errors import AncinetError, whole_number
from ancinet.core.options import flag, given, takes
from ancinet.core.threads import spans
from ancinet.csi.data import Csi, as_csi
from ancinet.csi.link import Link, Panel
from ancinet.csi.noise import with_known_noise
from ancinet.csi.precoders import SUBBANDS
from ancinet.csi.tasks import ChannelTask, PrecoderTask, Task
from ancinet.sources.files.reader import open_channels
from ancinet.sources.files.writer import arranged_like
from ancinet.sources.options import ReadOptions
from ancinet.sources.pairs import Pairs

WATCHED_USERS = 16  # of the first input on each link, which `encode` decodes again to see whether the model suits

State = Any  # what one end carries from a user's report to the next. It is None at first


@dataclass(frozen=True)
class Cost:
    """One half's trainable parameters, and its multiply-adds a sample where they do not depend on the sample."""

    parameters: int
    multiply_adds: int | None


class Codec(ABC):
    """Turns noisy reports into feedback, and feedback into clean reports.

    A codec without memory implements `encode_reports` and `decode_reports`; one with memory overrides `encode_step` and
    `decode_step`. All four get input that is already checked.
    """

    name: str
    task = "channel"  # or "precoder": it sets what is recovered, and how that is scored
    Options: ClassVar[type] = NoOptions  # a dataclass of its training options
    unused_pair_options: ClassVar[tuple[str, ...]] = ()  # those of `PairOptions` that would not change its fit
    settings: tuple[str, ...] = ()  # those of `Settings` that `configure` takes; "rank" says that it codes precoders
    rank: int | None = None  # of the precoders that it makes of channels, or keeps of precoders
    subbands: int | None = None
    ahead: int | None = None  # reports by which the handset predicts, before it codes
    predicts_for_itself = False  # whether it takes the estimates as they are, and applies `ahead` on its own
    survives_losses = True  # whether its decoder can go on after a report that never came
    uses_known_noise = False  # whether its encoder reads `Csi.noise_powers`
    min_bits = 32
    default_bits: int | None = None  # None sends float codewords
    trims_payloads = False  # whether, without a budget, it sends only what is worth sending
    codeword_size: int | None = None
    _device: Any = None  # where its networks run; None leaves the choice open

    def __init__(self, shape: Shape) -> None:
        self.shape = shape  # of the samples that it was made for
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

    @property
    def codes_precoders(self) -> bool:
        """Whether it can. One whose task is the channel may serve both tasks."""
        return self.task == "precoder" or "rank" in self.settings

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
            csi = self.take(with_known_noise(self.read(noisy, **reading), noise_power, cnr))
            reports = self._encode_all(csi, bits)
            if csi.link not in self.watched_links:
                self._watch(csi[:WATCHED_USERS], reports[:WATCHED_USERS])
        elif reports.link not in self.watched_links:
            self._watch(self.take(noisy[:WATCHED_USERS]), reports[:WATCHED_USERS])
        if reports.bits is None:
            reports = replace(reports, rows=placement.handed_back(reports.rows, noisy, as_tensor, self._device))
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
        options = ReadOptions(**reading)
        for name in given(options) if like is None else ():
            raise AncinetError(f"{flag(name)} describes what `like` names, and there is none")
        if not isinstance(feedback, Reports):
            feedback = reports_of(self, feedback, bits, link)
        elif bits not in (None, feedback.bits) and self.payload_bits(bits, feedback.link) != feedback.bits:
            raise AncinetError(f"this feedback has {feedback.bits or 'no'} bits a report, not {bits}")
        elif link not in (None, feedback.link):
            raise AncinetError("this feedback was made on another link")
        decoder = self.decoder_for(feedback)
        result = decoder.decode_on_device(feedback) if like is None else None
        if result is None:
            csi = decoder.recover(feedback)
            if like is not None:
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
        denoised = _in_chunks(self.denoise_reports, csi, csi.link)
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
        csi = self._predicted(self.read(data, **reading))
        link = self.coded_link(csi.link)
        if self.predicts_for_itself:
            return csi
        task = self.task_on(csi.link)
        if isinstance(task, PrecoderTask) and task.link(csi.link) != csi.link:
            csi = _in_chunks(task.target, csi, csi.link)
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

    def read(self, data: Any, **reading: Any) -> Csi:
        """`data` as it is."""
        options = ReadOptions(**reading)
        wants_precoders = self.task == "precoder"
        self.check_rows(options.delay_rows)
        if isinstance(data, Csi):
            for name in given(options):
                raise AncinetError(f"{flag(name)} describes a file or an array, and a Csi knows its link")
        if given(options) or isinstance(data, str) or hasattr(data, "__fspath__"):
            return open_channels(data, options, precoders=wants_precoders).read_all()
        return as_csi(data, wants_precoders)

    def task_on(self, link: Link) -> Task:
        """What this codec recovers of data on `link`."""
        if link.holds_precoders:
            return PrecoderTask(self.subbands, self.rank)
        return ChannelTask() if self.task == "channel" else PrecoderTask(self.usual_subbands(), self.rank)

    def usual_subbands(self) -> int:
        """How many it makes of channels."""
        return self.subbands or (self.shape[0] if type(self).task == "precoder" else SUBBANDS)

    def coded_link(self, link: Link, source: str = "the input") -> Link:
        """The link of what this codec sends of data on `link`. It refuses one that it does not take."""
        task = self.task_on(link)
        return self.feedback_link(task.link(link) if isinstance(task, PrecoderTask) else link, source)

    def feedback_link(self, link: Link, source: str = "the feedback") -> Link:
        """As `coded_link`, for the link that feedback names: the settings for encoding do not change that."""
        if link.holds_precoders and not self.codes_precoders:
            raise AncinetError(f"{source} holds precoders, but this {self.name} model takes channels")
        if type(self).task == "precoder" and not link.holds_precoders:
            return self.coded_link(link, source)
        return self.accept(link, source)

    def accept(self, link: Link, source: str) -> Link:
        """`link`, with whatever this codec assumes of it filled in. It refuses one that it does not take."""
        if link.shape != self.shape:
            raise self.wrong_shape(link, source)
        return link

    def wrong_shape(self, link: Link, source: str) -> AncinetError:
        axes = "delay × angle" if self.task == "channel" else "subband × port"
        ours, theirs = describe_shape(self.shape), describe_shape(link.shape)
        return AncinetError(f"the model takes samples of {ours} ({axes}), but {source} has {theirs}")

    def check_rows(self, delay_rows: int | None) -> None:
        """Nothing is cut before it is coded or scored, so `--delay-rows` can only repeat the model's own."""
        if delay_rows is not None and (self.task != "channel" or delay_rows != self.shape[0]):
            raise AncinetError(f"this {self.name} model does not keep {delay_rows} delay rows: leave out --delay-rows")

    def least_bits(self, link: Link) -> int:
        """The smallest budget that works for a report on `link`."""
        return self.min_bits

    def usual_bits(self, link: Link) -> int | None:
        """The length of a report on `link` when no budget is given, or None for float codewords."""
        return self.default_bits

    def payload_bits(self, bits: int | None, link: Link | None = None) -> int | None:
        """The length of the payloads that a budget of `bits` gives, on a link that this codec accepted."""
        link = link or self.bare_link()
        if bits is None:
            return self.usual_bits(link)
        bits = whole_number(bits, "the bits of a report", 0, MAX_BITS)
        if bits < (least := self.least_bits(link)):
            raise AncinetError(f"{bits} bits are too few for {self.name}: the least that works is {least}")
        return bits

    def bare_link(self) -> Link:
        """That of a plain array of the model's shape."""
        if self.task == "channel":
            return self.accept(Link.bare(self.shape), "the model")
        link = Link.bare((self.usual_subbands(), self.shape[1]), holds_precoders=True)
        return self.accept(replace(link, receivers=self.rank or 1), "the model")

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
        if (form.bits, form.rows.shape[2], form.rows.dtype) != (
            reports.bits,
            reports.rows.shape[2],
            reports.rows.dtype,
        ):
            raise AncinetError(f"this model's feedback has rows of {form.rows.shape[2]}, not {reports.rows.shape[2]}")
        if not np.isfinite(reports.rows).all():
            raise AncinetError("the feedback holds a NaN or an infinite value")
        return reports if link is reports.link else replace(reports, link=link)

    def recover(self, reports: Reports) -> Csi:
        """`decode`, always as a `Csi`."""
        reports = self.checked(reports)
        assert reports.link is not None
        csi = _in_chunks(lambda some: Csi.join(list(_in_turn(self.decode_step, some)), axis=1), reports, reports.link)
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
        def encode(users: Csi) -> Reports:
            return Reports.join(list(_in_turn(lambda now, state: self.encode_step(now, bits, state), users)), axis=1)

        reports = Reports.join([encode(csi[span]) for span in _user_spans(csi, csi.link)])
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


def _in_turn(step: Callable[[Any, State], tuple[Any, State]], sequence: Csi | Reports) -> Iterator[Any]:
    """The results of `step` at each time, with its state carried from one to the next."""
    state = None
    for time in range(sequence.steps):
        result, state = step(sequence.at(time), state)
        yield result


def _user_spans(users: Csi | Reports, link: Link) -> list[slice]:
    return spans(len(users), chunk_rows((users.steps, link.entries))) or [slice(0, 0)]


def _in_chunks(function: Callable[[Any], Csi], users: Csi | Reports, link: Link) -> Csi:
    """`function(users)`, with little memory beyond the result's own."""
    first_span, *other_spans = _user_spans(users, link)
    if not other_spans:
        return function(users)
    first = function(users[first_span])
    others = (first.aligned(function(users[span])) for span in other_spans)
    return first.holding(collect(chain([first.stored], others), len(users)))
