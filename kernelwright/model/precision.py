"""Chooses the dtype that each tensor is stored in. Kernels compute in f32 whatever they store.

In an f32 network every float is f32. In a narrower one these stay in f32:

- In a file that itself computes in float16, whatever it has in float.
- In any other file, what follows a Cast to float, up to the next convolution or the next tensor that was not cast.
- A mean of squares, and the arithmetic on it. Most such means are part of a norm, and `norms` has taken those away.
"""

from collections.abc import Iterator

from kernelwright.model.graph import Cast, Chain, Graph, Node, Pointwise, Reduce, Reshape, View, is_convolution
from kernelwright.ops.dtypes import DTYPES

WIDE = "f32"


def choose_dtypes(graph: Graph, dtype: str) -> None:
    """Replaces the file's dtypes by those to run in, and drops the casts that then change nothing."""
    wide = {*_kept_wide_by_file(graph), *_statistics(graph)} if DTYPES[dtype].is_narrow else set()
    for node in graph.nodes:
        if DTYPES[graph.dtype_of(node)].is_float:
            graph.dtypes[node.outputs[0]] = WIDE if node in wide else dtype
    narrow_kernels(graph)


def _kept_wide_by_file(graph: Graph) -> list[Node]:
    computing = (node for node in graph.nodes if not isinstance(node, Cast | Reshape | View))
    if any(DTYPES[graph.dtype_of(node)].is_narrow for node in computing):
        return [node for node in graph.nodes if graph.dtype_of(node) == WIDE]
    wide: dict[str, Node] = {}
    for node in graph.nodes:
        live = graph.live_inputs(node)
        follows = bool(live) and all(name in wide for name in live) and not is_convolution(node)
        if graph.dtype_of(node) == WIDE and (follows or isinstance(node, Cast)):
            wide[node.outputs[0]] = node
    return list(wide.values())


def _statistics(graph: Graph) -> Iterator[Node]:
    """Each sum of squares, with the squares and with the nodes around it whose results have its shape."""
    producers, readers, seen = graph.producers(), graph.readers(), set[Node]()
    for node in graph.nodes:
        square = producers.get(node.inputs[0])
        if not (isinstance(node, Reduce) and isinstance(square, Pointwise) and square.operator == "mul"):
            continue
        if square.inputs[0] != square.inputs[1]:
            continue
        yield square
        shape, waiting = graph.shapes[node.outputs[0]], list[Node | None]([node])
        while waiting:
            near = waiting.pop()
            if isinstance(near, Pointwise | Reduce) and near not in seen and graph.shapes[near.outputs[0]] == shape:
                seen.add(near)
                yield near
                waiting += [*readers[near.outputs[0]], *map(producers.get, near.inputs)]


def narrow_kernels(graph: Graph) -> None:
    """Lets a lone f32 kernel between narrow tensors read and write those directly, which spares two conversions."""
    _drop_idle_casts(graph)
    producers, readers = graph.producers(), graph.readers()

    def uncast(name: str) -> str:
        return cast.inputs[0] if isinstance(cast := producers.get(name), Cast) else name

    for node in graph.nodes:
        if not isinstance(node, Chain | Reduce) or graph.dtype_of(node) != WIDE:
            continue
        given = {graph.dtypes[uncast(name)] for name in graph.live_inputs(node)}
        taken = {graph.dtype_of(reader) if reader else WIDE for reader in readers[node.outputs[0]]}
        if len(given) == 1 and given == taken:
            (graph.dtypes[node.outputs[0]],) = given
    _drop_idle_casts(graph)


def _drop_idle_casts(graph: Graph) -> None:
    sources: dict[str, str] = {}
    for node in graph.nodes:
        node.inputs = [sources.get(name, name) for name in node.inputs]
        if isinstance(node, Cast) and graph.dtypes[node.inputs[0]] == graph.dtype_of(node):
            sources[node.outputs[0]] = node.inputs[0]
    graph.outputs = {
        name: port._replace(tensor=sources.get(port.tensor, port.tensor)) for name, port in graph.outputs.items()
    }
    graph.prune()
