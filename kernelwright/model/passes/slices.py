"""Moves slices of a convolution's result into the convolution, which spares their copies."""

from dataclasses import replace

from kernelwright.model.graph import Graph, Join, Layer, Node, Pointwise, Reshape, View, with_size
from kernelwright.ops import Conv, ConvTranspose
from kernelwright.ops.sizes import Size

_LEAST_CHANNELS = 16  # a narrower convolution would not fill a vector


def _cuts(graph: Graph, node: Node | None) -> dict[int, tuple[int, int]] | None:
    """If the node only cuts fixed amounts off some axes: for each of those, how much before and how much after."""
    if not isinstance(node, View):
        return None
    given, made = graph.shapes[node.inputs[0]], graph.shapes[node.outputs[0]]
    if node.axes != tuple(range(len(given))) or set(node.steps) != {1}:
        return None
    cuts = {axis: (start, given[axis] - start - made[axis]) for axis, start in enumerate(node.starts)}
    if any(isinstance(amount, Size) for amounts in cuts.values() for amount in amounts):
        return None
    return {axis: amounts for axis, amounts in cuts.items() if any(amounts)}


def crop_by_padding(graph: Graph) -> None:
    """A transposed convolution's padding is a crop of its result, which is how causal ones are written."""
    readers = graph.readers()
    for layer in graph.nodes:
        if not (isinstance(layer, Layer) and isinstance(problem := layer.problem, ConvTranspose)):
            continue
        while len(after := readers[layer.outputs[0]]) == 1 and (crop := after[0]) and (cuts := _cuts(graph, crop)):
            if min(cuts) < 2 or isinstance(problem.padding, str):
                break
            # In 1-D the problem has one more axis than the tensor.
            rank = len(graph.shapes[crop.outputs[0]])
            amounts = [cuts.get(axis, (0, 0)) for axis in range(rank - problem.spatial_rank, rank)]
            added = [before for before, _ in amounts] + [behind for _, behind in amounts]
            problem = problem.replace(padding=[own + more for own, more in zip(problem.pads, added, strict=True)])
            layer.problem, layer.labels = problem, layer.labels + crop.labels
            layer.outputs, crop.outputs = crop.outputs, []


def split_by_channels(graph: Graph) -> None:
    """A convolution whose result is only read in parts of its channels becomes one for each part.

    In a gated unit, the gate and the product then run in their epilogues.
    """
    readers, after = graph.readers(), dict[Node, list[Node]]()
    for layer in graph.nodes:
        if not (isinstance(layer, Layer) and isinstance(layer.problem, Conv)):
            continue
        if layer.problem.groups > 1 or "weights" not in layer.operands:
            continue
        x, axis, parts = layer.outputs[0], 1, readers[layer.outputs[0]]
        if len(parts) == 1 and isinstance(reshape := parts[0], Reshape):  # as after a product of more than two axes
            x, axis = reshape.outputs[0], len(graph.shapes[reshape.outputs[0]]) - 1
            parts = readers[x] if axis >= 0 and graph.source_axis(reshape, axis) == 1 else []
        slices = [part for part in parts if isinstance(part, View) and set(_cuts(graph, part) or ()) == {axis}]
        if not slices or len(slices) < len(parts):
            continue
        widths = [graph.shapes[part.outputs[0]][axis] for part in slices]
        # Other readers, such as attention, take a slice where it lies.
        copied = all(isinstance(node, Pointwise | Layer | Join) for part in slices for node in readers[part.outputs[0]])
        if copied and min(widths) >= _LEAST_CHANNELS and sum(widths) <= graph.shapes[x][axis]:
            after[layer] = [node for part in slices for node in _computing_only(graph, layer, part, axis)]
    graph.rearrange((), {}, after)


def _computing_only(graph: Graph, layer: Layer, part: View, axis: int) -> list[Node]:
    """Nodes that take over the part's result."""
    (result,), part.outputs = part.outputs, []
    start, width = part.starts[axis], graph.shapes[result][axis]
    shape = with_size(graph.shapes[layer.outputs[0]], 1, width)
    own = result if part.inputs == layer.outputs else graph.new_tensor(result, shape, graph.dtype_of(layer))
    narrow = replace(
        layer,
        problem=layer.problem.replace(out_channels=width),
        operands={name: array[start : start + width] for name, array in layer.operands.items()},
        inputs=list(layer.inputs),
        outputs=[own],
        labels=layer.labels + part.labels,
    )
    return [narrow] if own == result else [narrow, Reshape(inputs=[own], outputs=[result])]
