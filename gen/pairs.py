"""The parameter `pairs` of C's matrix product and attention: whether they use dot products of bf16.

Their scratch is filled with floats either way. With `pairs` it is then packed in place, two steps of a sum into one.
See templates/dialects/c/pairs.mako.
"""

from collections.abc import Iterable

from kernelwright.gen.algorithm import Space
from kernelwright.gen.kernel import Params
from kernelwright.gen.target import Target

PAIRING_CYCLES = 1.5  # for each vector of floats


def pairs_space(target: Target, dtypes: Iterable[str]) -> Space:
    """The parameter, if the target and all these dtypes allow it."""
    return {"pairs": (False, True)} if target.rates.pair_effort and set(dtypes) == {"bf16"} else {}


def step_shares(target: Target, params: Params) -> tuple[float, float]:
    """For estimates: the time of the products, and that of all else in the innermost loop, relative to floats."""
    return (target.rates.pair_effort / 2, 0.5) if params.get("pairs") else (1, 1)
