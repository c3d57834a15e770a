"""Checking a built kernel against the reference, with poisoned outputs and guard bytes around all buffers."""

import math
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from kernelwright.backends.device import Deviation, Device, DeviceArray, LaunchSequence, Program
from kernelwright.gen.kernel import round_up
from kernelwright.ops import CustomProblem, Problem
from kernelwright.ops.custom import needs_baseline, sampled_arrays, tolerances
from kernelwright.ops.dtypes import ALL_DTYPES, DTYPES, Array, Rng, dtype_name, is_floating

GUARD_BYTES = 4096
# Bytes of this value form a NaN in every float, so reading outside an input or from unwritten scratch shows too.
POISON = 0xFF

# The inputs and the outputs after a call, on the host or still on a board; None if a guard was overwritten.
Results: TypeAlias = list[DeviceArray] | None


@dataclass(frozen=True)
class Case:
    """A test case: random operands for a problem, and the reference's outputs."""

    inputs: list[Array]
    constants: dict[str, Array]
    expected: list[Array]
    tolerance: float | list[float]  # for all outputs, or for each
    initial: dict[int, Array] = field(default_factory=dict)  # what the inout arrays hold first, by their outputs

    @classmethod
    def draw(cls, problem: Problem, seed: int = 0) -> "Case":
        rng = np.random.default_rng(seed)
        if isinstance(problem, CustomProblem):
            return cls._of_own_kernel(problem, rng)
        inputs, constants = problem.sample_inputs(rng), problem.prepare(**problem.sample_operands(rng))
        return cls(inputs, constants, problem.reference(inputs, constants), problem.tolerance)

    @classmethod
    def _of_own_kernel(cls, problem: CustomProblem, rng: Rng) -> "Case":
        """If a baseline is the reference, `expected` holds zeros until the pool has run that."""
        arrays, constants = sampled_arrays(problem, rng), problem.prepare(**problem.sample_operands(rng))
        if needs_baseline(problem):
            expected = [np.zeros(tensor.shape, DTYPES[tensor.dtype].numpy) for tensor in problem.outputs]
        else:
            expected = problem.reference(list(arrays.values()), constants)
        initial = {index: arrays[t.name] for index, t in enumerate(problem.outputs) if t.name in arrays}
        return cls(
            [arrays[tensor.name] for tensor in problem.inputs], constants, expected, tolerances(problem), initial
        )

    def before_call(self, output: int) -> Array:
        """An inout array's data. Any other output gets wrong values, so that an element that is not written fails."""
        expected = self.expected[output]
        if output in self.initial:
            return self.initial[output]
        return np.full_like(expected, np.nan) if is_floating(expected.dtype) else ~expected

    def tolerance_of(self, output: int) -> float:
        return self.tolerance[output] if isinstance(self.tolerance, list) else self.tolerance


def _outlier_factor(expected: Array) -> int:
    """By how many tolerances one value may be off. In bf16, a hundred would be as much as a typical value."""
    return 25 if expected.dtype.name == "bfloat16" else 100


def difference(got: Array, expected: Array, tolerance: float) -> str | None:
    """What is wrong with an output, or None. With no tolerance the bits must match, NaNs' payloads aside."""
    if tolerance == 0:
        bits = f"u{got.itemsize}"
        wrong = got.view(bits) != expected.view(bits)
        if is_floating(got.dtype) and wrong.any():
            wrong &= ~(np.isnan(got) & np.isnan(expected))
    elif not is_floating(got.dtype):  # a tolerance on integers allows a tie to round either way
        wrong = np.abs(got.astype(np.int64) - expected) > 1
    else:
        finite = np.isfinite(expected)
        if not finite.all():
            if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
                return "infinities or NaNs differ"
            got, expected = np.where(finite, got, 0), np.where(finite, expected, 0)
        wide = np.promote_types(expected.dtype, np.float32)
        want = expected.astype(wide, copy=False).ravel()
        error = got.astype(wide, copy=False).ravel() - want
        # The floor keeps a tiny output whose terms happen to cancel from failing on rounding alone.
        norm = max(math.sqrt(np.einsum("i,i", want, want)), 0.25)
        relative = math.sqrt(np.einsum("i,i", error, error)) / norm
        # The norm of a large output would hide a few wrong values.
        scale = max(norm / math.sqrt(want.size), float(want.max()) / 4, float(-want.min()) / 4)
        bound = _outlier_factor(expected) * tolerance * scale
        if relative <= tolerance and max(error.max(), -error.min()) <= bound:
            return None
        wrong = ~(np.abs(error) <= bound).reshape(got.shape)
        if not wrong.any():
            return f"relative error {relative:.2g}, above {tolerance:g}"
    if not wrong.any():
        return None
    first = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
    return f"{wrong.sum()} of {wrong.size} values differ; at {first} {got[first]} should be {expected[first]}"


def _is_surely_right(deviation: Deviation, expected: Array, tolerance: float) -> bool:
    """Whether `difference` would find no fault. Its own bounds are no tighter than these."""
    largest, error, norm = deviation
    if error == 0 or not is_floating(expected.dtype):
        return largest <= 1
    bound = _outlier_factor(expected) * tolerance * norm / math.sqrt(expected.size)
    return error <= tolerance * norm < math.inf and largest <= bound


class Guarded:
    """Device memory between two guards."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.device, self.nbytes = device, nbytes
        self.start = round_up(GUARD_BYTES, device.alignment)
        self.memory = device.to_device(np.full(self.start + nbytes + GUARD_BYTES, POISON, np.uint8))

    def like(self, array: Array) -> DeviceArray:
        return self.device.view(self.memory, self.start, array.shape, dtype_name(array.dtype, among=ALL_DTYPES))

    def intact(self) -> bool:
        guards = self.memory[: self.start], self.memory[self.start + self.nbytes :]
        return all((self.device.to_host(guard) == POISON).all() for guard in guards)


class Bench:
    """A test bench: one case in guarded device memory, on which any number of programs are checked and timed."""

    def __init__(self, device: Device, case: Case) -> None:
        self.device, self.case = device, case
        tensors = case.inputs + case.expected
        self._guarded = [Guarded(device, tensor.nbytes) for tensor in tensors]
        self.arrays = [guarded.like(tensor) for guarded, tensor in zip(self._guarded, tensors, strict=True)]
        self._kept = list(map(device.keep, tensors))
        self.constants = {name: device.keep(array) for name, array in case.constants.items()}
        for array, kept in zip(self.arrays[: len(case.inputs)], self._kept, strict=False):
            device.to_device(kept, array)
        self._poison = [device.keep(case.before_call(output)) for output in range(len(case.expected))]

    def check(self, program: Program) -> tuple[LaunchSequence, str | None]:
        """Runs the program once. Returns its instance, bound to this bench's arrays, and its fault or None.

        After a fault the bench's own memory may be damaged: make a new one.
        """
        instance, results = self.first_results(program)
        return instance, self.compare(results)

    def first_results(self, program: Program) -> tuple[LaunchSequence, Results]:
        """The part of `check` that uses the device."""
        scratch = Guarded(self.device, program.scratch_bytes)
        instance = program.instance(self.constants, (scratch.memory, scratch.start))
        results = self.results(instance)
        return instance, results if scratch.intact() else None

    def results(self, instance: LaunchSequence) -> Results:
        device, case = self.device, self.case
        outputs = self.arrays[len(case.inputs) :]
        for array, poison in zip(outputs, self._poison, strict=True):
            device.to_device(poison, array)
        instance.bind(self.arrays)
        instance.launch()
        if not all(guarded.intact() for guarded in self._guarded):
            return None
        return [
            array if device.board or isinstance(array, np.ndarray) else device.to_host(array) for array in self.arrays
        ]

    def compare(self, got: Results) -> str | None:
        case = self.case
        if got is None:
            return "wrote outside its buffers"
        if any(self._fault(got, index, given, 0) for index, given in enumerate(case.inputs)):
            return "changed its input"
        for index, expected in enumerate(case.expected, len(case.inputs)):
            if fault := self._fault(got, index, expected, case.tolerance_of(index - len(case.inputs))):
                return fault
        return None

    def _fault(self, got: list[DeviceArray], index: int, expected: Array, tolerance: float) -> str | None:
        """A board compares an array itself, and sends it only in doubt."""
        array, device = got[index], self.device
        if device.board:
            if _is_surely_right(device.deviation(array, self._kept[index], not tolerance), expected, tolerance):
                return None
            array = device.to_host(array)
        return difference(array, expected, tolerance)
