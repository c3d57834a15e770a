"""A part of a graph that runs on kernelwright, with a model for each set of weights that it is called with."""

import logging
import os
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from kernelwright.api.runtime import Runtime
from kernelwright.errors import Error, InputError
from kernelwright.model.gain import PER_BYTE, PYTORCH, TOO_SMALL, gain
from kernelwright.model.network import Network
from kernelwright.model.runner import Model
from kernelwright.model.workload import ModelWorkload, read_model
from kernelwright.ops.sizes import typical
from kernelwright.torch.compiler.places import Host, place_for
from kernelwright.torch.compiler.translation import Translation
from kernelwright.torch.compiler.values import hint, hints, memory_order, traced

_log = logging.getLogger("kernelwright.torch")

_PER_CALL = 5e5  # in floating-point operations. It is small, because PyTorch and we share our threads
# After so many calls in a row with new weights, a part waits for weights to come twice before it packs them.
_MOST_BUILDS_IN_A_ROW = 3


@dataclass
class Options:
    tables: str | os.PathLike[str] | None = None
    threads: int | None = None
    budget: float | None = None
    device: str = "cpu"
    place: Host = field(init=False)
    _runtimes: dict[int | None, Runtime] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.budget is not None:
            from kernelwright.tuner.presets import Effort

            Effort.of(self.budget, None, None)
        if not isinstance(self.device, str) or not re.fullmatch(r"cpu|cuda(:\d+)?", self.device):
            raise InputError(f"the option device must be 'cpu', 'cuda' or 'cuda:N', not {self.device!r}")
        self.place = place_for(self.runtime(self.threads))  # the runtime refuses bad tables or threads

    def thread_count(self) -> int | None:
        return self.place.default_threads() if self.threads is None else self.threads

    def runtime(self, threads: int | None) -> Runtime:
        if threads not in self._runtimes:
            self._runtimes[threads] = Runtime(self.device, tables=self.tables, threads=threads)
        return self._runtimes[threads]


class _Packed(NamedTuple):
    state: tuple[bytes, int | None]  # the weights' checksum, and the number of threads
    model: Model | None  # None until the weights come again
    watchers: list[Any]  # weak references, which drop this when one of the weights is freed


class Part:
    """It is called with the values of `arguments`, as `in_pytorch` is, which computes the same.

    `fold` gives the model's constants from `weights`. The constructor raises InputError for a part that does not pay.
    """

    def __init__(
        self,
        translation: Translation,
        model: onnx.ModelProto,
        arguments: Sequence[Any],
        outputs: Sequence[Any],
        weights: Sequence[Any],
        fold: Callable[..., Any],
        in_pytorch: Callable[..., Any],
        options: Options,
    ) -> None:
        self.arguments, self.outputs, self.weights = arguments, outputs, weights
        self._translation, self._fold, self._in_pytorch, self._options = translation, fold, in_pytorch, options
        position = {node: i for i, node in enumerate(arguments)}
        self._inputs = [(node.name, position[node], order) for node, order in translation.inputs.items()]
        self._lengths = [(node.name, position[node]) for node in translation.lengths]
        self._weights = [position[node] for node in weights]
        # For each output its dtype, its axes' order in memory, and that order's inverse.
        orders = {node: memory_order(traced(node)) for node in outputs}
        self._forms = [(traced(node).dtype, order, np.argsort(order).tolist()) for node, order in orders.items()]
        weight_bytes = [_span(traced(node)) for node in weights]
        self._place = options.place
        self._dtype = self._place.model_dtype(map(traced, [*translation.inputs, *outputs]))
        self._packed: dict[tuple[int, ...], _Packed] = {}  # Dynamo runs one graph for all instances of a module
        self._new_in_a_row, self._kernels = 0, 0
        self.workload: ModelWorkload | None = self._read(model)  # until the first build
        network = self.workload.network("NHWC")
        self._check_shapes(network)
        _require_gain(network, sum(weight_bytes))
        self._checksum = self._place.checksum(options.runtime(options.thread_count()), weight_bytes)

    def _read(self, model: onnx.ModelProto) -> ModelWorkload:
        in_bf16 = self._translation.in_bf16
        return read_model(model, self._translation.shapes, "bf16" if in_bf16 else self._dtype, only=in_bf16)

    def _check_shapes(self, network: Network) -> None:
        for node, buffer, (_, _, axes) in zip(self.outputs, network.outputs, self._forms, strict=True):
            shape = [typical(network.buffers[buffer].shape[axis]) for axis in axes]
            if shape != hints(traced(node)):
                raise InputError(f"kernelwright would give {node.name} another shape, {shape}")

    def __str__(self) -> str:
        counts = f"{len(set(self._translation.owners.values()))} nodes in {self._kernels} kernels"
        return f"{counts}, up to {', '.join(node.name for node in self.outputs)}"

    def function(self) -> Callable[..., Any]:
        """What a graph calls. It takes no bound method."""

        def run_on_kernelwright(*arguments: Any) -> Any:
            try:
                with self._place.running():
                    if model := self.model_for([arguments[i] for i in self._weights]):
                        return self._run(model, arguments)
                cause: object = "its weights change at every call"
            except Error as error:
                cause = error
            _log.info("PyTorch runs one call of a part (%s): %s", self, cause)
            return self._in_pytorch(*arguments)

        return run_on_kernelwright

    def _run(self, model: Model, arguments: Sequence[Any]) -> list[Any]:
        array, device = self._place.array, self._place.device
        inputs = {name: array(arguments[i], order) for name, i, order in self._inputs}
        for name, i in self._lengths:
            inputs[name] = array(torch.empty(max(0, arguments[i]), dtype=torch.uint8, device=device), (0,))
        ports = (model._fixed or model._sizer.for_arrays([inputs[name] for name in self._translation.shapes])).ports
        # PyTorch allocates the results, so that they are tensors like any other: they can be resized, say.
        results, out = [], {}
        for port, (dtype, order, axes) in zip(ports.outputs, self._forms, strict=True):
            results.append(torch.empty_permuted([port.shape[i] for i in axes], order, dtype=dtype, device=device))
            out[port.name] = array(results[-1], order)
        model(inputs, out=out)
        return results

    def model_for(self, weights: Sequence[Any]) -> Model | None:
        """Only their content shows every change of weights: a write through `.data` leaves no other trace."""
        key, threads = tuple(map(id, weights)), self._options.thread_count()
        packed = self._packed.get(key)
        if self._place.is_capturing():  # nothing may wait for the GPU, so the weights count as they last were
            return packed.model if packed else None
        state = self._checksum(weights, threads or 1), threads
        is_known = packed is not None and packed.state == state
        self._new_in_a_row = 0 if is_known else self._new_in_a_row + 1
        if packed and is_known and packed.model:
            return packed.model
        table = self._packed
        watchers = [weakref.ref(tensor, lambda _: table.pop(key, None)) for tensor in weights]
        table[key] = _Packed(state, None, watchers)
        if self._new_in_a_row > _MOST_BUILDS_IN_A_ROW:
            return None
        table[key] = _Packed(state, model := self._build(weights, threads), watchers)
        return model

    def _build(self, weights: Sequence[Any], threads: int | None) -> Model:
        workload, self.workload, runtime = self.workload, None, self._options.runtime(threads)
        if workload is None:
            with torch.no_grad():
                workload = self._read(self._translation.model(self._fold(*weights)))
        model = Model(runtime, workload.network_for(runtime._lookup))
        self._kernels = len(model.problems)
        return model


def prepare(parts: Sequence[Part], arguments: Mapping[Any, Any], options: Options) -> None:
    """Builds the parts for the graph's first call. With a budget it first tunes the kernels that have no entry."""
    threads = options.thread_count()
    if options.budget is not None:
        from kernelwright.tuner.tune import tune

        lookup, workloads = options.runtime(threads)._lookup, [part.workload for part in parts if part.workload]
        problems = [problem for each in workloads for problem in each.network_for(lookup).problems]
        if untuned := [problem for problem in problems if not lookup.measured(problem)]:
            tune(untuned, options.device, tables=options.tables, budget=options.budget, threads=threads)
            options._runtimes.clear()  # a new runtime reads the new tables
    for part in parts:
        part.model_for([arguments[node] for node in part.weights])


def _span(tensor: Any) -> int:
    """The bytes from its first element to its last."""
    last = sum((hint(size) - 1) * hint(stride) for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.element_size() * (last + 1)) if all(hints(tensor)) else 0


def _require_gain(network: Network, weight_bytes: int) -> None:
    """With dynamic sizes, later calls may be far larger, so only the costs that grow with them count."""
    checksum = PER_BYTE * weight_bytes / 2  # it only reads
    if gain(network, PYTORCH) <= (0 if network.symbols else _PER_CALL + checksum):
        raise InputError(TOO_SMALL)
