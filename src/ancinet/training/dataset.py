"""Training pairs as a PyTorch dataset, for a loop of the user's own."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ancinet.codecs.neural import NeuralCodec
from ancinet.codecs.site import Site
from ancinet.core.arrays import Shape, chunk_rows
from ancinet.core.errors import AncinetError, choose, whole_number
from ancinet.core.options import gather, given, takes
from ancinet.csi.precoders import precoding_panel
from ancinet.csi.tasks import PrecoderTask
from ancinet.sources import scenarios
from ancinet.sources.images import Images
from ancinet.sources.options import PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions
from ancinet.sources.pairs import SLOW_SCENARIO_USERS, Pairs
from ancinet.training.batches import Batch, as_tensor, prepare
from ancinet.training.data import TrainingData
from ancinet.training.precoder_data import PrecoderData
from ancinet.training.recipes import FAST
from ancinet.training.train import check_noise_options

GROUPS = PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions
IS_HELD_OUT = {"training": False, "validation": True}
MAX_EPOCH = 2**24  # with a billion users, a sample's position in its stream still fits 64 bits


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


class PlaneDataset(Dataset[tuple[Tensor, Tensor]]):
    """Pairs (noisy, clean) of float32 planes [2, *shape]. `dataset` makes one."""

    def __init__(self, supply: Supply, is_held_out: bool) -> None:
        self.supply = supply
        self.shape = supply.shape
        # In shared memory, so that it reaches workers that are already running.
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu").share_memory_()
        self._held_out = supply.validation() if is_held_out else None
        # Whatever is loaded on first use is then loaded once, and not by each worker.
        self.__getitems__([0])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()  # a copy has an epoch of its own, which its workers need too

    def set_epoch(self, epoch: int) -> None:
        """Give every training item its noise of this epoch. Call it before each pass over the loader."""
        self._epoch.fill_(whole_number(epoch, "the epoch", 0, MAX_EPOCH))

    def __len__(self) -> int:
        return self.supply.count if self._held_out is None else len(self._held_out.inputs)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        """Several items at once, as a `DataLoader` asks for them."""
        items = range(len(self))  # which counts from the end, and raises IndexError, as a list does
        rows = np.array([items[operator.index(index)] for index in indices], np.int64)
        if not len(rows):
            return []
        if self._held_out is None:
            batch = self.supply.training(rows, int(self._epoch))
        else:
            batch = Batch(self._held_out.inputs[rows], self._held_out.targets[rows])
        return list(zip(as_tensor(batch.inputs).contiguous(), as_tensor(batch.targets).contiguous(), strict=True))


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
    check_noise_options(given(pair_options), supply.pairs)
    return supply


def _draws_singly(pairs: Pairs) -> bool:
    """Whether each item can be drawn when it is asked for. A moving user's samples come together, as do Sionna's."""
    return pairs.task is None and pairs.source.name in scenarios.LINEAR_SCENARIOS and pairs.samples_a_user == 1


@takes(*GROUPS)
def dataset(data: Any, *, split: str = "training", **options: Any) -> PlaneDataset:
    """A map-style PyTorch dataset of a scenario, a file, a `Csi` or an array [sample, delay, angle].

    An item is (noisy, clean), one antenna's float32 planes [2, delay, angle]: real, then imaginary. They are cut and
    scaled as a codec does it, so the noisy ones lie within (−1, 1). With a `rank` or `subbands`, an item is one layer's
    precoders [2, subband, port], oriented as a codec does it. The dataset's `shape` gives the last two sizes.

    An item depends on the options, its index and the epoch alone. `set_epoch` brings fresh noise or, for precoders,
    fresh symmetries of the array.

    split: training, or validation for the users that `train` holds out, whose noise is the same in every epoch.
    """
    is_held_out = choose(IS_HELD_OUT, split, "split")
    return PlaneDataset(open_supply(data, options), is_held_out)
