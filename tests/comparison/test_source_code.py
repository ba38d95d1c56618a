import pytest

from ancinet.comparison.source_code import code_digest

SCRIPT = '''
from argparse import Namespace
from dataclasses import dataclass
import torch
from torch import nn

WIDTH = 8
parts = 'a global that is not the attribute'
arguments = Namespace(depth=2, seeds=3)

@dataclass
class Config:
    heads: int = 4

def block(scale=0.5):
    return nn.Linear(WIDTH, WIDTH), scale

class Base(nn.Module):
    @torch.no_grad()
    def reset(self):
        return 1.5

class Net(Base):
    """A network."""
    rate = 0.25

    def __init__(self, shape, size):
        """Builds it."""
        super().__init__()
        self.parts = [block() for _ in range(arguments.depth)], Config(), nn.ReLU()
'''


def digest(script):
    names = {"__name__": "__main__"}
    exec(script, names)  # as in a notebook, there is no file to read
    return code_digest(names["Net"])


@pytest.mark.parametrize(
    ("old", "new"),
    [("= 8", "= 9"), ("h=2", "h=3"), ("= 4", "= 2"), ("0.5", "0.6"), ("1.5", "2"), ("0.25", "1"), ("ReLU", "GELU")],
)
def test_an_edit_to_anything_that_a_class_uses_shows(old, new):
    assert digest(SCRIPT.replace(old, new)) != digest(SCRIPT)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seeds=3", "seeds=5"),
        ("a global", "the global"),
        ("A network", "Ours"),
        ("Builds", "Makes"),
        ("WIDTH =", "# Wide.\nWIDTH ="),
    ],
)
def test_other_edits_do_not(old, new):
    assert digest(SCRIPT.replace(old, new)) == digest(SCRIPT)
