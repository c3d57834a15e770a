"""The list of algorithms. It drives the runtime, the tuner, the commands and the tests."""

from functools import cache
from importlib import import_module
from typing import Any

from kernelwright.gen.algorithm import Algorithm
from kernelwright.gen.target import Target
from kernelwright.ops import Problem

C, OPENCL, BOTH = ("c",), ("opencl",), ("c", "opencl")
CONVOLUTIONS = ("conv", "conv_transpose")

# (class under kernelwright.gen, operators, languages). Modules load on first use, for a quick start.
ALGORITHMS: list[tuple[str, tuple[str, ...], tuple[str, ...]]] = []


@cache
def load(path: str) -> Algorithm[Any]:
    module, _, name = path.rpartition(".")
    algorithm: Algorithm[Any] = getattr(import_module(f"kernelwright.gen.{module}"), name)()
    return algorithm


def algorithms(problem: Problem, target: Target) -> dict[str, Algorithm[Any]]:
    """The algorithms that can compute the problem on the target, by name."""
    listed = [load(path) for path, ops, languages in ALGORITHMS if problem.op in ops and target.language in languages]
    return {algorithm.name: algorithm for algorithm in listed if algorithm.applies(problem, target)}
