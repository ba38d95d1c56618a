"""What a network does, as plain data that names its weights. `tracing` derives it, and `frozen` runs it."""

from typing import Any, NamedTuple

# The kinds of step.
CONVOLUTION = "convolution"
BLOCK_END = "block end"  # two convolutions of its first source, both added to its second
TANH = "tanh"
SUM = "sum"  # of one source or two, then a leaky ReLU
JOIN = "join"  # the channels of two sources
TO_CODEWORDS = "to codewords"  # a dense layer on images
TO_IMAGES = "to images"  # a dense layer on codewords


class Layer(NamedTuple):
    """A convolution or a dense layer, by its name in the network."""

    name: str
    norm: str | None = None  # the batch normalisation after it
    epsilon: float = 0.0  # of that normalisation


class Step(NamedTuple):
    """One operation on earlier results."""

    kind: str
    sources: tuple[int, ...]  # 0 is the input of its stage, and n the result of that stage's nth step
    layers: tuple[Layer, ...] = ()
    slope: float = 1.0  # of its leaky ReLU
    shape: tuple[int, ...] = ()  # (delay, angle) of a dense layer's images


Stage = list[Step]  # one dense layer, or all the steps between two
Outline = list[Stage]


def outline_from_json(stages: list[list[Any]]) -> Outline:
    """JSON keeps named tuples as lists."""
    return [[_step_from_json(Step(*fields)) for fields in stage] for stage in stages]


def _step_from_json(step: Step) -> Step:
    layers = tuple(Layer._make(fields) for fields in step.layers)
    return step._replace(sources=tuple(step.sources), layers=layers, shape=tuple(step.shape))
