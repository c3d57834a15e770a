"""Any fixed rearrangement of memory, as a few whole-vector loads and two-vector shuffles."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from kernelwright.ops.sizes import Extent, Size, split_constant

# More than this takes long to compile, and no longer beats moving single elements.
MAX_SHUFFLES = 192

# A vector's name, and a lane of it.
Lane: TypeAlias = tuple[str, int]


class Shuffles(NamedTuple):
    loads: dict[str, Extent]  # each vector's name, and the offset that it is loaded from
    results: list[str]  # C expressions


def shuffle(picks: Sequence[Lane]) -> str:
    """The expression for a vector of these lanes. It merges one more source with each shuffle."""
    lanes = len(picks)
    first, *others = dict.fromkeys(name for name, _ in picks)
    if not others and [lane for _, lane in picks] == list(range(lanes)):
        return first
    merged, held = first, [lane if name == first else at for at, (name, lane) in enumerate(picks)]
    for other in others or [first]:
        order = [lanes + lane if name == other != first else held[at] for at, (name, lane) in enumerate(picks)]
        merged, held = f"MIX({merged}, {other}, {', '.join(map(str, order))})", list(range(lanes))
    return merged


def _load_starts(offsets: Sequence[int], lanes: int) -> list[int]:
    """Of the fewest vectors that hold all these sorted offsets, and nothing beyond the last."""
    starts: list[int] = []
    for offset in offsets:
        if not starts or offset >= starts[-1] + lanes:
            starts.append(min(offset, offsets[-1] + 1 - lanes))
    return starts


def plan_shuffles(wanted: Sequence[Sequence[int | Size | None]]) -> Shuffles | None:
    """Vectors of the elements at these offsets, with the vector `zeros` where an offset is None.

    Offsets that lie an open distance apart are in different stretches of memory. No load reaches beyond the least or
    the greatest offset of its stretch. None if that cannot be, or takes too many shuffles.
    """
    lanes = len(wanted[0])
    places = {offset: split_constant(offset) for vector in wanted for offset in vector if offset is not None}
    stretches: dict[Extent, list[int]] = {}
    for base, constant in sorted(places.values(), key=lambda place: place[1]):
        stretches.setdefault(base, []).append(constant)
    if any(offsets[-1] - offsets[0] + 1 < lanes for offsets in stretches.values()):
        return None
    starts = {base: _load_starts(offsets, lanes) for base, offsets in stretches.items()}
    loads = [(base, start) for base in starts for start in starts[base]]
    names = {load: f"in{number}" for number, load in enumerate(loads)}

    def source(at: int, offset: int | Size | None) -> Lane:
        if offset is None:
            return "zeros", at
        base, constant = places[offset]
        start = starts[base][bisect.bisect_left(starts[base], constant - lanes + 1)]
        return names[base, start], constant - start

    picks = [[source(at, offset) for at, offset in enumerate(vector)] for vector in wanted]
    merges = sum(len({name for name, _ in vector}) for vector in picks)
    if merges > min(MAX_SHUFFLES, len(picks) * max(4, lanes // 2)):
        return None
    return Shuffles({name: base + start for (base, start), name in names.items()}, list(map(shuffle, picks)))
