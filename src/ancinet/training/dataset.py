"""Training pairs as a PyTorch dataset, for a loop of the user's own."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ancinet.core.errors import choose, whole_number
from ancinet.core.options import takes
from ancinet.training.batches import Batch, as_tensor
from ancinet.training.supply import GROUPS, Supply, open_supply

IS_HELD_OUT = {"training": False, "validation": True}
MAX_EPOCH = 2**24  # with a billion users, a sample's position in its stream still fits 64 bits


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
