"""Replay small batches as CUDA graphs: launching their kernels one by one takes longer than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

MOST_SAMPLES = 64  # in a batch that is captured
MOST_GRAPHS = 8  # of one function; each keeps its own memory
WARM_UP_CALLS = 3


class Graph:
    """`function`, captured for inputs of the shapes of `examples`. It must read nothing back to the host."""

    def __init__(self, function: Callable[..., Tensor], examples: tuple[Tensor, ...]) -> None:
        self.inputs = [example.clone(memory_format=torch.contiguous_format) for example in examples]
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(examples[0].device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(WARM_UP_CALLS):
                    function(*self.inputs)
            # The program's other threads, such as a data loader's, may use the GPU meanwhile.
            with torch.cuda.graph(self.graph, stream=side, capture_error_mode="thread_local"):
                self.output = function(*self.inputs)

    def __call__(self, *inputs: Tensor) -> Tensor:
        for held, given in zip(self.inputs, inputs, strict=True):
            held.copy_(given)
        self.graph.replay()
        return self.output.clone()  # the next replay overwrites it


class Replayed:
    """`function` of tensors [sample, ...]. A small batch size that comes a second time is captured."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.seen: set[int] = set()
        self.graphs: dict[int, Graph] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        samples = len(inputs[0])
        if samples in self.seen and samples not in self.graphs and len(self.graphs) < MOST_GRAPHS:
            self.graphs[samples] = Graph(self.function, inputs)
        if samples <= MOST_SAMPLES:
            self.seen.add(samples)
        return self.graphs.get(samples, self.function)(*inputs)
