"""One open kernel at many sizes, checked against the reference.

python -m tests.support.open_sizes conv.c.gemm --draws 10 [--sizes 8] [--first 100] [--set dtype=u8]
"""

import random
import sys

import kernelwright as kw
from kernelwright.backends.cache import Cache
from kernelwright.gen.registry import ALGORITHMS, load
from kernelwright.gen.render import render
from kernelwright.ops.problem import ImageProblem
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import symbol
from kernelwright.tuner.check import Bench, Case
from tests.support import layers
from tests.support.draws import command_line, run_draws
from tests.support.problems import MAX_BYTES, MAX_FLOPS, draw_problem, draw_variant, maybe_fused


def opened(rng, problem):
    """The problem with some of its sizes open. Their typical values are its own."""
    if not isinstance(problem, ImageProblem):
        return layers.opened(rng, problem)
    axes = rng.choice(["NHW", "NHW", "HW", "HW", "W", "N"])
    names = "NCHW"
    if problem.spatial_rank == 3:
        names, axes = "NCDHW", rng.choice(["NDHW", "DHW", "D", axes])
    sizes = [symbol(axis.lower(), n) if axis in axes else n for axis, n in zip(names, problem.input, strict=True)]
    changes = {"input": sizes}
    if getattr(problem, "size", None) and "W" in axes:
        changes["size"] = [symbol(f"to_{axis}", n) for axis, n in zip(names[2:].lower(), problem.size, strict=True)]
    return problem.replace(**changes)


def try_opening(rng, problem):
    """`opened`, or None if that leaves nothing open or gives no valid problem."""
    try:
        problem = opened(rng, problem)
        return problem if problem.at_typical_sizes is not problem else None
    except kw.InputError:
        return None


def draw_open_problem(rng, op):
    return next(filter(None, (try_opening(rng, draw_problem(rng, op)) for _ in range(1000))))


def draw_open_pair(rng, path, target, **fixed):
    """(open problem, variant) for the algorithm registered as `path`, or None if it never applies on the target."""
    (ops,), algorithm = [ops for listed, ops, _ in ALGORITHMS if listed == path], load(path)
    for _ in range(1000 if algorithm.open_sizes and algorithm.suits(target) else 0):
        problem = draw_problem(rng, rng.choice(ops), **fixed)
        problem = problem if fixed else maybe_fused(rng, problem)
        if (problem := try_opening(rng, problem)) and algorithm.applies(problem, target):
            return problem, draw_variant(rng, algorithm, problem, target)
    return None


def draw_sizes(rng, problem, count):
    """Values for the symbols at which the problem is valid: the typical ones, the smallest, and odd ones."""
    typical, found = problem.size_symbols, []
    check = SizeProgram(typical, problem.size_requirements, [])
    small = [dict.fromkeys(typical, n) for n in range(1, 40)]
    for attempt in range(-1, 400):
        values = {
            name: rng.choice([1, 2, rng.randint(1, 9), rng.randint(1, 2 * n + 40)]) for name, n in typical.items()
        }
        values = typical if attempt < 0 else small.pop(0) if len(found) == 1 and small else values
        try:
            fixed = problem.at_sizes(values)
        except kw.InputError:
            fixed = None
        try:
            check(values)
        except kw.InputError:
            continue
        assert fixed, f"the requirements of {problem.key} let {values} pass"
        if values not in found and fixed.flops <= 2 * MAX_FLOPS and fixed.bytes_moved <= 2 * MAX_BYTES:
            found.append(values)
        if len(found) == count:
            break
    return found


def open_fault(rng, device, target, problem, variant, count, adapt=None):
    """What is wrong with the kernel at some size, with all that it takes to repeat it; or None."""
    kernel = render(problem, target, variant)
    kernel = adapt(kernel) if adapt else kernel
    for values in draw_sizes(rng, problem, count):
        program = device.build(kernel.at(values), Cache())
        if wrong := Bench(device, Case.draw(problem.at_sizes(values))).check(program)[1]:
            return f"{wrong}\n  {problem.to_dict()} at {values}\n  {variant} on {target.profile}"
    return None


def main():
    parser = command_line(__doc__, draws=10)
    parser.add_argument("--sizes", type=int, default=6, help="for each draw")
    options, rng = parser.parse_args(), random.Random()

    def draw(path, number, where, **fixed):
        rng.seed(f"open {path} {number}")
        for device, target in where[:1] + where if number % 2 == 0 else rng.sample(where, len(where)):
            if pair := draw_open_pair(rng, path, target, **fixed):
                return device, target, *pair
        return None

    return run_draws(options, draw, lambda *drawn: open_fault(rng, *drawn, options.sizes))


if __name__ == "__main__":
    sys.exit(main())
