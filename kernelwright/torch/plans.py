"""A swapped layer's plans, which are dropped when its weights change."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kernelwright.api.any_size import AnySize
from kernelwright.api.runtime import Runtime
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.ops.problem import ImageProblem
from kernelwright.runtime import Plan
from kernelwright.torch.arrays import as_array

# A plan holds a packed copy of the weights, so a layer that meets ever new forms of input must let old ones go.
_PLANS_KEPT = 8
_SIZES_KEPT = 64


@dataclass
class Settings:
    tables: str | os.PathLike[str] | None
    threads: int

    @cached_property
    def layers(self) -> AnySize:
        return AnySize(Runtime("cpu", tables=self.tables, threads=self.threads))

    def __reduce__(self) -> tuple[Any, ...]:
        return Settings, (self.tables, self.threads)


class _Snapshot:
    """A copy of a parameter's bytes.

    Only a full comparison shows every change. PyTorch's version counter misses writes to a tensor that was made under
    `inference_mode`, and writes through `.data` or NumPy.
    """

    def __init__(self, array: Array) -> None:
        self._form, self._content = (array.dtype, array.shape, array.strides), bytearray(_memory(array))

    def matches(self, array: Array) -> bool:
        # A bytearray compares with memcmp, and copies nothing.
        return self._form == (array.dtype, array.shape, array.strides) and self._content == _memory(array)


def _memory(array: Array) -> memoryview:
    return array.ravel("K").view(np.uint8).data


@dataclass
class LayerPlans:
    """A copied or pickled module builds its own."""

    settings: Settings
    takes_examples: bool = False  # true while the module runs on the example
    examples: list[ImageProblem] = field(default_factory=list)
    plans: dict[ImageProblem, Plan] = field(default_factory=dict)  # by their problems, which are mostly open
    # For each of the last sizes, its fixed problem and that of its plan.
    sizes: dict[Hashable, tuple[Any, ImageProblem]] = field(default_factory=dict)
    packed: Sequence[_Snapshot] = ()
    warned: bool = False  # that a call went to PyTorch

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerPlans, (self.settings,)

    def plan(self, key: Hashable, make: Callable[[], Any], parameters: Sequence[Any]) -> tuple[Any, Plan]:
        """The fixed problem that `make` gives and `key` identifies, and a plan that serves it."""
        arrays = list(map(as_array, parameters))
        if len(self.packed) != len(arrays) or not all(map(_Snapshot.matches, self.packed, arrays)):
            self.plans, self.packed = {}, list(map(_Snapshot, arrays))
        problem, planned = self.sizes.get(key) or (make(), None)
        if planned is None or (plan := self.plans.get(planned)) is None:
            if self.takes_examples:
                self.examples.append(problem)
            kernels = self.settings.layers.kernels(problem, next(iter(self.examples), None))
            if (plan := self.plans.get(kernels.problem)) is None:
                operands = dict(zip(("weights", "bias"), arrays, strict=False))
                if operands:
                    # Under autocast the parameters are float32.
                    weights = arrays[0].astype(DTYPES[problem.dtype].numpy, copy=False)
                    operands["weights"] = weights.reshape(problem.weights_shape)
                plan = kernels.plan(problem.prepare(**operands))
                self.plans = dict([*self.plans.items(), (kernels.problem, plan)][-_PLANS_KEPT:])
            self.sizes = dict([*self.sizes.items(), (key, (problem, kernels.problem))][-_SIZES_KEPT:])
        return problem, plan
