"""What the codebooks of TS 38.214 share: the arrays that they allow, and their beams."""

from functools import cache

import numpy as np

from ancinet.core.errors import AncinetError
from ancinet.csi.link import Panel

MAX_SUBBANDS = 19  # 18 whole ones at most, and one more where the band begins inside a subband

# (N1, N2) by the number of ports: Tables 5.2.2.2.1-2 and, from 48 ports, 5.2.2.2.1a-1.
LAYOUTS = {
    4: [(2, 1)],
    8: [(2, 2), (4, 1)],
    12: [(3, 2), (6, 1)],
    16: [(4, 2), (8, 1)],
    24: [(4, 3), (6, 2), (12, 1)],
    32: [(4, 4), (8, 2), (16, 1)],
    48: [(8, 3), (6, 4)],
    64: [(16, 2), (8, 4)],
    128: [(16, 4), (8, 8)],
}


def check_layout(panel: Panel, codebook: str) -> None:
    """Refuse an array that the standard does not list."""
    if panel.ports not in LAYOUTS:
        counts = ", ".join(map(str, LAYOUTS))
        raise AncinetError(f"the standard has no {codebook} for a {panel} array: its panels have {counts} ports")
    listed = [Panel(columns, rows, 2) for columns, rows in LAYOUTS[panel.ports]]
    if panel.sizes not in [each.sizes for each in listed]:
        choices = " or ".join(map(str, listed))
        raise AncinetError(f"the standard has no {codebook} for a {panel} array: {panel.ports} ports are {choices}")


def index_bits(choices: int) -> int:
    """The width of a field that picks one of `choices`."""
    return (choices - 1).bit_length()


def oversampling(size: int) -> int:
    """O1 or O2, along an axis of `size` elements."""
    return 4 if size > 1 else 1


@cache
def beam_grid(columns: int, rows: int) -> np.ndarray:
    """Every oversampled beam, of unit norm: complex [l, m, port of one polarisation]."""

    def along(size: int) -> np.ndarray:
        directions = size * oversampling(size)
        return np.exp(2j * np.pi * np.outer(np.arange(directions), np.arange(size)) / directions) / size**0.5

    beams = np.einsum("lx,my->lmxy", along(columns), along(rows))
    return beams.reshape(*beams.shape[:2], columns * rows).astype(np.complex64)


@cache
def orthogonal_beams(columns: int, rows: int) -> np.ndarray:
    """The same beams in orthogonal sets: complex [rotation q1·O2 + q2, beam n1·N2 + n2, port of one polarisation]."""
    ports = columns * rows
    grid = beam_grid(columns, rows).reshape(columns, oversampling(columns), rows, oversampling(rows), ports)
    return grid.transpose(1, 3, 0, 2, 4).reshape(-1, ports, ports)


def rotation_indices(rotations: np.ndarray, rows: int) -> np.ndarray:
    """(q1, q2) of each of `rotations` [sample], as [sample, 2]."""
    return np.column_stack(np.divmod(rotations, oversampling(rows)))


def beam_numbers(beams: np.ndarray, columns: int, rows: int) -> np.ndarray:
    """The standard's numbers for beams of an orthogonal set. In those, the first dimension runs fastest."""
    across, up = np.divmod(beams, rows)
    return columns * up + across
