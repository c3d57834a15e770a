"""ONNX's sequences and optionals. They exist only at load, as lists of tensors, so their lengths must be known then."""

from kernelwright.errors import InputError
from kernelwright.model.importer.expansion import Expander, Expansion
from kernelwright.ops.sizes import Size, typical


def _position(node: Expansion, place: int, last: int) -> int:
    """Counted from the front. `last` is the highest that is allowed, and the default."""
    count, position = len(node.items()), int(node.scalar(place, "position", last))
    if not -count <= position <= last:
        raise InputError(f"its position {position} is outside its sequence of {count} tensors")
    return position + count if position < 0 else position


def construct(node: Expansion) -> str:
    """A sequence or an optional of all its inputs, which may be none."""
    for only_a_type in ("dtype", "type"):
        node.attribute(only_a_type)
    return node.container(list(filter(None, node.proto.input)))


def at(node: Expansion) -> str:
    return node.items()[_position(node, 1, len(node.items()) - 1)]


def insert(node: Expansion) -> str:
    items = node.items()
    items.insert(_position(node, 2, len(items)), node.proto.input[1])
    return node.container(items)


def erase(node: Expansion) -> str:
    items = node.items()
    if not items:
        raise InputError("its sequence is empty")
    del items[_position(node, 1, len(items) - 1)]
    return node.container(items)


def split(node: Expansion) -> str:
    (axis,), keeps_axis = node.axes([node.attribute("axis", 0)]), node.attribute("keepdims", 1)
    size, lengths = node.shape()[axis], node.extents(1, "split") or [1]
    if not (node.has_input(1) and node.shape(1)):  # one length for all the parts, of which the last may be shorter
        (share,) = lengths
        node.require(share, ">=", 1, "the length of its parts")
        if not isinstance(share, Size):  # a share that follows the size, as in `chunk`, keeps their number
            node.fixed(size, "with parts of a fixed length, the length of the axis that it splits")
        lengths = [share] * (-(-typical(size) // typical(share)) - 1)
        lengths.append(size - sum(lengths))
        node.require(lengths[-1], "<=", share, "the length of its last part")
    parts = node.several("Split", len(lengths), node.inputs[0], lengths, axis=axis)
    if not (keeps_axis or node.has_input(1)):
        parts = [node("Squeeze", part, [axis]) for part in parts]
    return node.container(parts)


def concat(node: Expansion) -> str:
    items, axis = node.items(), node.attribute("axis")
    if not items:
        raise InputError("its sequence is empty")
    return node.stacked(items, axis) if node.attribute("new_axis") else node("Concat", *items, axis=axis)


def map_(node: Expansion) -> list[str]:
    """An input that is no sequence goes whole to each call of the body."""
    body, count = node.attribute("body"), len(node.items())
    columns = [node.tensors.containers.get(node.tensors.resolved(name), [name] * count) for name in node.proto.input]
    if any(len(column) != count for column in columns):
        raise InputError(f"its sequences must be equally long, but have {list(map(len, columns))} tensors")
    rows = [node.run(body, row, len(node.outputs)) for row in zip(*columns, strict=True)]
    return [node.container([row[position] for row in rows], position) for position in range(len(node.outputs))]


def _held(node: Expansion) -> list[str]:
    """What an optional holds. A tensor or a sequence in its place is always there."""
    if not node.has_input(0):
        return []
    kind = node.tensors.types[node.proto.input[0]].WhichOneof("value")
    return [node.proto.input[0]] if kind in ("tensor_type", "sequence_type") else node.items()


def element(node: Expansion) -> str:
    if not _held(node):
        raise InputError("its optional is empty")
    return _held(node)[0]


EXPANDERS: dict[str, Expander] = {
    "ConcatFromSequence": concat,
    "Optional": construct,
    "OptionalGetElement": element,
    "OptionalHasElement": lambda node: node.tensors.new_value(bool(_held(node))),
    "SequenceAt": at,
    "SequenceConstruct": construct,
    "SequenceEmpty": construct,
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": lambda node: node.tensors.new_value(len(node.items())),
    "SequenceMap": map_,
    "SplitToSequence": split,
}
