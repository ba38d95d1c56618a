"""Which links a codec takes, what it recovers on each, and how long its reports are there."""

from dataclasses import replace

from ancinet.bitstream.reports import MAX_BITS
from ancinet.core.arrays import Shape, describe_shape
from ancinet.core.errors import AncinetError, whole_number
from ancinet.csi.link import Link
from ancinet.csi.precoders import SUBBANDS
from ancinet.csi.tasks import ChannelTask, PrecoderTask, Task


class LinkRules:
    """The part of a `Codec` that needs no data. Most codecs override `accept`, `least_bits` and `usual_bits`."""

    name: str
    shape: Shape  # of the samples that it was made for
    task = "channel"  # or "precoder": it sets what is recovered, and how that is scored
    settings: tuple[str, ...] = ()  # those of `Settings` that `configure` takes; "rank" says that it codes precoders
    rank: int | None = None  # of the precoders that it makes of channels, or keeps of precoders
    subbands: int | None = None
    min_bits = 32
    default_bits: int | None = None  # None sends float codewords

    @property
    def codes_precoders(self) -> bool:
        """Whether it can. One whose task is the channel may serve both tasks."""
        return self.task == "precoder" or "rank" in self.settings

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
        """The refusal of a `link` whose samples do not fit the model."""
        axes = "delay × angle" if self.task == "channel" else "subband × port"
        ours = describe_shape(self.shape)
        theirs = describe_shape(link.shape)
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
