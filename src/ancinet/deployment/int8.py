"""Quantise an exported half: every convolution and dense layer multiplies int8 weights by int8 activations."""

import logging
from pathlib import Path

import numpy as np
from onnxruntime import quantization

from ancinet.core.threads import spans

PRODUCTS = ["Conv", "Gemm"]


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: dict[str, np.ndarray]) -> None:
        count = len(next(iter(inputs.values())))
        self.batches = ({name: values[span] for name, values in inputs.items()} for span in spans(count, 8))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def quantise(path: Path, inputs: dict[str, np.ndarray]) -> None:
    """Replace the file by its int8 form, calibrated on `inputs`."""
    logging.disable(logging.WARNING)  # ONNX Runtime gives advice through the root logger
    try:
        options = {"OpTypesToExcludeOutputQuantization": PRODUCTS}
        quantization.quantize_static(
            path, path, _Calibration(inputs), op_types_to_quantize=PRODUCTS, per_channel=True, extra_options=options
        )
    finally:
        logging.disable(logging.NOTSET)
