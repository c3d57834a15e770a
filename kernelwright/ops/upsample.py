"""Resizing: nearest, bilinear, and zero insertion."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.dtypes import DTYPES, FLOATS, QUANTIZED, Array
from kernelwright.ops.movement import Movement
from kernelwright.ops.windows import LazyArray, Window, WindowedReference, positions, shape_of, span_of, whole

MODES = ("nearest", "bilinear", "zeros")
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
)
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")

_PYTORCH_COORDINATES = {"nearest": "asymmetric", "bilinear": "half_pixel"}


class Sampling(NamedTuple):
    """Along one axis, output i reads the input at (step·i + start) / divisor, clamped to 0 … last.

    Nearest rounds that down: its own rounding is already in `start`.
    """

    step: int
    start: int
    divisor: int
    last: int

    def positions(self, count: int, first: int = 0) -> tuple[Array, Array]:
        """The whole and the fractional part, for `count` outputs from the `first` on."""
        outputs = np.arange(first, first + count, dtype=np.int64)
        numerators = np.clip(outputs * self.step + self.start, 0, self.last * self.divisor)
        whole, remainder = np.divmod(numerators, self.divisor)
        return whole, remainder / self.divisor


def exact_scale(scale: float) -> Fraction:
    """The fraction that was meant: 0.6 is 3/5, in float32 as in float64, though neither holds it."""
    ratio = Fraction(scale) if scale >= 1 else 1 / Fraction(scale)
    simple = ratio.limit_denominator(1000)
    if abs(simple - ratio) > ratio / 2**23:
        simple = ratio.limit_denominator(2**24)  # small enough for kernels' 64-bit products
    return simple if scale >= 1 else 1 / simple


@dataclass(frozen=True, kw_only=True)
class Upsample(Movement):
    """Resizes by `scale` or to `size`. The defaults are those of PyTorch's `interpolate`."""

    op: ClassVar[str] = "upsample"

    scale: Any = None
    size: Any = None
    mode: str = "nearest"
    align_corners: bool = False
    coordinates: str | None = None
    rounding: str | None = None

    def _validate(self) -> None:
        super()._validate()
        self._set(
            mode=fields.choice("mode", self.mode, MODES),
            align_corners=self.align_corners is not None and fields.flag("align_corners", self.align_corners),
        )
        if self.mode == "bilinear" and self.dtype not in FLOATS + QUANTIZED:
            raise InputError(f"bilinear upsample does not support dtype {self.dtype}; use f32, f16, u8 or i8")
        if (self.scale is None) == (self.size is None):
            raise InputError(f"upsample needs either scale or size, and has {'both' if self.size else 'neither'}")
        if self.size is None:
            self._set(scale=self._checked_scale())
        else:
            self._set(size=fields.pair("size", self.size))
        self._require_output(f"scale {self.scale}")
        if self.mode == "zeros":
            self._validate_zeros()
        else:
            self._validate_conventions()

    def _checked_scale(self) -> tuple[float, ...]:
        given = tuple(self.scale) if fields.is_sequence(self.scale) else (self.scale, self.scale)
        if len(given) != 2:
            raise InputError(f"scale must be one number or two (h, w), not {self.scale!r}")
        scales = [fields.number("scale", one) for one in given]
        if not all(0 < scale < 2**31 for scale in scales):
            raise InputError(f"scale must be above 0 and below 2^31, not {self.scale!r}")
        return tuple(int(scale) if scale.is_integer() else scale for scale in scales)

    def _validate_zeros(self) -> None:
        for name in ("align_corners", "coordinates", "rounding"):
            if getattr(self, name):
                raise InputError(f"{name} is not supported with mode 'zeros', which only spreads the samples")
        if self.scale and self.scale != self.spacing:
            raise InputError(f"mode 'zeros' needs a whole scale, not {self.scale}")
        if any((self.input[2 + a] - 1) * self.spacing[a] >= self.output[2 + a] for a in (0, 1)):
            raise InputError(
                f"mode 'zeros' cannot spread {self.input[2:]} samples evenly over size {self.size}; "
                "for a whole scale s, each side must lie between (I - 1)·s + 1 and I·s"
            )

    def _validate_conventions(self) -> None:
        if self.rounding is not None:
            if self.mode != "nearest":
                raise InputError(f"rounding is for mode 'nearest', not {self.mode!r}; leave it out")
            rounding = fields.choice("rounding", self.rounding, ROUNDINGS)
            self._set(rounding=None if rounding == "floor" else rounding)
        if self.coordinates is None:
            return
        coordinates = fields.choice("coordinates", self.coordinates, COORDINATES)
        if self.align_corners and coordinates != "align_corners":
            raise InputError(f"align_corners contradicts coordinates {coordinates!r}; give one of them")
        # Equal problems get one key. ONNX and PyTorch part ways only where input × scale is not whole.
        whole = all(self._ratio(axis) * self.input[2 + axis] == self.output[2 + axis] for axis in (0, 1))
        implied = coordinates == "align_corners" or (whole and coordinates == _PYTORCH_COORDINATES[self.mode])
        self._set(align_corners=coordinates == "align_corners", coordinates=None if implied else coordinates)

    @property
    def output(self) -> tuple[int, int, int, int]:
        h, w = self.size or (math.floor(self.input[2 + axis] * self.scale[axis]) for axis in (0, 1))
        return self.input[0], self.input[1], h, w

    @property
    def fills(self) -> bool:
        return self.mode == "zeros"

    @property
    def spacing(self) -> fields.Pair:
        """How far apart "zeros" puts the samples."""
        return -(-self.output[2] // self.input[2]), -(-self.output[3] // self.input[3])

    @property
    def tolerance(self) -> float:
        if self.mode != "bilinear":
            return 0.0
        return max(1e-6, DTYPES[self.dtype].precision)

    @property
    def flushes_subnormals(self) -> bool:
        return self.mode == "bilinear"

    def _ratio(self, axis: int) -> Fraction:
        return exact_scale(self.scale[axis]) if self.scale else Fraction(self.size[axis], self.input[2 + axis])

    def _line(self, axis: int) -> tuple[Fraction, Fraction]:
        """The input coordinate of output 0, and its growth with each output."""
        size, count, ratio, half = self.input[2 + axis], self.output[2 + axis], self._ratio(axis), Fraction(1, 2)
        coordinates = self.coordinates or _PYTORCH_COORDINATES[self.mode]
        if self.align_corners:
            return Fraction(0), Fraction(size - 1, count - 1) if count > 1 else Fraction(0)
        if self.coordinates is None and self.mode == "bilinear" and count == size:
            return Fraction(0), Fraction(1)  # PyTorch copies an axis whose length stays
        centred = half / ratio - half
        starts = {
            "asymmetric": Fraction(0),
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (size - count / ratio) / 2,
            "pytorch_half_pixel": centred if count > 1 else Fraction(0),
            "tf_half_pixel_for_nn": half / ratio,
        }
        return starts[coordinates], 1 / ratio

    def sampling(self, axis: int) -> Sampling:
        """Where the outputs along axis 0 (rows) or 1 (columns) read, in exact integers."""
        start, step = self._line(axis)
        if self.rounding in ("round_prefer_floor", "round_prefer_ceil"):
            start += Fraction(1 if self.rounding == "round_prefer_ceil" else -1, 2)
        divisor = math.lcm(start.denominator, step.denominator)
        upwards = divisor - 1 if self.rounding in ("ceil", "round_prefer_floor") else 0
        return Sampling(int(step * divisor), int(start * divisor) + upwards, divisor, self.input[2 + axis] - 1)

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        x = self.to_nchw(inputs[0])
        return [self._resized(x, whole(self.input), whole(self.output), constants)]

    def input_windows(self, window: Window) -> list[Window]:
        n, c, *image = self.from_layout(window)
        spans = []
        for axis, outputs in enumerate(positions(tuple(image))):
            if self.mode == "zeros":
                sources = outputs // self.spacing[axis]
            else:
                near, _ = self.sampling(axis).positions(outputs.size, outputs[0])
                sources = np.append(near, near[-1] + (self.mode == "bilinear"))
            spans.append(span_of(np.minimum(sources, self.input[2 + axis] - 1)))
        return [self.in_layout([n, c, *spans])]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        def compute(_: int, window: Window) -> Array:
            (read,) = self.input_windows(window)
            x = self.to_nchw(inputs[0][read])
            return self._resized(x, self.from_layout(read), self.from_layout(window), constants)

        return compute

    def _resized(self, x: Array, read: Window, window: Window, constants: Mapping[str, Array]) -> Array:
        """A window of the output, from `x`, which is the window `read` of the input. All three are in NCHW."""
        if self.mode == "zeros":
            rows, columns = (positions(read)[2 + a] * self.spacing[a] - window[2 + a].start for a in (0, 1))
            y = self._filled(shape_of(window), constants)
            y[:, :, rows[rows >= 0, None], columns[columns >= 0]] = x[:, :, rows >= 0][..., columns >= 0]
            return self.from_nchw(y)
        y = x if self.mode == "nearest" else x.astype(np.float64)
        for axis in (1, 0):
            sources, fraction = self.sampling(axis).positions(shape_of(window)[2 + axis], window[2 + axis].start)
            sources -= read[2 + axis].start
            near = y.take(sources, 2 + axis)
            if self.mode == "bilinear":
                weight = fraction if axis else fraction[:, None]
                with np.errstate(invalid="ignore"):
                    near = near * (1 - weight) + y.take(sources + 1, 2 + axis, mode="clip") * weight
            y = near
        if self.mode == "bilinear" and self.dtype in QUANTIZED:
            y = np.floor(y + 0.5)
        return self.from_nchw(y.astype(x.dtype, copy=False))
