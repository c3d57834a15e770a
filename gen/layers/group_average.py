"""Global average pooling through OpenCL's local memory.

A work group takes a few channels of one image. Its work items each sum a share of the pixels, and their sums are
added pairwise. That is one launch, which costs a GPU's host more than a small image's sum takes. A large image is
`split` among work groups to fill the device, and a second launch of the same kind adds their sums.
"""

from collections.abc import Iterable
from typing import NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div
from kernelwright.gen.layers.averaging import Images
from kernelwright.gen.target import Target
from kernelwright.ops.averaging import AveragePool
from kernelwright.ops.dtypes import DTYPES

# A longer sum in one float would round too much.
MAX_TERMS = 1024
# Loads that a work item has in flight.
UNROLL = 8


class Reduction(NamedTuple):
    """One launch: it sums each image's `area` pixels into `split` pixels."""

    function: str
    source: str
    result: str
    images: int  # planes, in NCHW
    area: int
    split: int
    pixel: int  # elements in one
    columns: int  # of them, in one work group
    deep: int  # work items of a group that share the pixels

    @property
    def tiles(self) -> int:
        """Work groups across a pixel."""
        return ceil_div(self.pixel, self.columns)

    @property
    def work_groups(self) -> int:
        return self.images * self.split * self.tiles

    @property
    def terms(self) -> int:
        return ceil_div(self.area, self.split * self.deep)


def _reductions(problem: AveragePool, params: Params) -> list[Reduction]:
    images, area, pixel = Images.of(problem)
    across, split = params["across"], params["split"]
    whole = Reduction("average", "x", "y", images, area, 1, pixel, across * params["lanes"], params["items"] // across)
    if split == 1:
        return [whole]
    first = whole._replace(function="sum_parts", result="partial", split=split)
    return [first, whole._replace(source="partial", area=split)]


class GroupAverage(Algorithm[AveragePool]):
    name = "group_sum"

    def applies(self, problem: AveragePool, target: Target) -> bool:
        return problem.is_global and target.has("local_memory") and any(self.variants(problem, target))

    def space(self, problem: AveragePool, target: Target) -> Space:
        return {
            "lanes": [lanes for lanes in (1, 2, 4) if Images.of(problem).pixel % lanes == 0],
            "across": (1, 2, 4, 8, 16, 32),
            "items": (32, 64, 128, 256),
            "split": (1, 4, 16, 64, 256),
        }

    def legal(self, problem: AveragePool, target: Target, params: Params) -> bool:
        first = _reductions(problem, params)[0]
        return (
            params["items"] <= target.max_work_group
            and first.columns < 2 * first.pixel
            and first.split * first.deep < 2 * first.area
            and first.terms <= MAX_TERMS
            and (first.split == 1 or first.work_groups <= 16 * target.cores)
            and first.work_groups * params["items"] < 2**31
        )

    def guesses(self, problem: AveragePool, target: Target) -> Iterable[Params]:
        legal = [variant.params for variant in self.variants(problem, target)]
        return sorted(legal, key=lambda params: self.cost(problem, target, params))[:3]

    def cost(self, problem: AveragePool, target: Target, params: Params) -> float:
        """One compute unit's traffic and all of theirs, in 32-byte sectors; and the waits for loads and barriers."""
        seconds, rates, element = 0.0, target.rates, DTYPES[problem.dtype].itemsize
        for one in _reductions(problem, params):
            fetched = one.area / one.split * min(one.pixel * element, max(32, one.columns * element))
            turns = ceil_div(one.work_groups, target.cores)
            traffic = fetched * (turns + 2 * one.work_groups / target.cores) / 3 / rates.unit_bandwidth
            waits = rates.load_latency * (2 * ceil_div(one.terms, UNROLL) + one.deep.bit_length() / 4)
            seconds += rates.launch + traffic + ceil_div(turns, 8) * waits
        return seconds

    def blueprint(self, problem: AveragePool, target: Target, params: Params) -> Blueprint:
        reductions, items = _reductions(problem, params), params["items"]
        launches = tuple(
            Launch(one.function, (one.source, one.result), (one.result,), (one.work_groups * items,), (items,))
            for one in reductions
        )
        scratch = tuple(Buffer("partial", "f32", r.images * r.split * r.pixel, "scratch") for r in reductions[:-1])
        return Blueprint(
            "layers/group_average.mako", {"reductions": reductions, "unroll": UNROLL}, launches, (), scratch
        )
