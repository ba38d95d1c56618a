import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "ancinet"

BELOW_CODECS = {"core", "csi", "sources", "bitstream", "multipath", "networks", "backends", "pretrained", "prediction"}
ABOVE_CODECS = {*BELOW_CODECS, "codecs"}
MAY_IMPORT = {
    "core": set(),
    "pretrained": set(),
    "csi": {"core"},
    "sources": {"core", "csi"},
    "bitstream": {"core", "csi"},
    "multipath": {"core", "csi", "bitstream"},
    "backends": {"core", "networks"},
    "networks": {"core"},
    "codecs": BELOW_CODECS,
    "training": ABOVE_CODECS,
    "evaluation": ABOVE_CODECS,
    "deployment": ABOVE_CODECS,
    "comparison": {*ABOVE_CODECS, "training", "evaluation"},
    "reproduction": {*ABOVE_CODECS, "training", "evaluation", "comparison"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    trees = [ast.parse(path.read_text()) for path in (SOURCE / package).rglob("*.py")]
    modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    modules |= {
        name.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names
    }
    ours = {f"{module}.".split(".")[1] for module in modules if module.split(".")[0] == "ancinet"}
    assert trees and ours <= MAY_IMPORT[package] | {package}
