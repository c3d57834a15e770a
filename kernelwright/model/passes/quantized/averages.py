"""Lets an average or a norm of a dequantized tensor read the bytes.

A mean is linear, so it is dequantized afterwards. A norm that subtracts the mean gives the same for the stored values
as for the real ones, once its epsilon is counted in steps too. An average pooling takes in both conversions.
"""

import numpy as np

from kernelwright.model.graph import Graph, Layer, Node, Norm, Pointwise, Reduce
from kernelwright.model.passes.quantized.levels import Levels, read_levels, written_levels
from kernelwright.ops.averaging import AveragePool


def average_bytes(graph: Graph) -> None:
    producers, readers, after = graph.producers(), graph.readers(), dict[Node, list[Node]]()
    for node in graph.nodes:
        source = producers.get(next(iter(node.inputs), ""))
        if not (source and (levels := read_levels(graph, source))):
            continue
        if isinstance(node, Reduce) and node.operation == "mean":
            node.inputs, after[node] = list(source.inputs), _dequantized_after(graph, node, levels)
        elif isinstance(node, Norm) and node.centred:
            node.inputs, node.epsilon = list(source.inputs), node.epsilon / levels.scale**2
        elif isinstance(node, Layer) and isinstance(node.problem, AveragePool) and not node.problem.sums:
            last, *others = readers[node.outputs[0]]
            if last and not others and (result := written_levels(last)) and result.dtype == levels.dtype:
                node.operands = {"quant": np.array([levels.zero, levels.scale / result.scale, result.zero])}
                node.inputs, node.outputs, last.outputs = list(source.inputs), last.outputs, []
    graph.rearrange((), {}, after)


def _dequantized_after(graph: Graph, mean: Reduce, levels: Levels) -> list[Node]:
    """The mean of the stored values is a float, and far smaller than the tensor. It is dequantized in their place."""
    (result,) = mean.outputs
    stored, centred = (graph.new_tensor(result, graph.shapes[result], "f32") for _ in range(2))
    zero, scale = (graph.new_tensor(result, (), "f32") for _ in range(2))
    graph.constants |= {zero: np.array(levels.zero, np.float32), scale: np.array(levels.scale, np.float32)}
    mean.outputs = [stored]
    return [
        Pointwise(operator="sub", inputs=[stored, zero], outputs=[centred], labels=list(mean.labels)),
        Pointwise(operator="mul", inputs=[centred, scale], outputs=[result], labels=list(mean.labels)),
    ]
