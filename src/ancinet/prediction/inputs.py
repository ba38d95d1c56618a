"""The estimates that `ancinet predict` streams, and the clean channels that they are scored against."""

from typing import NamedTuple

from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.data import Csi
from ancinet.csi.noise import corrupt, with_known_noise
from ancinet.prediction.api import check_sequences
from ancinet.prediction.predictor import check_channels
from ancinet.sources.base import Source
from ancinet.sources.cut import cut_rows
from ancinet.sources.derived import DerivedSource
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import open_companion, open_source, scenario

USERS = 50
STEPS = 24
CNR_DB = 10.0


class Drawn(NamedTuple):
    """What to draw of a scenario. None is the default."""

    samples: int | None  # users
    steps: int | None
    speed: float | None  # in km/h


class NoisySource(DerivedSource):
    """`inner` with Gaussian noise, of which a predictor is told nothing."""

    def __init__(self, inner: Source, cnr_db: float, stream: Stream) -> None:
        super().__init__(inner, inner.link)
        self.cnr_db = cnr_db
        self.stream = stream

    def read(self, start: int, stop: int) -> Csi:
        return corrupt(self.inner.read(start, stop), self.cnr_db, "gaussian", self.stream, start)


class KnownNoiseSource(DerivedSource):
    """`inner` with what the user has said of its noise."""

    def __init__(self, inner: Source, noise_power: float | None, cnr_db: float | None) -> None:
        super().__init__(inner, inner.link)
        self.noise_power = noise_power
        self.cnr_db = cnr_db

    def read(self, start: int, stop: int) -> Csi:
        return with_known_noise(self.inner.read(start, stop), self.noise_power, self.cnr_db)


def open_scenario(
    name: str, options: ReadOptions, drawn: Drawn, cnr_db: float | None, seed: int
) -> tuple[Source, Source]:
    """Noisy estimates of moving users, and their clean channels."""
    steps = STEPS if drawn.steps is None else drawn.steps
    users = USERS if drawn.samples is None else drawn.samples
    moving = scenario(name, steps=steps, speed=drawn.speed, interval=options.interval, delay_rows=options.delay_rows)
    clean = open_source(moving, options, Stream.of(seed, Purpose.GENERATE), users)
    check_sequences(clean.link, clean.steps, name)
    return NoisySource(clean, CNR_DB if cnr_db is None else cnr_db, Stream.of(seed, Purpose.NOISE)), clean


def with_clean(file: Source, clean: str | None, options: ReadOptions) -> tuple[Source, Source | None]:
    """The estimates in `file`, and the `clean` channels behind them if there are any."""
    check_sequences(file.link, file.steps, file.name)
    if clean is None:
        return cut_rows(file, options.delay_rows), None
    if options.delay_rows is not None:
        raise AncinetError("scores are taken over the whole band: leave out --delay-rows")
    channels = open_companion(clean, file, options, Stream.of(0, Purpose.GENERATE), file.users)
    check_channels(channels.link)
    if channels.describe() != file.describe():
        raise AncinetError(f"{file.name} has {file.describe()}, but {channels.name} has {channels.describe()}")
    return file, channels
