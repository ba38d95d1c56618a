"""The precoder codec: one model for every payload."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from ancinet.codecs.base import Codec, Cost
from ancinet.core.arrays import Channels, Shape, Tensors
from ancinet.core.threads import map_rows
from ancinet.csi.precoders import Array, antenna_array, unit_vectors
from ancinet.multipath import precoding as kernels
from ancinet.multipath.coder import Coded, most_paths
from ancinet.multipath.fit import Fit, new_fits
from ancinet.multipath.learning import learn_priors
from ancinet.multipath.priors import first_tables, read_tables, search_penalties, table_tensors
from ancinet.multipath.space import (
    AZIMUTH,
    DELAY,
    ELEVATION,
    Grid,
    Space,
    from_images,
    make_grid,
    make_space,
    straightening,
    to_images,
)
from ancinet.multipath.syntax import Tables

BUDGETS = 48, 62, 84, 111, 139, 168, 220, 279, 384
BATCH = 8
STARTS = 3
# This over the budget is how many starts are coded in full: short payloads gain the most, and cost the least.
SEARCH_BITS = 335


def _space(subbands: int, array: Array) -> Space:
    return make_space(subbands, subbands, *array)


class PrecoderCodec(Codec):
    name = "precoder"
    task = "precoder"
    default_bits = 168

    def __init__(self, shape: Shape, array: Array, tables: Tables) -> None:
        super().__init__(shape)
        self.array, self.tables, self.space = array, tables, _space(shape[0], array)

    @classmethod
    def fit_precoders(cls, precoders: Channels, array: Any) -> Self:
        shape = precoders.shape[1], precoders.shape[2]
        array = antenna_array(array, shape[1])
        space = _space(shape[0], array)

        def code(tables: Tables, samples: Channels, bits: int) -> Coded:
            return cls(shape, array, tables)._code(samples, bits, starts=1)

        return cls(shape, array, learn_priors(space, first_tables(space, relative=True), precoders, code, BUDGETS))

    @cached_property
    def _search(self) -> tuple[Grid, np.ndarray]:
        return make_grid(self.space), search_penalties(self.space, self.tables)

    @cached_property
    def _to_delays(self) -> np.ndarray:
        return straightening(self.space, DELAY)[:, None] * np.fft.ifft(np.eye(self.shape[0]), norm="ortho")

    @cached_property
    def _to_beams(self) -> np.ndarray:
        """The unitary matrix from ports to [elevation, polarisation, azimuth]."""
        (azimuths, elevations, polarisations), ports = self.array, self.shape[1]
        beams = np.fft.fft2(np.eye(ports).reshape(ports, polarisations, azimuths, elevations), norm="ortho")
        beams *= np.outer(straightening(self.space, AZIMUTH), straightening(self.space, ELEVATION))
        return beams.transpose(0, 3, 1, 2).reshape(ports, ports)

    def _starts(self, beams: np.ndarray, count: int) -> np.ndarray:
        """Versions [sample, start, subband, beam] whose subbands are in phase on one reference or another."""
        azimuths, elevations, polarisations = self.array
        grid = self._search[0].columns
        panels = beams.reshape(len(beams), self.shape[0], elevations * polarisations, azimuths) @ grid
        strongest = np.square(np.abs(panels)).sum(axis=(1, 2)).argmax(axis=1)
        in_beam = panels[np.arange(len(beams)), :, :, strongest]
        wideband = np.linalg.eigh(beams @ beams.conj().swapaxes(1, 2))[1]
        references = [np.linalg.svd(in_beam, full_matrices=False)[0][:, :, 0], wideband[:, :, -1]]
        # The third start follows the phase from each subband to the next.
        links = np.vecdot(beams[:, :-1], beams[:, 1:])
        references.append(np.exp(1j * np.pad(np.angle(links), ((0, 0), (1, 0))).cumsum(axis=1)))
        return beams[:, None] * np.exp(-1j * np.angle(np.stack(references[:count], axis=1)))[..., None]

    def _code(self, precoders: Channels, bits: int, starts: int = STARTS) -> Coded:
        (azimuths, elevations, polarisations), count, limit = self.array, len(precoders), most_paths(self.space, bits)
        versions = self._starts(unit_vectors(precoders) @ self._to_beams, starts)
        images = to_images(versions.reshape(count * starts, self.shape[0] * elevations, polarisations, azimuths))
        vectors, forward = images.reshape(count * starts, self.shape[0], 2 * self.shape[1]), self._to_delays
        transform = np.array([forward.real, forward.imag, forward.real.T, -forward.imag.T], np.float32)
        fits, scores = new_fits(self.space, len(vectors), limit), np.empty((len(vectors), limit))
        kernels.pursue(self.space, *self._search, transform, vectors, fits, scores)
        likely = scores[:, limit // 2 :].sum(axis=1)
        tried = min(starts, max(1, SEARCH_BITS // bits))
        rows = (np.argsort(-likely.reshape(count, starts))[:, :tried] + starts * np.arange(count)[:, None]).ravel()
        coded, chosen = Coded.empty(np.zeros(len(rows), np.int64), bits), Fit(*(array[rows] for array in fits))
        kernels.encode(self.space, self.tables, transform, vectors[rows], chosen, bits, tuple(coded))
        recovered = self._decode(coded.payloads, bits).reshape(count, tried, *self.shape)
        matches = np.square(np.abs(np.vecdot(recovered, unit_vectors(precoders)[:, None]))).sum(axis=2)
        return Coded(*(array[matches.argmax(axis=1) + tried * np.arange(count)] for array in coded))

    def _encode(self, noisy: Channels, bits: Any) -> np.ndarray:
        return map_rows(lambda some: self._code(some, bits).payloads, noisy, rows=BATCH)

    def _decode(self, rows: np.ndarray, bits: Any) -> Channels:
        azimuths, elevations, polarisations = self.array
        images = np.zeros((len(rows), self.shape[0] * elevations, 2 * polarisations * azimuths), np.float32)
        kernels.decode(self.space, self.tables, np.array(rows), bits, images)
        beams = self._to_delays.conj().T @ from_images(images, self.space).reshape(len(rows), *self.shape)
        return unit_vectors(beams @ self._to_beams.conj().T)

    def costs(self) -> tuple[Cost, Cost]:
        half = Cost(sum(table.size for table in self.tables[:5]), None)
        return half, half

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"array": list(self.array)}, table_tensors(self.tables)

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        array = antenna_array(settings["array"], shape[1])
        return cls(shape, array, read_tables(_space(shape[0], array), True, tensors))
