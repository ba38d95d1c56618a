"""The path codec's memory for channels: it follows each path, with its Doppler shift, as a track."""

from typing import NamedTuple

import numpy as np

from ancinet.bitstream.reports import payload_bytes
from ancinet.codecs.memory import Written
from ancinet.codecs.path_channels import ChannelPathCodec
from ancinet.core.arrays import energies
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.csi.noise_floor import estimate_noise_power
from ancinet.csi.nulls import filled
from ancinet.multipath.frames import Frame
from ancinet.multipath.tracks import fitting, syntax, waves
from ancinet.multipath.tracks.encoder import best_update
from ancinet.multipath.tracks.state import State, advanced, fresh_state, updated, waves_of

WIDEST_JUMP = 100.0  # a report that is so many times stronger or weaker than the tracks has nothing to do with them
LARGEST_GAIN = 2.0**112  # stray bytes must not overflow
CLEARLY_BETTER = 0.7  # of the least error of a report alone; an update below that is not compared with one
BITS_A_PATH = 10  # at the least, in a report alone, beside two for each plane
MARGIN = 1.05  # times the error of a report alone, that an update may have for the sake of later ones


class Alone(NamedTuple):
    """A report that stood alone. It is decoded only when its estimate is wanted."""

    payload: np.ndarray  # uint8 [byte]
    bits: int


class Followed(NamedTuple):
    """What both ends know of one user."""

    frame: Frame
    state: State
    alone: Alone | None = None  # the newest report, if it stood alone: it may hold more than paths


class ChannelMemory:
    """A `Memory` for the channels of one `link`."""

    depth = 8

    def __init__(self, codec: ChannelPathCodec, link: Link) -> None:
        self.codec = codec
        self.link = link

    def write(self, past: Csi, shared: Followed | None, bits_alone: int, bits_of_update: int) -> Written:
        newest = past.at(past.steps - 1)
        if shared is None or not _is_related(shared.state, newest):
            return self._alone(newest, bits_alone)
        noise = _noise_power(newest)
        update = self._update(past, shared, noise, bits_of_update)
        if update is None:
            return self._alone(newest, bits_alone)
        error = self._distance(update.shared, newest) - noise * self.link.live_entries
        if error < CLEARLY_BETTER * _beyond_one_report(update.shared, bits_alone):
            return update
        alone = self._alone(newest, bits_alone)
        # Stein's estimate: a report alone seems nearer than it is, by the noise that it has absorbed.
        absorbed = alone.shared.state.tracks.gains.size + len(alone.shared.state.tracks.gains)
        error_alone = self._distance(alone.shared, newest) + noise * (absorbed - self.link.live_entries)
        return update if error < error_alone + (MARGIN - 1) * max(error_alone, 0) else alone

    def read_alone(self, payload: np.ndarray, bits: int) -> Followed:
        frame, sent = self.codec.sent_paths(payload, bits, self.link)
        return Followed(frame, fresh_state(frame.space, *sent), Alone(payload, bits))

    def read_update(self, shared: Followed, payload: np.ndarray, bits: int) -> Followed:
        space = shared.frame.space
        own_bits = np.packbits(np.unpackbits(payload, count=bits))
        return Followed(shared.frame, updated(space, shared.state, syntax.read(space, shared.state, own_bits)))

    def coast(self, shared: Followed) -> Followed:
        # With no Doppler shifts yet, the best guess is the report that stood alone.
        return shared._replace(state=shared.state._replace(tracks=advanced(shared.state.tracks)))

    def recovered(self, shared: Followed) -> Csi:
        if shared.alone is not None:
            return self.codec.decode_reports(shared.alone.payload[None], shared.alone.bits, self.link)
        frame = shared.frame
        tracks = shared.state.tracks
        scale = np.abs(tracks.gains).max(initial=1e-300)
        now = waves_of(frame.space, tracks, scale)
        stack = waves.stack_of(waves.functions_of(frame.space, now.coordinates, fitting.NOW), now.gains[:, None])
        image = stack.view(np.float32).transpose(2, 0, 3, 1).reshape(1, len(stack), -1)
        return Csi.of_images(frame.channels(image, np.array([min(scale, LARGEST_GAIN)])), self.link)

    def _alone(self, report: Csi, bits: int) -> Written:
        payload = self.codec.encode_reports(report, bits)[0]
        return Written(True, payload, self.read_alone(payload, bits))

    def _update(self, past: Csi, shared: Followed, noise: float, bits: int) -> Written | None:
        space = shared.frame.space
        images, norms = shared.frame.images(filled(past).plain)
        scale = float(norms[-1])
        window = fitting.past_of(space, images, np.minimum(norms / scale, WIDEST_JUMP), noise / scale**2)
        update = best_update(space, shared.state, window, scale, bits)
        if update is None:
            return None
        payload = syntax.write(space, shared.state, update, payload_bytes(bits))
        return Written(False, payload, Followed(shared.frame, updated(space, shared.state, update)))

    def _distance(self, shared: Followed, report: Csi) -> float:
        missed = report.stored - report.aligned(self.recovered(shared))
        return float(energies(missed.reshape(-1, *self.link.shape)).sum())


def _is_related(state: State, report: Csi) -> bool:
    """Whether the tracks might help to describe `report`."""
    ours = np.linalg.norm(state.tracks.gains)
    theirs = np.sqrt(report.energies().item())
    return bool(ours < WIDEST_JUMP * theirs and theirs < WIDEST_JUMP * ours)


def _beyond_one_report(shared: Followed, bits: int) -> float:
    """The energy of the tracks that a report alone could not hold."""
    space = shared.frame.space
    now = waves_of(space, shared.state.tracks, 1.0)
    gram = waves.spatial_overlaps(waves.functions_of(space, now.coordinates, fitting.NOW))
    coefficients = waves.gram_schmidt(gram).T @ gram @ now.gains
    strongest_first = np.sort(np.vecdot(coefficients, coefficients).real)[::-1]
    return float(strongest_first[1 + bits // (BITS_A_PATH + 2 * space.planes) :].sum())


def _noise_power(report: Csi) -> float:
    """In one entry."""
    if report.noise_powers is not None:
        return float(report.noise_powers.item())
    return float(estimate_noise_power(report.plain).mean())
