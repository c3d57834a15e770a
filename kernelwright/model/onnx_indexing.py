"""ONNX's gathers and scatters, in the one form that `ops/indexing.py` has for each.

Constant indices that are evenly spaced need no such kernel. A gather by them is a view, and a scatter, which is how
PyTorch writes `x[a:b] = v`, joins the updates with the rest of the data.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.graph import Join, Shape, View
from kernelwright.model.onnx_node import AnyDType, Converter, Source
from kernelwright.ops import fields
from kernelwright.ops.dtypes import FLOATS, Array
from kernelwright.ops.indexing import Gather, Scatter
from kernelwright.ops.sizes import Size, bounds

_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "sum"}


class _Form(NamedTuple):
    """A node's fields for `Indexing`, and the selection's shape in the file."""

    axis: int
    selection: Shape
    indices: Shape
    in_file: Shape


class _Range(NamedTuple):
    start: Any
    length: Any
    step: int = 1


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


def _as_range(node: Source, axis: int, indices: list[Any]) -> _Range | None:
    """If they are distinct and evenly spaced."""
    places = (index + node.shape()[axis] * node.sizes.is_negative(index) for index in indices)
    start = next(places)
    step = next(places, start + 1) - start
    if isinstance(step, Size) or not step or any(place != start + i * step for i, place in enumerate(places, 2)):
        return None
    return _Range(start, len(indices), step)


def _sliced(node: Source, x: str, axis: int, taken: _Range) -> str:
    ranges = [taken if i == axis else _Range(0, size) for i, size in enumerate(node.shape(x))]
    starts, shape, steps = zip(*ranges, strict=True)
    return node.add(View(axes=tuple(range(len(shape))), steps=steps, starts=starts, inputs=[x]), shape)


def _fields(node: Source, x: str, form: _Form, constant: Array | None) -> tuple[dict[str, Any], str]:
    """Of the problem, and the tensor of its indices. Constant ones are stored in 32 bits."""
    indices = node.inputs[1] if constant is None else node.new_constant(constant, "i32")
    shape = form.indices if constant is None else constant.shape
    data = {"input": node.shape(x), "dtype": node.dtype, "axis": form.axis, "selection": form.selection}
    return data | {"indices": shape, "index_dtype": node.dtype_of(indices)}, indices


def _gather(node: Source, x: str, form: _Form) -> str:
    if 0 in form.in_file:
        raise InputError(f"its output would be empty, with the shape {form.in_file}")
    given, indices = _fields(node, x, form, _constant_indices(node, form))
    return node.reshaped(node.operation(Gather(**given), x, indices)[0], form.in_file)


def gather(node: Source, x: str) -> str:
    form = _of_slices(node)
    is_known = node.inputs[1] in node.graph.constants or node.inputs[1] in node.computed
    if is_known and (indices := node.extents(1, "indices")) and (taken := _as_range(node, form.axis, indices)):
        _require_inside(node, form.axis, indices[0], indices[-1])
        return node.reshaped(_sliced(node, x, form.axis, taken), form.in_file)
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
    if reduction == "none" and constant is not None and (box := _box(node, form, constant)):
        return _assign(node, x, box)
    given, indices = _fields(node, x, form, constant)
    problem = Scatter(**given, reduction=_REDUCTIONS[reduction])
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


def _box(node: Source, form: _Form, indices: Array) -> dict[int, _Range] | None:
    """The range on each indexed axis, if the indices count through a slice of the data in its own order."""
    shape, (count, depth) = node.shape(), (indices.shape[form.axis], indices.shape[-1])
    whole = *shape[: form.axis], count, *shape[form.axis + depth :]
    if indices.size != count * depth or not node.sizes.agree(form.selection, whole):
        return None
    columns = indices.reshape(count, depth).T
    places = [column[np.sort(np.unique(column, return_index=True)[1])] for column in columns]
    if math.prod(map(len, places)) != count or (np.ravel(np.meshgrid(*places, indexing="ij")) != columns.flat).any():
        return None
    ranges = {axis: _as_range(node, axis, each.tolist()) for axis, each in enumerate(places, form.axis)}
    box = {axis: taken for axis, taken in ranges.items() if taken}
    return box if len(box) == depth else None


def _assign(node: Source, x: str, box: Mapping[int, _Range]) -> str:
    """PyTorch moves the sliced axis to the front first, and back afterwards. Working before that spares two copies."""
    shape = tuple(box[axis].length if axis in box else size for axis, size in enumerate(node.shape()))
    updates, view = node.reshaped(node.inputs[2], shape), node.graph.producers().get(x)
    if not (isinstance(view, View) and node.graph.only_transposes(view)):
        return _replaced(node, x, updates, box)
    updates = node.transposed(updates, np.argsort(view.axes).tolist())
    box = {view.axes[axis]: taken for axis, taken in box.items()}
    return node.transposed(_replaced(node, view.inputs[0], updates, box), view.axes)


def _replaced(node: Source, x: str, updates: str, box: Mapping[int, _Range]) -> str:
    """The tensor with the box replaced, one axis at a time."""
    if not box:
        return updates
    (axis, taken), *others = box.items()
    shape, end = node.shape(x), taken.start + taken.length
    inside = _replaced(node, _sliced(node, x, axis, taken), updates, dict(others))
    if taken.step == 1 and not isinstance(shape[axis], Size):
        before, after = (
            [_sliced(node, x, axis, rest)] if rest.length else []
            for rest in (_Range(0, taken.start), _Range(end, shape[axis] - end))
        )
        return node.add(Join(axis=axis, inputs=[*before, inside, *after]), shape) if before or after else inside
    # On an open axis a negative index stands for the start, which the kernel counts from the end again.
    start = taken.start - shape[axis] if isinstance(taken.start, Size) else taken.start
    sizes = [taken.length if i == axis else 1 for i in range(len(shape) + 1)]
    places = (start + taken.step * np.arange(taken.length)).reshape(sizes)
    given, indices = _fields(node, x, _Form(axis, node.shape(inside), places.shape, ()), places)
    return node.operation(Scatter(**given), x, indices, inside)[0]


CONVERTERS: dict[str, Converter] = {
    "Gather": AnyDType(gather),
    "GatherElements": AnyDType(lambda node, x: _gather(node, x, _of_elements(node))),
    "GatherND": AnyDType(lambda node, x: _gather(node, x, _of_tuples(node))),
    "ScatterElements": AnyDType(lambda node, x: _scatter(node, x, _of_elements(node))),
    "ScatterND": AnyDType(lambda node, x: _scatter(node, x, _of_tuples(node))),
}
