"""Control flow, made straight: a loop's body is imported once for each trip, and an If on open sizes runs both ways."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import onnx

from kernelwright.errors import InputError
from kernelwright.model.importer.expansion import Expander, Expansion
from kernelwright.model.importer.size_tensors import cannot_stay_open
from kernelwright.ops.sizes import typical

# Trips on constants leave nothing to run, so far more of them are allowed than of the nodes that trips add.
MAX_TRIPS, MAX_NODES = 100_000, 10_000


def _trips(node: Expansion, count: int | None) -> Iterator[int]:
    """Counts the trips, without end for None, and refuses a loop that grows too long."""
    before = len(node.graph.nodes)
    for trip in itertools.count() if count is None else range(count):
        if trip >= MAX_TRIPS or len(node.graph.nodes) - before > MAX_NODES:
            raise InputError(
                f"it is too long to unroll: the limits are {MAX_TRIPS} trips and {MAX_NODES} steps of computation; "
                "export its body as a model, and call that in a loop"
            )
        yield trip


def _columns(node: Expansion, rows: Sequence[Sequence[str]], states: int) -> list[Sequence[str]]:
    """For each output after the states, what the trips gave."""
    if not rows and any(node.outputs[states:]):
        raise InputError("it makes no trip, so the shapes of its outputs are not known")
    return list(zip(*rows, strict=True))


def loop(node: Expansion) -> list[str]:
    body, state, rows = node.attribute("body"), list(node.proto.input[2:]), list[list[str]]()
    if not (node.has_input(0) or node.has_input(1)):
        raise InputError("it has neither a trip count nor a condition, so it never ends")
    counts, going = node.integers(0, "trip count"), bool(node.scalar(1, "condition", True))
    for trip in _trips(node, counts[0] if counts else None) if going else ():
        counters = map(node.tensors.new_value, (trip, True))
        condition, *results = node.run(body, [*counters, *state], 1 + len(node.outputs))
        state = results[: len(state)]
        rows.append(results[len(state) :])
        if (value := node.value(condition)) is None:
            raise InputError("the condition that its body gives must be known at load, not computed from the inputs")
        if not value.all():
            break
    return [*state, *(node.stacked(column, 0) for column in _columns(node, rows, len(state)))]


def _listed(node: Expansion, attribute: str, count: int) -> list[int]:
    values: list[int] = node.attribute(attribute) or [0] * count
    if len(values) != count:
        raise InputError(f"{attribute} {values} must have {count} values")
    return values


def _scan(node: Expansion, inputs: Sequence[str], body: Any, reads: list[Any], writes: list[Any]) -> list[str]:
    """`reads` and `writes` have (axis, whether it goes backwards) for each input and output that is scanned."""
    states = len(inputs) - len(reads)
    state, scanned, rows = list(inputs[:states]), list(zip(inputs[states:], reads, strict=True)), list[list[str]]()
    lengths = {node.fixed(node.shape(name)[axis], "the length that it scans") for name, (axis, _) in scanned}
    if len(lengths) != 1:
        raise InputError(f"the inputs that it scans must be equally long, not {sorted(lengths)}")
    for trip in _trips(node, lengths.pop()):
        slices = [node("Gather", name, ~trip if backwards else trip, axis=axis) for name, (axis, backwards) in scanned]
        results = node.run(body, [*state, *slices], len(node.outputs))
        state = results[:states]
        rows.append(results[states:])
    columns = zip(_columns(node, rows, states), writes, strict=False)
    return [*state, *(node.stacked(column[:: -1 if backwards else 1], axis) for column, (axis, backwards) in columns)]


def scan(node: Expansion) -> list[str]:
    reads = node.attribute("num_scan_inputs")
    sides = [
        list(zip(_listed(node, f"scan_{side}_axes", n), _listed(node, f"scan_{side}_directions", n), strict=True))
        for side, n in (("input", reads), ("output", len(node.outputs) - len(node.inputs) + reads))
    ]
    return _scan(node, node.proto.input, node.attribute("body"), *sides)


def batched_scan(node: Expansion) -> list[str]:
    """In opset 8 every tensor begins with a batch, and the axis that is scanned comes next."""
    if node.has_input(0):
        raise InputError("sequence_lens is not supported")
    body, inputs = node.attribute("body"), node.proto.input[1:]
    reads = [(0, backwards) for backwards in _listed(node, "directions", node.attribute("num_scan_inputs"))]
    rows = [
        _scan(node, [node("Gather", name, item) for name in inputs], body, reads, [(0, False)] * len(node.outputs))
        for item in _trips(node, node.fixed(node.shape(1)[0], "its batch"))
    ]
    return [node.stacked(column, 0) for column in zip(*rows, strict=True)]


def _operators(branch: onnx.GraphProto) -> list[str]:
    return [inner.op_type for inner in branch.node if inner.op_type != "Constant"]


def _chosen(node: Expansion, condition: Any, then: str, otherwise: str) -> str:
    """Each of the two is padded or cut to the shape of the one that is chosen."""
    shapes = node.shape(then), node.shape(otherwise)
    if len(shapes[0]) != len(shapes[1]):
        raise cannot_stay_open("with branches that differ in rank, its condition", node.computed[node.inputs[0]])
    sizes = [b + condition * (a - b) for a, b in zip(*shapes, strict=True)]
    fitted = [
        node("Pad", x, [0] * len(own) + [size - n for size, n in zip(sizes, own, strict=True)]) if own else x
        for x, own in zip((then, otherwise), shapes, strict=True)
    ]
    return node("Where", node("Squeeze", node.inputs[0]), *fitted)


def if_by_size(node: Expansion) -> list[str]:
    """An If whose condition depends on open sizes. One sequence of kernels serves all sizes, so both branches run."""
    conditions = node.computed[node.inputs[0]]
    then, otherwise = (node.attribute(name, onnx.GraphProto()) for name in ("then_branch", "else_branch"))
    if conditions.size != 1:
        raise InputError(f"its condition must be one value, not an array of shape {conditions.shape}")
    # PyTorch squeezes an axis only if its size is 1. The rank cannot vary, so that size is ruled out.
    if (_operators(then), _operators(otherwise)) == (["Squeeze"], ["Identity"]):
        if typical(conditions.item()):
            raise cannot_stay_open("its condition", conditions)
        node.require(conditions.item(), "<=", 0, "it would squeeze an axis of size 1 only at this size; its condition")
        return node.run(otherwise, [], len(node.outputs))
    pairs = zip(*(node.run(branch, [], len(node.outputs)) for branch in (then, otherwise)), strict=True)
    return [_chosen(node, conditions.item(), *pair) for pair in pairs]


EXPANDERS: dict[str, Expander] = {"Loop": loop, "Scan": lambda node: (scan if node.opset > 8 else batched_scan)(node)}
