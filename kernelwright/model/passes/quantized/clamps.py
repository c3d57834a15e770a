"""Moves a clamp of a quantized tensor before its quantization, where it fuses as any step on floats does.

PyTorch exports a range of 7 bits as such a clamp.
"""

import math

import numpy as np

from kernelwright.model.graph import Graph, Node, Pointwise
from kernelwright.model.passes.quantized.levels import written_levels


def clamp_before_rounding(graph: Graph) -> None:
    readers, before = graph.readers(), dict[Node, list[Node]]()
    for node in graph.nodes:
        if not (levels := written_levels(node)):
            continue
        while len(after := readers[node.outputs[0]]) == 1 and isinstance(clamp := after[0], Pointwise):
            bound = graph.constants.get(clamp.inputs[-1])
            if clamp.operator not in ("min", "max") or bound is None or bound.size > 1:
                break
            if not graph.same_shape(clamp.outputs[0], x := node.inputs[0]):
                break
            value = float(np.float32((bound.item() - levels.zero) * levels.scale))
            bounds = (-math.inf, value) if clamp.operator == "min" else (value, math.inf)
            clamped = graph.new_tensor(x, graph.shapes[x], graph.dtypes[x])
            step = Pointwise(operator="clip", numbers=bounds, inputs=[x], outputs=[clamped], labels=clamp.labels)
            before.setdefault(node, []).append(step)
            node.inputs, node.outputs, clamp.outputs = [clamped], clamp.outputs, []
    graph.rearrange((), before, {})
