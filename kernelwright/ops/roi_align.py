"""Pooling regions of images to a fixed size, from bilinear samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelwright.ops import fields
from kernelwright.ops.arrays import ArrayProblem, extents
from kernelwright.ops.dtypes import Array, Rng, converted, float_tolerance
from kernelwright.ops.problem import Tensor

# Along an axis, a bin gets at most this many samples for each pixel of the image. That bounds a wild region's time.
SAMPLES_PER_PIXEL = 4


@dataclass(frozen=True, kw_only=True)
class RoiAlign(ArrayProblem):
    """`input` is (N, H, W, C), and the output (regions, *size, C). Each region is cut into `size` bins.

    A region is (x1, y1, x2, y2) times `scale`, in the image that `images` gives; if there is no such image, its bins
    are zero. A bin has `samples` samples along each axis, or if that is 0, one for each pixel that it spans. As in
    ONNX, the operation "max" takes the largest of the samples' four weighted taps, not of the samples.
    """

    op: ClassVar[str] = "roi_align"

    regions: Any
    size: Any
    operation: str = "mean"
    scale: float = 1.0
    samples: int = 0
    half_pixel: bool = True

    def _validate(self) -> None:
        super()._validate()
        self._set(
            input=extents("input", self.input, 4),
            regions=fields.extent("the number of regions", self.regions),
            size=fields.pair("size", self.size),
            operation=fields.choice("operation", self.operation, ("mean", "max")),
            scale=fields.number("scale", self.scale),
            samples=fields.integer("samples", self.samples, 0, 2**12),
            half_pixel=fields.flag("half_pixel", self.half_pixel),
        )
        for side in self.input[1:3]:
            fields.extent("each side of the image", side, most=2**24)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.regions, *self.size, self.input[3]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return *super().inputs, Tensor("rois", (self.regions, 4), "f32"), Tensor("images", (self.regions,), "i64")

    @property
    def tolerance(self) -> float:
        return max(1e-4, float_tolerance(self.dtype))  # the samples' positions are rounded too

    @property
    def flushes_subnormals(self) -> bool:
        return True

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        if tensor.name == "images":
            return rng.integers(0, self.input[0], tensor.shape)
        values = super().sample_elements(rng, tensor)
        return (values + 0.8) * (min(64, *self.input[1:3]) / 1.6 / self.scale) if tensor.name == "rois" else values

    def _taps(self, ends: Array, bins: int, side: int) -> tuple[Array, Array]:
        """Along one axis of a region: the inputs and the weights, as (bins, two for each sample)."""
        start, end = ends * np.float32(self.scale) - np.float32(0.5 * self.half_pixel)
        length = (end - start if self.half_pixel else np.fmax(end - start, 1)) / np.float32(bins)
        count = self.samples or int(np.fmin(np.fmax(np.ceil(length), 0), SAMPLES_PER_PIXEL * side))
        at = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * length
        inside = (at >= -1) & (at <= side)
        at = np.clip(np.where(inside, at, 0), 0, side - 1)
        low = at.astype(np.int64)
        return np.hstack([low, np.minimum(low + 1, side - 1)]), np.hstack(
            [(1 - (at - low)) * inside, (at - low) * inside]
        )

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        (x, rois, images), y = inputs, np.zeros(self.output_shape)
        for region in np.flatnonzero((images >= 0) & (images < len(x))):
            with np.errstate(all="ignore"):
                rows, row_weights = self._taps(rois[region, 1::2], self.size[0], x.shape[1])
                columns, column_weights = self._taps(rois[region, ::2], self.size[1], x.shape[2])
            if rows.size and columns.size:
                weights = np.multiply.outer(row_weights, column_weights)[..., None]
                taps = x[images[region]][rows[:, :, None, None], columns] * weights
                y[region] = taps.max((1, 3)) if self.operation == "max" else 4 * taps.mean((1, 3))
        return [converted(y, self.dtype)]
