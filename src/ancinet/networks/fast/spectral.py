"""The kernels as operations on tensors. Images are float32 [sample, channel, row, column], stored channels last."""

import threading
from functools import cache

import torch
from torch import Tensor

from ancinet.networks.fast import buffers, kernels
from ancinet.networks.fast.kernels import BINS, LANES, TILE, Cut

HALO = 4  # the farthest that a kernel may reach from its centre
MAX_CHANNELS = 256

_NO_BIAS = torch.zeros(MAX_CHANNELS)
_thread = threading.local()


def padded(channels: int) -> int:
    """`channels`, rounded up to whole vectors."""
    return -(-channels // LANES) * LANES


def whole_vectors(bias: Tensor) -> Tensor:
    """`bias`, padded so that the kernels can read it a vector at a time."""
    return torch.nn.functional.pad(bias, (0, -len(bias) % LANES)) if len(bias) % LANES else bias


@cache
def tiling(height: int, width: int) -> tuple[Cut, Cut]:
    """How to cut an image: into overlapping windows that a convolution reads, and the cores that it writes."""
    # A lone tile's two margins are both zeros, so they can share their positions.
    step = TILE - HALO if max(height, width) <= TILE - HALO else TILE - 2 * HALO
    tiles = -(-height // step), -(-width // step), step
    return (*tiles, HALO, TILE), (*tiles, 0, step)


def _scratch() -> int:
    if not hasattr(_thread, "scratch"):
        _thread.scratch = torch.empty(kernels.SCRATCH_FLOATS)
    return _thread.scratch.data_ptr()


def channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def new_images(shape: tuple[int, ...]) -> Tensor:
    """Uninitialised images."""
    samples, channels, height, width = shape
    sample = height * width * channels
    return buffers.empty(shape, (sample, 1, width * channels, channels), samples * sample)


def _new_spectra(tiles: int, channels: int) -> Tensor:
    width = padded(channels)
    stride = 2 * width * tiles + LANES  # an odd number of cache lines, so that bins spread over the cache's sets
    return buffers.empty((BINS, tiles, 2, width), (stride, 2 * width, width, 1), BINS * stride)


def _images(images: Tensor) -> kernels.Images:
    samples, channels, height, width = images.shape
    return images.data_ptr(), samples, height, width, channels


def _spectra(spectra: Tensor) -> kernels.Spectra:
    size, (by_bin, by_tile, by_part, by_channel) = spectra.element_size(), spectra.stride()
    return spectra.data_ptr(), by_bin * size, by_tile * size, by_part * size, by_channel * size


def analyse(images: Tensor, cut: Cut) -> Tensor:
    """The spectra of the tiles of `images`, [bin, tile, part, channel]."""
    images = channels_last(images)
    spectra = _new_spectra(images.shape[0] * cut[0] * cut[1], images.shape[1])
    buffers.launch(kernels.analyse, _images(images), cut, _spectra(spectra), _scratch())
    return spectra


def synthesise(
    spectra: Tensor,
    cut: Cut,
    shape: tuple[int, ...],
    bias: Tensor = _NO_BIAS,
    slope: float = 1.0,
    residual: Tensor | None = None,
) -> Tensor:
    """leaky ReLU(images + bias) + residual, for the images of `shape` whose tiles have these spectra."""
    images = new_images(shape)
    if cut[4] > cut[2] and cut[0] * cut[1] > 1:
        residual = images.zero_()  # overlapping windows add up
    residual = None if residual is None else channels_last(residual)
    finish = bias.data_ptr(), slope, 0 if residual is None else residual.data_ptr()
    buffers.launch(kernels.synthesise, _spectra(spectra), cut, _images(images), finish, _scratch())
    return images


def multiply(a: Tensor, b: Tensor, rows: int, depth: int, conjugate: bool = True) -> Tensor:
    """In every bin, the first `rows` × `depth` of a times b. A half-precision b is always conjugated."""
    out = _new_spectra(rows, b.shape[3])
    mode = kernels.CORRELATE_HALF if b.dtype == torch.half else kernels.CORRELATE if conjugate else kernels.CONVOLVE
    buffers.launch(kernels.multiply, _spectra(a), _spectra(b), _spectra(out), (rows, depth, b.shape[3]), mode)
    return out


def kernel_cut(size: int) -> Cut:
    """The cut that centres a square kernel on the margin."""
    return 1, 1, TILE, HALO - size // 2, TILE


def square(weight: Tensor) -> Tensor:
    """Pad a convolution's weight with zeros, so that its kernel is square."""
    extra = (weight.shape[2] - weight.shape[3]) // 2
    return torch.nn.functional.pad(weight, (max(extra, 0),) * 2 + (max(-extra, 0),) * 2) if extra else weight


def product(a: Tensor, b: Tensor, bias: Tensor = _NO_BIAS, slope: float = 1.0) -> Tensor:
    """leaky ReLU(a @ b + bias) for narrow matrices, on which BLAS libraries are slow."""
    b, rows, columns = b.contiguous(), a.shape[0], b.shape[1]
    out = buffers.empty((rows, columns), (columns, 1), rows * columns)
    source = a.data_ptr(), 4 * a.stride(0), 4 * a.stride(1)
    buffers.launch(
        kernels.pointwise, source, b.data_ptr(), out.data_ptr(), (a.shape[0], *b.shape), bias.data_ptr(), slope
    )
    return out


def as_pixels(images: Tensor) -> Tensor:
    """Images as a matrix [pixel, channel]."""
    return channels_last(images).permute(0, 2, 3, 1).view(-1, images.shape[1])


def as_images(pixels: Tensor, like: tuple[int, ...]) -> Tensor:
    """Undo `as_pixels` in place, for images with the samples, rows and columns of the shape `like`."""
    (samples, _, height, width), channels = like, pixels.shape[1]
    return pixels.as_strided_(
        (samples, channels, height, width), (height * width * channels, 1, width * channels, channels)
    )


def activation_backward(gradient: Tensor, result: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    """The gradients before a leaky ReLU that gave `result`: for each pixel, and summed for the bias."""
    gradient, out, channels = channels_last(gradient), new_images(result.shape), result.shape[1]
    sums = torch.zeros(padded(channels))
    pixels = result.numel() // channels
    kernels.gate(gradient.data_ptr(), result.data_ptr(), out.data_ptr(), sums.data_ptr(), (pixels, channels), slope)
    return out, sums[:channels]
