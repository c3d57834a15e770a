"""Rewrites that spare products in *projections*: 1×1 convolutions, and products with one constant matrix.

A projection is linear and mixes only channels, so it may run before a resize, on each part of a join, or as one with
the projection before it. The head of a pyramid network resizes several levels, joins them and projects the result.
With all three rewrites it projects each level once, at that level's own size.
"""

import math
from dataclasses import replace

from kernelwright.model.graph import Graph, Layer, Node, Reshape, Shape, View, with_size
from kernelwright.model.passes.joins import split_over_joins
from kernelwright.ops import Conv, Problem, Upsample
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.ops.sizes import typical

# Writing an element and reading it again takes about as long as this many multiply-adds.
_PRODUCTS_PER_ELEMENT = 32


def rearrange_projections(graph: Graph) -> None:
    for rewrite in (_split_over_joins, _move_before_resizes, _merge_with_previous):
        rewrite(graph)
        graph.prune()


def _projections(graph: Graph) -> list[Layer]:
    """Not those in f16, where partial sums and merged weights could leave its range."""
    layers = (node for node in graph.nodes if isinstance(node, Layer) and len(node.inputs) == 1)
    return [layer for layer in layers if _projects(layer.problem) and not DTYPES[graph.dtype_of(layer)].has_short_range]


def _projects(problem: Problem) -> bool:
    if not isinstance(problem, Conv):
        return False
    return {*problem.kernel, *problem.stride, problem.groups} == {1} and all(pad == 0 for pad in problem.pads)


def _matrix(layer: Layer) -> Array:
    """(output channels, input channels)"""
    return layer.operands["weights"].reshape(layer.operands["weights"].shape[:2])


def _projection(graph: Graph, like: Layer, x: str, image: Shape, matrix: Array, bias: Array) -> Layer:
    """A new one, from `x`, which a problem sees in the shape `image`, to a new tensor."""
    outputs, inputs = matrix.shape
    result = graph.new_tensor(like.outputs[0], with_size(graph.shapes[x], 1, outputs), graph.dtype_of(like))
    return Layer(
        problem=like.problem.replace(input=with_size(image, 1, inputs), out_channels=outputs),
        operands={"weights": matrix.reshape(*matrix.shape, *[1] * (len(image) - 2)), "bias": bias},
        inputs=[x],
        outputs=[result],
        labels=list(like.labels),
    )


def _pays_to_pass(node: Node | None, outputs: int) -> bool:
    """Whether the node is a resize before which a projection to that many channels is cheaper than after it.

    The projection then leaves its epilogue to a pass of its own.
    """
    if not (isinstance(node, Layer) and isinstance(node.problem, Upsample)):
        return False
    resize = node.problem.at_typical_sizes
    inputs, share = resize.input[1], math.prod(resize.input) / math.prod(resize.output)
    return bool(share < 1 and inputs * outputs * (1 - share) > _PRODUCTS_PER_ELEMENT * (2 * outputs - inputs))


def _split_over_joins(graph: Graph) -> None:
    """The resized parts of a join get their own projections."""
    split_over_joins(graph, _projections(graph), lambda node, layer: _pays_to_pass(node, len(_matrix(layer))))


def _move_before_resizes(graph: Graph) -> None:
    """The bias moves too, because the weights of each sample add up to 1."""
    producers, readers, before = graph.producers(), graph.readers(), dict[Node, list[Node]]()
    for layer in _projections(graph):
        resize, matrix = producers.get(layer.inputs[0]), _matrix(layer)
        if isinstance(resize, Layer) and readers[layer.inputs[0]] == [layer] and _pays_to_pass(resize, len(matrix)):
            image = resize.problem.input
            small = _projection(graph, layer, resize.inputs[0], image, matrix, layer.operands["bias"])
            problem = resize.problem.replace(input=with_size(image, 1, len(matrix)))
            before[layer] = [small, replace(resize, problem=problem, inputs=list(small.outputs), outputs=layer.outputs)]
            layer.outputs = []
    graph.rearrange((), before, {})


def _merge_with_previous(graph: Graph) -> None:
    """Two projections with only reshaping and transposing between them are one, unless they are a bottleneck.

    That one takes the later place, where it keeps its epilogue, so the nodes between now move the first's input.
    """
    producers, readers = graph.producers(), graph.readers()
    projections = dict.fromkeys(_projections(graph))
    for layer in projections:
        x, axis = layer.inputs[0], 1
        reader: Node = layer
        channel_axes: dict[str, int] = {}  # of each tensor between the two
        while len(readers[x]) == 1 and isinstance(view := producers.get(x), Reshape | View):
            channel_axes[x] = axis
            if (earlier := graph.source_axis(view, axis)) is None:
                break
            x, axis, reader = view.inputs[0], earlier, view
        first = producers.get(x)
        if not (isinstance(first, Layer) and first in projections and len(readers[x]) == 1 and axis == 1):
            continue
        inner, outer, inputs = _matrix(first), _matrix(layer), graph.shapes[first.inputs[0]][1]
        pixels, later_pixels = (typical(math.prod(graph.shapes[name])) / len(inner) for name in (x, layer.inputs[0]))
        if later_pixels * len(outer) * inputs >= pixels * inner.size + later_pixels * outer.size:
            continue
        for name, own_axis in channel_axes.items():
            graph.shapes[name] = with_size(graph.shapes[name], own_axis, inputs)
        reader.inputs = list(first.inputs)
        bias = outer @ first.operands["bias"] + layer.operands["bias"]
        merged = _projection(graph, layer, layer.inputs[0], layer.problem.input, outer @ inner, bias)
        layer.problem, layer.operands, layer.labels = merged.problem, merged.operands, first.labels + layer.labels
