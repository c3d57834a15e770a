"""ONNX's operators on arrays of any rank: joins, padding, and those that only reshape or select."""

import itertools
import math
from typing import Any

import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import Cast, Join, Padding, Shape, with_size
from kernelwright.model.importer.source import ELEMENT_DTYPES, AnyDType, Converter, Source, Span
from kernelwright.ops import fields
from kernelwright.ops.arrays import PAD_MODES
from kernelwright.ops.dtypes import FLOATS
from kernelwright.ops.sizes import MAX_SIZE, Size, bounds, is_measured, larger, typical

# An OpenCL device need allow only 1024 bytes of arguments, and each buffer takes 16.
MAX_JOINED = 63


def _between(node: Source, start: Any, end: Any, step: int = 1) -> Span:
    """The node requires an open length to be positive, unless it never is or the data decides."""
    length = -((start - end) // step)
    clamped = is_measured(length) or node.sizes.least(-length) >= 0
    return Span(start, node.sizes.larger(0, length) if clamped else length, step)


def concat(node: Source, x: str) -> str:
    (axis,) = node.axes([node.attribute("axis")])
    return joined(node, node.inputs, axis)


def joined(node: Source, tensors: list[str], axis: int) -> str:
    """Those that have no length along the axis are left out."""
    parts = [name for name in tensors if node.shape(name)[axis : axis + 1] != (0,)]
    first_part, *others = parts or tensors[:1]
    sizes = list(node.shape(first_part))
    for name in others:
        if len(node.shape(name)) != len(sizes):
            raise InputError(f"the shapes {node.shape(first_part)} and {node.shape(name)} have different ranks")
        for i, size in enumerate(node.shape(name)):
            subject = f"to match {node.described(first_part)}, axis {i} of {node.described(name)}"
            sizes[i] = sizes[i] + size if i == axis else node.agreed(size, sizes[i], subject)
    shape = tuple(sizes)
    while len(parts) > MAX_JOINED:
        first, length = parts[:MAX_JOINED], sum(node.shape(name)[axis] for name in parts[:MAX_JOINED])
        parts[:MAX_JOINED] = [node.add(Join(axis=axis, inputs=first), with_size(shape, axis, length))]
    return parts[0] if len(parts) == 1 else node.add(Join(axis=axis, inputs=parts), shape)


def pad(node: Source, x: str) -> str:
    mode = fields.choice("mode", node.attribute("mode", "constant"), PAD_MODES)
    shape, pads, fill = node.shape(), node.extents(1, "pads") or [], node.scalar(2, "constant_value", 0)
    if fill and node.dtype not in FLOATS:  # a float holds no 64-bit integer exactly
        fill = node.constant(2, "constant_value").item()
    axes = node.axes(node.integers(3, "axes") or range(len(shape)))
    if len(pads) != 2 * len(axes):
        raise InputError(f"pads {pads} must have two values for each of the axes {axes}")
    sides = dict.fromkeys(range(len(shape)), (0, 0)) | {
        axis: tuple(pads[i :: len(axes)]) for i, axis in enumerate(axes)
    }
    before, after = (tuple(node.sizes.larger(0, side[end]) for side in sides.values()) for end in (0, 1))
    grows, shrinks = any(amount != 0 for amount in before + after), any(node.sizes.least(n) < 0 for n in pads)

    def padded(x: str) -> str:
        grown = tuple(map(sum, zip(before, node.shape(x), after, strict=True)))
        return node.add(Padding(before=before, after=after, mode=mode, fill=fill, inputs=[x]), grown) if grows else x

    def cut(x: str) -> str:
        kept = {
            axis: _between(node, before[axis] - low, node.shape(x)[axis] + high - after[axis])
            for axis, (low, high) in sides.items()
        }
        return node.sliced(x, kept) if shrinks else x

    # Cutting first moves less data. But it may leave nothing to pad, where a constant could still fill the result.
    left = [shape[axis] + sum(sides[axis]) - before[axis] - after[axis] for axis in sides]
    may_vanish = any(node.sizes.least(size) < 1 for size in left if is_measured(size) or not isinstance(size, Size))
    return cut(padded(x)) if mode == "constant" and may_vanish else padded(cut(x))


def slice_(node: Source, x: str) -> str:
    shape, starts, ends = node.shape(), node.extents(1, "starts") or [], node.extents(2, "ends") or []
    axes, steps = (
        node.axes(node.integers(3, "axes") or range(len(starts))),
        node.integers(4, "steps") or [1] * len(starts),
    )
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise InputError("its starts, ends, axes and steps must be equally many, and no step may be 0")
    spans, smaller, larger = {}, node.sizes.smaller, node.sizes.larger
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = shape[axis]
        # Unlike Python, ONNX clamps a start before the front to the first element even when going backwards.
        start, end = larger(0, _position(node, start, size)), _position(node, end, size)
        if step > 0:
            spans[axis] = _between(node, start, smaller(end, size), step)
        else:
            spans[axis] = _between(node, smaller(start, size - 1), larger(end, -1), step)
    return node.sliced(x, spans)


def _position(node: Source, index: Any, size: Any) -> Any:
    """A negative index counts from the end. One beyond every possible size gives the first place outside the axis."""
    if not isinstance(index, Size) and abs(index) >= MAX_SIZE:
        return size if index > 0 else -1
    return index + size * node.sizes.is_negative(index)


def split(node: Source, x: str) -> str:
    may_be_uneven = "num_outputs" in node.unread
    given, count = node.attribute("axis", 0), node.attribute("num_outputs", len(node.outputs))
    lengths = node.attribute("split") or node.extents(1, "split")
    (axis,) = node.axes([given])
    size = node.shape()[axis]
    share = -(-size // max(1, count))
    lengths = lengths or [share] * (count - 1) + [size - share * (count - 1) if may_be_uneven else share]
    fixed = [length for length in lengths if not isinstance(length, Size)]
    if len(lengths) != len(node.outputs) or min(fixed, default=0) < 0:
        raise InputError(f"it cannot split {size} into {len(node.outputs)} outputs of the lengths {lengths}")
    node.require(size, "==", sum(lengths), f"to equal the sum of its parts, axis {axis} of its input")
    for output, end, length in zip(node.outputs, itertools.accumulate(lengths), lengths, strict=True):
        if output:
            node.sliced(x, {axis: Span(end - length, length)}, output)
        else:
            node.require(length, ">=", 0, "the length of each part")
    return node.outputs[0]


def transpose(node: Source, x: str) -> str:
    shape = node.shape()
    axes = node.axes(node.attribute("perm") or range(len(shape))[::-1])
    if len(axes) != len(shape):
        raise InputError(f"perm {axes} must name every axis of the shape {shape}")
    return node.transposed(x, axes)


def expand(node: Source, x: str) -> str:
    wanted = node.extents(1, "shape") or []
    own = ((1,) * len(wanted) + node.shape())[len(node.shape()) :]
    for axis, (size, length) in enumerate(zip(wanted, own, strict=True)):
        if is_measured(size) and length not in (1, size):  # a 1 in the data keeps the input's length
            is_one = node.sizes.is_negative(size - 2) - node.sizes.is_negative(size - 1)
            node.require(size + is_one * (length - 1), "==", length, f"unless it is 1, size {axis} of its shape")
            wanted[axis] = length
    shape = node.broadcast(("the shape that it expands to", tuple(wanted)), (node.described(x), node.shape()))
    return x if shape == node.shape() else node.expanded(x, shape)


def tile(node: Source, x: str) -> str:
    repeats = node.extents(1, "repeats") or []
    if len(repeats) != len(node.shape()):
        raise InputError(f"repeats {repeats} must have a value for each axis of the shape {node.shape()}")
    spaced = node.reshaped(x, tuple(n for size in node.shape() for n in (1, size)))
    pairs = list(zip(repeats, node.shape(), strict=True))
    return node.reshaped(node.expanded(spaced, tuple(itertools.chain(*pairs))), tuple(map(math.prod, pairs)))


def reshape(node: Source, x: str) -> str:
    """An open size in the new shape is taken as it is, never as 0 or -1, unless that whole shape is measured."""
    shape, wanted, keeps_zeros = node.shape(), node.extents(1, "shape") or [], node.attribute("allowzero")
    if wanted and all(is_measured(size) and node.sizes.least(size) < 0 for size in wanted):
        wanted = _resolved(node, wanted, bool(keeps_zeros))
    sizes = [shape[i] if size == 0 and i < len(shape) and not keeps_zeros else size for i, size in enumerate(wanted)]
    known = [size for size in sizes if size != -1]
    if 0 in shape and min(map(node.sizes.least, known), default=0) >= 0 and (0 in sizes or -1 in sizes):
        return node.reshaped(x, tuple(0 if size == -1 else size for size in sizes))
    if len(known) < len(sizes) - 1 or any(bounds(size)[1] < 1 for size in known):
        raise InputError(f"it cannot turn the shape {shape} into {tuple(wanted)}")
    for size in known:
        node.require(size, ">=", int(not is_measured(size)), "each size in its new shape")
    if -1 in sizes:
        old, new, _ = _unmatched(node, shape, tuple(known))
        sizes[sizes.index(-1)] = math.prod(old) // math.prod(new)
    _require_same_count(node, tuple(sizes))
    return node.reshaped(x, tuple(sizes))


def _resolved(node: Source, wanted: list[Any], keeps_zeros: bool) -> list[Any]:
    """Measured sizes, with 0 replaced by the input's size and -1 by what is left."""
    shape, is_negative, sizes = node.shape(), node.sizes.is_negative, []
    for axis, size in enumerate(wanted):
        node.require(size, ">=", -1, "each size in its new shape")
        is_zero = is_negative(size - 1) - is_negative(size)
        sizes.append(larger(size, 0 if keeps_zeros or axis >= len(shape) else is_zero * shape[axis]))
    rest = math.prod(shape) // math.prod(larger(1, size) for size in sizes)
    return [larger(size, is_negative(given) * rest) for size, given in zip(sizes, wanted, strict=True)]


def _unmatched(
    node: Source, shape: Shape, target: Shape, *, rounded: bool = False
) -> tuple[list[Any], list[Any], dict[int, Any]]:
    """Matches open axes of `shape` with runs of axes of `target` that have as many elements.

    With `rounded` a run may have a few less, as (h // 2, 2) may for h. Returns the sizes that are left of each shape,
    and for each matched axis the product of its run.
    """
    left, rest, matched = [], list(target), {}
    for axis, size in enumerate(shape):
        runs = itertools.combinations(range(len(rest) + 1), 2) if isinstance(size, Size) else ()
        for start, end in runs:
            low, high = bounds(size - (product := math.prod(rest[start:end])))
            if node.sizes.agree([size], [product]) or (rounded and 0 <= low <= high < 2**16):
                matched[axis] = product
                del rest[start:end]
                break
        else:
            left.append(size)
    return left, rest, matched


def _require_same_count(node: Source, target: Shape) -> None:
    """Axis by axis where that is the same rule, which makes a clearer message and lets lowering keep a view."""
    shape = node.shape()
    old, new, matched = _unmatched(node, shape, target, rounded=True)
    if math.prod(old) == math.prod(new):
        for axis, product in matched.items():
            node.require(shape[axis], "==", product, f"to fit the new shape, axis {axis} of its input")
    elif not any(isinstance(size, Size) for size in shape + target):
        raise InputError(f"it cannot turn the shape {shape} into {target}")
    else:
        node.require(math.prod(shape), "==", math.prod(target), "to fit the new shape, its number of elements")


def flatten(node: Source, x: str) -> str:
    axis, shape = node.attribute("axis", 1), node.shape()
    return node.reshaped(x, (math.prod(shape[:axis]), math.prod(shape[axis:])))


def squeeze(node: Source, x: str) -> str:
    has_axes = "axes" in node.unread or node.has_input(1)
    shape, given = node.shape(), node.attribute("axes") or node.integers(1, "axes") or []
    axes = node.axes(given) if has_axes else [axis for axis, size in enumerate(shape) if size == 1]
    for axis, size in enumerate(shape):
        if axis in axes:
            node.require(size, "==", 1, f"axis {axis} of its input")
        elif not has_axes:  # the rank would change where an open size is 1
            if typical(size) == 1:
                node.fixed(size, "with no axes given, a size that is usually 1")
            node.require(size, ">=", 2, f"with no axes given, axis {axis} of its input")
    return node.reshaped(x, tuple(size for axis, size in enumerate(shape) if axis not in axes))


def unsqueeze(node: Source, x: str) -> str:
    given, sizes = node.attribute("axes") or node.integers(1, "axes") or [], list(node.shape())
    for axis in sorted(axis % (len(node.shape()) + len(given)) for axis in given):
        sizes.insert(axis, 1)
    return node.reshaped(x, tuple(sizes))


def dropout(node: Source, x: str) -> str:
    for inactive in ("ratio", "seed"):
        node.attribute(inactive)
    if node.scalar(2, "training_mode", 0) or (node.has_output(1) and node.opset < 12):
        raise InputError("training mode is not supported; export the model for inference")
    if node.has_output(1):  # the mask, which keeps everything
        node.further_output(1, node.expanded(node.new_constant(True, "bool"), node.shape()))
    return x


def cast(node: Source, x: str) -> str:
    for only_for_float8 in ("saturate", "round_mode"):
        node.attribute(only_for_float8)
    if (to := node.attribute("to")) not in ELEMENT_DTYPES:
        raise InputError(f"a cast to {onnx.TensorProto.DataType.Name(to).lower()} is not supported")
    if node.dtype in FLOATS and ELEMENT_DTYPES[to] in FLOATS:  # even an idle one tells `precision` what must stay wide
        return node.add(Cast(), node.shape(), ELEMENT_DTYPES[to])
    return node.cast(x, ELEMENT_DTYPES[to])


_CONVERTERS: dict[str, Converter] = {
    "Cast": cast,
    "Concat": concat,
    "Dropout": dropout,
    "Expand": expand,
    "Flatten": flatten,
    "Identity": lambda node, x: x,
    "Pad": pad,
    "Reshape": reshape,
    "Slice": slice_,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
CONVERTERS: dict[str, Converter] = {op: AnyDType(convert) for op, convert in _CONVERTERS.items()}
