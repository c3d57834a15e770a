"""A few seeded kernels that together give every parameter of an algorithm each of its values.

A space depends on the problem and the target, so "every value" means every value that is offered for a pool of random
problems, small and enlarged, on the given targets. A value is reached on the cheapest candidates that offer it.
"""

import math
import random
from collections import Counter
from typing import Any, NamedTuple

import kernelwright as kw
from kernelwright.gen.kernel import Variant
from kernelwright.gen.registry import load
from kernelwright.gen.target import Target
from kernelwright.ops import Problem, problem_from_dict
from tests.support.problems import MAX_BYTES, MAX_FLOPS, draw_applicable

POOL = 48  # small problems for a target, each with an enlarged copy; fewer for further C targets, which are alike
MAX_POOLS = 30  # in the search for a value that few problems offer


class Draw(NamedTuple):
    problem: Problem
    target: Target
    variant: Variant


class Candidate(NamedTuple):
    rank: tuple[int, ...]  # the lowest is preferred
    problem: Problem
    target: Target
    space: Any


def size_class(problem):
    """0 for a small problem, and one more for each factor of four in its work."""
    return max(0, math.ceil(math.log(max(problem.flops / MAX_FLOPS, problem.bytes_moved / MAX_BYTES), 4)))


def kind(problem):
    return problem.op, (problem.inputs + problem.outputs)[0].dtype, getattr(problem, "layout", None)


def enlarged(rng, problem):
    """The problem with a larger image, longer rows or more channels; None if that makes no valid problem."""
    fields = problem.to_dict()
    if "input" not in fields:
        return None
    shape = fields["input"] = list(fields["input"])
    shape[-1] *= rng.choice([1, 2, 4, 8, 16, 128])
    if len(shape) == 4 or "out_channels" in fields:
        channels = rng.choice([1, 1, 2, 4, 16])
        shape[1:3] = shape[1] * channels, shape[2] * rng.choice([1, 2, 4, 8, 16])
        if "out_channels" in fields:
            fields["out_channels"] *= channels if fields["groups"] > 1 else rng.choice([1, 1, 2, 4, 16])
            fields["groups"] *= channels if fields["groups"] > 1 else 1
    try:
        return problem_from_dict(fields)
    except kw.InputError:
        return None


def candidates(rng, path, targets, foreign):
    algorithm = load(path)
    for order, target in enumerate([*targets, *foreign]):
        largest = 0 if target in foreign and target.is_arm else 3  # an emulator would take minutes
        for _ in range(POOL if order == 0 or target.language != "c" else POOL // 3):
            if not (small := draw_applicable(rng, path, target)):
                break
            for problem in filter(None, (small, enlarged(rng, small))):
                if size_class(problem) <= largest and algorithm.applies(problem, target):
                    rank = target in foreign, size_class(problem), problem is not small, order
                    yield Candidate(rank, problem, target, algorithm.space(problem, target))


def _with_value(rng, algorithm, candidate, name, value):
    """A legal variant that has the value, or None. Where random points are not legal, a guess may be."""
    _, problem, target, space = candidate
    guesses = list(algorithm.guesses(problem, target))
    for attempt in range(120):
        params = dict(rng.choice(guesses))
        params |= {key: rng.choice(values) for key, values in space.items() if rng.random() > attempt / 120}
        if variant := algorithm.admit(problem, target, params | {name: value}):
            return variant
    return None


def _with_more(rng, algorithm, candidate, variant, missing):
    """The variant with as many of its parameters changed to missing values as stay legal."""
    _, problem, target, space = candidate
    changes = [(name, value) for name, values in space.items() for value in values if (name, value) in missing]
    for name, value in rng.sample(changes, len(changes)) * 2:
        if (name, variant.params[name]) not in missing:
            variant = algorithm.admit(problem, target, {**variant.params, name: value}) or variant
    return variant


def _for_rare_value(rng, path, target, name, value):
    """A draw from further pools, or None."""
    algorithm = load(path)
    for _ in range(MAX_POOLS):
        offering = [one for one in candidates(rng, path, [target], ()) if value in one.space.get(name, ())]
        for one in sorted(offering, key=lambda one: one.rank):
            if variant := _with_value(rng, algorithm, one, name, value):
                return Draw(one.problem, one.target, variant)
    return None


def covering(path, targets, foreign=(), seed=0, required=()):
    """(draws, the (parameter, value) pairs that are offered but in no legal variant found).

    Among problems of one size class, earlier targets are preferred. `foreign` ones, whose kernels cannot run here,
    serve only for values that the others lack. The `required` pairs are sought beyond the pool if it misses them.
    """
    algorithm = load(path)
    rng = random.Random(f"{algorithm.name} {seed}")
    pool = list(candidates(rng, path, targets, foreign))
    offers = Counter((name, value) for one in pool for name, values in one.space.items() for value in values)
    missing, draws, unreached = set(offers), [], []

    def preference(one):
        wanted = sum(any((name, value) in missing for value in values) for name, values in one.space.items())
        alike = sum(kind(draw.problem) == kind(one.problem) for draw in draws)
        return one.rank, -wanted, alike, any(draw.problem is one.problem for draw in draws)

    # The rarest first: the kernels that they need reach common values on the way.
    for name, value in sorted(offers, key=offers.get):
        if (name, value) not in missing:
            continue
        for one in sorted((one for one in pool if value in one.space.get(name, ())), key=preference):
            if variant := _with_value(rng, algorithm, one, name, value):
                variant = _with_more(rng, algorithm, one, variant, missing)
                draws.append(Draw(one.problem, one.target, variant))
                missing -= set(variant.params.items())
                break
        else:
            unreached.append((name, value))
    for name, value in sorted(required, key=repr):
        is_reached = any(draw.variant.params.get(name) == value for draw in draws)
        if not is_reached and (draw := _for_rare_value(rng, path, targets[0], name, value)):
            draws.append(draw)
    return draws, [pair for pair in unreached if pair in missing]
