"""The end of a segmentation network as one operator: a resize of the classes' scores, and each pixel's best class."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields, windows
from kernelwright.ops.dtypes import FLOATS, Array, Rng
from kernelwright.ops.problem import Tensor, field_values
from kernelwright.ops.reduction import MAX_SEARCHED, SEARCHES
from kernelwright.ops.upsample import Upsample
from kernelwright.ops.windows import LazyArray, Window, WindowedReference

# Kernels read all of a pixel's channels together. In NCHW, more planes than this evict one another from a cache.
MAX_PLANES = 32
# In test data the best score leads by this much, which is more than f32's rounding.
_MARGIN = 4e-6


@dataclass(frozen=True, kw_only=True)
class ResizedArgMax(Upsample):
    """An upsample, and then one of the `SEARCHES` over its channels. The scores between them are not rounded."""

    op: ClassVar[str] = "resized_argmax"
    dtypes: ClassVar[tuple[str, ...]] = FLOATS
    takes_volumes: ClassVar[bool] = False

    operation: str = "argmax"

    def _validate(self) -> None:
        super()._validate()
        self._set(operation=fields.choice("operation", self.operation, list(SEARCHES)))
        if not self.can_follow(self):
            raise InputError(f"{self.op} needs a 2-D image of at most 2^24 channels, and the mode nearest or bilinear")

    @staticmethod
    def can_follow(resize: Upsample) -> bool:
        return resize.mode in ("nearest", "bilinear") and len(resize.input) == 4 and resize.input[1] <= MAX_SEARCHED

    @property
    def output(self) -> tuple[int, ...]:
        n, _, h, w = super().output
        return n, 1, h, w

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (Tensor("y", self.output_shape, "i64"),)

    @property
    def flops(self) -> int:
        scores: int = self.input[1] * math.prod(self.output)
        return 8 * scores

    @property
    def tolerance(self) -> float:
        return 0.0

    @cached_property
    def _resize(self) -> Upsample:
        values: dict[str, Any] = field_values(self) | {"dtype": "f32"}
        del values["operation"]
        return Upsample(**values)

    def _all_channels(self, window: Window) -> Window:
        n, _, rows, columns = self.from_layout(window)
        return self.in_layout([n, slice(0, self.input[1]), rows, columns])

    def _scores(self, x: Any, window: Window) -> Array:
        """Of the pixels in a window of the output, in NCHW."""
        wide = LazyArray(x.shape, lambda offsets: x.take(offsets).astype(np.float32))
        return self.to_nchw(self._resize.windowed_reference([wide], {})(0, self._all_channels(window)))

    def _bands(self) -> list[Window]:
        """The output in bands of rows, whose scores are few enough to hold."""
        n, _, height, width = self.output
        rows = max(1, windows.PIECE // (n * self.input[1] * width))
        bands = [slice(top, min(top + rows, height)) for top in range(0, height, rows)]
        return [self.in_layout([slice(0, n), slice(0, 1), band, slice(0, width)]) for band in bands]

    def sample_inputs(self, rng: Rng) -> list[Array]:
        """Wherever two scores nearly tie, and rounding would decide, the input beside that pixel is drawn again.

        At a large scale every border between classes has a near tie, so each round favours the first class more.
        """
        (x,), lead = super().sample_inputs(rng), 0.0
        while self.mode == "bilinear" and self.input[1] > 1 and (tied := self._near_ties(x)).any():
            again = self.to_nchw(super().sample_inputs(rng)[0])
            again[:, 0] += lead if SEARCHES[self.operation].largest else -lead
            np.copyto(self.to_nchw(x), again, where=tied)
            lead += 0.25
        return [x]

    def _near_ties(self, x: Array) -> Array:
        """For each pixel of the input, whether there is one among the outputs nearest to it. It is in NCHW."""
        tied = np.zeros((self.input[0], 1, *self.input[2:]), bool)
        rows, columns = (np.rint(sum(self.sampling(a).positions(self.output[2 + a]))).astype(int) for a in (0, 1))
        for band in self._bands():
            keys = np.partition(SEARCHES[self.operation].keys(self._scores(x, band)), -2, axis=1)
            image, row, column = np.nonzero(keys[:, -1] - keys[:, -2] < _MARGIN)
            tied[image, 0, rows[row + self.from_layout(band)[2].start], columns[column]] = True
        return tied

    def reference(self, inputs: Sequence[Any], constants: Mapping[str, Array]) -> list[Array]:
        y, compute = np.empty(self.output_shape, np.int64), self.windowed_reference(inputs, constants)
        for band in self._bands():
            y[band] = compute(0, band)
        return [y]

    def input_windows(self, window: Window) -> list[Window]:
        return self._resize.input_windows(self._all_channels(window))

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        return lambda _, window: self.from_nchw(SEARCHES[self.operation].find(self._scores(inputs[0], window), 1))
