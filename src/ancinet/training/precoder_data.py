"""The precoders that a network learns from: a fixed set of layers, stretched by the symmetries of a panel."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ancinet.backends.runner import to_channels, to_planes
from ancinet.core.arrays import Channels
from ancinet.core.errors import AncinetError
from ancinet.core.picked_stream import PickedStream
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.link import Link, Panel
from ancinet.csi.precoders import unit_vectors
from ancinet.csi.tasks import PrecoderTask
from ancinet.networks.orientation import Orientation, in_phase_with
from ancinet.sources.images import Epochs, ImagePairs
from ancinet.sources.pairs import Examples, Pairs
from ancinet.training.data import TrainingData
from ancinet.training.recipes import Recipe

DRAWN_TOGETHER = 256  # positions whose symmetries come from one generator


class Symmetries(NamedTuple):
    """What turns each of some layers into another that is about as likely."""

    flips: np.ndarray  # [sample, 3]: whether to mirror the azimuths, to reverse the delays, and to conjugate
    shifts: np.ndarray  # [sample]: of all beams, in turns a column
    mixing: np.ndarray  # [sample, polarisation, polarisation], unitary

    @classmethod
    def of(cls, normals: np.ndarray, polarisations: int) -> "Symmetries":
        """From standard normal numbers [sample, 8]."""
        first, second = unit_vectors(normals[:, 4:6] + 1j * normals[:, 6:8]).T
        mixing = np.array([[first, -second.conj()], [second, first.conj()]]).transpose(2, 0, 1)
        if polarisations == 1:
            mixing = np.ones_like(mixing[:, :1, :1])
        return cls(normals[:, :3] > 0, normals[:, 3], mixing)

    def apply(self, layers: Channels, panel: Panel) -> Channels:
        """To precoders [sample, version, subband, port], each of whose versions gets the same."""
        samples = len(layers)
        grid = layers.reshape(*layers.shape[:3], panel.polarisations, panel.columns, panel.rows).copy()
        is_mirrored, is_reversed, is_conjugated = self.flips.T
        grid[is_mirrored] = grid[is_mirrored, :, :, :, ::-1]
        grid[is_reversed] = grid[is_reversed, :, ::-1]
        # This keeps every path's direction and delay, and conjugates its gain.
        grid[is_conjugated] = grid[is_conjugated, :, ::-1, :, ::-1, ::-1].conj()

        columns = np.arange(panel.columns).repeat(panel.rows)
        turns = np.exp(2j * np.pi * self.shifts[:, None] * columns).astype(np.complex64)
        by_polarisation = grid.reshape(samples, -1, panel.polarisations, len(columns))
        mixed = np.zeros_like(by_polarisation)
        for source in range(panel.polarisations):
            gains = self.mixing[:, None, :, source, None] * turns[:, None, None]
            mixed += gains * by_polarisation[:, :, source, None]
        return mixed.reshape(layers.shape)


class PrecoderData(TrainingData):
    """Each layer of the first `users` users is a sample [subband, port], oriented as the codec will orient it."""

    is_made_on_host = True

    def __init__(self, source: Pairs, link: Link, users: int, recipe: Recipe, layers: Channels | None = None) -> None:
        """`link` is that of the precoders. `layers` are those of an equal instance, which spares finding them."""
        self.source = source
        self.link = link
        self.recipe = recipe
        self.shape = link.shape
        self.is_endless = False
        self.orientation = Orientation(*link.panel.sizes)
        self.layers = self._layers_of(source.training_chunks(users)) if layers is None else layers
        self.count = len(self.layers)
        if self.count == 0:
            raise AncinetError("every training sample is all zeros")
        self._epochs = Epochs(self.count, self._shuffle)

    def pairs(self, start: int, stop: int) -> ImagePairs:
        """Positions `start` to `stop` of the supply. Epochs follow one another, each in a new order."""
        stream = replace(self.source.stream.child(Purpose.AUGMENT), block=DRAWN_TOGETHER)
        return self._stretched(self._epochs.rows(start, stop), stream, start)

    def picked(self, rows: np.ndarray, epoch: int) -> ImagePairs:
        stream = PickedStream.at(self.source.stream.child(Purpose.AUGMENT), epoch * self.count + rows)
        return self._stretched(rows, stream, 0)

    def _stretched(self, rows: np.ndarray, stream: Stream, start: int) -> ImagePairs:
        """The layers `rows`, under the symmetries that `stream` holds from `start` on."""
        layers = self.layers[rows]
        if self.source.options.fixed_noise:
            return self._oriented(layers)
        normals = stream.draw(lambda rng, count: rng.normal(size=(count, 8)), start, start + len(rows))
        panel = self.link.panel
        return self._oriented(Symmetries.of(normals, panel.polarisations).apply(layers, panel))

    def validation(self, limit: int) -> ImagePairs:
        """Up to `limit` layers of users that training never sees, as they are."""
        users = -(-limit // (self.source.validation_source.steps * self.link.receivers))
        return self._oriented(self._layers_of([self.source.validation_as_read(users)])[:limit])

    def _shuffle(self, epoch: int) -> np.ndarray:
        return self.source.stream.child(Purpose.SHUFFLE).generator(epoch).permutation(self.count)

    def _layers_of(self, chunks: Iterable[Examples]) -> Channels:
        """[layer, version, subband, port]: of the noisy channel, then of the clean one if that is another."""
        task = PrecoderTask(self.shape[0], self.link.receivers)
        found = []
        for examples in chunks:
            versions = [examples.noisy] if examples.best is examples.noisy else [examples.noisy, examples.best]
            layers = np.stack([unit_vectors(task.target(version).plain) for version in versions], axis=1)
            is_live = np.all(layers.any(axis=(2, 3)), axis=1)
            found.append(layers[is_live])
        return np.concatenate(found)

    @torch.no_grad()
    def _oriented(self, layers: Channels) -> ImagePairs:
        inputs, codes = self.orientation(to_planes(layers[:, 0]))
        targets = inputs
        if layers.shape[1] > 1:
            # SGCS is blind to the targets' phases, but a linear start and other losses are not.
            targets = in_phase_with(self.orientation.steered(to_planes(layers[:, 1]), codes), inputs)
        return ImagePairs(to_channels(inputs), to_channels(targets), is_scaled=True)
