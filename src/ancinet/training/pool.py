"""Training samples that lie on the device, and the batches that are drawn from them there."""

import math
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from ancinet.bitstream import scaling
from ancinet.core.arrays import chunk_rows
from ancinet.core.streams import Purpose
from ancinet.core.threads import spans
from ancinet.training import ranks
from ancinet.training.checkpoint import RunState
from ancinet.training.data import TrainingData
from ancinet.training.device_noise import Draws, corrupt, mean_power, scaled_planes

POOL_BYTES = 2**31
FIRST_CHUNKS = 8  # what a pool that is refreshed holds before the first step


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    """`values` on `device`. Only from pinned memory does a copy leave a CUDA GPU's queue of work running."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Pool:
    """A training set that fits in `POOL_BYTES` is held whole, and is walked in epochs.

    Of any other, the newest samples are held, and batches are picked among them while a thread fetches more.
    """

    def __init__(self, data: TrainingData, device: torch.device, position: int) -> None:
        """`position` is where in the supply of data the run stands."""
        self.data = data
        self.device = device
        self.pairs = data.images.pairs
        self.draws = Draws(device)
        options = self.pairs.options
        self.holds_noisy = options.fixed_noise or options.noisy_only or self.pairs.measured is not None
        sample_shape = (2 if self.holds_noisy else 1, *data.shape)
        capacity = max(1, POOL_BYTES // (torch.complex64.itemsize * math.prod(sample_shape)))
        self.is_whole = not data.is_endless and data.count <= capacity
        self.chunk = min(chunk_rows(data.shape), capacity)
        rows = data.count if self.is_whole else capacity // self.chunk * self.chunk
        # [sample, version, delay, angle]: the clean version, then the noisy one if that is held.
        self.samples = torch.empty((rows, *sample_shape), dtype=torch.complex64, device=device)
        # A CNR holds over the whole band, and the window keeps only its own share of the noise.
        window_db = 10 * math.log10(self.pairs.link.shape[0] / data.shape[0])
        self.cnrs_db = torch.tensor(self.pairs.cnrs.values, device=device) + window_db
        self.stored = 0  # samples, with those that newer ones have replaced
        self._origin = position
        self._order = torch.empty(0, dtype=torch.int64, device=device)
        self._order_epochs = range(0)
        self._fill()

    def batches(self, batch: int, state: RunState) -> Generator[tuple[Tensor, Tensor], None, None]:
        """Endless scaled inputs and targets [batch, 2, delay, angle]: this process's, for where `state` stands."""
        fetching: Future[np.ndarray] | None = None
        with ThreadPoolExecutor(1) as background:
            while True:
                if fetching and fetching.done():
                    self._store(fetching.result())
                    fetching = None
                if fetching is None and self._wants_more(state.drawn):
                    fetching = background.submit(self._fetch_next)
                yield self.draw(state.drawn + ranks.rank() * batch, batch)

    def draw(self, position: int, batch: int) -> tuple[Tensor, Tensor]:
        """A batch whose random numbers depend on the seed and on `position` alone."""
        seed = self.pairs.stream.child(Purpose.AUGMENT, Purpose.NOISE).generator(position).integers(2**63)
        self.draws.generator.manual_seed(int(seed))
        samples = self.samples[self._rows(position, batch)]
        options = self.pairs.options
        if not options.fixed_noise:
            samples = samples * self.draws.phases(batch, 1, 1, 1)
        clean = samples[:, 0]
        if options.noisy_only:  # labels take fresh noise, as strong as the noise that they came with
            noisy = clean + self.draws.gaussian(*clean.shape) * mean_power(samples[:, 1] - clean).sqrt()
        elif self.holds_noisy:
            noisy = samples[:, 1]
        else:
            noisy = corrupt(clean, self._noise_shares(batch), options.noise, self.draws)
        return scaled_planes(noisy, clean)

    def _noise_shares(self, batch: int) -> Tensor:
        if self.pairs.cnrs.is_range:
            cnrs_db = torch.lerp(self.cnrs_db[0], self.cnrs_db[1], self.draws.uniform(batch))
        else:
            cnrs_db = self.cnrs_db[self.draws.indices(len(self.cnrs_db), batch)]
        return torch.exp(cnrs_db * (-math.log(10) / 10)).view(-1, 1, 1)

    def _rows(self, position: int, batch: int) -> Tensor:
        if not self.is_whole:
            return self.draws.indices(min(self.stored, len(self.samples)), batch)
        count = self.data.count
        epochs = range(position // count, (position + batch - 1) // count + 1)
        if epochs != self._order_epochs:
            shuffles = self.pairs.stream.child(Purpose.SHUFFLE, Purpose.AUGMENT)
            orders = [shuffles.generator(epoch).permutation(count) for epoch in epochs]
            self._order = upload(np.concatenate(orders), self.device)
            self._order_epochs = epochs
        start = position % count
        return self._order[start : start + batch]

    def _fill(self) -> None:
        if self.is_whole:
            for span in spans(self.data.count, self.chunk):
                self._store(self._fetch(span.start, span.stop))
            return
        while self.stored < min(FIRST_CHUNKS * self.chunk, len(self.samples)):
            self._store(self._fetch_next())

    def _wants_more(self, position: int) -> bool:
        """Samples are fetched no faster than training takes them."""
        taken = (position - self._origin) // ranks.world_size()
        return not self.is_whole and self.stored < taken + min(FIRST_CHUNKS * self.chunk, len(self.samples))

    def _fetch_next(self) -> np.ndarray:
        """The processes take chunks of the supply in turn."""
        start = self._origin + self.stored * ranks.world_size() + ranks.rank() * self.chunk
        return self._fetch(start, start + self.chunk)

    def _fetch(self, start: int, stop: int) -> np.ndarray:
        if self.holds_noisy:
            pairs = self.data.pairs(start, stop)
            versions = [pairs.best, pairs.noisy]
        else:
            versions = [self.data.clean(start, stop)]
        # In the data's own units, squares may lie outside single precision.
        scales = scaling.peak_scales(versions[-1])
        return np.stack([scaling.divide(version, scales) for version in versions], axis=1)

    def _store(self, samples: np.ndarray) -> None:
        start = self.stored % len(self.samples)
        self.samples[start : start + len(samples)] = upload(samples, self.device)
        self.stored += len(samples)
