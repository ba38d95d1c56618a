"""Between a link's data and the images that paths are fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ancinet.bitstream import scaling
from ancinet.core.arrays import Channels, energies
from ancinet.csi.link import Link
from ancinet.multipath import geometry
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, Space


@dataclass(frozen=True, eq=False)
class Frame:
    """A user's antennas or layers, and both polarisations, share their paths: each is a gain of every path."""

    link: Link
    period: int  # of the delay axis, in rows
    antenna_gains: np.ndarray | None = None  # complex [port]: what each multiplies the ideal array's response by

    @cached_property
    def space(self) -> Space:
        columns, rows, polarisations = self.link.panel.sizes
        azimuths, elevations = (columns, rows) if columns > 1 else (rows, 1)  # an upright line is a line too
        gains = polarisations * self.link.receivers
        return geometry.make_space(self.link.band.subcarriers, self.period, azimuths, elevations, gains)

    @cached_property
    def to_beams(self) -> np.ndarray:
        """The unitary matrix [port, elevation × polarisation × azimuth], for an ideal array."""
        ports = self.link.panel.ports
        sizes = self.link.panel.polarisations, self.space.sizes[AZIMUTH], self.space.sizes[ELEVATION]
        beams = np.fft.fft2(np.eye(ports).reshape(ports, *sizes), norm="ortho")
        beams *= np.outer(geometry.straightening(self.space, AZIMUTH), geometry.straightening(self.space, ELEVATION))
        return beams.transpose(0, 3, 1, 2).reshape(ports, ports).astype(np.complex64)

    def images(self, channels: Channels) -> tuple[np.ndarray, np.ndarray]:
        """Images of unit norm for `channels` [report × rx, delay, angle], and each report's norm."""
        link = self.link
        rows, ports = link.shape
        reports = channels.reshape(-1, link.receivers * rows, ports)
        norms = np.sqrt(energies(reports))
        beams = (scaling.divide(reports, norms).reshape(-1, ports) @ self._from_angles).reshape(reports.shape)
        if self.antenna_gains is not None:
            calibrated = np.sqrt(energies(beams))
            beams = scaling.divide(beams, calibrated)
            norms *= calibrated
        return self.arranged(beams.reshape(-1, link.receivers, rows, ports) * self._delay_phases), norms

    def channels(self, images: np.ndarray, scales: np.ndarray) -> Channels:
        """Undo `images`."""
        link = self.link
        rows, ports = link.shape
        beams = self.by_receiver(images) * self._delay_phases.conj()
        reports = (beams.reshape(-1, ports) @ self._to_angles).reshape(-1, link.receivers * rows, ports)
        return scaling.multiply(reports, scales).reshape(-1, rows, ports)

    def arranged(self, beams: np.ndarray) -> np.ndarray:
        """Complex [report, rx, delay, beam] in the layout of images."""
        count, receivers, rows, _ = beams.shape
        _, azimuths, elevations = self.space.sizes
        by_row = beams.reshape(count, receivers, rows * elevations, self.link.panel.polarisations, azimuths)
        images = geometry.new_images(self.space, count)
        planes = images.reshape(count, rows * elevations, receivers, by_row.shape[3], 2, azimuths).swapaxes(1, 2)
        planes[..., 0, :] = by_row.real
        planes[..., 1, :] = by_row.imag
        return images

    def by_receiver(self, images: np.ndarray) -> Channels:
        """Undo `arranged`."""
        link = self.link
        shape = *images.shape[:2], link.receivers, link.panel.polarisations, 2, self.space.sizes[AZIMUTH]
        planes = images.reshape(shape).swapaxes(1, 2)
        beams = np.empty(planes[..., 0, :].shape, np.complex64)
        beams.real = planes[..., 0, :]
        beams.imag = planes[..., 1, :]
        return beams.reshape(len(images), link.receivers, *link.shape)

    @cached_property
    def _delay_phases(self) -> np.ndarray:
        return geometry.straightening(self.space, DELAY).astype(np.complex64)[:, None]

    @cached_property
    def _gains(self) -> np.ndarray:
        return np.ones(self.link.panel.ports) if self.antenna_gains is None else self.antenna_gains

    @cached_property
    def _from_angles(self) -> np.ndarray:
        return np.fft.ifft(self.to_beams / self._gains[:, None], axis=0, norm="ortho").astype(np.complex64)

    @cached_property
    def _to_angles(self) -> np.ndarray:
        return np.fft.fft(self.to_beams.conj().T * self._gains, axis=1, norm="ortho").astype(np.complex64)
