"""What the bytes of a quantized tensor stand for, and the steps that go between those and floats."""

from typing import NamedTuple

import numpy as np

from kernelwright.model.graph import Graph, Node, Pointwise
from kernelwright.ops.dtypes import QUANTIZED, Array
from kernelwright.ops.elementwise import DEQUANTIZE, OPERATORS, quantizing_operator

QUANTIZERS = {quantizing_operator(dtype): dtype for dtype in QUANTIZED}


class Levels(NamedTuple):
    """A stored value q stands for (q - zero) · scale."""

    dtype: str
    scale: float
    zero: float

    def quantized(self, values: Array | float) -> Array:
        quantize = OPERATORS[quantizing_operator(self.dtype)].reference
        return np.asarray(quantize(np.asarray(values, np.float32), self.scale, self.zero))

    def holds(self, value: float) -> bool:
        """Whether the value is one of the levels."""
        return bool(np.float32((float(self.quantized(value)) - self.zero) * self.scale) == np.float32(value))

    def quantizer(self, x: str, result: str, labels: list[str]) -> Pointwise:
        operator = quantizing_operator(self.dtype)
        return Pointwise(operator=operator, numbers=self[1:], inputs=[x], outputs=[result], labels=list(labels))

    def dequantizer(self, x: str, result: str, labels: list[str]) -> Pointwise:
        return Pointwise(operator=DEQUANTIZE, numbers=self[1:], inputs=[x], outputs=[result], labels=list(labels))


def written_levels(node: Node | None) -> Levels | None:
    """The levels of the node's result, or None if it does not quantize."""
    if isinstance(node, Pointwise) and node.operator in QUANTIZERS:
        return Levels(QUANTIZERS[node.operator], *node.numbers)
    return None


def read_levels(graph: Graph, node: Node | None) -> Levels | None:
    """The levels of the node's input, or None if it does not dequantize."""
    if isinstance(node, Pointwise) and node.operator == DEQUANTIZE:
        return Levels(graph.dtypes[node.inputs[0]], *node.numbers)
    return None


def rescales(node: Node | None) -> bool:
    """Whether it quantizes or dequantizes."""
    return isinstance(node, Pointwise) and node.operator in (DEQUANTIZE, *QUANTIZERS)
