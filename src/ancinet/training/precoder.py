"""Learn the precoder codec's priors, from precoders or from the channels behind them."""

from dataclasses import asdict

from ancinet.codecs.base import Codec
from ancinet.codecs.precoder import PrecoderCodec
from ancinet.core.arrays import energies
from ancinet.core.errors import AncinetError
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.precoders import as_precoders
from ancinet.sources.files.reader import Reading
from ancinet.sources.scenarios import open_source
from ancinet.training.job import Job

SAMPLES = 4000


def fit_precoder_codec(job: Job, reading: Reading) -> Codec:
    source = open_source(job.data, reading, Stream.of(job.seed, Purpose.TRAIN), job.samples or SAMPLES)
    scenario, precoders = getattr(source, "scenario", None), as_precoders(source)
    samples = precoders.read(0, min(len(precoders), job.samples or SAMPLES))
    if not energies(samples).any():
        raise AncinetError("every training sample is all zeros")
    codec = PrecoderCodec.fit_precoders(samples[energies(samples) > 0], job.array or getattr(scenario, "array", None))
    codec.record["scenario"] = scenario and asdict(scenario)
    return codec
