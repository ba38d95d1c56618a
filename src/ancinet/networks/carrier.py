"""Start a network as a linear codec although its signal passes through layer norms.

A layer norm divides each token by its own size, which a codec must keep. So a bias adds a large constant, the carrier,
to the two faintest entries of every token. All tokens then have nearly the same size, the norm is nearly linear, and
its own bias takes the carrier off again. Only those two entries are lost.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ancinet.networks import starts
from ancinet.networks.layers import Decoder, Encoder

STRENGTH = 6.0  # the carrier's length, over that of a sample's longest token
LEAST_SHARE = 0.03  # of the strongest entry's output gain
RIDGE = 1e-4  # of an entry's mean power
TRIAL_SAMPLES = 16  # on which the scale of codewords is chosen for a trained decoder


class Carrier:
    """For tokens of `width` consecutive delays, in a network that works on `gain` times the planes `targets`."""

    def __init__(self, targets: Tensor, width: int, gain: float) -> None:
        self.width = width
        self.gain = gain
        tokens = self._tokens(targets)
        amplitudes = tokens.square().mean(dim=0).sqrt()
        self.places = amplitudes.argsort()[:2]
        longest = tokens.norm(dim=1).view(len(targets), -1).amax(dim=1).mean()
        self.offsets = torch.zeros(width)
        self.offsets[self.places] = STRENGTH * gain * longest * torch.tensor([1.0, -1.0]) / 2**0.5
        # Faint entries get a small gain at the output, which leaves them free for the decoder to work in.
        self.shares = (amplitudes / amplitudes.max()).sqrt().clamp(min=LEAST_SHARE)

    def pass_through(self, norm: nn.LayerNorm, gains: Tensor | float = 1.0) -> None:
        """Make `norm` return `gains` times the tokens that ride on the carrier, less their means."""
        norm.weight.copy_(gains * self.offsets.square().mean().sqrt())
        norm.bias.copy_(-gains * self.offsets)

    def end_decoder(self, norm: nn.LayerNorm) -> None:
        """Make the decoder's last `norm` return the planes at their own scale."""
        self.pass_through(norm, self.shares.index_fill(0, self.places, 0) / self.gain)

    def start_dense_layers(
        self, encoder: Encoder, decoder: nn.Module, inputs: Tensor, targets: Tensor, keep_decoder: bool
    ) -> None:
        """Finish what `Autoencoder.start_codec` does, once the encoder's other layers pass the planes through."""
        inputs = starts.few(inputs)
        features = encoder.features(inputs) - _background(encoder, inputs)
        if keep_decoder:
            _invert_decoder(encoder, decoder, inputs, features)
        elif isinstance(decoder, Decoder):
            self._set_to_klt(encoder, decoder, targets)
        self._restore_means(encoder, features, padded_to(encoder.shape, inputs))
        encoder.dense.bias.copy_(-encoder.dense.weight @ _background(encoder, inputs).flatten())

    def _set_to_klt(self, encoder: Encoder, decoder: Decoder, targets: Tensor) -> None:
        """Give both dense layers the KLT of the planes `targets`, with the decoder's as `end_decoder` needs it."""
        starts.set_to_klt(encoder.dense, decoder.dense, targets)

        def for_the_norms(tokens: Tensor) -> Tensor:
            tokens = (tokens / self.shares).index_fill(1, self.places, 0)
            tokens[:, self.places] = -tokens.sum(dim=1, keepdim=True) / 2  # leaves the norms no mean to remove
            return tokens

        decoder.dense.weight.copy_(self._on_tokens(for_the_norms, decoder.dense.weight.T, decoder.shape).T)

    def _restore_means(self, encoder: Encoder, features: Tensor, inputs: Tensor) -> None:
        """Let the dense layer estimate what the norms took from the planes `inputs`, from their `features`."""
        kept = self._tokens(features).double()
        lost = self.gain * self._tokens(inputs) - kept
        gram = kept.T @ kept
        identity = torch.eye(self.width)
        correction = torch.linalg.solve(gram + RIDGE * gram.diag().mean() * identity, kept.T @ lost)
        restoring = identity + correction.float()
        dense = encoder.dense
        dense.weight.copy_(self._on_tokens(lambda tokens: tokens @ restoring.T, dense.weight, encoder.shape))

    def _tokens(self, planes: Tensor) -> Tensor:
        """Planes [sample, 2, delay, angle] as [token, width]."""
        return planes.mT.reshape(-1, self.width)

    def _on_tokens(self, change: Callable[[Tensor], Tensor], weight: Tensor, shape: tuple[int, int]) -> Tensor:
        """Apply `change` to the tokens of a weight [size, flattened planes of `shape`]."""
        planes = weight.unflatten(1, (2, *shape))
        return change(self._tokens(planes)).reshape(planes.mT.shape).mT.flatten(1)


def padded_to(shape: tuple[int, int], planes: Tensor) -> Tensor:
    """Planes [sample, 2, delay, angle], with zeros after their last delays and angles up to `shape`."""
    delays, angles = planes.shape[2:]
    return nn.functional.pad(planes, (0, shape[1] - angles, 0, shape[0] - delays))


def silence(layer: nn.Module) -> None:
    """Make a dense layer or a convolution give zeros."""
    for parameter in layer.parameters():
        parameter.zero_()


def _background(encoder: Encoder, inputs: Tensor) -> Tensor:
    """The features of one empty sample, of the shape of those in `inputs`."""
    return encoder.features(torch.zeros_like(inputs[:1]))


def _invert_decoder(encoder: Encoder, decoder: nn.Module, inputs: Tensor, features: Tensor) -> None:
    """Start the dense layer as the inverse of a trained decoder's, at the scale that best recovers `inputs`."""
    if not (isinstance(decoder, Decoder) and decoder.shape == encoder.shape):
        return
    inverse = torch.linalg.pinv(decoder.dense.weight, rtol=0.05)
    codewords = features.flatten(1)[:TRIAL_SAMPLES] @ inverse.T
    decoder.eval()
    scales = [2.0**octave for octave in range(-4, 8)]
    scale = min(scales, key=lambda scale: float((decoder(scale * codewords) - inputs[:TRIAL_SAMPLES]).norm()))
    encoder.dense.weight.copy_(scale * inverse)
