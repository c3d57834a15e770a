"""Chooses tiles that fit a memory limit with the least repeated work. All tiles of a call have one size."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from kernelwright.model.graph import Graph
from kernelwright.model.tiling.overlap import Obstacle, Trace, Values, directions
from kernelwright.ops.requirements import RELATIONS, Requirement
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import Size
from kernelwright.ops.windows import Window, whole, with_span

# The strides give the shortest period. Shape arithmetic, such as padding to a multiple of 64, may need a longer one.
_MAX_PERIOD_FACTOR = 512


def holds_in_tiles_too(requirement: Requirement) -> bool:
    """False for an upper limit, such as that on a tensor's elements. Only the tiles must meet those."""
    return requirement.relation != "<=" or isinstance(requirement.limit, Size)


class Tile(NamedTuple):
    """Windows by the names of the network's inputs and outputs."""

    reads: dict[str, Window]
    keeps: dict[str, Window]  # of the tile's own outputs
    writes: dict[str, Window]  # where those go in the whole outputs


class Split(NamedTuple):
    """The tiles along one direction. Each is `cut` periods shorter than the whole, and starts `step` after the last."""

    trace: Trace
    period: int  # in positions of the direction's first symbol
    cut: int = 0
    step: int = 1

    @property
    def tiles(self) -> int:
        """The last tile ends where the whole does, so it may start less than a step after the one before."""
        return -(-self.cut // self.step) + 1

    @property
    def values(self) -> dict[str, int]:
        """Of the direction's symbols in a tile."""
        trace = self.trace
        return {name: trace.values[name] - int(rate * self.cut * self.period) for name, rate in trace.rates.items()}

    @property
    def length(self) -> int:
        """Of a tile, in positions of the direction's first symbol."""
        return next(iter(self.values.values()))

    @property
    def work(self) -> float:
        """The length of all tiles together, as a multiple of the whole's."""
        return self.tiles * self.length / (self.length + self.cut * self.period)

    def narrow(self, tile: Tile, number: int) -> Tile:
        """The tile with this direction's spans set to those of the tile of that number along it."""
        graph, tracks = self.trace.graph, self.trace.tracks
        reads, keeps, writes = map(dict, tile)
        start, following = (min(i * self.step, self.cut) for i in (number, number + 1))
        for name, port in graph.inputs.items():
            if track := tracks.get(port.tensor):
                rate = int(track.rate * self.period)
                span = slice(start * rate, track.length - (self.cut - start) * rate)
                reads[name] = with_span(reads[name], track.axis, span)
        for name, port in graph.outputs.items():
            if track := tracks.get(port.tensor):
                rate = int(track.rate * self.period)
                first = start * rate + track.before if start else 0
                end = following * rate + track.before if start < self.cut else track.length
                keeps[name] = with_span(keeps[name], track.axis, slice(first - start * rate, end - start * rate))
                writes[name] = with_span(writes[name], track.axis, slice(first, end))
        return Tile(reads, keeps, writes)


class Grid(NamedTuple):
    whole: Values
    splits: Sequence[Split]  # of the directions that are cut

    @property
    def values(self) -> dict[str, int]:
        """Of the symbols in a tile."""
        return dict(self.whole) | {name: value for split in self.splits for name, value in split.values.items()}

    @property
    def work(self) -> float:
        return math.prod(split.work for split in self.splits)

    def tiles(self) -> Iterator[Tile]:
        trace = self.splits[0].trace
        inputs, outputs = (
            {name: whole(trace.shape(port.tensor)) for name, port in ports.items()}
            for ports in (trace.graph.inputs, trace.graph.outputs)
        )
        for numbers in itertools.product(*(range(split.tiles) for split in self.splits)):
            tile = Tile(inputs, outputs, outputs)
            for split, number in zip(self.splits, numbers, strict=True):
                tile = split.narrow(tile, number)
            yield tile


class _Direction:
    """`splits` has ever shorter tiles, and starts with the whole. With an `obstacle` it has only that."""

    def __init__(self, trace: Trace, requirements: Sequence[Requirement]) -> None:
        self._trace, self.obstacle = trace, trace.obstacle
        self.splits = [Split(trace, 1)]
        if self.obstacle:
            return
        self._changes, self._requirements = list(trace.changes.values()), requirements
        self._sizes = SizeProgram(list(trace.values), (), [change.size for change in self._changes])
        self._margins = SizeProgram(list(trace.values), (), [rule.value - rule.limit for rule in requirements])
        self._whole = self._sizes(trace.values)
        if period := self._period():
            self.splits += filter(self._is_valid, self._candidates(period))

    def _first_fault(self, split: Split) -> tuple[int, Obstacle] | None:
        """The first size that does not follow the cut or requirement that fails, with its number."""
        values, positions = {**self._trace.values, **split.values}, split.cut * split.period
        for number, (change, old, new) in enumerate(zip(self._changes, self._whole, self._sizes(values), strict=True)):
            if (old - new) * change.rate.denominator != change.rate.numerator * positions:
                return number, Obstacle(change.subject, "its shape or its offsets do not follow the size of a tile")
        for number, (rule, margin) in enumerate(zip(self._requirements, self._margins(values), strict=True)):
            if not RELATIONS[rule.relation](margin, 0):
                return len(self._changes) + number, Obstacle("a requirement", f"{rule.subject} allows no other size")
        return None

    def _period(self) -> int | None:
        """The shortest at which all sizes repeat. It is tried on a longer input, since a shorter may be too small."""
        rates: list[Fraction] = [track.rate for track in self._trace.tracks.values()]
        shortest, faults = math.lcm(*(rate.denominator for rate in rates)), []
        for period in range(shortest, shortest * (_MAX_PERIOD_FACTOR + 1), shortest):
            if not (fault := self._first_fault(Split(self._trace, period, cut=-1))):
                return period
            faults.append(fault)
        _, self.obstacle = max(faults)
        return None

    def _candidates(self, period: int) -> Iterator[Split]:
        """For a rising count of tiles, the shortest that still cover every output with positions that are right."""
        trace = self._trace
        tracks = [trace.tracks[port.tensor] for port in trace.graph.outputs.values() if port.tensor in trace.tracks]
        # A tile that is `cut` periods shorter than the whole gives at least `room - cut` periods of every output.
        room = min(((t.length - t.before - t.after) // (t.rate * period) for t in tracks), default=0)
        most, count, cut = int(min(room - 1, trace.spare // period)), 2, 0
        while cut < most:
            cut = min(room * (count - 1) // count, most)
            yield Split(trace, period, cut, room - cut)
            count = max(count + 1 + count // 16, -(-room // max(1, room - cut - 1)))

    def _is_valid(self, split: Split) -> bool:
        values = {**self._trace.values, **split.values}
        return not self._first_fault(split) and all(check(values) for check in self._trace.tile_checks)


class Tilings:
    """The ways to tile one size of a graph's inputs. `grids` has ever smaller tiles."""

    def __init__(self, graph: Graph, requirements: Sequence[Requirement], values: Values) -> None:
        rules = list(filter(holds_in_tiles_too, requirements))
        traces = [trace for trace in directions(graph, values) if all(values[name] > 1 for name in trace.rates)]
        found = [_Direction(trace, rules) for trace in traces]
        self.obstacles = list(dict.fromkeys(each.obstacle for each in found if each.obstacle))
        self.grids: list[Grid] = []
        waiting = [each.splits for each in found]
        # The next split is the one whose tiles overlap least, so a batch is split before its images are.
        while further := [splits for splits in waiting if len(splits) > 1]:
            del min(further, key=lambda splits: splits[1].length / (splits[1].step * splits[1].period))[0]
            self.grids.append(Grid(values, [splits[0] for splits in waiting if splits[0].cut]))

    def largest(self, fits: Callable[[Values], bool]) -> Grid | None:
        """The grid of the largest tiles that fit, if any do."""
        first = bisect.bisect_left(self.grids, True, key=lambda grid: fits(grid.values))
        return self.grids[first] if first < len(self.grids) else None
