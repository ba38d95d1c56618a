"""A start for any module, fitted to the data without changing its structure.

Its branches are made quiet. Each layer of its trunk then keeps the principal components of what reaches it, which for a
dense bottleneck is the KLT. In a decoder the same is done backwards, from the targets.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ancinet.networks.anatomy import Anatomy, dissect, inputs_of, watching
from ancinet.networks.layers import Rescaled
from ancinet.networks.matrix_view import QUIET, MatrixView, has_matrix
from ancinet.networks.starts import few, quarter_turned

FAINT = 1e-4  # of the signal's energy: components beyond this are not worth two channels each
CARRIER = 2.0  # over the norm of a sample's strongest token
NUDGE = 0.1  # of signals that have unit variance
MOST_ROWS = 2**16  # pixels or tokens, for one layer's components


def quieten(anatomy: Anatomy) -> None:
    """Leave the trunk alone to carry the signal, with nothing added to it."""
    for layer in anatomy.branch_ends:
        for parameter in layer.parameters():
            parameter *= QUIET
    for layer in anatomy.trunk:
        if getattr(layer, "bias", None) is not None:
            layer.bias.zero_()


def carry_forwards(encoder: nn.Module, anatomy: Anatomy, planes: Tensor, size: int) -> None:
    """Set the trunk of an encoder with codewords of `size`, given clean `planes` [sample, 2, delay, angle]."""
    settable = list(filter(has_matrix, anatomy.trunk))
    for layer in anatomy.trunk:
        _add_carrier(layer, anatomy, encoder, few(planes))
        if layer not in settable:
            continue
        view = MatrixView(layer)
        is_whole = _acts_on_whole_samples(layer, encoder, planes)
        examples = torch.cat([planes, quarter_turned(planes)]) if is_whole else few(planes)
        pieces = examples.split(len(few(planes)))
        positive = torch.cat([view.input_rows(inputs_of(layer, encoder, piece)) for piece in pieces])
        negative = torch.cat([view.input_rows(inputs_of(layer, encoder, -piece)) for piece in pieces])
        # What changes its sign with the input is the linear part of the signal.
        linear_part = positive - negative
        if is_whole:
            linear_part = nn.functional.normalize(linear_part)  # weak samples count as much in the score
        view.set(_carrying(linear_part, view.outputs, size, pairs=layer is not settable[-1]))
        _centre(layer, encoder, planes)


def carry_backwards(decoder: nn.Module, anatomy: Anatomy, inputs: Tensor, targets: Tensor, size: int) -> None:
    """Set the trunk of a decoder or a denoiser, so that `inputs` [sample, ...] give the planes `targets`."""
    settable = list(filter(has_matrix, anatomy.trunk))
    count = len(few(targets))
    _set_biases(decoder, anatomy, inputs[:count])
    for layer in reversed(settable):
        view = MatrixView(layer)
        stop = len(targets) if _acts_on_whole_samples(layer, decoder, inputs) else count
        pieces = list(zip(inputs[:stop].split(count), targets[:stop].split(count), strict=True))
        wanted = torch.cat([view.output_rows(_pulled_back(layer, decoder, *piece)) for piece in pieces])
        if layer is settable[0]:
            given = torch.cat([view.input_rows(inputs_of(layer, decoder, piece)) for piece, _ in pieces])
            view.set(_regression(given, wanted / wanted.std()))
        else:
            matrix = _carrying(wanted, view.inputs, size, pairs=True).T
            view.set(_blind_to_carrier(matrix, view, decoder, inputs))
        _set_biases(decoder, anatomy, inputs[:count])


def imitate(encoder: Rescaled, model: nn.Module, planes: Tensor) -> None:
    """Turn the bottleneck of a fitted `encoder`, so that its codewords are as near as can be to those of `model`."""
    size = len(encoder.offset)
    bottleneck = next(reversed(dissect(encoder, planes).trunk), None)
    if not (isinstance(bottleneck, nn.Linear) and bottleneck.out_features == size):
        return
    wanted = in_pieces(model, planes)
    matrix = _regression(in_pieces(encoder, planes), wanted)
    # The rotation goes into the weights, which keep their size, and the scale stays outside.
    gain = matrix.norm() / size**0.5
    for parameter in bottleneck.parameters():
        parameter.copy_(matrix / gain @ parameter)
    encoder.output_gain.copy_(gain)
    encoder.offset += (wanted - in_pieces(encoder, planes)).mean(dim=0)


def in_pieces(module: nn.Module, planes: Tensor) -> Tensor:
    """`module(planes)`, a few samples at a time."""
    return torch.cat([module(piece) for piece in planes.split(len(few(planes)))])


def _blind_to_carrier(matrix: Tensor, view: MatrixView, part: nn.Module, inputs: Tensor) -> Tensor:
    """A bias cannot cancel what a constant input does to each entry of a patch, so the matrix must ignore it."""
    constant = view.input_rows(inputs_of(view.layer, part, torch.zeros_like(inputs[:1]))).mean(dim=0)
    if constant.square().mean().sqrt() < NUDGE:
        return matrix
    direction = constant / constant.norm()
    return matrix - torch.outer(matrix @ direction, direction)


def _set_biases(part: nn.Module, anatomy: Anatomy, inputs: Tensor) -> None:
    """Let no constant travel along the trunk but those that its layer norms need."""
    for layer in anatomy.trunk:
        _add_carrier(layer, anatomy, part, inputs)
        if has_matrix(layer):
            _centre(layer, part, inputs)


def _centre(layer: Any, part: nn.Module, inputs: Tensor) -> None:
    if layer.bias is not None:
        constant = MatrixView(layer).output_rows(_at_rest(layer, part, inputs[:1])).mean(dim=0)
        layer.bias -= constant.view(len(layer.bias), -1).mean(dim=1)


def _at_rest(layer: nn.Module, part: nn.Module, inputs: Tensor) -> Tensor:
    """What `layer` gives for as many samples of zeros."""
    return layer(inputs_of(layer, part, torch.zeros_like(inputs)))


def _acts_on_whole_samples(layer: nn.Module, part: nn.Module, inputs: Tensor) -> bool:
    return inputs_of(layer, part, inputs[:1]).shape[:-1].numel() == 1


def _carrying(rows: Tensor, width: int, size: int, pairs: bool) -> Tensor:
    """[width, feature]: a matrix that keeps as much of `rows` as `width` channels can, and at most `size` components.

    With `pairs`, and room for them, each goes with both signs: relu(x) − relu(−x) is x.
    """
    rows = rows[:: max(1, len(rows) // MOST_ROWS)]
    count = min(width, size, *rows.shape)
    _, values, axes = torch.svd_lowrank(rows, min(count + 16, *rows.shape), niter=2)
    energies = values.square()
    strong = max(1, int((energies[:count] > FAINT * energies.sum()).sum()))
    if not pairs or 2 * strong > width:
        return _spreading(width, count) @ axes[:, :count].T
    half = _spreading(width // 2, strong) @ axes[:, :strong].T
    return nn.functional.pad(torch.cat([half, -half]), (0, 0, 0, width % 2))


def _spreading(width: int, count: int) -> Tensor:
    """[width, count] random orthonormal columns, so that each channel carries a like share."""
    return torch.linalg.qr(torch.randn(width, count)).Q


def _add_carrier(norm: Any, anatomy: Anatomy, part: nn.Module, inputs: Tensor) -> None:
    """A layer norm forgets how strong each token was, unless the token rides on a constant that is stronger still."""
    earlier = anatomy.in_order[: anatomy.in_order.index(norm)]
    if not (isinstance(norm, nn.LayerNorm | nn.RMSNorm) and len(norm.normalized_shape) == 1 and earlier):
        return
    (width,) = norm.normalized_shape
    bias = getattr(earlier[-1], "bias", None)
    if bias is None or len(bias) % width:
        return
    at_rest = inputs_of(norm, part, torch.zeros_like(inputs)).reshape(-1, width)
    signals = inputs_of(norm, part, inputs).reshape(-1, width) - at_rest
    strongest = signals.norm(dim=1).topk(len(inputs)).values.median()
    constant = at_rest.mean(dim=0)
    lacking = CARRIER * strongest - (constant - constant.mean()).norm()
    direction = (-1.0) ** torch.arange(len(bias)) / width**0.5  # the norm would remove a direction of equal signs
    bias += lacking.clamp(min=0) * direction


def _pulled_back(layer: nn.Module, part: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    """What `layer` should give for `part` to give `targets`, up to a scale, if the later layers only rotate."""
    constant = _at_rest(layer, part, inputs)
    # A ReLU's slopes at two opposite points add up to that of its linear part.
    nudge = NUDGE * torch.randn_like(constant)
    above = _gradient_at(constant + nudge, layer, part, inputs, targets)
    below = _gradient_at(constant - nudge, layer, part, inputs, targets)
    return above + below


@torch.enable_grad()
def _gradient_at(point: Tensor, layer: nn.Module, part: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    """Of the product of `part`'s output with `targets`, by the output of `layer`, where that is `point`."""
    point.requires_grad_()
    with watching(layer, lambda *_: point.clone()):  # a copy, since the next layer may work in place
        return torch.autograd.grad(part(inputs), point, targets)[0]


def _regression(given: Tensor, wanted: Tensor) -> Tensor:
    """The matrix that best turns the rows `given` into the rows `wanted`."""
    centred = given - given.mean(dim=0)
    gram = (centred.T @ centred).double()
    ridge = (1e-3 * gram.diag().mean() + 1e-12) * torch.eye(len(gram))
    return torch.linalg.solve(gram + ridge, (centred.T @ wanted).double()).T.float()
