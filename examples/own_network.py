"""Train and score an encoder and decoder of your own.

From the command line, in this folder: ancinet train indoor --network own_network:Dense --minutes 1 -o dense.safetensors
"""

import math

from torch import nn

import ancinet


class Dense(nn.Module):
    """Built from the samples' shape and the codeword's size. Planes are [sample, 2, delay, angle], within (-1, 1)."""

    def __init__(self, shape, size):
        super().__init__()
        reals = 2 * math.prod(shape)
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(reals, size, bias=False))
        self.decoder = nn.Sequential(nn.Linear(size, reals, bias=False), nn.Unflatten(1, (2, *shape)))


if __name__ == "__main__":
    mine = ancinet.train("indoor", network=Dense, ratio="1/16", minutes=0.1)
    for score in ancinet.evaluate({"mine": mine, "AnciNet": "ancinet-indoor-16"}, "indoor", cnr=10, samples=200):
        print(f"{score.model:12} {score.nmse_db:6.2f} dB")
