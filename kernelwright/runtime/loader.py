"""From a problem to a built program: the choice of a variant, its source and its binary."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from kernelwright.backends.cache import Cache
from kernelwright.backends.device import Device, Program, WorkGroupError
from kernelwright.errors import BuildError, DeviceError
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target, usable_work_group
from kernelwright.ops import CustomProblem, Problem
from kernelwright.ops.sizes import Size
from kernelwright.runtime.kernels import cached_kernel, cached_ranges
from kernelwright.runtime.layers import Built
from kernelwright.tuned.lookup import Choice, Lookup


class KernelLoader:
    """A device with its tables and its cache. The public Runtime extends it, so its members have underscores."""

    def __init__(self, device: Device, tables: Path, cache: Cache | None = None) -> None:
        self._device, self._cache = device, cache or Cache()
        self._load = lru_cache(device.kept_programs)(device.build)
        self._lookup = Lookup.open(device.hardware, tables)

    def _programs(self, problem: Problem) -> list[Built]:
        """One for each range of sizes, in rising order. A fixed or untuned problem has one range."""
        require_memory(problem, self._device)
        ranges = cached_ranges(problem, self._lookup, self._cache)
        return [Built(start, *self._program(problem, choice)) for start, choice in ranges]

    def _program(self, problem: Problem, choice: Choice) -> tuple[Program, Choice]:
        try:
            return self._build(problem, self._device.target, choice.variant), choice
        except BuildError as error:
            if not self._device.driver_builds:
                raise
            return self._first_that_builds(problem, error)

    def _first_that_builds(self, problem: Problem, first: BuildError) -> tuple[Program, Choice]:
        """Tries the guesses in turn. Only a built kernel shows how many work items its registers allow."""
        target, failure = self._device.target, first
        variants = VariantSpace(problem, target).guesses()
        while True:
            if isinstance(failure, WorkGroupError) and failure.limit < target.max_work_group:
                target = replace(target, max_work_group=usable_work_group(failure.limit))
                variants = VariantSpace(problem, target).guesses()
            if not variants:
                raise first
            try:
                return self._build(problem, target, variant := variants.pop(0)), Choice(variant, "default")
            except BuildError as error:
                failure = error

    def _build(self, problem: Problem, target: Target, variant: Variant) -> Program:
        kernel = cached_kernel(problem, target, variant, self._cache)
        if isinstance(problem, CustomProblem):
            from kernelwright.gen.dialects import DIALECTS

            kernel = DIALECTS[kernel.language].for_plan(kernel)
        require_memory(problem, self._device, kernel)
        return self._load(kernel, self._cache)


def require_memory(problem: Problem, device: Device, kernel: Kernel | None = None) -> None:
    """Refuses a problem whose tensors the device cannot hold, with the kernel's own buffers if one is given.

    Allocating would not show that: drivers and Linux overcommit memory, and fail at its first use.
    What has an open size is left out; it is checked at each size.
    """
    sizes = [tensor.nbytes for tensor in problem.inputs + problem.outputs + problem.constants]
    if kernel:
        sizes += [buffer.nbytes for buffer in kernel.with_role("packed")]
        sizes.append(kernel.scratch_layout(device.target.cores, device.alignment)[1])
    sizes = [size for size in sizes if not isinstance(size, Size)]
    for needed, limit, what in (
        (max(sizes, default=0), device.max_allocation, "in one array"),
        (sum(sizes), device.memory, "in all"),
    ):
        if needed > limit:
            raise DeviceError(
                f"{problem.label} needs {needed / 2**30:.1f} GiB {what}, but {device.hardware.name} "
                f"allows {limit / 2**30:.1f} GiB; split the batch or the image"
            )
