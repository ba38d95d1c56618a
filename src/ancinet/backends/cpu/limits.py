"""What the processor's kernels can run, and where they are worth running."""

from typing import Any

MAX_REACH = 4  # of a kernel from its centre
MAX_CHANNELS = 256
BATCH_PIXELS = 16 * 32 * 32  # that one thread takes at a time

# Below these, most of a tile is padding.
MIN_SIDE = 12
MIN_PIXELS = 256

# Wide vectors, fused multiply-adds, and conversion from half precision, without which the kernels cannot be linked.
NEEDED_FEATURES = {"avx2", "fma", "f16c"}


def uses_kernels(device: Any, shape: tuple[int, int]) -> bool:
    """Whether the kernels beat PyTorch's own on `device`, for images of `shape` (delay, angle)."""
    is_large = min(shape) >= MIN_SIDE and shape[0] * shape[1] >= MIN_PIXELS
    if str(device) != "cpu" or not is_large:
        return False
    from ancinet.core.jit import processor_features  # loads Numba

    return NEEDED_FEATURES.issubset(processor_features())


def takes_weight(outputs: int, inputs: int, height: int, width: int) -> bool:
    """Whether the kernels can convolve by a weight of this shape."""
    has_centre = height % 2 == 1 and width % 2 == 1
    return has_centre and max(height, width) // 2 <= MAX_REACH and max(inputs, outputs) <= MAX_CHANNELS
