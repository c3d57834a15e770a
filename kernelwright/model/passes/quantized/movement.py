"""Quantizes as early as possible and dequantizes as late as possible, so that what lies between runs on bytes.

Both steps keep the order of values, so they commute with an operator that only moves elements or takes their maximum.
"""

import math
from dataclasses import replace

from kernelwright.model.graph import Graph, Join, Layer, Node, Padding, Pointwise, Reshape, View
from kernelwright.model.passes.quantized.levels import Levels, read_levels, written_levels
from kernelwright.ops import DepthToSpace, MaxPool, MaxUnpool, SpaceToDepth, Upsample
from kernelwright.ops.sizes import typical


def moved_inputs(node: Node) -> list[str]:
    """The tensors from which the node takes the elements of its first output, if that is all it does."""
    if isinstance(node, Layer):
        is_nearest = isinstance(node.problem, Upsample) and not blends(node)
        moves = is_nearest or isinstance(node.problem, MaxPool | MaxUnpool | DepthToSpace | SpaceToDepth)
        return node.inputs[:1] if moves else []
    return list(node.inputs) if isinstance(node, Reshape | View | Join | Padding) else []


def blends(node: Node) -> bool:
    """Whether it is a linear resize. On bytes, that rounds its result to its input's levels."""
    return isinstance(node, Layer) and isinstance(node.problem, Upsample) and node.problem.mode != "nearest"


def unpools(node: Node) -> bool:
    """An unpooling fills its gaps with the byte 0, so it can run on bytes only if their zero point is 0."""
    return isinstance(node, Layer) and isinstance(node.problem, MaxUnpool)


def _run_on_bytes(node: Node, levels: Levels, inputs: list[str], result: str) -> None:
    node.inputs[: len(inputs)], node.outputs = inputs, [result, *node.outputs[1:]]
    if isinstance(node, Padding):
        node.fill = float(levels.quantized(node.fill))


def quantize_early(graph: Graph) -> None:
    """Moves each quantization before the nodes that can run on bytes.

    So each part of a Concat gets the result's levels, from the kernel that computes it if nothing else reads it.
    """
    readers, producers, before = graph.readers(), graph.producers(), dict[Node, list[Node]]()

    def pays(node: Node) -> bool:
        """Before a node that shrinks a tensor there is more to quantize. Only its producer does that cheaply."""
        x = node.inputs[0]
        shrinks = typical(math.prod(graph.shapes[node.outputs[0]])) < typical(math.prod(graph.shapes[x]))
        return not shrinks or (len(readers[x]) == 1 and x in producers and not read_levels(graph, producers[x]))

    for node in reversed(graph.nodes):
        last, *others = readers[node.outputs[0]] or [None]
        if others or not (last and (levels := written_levels(last)) and (moved := moved_inputs(node))):
            continue
        if len(node.outputs) > 1 or (unpools(node) and levels.zero) or not pays(node):
            continue
        parts = [graph.new_tensor(x, graph.shapes[x], levels.dtype) for x in moved]
        before[node] = []
        for x, part in zip(moved, parts, strict=True):
            if x in graph.constants:
                graph.constants[part] = levels.quantized(graph.constants[x])
            else:
                before[node].append(quantizer := levels.quantizer(x, part, last.labels))
                readers[x][readers[x].index(node)] = quantizer
        _run_on_bytes(node, levels, parts, last.outputs[0])
        last.outputs = []  # which leaves it to be pruned
    graph.rearrange((), before, {})
    graph.prune()


def dequantize_late(graph: Graph) -> None:
    """Moves each dequantization past the nodes that can run on bytes, and drops a quantization that only undoes one.

    Each element-wise reader gets a dequantization of its own. That fuses with it, so no floats are stored.
    """
    readers, nodes = graph.readers(), list[Node]()
    dequantizers: dict[str, Pointwise] = {}  # by their results
    known: dict[tuple[str, Levels], str] = {}  # what quantizing a tensor gives
    same: dict[str, str] = {}

    def may_run_on_bytes(node: Node, levels: Levels) -> bool:
        if blends(node):
            return all(written_levels(reader) == levels for reader in readers[node.outputs[0]])
        if isinstance(node, Padding) and node.mode == "constant":
            return levels.holds(node.fill)
        return not (unpools(node) and levels.zero)

    def dequantized_anew(x: str) -> str:
        result = graph.new_tensor(x, graph.shapes[x], graph.dtypes[x])
        nodes.append(replace(dequantizers[x], inputs=list(dequantizers[x].inputs), outputs=[result]))
        return result

    for node in graph.nodes:
        node.inputs, result = [same.get(x, x) for x in node.inputs], node.outputs[0]
        if (levels := written_levels(node)) and known.setdefault((node.inputs[0], levels), result) != result:
            same[result] = known[node.inputs[0], levels]
            continue
        moved = node.inputs if blends(node) else moved_inputs(node)
        levels, *others = {read_levels(graph, dequantizers.get(x)) for x in moved} or [None]
        if levels and not others and may_run_on_bytes(node, levels):
            labels, stored = dequantizers[moved[0]].labels, graph.new_tensor(result, graph.shapes[result], levels.dtype)
            _run_on_bytes(node, levels, [dequantizers[x].inputs[0] for x in moved], stored)
            nodes.append(node)
            node = levels.dequantizer(stored, result, labels)
        elif isinstance(node, Pointwise):
            own = {x: dequantized_anew(x) for x in dict.fromkeys(node.inputs) if x in dequantizers}
            node.inputs = [own.get(x, x) for x in node.inputs]
        nodes.append(node)
        if isinstance(node, Pointwise) and (levels := read_levels(graph, node)):
            dequantizers[result], known[result, levels] = node, node.inputs[0]
    graph.nodes = nodes
    graph.outputs = {name: p._replace(tensor=same.get(p.tensor, p.tensor)) for name, p in graph.outputs.items()}
    graph.prune()
