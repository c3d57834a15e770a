"""Finds the nodes that we cannot run, and the shapes of the tensors after them.

The importer cannot know what such a node gives, and ONNX's inference often does not. So ONNX Runtime runs the model on
made-up inputs of two sizes, and a dimension that is the same both times is taken to be fixed. That is only a guess:
a part of ours that is later given another shape refuses it, and ONNX Runtime runs that call.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model import onnx_file
from kernelwright.model.comparison import made_up_input
from kernelwright.model.importer.walk import Imported, import_model
from kernelwright.model.onnx_runtime import Session
from kernelwright.ops.dtypes import Array

# The open batches and other open lengths to try, until two have worked. Many networks need multiples of 32.
_SIZES = ((1, 32), (2, 64), (1, 64), (1, 128), (1, 256), (1, 512), (1, 8192), (1, 16384))
_MOST_ELEMENTS = 2**24  # of a made-up input with open sizes
_MOST_ROUNDS = 6  # each may reach nodes that a refused one hid


def survey(model: onnx.ModelProto, shapes: Mapping[str, Any]) -> Imported:
    """The model's import, with the observed types of what the nodes that are left out give."""
    imported, asked, observed = import_model(model, shapes), set[str](), dict[str, Any]()
    for _ in range(_MOST_ROUNDS):
        # A node that has not been reached is likely to be refused too if others of its kind are.
        kinds = {node.op_type for node in model.graph.node if imported.left_out.get(onnx_file.node_key(node))}
        outputs = (name for node in model.graph.node if node.op_type in kinds for name in node.output)
        if not (names := [name for name in outputs if name and name not in asked]):
            break
        asked.update(names)
        runs = list(itertools.islice(_runs(onnx_file.with_outputs(model, names), shapes), 2))
        for name in names if runs else ():
            values = [run[name] for run in runs]
            if all(isinstance(value, np.ndarray) and value.ndim == values[0].ndim for value in values):
                element = onnx.helper.np_dtype_to_tensor_dtype(values[0].dtype)
                model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, element, None))
                observed[name] = _common_shape(values)
        imported = import_model(model, {**observed, **shapes})
    return imported


def _common_shape(values: Sequence[Array]) -> tuple[int | None, ...]:
    axes = zip(*(value.shape for value in values), strict=True)
    return tuple(sizes[0] if len(set(sizes)) == 1 and sizes[0] else None for sizes in axes)


def _runs(model: onnx.ModelProto, shapes: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    with suppress(InputError):
        session = Session(model)
        for inputs in made_up_inputs(onnx_file.graph_inputs(model.graph), shapes):
            with suppress(InputError):
                yield session(inputs)


def made_up_inputs(ports: Sequence[onnx.ValueInfoProto], shapes: Mapping[str, Any]) -> Iterator[dict[str, Array]]:
    """At rising sizes, of which a model may take only some."""
    rng = np.random.default_rng(0)
    for batch, length in _SIZES:
        inputs = {}
        for port in ports:
            shape = onnx_file.resolved_shape(port.name, port.type, shapes.get(port.name))
            guesses = [batch if axis == 0 and len(shape) > 1 else length for axis in range(len(shape))]
            sizes = [size if isinstance(size, int) else guess for size, guess in zip(shape, guesses, strict=True)]
            if tuple(sizes) != shape and math.prod(sizes) > _MOST_ELEMENTS:
                return
            inputs[port.name] = made_up_input(rng, sizes, onnx_file.numpy_dtype(port))
        yield inputs
