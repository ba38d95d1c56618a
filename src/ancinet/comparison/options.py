"""The options of `compare`. Those of the scoring are named as in `evaluate`."""

from dataclasses import dataclass
from typing import Annotated, Any

from ancinet.core.errors import whole_number
from ancinet.core.options import refuse_together

MAX_SEEDS = 1000


@dataclass(frozen=True)
class CompareOptions:
    """What is compared, and on what."""

    codec: Annotated[Any, "Codecs, such as ancinet,crnet,klt. paths and the codebooks need no training."] = None
    network: Annotated[Any, "Your own networks, as classes or as module:Class,module:Other."] = None
    model: Annotated[Any, "Ready models to score beside them: shipped names or files."] = None
    model_network: Annotated[Any, "The classes of ready models of your own networks. They are not trained."] = None
    ratio: Annotated[Any, "Codeword numbers over channel numbers, such as 1/16,1/32. [default: 1/16]"] = None
    bits: Annotated[Any, "Budgets for a report, such as 128,256. [default: float codewords]"] = None
    seeds: Annotated[int, "How many times each is trained, with seeds from 0."] = 3
    cnr: Annotated[Any, "In dB: 0,10,20 or low:high:step or inf. [default: 10, or inf for a file of precoders]"] = None
    train_cnr: Annotated[Any, "In dB: values, a range low:high, or inf. [default: as --cnr]"] = None
    noise: Annotated[str, "gaussian, laplacian, impulsive or multiplicative."] = "gaussian"
    rank: Annotated[int | None, "Compare on precoders of this many layers, 1 to 4, by SGCS."] = None
    subbands: Annotated[int | None, "Of the precoders that are made of channels. [default: 13]"] = None
    val: Annotated[Any, "Validation channels. [default: some training users are held out]"] = None
    test: Annotated[Any, "Test channels. [default: fresh users of a scenario, or a file's last tenth]"] = None
    samples: Annotated[int | None, "Test users. [default: all of a file's, or 2000]"] = None
    train_samples: Annotated[int | None, "Train on a fixed set of this many users."] = None
    seed: Annotated[int, "Of the test channels and their noise."] = 0
    title: Annotated[str | None, "Of the figure."] = None

    def __post_init__(self) -> None:
        whole_number(self.seeds, "--seeds", 1, MAX_SEEDS)


@dataclass(frozen=True)
class NetworkOptions:
    """Those of `train` that every network gets."""

    minutes: Annotated[float | None, "The budget of each network, at each ratio and seed. [default: 10]"] = None
    epochs: Annotated[float | None, "The same in epochs, over all stages; a scenario's is 100,000 samples."] = None
    start: Annotated[str | None, "own: the best start that each has. random: one footing. [default: own]"] = None
    network_settings: Annotated[Any, "Keywords, as in width=32,depth=2, for your networks or else for ours."] = None
    loss: Annotated[Any, "nmse, mse, sgcs, or your own function of (outputs, targets), as module:name."] = None
    optimiser: Annotated[Any, "Your own, made from the parameters, such as torch.optim:AdamW."] = None
    quantiser: Annotated[str | None, "For precoders: 2-bit, or entropy. [default: 2-bit, with --bits alone]"] = None
    recipe: Annotated[Any, "fast, or paper."] = "fast"
    learning_rate: Annotated[float | None, "Adam's rate. [default: each network's own]"] = None
    batch: Annotated[int | None, "Samples a step. [default: each network's own]"] = None
    device: Annotated[Any, "Where networks run: cpu, cuda, cuda:N or mps. [default: cuda, or cpu]"] = None

    def __post_init__(self) -> None:
        refuse_together(self, ("minutes", "epochs"))
