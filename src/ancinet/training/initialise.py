"""Start a network as the best linear codec, so that training only has to learn what is not linear.

Convolutions begin by passing their input through, and the dense layers as the KLT. Each unit's normalisation is set
from one batch and then fixed: statistics that change from batch to batch would bury a faint error in their own noise.
"""

import torch
from torch import Tensor, nn

from ancinet.networks import crnet, csinet, csinet_plus
from ancinet.networks.ancinet import AnciBlock, PlainBlock
from ancinet.networks.layers import Autoencoder, Decoder, Encoder, Unit
from ancinet.networks.lite import LiteBlock

CALIBRATION_PIXELS = 128 * 32 * 32
BRANCH_GAIN = 0.3
CARRIED = 4  # a leaky ReLU loses nothing of ±real and ±imaginary


def _branch_ends(layer: nn.Module) -> list[Unit]:
    """The units whose outputs a residual block adds to its input."""
    if isinstance(layer, AnciBlock):
        return [layer.medium, layer.narrow]
    if isinstance(layer, crnet.CRBlock):
        return [layer.branches.merge]
    if isinstance(layer, PlainBlock):
        return [_units(group)[-1] for group in layer.groups]
    return _units(layer)[-1:] if isinstance(layer, csinet.RefineBlock | csinet_plus.RefineBlock | LiteBlock) else []


def _units(module: nn.Module) -> list[Unit]:
    return [layer for layer in module.modules() if isinstance(layer, Unit)]


def _pass_through(layer: nn.Module, paired: bool = False) -> bool:
    """Make `layer` carry the planes on its first channels. Return whether they leave it in ± pairs."""
    if isinstance(layer, nn.Sequential):
        for child in layer:
            paired = _pass_through(child, paired)
    elif isinstance(layer, crnet.Branches):
        # One branch carries each sign, so that the merging unit can undo the activation.
        for branch in layer.first, layer.second:
            _pass_through(branch)
        _units(layer.second)[0].conv.weight.neg_()
        return _pass_through(layer.merge, paired=True)
    elif isinstance(layer, Unit):
        weight, identity = layer.conv.weight, torch.eye(2)
        if len(weight) >= CARRIED:
            taps = torch.cat([identity, -identity], dim=1) if paired else identity
            taps = torch.cat([taps, -taps])
        else:  # −leaky(−x), passed through this unit's own leaky ReLU, is linear in x
            taps = torch.cat([0 * identity, -identity], dim=1) if paired else identity
        weight[:CARRIED] *= 0.05
        weight[: len(taps), : taps.shape[1], weight.shape[2] // 2, weight.shape[3] // 2] += 0.6 * taps
        return len(weight) >= CARRIED
    for unit in _branch_ends(layer):
        unit.norm.weight.fill_(BRANCH_GAIN)[:CARRIED] *= 0.2
    return paired


def _few(planes: Tensor) -> Tensor:
    return planes[: max(2, CALIBRATION_PIXELS // planes[0, 0].numel())]


def _calibrate(module: nn.Module, inputs: Tensor) -> None:
    norms = [unit.norm for unit in _units(module)]
    for norm in norms:
        norm.momentum = 1.0
    module.train()(inputs)
    for norm in norms:
        norm.momentum = 0.1
    module.eval()


def output_parameters(stack: nn.Module | None) -> list[Tensor]:
    """The parameters that act at the scale of the output, far below that of the normalised layers."""
    stack = stack.refine if isinstance(stack, Decoder) else stack
    if not isinstance(stack, nn.Sequential):
        return []
    if isinstance(stack[-2], nn.Conv2d):
        return list(stack[-2].parameters())
    units = _units(stack)[:1] + [unit for layer in stack for unit in _branch_ends(layer)]
    return [parameter for unit in units for parameter in unit.norm.parameters()]


def _fit_output(stack: nn.Sequential, inputs: Tensor, targets: Tensor) -> None:
    last = stack[-2]
    if not isinstance(last, nn.Conv2d) or last.bias is None:
        for parameter in output_parameters(stack):
            parameter *= targets.std()
        return _calibrate(stack, inputs)
    features = stack[:-2](inputs).permute(0, 2, 3, 1).flatten(0, 2).double()
    features = torch.cat([features, torch.ones_like(features[:, :1])], dim=1)
    gram, wanted = features.T @ features, targets.permute(0, 2, 3, 1).flatten(0, 2).double()
    solution = torch.linalg.solve(gram + torch.diag(1e-3 * gram.diag() + 1e-9), features.T @ wanted)
    last.weight.zero_()[:, :, 1, 1] = solution[:-1].T
    last.bias.copy_(solution[-1])


def _principal_axes(rows: Tensor, count: int) -> Tensor:
    """[length, count] orthonormal columns, in a random rotation so that each carries a like share."""
    rows = rows / rows.norm(dim=1, keepdim=True).clamp(min=1e-12)
    axes = torch.svd_lowrank(rows, min(count + 16, *rows.shape), niter=2)[2][:, :count]
    axes = torch.linalg.qr(torch.cat([axes, torch.randn(len(axes), count - axes.shape[1])], dim=1))[0]
    return axes @ torch.linalg.qr(torch.randn(count, count))[0]


@torch.no_grad()
def initialise_denoiser(denoiser: nn.Module, noisy: Tensor) -> None:
    if isinstance(denoiser, nn.Sequential):
        _pass_through(denoiser)
        _calibrate(denoiser, _few(noisy))
        _fit_output(denoiser, _few(noisy), _few(noisy))


@torch.no_grad()
def initialise_autoencoder(network: Autoencoder, inputs: Tensor, targets: Tensor, keep_decoder: bool) -> None:
    """`inputs` are what the encoder will see for the first few of `targets`."""
    encoder, decoder = network.encoder, network.decoder
    if not isinstance(encoder, Encoder):
        return
    _pass_through(encoder.features)
    _calibrate(encoder.features, _few(inputs))
    if not isinstance(decoder, Decoder):
        return
    if keep_decoder:
        encoder.dense.weight.copy_(torch.linalg.pinv(decoder.dense.weight, rtol=0.05))
    else:
        # A quarter turn of phase gives a second, equally likely sample.
        turned = torch.stack([-targets[:, 1], targets[:, 0]], dim=1)
        axes = _principal_axes(torch.cat([targets, turned]).flatten(1), encoder.dense.out_features)
        encoder.dense.weight.copy_(axes.T)
        decoder.dense.weight.copy_(axes)
        decoder.dense.bias.zero_()
    features = encoder.features(_few(inputs)).flatten(1)
    encoder.dense.bias.copy_(-encoder.dense.weight @ features.mean(dim=0))
    if not keep_decoder and isinstance(decoder.refine, nn.Sequential):
        images = decoder.dense(encoder.dense(features)).unflatten(1, (2, *decoder.shape))
        _pass_through(decoder.refine)
        _calibrate(decoder.refine, images)
        _fit_output(decoder.refine, images, targets[: len(images)])


@torch.no_grad()
def shorten_codeword(encoder: Encoder, decoder: Decoder, codewords: Tensor, size: int) -> None:
    """Keep the `size` directions of `codewords` that matter most to the decoder."""
    mean = codewords.mean(dim=0)
    axes = _principal_axes((codewords - mean) @ decoder.dense.weight.T, size)
    projection, old_encoder, old_decoder = axes.T @ decoder.dense.weight, encoder.dense, decoder.dense
    # Equal norms on the two sides suit one learning rate.
    balance = ((projection @ old_encoder.weight).norm() / axes.norm()).sqrt()
    encoder.dense, decoder.dense = nn.Linear(len(axes), size), nn.Linear(size, len(axes))
    encoder.dense.weight.copy_(projection @ old_encoder.weight / balance)
    encoder.dense.bias.copy_(projection @ (old_encoder.bias - mean) / balance)
    decoder.dense.weight.copy_(axes * balance)
    decoder.dense.bias.copy_(old_decoder(mean))
