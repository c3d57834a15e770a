"""ONNX's gathers and scatters, in the one form that `ops/indexing.py` has for each.

Constant indices that are evenly spaced need no such kernel. A gather by them is a view, and a scatter, which is how
PyTorch writes `x[a:b] = v`, joins the updates with the rest of the data.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.graph import Shape, View, with_size
from kernelwright.model.importer.operators.arrays import joined
from kernelwright.model.importer.source import AnyDType, Converter, Source, Span
from kernelwright.ops import fields
from kernelwright.ops.dtypes import FLOATS, Array
from kernelwright.ops.generators import Range
from kernelwright.ops.indexing import Gather, Scatter
from kernelwright.ops.sizes import Size, bounds

_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "sum"}


class _Form(NamedTuple):
    """A node's fields for `Indexing`, and the selection's shape in the file."""

    axis: int
    selection: Shape
    indices: Shape
    in_file: Shape


def _of_slices(node: Source) -> _Form:
    """Gather: each index takes all that lies across the axis."""
    shape, (axis,), count = node.shape(), node.axes([node.attribute("axis", 0)]), math.prod(node.shape(1))
    outer, inner = shape[:axis], shape[axis + 1 :]
    indices = *(1,) * len(outer), count, *(1,) * len(inner), 1
    return _Form(axis, (*outer, count, *inner), indices, (*outer, *node.shape(1), *inner))


def _of_elements(node: Source) -> _Form:
    """GatherElements and ScatterElements: each element has an index of its own."""
    (axis,), indices = node.axes([node.attribute("axis", 0)]), node.shape(1)
    if len(indices) != len(node.shape()):
        raise InputError(f"its indices of the shape {indices} must have the rank of its data, {node.shape()}")
    return _Form(axis, indices, (*indices, 1), indices)


def _of_tuples(node: Source) -> _Form:
    """GatherND and ScatterND: the indices' last axis has places on several axes, after the `batch_dims` shared ones."""
    shape, indices, batch = node.shape(), node.shape(1), node.attribute("batch_dims", 0)
    depth = node.fixed(indices[-1], "the last axis of its indices") if indices else 0
    if not 0 <= batch < len(indices) or not 1 <= depth <= len(shape) - batch:
        raise InputError(f"indices of the shape {indices} with batch_dims {batch} do not fit the shape {shape}")
    outer = [node.agreed(indices[i], shape[i], f"to match its data, axis {i} of its indices") for i in range(batch)]
    count, inner = math.prod(indices[batch:-1]), shape[batch + depth :]
    in_file = *outer, *indices[batch:-1], *inner
    return _Form(batch, (*outer, count, *inner), (*outer, count, *(1,) * len(inner), depth), in_file)


def _require_inside(node: Source, axis: int, *indices: Any) -> None:
    length = node.shape()[axis]
    for index in indices:
        reach = node.sizes.larger(index + 1, -index)
        if bounds(length - reach)[1] < 0:
            raise InputError(f"its indices reach beyond axis {axis} of the shape {node.shape()}")
        node.require(length, ">=", reach, f"to hold its indices, axis {axis} of its input")


def _constant_indices(node: Source, form: _Form) -> Array | None:
    """The indices, if they are constant, with the size 1 on each axis along which they repeat. All must be in range."""
    if node.inputs[1] not in node.graph.constants:
        return None
    indices: Array = node.constant(1, "indices").reshape(-1, form.indices[-1])
    for axis, places in enumerate(indices.T, form.axis):
        _require_inside(node, axis, int(places.min()), int(places.max()))
    indices = indices.reshape(form.indices)
    for axis in range(len(form.selection)):
        if axis != form.axis and (indices == (first := indices.take([0], axis))).all():
            indices = first
    return indices


def _as_span(node: Source, axis: int, indices: list[Any]) -> Span | None:
    """If they are distinct and evenly spaced."""
    places = (index + node.shape()[axis] * node.sizes.is_negative(index) for index in indices)
    start = next(places)
    step = next(places, start + 1) - start
    if isinstance(step, Size) or not step or any(place != start + i * step for i, place in enumerate(places, 2)):
        return None
    return Span(start, len(indices), step)


def _stored(node: Source, form: _Form, constant: Array | None) -> tuple[str, Shape]:
    """The tensor of the indices, and its shape for a problem. Constant ones take 32 bits."""
    return (node.inputs[1], form.indices) if constant is None else (node.new_constant(constant, "i32"), constant.shape)


def _fields(node: Source, x: str, axis: int, selection: Shape, indices: str, shape: Sequence[Any]) -> dict[str, Any]:
    """Of an `Indexing` problem, which sees the indices in `shape`."""
    data = {"input": node.shape(x), "dtype": node.dtype, "axis": axis, "selection": selection}
    return data | {"indices": shape, "index_dtype": node.dtype_of(indices)}


def _gather(node: Source, x: str, form: _Form) -> str:
    if 0 in form.in_file:
        return node.reshaped(x, form.in_file)
    indices, shape = _stored(node, form, _constant_indices(node, form))
    problem = Gather(**_fields(node, x, form.axis, form.selection, indices, shape))
    return node.reshaped(node.operation(problem, x, indices)[0], form.in_file)


def gather(node: Source, x: str) -> str:
    form = _of_slices(node)
    is_known = node.inputs[1] in node.graph.constants or node.inputs[1] in node.computed
    if is_known and (indices := node.extents(1, "indices")) and (taken := _as_span(node, form.axis, indices)):
        _require_inside(node, form.axis, indices[0], indices[-1])
        return node.reshaped(node.sliced(x, {form.axis: taken}), form.in_file)
    return _gather(node, x, form)


def _scatter(node: Source, x: str, form: _Form) -> str:
    reduction = fields.choice("reduction", node.attribute("reduction", "none"), list(_REDUCTIONS))
    if len(node.shape(2)) != len(form.in_file):
        raise InputError(f"its updates must have the shape {form.in_file}, not {node.shape(2)}")
    for axis, (size, wanted) in enumerate(zip(node.shape(2), form.in_file, strict=True)):
        node.require(size, "==", wanted, f"to match its indices and its data, axis {axis} of its updates")
    if 0 in form.in_file:
        return x
    constant = _constant_indices(node, form)
    indices, shape = _stored(node, form, constant)
    if reduction == "none" and _takes_whole_slices(node, form, shape):
        if constant is not None and (box := _box(node, form.axis, constant)):
            lengths = tuple(box[axis].length if axis in box else size for axis, size in enumerate(node.shape()))
            x, updates, axes = _untransposed(node, x, node.reshaped(node.inputs[2], lengths))
            return node.transposed(_replaced(node, x, updates, {axes[axis]: span for axis, span in box.items()}), axes)
        if shape[-1] == 1:
            x, updates, axes = _untransposed(node, x, node.reshaped(node.inputs[2], form.selection))
            return node.transposed(_along_axis(node, x, axes[form.axis], indices, updates), axes)
    problem = Scatter(**_fields(node, x, form.axis, form.selection, indices, shape), reduction=_REDUCTIONS[reduction])
    if reduction == "mean":
        return _mean(node, problem, indices)
    return node.operation(problem, x, indices, node.inputs[2])[0]


def _mean(node: Source, sums: Scatter, indices: str) -> str:
    """Of each element and its updates. Integers are summed in 64 bits, and their mean is rounded down."""
    wide = "f32" if node.dtype in FLOATS else "u64" if node.dtype == "u64" else "i64"
    x, updates = (node.cast(node.inputs[position], wide) for position in (0, 2))
    (total,) = node.operation(sums.replace(dtype=wide), x, indices, updates)
    each, per_update = (node.expanded(node.new_constant(1, "i32"), shape) for shape in (sums.input, sums.selection))
    count = node.cast(node.operation(sums.replace(dtype="i32"), each, indices, per_update)[0], wide)
    if wide not in FLOATS:
        total = node.step("sub", total, node.step("mod", total, count))
    return node.cast(node.step("div", total, count), node.dtype)


def _takes_whole_slices(node: Source, form: _Form, indices: Shape) -> bool:
    """Whether each index stands for all that lies across its axes."""
    shape, count, depth = node.shape(), indices[form.axis], indices[-1]
    whole = *shape[: form.axis], count, *shape[form.axis + depth :]
    return math.prod(indices) == count * depth and node.sizes.agree(form.selection, whole)


def _box(node: Source, axis: int, indices: Array) -> dict[int, Span] | None:
    """The span on each axis from `axis` on, if the indices count through a slice of the data in its own order."""
    columns = indices.reshape(-1, indices.shape[-1]).T
    places = [column[np.sort(np.unique(column, return_index=True)[1])] for column in columns]
    if math.prod(map(len, places)) != columns.shape[1]:
        return None
    spans = {i: _as_span(node, i, each.tolist()) for i, each in enumerate(places, axis)}
    box = {i: span for i, span in spans.items() if span}
    is_in_order = (np.ravel(np.meshgrid(*places, indexing="ij")) == columns.ravel()).all()
    return box if is_in_order and len(box) == len(spans) else None


def _untransposed(node: Source, x: str, updates: str) -> tuple[str, str, Shape]:
    """Both as they were before the data was transposed, if it was, and that transposition.

    PyTorch moves the axis that it assigns along to the front, and back afterwards. Working before that spares copies.
    """
    view = node.graph.producers().get(x)
    if not (isinstance(view, View) and node.graph.only_transposes(view)):
        return x, updates, tuple(range(len(node.shape(x))))
    return view.inputs[0], node.transposed(updates, np.argsort(view.axes).tolist()), view.axes


def _along_axis(node: Source, x: str, axis: int, indices: str, updates: str) -> str:
    """The tensor with a whole slice replaced for each index."""
    selection = node.shape(updates)
    shape = [selection[axis] if i == axis else 1 for i in range(len(selection) + 1)]
    return node.operation(Scatter(**_fields(node, x, axis, selection, indices, shape)), x, indices, updates)[0]


def _replaced(node: Source, x: str, updates: str, box: Mapping[int, Span]) -> str:
    """The tensor with the box replaced, one axis at a time."""
    if not box:
        return updates
    (axis, span), *others = box.items()
    length, end = node.shape(x)[axis], span.start + span.length
    inside = _replaced(node, node.sliced(x, {axis: span}), updates, dict(others))
    if span.step != 1 or isinstance(length, Size):
        # An open start came of a negative index, which the kernel counts from the end again.
        start = span.start - length if isinstance(span.start, Size) else span.start
        return _along_axis(node, x, axis, node.new_constant(start + span.step * np.arange(span.length), "i32"), inside)
    rests = Span(0, span.start), Span(end, length - end)
    before, after = ([node.sliced(x, {axis: rest})] if rest.length else [] for rest in rests)
    return joined(node, [*before, inside, *after], axis)


def counting(node: Source, length: Any, inner_axes: int) -> str:
    """0, 1, 2 … along an axis that has that many axes after it."""
    shape = length, *(1,) * inner_axes
    if isinstance(length, Size):
        return node.reshaped(node.operation(Range(length=length))[0], shape)
    return node.new_constant(np.arange(length).reshape(shape), "i64")


def tensor_scatter(node: Source, x: str) -> str:
    """Writes each sample's update into a cache, from a place of its own on."""
    shape, update, (axis,) = node.shape(), node.shape(1), node.axes([node.attribute("axis", -2)])
    mode = fields.choice("mode", node.attribute("mode", "linear"), ("linear", "circular"))
    if axis == 0 or len(update) != len(shape):
        raise InputError(f"an update of the shape {update} cannot go along axis {axis} of a cache of the shape {shape}")
    for i, size in enumerate(update):
        node.require(size, "<=" if i == axis else "==", shape[i], f"to fit its cache, axis {i} of its update")
    ones, places = (1,) * len(shape), counting(node, update[axis], len(shape) - axis)
    if node.has_input(2):
        node.require(math.prod(node.shape(2)), "==", shape[0], "to match its batch, the number of its write_indices")
        places = node.step("add", node.reshaped(node.inputs[2], (shape[0], *ones)), places)
    if mode == "circular":
        places = node.step("mod", places, node.fixed(shape[axis], "in the mode 'circular', the length of its cache"))
    selection, indices = with_size(shape, axis, update[axis]), (ones + node.shape(places))[-len(ones) - 1 :]
    problem = Scatter(input=shape, dtype=node.dtype, axis=axis, selection=selection, indices=indices)
    return node.operation(problem, x, places, node.inputs[1])[0]


CONVERTERS: dict[str, Converter] = {
    "Gather": AnyDType(gather),
    "GatherElements": AnyDType(lambda node, x: _gather(node, x, _of_elements(node))),
    "GatherND": AnyDType(lambda node, x: _gather(node, x, _of_tuples(node))),
    "ScatterElements": AnyDType(lambda node, x: _scatter(node, x, _of_elements(node))),
    "ScatterND": AnyDType(lambda node, x: _scatter(node, x, _of_tuples(node))),
    "TensorScatter": AnyDType(tensor_scatter),
}
