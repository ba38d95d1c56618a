"""The language of `--key`: a path through structs and cells, in MATLAB's or Python's indices, perhaps with a role."""

import re
from typing import NamedTuple

from ancinet.core.errors import AncinetError
from ancinet.sources.files import pairs
from ancinet.sources.files.containers import UNNAMED, Container
from ancinet.sources.files.variables import Address, Slot, name_of

INDEX = re.compile(r"[{(]([^{}()]*)[})]|\[([^\[\]]*)\]")  # MATLAB's, or Python's


class Part(NamedTuple):
    """Where the data lies, or one of its two parts."""

    addresses: list[Address]  # several, if it lies in cells
    role: str | None = None  # one of `pairs.ROLE_WORDS`

    @property
    def name(self) -> str:
        return name_of(self.addresses[0])


def _split_role(term: str) -> tuple[str | None, str]:
    role, colon, path = term.strip().partition(":")
    if colon and role in pairs.ROLE_WORDS:
        return role, path
    return None, term.strip()


def _dotted(path: str) -> str:
    return INDEX.sub("", path).strip("/").replace("/", ".")


def _name_in(container: Container, path: str) -> str | None:
    """The container's own name for `path`, which may have indices, and slashes for dots."""
    wanted = _dotted(path) or UNNAMED
    if container.kind == "octave":
        wanted = wanted.replace(".value", "")
    return next((name for name in container.arrays if _dotted(name) == wanted), None)


def has_key(container: Container, key: str | None) -> bool:
    if key is None or key in container.arrays:
        return True
    return all(_name_in(container, _split_role(term)[1]) for term in key.split(","))


def find_part(container: Container, term: str) -> Part:
    """The arrays along a path such as dataset{1}.user.channel. A cell array with no index gives all its cells."""
    role, path = _split_role(term)
    name = _name_in(container, path)
    if name is None:
        raise AncinetError(f"it has no numeric array '{path}': it holds {', '.join(container.arrays) or 'none'}")
    addresses = list(container.arrays[name])
    previous_owners: list[str] = []
    for index in INDEX.finditer(path):
        owner = _dotted(path[: index.start()]) or UNNAMED
        depth = previous_owners.count(owner)  # cells within cells
        previous_owners.append(owner)
        addresses = [address for address in addresses if _is_picked(address, owner, depth, index)]
    if not addresses:
        raise AncinetError(f"--key {path} picks no cell: {{}} and () count from 1, and [] from 0")
    return Part(filled_cells(container, addresses), role)


def _is_picked(address: Address, owner: str, depth: int, index: re.Match[str]) -> bool:
    is_matlab = index[1] is not None
    bounds = re.fullmatch(r"(\d*)(:(\d*|end))?", (index[1] if is_matlab else index[2]).strip())
    if bounds is None:
        raise AncinetError(f"an index in --key is a number, a range such as 1:100, or a colon, got {index[0]}")
    origin = 1 if is_matlab else 0
    start = int(bounds[1]) - origin if bounds[1] else 0
    slots = [step for at, step in enumerate(address) if isinstance(step, Slot) and name_of(address[:at]) == owner]
    if depth >= len(slots):
        # One struct is a struct array of one, but a numeric array has no cells to pick.
        return start == 0 and owner != name_of(address)
    position = slots[depth].position
    if bounds[1] and not bounds[2]:
        return position == start
    has_end = bounds[3] is not None and bounds[3].isdigit()
    return start <= position and (not has_end or position < int(bounds[3]))


def filled_cells(container: Container, addresses: list[Address]) -> list[Address]:
    """Leave out empty cells, as at the end of a trace that was allocated too long."""
    arrays = container.arrays[name_of(addresses[0])]
    return [address for address in addresses if 0 not in arrays[address].shape] or addresses[:1]


def key_for(addresses: list[Address]) -> str:
    """A key that picks the first of `addresses`, and those that follow it in the same cell array."""
    first = addresses[0]
    last_slot = max(at for at, step in enumerate(first) if isinstance(step, Slot))
    last = [address for address in addresses if address[:last_slot] == first[:last_slot]][-1]
    key = ""
    for step, end in zip(first, last, strict=True):
        if isinstance(step, Slot) and isinstance(end, Slot):
            key += f"{{{step.position + 1}:{end.position + 1}}}"
        else:
            key += f".{step}"
    return key.lstrip(".")
