"""What paths should be fitted to, so that they give some precoders.

The decoder takes, in each subband, the orthonormal layers nearest to its `model`, the image of the paths. So each
layer's phase is free, and so is any Hermitian mixing of the layers. The fit alternates with choosing those.

`vectors` are float32 [subband, layer, real or imaginary, beam], with layers of unit norm.
"""

import math
from typing import NamedTuple

import numpy as np

from ancinet.core.jit import allocating, inner
from ancinet.multipath import algebra, hermitian
from ancinet.multipath.geometry import AZIMUTH, DELAY, ELEVATION, Space

FOLLOWING = 0.5  # how far a subband's amplitude follows the model's; wholly, and weak subbands would be given up
ASCENT = 1.25  # the length of a step up the gradient
# Rounding swamps a weak direction of the model. These shares of the mean power, for each further layer, keep it strong.
FOLLOWING_RIDGE = 0.25
ASCENT_RIDGE = 0.012
FAINTEST = 1e-3  # of the mean power: a weaker direction of the model counts as this strong, here and in the decoder

GRAM, AXES, MATCHES, FOR_VECTORS, FOR_MODEL, SPARE, SPARE_2 = range(7)  # the matrices of a workspace


class Transforms(NamedTuple):
    """Complex matrices as float32 [real part's rows, then the imaginary part's, column]."""

    to_delays: np.ndarray
    to_subbands: np.ndarray


class Workspace(NamedTuple):
    transforms: Transforms
    places: np.ndarray  # [layer, beam]: where each real part lies in a delay row of an image
    width: int  # how much further on its imaginary part lies
    products: np.ndarray  # [2 × subband, a delay row]
    modelled: np.ndarray  # as `vectors`
    row: np.ndarray  # room for one subband of those
    by_subband: np.ndarray  # an image, with subbands for its delays
    matrices: np.ndarray  # complex [name, layer, layer]


@allocating
def new_workspace(space: Space, transforms: Transforms, layers: int) -> Workspace:
    subbands = space.sizes[DELAY]
    width = space.sizes[AZIMUTH]
    polarisations = space.planes // 2 // layers
    beams = space.sizes[ELEVATION] * polarisations * width
    places = np.empty((layers, beams), np.uint32)
    for layer in range(layers):
        for beam in range(beams):
            elevation, polarisation = divmod(beam // width, polarisations)
            plane = 2 * (layer * polarisations + polarisation)
            places[layer, beam] = (elevation * space.planes + plane) * width + beam % width
    length = 2 * layers * beams
    return Workspace(
        transforms,
        places,
        width,
        products=np.empty((2 * subbands, length), np.float32),
        modelled=np.empty((subbands, 2 * layers, beams), np.float32),
        row=np.empty((2 * layers, beams), np.float32),
        by_subband=np.empty((subbands, length), np.float32),
        matrices=np.empty((7, layers, layers), np.complex128),
    )


@allocating
def _to_subbands(work: Workspace, model: np.ndarray) -> float:
    """Fill `work.modelled`, and return the mean power of a layer in a subband."""
    subbands = len(work.modelled)
    products = work.products
    algebra.multiply(work.transforms.to_subbands, model.reshape(work.by_subband.shape), products)
    for subband in range(subbands):
        for layer in range(len(work.places)):
            for beam in range(work.places.shape[1]):
                real = work.places[layer, beam]
                imaginary = real + np.uint32(work.width)
                work.modelled[subband, 2 * layer, beam] = (
                    products[subband, real] - products[subbands + subband, imaginary]
                )
                work.modelled[subband, 2 * layer + 1, beam] = (
                    products[subband, imaginary] + products[subbands + subband, real]
                )
    return algebra.energy(model) / (subbands * len(work.places)) + 1e-30


@inner
def _put(work: Workspace, row: np.ndarray, subband: int) -> None:
    """Make `row` [layer × real or imaginary, beam] one subband of `work.by_subband`."""
    for layer in range(len(work.places)):
        for beam in range(work.places.shape[1]):
            real = work.places[layer, beam]
            work.by_subband[subband, real] = row[2 * layer, beam]
            work.by_subband[subband, real + np.uint32(work.width)] = row[2 * layer + 1, beam]


@allocating
def _to_delays(work: Workspace, scale: float, image: np.ndarray) -> None:
    """Fill `image` with `scale` times `work.by_subband`."""
    subbands, length = work.by_subband.shape
    products = work.products
    algebra.multiply(work.transforms.to_delays, work.by_subband, products)
    rows = image.reshape(subbands, length)
    width = np.uint64(work.width)
    factor = np.float32(scale)
    for delay in range(subbands):
        for start in range(0, length, 2 * work.width):
            for offset in range(width):
                real = np.uint64(start) + offset
                rows[delay, real] = factor * (products[delay, real] - products[subbands + delay, real + width])
                rows[delay, real + width] = factor * (products[delay, real + width] + products[subbands + delay, real])


@inner
def _product(first: np.ndarray, i: int, second: np.ndarray, j: int) -> complex:
    """The inner product of layer i of `first` with layer j of `second`."""
    real = imaginary = np.float32(0)
    for beam in range(first.shape[1]):
        real += first[2 * i, beam] * second[2 * j, beam] + first[2 * i + 1, beam] * second[2 * j + 1, beam]
        imaginary += first[2 * i, beam] * second[2 * j + 1, beam] - first[2 * i + 1, beam] * second[2 * j, beam]
    return complex(real, imaginary)


@inner
def _add_mixture(layers: np.ndarray, mixing: np.ndarray, row: np.ndarray) -> None:
    """Add `layers` times the matrix `mixing` to `row`."""
    for target in range(len(mixing)):
        for source in range(len(mixing)):
            real = np.float32(mixing[source, target].real)
            imaginary = np.float32(mixing[source, target].imag)
            for beam in range(row.shape[1]):
                row[2 * target, beam] += real * layers[2 * source, beam] - imaginary * layers[2 * source + 1, beam]
            for beam in range(row.shape[1]):
                row[2 * target + 1, beam] += real * layers[2 * source + 1, beam] + imaginary * layers[2 * source, beam]


@inner
def _compare(matrices: np.ndarray, wanted: np.ndarray, modelled: np.ndarray, mean_power: float, ridge: float) -> None:
    """For one subband, fill GRAM with the model's amplitudes along its AXES, and MATCHES.

    Those are the wanted layers' inner products with the decoded ones.
    """
    gram = matrices[GRAM]
    axes = matrices[AXES]
    raw = matrices[SPARE]
    along = matrices[SPARE_2]
    layers = len(gram)
    for i in range(layers):
        for j in range(layers):
            raw[i, j] = _product(wanted, i, modelled, j)
            if j <= i:
                gram[i, j] = _product(modelled, i, modelled, j)
                gram[j, i] = gram[i, j].conjugate()
    hermitian.diagonalise(gram, axes)
    hermitian.multiply(raw, axes, along)
    for axis in range(layers):
        gram[axis, axis] = math.sqrt(max(gram[axis, axis].real + ridge, FAINTEST * mean_power))
        for layer in range(layers):
            along[layer, axis] *= 1 / gram[axis, axis].real
    _from_axes(along, axes, matrices[MATCHES])


@inner
def _from_axes(matrix: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    """`out = matrix @ axesᴴ`."""
    for row in range(len(out)):
        for column in range(len(out)):
            total = 0j
            for axis in range(len(out)):
                total += matrix[row, axis] * axes[column, axis].conjugate()
            out[row, column] = total


@inner
def _mix_to_follow(matrices: np.ndarray, ridge: float) -> None:
    """Fill FOR_VECTORS, so that the wanted layers take the model's phases and part of its shape."""
    gram = matrices[GRAM]
    axes = matrices[AXES]
    matches = matrices[MATCHES]
    along = matrices[SPARE]
    for axis in range(len(gram)):
        amplitude = (gram[axis, axis].real ** 2 + ridge) ** (FOLLOWING / 2)
        for layer in range(len(gram)):
            match = matches[layer, layer] + 1e-20
            along[layer, axis] = match * (amplitude / math.sqrt(match.real**2 + match.imag**2)) * axes[layer, axis]
    _from_axes(along, axes, matrices[FOR_VECTORS])


@inner
def _step_length(amplitude: float, mean_power: float) -> float:
    return ASCENT * amplitude * min(mean_power / amplitude**2, 3.0)


@inner
def _mix_to_ascend(matrices: np.ndarray, mean_power: float) -> None:
    """Fill FOR_VECTORS and FOR_MODEL with the model plus a step up the gradient of the SGCS."""
    gram = matrices[GRAM]
    axes = matrices[AXES]
    matches = matrices[MATCHES]
    pulls = matrices[SPARE]
    inside = matrices[SPARE_2]
    spare = matrices[FOR_MODEL]
    layers = len(gram)
    # Each wanted layer pulls in proportion to its match. Along the model's axes, each pull has its own step.
    for layer in range(layers):
        for axis in range(layers):
            pulls[layer, axis] = matches[layer, layer] * axes[layer, axis]
    hermitian.multiply(matches, axes, spare)
    for i in range(layers):
        for j in range(layers):
            inside[i, j] = 0
            for layer in range(layers):
                inside[i, j] += spare[layer, i].conjugate() * pulls[layer, j]
    for axis in range(layers):
        for layer in range(layers):
            pulls[layer, axis] *= _step_length(gram[axis, axis].real, mean_power)
    _from_axes(pulls, axes, matrices[FOR_VECTORS])
    # Of the pull inside the model's own span, only the part that turns it changes what is decoded.
    for i in range(layers):
        for j in range(layers):
            first, second = gram[i, i].real, gram[j, j].real
            turning = (inside[i, j] - inside[j, i].conjugate()) * (_step_length((first + second) / 2, mean_power) / 2)
            spare[i, j] = (turning - inside[i, j] * _step_length(second, mean_power)) * (1 / first)
        spare[i, i] += 1
    hermitian.multiply(axes, spare, pulls)
    _from_axes(pulls, axes, matrices[FOR_MODEL])


@allocating
def retarget(work: Workspace, vectors: np.ndarray, model: np.ndarray, ascends: bool, image: np.ndarray) -> float:
    """Fill `image`, at a norm near 1, and return the mean SGCS of `model`.

    If it `ascends`, that is the model plus a step up the gradient of the SGCS. Otherwise it is the version of `vectors`
    that is nearest to the model, which suits a model that is still poor.
    """
    subbands = len(vectors)
    layers = len(work.places)
    matrices = work.matrices
    row = work.row
    mean_power = _to_subbands(work, model)
    ridge = (layers - 1) * mean_power
    ascent_ridge = ASCENT_RIDGE * ridge if ascends else 0.0
    score = 0.0
    for subband in range(subbands):
        _compare(matrices, vectors[subband], work.modelled[subband], mean_power, ascent_ridge)
        for layer in range(layers):
            score += matrices[MATCHES, layer, layer].real ** 2 + matrices[MATCHES, layer, layer].imag ** 2
        for part in range(len(row)):
            for beam in range(row.shape[1]):
                row[part, beam] = 0
        if ascends:
            _mix_to_ascend(matrices, mean_power)
            _add_mixture(work.modelled[subband], matrices[FOR_MODEL], row)
        else:
            _mix_to_follow(matrices, FOLLOWING_RIDGE * ridge)
        _add_mixture(vectors[subband], matrices[FOR_VECTORS], row)
        _put(work, row, subband)
    energy = subbands * layers * mean_power if ascends else algebra.energy(work.by_subband) + 1e-30
    _to_delays(work, 1 / math.sqrt(energy), image)
    return score / (subbands * layers)


@allocating
def as_they_are(work: Workspace, vectors: np.ndarray, image: np.ndarray) -> None:
    """Fill `image` with `vectors` at the phases that they have, at a norm of 1 or less."""
    for subband in range(len(vectors)):
        _put(work, vectors[subband], subband)
    _to_delays(work, 1 / math.sqrt(len(vectors) * len(work.places)), image)
