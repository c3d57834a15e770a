"""Follows a cut through a graph: where it lies in each tensor, and how many positions beside it are wrong.

A tile is the input less a whole number of *periods* at either end. A period is so long that every tensor loses a whole
number of positions, so each layer keeps its phase at both ends, and the tile meets the network's requirements as the
whole input does. The tile's tensors are then windows of the whole ones, except for a margin beside each cut.
"""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from kernelwright.model import graph as nodes
from kernelwright.model.graph import INDEX_DTYPE, Graph, Layer, Node
from kernelwright.ops import MaxPool, MaxUnpool, Upsample
from kernelwright.ops.fused import Fused
from kernelwright.ops.generators import Generator, RandomBits
from kernelwright.ops.resample import Resample
from kernelwright.ops.sizes import Extent, Size, substituted, symbols
from kernelwright.ops.upsample import exact_scale
from kernelwright.ops.windows import Period

Values: TypeAlias = Mapping[str, int]  # of the graph's symbols

_ALL_PAIRS = "as in attention, it relates every position to every other"
_UNCUT_OPERAND = "it has an operand of the whole input's size that cannot be cut with it"


class Track(NamedTuple):
    """Where the direction that is cut lies in a tensor. A reshape may have merged it with others into one axis."""

    axis: int
    length: int  # in the whole tensor
    rate: Fraction  # the positions that it loses for each that the direction's first symbol loses
    before: int = 0  # the positions that are wrong after a cut at the front
    after: int = 0
    inner: int = 1  # the elements of a merged axis from one position to the next

    def through(self, period: Period, length: int) -> "Track":
        ratio = Fraction(period.outputs, period.inputs)
        before, after = math.ceil(self.before * ratio) + period.before, math.ceil(self.after * ratio) + period.after
        return Track(self.axis, length, self.rate * ratio, max(0, before), max(0, after))


class Obstacle(NamedTuple):
    subject: str  # such as "node 'pool'"
    reason: str

    def __str__(self) -> str:
        return f"{self.subject} prevents exact tiling: {self.reason}"


class Change(NamedTuple):
    """In a valid tile, `size` is smaller than in the whole by `rate` for each position that is cut off."""

    size: Extent
    rate: Fraction
    subject: str


class _BlockedError(Exception):
    """No tile gives this node's exact result. The text says why."""


class Trace:
    """One direction at one size of the inputs. `rates` has the symbols that shrink when it is cut.

    The tracks are right if there is no `obstacle`, and for tiles that make all `changes` and pass all `tile_checks`.
    """

    def __init__(self, graph: Graph, values: Values, rates: Mapping[str, Fraction]) -> None:
        self.graph, self.values, self.rates = graph, values, rates
        self.tracks: dict[str, Track] = {}
        self.obstacle: Obstacle | None = None  # the first
        self.changes: dict[tuple[Extent, Fraction], Change] = {}  # in the order of the nodes
        self.tile_checks: list[Callable[[Values], bool]] = []
        self.spare = math.inf  # the most positions that can be cut off before some tensor is all margin
        self._producers = graph.producers()
        self._known: dict[Any, Any] = {}
        self._size_rates: dict[Extent, Fraction] = {}  # of the lengths of the axes that have been met
        for name, port in graph.inputs.items():
            for axis, size in enumerate(graph.shapes[port.tensor]):
                if isinstance(size, Size) and (rate := rates.get(min(symbols(size)))):
                    self.tracks[port.tensor] = Track(axis, self._at(size), rate)
            self._note(port.tensor, f"input {name!r}")
            self._check_port(port, f"input {name!r}")
        for node in graph.nodes:
            subject = f"node {' + '.join(map(repr, dict.fromkeys(node.labels or node.outputs)))}"
            try:
                if track := self._follow(node, subject):
                    self.tracks |= dict.fromkeys(node.outputs, track)
            except _BlockedError as error:
                self.obstacle = self.obstacle or Obstacle(subject, str(error))
            self._note(node.outputs[0], subject)
        for name, port in graph.outputs.items():
            self._check_port(port, f"output {name!r}")

    def _at(self, sizes: Any) -> Any:
        """A size, or a tuple of them, for the whole input."""
        if sizes not in self._known:
            self._known[sizes] = substituted(sizes, self.values)
        return self._known[sizes]

    def shape(self, tensor: str) -> tuple[int, ...]:
        shape: tuple[int, ...] = self._at(tuple(self.graph.shapes[tensor]))
        return shape

    def _is_merged(self, tensor: str) -> bool:
        track = self.tracks[tensor]
        return track.length != self.shape(tensor)[track.axis]

    def _note(self, tensor: str, subject: str) -> None:
        """Records how the tensor's shape must change with a cut."""
        track = self.tracks.get(tensor)
        for axis, size in enumerate(self.graph.shapes[tensor]):
            rate = track.rate * self._at(size) / track.length if track and axis == track.axis else Fraction(0)
            self._expect(subject, size, rate=rate)
            if rate and isinstance(size, Size):
                self._size_rates.setdefault(size, rate)
        if track:
            self._keep_right(track, 1)

    def _expect(self, subject: str, *sizes: Extent, rate: Fraction = Fraction(0)) -> None:
        for size in sizes:
            self.changes.setdefault((size, rate), Change(size, rate, subject))

    def _keep_right(self, track: Track, count: int) -> None:
        """So many positions must be right at each end of the tensor, even if the other end is a cut."""
        self.spare = min(self.spare, (track.length - max(track.before, track.after) - count) // track.rate)

    def _check_port(self, port: nodes.Port, subject: str) -> None:
        if port.tensor in self.tracks and not self.obstacle:
            if port.dtype == INDEX_DTYPE and port.in_file:
                self.obstacle = Obstacle(subject, "it holds pooling indices, which count from the whole input's corner")
            elif self._is_merged(port.tensor):
                self.obstacle = Obstacle(subject, "it has rows and columns merged into one axis")

    def _follow(self, node: Node, subject: str) -> Track | None:
        """The track of the node's outputs, or None if they are the same for every tile."""
        if isinstance(node, nodes.View):
            return self._view(node, subject)
        if isinstance(node, nodes.Operation) and isinstance(node.problem, Generator):
            if isinstance(node.problem, RandomBits):
                raise _BlockedError("each tile would draw random numbers of its own")
            if node.problem.size_symbols.keys() & self.rates.keys():
                raise _BlockedError("it computes with a size that a tile would change")
        if not any(name in self.tracks for name in node.inputs):
            return None
        match node:
            case Layer():
                return self._layer(node)
            case nodes.Operation(problem=Resample() as problem):
                return self._resample(problem, node.inputs[0], subject)
            case nodes.Reshape():
                return self._reshape(node)
            case nodes.Padding():
                return self._padding(node, subject)
            case nodes.Reduce() | nodes.Normalization():
                return self._positionwise(node, node.axes, "it takes a statistic over the whole of an axis")
            case nodes.Join():
                return self._positionwise(node, [node.axis], "it joins tensors along an axis that tiles would cut")
            case nodes.Chain() | nodes.Cast():
                return self._positionwise(node)
            case nodes.Attention():
                return self._attention(node)
            case nodes.MatMul():
                return self._product(node)
        raise _BlockedError("tiles do not support this operator")

    def _merged(self, tracks: Sequence[Track]) -> Track:
        """Of tensors that are combined position by position."""
        if len({track._replace(before=0, after=0) for track in tracks}) > 1:
            raise _BlockedError("it combines positions that lie far apart in the input")
        return tracks[0]._replace(before=max(t.before for t in tracks), after=max(t.after for t in tracks))

    def _positionwise(self, node: Node, mixed_axes: Sequence[int] = (), reason: str = "") -> Track:
        """Of a node that mixes values along `mixed_axes` only. Its operands broadcast."""
        rank, tracks, fixed = len(self.shape(node.outputs[0])), [], [c.shape for c in getattr(node, "constants", ())]
        for name in node.inputs:
            if track := self.tracks.get(name):
                tracks.append(track._replace(axis=track.axis + rank - len(self.shape(name))))
            else:
                fixed.append(self.shape(name))
        track = self._merged(tracks)
        if track.axis in mixed_axes:
            raise _BlockedError(reason)
        if any(((1,) * rank + shape)[track.axis - rank] > 1 for shape in fixed):
            self.tracks[node.outputs[0]] = track  # it shows which other input must be cut too
            raise _BlockedError(_UNCUT_OPERAND)
        return track

    def _attention(self, node: nodes.Attention) -> Track:
        """Its batch may be cut, or else its queries alone."""
        (q, k, v, *others), rank = node.inputs, len(self.shape(node.outputs[0]))
        in_batch = all(self.tracks[x].axis < rank - 2 for x in node.inputs if x in self.tracks)
        if in_batch or k in self.tracks or v in self.tracks:
            return self._positionwise(node, (rank - 2, rank - 1), _ALL_PAIRS)
        return self._positionwise(replace(node, inputs=[q, *others]), [rank - 1], _ALL_PAIRS)

    def _product(self, node: nodes.MatMul) -> Track:
        (left, right), rank = map(self.tracks.get, node.inputs), len(self.shape(node.outputs[0]))
        tracks = [track for track in (left, right) if track]
        if all(track.axis < rank - 2 for track in tracks):
            return self._positionwise(node)
        if len(tracks) > 1 or tracks[0].axis != (rank - 2 if left else rank - 1):
            raise _BlockedError(_ALL_PAIRS)
        return tracks[0]

    def _reshape(self, node: nodes.Reshape) -> Track:
        """The elements keep their order, so the direction keeps the numbers of elements outside and inside it."""
        track, old, new = self.tracks[node.inputs[0]], self.shape(node.inputs[0]), self.shape(node.outputs[0])
        inside = track.inner * math.prod(old[track.axis + 1 :])
        outside = math.prod(old) // (track.length * inside)
        axis = next((axis for axis in range(len(new)) if math.prod(new[: axis + 1]) > outside), 0)
        stride = math.prod(new[axis + 1 :])
        if new and outside % math.prod(new[:axis]) == 0:
            # One position becomes `ratio` elements of the axis: several if it is merged, a fraction if it is split.
            ratio = Fraction(inside, stride)
            if ratio.denominator == 1 and track.length * ratio < new[axis]:
                return track._replace(axis=axis, inner=int(ratio))
            if (length := track.length * ratio).denominator == 1:
                return track._replace(axis=axis).through(Period(ratio.denominator, ratio.numerator), int(length))
        raise _BlockedError("it reshapes an axis that tiles would cut into other axes")

    def _view(self, node: nodes.View, subject: str) -> Track | None:
        (x,), (y,) = node.inputs, node.outputs
        if not (track := self.tracks.get(x)):
            # What is repeated to the length of another tensor can be cut as that one is.
            for axis, (size, step) in enumerate(zip(self.graph.shapes[y], node.steps, strict=True)):
                if step == 0 and size in self._size_rates:
                    return Track(axis, self._at(size), self._size_rates[size])
            return None
        self._expect(subject, *node.starts, *node.steps)
        steps = self._at(tuple(node.steps))
        axis = next((axis for axis, source in enumerate(node.axes) if source == track.axis and steps[axis] > 0), -1)
        if axis < 0:
            raise _BlockedError("it reverses an axis that tiles would cut, or takes one position of it")
        start, step, length = self._at(node.starts[track.axis]), steps[axis], self.shape(y)[axis]
        dropped = self.shape(x)[track.axis] - 1 - start - (length - 1) * step
        if (start, step, dropped) == (0, 1, 0):
            return track._replace(axis=axis)
        self._require_unmerged(x)
        cropped = track._replace(axis=axis, before=track.before - start, after=track.after - dropped)
        return cropped.through(Period(step, 1), length)

    def _require_unmerged(self, tensor: str) -> None:
        if self._is_merged(tensor):
            raise _BlockedError("it works along an axis into which rows and columns have been merged")

    def _padding(self, node: nodes.Padding, subject: str) -> Track:
        track = self.tracks[node.inputs[0]]
        self._expect(subject, *node.before, *node.after)
        before, after = self._at((node.before[track.axis], node.after[track.axis]))
        if not before + after:
            return track
        self._require_unmerged(node.inputs[0])
        if node.mode == "wrap":
            raise _BlockedError("its padding wraps round to the other side of the input")
        if node.mode == "reflect":
            self._keep_right(track, max(before, after) + 1)
        return track.through(Period(1, 1, before, after), track.length + before + after)

    def _layer(self, layer: Layer) -> Track:
        problem, (x, *others), shape = layer.problem, layer.inputs, self.shape(layer.outputs[0])
        if isinstance(problem, Fused) and problem.computed_weights and others.pop(0) in self.tracks:
            raise _BlockedError("its weights would differ from tile to tile")
        if x not in self.tracks:
            self.tracks[layer.outputs[0]] = next(self.tracks[name] for name in others if name in self.tracks)
            raise _BlockedError(_UNCUT_OPERAND)
        if isinstance(problem, MaxUnpool):
            return self._unpooling(layer)
        track = self.tracks[x]
        if track.axis:  # 1-D data is an image of one row
            axis, length = track.axis + len(problem.input) - len(shape), shape[track.axis]
            self._require_unmerged(x)
            if track.axis > 1 and isinstance(problem, Upsample):
                track = self._resize(problem, axis - 2, track, length)
            elif track.axis > 1 and (period := problem.periods[axis]):
                track = track.through(Period(*self._at(tuple(period))), length)
            else:
                raise _BlockedError("it mixes all positions of an axis that tiles would cut")
        if not all(name in self.tracks for name in others):
            self.tracks[layer.outputs[0]] = track
            raise _BlockedError(_UNCUT_OPERAND)
        return self._merged([track, *(self.tracks[name] for name in others)])

    def _unpooling(self, layer: Layer) -> Track:
        """An index points into its pooling's window, so a value reaches as far as in a transposed convolution."""
        pooling, shape = self._producers.get(layer.inputs[1]), self.shape(layer.outputs[0])
        if not (isinstance(pooling, Layer) and isinstance(pool := pooling.problem, MaxPool)):
            raise _BlockedError("its indices are an input, and may point anywhere")
        if shape != (pooled := self.shape(pooling.inputs[0])):
            raise _BlockedError(f"its output has the shape {shape}, but its indices count in the shape {pooled}")
        track = self._positionwise(Node(inputs=layer.inputs, outputs=layer.inputs[:1]))
        if not track.axis:
            return track
        axis, length = track.axis + pool.spatial_rank - len(shape), shape[track.axis]
        stride, pad = pool.stride[axis], self._at(pool.pads[axis])
        period = Period(1, stride, pool.extent[axis] - stride - pad, length + pad - track.length * stride)
        return track.through(period, length)

    def _resample(self, problem: Resample, x: str, subject: str) -> Track:
        track, numbers = self.tracks[x], (problem.step, problem.start, problem.divisor, problem.reach)
        self._expect(subject, *numbers)
        if track.axis != problem.axis:
            return track
        self._require_unmerged(x)
        if problem.extrapolates or any(isinstance(number, Size) for number in numbers) or not problem.step:
            raise _BlockedError("its samples depend on the size of the whole input")
        (step, start, divisor, reach), length = numbers, self._at(problem.size)

        def source(output: int) -> int:
            return int((2 * (step * output + start) + problem.rounding_bias) // (2 * divisor))

        before = bisect.bisect_left(range(length), track.before + max(0, reach - 1), key=source)
        right = bisect.bisect_left(range(length), track.length - track.after - reach, key=source)
        return Track(track.axis, length, track.rate * Fraction(divisor, step), before, length - right)

    def _resize(self, problem: Upsample, axis: int, track: Track, length: int) -> Track:
        sampling, target, blends = problem.sampling(axis), problem.output[2 + axis], problem.mode == "bilinear"
        if problem.scale:
            ratio = exact_scale(problem.scale[axis])
        else:  # the target is often a skip connection, which has its own rate
            ratio = self._size_rates.get(target, track.rate * length / track.length) / track.rate

        def sources(values: Values) -> Callable[[int], Any]:
            step, start, divisor, _ = substituted(tuple(sampling), values)
            return lambda i: Fraction(step * i + start, divisor) if blends else (step * i + start) // divisor

        source, (outputs, inputs) = sources(self.values), ratio.as_integer_ratio()

        def repeats(values: Values) -> bool:
            """Whether all outputs sample as those of the whole's first period do. A drift shows at one of the ends."""
            count, own = substituted(target, values), sources(values)
            ends = {*range(min(outputs, count)), *range(max(0, count - outputs), count)}
            return all(own(i) == source(i % outputs) + i // outputs * inputs for i in ends)

        if problem.align_corners and length != track.length:
            raise _BlockedError("with align_corners, its samples depend on the size of the whole input")
        if not repeats(self.values):
            raise _BlockedError(
                f"it resizes {track.length} positions to {length}, so its samples fall differently in each tile. "
                f"Pad the input to a size at which that ratio is {ratio}"
            )
        self.tile_checks.append(repeats)
        before = bisect.bisect_left(range(length), track.before, key=source)
        right = bisect.bisect_left(range(length), track.length - track.after - blends, key=source)
        return Track(track.axis, length, track.rate * ratio, before, length - right)


def directions(graph: Graph, values: Values) -> list[Trace]:
    """A trace for each group of symbols that must be cut together, because a node combines their inputs."""
    alone = {name: Trace(graph, values, {name: Fraction(1)}) for name in values}
    traces = []
    while alone:
        first = next(iter(alone))
        rates, trace = {first: Fraction(1)}, alone.pop(first)
        while linked := {name: rate for name, other in alone.items() if (rate := _relative_rate(trace, other))}:
            rates = rates | linked
            alone = {name: other for name, other in alone.items() if name not in linked}
            trace = Trace(graph, values, rates)
        traces.append(trace)
    return traces


def _relative_rate(trace: Trace, other: Trace) -> Fraction | None:
    """The rate in `trace` of the other's symbol, if the two lie alike in some tensor."""
    for tensor, track in trace.tracks.items():
        theirs = other.tracks.get(tensor)
        if theirs and (theirs.axis, theirs.length, theirs.inner) == (track.axis, track.length, track.inner):
            return track.rate / theirs.rate
    return None
