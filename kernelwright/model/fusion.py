"""Gathers element-wise nodes into chains, and puts each chain into the convolution before it where it can."""

from dataclasses import dataclass
from typing import Any

from kernelwright.model.folding import is_convolution
from kernelwright.model.graph import Chain, Graph, Layer, Node, Pointwise, per_channel
from kernelwright.ops import problem_from_dict
from kernelwright.ops.activation import as_activation
from kernelwright.ops.formula import Formula, Step

# Keeps a kernel's arguments, and the code of its epilogue, within bounds.
MAX_STEPS = 16


@dataclass(eq=False)
class _Group:
    """Nodes of which only the last one's result is needed elsewhere."""

    nodes: list[Pointwise]
    head: Layer | None  # a convolution whose result they read


def fuse(graph: Graph) -> None:
    """Leaves no Pointwise node in the graph."""
    readers = graph.readers()
    replacements: dict[Node, Node | None] = {}
    for group in _groups(graph):
        head = group.head
        if head and not set(readers[head.outputs[0]]) <= set(group.nodes):
            head = None
        chain = _chain(graph, group.nodes, head.outputs if head else [])
        layer = head and _absorb(graph, head, chain)
        replacements |= dict.fromkeys([*group.nodes, *([head] if head and layer else [])])
        replacements[group.nodes[-1]] = layer or chain
    graph.nodes = [kept for node in graph.nodes if (kept := replacements.get(node, node))]


def _groups(graph: Graph) -> list[_Group]:
    """From the outputs backwards, a node joins the group that all its readers are in, unless that would bring
    a second convolution to it."""
    producers, readers = graph.producers(), graph.readers()

    def head_of(node: Pointwise) -> Any:
        for name in node.inputs:
            fits = graph.shapes[name] == graph.shapes[node.outputs[0]]
            if fits and is_convolution(producers.get(name)) and all(isinstance(r, Pointwise) for r in readers[name]):
                return producers[name]
        return None

    group_of: dict[Node | None, _Group] = {}
    for node in reversed(graph.nodes):
        if not isinstance(node, Pointwise):
            continue
        head, candidates = head_of(node), {group_of.get(reader) for reader in readers[node.outputs[0]]}
        group = candidates.pop() if len(candidates) == 1 else None
        if (
            group
            and len(group.nodes) < MAX_STEPS
            and graph.shapes[node.outputs[0]] == graph.shapes[group.nodes[-1].outputs[0]]
            and (head is None or group.head in (None, head))
        ):
            group.nodes.insert(0, node)
            group.head = group.head or head
        else:
            group = _Group([node], head)
        group_of[node] = group
    return list(dict.fromkeys(group_of.values()))


def _chain(graph: Graph, nodes: list[Pointwise], first_inputs: list[str]) -> Chain:
    chain = Chain(formula=Formula(), constants=[], inputs=list(first_inputs), outputs=nodes[-1].outputs)
    words = {name: f"input{i}" for i, name in enumerate(first_inputs)}
    for position, node in enumerate(nodes):
        for name in node.inputs:
            if name in graph.constants and name not in words:
                words[name] = f"constant{len(chain.constants)}"
                chain.constants.append(graph.constants[name])
            elif name not in words:
                words[name] = f"input{len(chain.inputs)}"
                chain.inputs.append(name)
        step = Step([node.operator, *(words[name] for name in node.inputs), *node.numbers])
        chain.formula = Formula([*chain.formula, step])
        chain.labels += node.labels
        words[node.outputs[0]] = f"step{position}"
    return chain


def _absorb(graph: Graph, layer: Layer, chain: Chain) -> Layer | None:
    """The convolution with the chain in its epilogue, which has whole tensors and values for each channel."""
    shape = graph.shapes[layer.outputs[0]]
    constants = {f"constant{i}": per_channel(constant, shape) for i, constant in enumerate(chain.constants)}
    operands = {name: values for name, values in constants.items() if values is not None}
    if len(operands) < len(constants) or any(graph.shapes[name] != shape for name in chain.inputs):
        return None
    problem: Any
    if activation := as_activation(chain.formula):
        problem = layer.problem.replace(activation=activation)
    else:
        problem = problem_from_dict(layer.problem.to_dict() | {"fused": chain.formula})
    return Layer(
        problem=problem,
        operands=layer.operands | operands,
        inputs=layer.inputs + chain.inputs[1:],
        outputs=chain.outputs,
        labels=layer.labels + chain.labels,
    )
