"""The samples behind a PyTorch dataset: those that `train` would learn from, in any order and any process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ancinet.codecs.neural import NeuralCodec
from ancinet.codecs.site import Site
from ancinet.core.arrays import Shape, chunk_rows
from ancinet.core.errors import AncinetError
from ancinet.core.options import gather, given
from ancinet.csi.precoders import precoding_panel
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources import scenarios
from ancinet.sources.images import Images
from ancinet.sources.options import PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions
from ancinet.sources.pairs import SLOW_SCENARIO_USERS, Pairs
from ancinet.training.batches import Batch, prepare
from ancinet.training.data import TrainingData
from ancinet.training.precoder_data import PrecoderData
from ancinet.training.recipes import FAST

GROUPS = PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions


class Supply(ABC):
    """What a dataset gives, with the pairs behind it. Open files do not pickle, so a process opens its own."""

    shape: Shape
    count: int  # of the training samples
    site: Site  # of a codec of this data

    def __init__(self, open_pairs: Callable[[], Pairs]) -> None:
        self._open_pairs = open_pairs

    @cached_property
    def pairs(self) -> Pairs:
        return self._open_pairs()

    @cached_property
    def data(self) -> TrainingData:
        return self._open_data()

    @abstractmethod
    def _open_data(self) -> TrainingData:
        """What `train` would learn from. Samples that came with a pickle are not drawn or read again."""

    def training(self, rows: np.ndarray, epoch: int) -> Batch:
        """The training samples `rows`, as they are in `epoch`."""
        return prepare(self.data.picked(rows, epoch))

    def validation(self) -> Batch:
        """The held-out samples."""
        return prepare(self.data.validation(min(FAST.validation_samples, 8 * chunk_rows(self.shape))))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("pairs", "data")}


class ChannelSupply(Supply):
    """Each antenna's image, in the delay window that a codec of this data will have."""

    def __init__(self, open_pairs: Callable[[], Pairs]) -> None:
        super().__init__(open_pairs)
        self.site, images = NeuralCodec.frame(self.pairs)
        self.shape = images.shape
        self.count = images.count
        self._window = images.window
        self._loaded: np.ndarray | None = None

    def _open_data(self) -> TrainingData:
        images = Images(self.pairs, self._window)
        if self._loaded is not None:
            images.loaded = self._loaded
        return TrainingData(images, FAST)

    def training(self, rows: np.ndarray, epoch: int) -> Batch:
        batch = super().training(rows, epoch)
        images = self.data.images
        if images.is_loaded and not images.is_endless:
            self._loaded = images.loaded
        return batch


class PrecoderSupply(Supply):
    """Each layer's precoders, oriented as a codec will orient them. They are found once, and kept in memory."""

    def __init__(self, open_pairs: Callable[[], Pairs]) -> None:
        super().__init__(open_pairs)
        assert self.pairs.task is not None
        link = self.pairs.task.link(self.pairs.link)
        self.link = replace(link, panel=precoding_panel(link.panel))
        self.site = Site(self.link)
        self.shape = link.shape
        self._layers: np.ndarray | None = None
        self.count = self.data.count

    def _open_data(self) -> TrainingData:
        data = PrecoderData(self.pairs, self.link, self.pairs.users, FAST, self._layers)
        self._layers = data.layers
        return data


def open_supply(data: Any, options: dict[str, Any]) -> Supply:
    """`options` are those of `GROUPS`."""
    pair_options = gather(PairOptions, options)
    reading, settings = scenarios.split_options(data, options)
    wanted = given(gather(PrecoderOptions, options))
    task = PrecoderTask(**wanted) if wanted else None
    if task and "delay_rows" in given(reading):
        raise AncinetError("--delay-rows does not apply to precoders")
    open_pairs = partial(Pairs, data, reading=reading, precoders=task is not None, task=task, settings=settings)
    if scenarios.is_scenario(data) and pair_options.samples is None and not _draws_singly(open_pairs(pair_options)):
        pair_options = replace(pair_options, samples=SLOW_SCENARIO_USERS)
    kind = PrecoderSupply if task else ChannelSupply
    supply = kind(partial(open_pairs, pair_options))
    supply.pairs.refuse_noise_on_precoders(given(pair_options))
    return supply


def _draws_singly(pairs: Pairs) -> bool:
    """Whether each item can be drawn when it is asked for. A moving user's samples come together, as do Sionna's."""
    return pairs.task is None and pairs.source.name in scenarios.LINEAR_SCENARIOS and pairs.samples_a_user == 1
