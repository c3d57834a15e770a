"""Keeping a layer's winners alike across its sizes.

Each further winner of an open layer costs a model another build. And a model keeps one copy of the weights, so it can
use only winners that pack them alike. So the finals of one size prefer the winners of the next smaller and the next
larger size, and after them the variants that pack the weights as those do.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeAlias

from kernelwright.gen.kernel import Variant
from kernelwright.ops.sizes import typical
from kernelwright.tuned.layers import elements, layer_key, problem_key
from kernelwright.tuned.lookup import by_size
from kernelwright.tuned.table import own_entries
from kernelwright.tuner.results import noise
from kernelwright.tuner.search_space import SearchSpace
from kernelwright.tuner.timing import Race

# Why a variant is preferred: it wins at a neighbouring size, or it packs the weights as one that does.
Likeness: TypeAlias = Literal["variant", "packing"]

# A variant that packs the weights as a neighbour does may be this much slower than the fastest.
PACKING_MARGIN = 0.1


def neighbours(tables: Path, space: SearchSpace) -> list[Variant]:
    """The stored winners of the layer's next larger and next smaller size, as far as the space has them."""
    problem, data = space.problem, space.problem.to_dict()
    if not problem.has_open_sizes:
        return []
    own = own_entries(tables, space.hardware)
    layer, key, size = layer_key(data), problem_key(data), typical(elements(problem))
    others = (e for k, e in own.items() if k != key and layer_key(e.problem) == layer)
    sized = [(n, variant) for n, e in by_size(problem, others) if (variant := space.admit(e.variant, e.version))]
    larger, smaller = [v for n, v in sized if n >= size], [v for n, v in sized if n < size]
    return list(dict.fromkeys(larger[:1] + smaller[-1:]))


def like_neighbours(
    race: Race[Variant],
    ranking: list[Variant],
    winners: list[Variant],
    packing: Callable[[Variant], str | None],
) -> dict[Variant, Likeness]:
    """The finalists that go ahead of `ranking`, in order, because they are like the neighbouring `winners`."""
    if not (winners := [variant for variant in ranking if variant in winners]):
        return {}
    fastest = race.ranking()[0]
    excess = {variant: race.ratio(variant, fastest) - 1 for variant in ranking}
    level = [winner for winner in winners if winner == ranking[0] or excess[winner] <= noise(race.spread(fastest))]
    if level:
        return dict.fromkeys(level, "variant")
    packings = set(map(packing, winners))
    return {v: "packing" for v in ranking if excess[v] <= PACKING_MARGIN and packing(v) in packings}
