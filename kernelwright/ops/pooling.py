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

    kernel: Any
    stride: Any = None
    padding: Any = 0
    index_mode: str = "plane"

    def _validate(self) -> None:
        super()._validate()
        kernel = fields.pair("kernel", self.kernel, most=MAX_REACH)
        fields.integer("kernel's h × w", math.prod(kernel))
        self._set(
            kernel=kernel,
            stride=kernel if self.stride is None else fields.pair("stride", self.stride, most=MAX_REACH),
            padding=fields.padding(self.padding),
            index_mode=fields.choice("index_mode", self.index_mode, INDEX_MODES),
        )
        if not isinstance(self.padding, str):
            fields.integer("padding", max(self.padding), 0, MAX_REACH)

    @property
    def full(self) -> tuple[int, int, int, int]:
        """(N, C, H, W) of the tensor that the indices address."""
        raise NotImplementedError

    @property
    def extent(self) -> fields.Pair:
        """The window's size once dilated."""
        return self.kernel[0], self.kernel[1]

    @property
    def pads(self) -> fields.Sides:
        """`padding` as (top, left, bottom, right)."""
        return fields.window_padding(self.padding, self.full[2:], self.extent, self.stride)

    @property
    def index_strides(self) -> tuple[int, int, int, int]:
        """What a step along N, C, H and W adds to an index. In "window" mode the steps are the window's own."""
        _, c, h, w = self.full
        if self.index_mode == "window":
            return 0, 0, self.kernel[1], 1
        if self.index_mode == "image":
            return (0, 1, w * c, c) if self.layout == "NHWC" else (0, h * w, w, 1)
        return (c * h * w, h * w, w, 1) if self.index_mode == "tensor" else (0, 0, w, 1)

    @property
    def index_limit(self) -> int:
        """Indices are below this."""
        first_axis = {"tensor": 0, "image": 1, "plane": 2}.get(self.index_mode)
        limit: int = math.prod(self.kernel if first_axis is None else self.full[first_axis:])
        return limit

    def _index(self, y: Array, x: Array) -> Array:
        """The indices of rows y and columns x, which broadcast to the pooled tensor's NCHW shape."""
        n, c = np.arange(self.full[0])[:, None, None, None], np.arange(self.full[1])[:, None, None]
        index = sum(stride * at for stride, at in zip(self.index_strides, (n, c, y, x), strict=True))
        return np.asarray(index).astype(np.uint32)

    def _window_starts(self, counts: Sequence[int]) -> tuple[Array, Array]:
        """The first row of each window, as a column, and its first column, as a row."""
        y, x = (np.arange(counts[axis]) * self.stride[axis] - self.pads[axis] for axis in (0, 1))
        return y[:, None], x


@dataclass(frozen=True, kw_only=True)
class MaxPool(Pooling):
    """The largest value of each window and, with `indices`, where it was. `stride` is by default the kernel."""

    op: ClassVar[str] = "max_pool"

    dilation: Any = 1
    ceil_mode: bool = False
    indices: bool = False

    def _validate(self) -> None:
        super()._validate()
        self._set(
            dilation=fields.pair("dilation", self.dilation),
            ceil_mode=fields.flag("ceil_mode", self.ceil_mode),
            indices=fields.flag("indices", self.indices),
        )
        fields.integer("the dilated kernel", max(self.extent), most=MAX_REACH)
        self._require_output(f"kernel {self.kernel}, dilation {self.dilation} and padding {self.padding}")
        if not all(map(self._windows_reach_input, (0, 1))):
            raise InputError(
                f"max_pool: with kernel {self.kernel}, dilation {self.dilation} and padding {self.padding}, a window "
                f"over input {self.input} holds only padding and so has no maximum; use less padding"
            )

    def _windows_reach_input(self, axis: int) -> bool:
        size, count, pad, stride = self.input[2 + axis], self.output[2 + axis], self.pads[axis], self.stride[axis]
        extent, dilation, side = self.extent[axis], self.dilation[axis], ("height", "width")[axis]
        if not isinstance(self.padding, str):
            if pad >= extent:
                return False
            last_start = (count - 1) * stride - pad
            if self.pads[2 + axis] >= extent and not assume(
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
    def full(self) -> tuple[int, int, int, int]:
        n, c, h, w = self.input
        return n, c, h, w

    @property
    def extent(self) -> fields.Pair:
        return self.dilation[0] * (self.kernel[0] - 1) + 1, self.dilation[1] * (self.kernel[1] - 1) + 1

    def _windows(self, axis: int) -> int:
        size, stride, extent = self.input[2 + axis], self.stride[axis], self.extent[axis]
        if isinstance(self.padding, str):
            return cast(int, (size + stride - 1) // stride)
        before_end, after = size + self.pads[axis], self.pads[2 + axis]
        count: int = (before_end + after - extent + (stride - 1) * self.ceil_mode) // stride + 1
        if not self.ceil_mode or after + stride <= extent:
            return count
        # Rounding up adds no window that would start beyond the input.
        starts_inside = (before_end + stride - 1) // stride
        return cast(int, starts_inside if after <= extent else larger(starts_inside, count - 1))

    @property
    def output(self) -> tuple[int, int, int, int]:
        return self.input[0], self.input[1], self._windows(0), self._windows(1)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return super().outputs + (Tensor("indices", self.output_shape, "u32"),) * self.indices

    def _winners(self, x: Array, axis: int) -> tuple[Array, Array]:
        """Along the rows (axis 0) or the columns (axis 1) alone: each window's largest value, and its tap."""
        x, size, dilation = np.moveaxis(x, 2 + axis, -1), self.input[2 + axis], self.dilation[axis]
        starts = self._window_starts(self.output[2:])[axis].reshape(-1, 1)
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

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        in_rows, columns = self._winners(self.to_nchw(inputs[0]), 1)
        best, rows = self._winners(in_rows, 0)
        if not self.indices:
            return [self.from_nchw(best)]
        top, left = self._window_starts(self.output[2:])
        columns = np.take_along_axis(columns, top + rows * self.dilation[0], 2)
        if self.index_mode != "window":
            rows, columns = top + rows * self.dilation[0], left + columns * self.dilation[1]
        return [self.from_nchw(best), self.from_nchw(self._index(rows, columns))]

    @property
    def periods(self) -> Sequence[Period | None]:
        def period(axis: int) -> Period:
            sliding = Period.sliding(self.stride[axis], *self.pads[axis::2])
            # In a crop narrower than the dilation, a window could hold only padding.
            margin = self.dilation[axis] - 1
            return sliding._replace(before=sliding.before + margin, after=sliding.after + margin + self.ceil_mode)

        return Period(), Period(), period(0), period(1)

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        if not self.indices or self.index_mode == "window":
            return super().windowed_reference(inputs, constants)
        # Other indices count from the tensor's corner, not the crop's. They follow from those within each window.
        in_windows = self.replace(index_mode="window").windowed_reference(inputs, constants)

        def compute(output: int, window: Window) -> Array:
            if output == 0:
                return in_windows(0, window)
            n, c, y, x = np.ix_(*windows.positions(self.from_layout(window)))
            taps = np.divmod(self.to_nchw(in_windows(1, window)), self.kernel[1])
            y, x = (at * self.stride[a] - self.pads[a] + taps[a] * self.dilation[a] for a, at in enumerate((y, x)))
            index = sum(stride * at for stride, at in zip(self.index_strides, (n, c, y, x), strict=True))
            return self.from_nchw(np.asarray(index).astype(np.uint32))

        return compute


@dataclass(frozen=True, kw_only=True)
class MaxUnpool(Pooling):
    """Each value at its index, in a tensor of zeros. `size` is that tensor's (H, W)."""

    op: ClassVar[str] = "max_unpool"

    size: Any = None

    def _validate(self) -> None:
        super()._validate()
        if self.size is not None:
            self._set(size=checked_size(self.size))
        self._require_output(f"kernel {self.kernel}, stride {self.stride} and padding {self.padding}")
        for axis in (0, 1):
            fields.extent("input size × stride", self.input[2 + axis] * self.stride[axis], most=2**31 - 2 * MAX_REACH)

    @property
    def fills(self) -> bool:
        return True

    def _default_size(self, axis: int) -> int:
        span: int = self.input[2 + axis] * self.stride[axis]
        if not isinstance(self.padding, str):
            span += self.kernel[axis] - self.stride[axis] - self.padding[axis] - self.padding[2 + axis]
        return span

    @property
    def output(self) -> tuple[int, int, int, int]:
        h, w = self.size or map(self._default_size, (0, 1))
        return self.input[0], self.input[1], h, w

    @property
    def full(self) -> tuple[int, int, int, int]:
        return self.output

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (*super().inputs, Tensor("indices", self.input_shape, "u32"))

    def destinations(self, indices: Array, window: Window | None = None) -> Array:
        """Each index as an offset in the output array, or -1 if it is out of range. They may be a window of all."""
        index = self.to_nchw(indices).astype(np.int64)
        _, channels, height, width = self.output
        n, c, rows, columns = np.ix_(*windows.positions(self.from_layout(window or windows.whole(indices.shape))))
        valid = (index >= 0) & (index < self.index_limit)
        if self.index_mode == "window":
            top, left = rows * self.stride[0] - self.pads[0], columns * self.stride[1] - self.pads[1]
            y, x = top + index // self.kernel[1], left + index % self.kernel[1]
            valid &= (y >= 0) & (y < height) & (x >= 0) & (x < width)
            index = y * width + x
        elif self.index_mode == "tensor":
            plane, index = np.divmod(index, height * width)
            n, c = np.divmod(plane, channels)
        if self.index_mode == "image":
            offset = n * (channels * height * width) + index
        elif self.layout == "NHWC":
            offset = (n * (height * width) + index) * channels + c
        else:
            offset = (n * channels + c) * (height * width) + index
        return self.from_nchw(np.where(valid, offset, -1))

    def sample_inputs(self, rng: Rng) -> list[Array]:
        """Indices as pooling gives them: each in its own window, and duplicates with one value."""
        starts, places = self._window_starts(self.input[2:]), []
        for start, kernel, size in zip(starts, self.kernel, self.output[2:], strict=True):
            place = np.clip(start + rng.integers(0, kernel, self.input, np.int32), 0, size - 1)
            places.append(np.clip(place - start, 0, kernel - 1) if self.index_mode == "window" else place)
        indices = self.from_nchw(self._index(*places))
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
                f"{self.index_limit - 1} and must fall inside the {self.output[2]} × {self.output[3]} output; "
                "give the pooling's index_mode, and its input's (H, W) as size"
            )
        return indices.astype(DTYPES["u32"].numpy, copy=False)
