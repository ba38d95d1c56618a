"""What a file of any format holds: its arrays by name, and its notes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ancinet.sources.files.variables import Address, Slot, Variable, name_of

UNNAMED = "array"  # stands for the name of an array that has none
NOTES = ("axes", "link")  # the texts that our own files keep beside their array

SUFFIXES = {".npy": "npy", ".npz": "npz", ".mat": "mat", ".h5": "h5", ".hdf5": "h5", ".pt": "pt", ".pth": "pt"}
KINDS = {
    "npy": "a .npy file",
    "npz": "a .npz file",
    "mat": "a MAT v5 or v7 file",
    "mat73": "a MAT v7.3 file",
    "h5": "an HDF5 file",
    "octave": "an HDF5 file from Octave",
    "pt": "a PyTorch file",
    "memory": "memory",
}
MATLAB_KINDS = ("mat", "mat73", "octave")


@dataclass
class Container:
    """What a file holds. `arrays` goes by dotted name, and then by address: a path through cells has many."""

    kind: str  # one of KINDS
    arrays: dict[str, dict[Address, Variable]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    has_objects: bool = False  # MATLAB's, which cannot be read

    def add(self, address: Address, node: Any) -> None:
        """Take in all that lies at and under `address`."""
        if isinstance(node, MatlabObject):
            self.has_objects = True
        elif isinstance(node, str):
            if len(address) == 1 and address[0] in NOTES:
                self.notes[name_of(address)] = node
        elif isinstance(node, Variable):
            self.arrays.setdefault(name_of(address), {})[address] = node
        elif isinstance(node, Iterator):
            for step, child in node:
                self.add((*address, step), child)


class MatlabObject:
    """Stands for an instance of a MATLAB class."""


# Each format turns its values into nodes: a Variable, a text, a MatlabObject, these, or None for what is of no use.
Children = Iterator[tuple[str | Slot, Any]]


def holding(kind: str, node: Any, address: Address = ()) -> Container:
    """A container of one node, which lies at `address`."""
    container = Container(kind)
    container.add(address, node)
    return container
