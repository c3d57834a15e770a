"""The lines that say why a model, or a part of one, cannot run."""

import re
from collections.abc import Sequence

import onnx

from kernelwright.errors import InputError
from kernelwright.model import onnx_file
from kernelwright.model.importer.operators import layers, products

_LAYERS = {*layers.CONVERTERS, *products.CONVERTERS}

# What differs between two nodes with the same cause: names, shapes and numbers.
_PARTICULARS = re.compile(r"'[^']*'|\([^()]*\)|\[[^][]*\]|-?\b\d[\d.,e+-]*")


def refusal(source: onnx_file.ModelSource, faults: Sequence[str], offers_fallback: bool = False) -> InputError:
    offer = ' without a fallback (fallback="onnxruntime", or --fallback onnxruntime)' if offers_fallback else ""
    return InputError("\n  ".join([f"cannot load {onnx_file.source_name(source)}{offer}:", *faults]))


def _title(node: onnx.NodeProto, count: int = 1) -> str:
    return f"{'node' if count == 1 else f'{count} nodes, such as'} {onnx_file.node_label(node)!r} ({node.op_type})"


def by_cause(refused: Sequence[tuple[onnx.NodeProto, str]]) -> list[str]:
    """A line for each operator and cause, with the count of its nodes and the first as an example."""
    groups: dict[tuple[str, str], list[tuple[onnx.NodeProto, str]]] = {}
    for node, cause in refused:
        groups.setdefault((node.op_type, _PARTICULARS.sub("", cause)), []).append((node, " ".join(cause.split())))
    return [f"{_title(group[0][0], len(group))}: {group[0][1]}" for group in groups.values()]


def consequences(blocked: Sequence[tuple[onnx.NodeProto, str]], dependent: Sequence[onnx.NodeProto]) -> list[str]:
    """Lines for the nodes that are not at fault themselves. `blocked` gives each with a tensor of unknown shape.

    One size that depends on the data can block a thousand nodes. Only the layers among them get a line each.
    """
    notes = [
        f"{_title(node)}: the shape of {tensor!r} is not known; to take this layer and those after it, "
        f"give that shape with --shape {tensor}=N,C,..."
        for node, tensor in blocked
        if node.op_type in _LAYERS
    ]
    if others := [(node, tensor) for node, tensor in blocked if node.op_type not in _LAYERS]:
        (first, tensor), count = others[0], len(others) - 1
        more = f", nor are the shapes for {count} more of the nodes between layers" if count else ""
        notes.append(f"{_title(first)}: the shape of {tensor!r} is not known{more}")
    if dependent:
        notes.append(f"{_title(dependent[0], len(dependent))}: it needs a result of a node that is left out")
    return notes
