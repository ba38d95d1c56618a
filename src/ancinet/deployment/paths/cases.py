"""Reports that between them take every branch of a link's syntax.

They code channels that are made up here, so any link has them, and an export gives away none of a user's data.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ancinet.bitstream import sharing
from ancinet.bitstream.reports import MAX_BITS
from ancinet.codecs.paths import PathCodec
from ancinet.codecs.precoder import PrecoderCodec
from ancinet.codecs.rank_choice import RANK_BITS
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.data import Csi
from ancinet.csi.link import Link
from ancinet.deployment.paths import written
from ancinet.multipath.channel_kernels import NO_FLAG
from ancinet.multipath.frames import Frame
from ancinet.multipath.geometry import MAX_AXES, Space
from ancinet.multipath.pursuit import MAX_PATHS
from ancinet.multipath.records import PathSets, images_of

CLUSTERS = 4
PATHS_A_CLUSTER = 3
CLUSTER_WIDTH = 0.6  # bins
PATH_DECAY = 0.75  # of the amplitude, from each path to the next
SCATTER = 0.2  # its norm, among the clusters of a dense channel
LARGE_UNITS = 2.0**30  # beyond the steps that a header calls usual
EXTRA_BITS = 21, 88, 217, 470, 1000  # over the least budget. Some end inside a byte
LEAST_DENSE_BITS = 4000  # likewise
NOISE = 0.1  # its norm, beside the clusters of the channel that has no budget
STRAY_BITS = 300
STRAYS = 3


class Case(NamedTuple):
    name: str
    bits: int
    report: np.ndarray  # uint8 [byte]
    framed: np.ndarray | None = None  # uint8 [byte]: what is sent, if that is more than the report


def of_channels(codec: PathCodec, link: Link) -> Iterator[Case]:
    """Each is from the real encoder, but for the strays, which are random bits, and those that are `written`."""
    rng = Stream.of(0, Purpose.VALIDATE).generator()
    least = codec.least_bits(link)
    frames = [coder.frame for coder in codec.layout(link, least).coders]
    frame = frames[0]

    def channel(image: np.ndarray, scale: float = 1.0, frame: Frame = frame) -> Csi:
        csi = Csi.of_images(frame.channels(image, np.array([scale])), link)
        csi.noise_powers = np.zeros((1, 1))  # or the encoder would take a dense channel for noise
        return csi

    def case(name: str, csi: Csi, bits: int) -> Case:
        return Case(name, bits, codec.encode_reports(csi, bits)[0])

    yield case("blocked", channel(0 * _clusters(frame.space, rng)), least + EXTRA_BITS[1])
    yield case("least_budget", channel(_clusters(frame.space, rng)), least)
    for index, extra in enumerate(EXTRA_BITS):
        in_turn = frames[index % len(frames)]
        yield case(f"sparse_{least + extra}", channel(_clusters(in_turn.space, rng), frame=in_turn), least + extra)
    yield case("large_units", channel(_clusters(frame.space, rng), LARGE_UNITS), least + EXTRA_BITS[2])
    # With a bit for each real number, a residual pays.
    dense_bits = min(least + max(2 * link.entries, LEAST_DENSE_BITS), MAX_BITS)
    for name, decays in ("dense", True), ("dense_white", False):
        image = _clusters(frame.space, rng) + SCATTER * _scatter(frame.space, rng, decays)
        yield case(name, channel(image), dense_bits)
    yield case("diffuse", channel(_scatter(frame.space, rng, decays=True)), dense_bits)
    yield case("white", channel(_scatter(frame.space, rng, decays=False)), dense_bits)
    if codec.layout(link, MAX_BITS).flag_bits != NO_FLAG:
        yield from _linear(codec, channel(_clusters(frame.space, rng)))
    yield from _strays(least, rng)
    noisy = channel(_clusters(frame.space, rng) + NOISE * _scatter(frame.space, rng, decays=False))
    noisy.noise_powers = np.full((1, 1), NOISE**2 / link.entries)
    yield _without_budget(codec, noisy)
    layout = codec.layout(link, MAX_BITS)
    most_paths = written.weak_paths(frame.space, MAX_PATHS, rng)
    payload = written.of_channel(layout.coders[0], most_paths, layout.own_bits)
    yield Case("most_paths", MAX_BITS, _behind(0, layout.variant_bits, payload, MAX_BITS))


def of_precoders(codec: PrecoderCodec, link: Link) -> Iterator[Case]:
    """As `of_channels`."""
    rng = Stream.of(0, Purpose.VALIDATE).generator()
    least = codec.least_bits(link)
    coder = codec.coder_on(link)

    def case(name: str, image: np.ndarray, bits: int) -> Case:
        return Case(name, bits, codec.encode_reports(Csi.of_values(coder.precoders(image), link), bits)[0])

    yield case("blocked", 0 * _clusters(coder.space, rng), least + EXTRA_BITS[1])
    yield case("least_budget", _clusters(coder.space, rng), least)
    for extra in EXTRA_BITS:
        yield case(f"sparse_{least + extra}", _clusters(coder.space, rng), least + extra)
    yield case("diffuse", _scatter(coder.space, rng, decays=True), least + EXTRA_BITS[-1])
    yield from _strays(least, rng)
    chosen = case("rank_auto", _clusters(coder.space, rng), least + EXTRA_BITS[1])
    yield chosen._replace(framed=_behind(link.receivers - 1, RANK_BITS, chosen.report, RANK_BITS + chosen.bits))
    most_paths = written.weak_paths(coder.space, MAX_PATHS, rng)
    yield Case("most_paths", MAX_BITS, written.of_precoders(coder, most_paths, MAX_BITS))
    if link.receivers > 1:
        bits = least + EXTRA_BITS[-1]
        yield Case("rank_deficient", bits, written.of_precoders(coder, written.rank_deficient(coder.space, rng), bits))


def _behind(header: int, header_bits: int, payload: np.ndarray, bits: int) -> np.ndarray:
    """`header` and then `payload`, in `bits` bits: uint8 [byte]."""
    return sharing.join_payloads(np.array([header]), header_bits, payload[None], 1, bits)[0]


def _without_budget(codec: PathCodec, csi: Csi) -> Case:
    """A report of varying length. Paths end where only noise is left, so it has zeros to leave out."""
    bits = codec.usual_bits(csi.link)
    rows = codec.encode_reports(csi, bits)
    reports = replace(codec.empty_reports(csi.link, None), rows=rows[:, None])
    return Case("no_budget", bits, rows[0], np.frombuffer(reports.payloads[0], np.uint8))


def _linear(codec: PathCodec, csi: Csi) -> Iterator[Case]:
    """The encoder would choose paths for these channels, so its linear codec is asked directly."""
    assert codec.trained is not None
    least = codec.least_bits(csi.link) + codec.trained.linear.least_bits(csi.link)
    for bits in least + EXTRA_BITS[0], least + EXTRA_BITS[-1]:
        layout = codec.layout(csi.link, bits)
        payload = codec.trained.encode(csi, layout.own_bits, layout.flag_bits)[0]
        yield Case(f"linear_{bits}", bits, _behind(0, layout.variant_bits, payload, bits))


def _strays(least: int, rng: np.random.Generator) -> Iterator[Case]:
    bits = least + STRAY_BITS
    for index in range(STRAYS):
        report = np.packbits(rng.integers(2, size=bits))
        yield Case(f"stray_{index}", bits, report)


def _clusters(space: Space, rng: np.random.Generator) -> np.ndarray:
    """One image [1, row, column] of a few clusters of paths. The first has a gain of about 1."""
    count = CLUSTERS * PATHS_A_CLUSTER
    last_bins = np.array(space.sizes) - 1
    centres = np.tile(rng.random((CLUSTERS, MAX_AXES)) * last_bins, (PATHS_A_CLUSTER, 1))
    positions = (centres + CLUSTER_WIDTH * rng.standard_normal(centres.shape)).clip(0, last_bins)
    gains = rng.standard_normal((count, space.planes)) * PATH_DECAY ** np.arange(count)[:, None] / np.sqrt(space.planes)
    return images_of(space, PathSets(positions[None], gains[None], np.array([count])))


def _scatter(space: Space, rng: np.random.Generator, decays: bool) -> np.ndarray:
    """One Gaussian image [1, row, column] of unit norm. If it `decays`, it does so along every axis."""
    delays, azimuths, elevations = space.sizes
    image = rng.standard_normal((delays, elevations, space.planes, azimuths))
    if decays:
        delay, elevation, _, azimuth = np.ogrid[:delays, :elevations, :1, :azimuths]
        image *= np.exp(-delay / min(delays / 4, 8) - elevation / elevations - 2 * azimuth / azimuths)
    return (image / np.linalg.norm(image)).astype(np.float32).reshape(1, delays * elevations, -1)
