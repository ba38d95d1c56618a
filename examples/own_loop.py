"""Train a module in a loop of your own, and compare it with AnciNet and the path codec on real bits."""

import torch
from torch import nn
from torch.utils.data import DataLoader

import ancinet


class Mine(nn.Module):
    """Planes [sample, 2, 32, 32] to codewords of 128 numbers, and back."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(2048, 128, bias=False))
        self.decoder = nn.Sequential(nn.Linear(128, 2048, bias=False), nn.Unflatten(1, (2, 32, 32)))

    def forward(self, planes):
        return self.decoder(self.encoder(planes))


if __name__ == "__main__":
    torch.manual_seed(0)
    network = Mine()
    optimiser = torch.optim.Adam(network.parameters(), lr=2e-3)
    training = ancinet.dataset("indoor", cnr=10, samples=4000)
    loader = DataLoader(training, batch_size=64, shuffle=True)
    for epoch in range(4):
        training.set_epoch(epoch)  # fresh noise
        for noisy, clean in loader:
            optimiser.zero_grad()
            ancinet.nmse_loss(network(noisy), clean).backward()
            optimiser.step()

    models = {"mine": ancinet.as_codec(network, training), "AnciNet": "ancinet-indoor-16", "paths": "paths"}
    ancinet.print_scores(ancinet.evaluate(models, "indoor", cnr=10, bits=[128, 512], samples=200))
