"""Cuts a graph into parts that run one after another, ours and ONNX Runtime's by turns.

Each node goes into the earliest part of its engine that comes after all it reads, which gives the fewest parts. Nodes
that compute only constants and shapes belong to no part: each part that needs one has a copy, so that no shape passes
between parts as data.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from kernelwright.errors import InputError
from kernelwright.model import onnx_file
from kernelwright.model.fallback.survey import survey
from kernelwright.model.gain import ONNX_RUNTIME, TOO_SMALL, gain
from kernelwright.model.importer.source import ELEMENT_DTYPES
from kernelwright.model.typical_sizes import default_symbol
from kernelwright.model.workload import ModelWorkload, read_model
from kernelwright.ops.sizes import Size, symbol, typical

_PER_CUT = 25e6  # in floating-point operations: for two more calls, and for waking the other engine's threads twice


@dataclass
class Part:
    model: onnx.ModelProto
    shapes: dict[str, tuple[Any, ...]]  # of its inputs, if it is ours
    causes: dict[str, list[str]]  # if it is ONNX Runtime's: the labels of its nodes, by why they are there

    @property
    def is_ours(self) -> bool:
        return not self.causes


@dataclass(eq=False)
class _Stage:
    is_ours: bool
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    cause: str = ""  # why it is no longer ours. In the other stages of ONNX Runtime's, each node has its own cause

    def give_up(self, cause: str) -> None:
        if self.is_ours:
            self.is_ours, self.cause = False, cause


def cut(model: onnx.ModelProto, shapes: Mapping[str, Any], dtype: Any) -> list[Part]:
    """For a model that does not load as a whole. It may change `model`."""
    return _Cutter(model, shapes, dtype).parts()


def workload_of(part: Part, dtype: Any) -> ModelWorkload:
    return read_model(part.model, part.shapes, dtype)


class _Cutter:
    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Any], dtype: Any) -> None:
        self.model, self.dtype, self.imported = model, dtype, survey(model, shapes)
        self.outputs = [value.name for value in model.graph.output]
        self.nodes = onnx_file.needed_nodes(model.graph.node, self.outputs)
        self.inputs = {value.name: value for value in onnx_file.graph_inputs(model.graph)}
        self.initializers = onnx_file.initializers(model.graph)
        # For each result of a copied node: that node, and the other tensors that it takes shapes from.
        self.copied: dict[str, onnx.NodeProto] = {}
        self.sources: dict[str, set[str]] = {name: set() for name in self.initializers}
        placed = []
        for node in self.nodes:
            if all(name in self.imported.known for name in node.output if name):
                self.copied |= dict.fromkeys(node.output, node)
                self.sources |= dict.fromkeys(node.output, self._reads([node]))
            else:
                placed.append(node)
        self.stages = min((self._stages(placed, ours_first) for ours_first in (True, False)), key=len)

    def _reads(self, nodes: Iterable[onnx.NodeProto]) -> set[str]:
        return self._behind(name for node in nodes for name in onnx_file.tensors_read(node))

    def _behind(self, names: Iterable[str]) -> set[str]:
        """The tensors that a part needs for these, with its copied nodes seen through."""
        return {source for name in names for source in self.sources.get(name, (name,))}

    def _stages(self, nodes: Sequence[onnx.NodeProto], ours_first: bool) -> list[_Stage]:
        stages, written_in = [_Stage(ours_first)], dict[str, int]()
        for node in nodes:
            number = max((written_in.get(name, 0) for name in self._reads([node])), default=0)
            is_ours = onnx_file.node_key(node) not in self.imported.left_out
            if stages[number].is_ours != is_ours:
                number += 1
            if number == len(stages):
                stages.append(_Stage(is_ours))
            stages[number].nodes.append(node)
            written_in |= dict.fromkeys(node.output, number)
        return [stage for stage in stages if stage.nodes] or [_Stage(is_ours=False)]

    def parts(self) -> list[Part]:
        self._keep_other_types_together()
        for stage in self.stages:
            if stage.is_ours and (cause := self._why_not_ours(self._part([stage]))):
                stage.give_up(cause)
        # The engines took turns, so only stages of ONNX Runtime's can now be neighbours.
        return [self._part(list(run)) for _, run in itertools.groupby(self.stages, lambda stage: stage.is_ours)]

    def _element(self, name: str) -> int:
        return int(self.imported.types[name].tensor_type.elem_type) if name in self.imported.types else 0

    def _keep_other_types_together(self) -> None:
        """Only arrays of numbers pass between parts, so a sequence's writer and its readers are in one part."""
        written_in = {name: i for i, stage in enumerate(self.stages) for node in stage.nodes for name in node.output}
        for last, stage in enumerate(self.stages):
            for name in sorted(self._needs([stage])):
                if written_in.get(name, last) < last and self._element(name) not in ELEMENT_DTYPES:
                    for between in self.stages[written_in[name] : last + 1]:
                        between.give_up(f"{name!r} cannot pass between the engines")

    def _needs(self, stages: Collection[_Stage]) -> set[str]:
        """What they read. The last stage also computes the outputs that are constants and shapes."""
        last = self._behind(name for name in self.outputs if name in self.sources) if self.stages[-1] in stages else ()
        return self._reads(node for stage in stages for node in stage.nodes).union(last)

    def _why_not_ours(self, part: Part) -> str | None:
        try:
            network = workload_of(part, self.dtype).network("NHWC")
        except InputError as error:
            return str(error).splitlines()[:2][-1].strip()
        return None if gain(network, ONNX_RUNTIME) > _PER_CUT else TOO_SMALL

    def _part(self, stages: Sequence[_Stage]) -> Part:
        own = [node for stage in stages for node in stage.nodes]
        written = [name for node in own for name in node.output if name]
        later = self._needs([stage for stage in self.stages if stage not in stages]).union(self.outputs)
        outputs = [name for name in written if name in later]
        outputs += [name for name in self.outputs if name in self.sources and self.stages[-1] in stages]
        inputs = sorted(self._needs(stages).difference(written))
        nodes = onnx_file.needed_nodes([*own, *{id(node): node for node in self.copied.values()}.values()], outputs)
        read = {name for node in nodes for name in onnx_file.tensors_read(node)}.union(outputs)
        constants = [tensor for name, tensor in self.initializers.items() if name in read]
        graph = onnx.helper.make_graph(
            nodes,
            "part",
            [self._port(name) for name in inputs],
            [onnx.helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)],
            [tensor for tensor in constants if isinstance(tensor, onnx.TensorProto)],
            sparse_initializer=[tensor for tensor in constants if isinstance(tensor, onnx.SparseTensorProto)],
        )
        # Before version 4, constants had to be listed as inputs too.
        version = max(4, self.model.ir_version)
        model = onnx.helper.make_model(
            graph, ir_version=version, opset_imports=self.model.opset_import, functions=self.model.functions
        )
        causes: dict[str, list[str]] = {}
        for stage in stages:
            for node in () if stage.is_ours else stage.nodes:
                causes.setdefault(stage.cause or self._cause(node), []).append(onnx_file.node_label(node))
        if not own:
            causes["it computes only constants"] = []
        return Part(model, {} if causes else self._shapes(inputs), causes)

    def _cause(self, node: onnx.NodeProto) -> str:
        cause = self.imported.left_out[onnx_file.node_key(node)]
        return f"{node.op_type}: {cause}" if cause else "it needs a shape or a constant that only ONNX Runtime knows"

    def _port(self, name: str) -> onnx.ValueInfoProto:
        """An inner tensor's shape may be a guess, so it is left out."""
        return self.inputs.get(name) or onnx.helper.make_tensor_value_info(name, self._element(name), None)

    def _shapes(self, inputs: Iterable[str]) -> dict[str, tuple[Any, ...]]:
        """With a symbol for each distinct open size."""
        shapes, names, symbols = {}, set[str](), dict[Size, Size]()
        for name in inputs:
            if (shape := self.imported.graph.shapes.get(name)) is None:
                continue
            pattern = [None if isinstance(size, Size) else size for size in shape]
            for axis, size in enumerate(shape):
                if isinstance(size, Size) and size not in symbols:
                    names.add(role := default_symbol(pattern, axis, names)[0])
                    symbols[size] = symbol(role, max(1, typical(size)))
            shapes[name] = tuple(symbols.get(size, size) for size in shape)
        return shapes
