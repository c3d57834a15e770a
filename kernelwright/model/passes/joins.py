"""A convolution of a join along the channels is the sum of its parts' convolutions."""

from collections.abc import Callable, Iterable

import numpy as np

from kernelwright.model.graph import Graph, Join, Layer, Node, Pointwise, with_size
from kernelwright.ops.dtypes import DTYPES, Array


def split_over_joins(graph: Graph, layers: Iterable[Layer], gains: Callable[[Node | None, Layer], bool]) -> None:
    """Gives a part a convolution of its own, if the layer `gains` by directly following the node that writes it.

    The layers are plain convolutions with one group. Those in f16 stay whole, because a partial sum could leave its
    range.
    """
    producers, readers, before = graph.producers(), graph.readers(), dict[Node, list[Node]]()
    for layer in layers:
        join = producers.get(layer.inputs[0])
        if not (isinstance(join, Join) and join.axis == 1 and readers[join.outputs[0]] == [layer]):
            continue
        apart = [x for x in join.inputs if readers[x] == [join] and gains(producers.get(x), layer)]
        if apart and not DTYPES[graph.dtype_of(layer)].has_short_range:
            before[layer] = _summed(graph, layer, _terms(graph, layer, join, apart), join.labels)
            before[layer][-1].outputs, layer.outputs = layer.outputs, []  # which leaves the layer to be pruned
    graph.rearrange((), before, {})
    graph.prune()


def _terms(graph: Graph, layer: Layer, join: Join, apart: list[str]) -> list[tuple[str, Array]]:
    """Each tensor that is to be convolved, with its weights. The parts that are not `apart` stay in the join."""
    ends = np.cumsum([graph.shapes[x][1] for x in join.inputs])
    blocks = list(zip(join.inputs, np.split(layer.operands["weights"], ends[:-1], axis=1), strict=True))
    terms = [(x, block) for x, block in blocks if x in apart]
    if others := [(x, block) for x, block in blocks if x not in apart]:
        join.inputs, rest = [x for x, _ in others], np.hstack([block for _, block in others])
        graph.shapes[join.outputs[0]] = with_size(graph.shapes[join.outputs[0]], 1, rest.shape[1])
        terms.append((join.outputs[0] if len(others) > 1 else join.inputs[0], rest))
    return terms


def _summed(graph: Graph, layer: Layer, terms: list[tuple[str, Array]], labels: list[str]) -> list[Node]:
    def result() -> list[str]:
        return [graph.new_tensor(layer.outputs[0], graph.shapes[layer.outputs[0]], graph.dtype_of(layer))]

    nodes, bias = list[Node](), layer.operands["bias"]
    for x, weights in terms:
        problem = layer.problem.replace(input=with_size(layer.problem.input, 1, weights.shape[1]))
        operands = {"weights": weights, "bias": np.zeros_like(bias) if nodes else bias}
        nodes.append(Layer(problem=problem, operands=operands, inputs=[x], outputs=result(), labels=list(layer.labels)))
        if len(nodes) > 1:
            summands = nodes[-2].outputs + nodes[-1].outputs
            nodes.append(Pointwise(operator="add", inputs=summands, outputs=result(), labels=list(labels)))
    return nodes
