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
from ancinet.core.arrays import Shape, chunk_rows
from ancinet.core.errors import choose, whole_number
from ancinet.core.options import gather, takes
from ancinet.sources import scenarios
from ancinet.sources.images import Images
from ancinet.sources.options import PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions
from ancinet.sources.pairs import SLOW_SCENARIO_USERS, Pairs
from ancinet.training.batches import Batch, as_tensor, prepare
from ancinet.training.data import TrainingData
from ancinet.training.recipes import FAST

GROUPS = PairOptions, PrecoderOptions, ReadOptions, ScenarioOptions
IS_HELD_OUT = {"training": False, "validation": True}
MAX_EPOCH = 2**24  # with a billion users, a sample's position in its stream still fits 64 bits


class Supply(ABC):
    """What a dataset gives, with the pairs behind it. Open files do not pickle, so a process opens its own."""

    shape: Shape
    count: int  # of the training samples

    def __init__(self, open_pairs: Callable[[], Pairs]) -> None:
        self._open_pairs = open_pairs

    @cached_property
    def pairs(self) -> Pairs:
        return self._open_pairs()

    @abstractmethod
    def training(self, rows: np.ndarray, epoch: int) -> Batch:
        """The training samples `rows`, as they are in `epoch`."""

    @abstractmethod
    def validation(self) -> Batch:
        """All the held-out samples."""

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

    @cached_property
    def data(self) -> TrainingData:
        images = Images(self.pairs, self._window)
        if self._loaded is not None:
            images.loaded = self._loaded  # it came with the pickle, and a slow scenario is not drawn again
        return TrainingData(images, FAST)

    def training(self, rows: np.ndarray, epoch: int) -> Batch:
        batch = prepare(self.data.picked(rows, epoch))
        images = self.data.images
        if images.is_loaded and not images.is_endless:
            self._loaded = images.loaded
        return batch

    def validation(self) -> Batch:
        return prepare(self.data.validation(min(FAST.validation_samples, 8 * chunk_rows(self.shape))))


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
    open_pairs = partial(Pairs, data, reading=reading, settings=settings)
    if scenarios.is_scenario(data) and pair_options.samples is None and not _draws_singly(open_pairs(pair_options)):
        pair_options = replace(pair_options, samples=SLOW_SCENARIO_USERS)
    return ChannelSupply(partial(open_pairs, pair_options))


def _draws_singly(pairs: Pairs) -> bool:
    """Whether the scenario can draw one sample without others: a moving user's come together, as do Sionna's."""
    return pairs.source.name in scenarios.LINEAR_SCENARIOS and pairs.samples_a_user == 1


@takes(*GROUPS)
def dataset(data: Any, *, split: str = "training", **options: Any) -> PlaneDataset:
    """A map-style PyTorch dataset of a scenario, a file, a `Csi` or an array [sample, delay, angle].

    An item is (noisy, clean), one antenna's float32 planes [2, delay, angle]: real, then imaginary. They are cut and
    scaled as a codec does it, so the noisy ones lie within (−1, 1). With a `rank` or `subbands`, an item is one layer's
    precoders [2, subband, port]. The dataset's `shape` gives the last two sizes.

    An item depends on the options, its index and the epoch alone. `set_epoch` brings fresh noise.

    split: training, or validation for the users that `train` holds out, whose noise is the same in every epoch.
    """
    is_held_out = choose(IS_HELD_OUT, split, "split")
    return PlaneDataset(open_supply(data, options), is_held_out)
