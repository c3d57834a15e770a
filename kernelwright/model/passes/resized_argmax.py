"""Merges an ArgMax over the channels with the Resize before it, so that the resized scores are never stored."""

from kernelwright.model.graph import Cast, Graph, Layer, LogSoftmax, Node, Reduce, Softmax, View
from kernelwright.ops import Upsample
from kernelwright.ops.problem import field_values
from kernelwright.ops.reduction import SEARCHES
from kernelwright.ops.resized_argmax import ResizedArgMax


def merge_resizes_with_argmax(graph: Graph) -> None:
    readers = graph.readers()
    sources = {name: node for name, node in graph.producers().items() if len(readers[name]) == 1}
    graph.substitute(lambda node: _merged(graph, node, sources))


def _merged(graph: Graph, search: Node, sources: dict[str, Node]) -> list[Node] | None:
    """It looks through transposes and casts, and through a softmax, which leaves the largest score the largest.

    `sources` has the node that writes each tensor, if only one node reads it.
    """
    if not (isinstance(search, Reduce) and search.operation in SEARCHES):
        return None
    rank, labels = len(graph.shapes[search.outputs[0]]), search.labels
    axes, (searched,) = tuple(range(rank)), search.axes  # where the search's axes lie in the tensor at hand
    node = sources.get(search.inputs[0])
    while not isinstance(node, Layer):
        if isinstance(node, View) and graph.only_transposes(node):
            axes = tuple(node.axes[axis] for axis in axes)
        elif isinstance(node, Softmax | LogSoftmax):
            if node.formula or node.axes != (axes[searched],) or not SEARCHES[search.operation].largest:
                return None
        elif not isinstance(node, Cast):
            return None
        labels = node.labels + labels
        node = sources.get(node.inputs[0])
    if not (isinstance(node.problem, Upsample) and axes[searched] == 1 and graph.is_float(node.outputs[0])):
        return None
    if not ResizedArgMax.can_follow(node.problem):
        return None
    batch, _, *sides = graph.shapes[node.outputs[0]]
    classes = graph.new_tensor(search.outputs[0], (batch, 1, *sides), "i64")
    problem = ResizedArgMax(**field_values(node.problem), operation=search.operation)
    return [
        Layer(problem=problem, any_layout=True, inputs=node.inputs, outputs=[classes], labels=node.labels + labels),
        View(axes=axes, steps=(1,) * rank, starts=(0,) * rank, inputs=[classes], outputs=search.outputs, labels=labels),
    ]
