"""Complex numbers kept as two real variables: real and imaginary parts, or magnitude and phase."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.sources.files.variables import Box, Variable, corner, from_parts

# The words in a variable's name that say which role it has.
ROLE_WORDS = {
    "real": r"re|real|r",
    "imag": r"im|imag|imaginary|i",
    "abs": r"abs|amp|amps|ampl|amplitudes?|mag|mags|magnitudes?",
    "radians": r"phases?|pha|ph|phi|ang|angles?|arg|rad|radians",
    "degrees": r"deg|degrees",
}
PAIRS = (("real", "imag"), ("abs", "radians"), ("abs", "degrees"))
INSPECTED_ENTRIES = 2**18


def role_in_name(name: str) -> str | None:
    """The role that a name such as H_re, csiPhase or Himag announces."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.split(".")[-1])
    words += [word[1:] for word in words if word[0] in "Hh"]
    for role in reversed(ROLE_WORDS):
        if any(re.fullmatch(ROLE_WORDS[role], word.lower()) for word in words):
            return role
    return None


def is_pair(roles: Sequence[str | None]) -> bool:
    return tuple(roles) in PAIRS or tuple(reversed(roles)) in PAIRS


def infer_roles(names: Sequence[str], parts: Sequence[Variable]) -> list[str]:
    """The roles of two variables, where their names and values leave no doubt."""
    first, second = names
    roles = [role_in_name(name) or "" for name in names]
    if not is_pair(roles):
        raise AncinetError(
            f"say what the two variables are: --key real:{first},imag:{second} or --key abs:{first},radians:{second}"
        )
    if "radians" in roles:
        phase = roles.index("radians")
        if np.abs(corner(parts[phase], INSPECTED_ENTRIES)).max() > 2.01 * np.pi:
            magnitude = f"--key abs:{names[roles.index('abs')]}"
            raise AncinetError(
                f"the phase goes beyond one turn: pass {magnitude},degrees:{names[phase]} "
                f"or {magnitude},radians:{names[phase]}"
            )
    return roles


def combined(parts: dict[str, Variable]) -> Variable:
    """One complex variable from two real ones, which are given by role."""
    first, second = parts.values()
    if first.shape != second.shape or first.is_complex or second.is_complex:
        raise AncinetError(
            f"two variables must be real and of one shape, got {first.describe()} and {second.describe()}"
        )
    if "abs" in parts and (corner(parts["abs"], INSPECTED_ENTRIES) < 0).any():
        raise AncinetError("the magnitude has negative values: if it is in dB, save 10^(dB/20)")
    dtype = np.result_type(first.dtype, second.dtype, np.complex64)

    def read(box: Box) -> np.ndarray:
        values = {role: part.read(box) for role, part in parts.items()}
        if "real" in values:
            return from_parts(values["real"], values["imag"])
        phase = values["radians"] if "radians" in values else np.radians(values["degrees"], dtype=np.float64)
        return values["abs"] * np.exp(dtype.type(1j) * phase)

    return replace(first, dtype=dtype, read=read)


def part_of(values: np.ndarray, role: str | None) -> np.ndarray:
    """What the variable of this role holds of complex `values`: with no role, all."""
    match role:
        case "real":
            return values.real
        case "imag":
            return values.imag
        case "abs":
            return np.abs(values)
        case "radians" | "degrees":
            return np.angle(values, deg=role == "degrees")
    return values
