"""Plans for callers that meet ever new sizes: one kernel with open sizes stands in for all of a layer's fixed ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from kernelwright.errors import Error, InputError
from kernelwright.ops.dtypes import Array
from kernelwright.ops.problem import ImageProblem, field_values
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import symbol
from kernelwright.ops.valid_sizes import values_that_meet
from kernelwright.runtime import KernelLoader, Plan
from kernelwright.runtime.layers import Built
from kernelwright.runtime.loader import require_memory

# So many layers keep their kernels loaded.
_KEPT_LAYERS = 64
# A typical input has about this many elements, as networks keep many channels for small images and few for large ones.
_TYPICAL_ELEMENTS, _LEAST_SIDE = 2**18, 16
_SIDES = "depth", "height", "width"


class _Layer(NamedTuple):
    """A problem less its open sizes."""

    kind: Any  # the problem's class
    fields: tuple[tuple[str, Any], ...]  # all but `input` and `size`
    channels: int
    names: tuple[str, ...]  # of the symbols

    def at(self, sizes: Mapping[str, Any]) -> ImageProblem:
        sides = _SIDES if "depth" in sizes else _SIDES[1:]
        more: dict[str, Any] = {"size": [sizes.get(f"to_{side}", 1) for side in sides]} if "to_width" in sizes else {}
        shape = sizes["batch"], self.channels, *(sizes.get(side, 1) for side in sides)
        problem: ImageProblem = self.kind(input=shape, **dict(self.fields), **more)
        return problem

    def opened(self, typical: Mapping[str, int]) -> ImageProblem:
        return self.at({name: symbol(name, value) for name, value in typical.items()})

    def typical_sizes(self) -> dict[str, int]:
        """They follow from the layer alone, so that a later process finds its kernel in the cache."""
        pixels = _TYPICAL_ELEMENTS // self.channels
        side = max(_LEAST_SIDE, 1 << (math.isqrt(pixels) if "height" in self.names else pixels).bit_length() >> 1)
        side = max(_LEAST_SIDE, side // 8) if "depth" in self.names else side
        factors = dict(self.fields).get("stride", (2, 2, 2))  # of an unpooling, or usual ones for a resize
        sizes = {"batch": 1} | dict.fromkeys(_SIDES, side)
        sizes |= {f"to_{name}": factor * side for name, factor in zip(_SIDES[::-1], factors[::-1], strict=False)}
        wanted = {name: sizes[name] for name in self.names}
        found = values_that_meet(self.opened(wanted).size_requirements, wanted)
        if not isinstance(found, dict):
            raise InputError("the layer takes no size near the typical one")
        return found


def _split(problem: ImageProblem) -> tuple[_Layer, dict[str, int]]:
    """The problem's layer, and its symbols' values. The height of 1-D data stays fixed, since kernels gain by that."""
    fields = field_values(problem)
    (batch, channels, *sides), size = fields.pop("input"), fields.pop("size", None)
    values = {"batch": batch} | dict(zip(problem.side_names, sides, strict=True))
    values |= {f"to_{name}": side for name, side in zip(problem.side_names, size, strict=True)} if size else {}
    if problem.spatial_rank == 2 and sides[0] == problem.output[2] == fields.get("kernel", (1,))[0] == 1:
        values = {name: value for name, value in values.items() if not name.endswith("height")}
    return _Layer(type(problem), tuple(fields.items()), channels, tuple(values)), values


@dataclass
class Kernels:
    """What a plan is made from. `problem` is open, or the caller's own."""

    problem: ImageProblem
    variants: Sequence[Built]

    def plan(self, constants: Mapping[str, Array]) -> Plan:
        return Plan(self.problem, self.variants, constants)

    @cached_property
    def plan_without_constants(self) -> Plan:
        return self.plan({})

    @cached_property
    def _check(self) -> SizeProgram:
        own = [rule for variant in self.variants for rule in variant.program.kernel.requirements]
        return SizeProgram(list(self.problem.size_symbols), [*self.problem.size_requirements, *own], ())

    def serve(self, problem: ImageProblem, values: Mapping[str, int]) -> bool:
        """Whether they compute that fixed problem with these values for their symbols."""
        try:
            self._check(values)
        except InputError:
            return False
        return self.problem.at_sizes(values) == problem


class AnySize:
    """Builds each layer's open kernels once, and keeps those of the layers that were used last."""

    def __init__(self, loader: KernelLoader) -> None:
        self._loader, self._open = loader, lru_cache(_KEPT_LAYERS)(self._build_open)

    def kernels(self, problem: ImageProblem, example: ImageProblem | None = None) -> Kernels:
        """The open ones, unless a table has an entry for this very problem, or they cannot serve it.

        If `example` is the same layer, the open kernels are chosen for its sizes.
        """
        loader, (layer, values) = self._loader, _split(problem)
        require_memory(problem, loader._device)
        if not loader._lookup.has_entry(problem):
            other, typical = _split(example) if example else (None, {})
            found = self._open(layer, *(typical.items() if other == layer else ()))
            if found and found.serve(problem, values):
                return found
        return Kernels(problem, loader._programs(problem))

    def _build_open(self, layer: _Layer, *typical: tuple[str, int]) -> Kernels | None:
        """None if no algorithm takes the open problem, or if there is no compiler: the cache may have the fixed one."""
        try:
            problem = layer.opened(dict(typical) or layer.typical_sizes())
            return Kernels(problem, self._loader._programs(problem))
        except Error:
            return None
