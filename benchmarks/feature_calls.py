"""Each feature as a call of the API and as a command, on any number of users. Files lie in the current folder."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import ancinet

# A few users of each kind are drawn, and repeated to make an input of any size.
DATA = {
    "32x32": "indoor -n 256",
    "128x64": "indoor -n 64 --delay-rows 128 --antennas 64",
    "outdoor": "outdoor -n 256",
    "moving": "indoor -n 16 --steps 12",
    "uma": "uma -n 256",
    "uma-moving": "uma -n 64 --steps 12 --speed 30",
}
CNR_DB = 20
MATLAB_AXES = "subcarrier,time,rx,antenna,sample"
LOADER_BATCH = 256
COMPARED_TEST_USERS = 64


@dataclass(frozen=True)
class Subject:
    """Something to run `features` on: a scenario, a kind of file, or a codec."""

    name: str
    features: str  # separated by spaces
    data: str | None = "32x32"  # one of DATA
    options: dict = field(default_factory=dict)  # of each feature; for a codec, its settings
    bits: int | None = None
    training: dict | None = None  # the options of `train`, unless `name` is a model that needs none

    @property
    def model(self):
        return self.name if self.training is None else f"{self.name}-{self.data}.safetensors"


class Cell(NamedTuple):
    call: Callable[[], object]
    line: str | None = None  # where the command has this feature


def flags(options):
    """Keywords as the command spells them."""
    words = []
    for name, value in options.items():
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(str(value))
    return " ".join(words)


def _repeated(items, users):
    return items[np.arange(users) % len(items)]


def drawn(subject):
    """The few noisy users of the subject's data."""
    return ancinet.read_csi(f"{subject.data}.h5")


def _input(subject, users, path="in.h5"):
    """`users` users, in memory and in the file `path`."""
    from ancinet.sources.files.writer import write_csi

    csi = _repeated(drawn(subject), users)
    write_csi(path, [csi], csi.link, users, csi.steps, force=True)
    return csi


def _codec(subject):
    return ancinet.load(subject.model, **subject.options)


def generate(subject, users):
    scenario = ancinet.scenario(subject.name, **subject.options)
    samples = users * scenario.link.receivers
    line = f"{subject.name} -n {samples} {flags(subject.options)} -o out.h5"
    return Cell(lambda: ancinet.generate_csi(scenario, users), line)


def convert(subject, users):
    """The API reads a file, and the command also writes it as HDF5."""
    path = f"in.{subject.name}"
    if subject.options.get("axes") == MATLAB_AXES:
        from scipy.io import savemat

        savemat(path, {"H": _repeated(drawn(subject), users).values.transpose(3, 1, 2, 4, 0)})
    else:
        _input(subject, users, path)
    return Cell(lambda: ancinet.read_csi(path, **subject.options), f"{path} {flags(subject.options)} -o out.h5")


def precoders(subject, users):
    csi = _input(subject, users)
    return Cell(lambda: ancinet.precoders(csi, **subject.options), f"in.h5 {flags(subject.options)} -o out.h5")


def corrupt(subject, users):
    csi = _input(subject, users)
    return Cell(lambda: ancinet.add_noise(csi, 10), "in.h5 --cnr 10 -o out.h5")


def denoise(subject, users):
    csi = _input(subject, users)
    codec = _codec(subject)
    return Cell(lambda: codec.denoise(csi), f"{subject.model} in.h5 -o out.h5")


def encode(subject, users):
    csi = _input(subject, users)
    codec = _codec(subject)
    line = f"{subject.model} in.h5 --bits {subject.bits} {flags(subject.options)} -o out.csi"
    return Cell(lambda: codec.encode(csi, subject.bits), line)


def decode(subject, users):
    codec = _codec(subject)
    reports = _repeated(codec.encode(drawn(subject)[: min(users, 32)], subject.bits), users)
    ancinet.save_feedback("in.csi", reports, force=True)
    return Cell(lambda: codec.decode(reports), f"{subject.model} in.csi -o out.h5")


def evaluate(subject, users):
    csi = _input(subject, users)
    options = subject.options | {"bits": subject.bits}
    line = f"{subject.model} --data in.h5 {flags(options)}"
    return Cell(lambda: ancinet.evaluate(subject.model, csi, **options), line)


def train(subject, users):
    """One epoch of each stage."""
    csi = _input(subject, users)
    line = f"in.h5 {flags(subject.training)} -o out.safetensors"
    return Cell(lambda: ancinet.train(csi, **subject.training), line)


def dataset(subject, users):
    """Make one, and take a loader through it."""
    from torch.utils.data import DataLoader

    data = subject.name
    if subject.data:
        data = _input(subject, users)

    def one_epoch():
        for _ in DataLoader(ancinet.dataset(data, samples=users, **subject.options), LOADER_BATCH, shuffle=True):
            pass

    return Cell(one_epoch)


def predict(subject, users):
    csi = _input(subject, users)
    return Cell(lambda: ancinet.predict(csi, method=subject.name), f"in.h5 --method {subject.name} -o out.h5")


def export(subject, users):
    codec = ancinet.load(subject.model)
    line = f"{subject.model} {flags(subject.options)} -o exported"
    return Cell(lambda: ancinet.export(codec, "exported", force=True, **subject.options), line)


def compare(subject, users):
    """Train on `users` users, score, and write the tables and the figure."""
    options = {"codec": subject.name, "train_samples": users, "samples": COMPARED_TEST_USERS} | subject.options
    shutil.rmtree("compared", ignore_errors=True)  # or the command would find its models there

    def from_nothing():
        ancinet.compare(output="compared-by-call", **options)
        shutil.rmtree("compared-by-call")

    return Cell(from_nothing, f"{flags(options)} -o compared")


class Feature(NamedTuple):
    prepare: Callable[[Subject, int], Cell]
    fewest: int = 1  # users
    command: str | None = None  # if that has another name
    has_input: bool = True


FEATURES = {
    "generate": Feature(generate),
    "convert": Feature(convert),
    "precoders": Feature(precoders, command="convert"),
    "corrupt": Feature(corrupt),
    "denoise": Feature(denoise),
    "encode": Feature(encode),
    "decode": Feature(decode),
    "evaluate": Feature(evaluate),
    "predict": Feature(predict),
    "export": Feature(export, has_input=False),
    "train": Feature(train, fewest=16),
    "dataset": Feature(dataset, fewest=16),
    "compare": Feature(compare, fewest=16),
}
