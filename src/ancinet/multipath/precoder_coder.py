"""Precoders to payloads and back, for one link and one set of tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ancinet.core.arrays import Channels
from ancinet.csi.precoders import unit_vectors
from ancinet.multipath import geometry, precoder_kernels, priors
from ancinet.multipath.alignment import FAINTEST, Transforms
from ancinet.multipath.budget import most_paths
from ancinet.multipath.effort import USUAL_EFFORT, Effort, effort_of
from ancinet.multipath.frames import Frame
from ancinet.multipath.geometry import AZIMUTH, DELAY, Space, grid_positions
from ancinet.multipath.learning import PATH_SYMBOLS, learn_priors
from ancinet.multipath.precoder_kernels import Attempts
from ancinet.multipath.pursuit import Fit, new_fits
from ancinet.multipath.records import Coded, PathSets, images_of, new_coded, new_path_sets
from ancinet.multipath.sieve import Grid
from ancinet.multipath.syntax import Tables

BUDGETS = 48, 62, 84, 111, 139, 168, 220, 279, 384  # bits at rank 1, that the tables are learned at


class Breadth(NamedTuple):
    """How widely one level of effort searches."""

    starts: int  # choices of the subbands' phases
    scouted: float  # the share of the paths that each is followed for, before the most promising go on
    search_paths: int  # this over a budget's paths is how many go on: short payloads gain the most, and cost the least
    attempts: Attempts
    pursuit: Effort


BREADTHS = (
    Breadth(1, 0, 0, Attempts(counts=1, polishes=0, ascents=1, tries=4, retries=0), effort_of(1)),
    Breadth(3, 0.3, 0, Attempts(counts=2, polishes=1, ascents=1, tries=5, retries=0), effort_of(1)),
    Breadth(3, 0.35, 17, Attempts(counts=4, polishes=3, ascents=1, tries=4, retries=0), effort_of(2)),
    Breadth(3, 0.6, 21, Attempts(counts=4, polishes=5, ascents=1, tries=12, retries=1), effort_of(3)),
)


@dataclass(frozen=True, eq=False)
class PrecoderCoder:
    """Takes precoders, complex [report, layer, subband, port], a few at a time, on the calling thread."""

    frame: Frame
    tables: Tables
    breadth: Breadth = BREADTHS[USUAL_EFFORT - 1]

    @property
    def space(self) -> Space:
        return self.frame.space

    def learned(self, precoders: Channels, paths: int = PATH_SYMBOLS) -> Tables:
        """Tables that suit `precoders` at every budget, from about so many `paths`."""

        def code(tables: Tables, some: Channels, bits: int) -> Coded:
            return replace(self, tables=tables, breadth=BREADTHS[1]).code(some, bits)

        growth = (1 + self.frame.link.receivers) / 2
        return learn_priors(self.space, self.tables, precoders, code, [int(bits * growth) for bits in BUDGETS], paths)

    def code(self, precoders: Channels, bits: int) -> Coded:
        """Fit each report from several starts, code the most promising fits, and keep the best payload."""
        breadth = self.breadth
        limit = most_paths(self.space, bits)
        if not len(precoders):
            return new_coded(self.space, 0, bits, limit)
        beams = self.beams(precoders)
        turns = np.exp(-1j * self._phase_references(beams)[:, : breadth.starts, ..., None]).astype(np.complex64)
        vectors = as_vectors(beams[:, None] * turns)
        tried = min(breadth.starts, max(1, breadth.search_paths * min(beams.shape[1], 2) // limit))
        if tried < breadth.starts:
            scores = self._pursue(vectors, max(2, round(breadth.scouted * limit)))[1]
            promise = scores[:, scores.shape[1] // 2 :].sum(axis=1).reshape(len(beams), breadth.starts)
            vectors = vectors[_best(promise, tried)]
        fits = self._pursue(vectors, limit)[0]
        coded = new_coded(self.space, len(vectors), bits, limit)
        precoder_kernels.encode(self.space, self.tables, self.transforms, vectors, fits, bits, breadth.attempts, coded)
        winners = _best(coded.energies.reshape(len(beams), tried), 1)
        return Coded(*(field[winners] for field in coded))

    def decode(self, payloads: np.ndarray, bits: int) -> Channels:
        """Precoders with orthonormal layers in each subband, from payloads, uint8 [report, byte]."""
        return self.precoders(images_of(self.space, self.paths(payloads, bits)))

    def paths(self, payloads: np.ndarray, bits: int) -> PathSets:
        paths = new_path_sets(self.space, len(payloads))
        precoder_kernels.decode(self.space, self.tables, np.array(payloads), bits, paths)
        return paths

    def beams(self, precoders: Channels) -> Channels:
        """`precoders` in the beam domain, at unit norm."""
        return unit_vectors(precoders) @ self.frame.to_beams

    def precoders(self, models: np.ndarray) -> Channels:
        """What the images `models` stand for: in each subband, the nearest orthonormal layers."""
        beams = self._to_delays.conj().T @ self.frame.by_receiver(models)
        if beams.shape[1] > 1:
            by_subband = beams.swapaxes(1, 2).astype(np.complex128)
            powers, axes = np.linalg.eigh(by_subband @ by_subband.conj().swapaxes(2, 3))
            floors = FAINTEST * powers.mean(axis=(1, 2), keepdims=True) + 1e-300
            whitening = (axes / np.sqrt(np.maximum(powers, floors))[:, :, None]) @ axes.conj().swapaxes(2, 3)
            beams = (whitening @ by_subband).swapaxes(1, 2)
        return unit_vectors(beams @ self.frame.to_beams.conj().T)

    @cached_property
    def grid(self) -> Grid:
        return priors.make_grid(self.space, self.tables)

    @cached_property
    def points(self) -> np.ndarray:
        """Of the grid along the delay axis: all are searched."""
        return np.arange(len(grid_positions(self.space, DELAY)))

    @cached_property
    def transforms(self) -> Transforms:
        matrices = self._to_delays, self._to_delays.conj().T
        return Transforms(*(np.ascontiguousarray(np.vstack([each.real, each.imag])) for each in matrices))

    @cached_property
    def _to_delays(self) -> np.ndarray:
        """The unitary matrix [delay, subband]."""
        transform = np.fft.ifft(np.eye(self.space.sizes[DELAY]), norm="ortho")
        return (geometry.straightening(self.space, DELAY)[:, None] * transform).astype(np.complex64)

    def _pursue(self, vectors: np.ndarray, limit: int) -> tuple[Fit, np.ndarray]:
        fits = new_fits(self.space, len(vectors), limit)
        scores = np.empty((len(vectors), limit))
        pursuit = self.breadth.pursuit
        precoder_kernels.pursue(self.space, self.grid, self.points, pursuit, self.transforms, vectors, fits, scores)
        return fits, scores

    def _phase_references(self, beams: Channels) -> np.ndarray:
        """For `beams` [report, layer, subband, beam], phases [report, start, layer, subband] that may line them up."""
        reports, layers, subbands, ports = beams.shape
        azimuths = self.space.sizes[AZIMUTH]
        # The first follows the strongest azimuth.
        by_azimuth = beams.reshape(-1, azimuths) @ self.grid.by_azimuth
        by_azimuth = by_azimuth.reshape(reports, layers, subbands, ports // azimuths, by_azimuth.shape[1])
        strongest = np.square(np.abs(by_azimuth)).sum(axis=(2, 3)).argmax(axis=2)
        in_beam = np.take_along_axis(by_azimuth, strongest[:, :, None, None, None], axis=4)[..., 0]
        # The second follows the wideband eigenvector, and the third the phase from each subband to the next.
        advances = np.angle(np.vecdot(beams[:, :, :-1], beams[:, :, 1:]))
        of_neighbours = np.pad(advances, ((0, 0), (0, 0), (1, 0))).cumsum(axis=2)
        return np.stack([_leading_phases(in_beam), _leading_phases(beams), of_neighbours], axis=1)


def as_vectors(beams: Channels) -> np.ndarray:
    """Complex [..., layer, subband, beam] as the kernels' vectors, with the leading axes joined."""
    layers, subbands, ports = beams.shape[-3:]
    by_subband = beams.reshape(-1, layers, subbands, ports).swapaxes(1, 2)
    parts = np.stack([by_subband.real, by_subband.imag], axis=3)
    return np.ascontiguousarray(parts.reshape(len(parts), subbands, 2 * layers, ports))


def _leading_phases(matrices: Channels) -> np.ndarray:
    """Of the leading left singular vector of each of `matrices` [..., subband, :], by repeated squaring."""
    gram = matrices @ matrices.conj().swapaxes(-1, -2)
    for _ in range(4):
        gram /= np.trace(gram, axis1=-2, axis2=-1).real[..., None, None] + np.float32(1e-30)
        gram = gram @ gram
    strongest = np.diagonal(gram, axis1=-2, axis2=-1).real.argmax(axis=-1)
    return np.angle(np.take_along_axis(gram, strongest[..., None, None], axis=-1)[..., 0])


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The flat indices of the `count` highest `scores` [report, candidate] of each report."""
    return (np.argsort(-scores)[:, :count] + scores.shape[1] * np.arange(len(scores))[:, None]).ravel()
