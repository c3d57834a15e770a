"""A swapped layer's plans, which are dropped when its weights change."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kernelwright.api.runtime import Runtime
from kernelwright.ops import Problem
from kernelwright.ops.dtypes import Array
from kernelwright.runtime import Plan

# A plan holds a packed copy of the weights, so a layer that meets ever new shapes must let old ones go.
_PLANS_KEPT = 8


@dataclass
class Settings:
    tables: str | os.PathLike[str] | None
    threads: int

    @cached_property
    def runtime(self) -> Runtime:
        return Runtime("cpu", tables=self.tables, threads=self.threads)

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
    plans: dict[Hashable, Plan] = field(default_factory=dict)
    packed: Sequence[_Snapshot] = ()
    warned: bool = False  # that a call went to PyTorch

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerPlans, (self.settings,)

    def plan(self, key: Hashable, problem: Callable[[], Problem], parameters: Sequence[Any]) -> Plan:
        arrays = [parameter.detach().numpy() for parameter in parameters]
        if len(self.packed) != len(arrays) or not all(map(_Snapshot.matches, self.packed, arrays)):
            self.plans, self.packed = {}, list(map(_Snapshot, arrays))
        if (plan := self.plans.get(key)) is None:
            built: Any = problem()
            if arrays:
                arrays[0] = arrays[0].reshape(built.weights_shape)
            plan = self.settings.runtime.plan(built, *arrays)
            self.plans = dict([*self.plans.items(), (key, plan)][-_PLANS_KEPT:])
        return plan
