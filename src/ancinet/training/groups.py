"""Groups of one antenna's consecutive frames, each stacked along delay into one tall image.

The trainer deals in images, so in this form a group is shuffled, turned, scored and checkpointed like any other sample.
"""

import copy

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Stream
from ancinet.csi.data import Csi, as_csi
from ancinet.csi.link import Band, Link
from ancinet.csi.noise import corrupt
from ancinet.csi.nulls import filled
from ancinet.csi.window import Window
from ancinet.sources.base import Source
from ancinet.sources.derived import DerivedSource
from ancinet.sources.images import ImagePairs, Images


class GroupSource(DerivedSource):
    """Each step is a group of `group` steps of `inner`, all through the window of the first. A part group is left."""

    def __init__(self, inner: Source, window: Window, group: int) -> None:
        if inner.steps < group:
            raise AncinetError(f"a group has {group} reports of a user, and {inner.name} has {inner.steps}")
        super().__init__(inner, Link(inner.link.panel, Band(group * window.rows), inner.link.receivers))
        self.steps = inner.steps // group
        self.window = window
        self.group = group

    @property
    def chunk_users(self) -> int:
        return self.inner.chunk_users

    def read(self, start: int, stop: int) -> Csi:
        whole = filled(self.inner.read(start, stop))
        used = whole.stored[:, : self.steps * self.group]
        groups = whole.holding(used.reshape(-1, self.group, *used.shape[2:]))
        starts = np.repeat(self.window.place(groups.at(0)), self.group)
        frames = self.window.cut(groups, starts, self.window.rows)
        by_antenna = frames.reshape(len(groups), self.group, self.link.receivers, -1).swapaxes(1, 2)
        return Csi.of_images(np.ascontiguousarray(by_antenna), self.link, self.steps)


class Groups(Images):
    """The `frames` in groups of `group`, as images [sample, group × delay, angle]."""

    def __init__(self, frames: Images, group: int) -> None:
        pairs = copy.copy(frames.pairs)
        pairs.source = GroupSource(pairs.source, frames.window, group)
        pairs.validation_source = GroupSource(pairs.validation_source, frames.window, group)
        pairs.link = pairs.source.link
        band = pairs.link.band
        super().__init__(pairs, Window(band, np.ones(band.subcarriers)))
        self.frames = frames
        self.group = group

    def _pair(self, samples: Channels, noise: Stream, start: int) -> ImagePairs:
        """A group has one CNR, and each of its frames has noise of its own."""
        clean = np.ascontiguousarray(samples[:, 0])
        frames = as_csi(clean.reshape(-1, *self.frames.shape))
        kept_share = self.frames.shape[0] / self.frames.pairs.link.shape[0]  # of the whole band's noise
        cnrs = self.pairs.cnrs.of_samples(noise, start, len(clean)) - 10 * np.log10(kept_share)
        noisy = corrupt(frames, np.repeat(cnrs, self.group), self.pairs.options.noise, noise, start * self.group)
        return ImagePairs(noisy.plain.reshape(clean.shape), clean)
