"""Sharpen the shipped path model for one site."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ancinet.codecs.image import FLOOR_SAMPLES
from ancinet.codecs.linear import KltCodec, examples_wanted
from ancinet.codecs.model_file import load
from ancinet.codecs.options import RatioOptions
from ancinet.codecs.path_channels import BATCH
from ancinet.codecs.path_site import RAREST_FLAG, PathSite
from ancinet.codecs.paths import PathCodec
from ancinet.codecs.subspace import principal_components
from ancinet.core.arrays import Channels
from ancinet.core.threads import map_rows
from ancinet.csi.data import Csi, as_csi
from ancinet.csi.link import Link
from ancinet.csi.noise_floor import mistaken_share
from ancinet.csi.nulls import filled
from ancinet.multipath.frames import Frame
from ancinet.multipath.learning import learn_channel_tables, learn_frame
from ancinet.multipath.model import PathModel, Prior
from ancinet.multipath.priors import guessed_tables
from ancinet.sources.images import ImagePairs
from ancinet.sources.pairs import Pairs

GENERAL = "paths"  # the shipped model that needs no training
LINEAR_SIZE = 256
LEAST_SHARE = 1e-5  # weaker components only blur the quantiser's classes
TRIAL_BITS = 64, 256  # an antenna
TRIAL_SAMPLES = 256
MOST_ENTRIES = 2**24  # of the reports that the tables are learned from


def train_paths(kind: Any, pairs: Pairs, options: RatioOptions) -> Any:
    general: Any = load(GENERAL)
    general.accept(pairs.link, pairs.source.name)
    site, images = KltCodec.frame(pairs)
    examples = images.examples(examples_wanted(images.shape))
    size = min(max(options.codeword_size(images.shape), LINEAR_SIZE), 2 * examples.noisy[0].size)
    linear = KltCodec.of_examples(examples, size, site, pairs.rng, LEAST_SHARE)

    noisy = _reports(pairs.training(max(1, MOST_ENTRIES // (pairs.link.entries * pairs.source.steps))).noisy)
    link = noisy.link
    by_report = noisy.images.reshape(len(noisy), -1, link.panel.ports)
    frame = learn_frame(by_report, link)
    tables = learn_channel_tables(by_report, frame, general.model.tables_for(frame.space, relative=False))
    codec = kind(linear.shape, PathModel((Prior(frame.space, tables),)), _site(linear, frame, flag_bits=2))
    codec.site = site

    if (clean := pairs.validation(-(-FLOOR_SAMPLES // pairs.samples_a_user)).clean) is not None:
        few = _reports(clean)[:FLOOR_SAMPLES]
        share = mistaken_share(few.plain, few.plain - codec.estimate(few))
        codec.site = replace(site, own_floors=site.own_floors._replace(residual=share))
    codec.trained = _site(linear, frame, _flag_bits(codec, noisy[-max(1, TRIAL_SAMPLES // link.receivers) :]))
    return codec


def fit_denoiser(examples: ImagePairs, rng: np.random.Generator) -> Callable[[Channels], Channels]:
    """The codec's estimate alone, which needs no tables or quantiser and so is learned in seconds."""
    _, rows, columns = examples.noisy.shape
    size = min(LINEAR_SIZE, 2 * rows * columns)
    linear = KltCodec((rows, columns), size, *principal_components(examples, size // 2, rng))
    frame = learn_frame(examples.noisy, Link.bare((rows, columns)))
    model = PathModel((Prior(frame.space, guessed_tables(frame.space, relative=False)),))
    codec = PathCodec((rows, columns), model, _site(linear, frame, RAREST_FLAG))
    return lambda noisy: map_rows(lambda some: codec.estimate(as_csi(some)), noisy, rows=BATCH)


def _reports(csi: Csi) -> Csi:
    """Each report that is not blocked as a user of its own, with its nulls filled."""
    whole = filled(csi)
    reports = Csi.of_images(whole.images, whole.link)
    return reports[reports.energies()[:, 0] > 0]


def _site(linear: KltCodec, frame: Frame, flag_bits: int) -> PathSite:
    gains = np.ones(frame.link.panel.ports, np.complex64) if frame.antenna_gains is None else frame.antenna_gains
    return PathSite(linear, flag_bits, frame.period, gains)


def _flag_bits(codec: PathCodec, trial: Csi) -> int:
    """The length of flag that suits how often the linear codec wins."""
    assert codec.trained is not None
    budgets = [max(bits * trial.link.receivers, codec.least_bits(trial.link)) for bits in TRIAL_BITS]
    wins = [
        PathSite.is_linear(codec.encode_reports(trial, bits), codec.trained.flag_bits_on(trial.link, bits))
        for bits in budgets
    ]
    share = np.mean(wins)
    return 0 if share > 7 / 8 else int(np.clip(np.rint(-np.log2(share + 1e-3)), 1, RAREST_FLAG))
