"""The export of a precoder network. Its halves take one layer a sample, as real [sample, subband, port, part]."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ancinet.backends.folding import folded
from ancinet.codecs.neural_precoder import NeuralPrecoderCodec
from ancinet.core.streams import Purpose, Stream
from ancinet.csi.metrics import sgcs
from ancinet.deployment import files
from ancinet.deployment.halves import Names, write_halves
from ancinet.deployment.int8.rewrite import Calibration
from ancinet.sources.options import ReadOptions
from ancinet.sources.scenarios import check_options_apply, open_source

NAMES = Names("precoder", ["codeword", "orientation"])
VECTOR_BITS = 128  # a layer, unless the model has one length


class Handset(nn.Module):
    """Precoders of any norms and phases to codewords [sample, size] and orientations, int64 [sample]."""

    def __init__(self, codec: NeuralPrecoderCodec) -> None:
        super().__init__()
        self.orientation = codec.orientation
        self.network = folded(codec.network.handset)

    def forward(self, precoder: Tensor) -> tuple[Tensor, Tensor]:
        planes, orientation = self.orientation(precoder.permute(0, 3, 1, 2))
        return self.network(planes), orientation


class BaseStation(nn.Module):
    """Codewords [sample, size] and their orientations [sample] to precoders of unit norm in each subband."""

    def __init__(self, codec: NeuralPrecoderCodec) -> None:
        super().__init__()
        self.orientation = codec.orientation
        self.network = folded(codec.network.decoder)

    def forward(self, codeword: Tensor, orientation: Tensor) -> Tensor:
        return self.orientation.restored(self.network(codeword), orientation).permute(0, 2, 3, 1)


def write_files(
    codec: NeuralPrecoderCodec, data: Any, reading: ReadOptions, options: files.HalfOptions, folder: Path
) -> None:
    """Those that `files.OF_PRECODERS` names."""
    layers = _layers(codec, data, reading, options.samples)
    write_halves(Handset(codec), BaseStation(codec), NAMES, Calibration(layers, layers, _error), options, folder)
    tables = codec.quantiser.tensors() | {"orientation_bits": np.array(codec.orientation.bits)}
    files.save_arrays(folder / files.QUANTISER, tables)
    for name in files.PAYLOAD, files.PRECODER_PAYLOAD:
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    files.save_arrays(folder / files.TEST_VECTORS, _test_vectors(codec, folder, layers[: files.VECTORS]))


def _error(recovered: np.ndarray, reference: np.ndarray) -> float:
    return 1 - sgcs(files.from_parts(recovered), files.from_parts(reference))


def _layers(codec: NeuralPrecoderCodec, data: Any, options: ReadOptions, samples: int) -> np.ndarray:
    check_options_apply(options, data)
    stream = Stream.of(0, Purpose.VALIDATE)
    if data is None:  # test vectors of noise still show that a port is right
        return stream.generator().standard_normal((files.VECTORS, *codec.shape, 2), np.float32)
    source = open_source(data, options, stream, samples, precoders=True)
    precoders = codec.take(source.read(0, min(len(source), samples)))
    return files.as_parts(precoders.plain[:samples])


def _test_vectors(codec: NeuralPrecoderCodec, folder: Path, layers: np.ndarray) -> dict[str, np.ndarray]:
    """What the exported files give at each step."""
    bits = codec.default_bits or VECTOR_BITS
    codewords, orientations = files.run_onnx(folder / files.HANDSET, {"precoder": layers})
    payloads = codec.pack_layers(codewords, orientations, bits)
    unpacked, _ = codec.unpack_layers(payloads, bits)
    (recovered,) = files.run_onnx(folder / files.BASE_STATION, {"codeword": unpacked, "orientation": orientations})
    return {
        "precoder": layers,
        "codeword": codewords,
        "orientation": orientations,
        "bits": np.array(bits),
        "payload": payloads,
        "unpacked_codeword": unpacked,
        "recovered": recovered,
    }
