"""From file to file, a few megabytes at a time: what the commands do."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ancinet.bitstream.feedback_file import FeedbackFile, write_feedback
from ancinet.codecs.base import Codec
from ancinet.codecs.suitability import Suitability
from ancinet.core.arrays import chunk_rows
from ancinet.core.atomic import check_output
from ancinet.core.errors import AncinetError
from ancinet.core.options import flag, given
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.cnr import Cnrs
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.csi.noise import corrupt, with_known_noise
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources.base import Scenario, Source
from ancinet.sources.cut import cut_rows
from ancinet.sources.derived import as_precoders
from ancinet.sources.files.reader import ChannelFile, open_channels
from ancinet.sources.files.writer import write_csi
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import check_options_apply, generated_source, is_scenario, open_source

SCENARIO_USERS = 1000  # where a scenario's name stands in for a file
WATCHED_SAMPLES = 48  # that `encode` decodes again, to say how well the model suits the data

log = logging.getLogger("ancinet")


@dataclass(frozen=True)
class Output:
    """Where and how to write. The path is checked at once, before any work."""

    path: Path
    force: bool = False
    layout: str = "ancinet"
    like: Path | None = None
    on_progress: Callable[[float], None] | None = None

    def __post_init__(self) -> None:
        check_output(self.path, self.force)

    def template(self, options: ReadOptions, precoders: bool = False) -> ChannelFile | None:
        """The --like file, opened for its form alone."""
        return open_channels(self.like, options, precoders=precoders, is_template=True) if self.like else None

    def tracked(self, chunks: Iterable[Any], users: int) -> Iterator[Any]:
        done = 0
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            if self.on_progress:
                self.on_progress(done / max(users, 1))

    def write(self, chunks: Iterable[Csi], link: Link, users: int, steps: int, like: ChannelFile | None = None) -> None:
        if link.holds_precoders and (self.layout != "ancinet" or (like and not like.link.holds_precoders)):
            raise AncinetError("precoders cannot be written back as channels: leave out --like and --layout")
        tracked = self.tracked(chunks, users)
        write_csi(self.path, tracked, link, users, steps, force=self.force, layout=self.layout, like=like)

    def write_as(self, source: Source, chunks: Iterable[Csi], like: ChannelFile | None = None) -> None:
        """Write what `source` has become."""
        self.write(chunks, source.link, source.users, source.steps, like)


def open_input(
    data: Any,
    options: ReadOptions,
    output: Output,
    codec: Codec | None = None,
    seed: int | None = 0,
    settings: dict[str, Any] | None = None,
) -> tuple[Source, ChannelFile | None]:
    """A command's input, and its --like file. The options may describe that file alone. `settings` are a scenario's."""
    check_options_apply(options, data, output.like)
    precoders = codec is not None and codec.task == "precoder"
    like = output.template(options, precoders)
    if like and output.like and not is_scenario(data) and Path(data).exists() and not output.like.samefile(data):
        return like.companion(data, options), like
    stream = Stream.of(seed, Purpose.GENERATE)
    shape = codec.shape if codec else None
    return open_source(data, options, stream, SCENARIO_USERS, shape=shape, precoders=precoders, settings=settings), like


def generate_file(
    scenario: Scenario, samples: int, seed: int | None, task: PrecoderTask | None, output: Output
) -> None:
    """With a `task`, it holds precoders."""
    source = generated_source(scenario, samples, seed, task)
    if task is None and (written := source.users * source.link.receivers) != samples:
        log.warning(f"writing {written} samples, which make {source.users} whole users")
    output.write_as(source, source.chunks())


def convert_file(data: Any, options: ReadOptions, task: PrecoderTask | None, output: Output) -> None:
    """With a `task`, it writes precoders."""
    source, like = open_input(data, options, output)
    if task is None:
        source = cut_rows(source, options.delay_rows)
    elif options.delay_rows is not None:
        raise AncinetError("precoders are taken over the whole band: leave out --delay-rows")
    elif isinstance(source, ChannelFile) and source.has_assumed_axes:
        raise AncinetError("--precoders needs --axes, such as sample,rx,antenna,subcarrier or sample,delay,angle")
    else:
        source = as_precoders(source, task)
    output.write_as(source, source.chunks(), like)


def corrupt_file(data: Any, options: ReadOptions, cnr: Any, kind: str, seed: int | None, output: Output) -> None:
    whole, like = open_input(data, options, output, seed=seed)
    source = cut_rows(whole, options.delay_rows)
    cnrs = Cnrs.parse(cnr)
    stream = Stream.of(seed, Purpose.NOISE)

    def noisy_chunks() -> Iterator[Csi]:
        start = 0
        for chunk in source.chunks():
            yield corrupt(chunk, cnrs.of_samples(stream, start, len(chunk)), kind, stream, start)
            start += len(chunk)

    output.write_as(source, noisy_chunks(), like)


def _open_for(
    codec: Codec, data: Any, options: ReadOptions, output: Output, settings: dict[str, Any] | None = None
) -> tuple[Source, ChannelFile | None]:
    source, like = open_input(data, options, output, codec, settings=settings)
    if source.scenario is None:
        codec.check_rows(options.delay_rows)
    codec.coded_link(source.link, source.name)
    return source, like


def denoise_file(codec: Codec, data: Any, options: ReadOptions, output: Output, known: dict[str, Any]) -> None:
    """`known` is the user's `noise_power` or `cnr`."""
    source, like = _open_for(codec, data, options, output)
    output.write_as(source, (codec.denoise(chunk, **known) for chunk in source.chunks()), like)


def encode_file(
    codec: Codec,
    data: Any,
    options: ReadOptions,
    bits: int | None,
    output: Output,
    known: dict[str, Any],
    settings: dict[str, Any] | None = None,
) -> Suitability | None:
    """Write the feedback. Return what the handset sees of its own reconstruction, on users from all through."""
    source, _ = _open_for(codec, data, options, output, settings)
    watched = source.spread(-(-WATCHED_SAMPLES // (source.steps * source.link.receivers)))
    suitability = codec.suitability(with_known_noise(watched, known["noise_power"], known["cnr"]), bits)
    codec.watched_links.add(codec.coded_link(source.link))
    chunks = (replace(codec.encode(chunk, bits, **known), is_plain=True) for chunk in source.chunks())
    write_feedback(output.path, output.tracked(chunks, len(source)), len(source), output.force)
    return suitability


def decode_file(codec: Codec, path: Path, options: ReadOptions, output: Output) -> None:
    file = FeedbackFile(path)
    codec = codec.decoder_for(file.form)
    form = codec.checked(file.form)
    assert form.link is not None
    link = form.link
    if output.like is None:
        for name in given(options):
            raise AncinetError(f"{flag(name)} describes the --like file, and there is none")
    codec.check_rows(options.delay_rows)
    like = output.template(options, link.holds_precoders)
    if file.form.link is None and like and not link.holds_precoders and like.link.shape[0] >= link.shape[0]:
        link = link.with_band(uncut=like.link.shape[0], first_row=form.window_start)
    recovered = map(codec.recover, file.chunks(chunk_rows((form.steps, link.entries))))
    output.write((csi.holding(csi.stored, link) for csi in recovered), link, file.users, form.steps, like)
