"""Operators that compute each element from its position. A work item takes one position, and a thread's task a run."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.expressions import coordinates
from kernelwright.gen.kernel import Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops import generators
from kernelwright.ops.generators import Generator, NonZero, RandomBits, Range, Sizes
from kernelwright.ops.sizes import Extent, factored, typical

G = TypeVar("G", bound=Generator)


class Generating(Algorithm[G]):
    """The positions are those of the output's last axis. The template is named for the operator."""

    name = "positions"
    open_sizes = True
    cycles = 1  # for one position

    def context(self, problem: G, target: Target) -> Mapping[str, Any]:
        return {}

    def space(self, problem: G, target: Target) -> Space:
        if DIALECTS[target.language].work_groups:
            return {"local": [items for items in (64, 256) if items <= target.max_work_group] or [1]}
        return {"task": (4096, 256, 65536)}

    def guesses(self, problem: G, target: Target) -> Iterable[Params]:
        return [{name: values[0] for name, values in self.space(problem, target).items()}]

    def cost(self, problem: G, target: Target, params: Params) -> float:
        rates = target.rates
        workers = target.cores * (rates.lanes if target.has("gpu") else 1)
        return float(rates.launch + typical(problem.output_shape[-1]) * self.cycles / (workers * rates.clock))

    def blueprint(self, problem: G, target: Target, params: Params) -> Blueprint:
        length, local = problem.output_shape[-1], params.get("local")
        grid = round_up(length, local) if local else ceil_div(length, params["task"])
        arrays = tuple(tensor.name for tensor in problem.inputs + problem.constants + problem.outputs)
        launch = Launch(f"write_{problem.op}", arrays, ("y",), (grid,), (local,) if local else None)
        context = {
            "function": launch.function,
            "length": length,
            "run": params.get("task"),
            **self.context(problem, target),
        }
        return Blueprint(f"layers/generators/{problem.op}.mako", context, (launch,))


class WriteRange(Generating[Range]):
    pass


class WriteSizes(Generating[Sizes]):
    def context(self, problem: Sizes, target: Target) -> Mapping[str, Any]:
        return {"values": [_in_64_bits(value, DIALECTS[target.language].int64) for value in problem.values]}


def _in_64_bits(value: Extent, int64: str) -> str:
    """A kernel's arguments have 32 bits, so it multiplies a size's terms out itself."""
    # C has no literal for the least integer.
    numbers = [(f"({number + 1} - 1)" if number == -(2**63) else number, rest) for number, rest in factored(value)]
    return " + ".join(" * ".join(map(str, [f"({int64}){number}", *factors])) for number, factors in numbers)


class Philox(Generating[RandomBits]):
    cycles = 2 * generators.PHILOX_ROUNDS

    def context(self, problem: RandomBits, target: Target) -> Mapping[str, Any]:
        return {
            "rounds": generators.PHILOX_ROUNDS,
            "multiplier": f"{generators.PHILOX_MULTIPLIER:#x}u",
            "key_step": f"{generators.PHILOX_KEY_STEP:#x}u",
            "dropped_bits": 32 - generators.RANDOM_BITS,
        }


class Bisection(Generating[NonZero]):
    cycles = 100

    def context(self, problem: NonZero, target: Target) -> Mapping[str, Any]:
        return {"elements": math.prod(problem.input), "places": coordinates("first", problem.input)}
