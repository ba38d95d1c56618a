"""Make the shipped `paths`, which needs no training: tables for each kind of link, from generated channels.

Run it as `python -m ancinet.training.general_paths -o paths.safetensors`. It needs the `sionna` extra.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from ancinet.codecs.paths import PathCodec
from ancinet.codecs.precoder import learn_prior
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.data import Csi
from ancinet.csi.link import Panel
from ancinet.csi.noise import corrupt
from ancinet.csi.precoders import precoders_of
from ancinet.multipath.frames import Frame
from ancinet.multipath.learning import learn_channel_tables
from ancinet.multipath.model import PathModel, Prior
from ancinet.multipath.priors import guessed_tables
from ancinet.sources.base import GeneratedSource
from ancinet.sources.scenarios import scenario

COMMAND = "python -m ancinet.training.general_paths"
STREAM = Stream.of(0, Purpose.TRAIN)
USERS = 800
PATHS = 25_000  # that each prior is learned from
CNRS_DB = 0, 40
WHOLE_PANEL = Panel(8, 4, 2)


def _drawn(name: str, users: int, **settings: object) -> Csi:
    return GeneratedSource(scenario(name, **settings), STREAM, users).read_all()


def _part(csi: Csi, panel: Panel, receivers: int) -> Csi:
    """What a corner of the array and some of the user's antennas see."""
    columns, rows, polarisations = WHOLE_PANEL.sizes
    values = csi.values.reshape(*csi.values.shape[:4], polarisations, columns, rows)
    part = values[:, :, :receivers, :, : panel.polarisations, : panel.columns, : panel.rows]
    link = replace(csi.link, panel=panel, receivers=receivers)
    return Csi.of_values(np.ascontiguousarray(part).reshape(*part.shape[:4], panel.ports), link)


def _channel_prior(clean: Csi) -> Prior:
    rng = STREAM.child(Purpose.SHUFFLE).generator()
    live = clean[rng.permutation(np.flatnonzero(clean.energies()[:, 0] > 0))]
    noisy = corrupt(live, rng.uniform(*CNRS_DB, len(live)), "gaussian", STREAM.child(Purpose.NOISE), 0)
    frame = Frame(noisy.link, noisy.link.band.uncut or noisy.link.band.subcarriers)
    by_report = noisy.images.reshape(len(noisy), -1, noisy.link.panel.ports)
    start = guessed_tables(frame.space, relative=False)
    return Prior(frame.space, learn_channel_tables(by_report, frame, start, PATHS))


def priors() -> Iterator[Prior]:
    """For a line of ports, for a panel, for two and eight gains a path, and for precoders of three ranks."""
    indoor = _drawn("indoor", USERS)
    outdoor = _drawn("outdoor", USERS // 2)
    yield _channel_prior(Csi.of_images(np.concatenate([indoor.images, outdoor.images]), indoor.link))
    macro = _drawn("uma", USERS, array=WHOLE_PANEL.sizes)
    for panel, receivers in (Panel(8, 4, 1), 1), (Panel(8, 2, 2), 1), (Panel(8, 2, 2), 4):
        yield _channel_prior(_part(macro, panel, receivers))
    for rank in 1, 2, 4:
        precoders = precoders_of(_part(macro, Panel(8, 2, 2), 4), rank=rank)
        yield learn_prior(precoders, precoders.link, paths=PATHS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", required=True)
    output = parser.parse_args().output
    codec = PathCodec((32, 32), PathModel(tuple(priors())))
    codec.record = {"command": COMMAND, "ancinet_version": version("ancinet"), "scenario": None}
    codec.save(output)


if __name__ == "__main__":
    main()
