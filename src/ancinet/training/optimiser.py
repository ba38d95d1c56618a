"""Muon on convolution kernels and Adam on the rest."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ancinet.core.errors import blame
from ancinet.training.recipes import Recipe

CARRIER = "carrier"  # in the keys of a checkpoint
MOMENTUM = 0.95
DAMPING = 4e-6  # of the trace: directions weaker than this are not amplified in full
LARGEST_MATRIX_SIDE = 512  # a larger dense layer, such as the bottleneck, takes Adam
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # Jordan's coefficients of x, x³ and x⁵


class Muon(torch.optim.Optimizer):
    """Momentum whose rows are made orthonormal (Jordan et al., 2024).

    A kernel has few rows, so one small eigendecomposition is several times faster than `torch.optim.Muon`'s iteration.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__([{"params": list(kernels)}], {"lr": lr})

    def _momentum(self, kernel: Tensor) -> Tensor:
        if "momentum" not in self.state[kernel]:
            self.state[kernel]["momentum"] = torch.zeros_like(kernel)
        return self.state[kernel]["momentum"]

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in group["params"]:
            momentum = self._momentum(kernel).lerp_(kernel.grad, 1 - MOMENTUM)
            update = kernel.grad.lerp(momentum, MOMENTUM).flatten(1)
            is_tall = len(update) > update.shape[1]
            orthonormal = _whitened(update.T).T if is_tall else _whitened(update)
            kernel.sub_(orthonormal.reshape(kernel.shape), alpha=group["lr"])


def _whitened(rows: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(rows @ rows.T)
    gains = (values.clamp(min=0) + DAMPING * values.sum() + 1e-30).rsqrt()
    return (vectors * gains) @ vectors.T @ rows


class StackedMuon(Muon):
    """Muon for a GPU, where an eigendecomposition waits for the host: all kernels iterate in one padded batch."""

    def __init__(self, kernels: Iterable[Tensor], lr: float, precision: torch.dtype) -> None:
        super().__init__(kernels, lr)
        self.precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for kernel in group["params"]:
            if kernel.grad is not None:
                by_shape.setdefault(kernel.shape, []).append(kernel)
        if not by_shape:
            return
        updates = [self._updates(kernels) for kernels in by_shape.values()]
        for kernels, stack in zip(by_shape.values(), _orthonormal(updates, self.precision), strict=True):
            changes = stack.contiguous().view(len(kernels), *kernels[0].shape) * group["lr"]
            torch._foreach_sub_(kernels, list(changes))

    def _updates(self, kernels: list[Any]) -> Tensor:
        """[kernel, output, the rest], for kernels of one shape."""
        gradients = [kernel.grad for kernel in kernels]
        momenta = [self._momentum(kernel) for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        return torch.stack(gradients).lerp(torch.stack(momenta), MOMENTUM).flatten(2)


def _orthonormal(stacks: list[Tensor], precision: torch.dtype) -> list[Tensor]:
    """Bring the singular values of every matrix in `stacks`, each [matrix, row, column], near to 1."""
    lying = [stack.mT if _is_tall(stack) else stack for stack in stacks]
    rows = max(stack.shape[1] for stack in lying)
    columns = max(stack.shape[2] for stack in lying)
    padded = [nn.functional.pad(stack, (0, columns - stack.shape[2], 0, rows - stack.shape[1])) for stack in lying]
    matrices = torch.cat(padded)
    matrices = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20)).to(precision)
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    results = []
    for stack, part in zip(stacks, matrices.float().split([len(stack) for stack in stacks]), strict=True):
        upright = part.mT if _is_tall(stack) else part
        results.append(upright[:, : stack.shape[1], : stack.shape[2]])
    return results


def _is_tall(stack: Tensor) -> bool:
    return stack.shape[1] > stack.shape[2]


class Optimisers:
    """Those of a module's trainable parameters. The ones in `scaled` take Adam, at that multiple of its rate.

    A weight in `carriers` has a strong constant among its inputs, in that direction. Its response to the constant is
    held, since each of Adam's steps would change it by more than the signal.

    With `device_precision` a step reads nothing back: Muon iterates in that precision, and the rates are tensors
    beside the parameters, which a captured step reads anew at each replay.
    """

    def __init__(
        self,
        module: nn.Module,
        recipe: Recipe,
        scaled: dict[Tensor, float],
        device_precision: torch.dtype | None = None,
        carriers: dict[Tensor, Tensor] | None = None,
    ) -> None:
        self.recipe = recipe
        self.carriers = {weight: direction.clone() for weight, direction in (carriers or {}).items()}
        parameters: list[Tensor] = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if recipe.optimiser:
            self.optimisers = _users_optimisers(parameters, scaled, recipe.optimiser)
        else:
            self.optimisers = _recipe_optimisers(parameters, recipe, scaled, device_precision)
        self.rates = [group["lr"] for group in self._groups()]
        if device_precision and not recipe.optimiser:
            for group in self._groups():
                group["lr"] = group["params"][0].new_zeros(())

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.optimisers for group in optimiser.param_groups]

    def set_progress(self, progress: float) -> None:
        """Set the rates for `progress` (0 to 1) into the stage."""
        factor = self.recipe.rate_factor(progress)
        for group, rate in zip(self._groups(), self.rates, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * factor)
            else:
                group["lr"] = rate * factor

    def step(self) -> None:
        held = {}
        for weight, direction in self.carriers.items():
            held[weight] = weight.detach() @ direction
            if weight.grad is not None:
                weight.grad.addr_(weight.grad @ direction, direction, alpha=-1)
        for optimiser in self.optimisers:
            optimiser.step()
        for weight, direction in self.carriers.items():
            weight.detach().addr_(held[weight] - weight.detach() @ direction, direction)

    def state(self) -> dict[str, Tensor]:
        """What the optimisers remember, under keys such as "0.3.exp_avg": the optimiser, the parameter and a name."""
        tensors = {f"{CARRIER}.{index}.direction": each for index, each in enumerate(self.carriers.values())}
        for index, optimiser in enumerate(self.optimisers):
            for parameter, held in optimiser.state_dict()["state"].items():
                for name, value in held.items():
                    if value is not None:
                        tensors[f"{index}.{parameter}.{name}"] = torch.as_tensor(value)
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Take up what `state` returned."""
        saved = [optimiser.state_dict() for optimiser in self.optimisers]
        for key, tensor in tensors.items():
            index, parameter, name = key.split(".")
            if index == CARRIER:
                list(self.carriers.values())[int(parameter)].copy_(tensor)
            else:
                saved[int(index)]["state"].setdefault(int(parameter), {})[name] = tensor
        for optimiser, state in zip(self.optimisers, saved, strict=True):
            optimiser.load_state_dict(state)


def _users_optimisers(parameters: list[Tensor], scaled: dict[Tensor, float], make: Callable[..., Any]) -> list[Any]:
    """One of the user's optimisers for each multiple of the rate."""
    by_multiple: dict[float, list[Tensor]] = {}
    for parameter in parameters:
        by_multiple.setdefault(scaled.get(parameter, 1.0), []).append(parameter)
    optimisers = []
    for multiple, members in by_multiple.items():
        with blame("the optimiser must be made from a list of parameters, as torch.optim.AdamW is"):
            optimiser = make(members)
            inspect.signature(optimiser.step).bind()  # one that needs a closure cannot step here
            for group in optimiser.param_groups:
                group["lr"] *= multiple
        optimisers.append(optimiser)
    return optimisers


def _muon_rate(parameter: Tensor, recipe: Recipe) -> float | None:
    """None leaves the parameter to Adam."""
    if parameter.ndim == 4 and len(parameter) > 2:
        return recipe.muon_rate
    if parameter.ndim == 2 and min(parameter.shape) > 2 and max(parameter.shape) <= LARGEST_MATRIX_SIDE:
        return recipe.matrix_rate
    return None


def _recipe_optimisers(
    parameters: list[Tensor], recipe: Recipe, scaled: dict[Tensor, float], device_precision: torch.dtype | None
) -> list[torch.optim.Optimizer]:
    by_muon_rate: dict[float, list[Tensor]] = {}
    by_adam_rate: dict[float, list[Tensor]] = {}
    for parameter in parameters:
        muon_rate = _muon_rate(parameter, recipe)
        if muon_rate and parameter not in scaled:
            by_muon_rate.setdefault(muon_rate, []).append(parameter)
        else:
            rate = recipe.dense_rate if parameter.ndim == 2 else recipe.adam_rate
            by_adam_rate.setdefault(rate * scaled.get(parameter, 1.0), []).append(parameter)
    optimisers: list[torch.optim.Optimizer] = []
    if by_adam_rate:
        groups = [{"params": members, "lr": rate} for rate, members in by_adam_rate.items()]
        betas = 0.9, 0.99 if recipe.tuned else 0.999
        optimisers.append(torch.optim.Adam(groups, betas=betas, fused=True, capturable=device_precision is not None))
    for rate, members in by_muon_rate.items():
        optimisers.append(StackedMuon(members, rate, device_precision) if device_precision else Muon(members, rate))
    return optimisers
