"""A model under a memory limit. An input that does not fit runs in overlapping tiles, with the same result."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from kernelwright.backends.device import Geometry, grown_size
from kernelwright.backends.ports import Ports
from kernelwright.errors import DeviceError, InputError
from kernelwright.model.graph import Graph
from kernelwright.model.network import Network
from kernelwright.model.runner import Model, in_order
from kernelwright.model.tiling.grid import Grid, Tile, Tilings, holds_in_tiles_too
from kernelwright.model.tiling.overlap import Values
from kernelwright.ops import Problem, Tensor
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import substituted
from kernelwright.runtime import KernelLoader
from kernelwright.runtime.sizer import check_shape, open_shape
from kernelwright.runtime.sizing import symbol_sources

# Tiles that do this many times the work of one piece draw a warning.
_WASTEFUL = 4


def _bytes_text(count: float) -> str:
    """Rounded up, and in a form that `memory_limit` takes."""
    unit, name = next(pair for pair in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")) if count >= pair[0])
    return f"{math.ceil(count / unit * 100) / 100:g} {name}"


class TiledModel(Model):
    """`limit` covers the packed weights, the arena and the copies of a tile, but not the caller's own arrays.

    `shapes` are those of the inputs as the caller sees them. Tiles may need more open dimensions than they have.
    `hindrance` says why the network has fewer open dimensions than tiles would need, if it does.
    """

    def __init__(
        self,
        loader: KernelLoader,
        graph: Graph,
        network: Network,
        limit: int,
        shapes: Mapping[str, tuple[int | None, ...]],
        hindrance: str = "",
    ) -> None:
        super().__init__(loader, network)
        self._graph, self._limit, self._shapes, self._hindrance = graph, limit, dict(shapes), hindrance
        self._check = SizeProgram(list(network.symbols), filter(holds_in_tiles_too, network.requirements), ())
        self._grid = lru_cache(16)(self._choose_grid)
        self._held: list[int] = []  # at least the bytes of each allocation that the sequence keeps between calls
        if len(known := self._known_values()) == len(network.symbols):
            self._grid(*known.items())  # what cannot run is refused now

    def _known_values(self) -> dict[str, int]:
        """Of the symbols that are open only for the tiles."""
        shapes = list(self._shapes.values())
        sources = symbol_sources(self._ports.inputs).items()
        return {name: length for name, ((port, axis), *_) in sources if (length := shapes[port][axis])}

    @property
    def inputs(self) -> dict[str, tuple[int | None, ...]]:
        return dict(self._shapes)

    @property
    def outputs(self) -> dict[str, tuple[int | None, ...]]:
        return {tensor.name: open_shape(tensor) for tensor in _at(self._ports.outputs, self._known_values())}

    def __call__(self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        if not (grid := self._grid_for(inputs)):
            return super().__call__(inputs, out=out)
        results, buffers = self._whole_outputs(grid, inputs, out), _empty(_at(self._ports.outputs, grid.values))
        for tile in grid.tiles():
            super().__call__(_crops(inputs, tile), out=buffers)
            for name, buffer in buffers.items():
                results[name][tile.writes[name]] = buffer[tile.keeps[name]]
        return results

    def _first_non_finite(self, inputs: Mapping[str, Array]) -> Problem | None:
        grid, first = self._grid_for(inputs), super()._first_non_finite
        pieces: Iterator[Mapping[str, Array]] = (_crops(inputs, t) for t in grid.tiles()) if grid else iter([inputs])
        return min(filter(None, map(first, pieces)), key=self.problems.index, default=None)

    def _grid_for(self, inputs: Mapping[str, Any]) -> Grid | None:
        """Checks the inputs' shapes, and makes room for the call. None stands for one piece."""
        arrays = in_order("input", inputs, self._input_names)
        for (name, shape), array in zip(self._shapes.items(), arrays, strict=True):
            check_shape(f"input {name!r}", array, shape)
        grid, geometry = self._grid(*self._sizer.values(arrays).items())
        if grid and not all(isinstance(array, np.ndarray | np.generic) for array in arrays):
            raise InputError("inputs that run in tiles must be NumPy arrays; pass those, or raise memory_limit")
        self._make_room(geometry, tiled=grid is not None)
        return grid

    def _kept_bytes(self, geometry: Geometry) -> list[int]:
        """The allocations that the sequence needs at that size, and keeps afterwards."""
        return [geometry.arena_bytes, *(geometry.ports.sizes if self._sequence.stages_ports else ())]

    def _other_bytes(self, geometry: Geometry, tiled: bool) -> int:
        return self._sizer.weights_bytes + tiled * sum(geometry.ports.sizes)

    def _needed_bytes(self, geometry: Geometry, tiled: bool) -> int:
        return sum(self._kept_bytes(geometry)) + self._other_bytes(geometry, tiled)

    def _make_room(self, geometry: Geometry, tiled: bool) -> None:
        """Releases what earlier calls have left if, with the spare that growing it would add, it passes the limit."""
        needed = self._kept_bytes(geometry)
        with self._sequence.lock:
            self._held = [
                grown_size(self._device, held, size) if size > held else held
                for held, size in zip(self._held or needed, needed, strict=True)
            ]
            if sum(self._held) + self._other_bytes(geometry, tiled) > self._limit:
                self._sequence.release()
                self._held = needed

    def _fitting(self, values: Values, tiled: bool) -> Geometry | None:
        try:
            geometry = self._sizer.at(values)
        except (InputError, DeviceError):  # too large for the kernels' offsets, or for the device
            return None
        return geometry if self._needed_bytes(geometry, tiled) <= self._limit else None

    def _choose_grid(self, *items: tuple[str, int]) -> tuple[Grid | None, Geometry]:
        """For these values of the symbols, with the geometry of one tile."""
        values = dict(items)
        self._check(values)
        if geometry := self._fitting(values, tiled=False):
            return None, geometry
        tilings = Tilings(self._graph, self._network.requirements, values)
        if not (grid := tilings.largest(lambda tile: self._fitting(tile, tiled=True) is not None)):
            raise self._refusal(values, tilings)
        if grid.work > _WASTEFUL:
            warnings.warn(
                f"within memory_limit={_bytes_text(self._limit)} the tiles overlap so much that they do "
                f"{grid.work:.0f} times the work of one piece; a higher limit is faster",
                stacklevel=4,
            )
        return grid, self._sizer.at(grid.values)

    def _refusal(self, values: Values, tilings: Tilings) -> InputError:
        causes = [*map(str, tilings.obstacles), *filter(None, [self._hindrance])]
        options, failure = [], ""
        for piece, tiled in ((values, False), *((grid.values, True) for grid in tilings.grids[-1:])):
            try:
                options.append((self._needed_bytes(self._sizer.at(piece), tiled), tiled, piece))
            except (InputError, DeviceError) as error:
                failure = str(error)
        if options:
            needed, tiled, piece = min(options, key=lambda option: option[0])
            failure = (
                f"{'the smallest tile, ' if tiled else 'one piece, '}{self._shapes_text(piece)}, needs "
                f"{_bytes_text(needed)} with the weights; raise the limit to that or more"
            )
        start = f"a call with {self._shapes_text(values)} does not fit memory_limit={_bytes_text(self._limit)}"
        return InputError("\n".join([f"{start}: {failure}", *causes]))

    def _shapes_text(self, values: Values) -> str:
        return " and ".join(str(tensor.shape) for tensor in _at(self._ports.inputs, values))

    def _whole_outputs(self, grid: Grid, inputs: Mapping[str, Any], out: Mapping[str, Any] | None) -> dict[str, Array]:
        ports = Ports(_at(self._ports.inputs, grid.whole), _at(self._ports.outputs, grid.whole))
        if out is None:
            return self._network.as_in_file(_empty(ports.outputs))
        results: dict[str, Array] = {}
        for tensor, array in zip(ports.outputs, in_order("output", out, self._output_names), strict=True):
            ports.check_host_output(tensor, array)
            for name, other in (*inputs.items(), *results.items()):
                if np.may_share_memory(array, other):
                    raise InputError(f"out overlaps {name}; give it memory of its own")
            results[tensor.name] = array
        return results


def _at(tensors: Sequence[Tensor], values: Values) -> list[Tensor]:
    return [tensor._replace(shape=substituted(tensor.shape, values)) for tensor in tensors]


def _empty(tensors: Sequence[Tensor]) -> dict[str, Array]:
    return {tensor.name: np.empty(tensor.shape, DTYPES[tensor.dtype].numpy) for tensor in tensors}


def _crops(inputs: Mapping[str, Any], tile: Tile) -> dict[str, Array]:
    """Views, of which the model makes dense copies."""
    return {name: inputs[name][window] for name, window in tile.reads.items()}
