"""A reference for a plain kernel that has none in NumPy: its baseline, run on this machine."""

import copy
from collections.abc import Mapping, Sequence

from kernelwright.backends import backend_for, open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.space import VariantSpace
from kernelwright.ops import Problem
from kernelwright.ops.custom import needs_baseline
from kernelwright.ops.dtypes import Array
from kernelwright.runtime.kernels import cached_kernel
from kernelwright.runtime.layers import Built
from kernelwright.runtime.own_plan import OwnPlan
from kernelwright.tuned.lookup import Choice


def with_reference(problem: Problem) -> Problem:
    """An equal problem whose `reference` works. The tuner runs a baseline in a worker instead, where it may crash."""
    if not needs_baseline(problem):
        return problem
    own = problem

    def run(inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        device, cache = open_device(backend_for(own.language).name), Cache()
        variant = VariantSpace(own, device.target).default()
        kernel = DIALECTS[own.language].for_plan(cached_kernel(own, device.target, variant, cache))
        plan = OwnPlan(own, [Built(0, device.build(kernel, cache), Choice(variant, "default"))], constants)
        outputs = plan(*(array.copy() for array in inputs))
        return list(outputs) if isinstance(outputs, tuple) else [outputs]

    completed = copy.copy(problem)
    completed._set(_run_baseline=run)
    return completed
