"""ONNX's own node tests, an operator at a time, and what docs/onnx.md says of each operator."""

import importlib
import re
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
generators = pytest.importorskip("onnx.backend.test.case.node")

PAGE = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()


class NodeTest(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: dict
    outputs: dict
    rtol: float

    def with_constant(self, name):
        """The test with one input as an initializer."""
        model, inputs = onnx.ModelProto(), dict(self.inputs)
        model.CopyFrom(self.model)
        model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
        return self._replace(model=model, inputs=inputs)


def _rows():
    """For each operator, the rest of its rows in the tables whose first column is "Operators"."""
    rows = {}
    for table in re.findall(r"^\| Operators \|.*\n((?:\|.*\n?)+)", PAGE, re.MULTILINE):
        for line in table.splitlines()[1:]:
            _, first, rest = line.split("|", 2)
            for op in filter(onnx.defs.has, re.findall(r"\w+", first)):
                rows[op] = rows.get(op, "") + rest
    return rows


ROWS = _rows()


@cache
def _generator_sources():
    return {path.stem: path.read_text() for path in Path(generators.__file__).parent.glob("[a-z]*.py")}


def _values(ports, values):
    def plain(value):
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value)
        return np.asarray(value) if isinstance(value, np.generic) else value

    return {port.name: plain(value) for port, value in zip(ports, values, strict=True)}


@cache
def node_tests(op, *, expanded=False):
    """The operator's tests, or their twins that have its function body in its place.

    Importing a generator computes its tests. All of them take ten seconds, so only those that name `op` are imported.
    """
    with warnings.catch_warnings(action="ignore"):
        for module, source in _generator_sources().items():
            if f'"{op}"' in source:
                importlib.import_module(f"{generators.__name__}.{module}")
    cases = {case.name: case for case in generators._NodeTestCases}
    tests = []
    for name, case in cases.items():
        plain, twin, _ = name.partition("_expanded")
        node, graph = cases[plain].model.graph.node[0], case.model.graph
        if (node.op_type, node.domain, bool(twin)) == (op, "", expanded):
            ((inputs, outputs),) = case.data_sets
            ports = _values(graph.input, inputs), _values(graph.output, outputs)
            tests.append(NodeTest(name, case.model, *ports, case.rtol))
    return tests
