"""Cuts an ATen graph into parts of ours, between which PyTorch runs its own nodes in their order.

A part grows until one of PyTorch's nodes needs a result of it. Views, sizes and what follows from the weights alone
belong to no side: whoever needs one has a copy. So a part writes only new tensors, and every view that PyTorch or the
caller sees is a real one.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph

from kernelwright.errors import InputError
from kernelwright.model.importer.walk import import_model
from kernelwright.torch.compiler.aten import CONVERTERS
from kernelwright.torch.compiler.parts import Options, Part, prepare
from kernelwright.torch.compiler.translation import Translation
from kernelwright.torch.compiler.values import (
    ancestors,
    as_function,
    extracted,
    is_fixed,
    is_item,
    is_size,
    is_view,
    shape_of,
    traced,
)

_log = logging.getLogger("kernelwright.torch")


def partitioned(module: Any, weights: Sequence[int], arguments: Sequence[Any], options: Options) -> Any:
    """A function that computes the same, with its parts built. `weights` are positions in the call's `arguments`."""
    cutter = _Cutter(module, weights, arguments, options)
    while not cutter.cut():
        pass
    parts = [step for step in cutter.steps if isinstance(step, Part)]
    prepare(parts, cutter.arguments, options)
    _log.info("a graph has %d part(s) on kernelwright", len(parts))
    for part in parts:
        _log.info("  kernelwright runs %s", part)
    for (target, cause), count in Counter((str(node.target), why) for node, why in cutter.causes.items()).items():
        _log.info("  PyTorch runs %d × %s: %s", count, target, cause)
    return cutter.assembled()


def _is_fixed_tensor(node: Any) -> bool:
    return isinstance(traced(node), torch.Tensor) and is_fixed(shape_of(node))


def _is_repeatable(node: Any) -> bool:
    """Whether it gives the same for the same operands, and does nothing else."""
    if getattr(node.target, "namespace", "") not in ("aten", "kernelwright"):
        return is_item(node)
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags
    return not is_random and not node.is_impure() and isinstance(traced(node), torch.Tensor | Sequence)


class _Cutter:
    def __init__(self, module: Any, weights: Sequence[int], arguments: Sequence[Any], options: Options) -> None:
        self.module, self.options, self.nodes = module, options, list(module.graph.nodes)
        inputs = [node for node in self.nodes if node.op == "placeholder"]
        self.arguments = dict(zip(inputs, arguments, strict=True))
        fixed = (inputs[i] for i in weights if _is_fixed_tensor(inputs[i]))
        self.weights = {node for node in fixed if traced(node).device == options.place.device}
        self.constants = set(self.weights)
        self.causes: dict[Any, str] = {}  # why each of PyTorch's nodes is that
        for node in self.nodes:
            if node.op == "get_attr" or (self.constants.issuperset(node.all_input_nodes) and _is_repeatable(node)):
                self.constants.add(node)
            elif node.op == "call_function" and not (node.target in CONVERTERS or is_item(node) or is_size(node)):
                self.causes[node] = "kernelwright does not take this operator"
        self.steps: list[Any] = []  # PyTorch's nodes and our parts, in the order of running
        self.shared: set[Any] = set()  # the nodes that belong to no side
        self._parts: dict[tuple[Any, ...], Part] = {}

    def _is_pytorchs(self, node: Any) -> bool:
        while is_item(node):
            node = node.args[0]
        return node.op in ("placeholder", "output") or node in self.causes

    def cut(self) -> bool:
        """False if it found more nodes that must stay in PyTorch, and has to cut again."""
        free = (node for node in self.nodes if not self._is_pytorchs(node))
        self.shared = {node for node in free if node in self.constants or is_size(node) or is_view(node)}
        steps: list[Any] = []
        group: list[Any] = []
        waiting: set[Any] = set()  # the group, and the shared nodes that need it
        for node in self.nodes:
            reads_group = not waiting.isdisjoint(node.all_input_nodes)
            if node in self.shared:
                if reads_group:
                    waiting.add(node)
            elif self._is_pytorchs(node):
                if reads_group:
                    steps.append(group)
                    group, waiting = [], set()
                steps.append(node)
            elif not is_item(node):
                own = [node, *filter(is_item, node.users)]
                group += own
                waiting.update(own)
        refusals = len(self.causes)
        self.steps = [self._part(step) if isinstance(step, list) else step for step in steps]
        return len(self.causes) == refusals

    def _part(self, group: list[Any]) -> Part | None:
        """None if some of the nodes must stay in PyTorch, which `causes` then has."""
        members = set(group)
        others = (node for node in self.nodes if node not in members and node not in self.shared)
        read = ancestors((source for node in others for source in node.all_input_nodes), self.shared)
        outputs = [node for node in read if node in members]
        if (key := (*group, None, *outputs)) not in self._parts:
            try:
                if part := self._translated(members, outputs):
                    self._parts[key] = part
            except InputError as error:
                cause = str(error).splitlines()[:2][-1].strip()
                self.causes |= {node: cause for node in group if not is_item(node)}
        return self._parts.get(key)

    def _translated(self, members: set[Any], outputs: list[Any]) -> Part | None:
        inside = members | {node for node in self.shared - self.constants if not is_size(node)}
        nodes = [node for node in ancestors(outputs, inside) if node in inside]
        translation = Translation(nodes, self.constants, CONVERTERS, self.options.place.device)
        if refused := translation.refused:
            self.causes |= refused
            return None
        for node in outputs:
            translation.add_output(node)
        computed = self.constants - self.weights
        weights, fold = extracted(self.module, translation.constants, computed)
        model = translation.model(fold(*map(self.arguments.__getitem__, weights)))
        imported = import_model(model, translation.shapes)
        refused = {translation.owners[name]: cause for name, cause in imported.left_out.items() if cause}
        if refused := {node.args[0] if is_item(node) else node: cause for node, cause in refused.items()}:
            self.causes |= refused
            return None
        sizes = set(filter(is_size, self.shared)).difference(translation.lengths)
        inputs, in_pytorch = extracted(self.module, outputs, inside | computed | sizes)
        return Part(translation, model, inputs, outputs, weights, fold, in_pytorch, self.options)

    def assembled(self) -> Any:
        graph, copies = Graph(), dict[Any, Any]()

        def provide(nodes: Sequence[Any]) -> None:
            for node in ancestors((node for node in nodes if node not in copies), self.shared):
                if node not in copies:
                    copies[node] = graph.node_copy(node, copies.__getitem__)

        for step in self.steps:
            if isinstance(step, Part):
                provide(step.arguments)
                results = torch.fx.Proxy(graph.call_function(step.function(), tuple(map(copies.get, step.arguments))))
                copies |= {node: results[i].node for i, node in enumerate(step.outputs)}
            else:
                provide([*step.all_input_nodes, step])
        return as_function(self.module, graph)
