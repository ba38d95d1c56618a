"""The export of a network that codes channels. Its halves take real [sample, delay, angle, part]."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ancinet.backends.folding import folded
from ancinet.bitstream.scaling import HEADROOM
from ancinet.codecs.image import ImageCodec
from ancinet.codecs.neural import NeuralCodec
from ancinet.core.arrays import Channels, chunk_rows
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.data import as_csi
from ancinet.csi.metrics import nmse_db
from ancinet.csi.noise import corrupt
from ancinet.csi.nulls import filled
from ancinet.deployment import files
from ancinet.deployment.files import VECTORS, HalfOptions, as_parts, run_onnx, save_arrays
from ancinet.deployment.halves import Names, write_halves
from ancinet.deployment.int8.rewrite import Calibration
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import check_options_apply, open_source

NAMES = Names("channel", ["codeword", "scale"])
TINY = 1e-37
VECTOR_BITS = 512
CNR_DB = 10  # of the test vectors, and of half of the samples that calibrate int8
OTHER_CNRS_DB = 0, 20  # of the other half, so that the ranges hold for these too


class Handset(nn.Module):
    """Channels [sample, delay, angle, part] to codewords [sample, size] and scales [sample], in the channels' unit."""

    def __init__(self, codec: NeuralCodec) -> None:
        super().__init__()
        self.network = folded(codec.network.handset)

    def forward(self, channel: Tensor) -> tuple[Tensor, Tensor]:
        largest = channel.abs().amax(dim=(1, 2, 3), keepdim=True).clamp(min=TINY)  # squares of tiny gains underflow
        power = (channel / largest).square().sum(dim=3, keepdim=True)
        relative_peak = power.amax(dim=(1, 2), keepdim=True).sqrt()
        scale = largest * HEADROOM * relative_peak
        planes = (channel / scale.clamp(min=TINY)).permute(0, 3, 1, 2)
        return self.network(planes), scale.flatten()


class BaseStation(nn.Module):
    """Codewords [sample, size] and their scales [sample] to channels [sample, delay, angle, part]."""

    def __init__(self, codec: NeuralCodec) -> None:
        super().__init__()
        self.network = folded(codec.network.decoder)

    def forward(self, codeword: Tensor, scale: Tensor) -> Tensor:
        return self.network(codeword).permute(0, 2, 3, 1) * scale[:, None, None, None]


def write_files(codec: NeuralCodec, data: Any, reading: ReadOptions, options: HalfOptions, folder: Path) -> None:
    """Those that `files.OF_CHANNELS` names."""
    clean = _channels(codec, data, reading, options.samples)
    noisy = _noisy(clean, CNR_DB)
    if options.int8:
        first = max(VECTORS, len(clean) // 2)
        for turn, cnr_db in enumerate(OTHER_CNRS_DB):
            rows = slice(first + turn, None, len(OTHER_CNRS_DB))
            noisy[rows] = _noisy(clean, cnr_db)[rows]
    calibration = Calibration(as_parts(noisy), as_parts(clean), _error)
    write_halves(Handset(codec), BaseStation(codec), NAMES, calibration, options, folder)
    save_arrays(folder / files.QUANTISER, codec.quantiser.tensors())
    shutil.copyfile(Path(__file__).with_name(files.PAYLOAD), folder / files.PAYLOAD)
    save_arrays(folder / files.TEST_VECTORS, _test_vectors(codec, folder, clean[:VECTORS], noisy[:VECTORS]))


def _noisy(clean: Channels, cnr_db: float) -> Channels:
    return corrupt(as_csi(clean), cnr_db, "gaussian", Stream.of(0, Purpose.VALIDATE, Purpose.NOISE)).plain


def _error(recovered: np.ndarray, reference: np.ndarray) -> float:
    return 10 ** (nmse_db(files.from_parts(recovered), files.from_parts(reference)) / 10)


def _channels(codec: ImageCodec, data: Any, options: ReadOptions, samples: int) -> Channels:
    """Up to that many clean images of the model's own size."""
    check_options_apply(options, data)
    stream = Stream.of(0, Purpose.VALIDATE)
    if data is None:  # test vectors of noise still show that a port is right
        return corrupt(as_csi(np.ones((VECTORS, *codec.shape), np.complex64)), -30, "gaussian", stream).plain
    codec.check_rows(options.delay_rows)
    source = open_source(data, options, stream, samples, shape=codec.shape)
    window = codec.window(codec.coded_link(source.link, source.name))
    count = min(samples, max(files.LEAST_SAMPLES, chunk_rows(codec.shape) // 8))  # large images would fill the memory
    csi = filled(source.read(0, min(len(source), count)))
    return window.cut(csi, window.place(csi), window.rows)[:count]


def _test_vectors(codec: Any, folder: Path, clean: Channels, noisy: Channels) -> dict[str, np.ndarray]:
    """What the exported files give at each step."""
    codewords, scales = run_onnx(folder / files.HANDSET, {"channel": as_parts(noisy)})
    (recovered,) = run_onnx(folder / files.BASE_STATION, {"codeword": codewords, "scale": scales})
    payloads = codec.quantiser.pack(codewords, scales, VECTOR_BITS)
    unpacked = dict(
        zip(("unpacked_codeword", "unpacked_scale"), codec.quantiser.unpack(payloads, VECTOR_BITS), strict=True)
    )
    floats = {
        "clean": as_parts(clean),
        "noisy": as_parts(noisy),
        "codeword": codewords,
        "scale": scales,
        "recovered": recovered,
    }
    return floats | {"bits": np.array(VECTOR_BITS), "payload": payloads} | unpacked
