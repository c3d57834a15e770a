"""Finds the GELUs that a file spells out, and makes one step of each.

Exporters order the products and write the constants in many ways. So the steps are not matched one by one: they are
evaluated, and compared with GELU. They have no branches, so what agrees at many points agrees everywhere.
"""

import numpy as np

from kernelwright.model.graph import Graph, Node, Pointwise
from kernelwright.ops.elementwise import OPERATORS

_BY_GATE = {"erf": "gelu", "tanh": "gelu_tanh"}
_ARITHMETIC = ("add", "sub", "mul", "div")
_MAX_STEPS = 12
_PROBES = np.concatenate([np.linspace(-6, 6, 97), [-1000, -30, 30, 1000]])
# The error that rounding the constants brings, by their size in bytes.
_TOLERANCES = {2: 5e-4, 4: 2e-6, 8: 2e-6}


def recognize_gelus(graph: Graph) -> None:
    producers, places = graph.producers(), {node: place for place, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        steps, sources = list[Pointwise](), list[Node | None]([node])
        # Goes back from the result, always through the latest node, until one tensor is all that the steps read.
        while len(steps) < _MAX_STEPS and (step := _latest_step(graph, sources, places)):
            steps.insert(0, step)
            read = {name for step in steps for name in graph.live_inputs(step)} - {step.outputs[0] for step in steps}
            if len(read) == 1 and (form := _form(graph, steps, *read)):
                last = steps[-1]
                last.labels = list(dict.fromkeys(label for step in steps for label in step.labels))
                last.operator, last.inputs = form, list(read)
                break
            sources = [producers.get(name) for name in read]


def _latest_step(graph: Graph, nodes: list[Node | None], places: dict[Node, int]) -> Pointwise | None:
    """The last of the nodes, if a GELU could have it."""
    node = max(filter(None, nodes), key=places.__getitem__, default=None)
    if not (isinstance(node, Pointwise) and node.operator in (*_ARITHMETIC, *_BY_GATE)):
        return None
    constants = [graph.constants[name] for name in node.inputs if name in graph.constants]
    return node if graph.is_float(node.outputs[0]) and all(constant.size == 1 for constant in constants) else None


def _form(graph: Graph, steps: list[Pointwise], x: str) -> str | None:
    """The operator that does the same to x as the steps do, if it is a GELU."""
    forms, result = [_BY_GATE[step.operator] for step in steps if step.operator in _BY_GATE], steps[-1].outputs[0]
    if len(forms) != 1 or not graph.same_shape(x, result):
        return None
    constants = {name: graph.constants[name] for step in steps for name in step.inputs if name in graph.constants}
    values = {x: _PROBES, **{name: np.full(1, constant.item()) for name, constant in constants.items()}}
    tolerance = _TOLERANCES[min((constant.itemsize for constant in constants.values()), default=4)]
    with np.errstate(all="ignore"):
        for step in steps:
            values[step.outputs[0]] = OPERATORS[step.operator].reference(*map(values.get, step.inputs))
        agrees = np.allclose(values[result], OPERATORS[forms[0]].reference(_PROBES), rtol=0, atol=tolerance)
    return forms[0] if agrees else None
