"""What each model that comes with the package is for, and how well it does.

The scores are what `ancinet.evaluate` gives on generated channels. tests/codecs/test_catalogue.py measures them again.
"""

from typing import NamedTuple

CNR_DB = 10
NOTES = (
    f"Scores are on generated channels, from noisy input at CNR {CNR_DB} dB. SGCS is of precoders at rank 1.",
    "`ancinet inspect MODEL` says how a trained model was made.",
)


class Trial(NamedTuple):
    """The test channels of a score. All but `label` are keywords of `ancinet.evaluate`."""

    label: str
    data: str
    samples: int
    rank: int | None = None  # None scores the channel, by NMSE
    steps: int | None = None
    speed: float | None = None
    ahead: int | None = None
    warm_up: int = 0


INDOOR = Trial("indoor", "indoor", 2000)
OUTDOOR = Trial("outdoor", "outdoor", 1000)
UMA = Trial("uma", "uma", 300, rank=1)
DRIVING = Trial("uma, 30 km/h", "uma", 200, rank=1, steps=24, speed=30, ahead=1, warm_up=8)


class Listing(NamedTuple):
    """One model on one trial. It sends `bits` a report, or else a codeword of `floats`."""

    model: str
    purpose: str
    trial: Trial
    score: float  # NMSE in dB, or SGCS where the trial has a rank
    bits: int | None = None
    floats: int | None = None

    def cells(self) -> list[str]:
        """Its row, under `HEADER`."""
        feedback = f"{self.bits} bits" if self.bits else f"{self.floats} floats"
        score = f"SGCS {self.score:.2f}" if self.trial.rank else f"NMSE {self.score:.1f} dB"
        return [self.model, self.purpose, self.trial.label, feedback, score]


HEADER = ["model", "for", "scored on", "feedback", "score"]
CATALOGUE = (
    Listing("paths", "any array and band, untrained", INDOOR, -23.66, bits=256),
    Listing("paths", "their precoders too, with --rank", UMA, 0.931, bits=168),
    Listing("paths-indoor", "paths, tuned to indoor", INDOOR, -23.86, bits=256),
    Listing("paths-outdoor", "paths, tuned to outdoor", OUTDOOR, -12.55, bits=256),
    Listing("precoder-uma", "paths, tuned to uma at rank 1", UMA, 0.932, bits=168),
    Listing("ancinet-indoor-4", "AnciNet for 32×32 indoor, at 1/4", INDOOR, -23.74, floats=512),
    Listing("ancinet-indoor-8", "the same at 1/8", INDOOR, -21.67, floats=256),
    Listing("ancinet-indoor-16", "the same at 1/16", INDOOR, -17.24, floats=128),
    Listing("ancinet-indoor-32", "the same at 1/32", INDOOR, -13.64, floats=64),
    Listing("ancinet-indoor-64", "the same at 1/64", INDOOR, -10.17, floats=32),
    Listing("ancinet-lite-indoor-16", "1/16 with a handset-sized encoder", INDOOR, -15.26, floats=128),
    Listing("type1", "5G's Type I codebook", UMA, 0.579, bits=34),
    Listing("etype2", "5G's enhanced Type II codebook", UMA, 0.862, bits=168),
    Listing("etype2-doppler", "its predicting form; 5 ms ahead", DRIVING, 0.709, bits=134),
)
