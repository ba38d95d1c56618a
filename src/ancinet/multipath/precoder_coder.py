"""Precoders to payloads and back, for one array and one set of tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.core.threads import map_rows
from ancinet.csi.precoders import unit_vectors
from ancinet.multipath import geometry, precoder_kernels, priors
from ancinet.multipath.budget import most_paths
from ancinet.multipath.effort import USUAL_EFFORT, Effort, effort_of
from ancinet.multipath.frames import Frame
from ancinet.multipath.geometry import DELAY, Space
from ancinet.multipath.learning import learn_priors
from ancinet.multipath.precoder_kernels import Matrix, Transforms
from ancinet.multipath.pursuit import Fit, new_fits
from ancinet.multipath.records import Coded, images_of, new_coded, new_path_sets
from ancinet.multipath.sieve import Grid
from ancinet.multipath.syntax import Tables

BUDGETS = 48, 62, 84, 111, 139, 168, 220, 279, 384  # bits, that the tables are learned at
BATCH = 8  # samples that a thread takes at a time
STARTS = 3  # choices of the subbands' phases that a fit starts from
# This over the budget is how many starts are coded in full: short payloads gain the most, and cost the least.
SEARCH_BITS = 335


@dataclass(frozen=True, eq=False)
class PrecoderCoder:
    """Precoders are complex [sample, subband, port], with ports in the order polarisation, column, row."""

    frame: Frame
    tables: Tables
    effort: Effort = effort_of(USUAL_EFFORT)  # noqa: RUF009

    def learned(self, precoders: Channels) -> Tables:
        """Tables that suit `precoders`, at every budget."""

        def code(tables: Tables, samples: Channels, bits: int) -> Coded:
            return PrecoderCoder(self.frame, tables)._code(samples, bits, starts=1)

        return learn_priors(self._space, self.tables, precoders, code, BUDGETS)

    @property
    def subbands(self) -> int:
        return self.frame.link.band.subcarriers

    @property
    def array(self):
        return self.frame.link.panel.sizes

    def encode(self, precoders: Channels, bits: int) -> np.ndarray:
        """Payloads, uint8 [sample, ⌈bits / 8⌉], worked out on every core."""
        return map_rows(lambda some: self._code(some, bits, STARTS).payloads, precoders, rows=BATCH)

    def decode(self, rows: np.ndarray, bits: int) -> Channels:
        """Precoders of unit norm in each subband, from payloads, uint8 [sample, byte]."""
        paths = new_path_sets(self._space, len(rows))
        precoder_kernels.decode(self._space, self.tables, np.array(rows), bits, paths)
        by_delay = self.frame.by_receiver(images_of(self._space, paths))
        beams = self._to_delays.conj().T @ by_delay.reshape(len(rows), self.subbands, self._ports)
        return unit_vectors(beams @ self.frame.to_beams.conj().T)

    @property
    def _ports(self) -> int:
        columns, rows, polarisations = self.array
        return columns * rows * polarisations

    @cached_property
    def _space(self) -> Space:
        return self.frame.space

    @cached_property
    def _grid(self) -> Grid:
        return priors.make_grid(self._space, self.tables)

    @cached_property
    def _to_delays(self) -> np.ndarray:
        """The unitary matrix [delay, subband]."""
        return geometry.straightening(self._space, DELAY)[:, None] * np.fft.ifft(np.eye(self.subbands), norm="ortho")

    @cached_property
    def _transforms(self) -> Transforms:
        return Transforms(_in_parts(self._to_delays), _in_parts(self._to_delays.conj().T))

    def _phase_references(self, beams: np.ndarray) -> np.ndarray:
        """For `beams` [sample, subband, beam], phases [sample, start, subband] that may bring the subbands in line."""
        columns, rows, polarisations = self.array
        # The first follows the strongest azimuth.
        by_azimuth = beams.reshape(len(beams), self.subbands, rows * polarisations, columns)
        by_azimuth = by_azimuth @ self._grid.by_azimuth
        strongest = np.square(np.abs(by_azimuth)).sum(axis=(1, 2)).argmax(axis=1)
        in_beam = by_azimuth[np.arange(len(beams)), :, :, strongest]
        of_beam = np.linalg.svd(in_beam, full_matrices=False).U[:, :, 0]
        # The second follows the wideband eigenvector.
        of_band = np.linalg.eigh(beams @ beams.conj().swapaxes(1, 2)).eigenvectors[:, :, -1]
        # The third follows the phase from each subband to the next.
        advances = np.angle(np.vecdot(beams[:, :-1], beams[:, 1:]))
        of_neighbours = np.exp(1j * np.pad(advances, ((0, 0), (1, 0))).cumsum(axis=1))
        return np.angle(np.stack([of_beam, of_band, of_neighbours], axis=1))

    def _start_vectors(self, unit: Channels, starts: int) -> np.ndarray:
        """The kernels' vectors, [sample × start, subband, elevation × plane × azimuth]."""
        columns, rows, polarisations = self.array
        count = len(unit) * starts
        beams = unit @ self.frame.to_beams
        versions = beams[:, None] * np.exp(-1j * self._phase_references(beams)[:, :starts, :, None])
        images = self.frame.arranged(versions.reshape(count, 1, self.subbands, -1))
        return images.reshape(count, self.subbands, 2 * self._ports)

    def _code(self, precoders: Channels, bits: int, starts: int) -> Coded:
        """Fit each sample from every start, code the most promising fits, and keep the best payload."""
        unit = unit_vectors(precoders)
        samples = np.arange(len(unit))
        limit = most_paths(self._space, bits)
        vectors = self._start_vectors(unit, starts)
        fits = new_fits(self._space, len(vectors), limit)
        scores = np.empty((len(vectors), limit))
        precoder_kernels.pursue(
            self._space, self._grid, np.arange(2 * self.subbands), self.effort, self._transforms, vectors, fits, scores
        )

        promise = scores[:, limit // 2 :].sum(axis=1).reshape(len(unit), starts)
        tried = min(starts, max(1, SEARCH_BITS // bits))
        chosen = (np.argsort(-promise)[:, :tried] + starts * samples[:, None]).ravel()
        chosen_fits = Fit(*(field[chosen] for field in fits))
        coded = new_coded(self._space, len(chosen), bits, limit)
        precoder_kernels.encode(self._space, self.tables, self._transforms, vectors[chosen], chosen_fits, bits, coded)

        recovered = self.decode(coded.payloads, bits).reshape(len(unit), tried, self.subbands, self._ports)
        similarities = np.square(np.abs(np.vecdot(recovered, unit[:, None]))).sum(axis=2)
        winners = similarities.argmax(axis=1) + tried * samples
        return Coded(*(field[winners] for field in coded))


def _in_parts(matrix: np.ndarray) -> Matrix:
    return Matrix(np.ascontiguousarray(matrix.real, np.float32), np.ascontiguousarray(matrix.imag, np.float32))
