"""Loads and runs a model whose parts are ours and ONNX Runtime's."""

import copy
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelwright.backends.device import Device
from kernelwright.errors import InputError
from kernelwright.gen.kernel import Variant
from kernelwright.model import onnx_file, onnx_runtime
from kernelwright.model.fallback.cutting import Part, cut
from kernelwright.model.fallback.survey import made_up_inputs
from kernelwright.model.onnx_file import ModelSource
from kernelwright.model.onnx_runtime import Session
from kernelwright.model.precisions import named_precisions
from kernelwright.model.runner import Footprint, LayerTime, Model, in_order
from kernelwright.ops import Problem, fields
from kernelwright.ops.problem import LAYOUTS

ENGINE = "onnxruntime"

Shapes = Mapping[str, tuple[int | None, ...]]


def check_options(engine: object, dtype: Any, layout: object = None, memory_limit: object = None) -> None:
    """A mistake in them must not pass for a refusal of the model, which ONNX Runtime would then run."""
    fields.choice("fallback", engine, [ENGINE])
    named_precisions(dtype)
    if layout is not None:
        fields.choice("layout", layout, LAYOUTS)
    if memory_limit is not None:
        raise InputError("memory_limit cannot hold with a fallback, whose memory is ONNX Runtime's; give only one")
    if not onnx_runtime.is_installed():
        raise InputError(f"for a fallback, {onnx_runtime.ADVICE}")


class ForeignNodes(NamedTuple):
    """In a profile it takes the place of a problem, for a part that ONNX Runtime runs."""

    name: str  # lists the nodes
    input: tuple[int, ...]
    op: str = ENGINE

    def to_dict(self) -> dict[str, Any]:
        return {"op": self.op, "input": list(self.input)}


class _Part:
    """Ours if it has a `model`. ONNX Runtime runs the others, and the calls that ours refuses."""

    def __init__(
        self, source: ModelSource, device: Device, model: Model | None, causes: Mapping[str, Sequence[str]]
    ) -> None:
        self._source, self._device, self.model, self._causes = source, device, model, causes
        engine = model or self._session
        self.inputs, self.outputs = engine.inputs, engine.outputs
        self._refusal = ""  # of the last call, by our model

    @cached_property
    def _session(self) -> Session:
        return Session(self._source, None if self._device.target.has("gpu") else self._device.target.cores)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if not self.model:
            return self._delegate(inputs)
        try:
            self._refusal = ""
            return self.model(inputs)
        except InputError as refusal:
            try:
                outputs = self._delegate(inputs)
            except InputError:
                raise refusal from None
            self._refusal = str(refusal)
            warnings.warn(f"ONNX Runtime runs a call that kernelwright refuses: {refusal}", stacklevel=4)
            return outputs

    def _delegate(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        self._device.release_cores()
        return self._session({name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in inputs.items()})

    def profile(self, inputs: Mapping[str, Any], repeats: int) -> list[LayerTime]:
        """After a call on these inputs."""
        if self.model and not self._refusal:
            return self.model.profile(repeats)
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            self._delegate(inputs)
            times.append(time.perf_counter() - start)
        causes = {self._refusal: ["a part of ours"]} if self._refusal else self._causes
        nodes = ForeignNodes(_some([label for labels in causes.values() for label in labels]), _first_shape(inputs))
        return [LayerTime(nodes, Variant(ENGINE, {}), "; ".join(causes), statistics.median(times))]


def _some(labels: Sequence[str], count: int = 6) -> str:
    return " + ".join(labels[:count]) + (f" + {len(labels) - count} more" if len(labels) > count else "")


def _first_shape(inputs: Mapping[str, Any]) -> tuple[int, ...]:
    return next((x.shape for x in inputs.values() if isinstance(x, np.ndarray)), ())


class FallbackModel:
    """It has the members of a `Model`. Arrays pass between its parts on the host, and are not copied there.

    `examples` gives inputs to try for a profile before any call.
    """

    def __init__(
        self,
        parts: Sequence[_Part],
        inputs: Shapes,
        outputs: Shapes,
        device: Device,
        examples: Callable[[], Iterable[Mapping[str, Any]]],
    ) -> None:
        self._parts, self._device, self._examples = parts, device, examples
        self._last_inputs: Mapping[str, Any] | None = None
        self._models = [part.model for part in parts if part.model]
        known = {name: shape for model in self._models for name, shape in model.outputs.items()}
        self.inputs, self.outputs = dict(inputs), {name: known.get(name, shape) for name, shape in outputs.items()}
        last_reader = {name: part for part in parts for name in part.inputs if name not in outputs}
        self._freed = [[name for name, last in last_reader.items() if last is part] for part in parts]

    @property
    def layout(self) -> str:
        """That of our part with the most kernels."""
        return max(self._models, key=lambda model: len(model.problems)).layout if self._models else "NCHW"

    @property
    def arena_bytes(self) -> int:
        return sum(model.arena_bytes for model in self._models)

    @property
    def problems(self) -> list[Problem]:
        return [problem for model in self._models for problem in model.problems]

    def __repr__(self) -> str:
        others = len(self._parts) - len(self._models)
        return f"<Model {self.inputs} -> {self.outputs}: {len(self.problems)} kernels, {others} parts in ONNX Runtime>"

    def __call__(self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        in_order("input", inputs, self.inputs)
        results = self._run(inputs, lambda *_: None)
        self._last_inputs = dict(inputs)
        if out is None:
            return results
        for (name, result), array in zip(results.items(), in_order("output", out, self.outputs), strict=True):
            if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (result.shape, result.dtype):
                raise InputError(f"out ({name}) must be a NumPy array of {result.dtype} with the shape {result.shape}")
            array[...] = result
        return {name: out[name] for name in results}

    def _run(self, inputs: Mapping[str, Any], after: Callable[[_Part, Mapping[str, Any]], object]) -> dict[str, Any]:
        values = dict(inputs)
        for part, freed in zip(self._parts, self._freed, strict=True):
            given = {name: values[name] for name in part.inputs}
            values |= part(given)
            after(part, given)
            for name in freed:
                del values[name]
        return {name: values[name] for name in self.outputs}

    def profile(self, repeats: int = 10) -> list[LayerTime]:
        """Our kernels, and a row for each part of ONNX Runtime's, whose `origin` says why it is not ours."""
        repeats, rows = fields.integer("repeats", repeats), list[LayerTime]()
        self._run(self._example(), lambda part, given: rows.extend(part.profile(given, repeats)))
        return rows

    @property
    def _footprint(self) -> Footprint:
        inputs, own = {name: np.shape(x) for name, x in self._example().items()}, [m._footprint for m in self._models]
        arena_bytes, peak_bytes = sum(one.arena_bytes for one in own), max((one.peak_bytes for one in own), default=0)
        return Footprint(inputs, own[0].dtype if own else "f32", arena_bytes, peak_bytes)

    def _example(self) -> Mapping[str, Any]:
        """The inputs of the last call. If there was none, it makes one."""
        for inputs in self._examples() if self._last_inputs is None else ():
            with suppress(InputError):
                self(inputs)
                break
        if self._last_inputs is None:
            raise InputError("the model does not run on made-up inputs; run it on real ones first")
        return self._last_inputs


def _built(piece: Part, load: Callable[[ModelSource, Any], Model], device: Device) -> _Part:
    """Some refusals come only with the build, as for weights that are too large for f16."""
    try:
        model, causes = load(piece.model, piece.shapes) if piece.is_ours else None, piece.causes
    except InputError as refusal:
        model, causes = None, {str(refusal): ["a part of ours"]}
    return _Part(piece.model, device, model, causes)


def load_with_fallback(
    load: Callable[[ModelSource, Any], Model], device: Device, source: ModelSource, shapes: Any, dtype: Any
) -> FallbackModel:
    """`load` builds a model of ours, or refuses it."""
    try:
        proto = onnx_file.read_file(source)
    except InputError as refusal:
        try:
            part = _Part(source, device, None, {str(refusal): ["the whole model"]})
        except InputError:
            raise refusal from None
        return FallbackModel([part], part.inputs, part.outputs, device, lambda: ())
    given = onnx_file.given_shapes(proto.graph, shapes)
    # Copies, since a part of the model would keep all its weights alive.
    ports = copy.deepcopy(onnx_file.graph_inputs(proto.graph))
    inputs, outputs = (
        {p.name: onnx_file.declared_shape(p) or () for p in side} for side in (ports, proto.graph.output)
    )
    inputs |= {p.name: onnx_file.resolved_shape(p.name, p.type, given[p.name]) for p in ports if p.name in given}
    # ONNX Runtime may first need the model at a call, when the caller's own may have changed or gone.
    source = Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else copy.deepcopy(proto)
    try:
        parts = [_Part(source, device, load(source, shapes), {})]
    except InputError:
        pieces = cut(proto, given, dtype)
        if len(pieces) == 1 and not pieces[0].is_ours:
            parts = [_Part(source, device, None, pieces[0].causes)]
        else:
            parts = [_built(piece, load, device) for piece in pieces]
    return FallbackModel(parts, inputs, outputs, device, partial(made_up_inputs, ports, given))
