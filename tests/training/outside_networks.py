"""Networks as a user would write them, in plain PyTorch."""

import math

import torch
from torch import nn

from ancinet.networks import CRNet


class Dense(nn.Module):
    def __init__(self, shape, size):
        super().__init__()
        reals = 2 * math.prod(shape)
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(reals, size, bias=False))
        self.decoder = nn.Sequential(nn.Linear(size, reals, bias=False), nn.Unflatten(1, (2, *shape)))


class Perceptron(nn.Module):
    """It ends in a sigmoid, as networks for the public data set do."""

    def __init__(self, shape, size, width=64):
        super().__init__()
        reals = 2 * math.prod(shape)
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(reals, width), nn.ReLU(True), nn.Linear(width, size))
        self.decoder = nn.Sequential(
            nn.Linear(size, width), nn.ReLU(True), nn.Linear(width, reals), nn.Sigmoid(), nn.Unflatten(1, (2, *shape))
        )


def convolutions():
    return nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 3, padding=1))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = convolutions()

    def forward(self, planes):
        return planes + self.branch(planes)


class Convolutional(Dense):
    def __init__(self, shape, size):
        super().__init__(shape, size)
        self.denoiser = Residual()
        self.encoder.insert(0, convolutions())
        self.decoder.extend([Residual(), convolutions(), nn.Tanh()])


class Tokens(nn.Module):
    """Attention among a sample's delay rows."""

    def __init__(self, shape, width, batch_first):
        super().__init__()
        self.embed = nn.Linear(2 * shape[1], width)
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=batch_first)
        self.read = nn.Linear(width, 2 * shape[1])

    def forward(self, planes):
        tokens = self.embed(planes.transpose(1, 2).flatten(2))
        return self.read(self.layer(tokens)).unflatten(2, (2, -1)).transpose(1, 2)


class Transformer(Dense):
    def __init__(self, shape, size, width=64, batch_first=True):
        super().__init__(shape, size)
        self.encoder.insert(0, Tokens(shape, width, batch_first))
        self.decoder.append(Tokens(shape, width, batch_first))


class Renamed(CRNet):
    pass


class SelfStarting(Dense):
    def start_codec(self, inputs, targets, keep_decoder):
        axes = torch.linalg.svd(targets.flatten(1), full_matrices=False).Vh[: self.encoder[1].out_features]
        self.encoder[1].weight.copy_(axes)
        self.decoder[0].weight.copy_(axes.T)


class Deaf(Dense):
    def __init__(self, shape, size):
        super().__init__(shape, size)
        self.encoder.append(nn.Threshold(math.inf, 0))
