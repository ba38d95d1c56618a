"""The precoder codec: one model for every payload."""

from typing import Any, Self

import numpy as np

from ancinet.codecs.base import Codec, Cost
from ancinet.core.arrays import Channels, Shape, Tensors
from ancinet.csi.precoders import antenna_array
from ancinet.multipath.precoder_coder import PrecoderCoder


class PrecoderCodec(Codec):
    name = "precoder"
    task = "precoder"
    default_bits = 168

    def __init__(self, shape: Shape, coder: PrecoderCoder) -> None:
        super().__init__(shape)
        self.coder = coder
        self.array = coder.array

    @classmethod
    def fit_precoders(cls, precoders: Channels, array: Any) -> Self:
        _, subbands, ports = precoders.shape
        return cls((subbands, ports), PrecoderCoder.learn(precoders, antenna_array(array, ports)))

    def _encode(self, noisy: Channels, bits: Any) -> np.ndarray:
        return self.coder.encode(noisy, bits)

    def _decode(self, rows: np.ndarray, bits: Any) -> Channels:
        return self.coder.decode(rows, bits)

    def costs(self) -> tuple[Cost, Cost]:
        half = Cost(self.coder.parameters, None)
        return half, half

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"array": list(self.array)}, self.coder.tensors()

    @classmethod
    def from_state(cls, name: str, shape: Shape, settings: dict[str, Any], tensors: Tensors) -> Self:
        subbands, ports = shape
        return cls(shape, PrecoderCoder.from_tensors(subbands, antenna_array(settings["array"], ports), tensors))
