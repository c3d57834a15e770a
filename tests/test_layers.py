"""Imports run one way, in the order of the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SECTION = (ROOT / "docs/architecture.md").read_text().split("## Packages")[1].split("##")[0]
LAYERS = re.findall(r"^\| `(\w+)`", SECTION, re.MULTILINE)


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, package, *_ = f"{prefix}{alias.name}.".split(".")
                assert top not in LAYERS, f"{path} imports {top} outside the kernelwright package"
                if top == "kernelwright":
                    yield package


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_none_above_it(layer):
    above = set(LAYERS[: LAYERS.index(layer)])
    paths = list((ROOT / "kernelwright" / layer).rglob("*.py"))
    upward = {(path.name, package) for path in paths for package in imported_packages(path) if package in above}
    assert paths
    assert not upward
