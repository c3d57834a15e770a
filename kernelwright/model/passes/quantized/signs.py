"""Stores a file's signed 8-bit tensors as unsigned ones, with 128 added to their zero points.

The byte products of x86 take unsigned data, and zero then stands for 0 after a ReLU, as unpooling needs.
"""

from kernelwright.model.graph import Graph, Padding, Pointwise
from kernelwright.model.passes.quantized.levels import rescales, written_levels
from kernelwright.model.passes.quantized.movement import blends, moved_inputs, unpools
from kernelwright.ops.elementwise import quantizing_operator

_SHIFT = 128


def store_unsigned(graph: Graph) -> None:
    """A tensor stays signed if its stored values matter: to the caller, or to an operator that computes on them. So do
    all tensors whose bytes are moved into it or out of it."""
    shown = {port.tensor for port in (*graph.inputs.values(), *graph.outputs.values())} | set(graph.constants)
    moves: list[set[str]] = []
    for node in graph.nodes:
        if (moved_inputs(node) or blends(node)) and not unpools(node):
            moves.append({*node.inputs, node.outputs[0]})
        elif not rescales(node):
            shown.update(node.inputs, node.outputs)
    while linked := [move for move in moves if move & shown and move - shown]:
        shown.update(*linked)

    signed = {node.outputs[0] for node in graph.nodes if graph.dtype_of(node) == "i8"} - shown
    for node in graph.nodes:
        if signed.isdisjoint(node.inputs + node.outputs):
            continue
        if isinstance(node, Padding):
            node.fill += _SHIFT
        elif isinstance(node, Pointwise):
            scale, zero = node.numbers
            node.operator = quantizing_operator("u8") if written_levels(node) else node.operator
            node.numbers = scale, zero + _SHIFT
    graph.dtypes |= dict.fromkeys(signed, "u8")
