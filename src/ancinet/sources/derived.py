"""Sources that are made from another as it is read."""

from dataclasses import replace

from ancinet.core.errors import AncinetError
from ancinet.core.threads import spans
from ancinet.csi.data import Csi
from ancinet.csi.link import Link, Panel
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources.base import Source


class DerivedSource(Source):
    """The users of `inner`, on another link."""

    def __init__(self, inner: Source, link: Link) -> None:
        self.inner = inner
        self.link = link
        self.name = inner.name
        self.users = inner.users
        self.steps = inner.steps
        self.scenario = inner.scenario


class DeclaredSource(DerivedSource):
    """The same values, with their ports arranged as `panel` says."""

    def __init__(self, inner: Source, panel: Panel) -> None:
        if panel.ports != inner.link.panel.ports:
            raise AncinetError(f"--array {panel} has {panel.ports} ports, and {inner.name} has {inner.link.shape[1]}")
        super().__init__(inner, replace(inner.link, panel=panel))

    def read(self, start: int, stop: int) -> Csi:
        csi = self.inner.read(start, stop)
        return csi.holding(csi.stored, self.link)


class RegroupedSource(DerivedSource):
    """The samples of `inner` as the reports of users like those of `model`: a plain array says nothing of them."""

    def __init__(self, inner: Source, model: Source) -> None:
        super().__init__(inner, model.link)
        self.steps = model.steps
        self.users = inner.users // self.samples_a_user

    def read(self, start: int, stop: int) -> Csi:
        csi = self.inner.read(start * self.samples_a_user, stop * self.samples_a_user)
        build = Csi.of_images if csi.is_over_delay else Csi.of_values
        return build(csi.stored, self.link, self.steps)


class PrecoderSource(DerivedSource):
    """The precoders of a source of channels, or the first layers of a source of precoders."""

    def __init__(self, channels: Source, task: PrecoderTask) -> None:
        super().__init__(channels, task.link(channels.link))
        self.task = task

    def read(self, start: int, stop: int) -> Csi:
        pieces = spans(stop - start, self.inner.chunk_users)
        chunks = (self.inner.read(start + span.start, start + span.stop) for span in pieces)
        return Csi.join([self.task.target(chunk) for chunk in chunks])


def as_precoders(source: Source, task: PrecoderTask) -> Source:
    return source if task.link(source.link) == source.link else PrecoderSource(source, task)


def precoders_wanted(precoders: bool, subbands: int | None, rank: int | None) -> PrecoderTask | None:
    """What to make of channels, if anything. A rank asks for precoders by itself."""
    if precoders or rank is not None:
        return PrecoderTask(subbands, rank)
    if subbands is not None:
        raise AncinetError("--subbands goes with --precoders or --rank")
    return None


def matching(other: Source, source: Source) -> Source:
    """`other`, which pairs with `source` report by report or stands in for it, grouped into users in the same way."""
    is_plain = other.steps == other.link.receivers == 1
    if is_plain and other.link.shape == source.link.shape and other.users % source.samples_a_user == 0:
        return RegroupedSource(other, source)
    return other
