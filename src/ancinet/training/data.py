"""The images that a network learns from, each with a target even where there is no clean version."""

import copy
import math
from functools import cached_property

import numpy as np

from ancinet.core.arrays import Channels, chunk_rows
from ancinet.core.picked_stream import PickedStream
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.cnr import Cnrs
from ancinet.sources.images import ImagePairs, Images
from ancinet.training.recipes import Recipe
from ancinet.training.self_labelling import Labeller, recorrupt


class TrainingData:
    is_made_on_host = False  # whether every batch needs `pairs`, so that a device cannot draw its own

    def __init__(self, images: Images, recipe: Recipe) -> None:
        self.images = images
        self.source = images.pairs
        self.recipe = recipe
        self.shape = images.shape
        self.count = images.count
        self.is_endless = images.is_endless

    def pairs(self, start: int, stop: int) -> ImagePairs:
        """Positions `start` to `stop` of the supply."""
        return self._labelled(self.images.at(start, stop), self.images.pairs.stream, start)

    def picked(self, rows: np.ndarray, epoch: int) -> ImagePairs:
        """The samples `rows` as they are in `epoch`. Each is the same whichever others are asked for."""
        stream = PickedStream.at(self.images.pairs.stream, epoch * self.count + rows)
        return self._labelled(self.images.picked(rows, stream), stream, 0)

    def _labelled(self, pairs: ImagePairs, stream: Stream, start: int) -> ImagePairs:
        if pairs.clean is None:
            return self._labeller.pairs(pairs.noisy, stream.child(Purpose.NOISE), start)
        return pairs

    def clean(self, start: int, stop: int) -> Channels:
        """The clean images of `pairs`, without the cost of drawing their noise."""
        return self._noiseless.at(start, stop).best

    def validation(self, limit: int) -> ImagePairs:
        """Up to `limit` pairs that training never sees."""
        pairs = self.images.validation(limit)
        if pairs.clean is None:
            return recorrupt(pairs.noisy, Stream.of(self.images.pairs.options.seed, Purpose.VALIDATE, Purpose.NOISE))
        return pairs

    @cached_property
    def _noiseless(self) -> Images:
        images = copy.copy(self.images)
        images.pairs = copy.copy(images.pairs)
        images.pairs.cnrs = Cnrs((math.inf,))
        return images

    @cached_property
    def _labeller(self) -> Labeller:
        return Labeller(self.images.examples(chunk_rows(self.shape) * 2), self.images.pairs.rng)
