"""From file to file, a few megabytes at a time: what the commands do."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ancinet.bitstream.feedback_file import FeedbackFile, write_feedback
from ancinet.codecs.base import Codec
from ancinet.core.arrays import Channels, Shape, chunk_rows
from ancinet.core.atomic import check_output
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.cnr import Cnrs
from ancinet.csi.noise import corrupt
from ancinet.csi.precoders import as_precoders
from ancinet.sources.base import Source
from ancinet.sources.files.layout import OWN_AXES, PRECODER_AXES
from ancinet.sources.files.reader import ChannelFile, Reading
from ancinet.sources.files.writer import write_channels
from ancinet.sources.scenarios import open_source

SCENARIO_SAMPLES = 1000  # where a scenario's name stands in for a file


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

    def template(self, reading: Reading) -> ChannelFile | None:
        """The --like file, opened for its form alone."""
        return ChannelFile(self.like, replace(reading, is_template=True)) if self.like else None

    def tracked(self, chunks: Iterable[Any], count: int) -> Iterator[Any]:
        done = 0
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            if self.on_progress:
                self.on_progress(done / count)

    def write(
        self,
        chunks: Iterable[Channels],
        count: int,
        shape: Shape,
        precoders: bool,
        like: ChannelFile | None,
        start: int,
    ) -> None:
        if precoders and (self.layout != "ancinet" or (like and not like.holds_precoders)):
            raise AncinetError("precoders cannot be written back as channels: leave out --like and --layout")
        axes = PRECODER_AXES if precoders else OWN_AXES
        write_channels(
            self.path,
            self.tracked(chunks, count),
            count,
            shape,
            force=self.force,
            layout=self.layout,
            like=like,
            window_start=start,
            axes=axes,
        )

    def write_from(self, source: Source, chunks: Iterable[Channels], reading: Reading) -> None:
        """Write what `source` has become. A source in our layout knows no window, so the --like file gives it."""
        like = self.template(replace(reading, delay_rows=source.shape[0]))
        is_cut = isinstance(source, ChannelFile) and source.shape[0] < source.total_rows
        start = source.window_start if is_cut or like is None else like.window_start
        self.write(chunks, len(source), source.shape, source.holds_precoders, like, start)


def open_input(data: Any, reading: Reading, output: Output, codec: Codec | None = None, seed: int | None = 0) -> Source:
    """Open a command's input. With --like, the reading options may describe that file alone."""
    reading = codec.reading(reading) if codec else reading
    is_other_file = output.like and Path(data).is_file() and not output.like.samefile(data)
    if is_other_file and (like := output.template(reading)):
        reading = like.reading_for_companion(Path(data), reading)
    return open_source(
        data, reading, Stream.of(seed, Purpose.GENERATE), SCENARIO_SAMPLES, codec.shape[1] if codec else None
    )


def generate_file(scenario: Any, count: int, seed: int | None, precoders: bool, subbands: int, output: Output) -> None:
    reading = Reading(precoders=precoders)
    source = open_source(scenario, reading, Stream.of(seed, Purpose.GENERATE), count)
    source = as_precoders(source, subbands) if precoders else source
    output.write_from(source, source.chunks(), reading)


def convert_file(data: Any, reading: Reading, precoders: bool, subbands: int, output: Output) -> None:
    if precoders and reading.axes is None:
        raise AncinetError(f"--precoders needs --axes, such as sample,rx,antenna,subcarrier or {OWN_AXES}")
    source = open_input(data, replace(reading, precoders=precoders), output)
    source = as_precoders(source, subbands) if precoders else source
    output.write_from(source, source.chunks(), reading)


def corrupt_file(data: Any, reading: Reading, cnr: Any, kind: str, seed: int | None, output: Output) -> None:
    source, cnrs, stream = open_input(data, reading, output, seed=seed), Cnrs.parse(cnr), Stream.of(seed, Purpose.NOISE)

    def noisy_chunks() -> Iterator[Channels]:
        start = 0
        for chunk in source.chunks():
            yield corrupt(chunk, cnrs.of_samples(stream, start, len(chunk)), kind, stream, start)
            start += len(chunk)

    output.write_from(source, noisy_chunks(), reading)


def _coded_source(codec: Codec, data: Any, reading: Reading, output: Output) -> tuple[Codec, Source]:
    source = open_input(data, reading, output, codec)
    codec = codec.for_source(source)
    return codec, as_precoders(source, codec.shape[0]) if codec.task == "precoder" else source


def denoise_file(codec: Codec, data: Any, reading: Reading, output: Output) -> None:
    codec, source = _coded_source(codec, data, reading, output)
    output.write_from(source, map(codec.denoise, source.chunks()), codec.reading(reading))


def encode_file(codec: Codec, data: Any, reading: Reading, bits: int | None, output: Output) -> None:
    codec, source = _coded_source(codec, data, reading, output)
    chunks = (replace(codec.encode(chunk, bits), window_start=source.window_start) for chunk in source.chunks())
    write_feedback(output.path, output.tracked(chunks, len(source)), len(source), output.force)


def decode_file(codec: Codec, path: Path, reading: Reading, output: Output) -> None:
    file = FeedbackFile(path)
    codec = codec.for_feedback(next(file.chunks(1)))
    like = output.template(replace(codec.reading(reading), window_start=file.window_start))
    chunks = map(codec.decode, file.chunks(chunk_rows(codec.shape)))
    output.write(chunks, file.count, codec.shape, codec.task == "precoder", like, file.window_start)
