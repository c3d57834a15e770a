"""A model as the tuner, the exporter and the runtime take it: its layers in either layout, and the choice of one."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelwright.backends.cache import Cache, digest
from kernelwright.gen.space import VariantSpace
from kernelwright.model.graph import Graph
from kernelwright.model.importer.refusals import refusal
from kernelwright.model.importer.walk import import_model
from kernelwright.model.lowering.nodes import lower
from kernelwright.model.network import Network
from kernelwright.model.onnx_file import ModelSource, source_name
from kernelwright.model.passes.attention import recognize_attention
from kernelwright.model.passes.folding import fold
from kernelwright.model.passes.fusion import fuse
from kernelwright.model.passes.norms import recognize_norms
from kernelwright.model.passes.precision import choose_dtypes, narrow_kernels
from kernelwright.model.passes.resized_argmax import merge_resizes_with_argmax
from kernelwright.model.passes.unpooling import recognize_unpooling
from kernelwright.ops import Problem, fields
from kernelwright.ops.dtypes import FLOATS, dtype_name
from kernelwright.ops.problem import LAYOUTS
from kernelwright.runtime.kernels import generator_digest
from kernelwright.tuned.lookup import Lookup

# A few entries may be another model's. This much more of one layout's layers in the table is no accident.
_DECISIVE_COVERAGE = 0.25


@dataclass
class ModelWorkload:
    name: str
    graph: Graph
    dtype: str
    skipped: list[str]  # the nodes that are left out: a line for each cause
    _networks: dict[str, Network] = field(default_factory=dict)

    def network(self, layout: str) -> Network:
        layout = fields.layout(layout)
        if layout not in self._networks:
            self._networks[layout] = lower(self.graph, layout, self.dtype)
        return self._networks[layout]

    def problems(self, layout: str) -> list[Problem]:
        """One for each kernel that runs, so equal layers repeat."""
        return self.network(layout).problems

    def best_layout(self, lookup: Lookup) -> str:
        """The faster by the device's measurements, and without any, by estimate. Estimating takes seconds."""
        problems, cache = [problem for layout in LAYOUTS for problem in self.problems(layout)], Cache()
        known = [(problem.key, (entry := lookup.measured(problem)) and entry.time) for problem in problems]
        name = f"choices/{digest(known, lookup.hardware.target.to_dict(), generator_digest())}"
        if stored := cache.read(name):
            return stored.decode()
        layout = self._weigh_layouts(lookup)
        cache.write(name, layout.encode(), warn=False)
        return layout

    def _weigh_layouts(self, lookup: Lookup) -> str:
        """`tune` runs the network in both layouts and tunes the faster, so one that has far more entries won there."""
        counts = {layout: Counter(self.problems(layout)) for layout in LAYOUTS}
        shared = counts["NCHW"] & counts["NHWC"]
        own = {layout: problems - shared for layout, problems in counts.items()}
        entries = {problem: lookup.measured(problem) for problems in own.values() for problem in problems}
        coverage = {
            layout: sum(entries[problem] is not None for problem in problems) / len(problems) if problems else 1.0
            for layout, problems in own.items()
        }
        if abs(coverage["NCHW"] - coverage["NHWC"]) >= _DECISIVE_COVERAGE:
            return max(coverage, key=coverage.__getitem__)
        all_measured = all(entries.values())

        def seconds(problem: Problem) -> float:
            if all_measured and (entry := entries[problem]):
                return entry.time
            space = VariantSpace(problem, lookup.hardware.target)
            return space.cost(space.default())

        return min(LAYOUTS, key=lambda layout: sum(seconds(problem) * n for problem, n in own[layout].items()))


def model_dtype(given: Any) -> str:
    return fields.choice("a model's dtype", dtype_name("f32" if given is None else given), FLOATS)


def read_model(
    source: ModelSource,
    shapes: Any = None,
    dtype: Any = None,
    *,
    partial: bool = False,
    override: bool = False,
) -> ModelWorkload:
    """Reads, folds and fuses an ONNX file. If `partial`, nodes that cannot run are listed instead of refused.

    With `override`, `shapes` replaces the inputs' shapes in the file.
    """
    dtype = model_dtype(dtype)
    graph, faults, blocked, open_inputs, left_out, *_ = import_model(source, shapes, override)
    if partial and open_inputs:
        raise refusal(source, open_inputs)
    if (faults or blocked) and not (partial and graph.nodes):
        raise refusal(source, faults or blocked, offers_fallback=bool(left_out) and not partial)
    recognize_norms(graph)
    recognize_attention(graph)
    recognize_unpooling(graph)
    choose_dtypes(graph, dtype)
    fold(graph)
    fuse(graph)
    narrow_kernels(graph)
    merge_resizes_with_argmax(graph)
    return ModelWorkload(Path(source_name(source)).name, graph, dtype, faults + blocked)
