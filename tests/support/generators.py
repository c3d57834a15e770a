"""Random problems of the operators that compute each element from its position."""

from kernelwright.ops.sizes import symbol


def _length(rng):
    return rng.choice([1, rng.randint(2, 300), rng.randint(4000, 9000)])


def _values(rng):
    return [
        rng.choice([rng.randint(-9, 300), rng.randint(-(2**40), 2**40), -(2**63)]) for _ in range(rng.randint(1, 6))
    ]


DRAWERS = {
    "range": lambda rng: {"length": _length(rng)},
    "random_bits": lambda rng: {"length": _length(rng)},
    "sizes": lambda rng: {"values": _values(rng)},
    "non_zero": lambda rng: {"input": [rng.randint(1, 20) for _ in range(rng.randint(1, 3))], "count": _length(rng)},
}


def opened(rng, problem):
    """The problem with some of its sizes open."""
    if problem.op == "sizes":
        h, w = symbol("h", 20), symbol("w", 30)
        return problem.replace(values=[*problem.values, rng.choice([h, 2**33 * h * w - 5, (w - 9) // 2 * h])])
    if problem.op == "non_zero":
        shape = [symbol(f"axis{axis}", n) if rng.random() < 0.6 else n for axis, n in enumerate(problem.input)]
        return problem.replace(input=shape, count=symbol("count", problem.count))
    return problem.replace(length=symbol("length", problem.length))
