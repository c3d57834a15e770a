"""Max pooling, and the unpooling that reverses it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields, windows
from kernelwright.ops.dtypes import DTYPES, FLOATS, QUANTIZED, Array, Rng, random_array
from kernelwright.ops.movement import Movement, checked_size
from kernelwright.ops.problem import Tensor
from kernelwright.ops.requirements import assume
from kernelwright.ops.sizes import bounds, larger
from kernelwright.ops.temporary import TemporaryArray
from kernelwright.ops.windows import LazyArray, Period, Window, WindowedReference

INDEX_MODES = ("plane", "image", "tensor", "window")

# With it, no position in a padded image passes 32 bits.
MAX_REACH = 2**22


@dataclass(frozen=True, kw_only=True)
class Pooling(Movement):
    """What MaxPool and MaxUnpool share: windows over a full-size tensor, and indices into it."""

    dtypes: ClassVar[tuple[str, ...]] = FLOATS + QUANTIZED
    takes_volumes: ClassVar[bool] = True
    index_modes: ClassVar[tuple[str, ...]] = INDEX_MODES

    kernel: Any
    stride: Any = None
    padding: Any = 0
    index_mode: str = "plane"

    def _validate(self) -> None:
        super()._validate()
        rank = self.spatial_rank
        kernel = fields.per_axis("kernel", self.kernel, rank, most=MAX_REACH)
        fields.integer(f"kernel's {' × '.join('dhw'[-rank:])}", math.prod(kernel))
        self._set(
            kernel=kernel,
            stride=kernel if self.stride is None else fields.per_axis("stride", self.stride, rank, most=MAX_REACH),
            padding=fields.padding(self.padding, rank),
            index_mode=fields.choice("index_mode", self.index_mode, self.index_modes),
        )
        if not isinstance(self.padding, str):
            fields.integer("padding", max(self.padding), 0, MAX_REACH)

    @property
    def full(self) -> tuple[int, ...]:
        """The sizes of the tensor that the indices address, in the order of `input`."""
        raise NotImplementedError

    @property
    def extent(self) -> tuple[int, ...]:
        """The window's size once dilated."""
        return tuple(self.kernel)

    @property
    def pads(self) -> fields.Sides:
        """`padding` as explicit sides."""
        return fields.window_padding(self.padding, self.full[2:], self.extent, self.stride)

    @property
    def pads_before(self) -> fields.Sides:
        return self.pads[: self.spatial_rank]

    @property
    def pads_after(self) -> fields.Sides:
        return self.pads[self.spatial_rank :]

    @property
    def index_strides(self) -> tuple[Any, ...]:
        """What a step along each axis of `full` adds to an index. In "window" mode the steps are the window's own."""
        image, channel, *sides = windows.dense_strides(self.full)
        if self.index_mode == "window":
            return 0, 0, *windows.dense_strides(self.kernel)
        if self.index_mode == "image":
            return (0, 1, *(step * self.full[1] for step in sides)) if self.layout == "NHWC" else (0, channel, *sides)
        if self.index_mode == "column_major":
            return image, channel, *windows.dense_strides(self.full[:1:-1])[::-1]
        return (image, channel, *sides) if self.index_mode == "tensor" else (0, 0, *sides)

    @property
    def index_limit(self) -> int:
        """Indices are below this."""
        first_axis = {"image": 1, "plane": 2}.get(self.index_mode, 0)
        limit: int = math.prod(self.kernel if self.index_mode == "window" else self.full[first_axis:])
        return limit

    def _index(self, places: Sequence[Array]) -> Array:
        """The indices of these places along each axis of `full`."""
        index = sum(stride * at for stride, at in zip(self.index_strides, places, strict=True))
        return np.asarray(index).astype(np.uint32)

    def _window_starts(self, places: Sequence[Array]) -> list[Array]:
        """Where the windows at these places along each spatial axis start."""
        return [at * stride - pad for at, stride, pad in zip(places, self.stride, self.pads_before, strict=True)]


def _places(window: Window) -> tuple[Array, ...]:
    """The positions along each axis, shaped to broadcast together."""
    return np.ix_(*windows.positions(window))


@dataclass(frozen=True, kw_only=True)
class MaxPool(Pooling):
    """The largest value of each window and, with `indices`, where it was. `stride` is by default the kernel."""

    op: ClassVar[str] = "max_pool"
    index_modes: ClassVar[tuple[str, ...]] = (*INDEX_MODES, "column_major")

    dilation: Any = 1
    ceil_mode: bool = False
    indices: bool = False

    def _validate(self) -> None:
        super()._validate()
        self._set(
            dilation=fields.per_axis("dilation", self.dilation, self.spatial_rank),
            ceil_mode=fields.flag("ceil_mode", self.ceil_mode),
            indices=fields.flag("indices", self.indices),
        )
        fields.integer("the dilated kernel", max(self.extent), most=MAX_REACH)
        self._require_output(f"kernel {self.kernel}, dilation {self.dilation} and padding {self.padding}")
        if not all(map(self._windows_reach_input, range(self.spatial_rank))):
            raise InputError(
                f"max_pool: with kernel {self.kernel}, dilation {self.dilation} and padding {self.padding}, a window "
                f"over input {self.input} holds only padding and so has no maximum; use less padding"
            )

    def _windows_reach_input(self, axis: int) -> bool:
        size, count, pad, stride = self.input[2 + axis], self.output[2 + axis], self.pads[axis], self.stride[axis]
        extent, dilation, side = self.extent[axis], self.dilation[axis], self.side_names[axis]
        if not isinstance(self.padding, str):
            if pad >= extent:
                return False
            last_start = (count - 1) * stride - pad
            if self.pads_after[axis] >= extent and not assume(
                size, ">=", last_start + 1, f"for the last window to reach the input, its {side}"
            ):
                return False
        if dilation <= max(1, bounds(size)[0]):
            return True
        # A dilated window that starts in the padding may step over a narrow input.
        for window in range(int(min(dilation, bounds(count)[1], bounds(pad)[1] // stride + 1, extent))):
            start = window * stride - pad
            # It is positive if the window does not exist, does not start in the padding, or has a tap inside.
            reach = larger(window + 1 - count, start + 1, size - start % dilation)
            if not assume(reach, ">=", 1, f"the reach of a dilated window into the input's {side}"):
                return False
        return True

    @property
    def full(self) -> tuple[int, ...]:
        return tuple(self.input)

    @property
    def extent(self) -> tuple[int, ...]:
        return fields.dilated(self.kernel, self.dilation)

    def _windows(self, axis: int) -> int:
        size, stride, extent = self.input[2 + axis], self.stride[axis], self.extent[axis]
        if isinstance(self.padding, str):
            return cast(int, (size + stride - 1) // stride)
        before_end, after = size + self.pads[axis], self.pads_after[axis]
        count: int = (before_end + after - extent + (stride - 1) * self.ceil_mode) // stride + 1
        if not self.ceil_mode or after + stride <= extent:
            return count
        # Rounding up adds no window that would start beyond the input.
        starts_inside = (before_end + stride - 1) // stride
        return cast(int, starts_inside if after <= extent else larger(starts_inside, count - 1))

    @property
    def output(self) -> tuple[int, ...]:
        return *self.input[:2], *map(self._windows, range(self.spatial_rank))

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return super().outputs + (Tensor("indices", self.output_shape, "u32"),) * self.indices

    def _winners(self, x: Array, axis: int) -> tuple[Array, Array]:
        """Along one spatial axis alone: each window's largest value, and its tap."""
        x, size, dilation = np.moveaxis(x, 2 + axis, -1), self.input[2 + axis], self.dilation[axis]
        starts = self._window_starts(_places(windows.whole(self.output[2:])))[axis].reshape(-1, 1)
        best, winners = [], []
        # In parts, so that windows that overlap take little more memory than the input.
        for part in np.array_split(starts, min(len(starts), -(-len(starts) * self.kernel[axis] // (4 * size)))):
            # A tap in the padding repeats the nearest one inside, which changes no winner.
            taps = np.clip(np.arange(self.kernel[axis]), -(part // dilation), (size - 1 - part) // dilation)
            values = x.take(part + taps * dilation, -1)
            place = values.argmax(-1)
            if (nan := values != values).any():  # as in PyTorch, a NaN displaces anything, an earlier NaN too
                place = np.where(nan.any(-1), self.kernel[axis] - 1 - nan[..., ::-1].argmax(-1), place)
            best.append(np.take_along_axis(values, place[..., None], -1)[..., 0])
            winners.append(taps[np.arange(len(part)), place])
        return np.moveaxis(np.concatenate(best, -1), -1, 2 + axis), np.moveaxis(
            np.concatenate(winners, -1), -1, 2 + axis
        )

    def _tap_indices(self, taps: Sequence[Array], window: Window) -> Array:
        """The indices in a window of the output, from each winner's tap along each spatial axis. Both are in NCHW."""
        n, c, *pooled = _places(window)
        if self.index_mode != "window":
            starts = self._window_starts(pooled)
            taps = [start + tap * step for start, tap, step in zip(starts, taps, self.dilation, strict=True)]
        return self.from_nchw(self._index([n, c, *taps]))

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        best, taps = self.to_nchw(inputs[0]), list[Array]()
        starts = self._window_starts(_places(windows.whole(self.output[2:])))
        for axis in reversed(range(self.spatial_rank)):
            best, tap = self._winners(best, axis)
            # The later axes' taps are those of the line that has won along this one.
            lines = starts[axis] + tap * self.dilation[axis]
            taps = [tap, *(np.take_along_axis(later, lines, 2 + axis) for later in taps)] if self.indices else []
        return [self.from_nchw(best), *([self._tap_indices(taps, windows.whole(self.output))] if taps else [])]

    @property
    def periods(self) -> Sequence[Period | None]:
        def period(axis: int) -> Period:
            sliding = Period.sliding(self.stride[axis], self.pads[axis], self.pads_after[axis])
            # In a crop narrower than the dilation, a window could hold only padding.
            margin = self.dilation[axis] - 1
            return sliding._replace(before=sliding.before + margin, after=sliding.after + margin + self.ceil_mode)

        return Period(), Period(), *map(period, range(self.spatial_rank))

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        if not self.indices or self.index_mode == "window":
            return super().windowed_reference(inputs, constants)
        # Other indices count from the tensor's corner, not the crop's. They follow from those within each window.
        in_windows = self.replace(index_mode="window").windowed_reference(inputs, constants)

        def compute(output: int, window: Window) -> Array:
            if output == 0:
                return in_windows(0, window)
            taps = np.unravel_index(self.to_nchw(in_windows(1, window)), self.kernel)
            return self._tap_indices(taps, self.from_layout(window))

        return compute


@dataclass(frozen=True, kw_only=True)
class MaxUnpool(Pooling):
    """Each value at its index, in a tensor of zeros. `size` is that tensor's (H, W) or (D, H, W)."""

    op: ClassVar[str] = "max_unpool"

    size: Any = None

    def _validate(self) -> None:
        super()._validate()
        if self.size is not None:
            self._set(size=checked_size(self.size, self.spatial_rank))
        self._require_output(f"kernel {self.kernel}, stride {self.stride} and padding {self.padding}")
        for size, stride in zip(self.input[2:], self.stride, strict=True):
            fields.extent("input size × stride", size * stride, most=2**31 - 2 * MAX_REACH)

    @property
    def fills(self) -> bool:
        return True

    def _default_size(self, axis: int) -> int:
        span: int = self.input[2 + axis] * self.stride[axis]
        if not isinstance(self.padding, str):
            span += self.kernel[axis] - self.stride[axis] - sum(self.padding[axis :: self.spatial_rank])
        return span

    @property
    def output(self) -> tuple[int, ...]:
        return *self.input[:2], *(self.size or map(self._default_size, range(self.spatial_rank)))

    @property
    def full(self) -> tuple[int, ...]:
        return self.output

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (*super().inputs, Tensor("indices", self.input_shape, "u32"))

    def destinations(self, indices: Array, window: Window | None = None) -> Array:
        """Each index as an offset in the output array, or -1 if it is out of range. They may be a window of all."""
        index = self.to_nchw(indices).astype(np.int64)
        channels, area = self.output[1], math.prod(self.output[2:])
        n, c, *pooled = _places(self.from_layout(window or windows.whole(indices.shape)))
        valid = (index >= 0) & (index < self.index_limit)
        if self.index_mode == "window":
            taps, index = np.unravel_index(np.where(valid, index, 0), self.kernel), np.zeros_like(index)
            for start, tap, size in zip(self._window_starts(pooled), taps, self.output[2:], strict=True):
                valid &= (start + tap >= 0) & (start + tap < size)
                index = index * size + start + tap
        elif self.index_mode == "tensor":
            plane, index = np.divmod(index, area)
            n, c = np.divmod(plane, channels)
        if self.index_mode == "image":
            offset = n * (channels * area) + index
        elif self.layout == "NHWC":
            offset = (n * area + index) * channels + c
        else:
            offset = (n * channels + c) * area + index
        return self.from_nchw(np.where(valid, offset, -1))

    def sample_inputs(self, rng: Rng) -> list[Array]:
        """Indices as pooling gives them: each in its own window, and duplicates with one value."""
        n, c, *pooled = _places(windows.whole(self.input))
        places = [n, c]
        for start, kernel, size in zip(self._window_starts(pooled), self.kernel, self.output[2:], strict=True):
            place = np.clip(start + rng.integers(0, kernel, self.input, np.int32), 0, size - 1)
            places.append(np.clip(place - start, 0, kernel - 1) if self.index_mode == "window" else place)
        indices = self.from_nchw(self._index(places))
        return [random_array(rng, (math.prod(self.output),), self.dtype)[self.destinations(indices)], indices]

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        y, offsets = self._filled(self.output_shape, constants), self.destinations(inputs[1])
        y.reshape(-1)[offsets[offsets >= 0]] = inputs[0][offsets >= 0]
        return [y]

    def input_windows(self, window: Window) -> list[Window]:
        return [windows.whole(self.input_shape)] * 2  # an index may point anywhere

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        (values, indices), y = inputs, TemporaryArray(self.output_shape, self.dtype)
        if self.constants:
            for piece in windows.pieces(windows.whole([math.prod(self.output)])):
                y.put(windows.positions(piece)[0], self._filled(windows.shape_of(piece), constants))
        for piece in windows.pieces(windows.whole(self.input_shape)):
            offsets = self.destinations(indices[piece], piece)
            y.put(offsets[offsets >= 0], values[piece][offsets >= 0])
        return lambda _, window: LazyArray(self.output_shape, y.take)[window]

    def checked_indices(self, indices: object) -> Array:
        """Indices of any integer type as u32, once all are known to be in range."""
        if not isinstance(indices, np.ndarray) or indices.dtype.kind not in "iu":
            found = indices.dtype if isinstance(indices, np.ndarray) else type(indices).__name__
            raise InputError(f"indices must be a NumPy array of uint32 or int64, not {found}")
        if indices.shape != self.input_shape:
            raise InputError(f"indices have shape {indices.shape}, but x has {self.input_shape}; they must match")
        suspect = self.index_mode == "window" or int(indices.min()) < 0 or int(indices.max()) >= self.index_limit
        if suspect and (outside := self.destinations(indices) < 0).any():
            place = tuple(int(i) for i in np.unravel_index(outside.argmax(), outside.shape))
            raise InputError(
                f"index {indices[place]} at {place} is out of range: {self.index_mode!r} indices run from 0 to "
                f"{self.index_limit - 1} and must fall inside the {self._output_sides} output; "
                f"give the pooling's index_mode, and its input's ({', '.join('DHW'[-self.spatial_rank :])}) as size"
            )
        return indices.astype(DTYPES["u32"].numpy, copy=False)
