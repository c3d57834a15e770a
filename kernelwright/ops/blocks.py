"""Moving blocks of pixels to and from the batch axis or the channel axis."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.dtypes import Array, Rng
from kernelwright.ops.movement import Movement
from kernelwright.ops.problem import MAX_ELEMENTS, Tensor
from kernelwright.ops.requirements import assume
from kernelwright.ops.sizes import UndecidedError, bounds
from kernelwright.ops.windows import Period

ORDERS = ("DCR", "CRD")


@dataclass(frozen=True, kw_only=True)
class Blocks(Movement):
    """A "space" tensor of whole images, and a "stack" that holds each position of a block apart."""

    to_space: ClassVar[bool]

    block: Any

    def _validate(self) -> None:
        super()._validate()
        self._set(block=fields.pair("block", self.block))

    @property
    def space(self) -> tuple[int, ...]:
        """(N, C, H, W) of the whole images."""
        return tuple(self.output if self.to_space else self.input)

    @property
    def stack(self) -> tuple[int, ...]:
        return tuple(self.input if self.to_space else self.output)

    def _require_multiple(self, what: str, sizes: Sequence[int], divisors: Sequence[int]) -> None:
        if not all(
            assume(size % divisor, "==", 0, f"the remainder of {what} divided by the block's {divisor}")
            for size, divisor in zip(sizes, divisors, strict=True)
        ):
            found, needed = (" × ".join(map(str, values)) for values in (sizes, divisors))
            raise InputError(f"{self.op} with block {self.block}: {what} ({found}) must be a multiple of {needed}")


@dataclass(frozen=True, kw_only=True)
class BatchBlocks(Blocks):
    """With `runtime_block`, `block` fixes the output's shape, and each call gives the block that the kernel uses."""

    runtime_block: bool = False

    def _validate(self) -> None:
        super()._validate()
        self._set(runtime_block=fields.flag("runtime_block", self.runtime_block))

    @property
    def margins(self) -> fields.Sides:
        """What the stack holds beyond the images' top, left, bottom and right."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return super().inputs + (Tensor("block", (2,), "i32"),) * self.runtime_block

    @property
    def least_block(self) -> fields.Pair:
        """A smaller side would leave the stack short of the images."""
        h, w = (-(-(self.margins[a] + self.space[2 + a]) // self.stack[2 + a]) for a in (0, 1))
        return h, w

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        if not self.runtime_block or not isinstance(inputs[1], np.ndarray):
            return
        (h, w), least = inputs[1].tolist(), self.least_block
        if h < least[0] or w < least[1] or h * w != math.prod(self.block):
            raise InputError(
                f"block ({h}, {w}) does not give this plan's output shape {self.output_shape}: "
                f"h × w must be {math.prod(self.block)}, with h at least {least[0]} and w at least {least[1]}"
            )

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        return np.array(self.block, np.int32) if tensor.name == "block" else super().sample_elements(rng, tensor)

    @property
    def periods(self) -> Sequence[Period | None]:
        if self.runtime_block:
            return super().periods
        if self.to_space:
            return None, None, *(Period(1, side) for side in self.block)
        return None, None, *(Period.sliding(self.block[axis], *self.margins[axis::2]) for axis in (0, 1))

    def _block_of(self, inputs: Sequence[Array]) -> Sequence[int]:
        self.check_inputs(inputs)
        block: Sequence[int] = inputs[1].tolist() if self.runtime_block else self.block
        return block

    def _images(self) -> tuple[Any, ...]:
        """The index of the images within the uncropped, interleaved stack."""
        return (..., *(slice(self.margins[a], self.margins[a] + self.space[2 + a]) for a in (0, 1)))


@dataclass(frozen=True, kw_only=True)
class BatchToSpace(BatchBlocks):
    """Interleaves groups of images into larger ones, and crops those."""

    op: ClassVar[str] = "batch_to_space"
    to_space: ClassVar[bool] = True

    crop: Any = 0

    def _validate(self) -> None:
        super()._validate()
        self._set(crop=fields.sides("crop", self.crop))
        self._require_multiple("the batch", self.input[:1], [math.prod(self.block)])
        self._require_output(f"block {self.block} and crop {self.crop}")

    @property
    def margins(self) -> fields.Sides:
        return fields.sides("crop", self.crop)

    @property
    def output(self) -> tuple[int, int, int, int]:
        h, w = (self.input[2 + a] * self.block[a] - self.crop[a] - self.crop[2 + a] for a in (0, 1))
        return self.input[0] // math.prod(self.block), self.input[1], h, w

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        (bh, bw), (_, c, h, w) = self._block_of(inputs), self.input
        phases = self.to_nchw(inputs[0]).reshape(bh, bw, -1, c, h, w)
        return [self.from_nchw(phases.transpose(2, 3, 4, 0, 5, 1).reshape(-1, c, h * bh, w * bw)[self._images()])]


@dataclass(frozen=True, kw_only=True)
class SpaceToBatch(BatchBlocks):
    """Pads the images, and makes an image of each position in a block."""

    op: ClassVar[str] = "space_to_batch"
    to_space: ClassVar[bool] = False

    padding: Any = 0

    def _validate(self) -> None:
        super()._validate()
        self._set(padding=fields.padding(self.padding))
        self._require_multiple("the padded size", [self._padded(0), self._padded(1)], self.block)
        for axis in (0, 1):
            fields.extent("the padded size", self._padded(axis), most=MAX_ELEMENTS)
        if self.constants and not any(bounds(margin)[0] > 0 for margin in self.margins):
            raise UndecidedError(
                f"{self.op}: whether {self.padding} pads this {self.dtype} input, and so needs a zero point, depends "
                "on an open size; give the padding as numbers, or fix that size"
            )

    @property
    def margins(self) -> fields.Sides:
        return fields.window_padding(self.padding, self.input[2:], self.block, self.block)

    @property
    def fills(self) -> bool:
        return any(margin != 0 for margin in self.margins)

    def _padded(self, axis: int) -> int:
        size: int = self.input[2 + axis]
        side: int = self.block[axis]
        if isinstance(self.padding, str):
            return (size + side - 1) // side * side
        padded: int = size + self.margins[axis] + self.margins[2 + axis]
        return padded

    @property
    def output(self) -> tuple[int, int, int, int]:
        h, w = (self._padded(axis) // self.block[axis] for axis in (0, 1))
        return self.input[0] * math.prod(self.block), self.input[1], h, w

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        (bh, bw), (_, c, h, w) = self._block_of(inputs), self.output
        padded = self._filled((self.input[0], c, h * bh, w * bw), constants)
        padded[self._images()] = self.to_nchw(inputs[0])
        return [self.from_nchw(padded.reshape(-1, c, h, bh, w, bw).transpose(3, 5, 0, 1, 2, 4).reshape(self.output))]


@dataclass(frozen=True, kw_only=True)
class DepthBlocks(Blocks):
    """The stack's channel is (row, column, channel) in the order "DCR", and (channel, row, column) in "CRD"."""

    order: str = "DCR"

    def _validate(self) -> None:
        super()._validate()
        self._set(order=fields.choice("order", self.order, ORDERS))

    @property
    def periods(self) -> Sequence[Period | None]:
        return Period(), None, *(Period(1, side) if self.to_space else Period(side, 1) for side in self.block)


@dataclass(frozen=True, kw_only=True)
class DepthToSpace(DepthBlocks):
    """Spreads channels over blocks of pixels. The order "CRD" is PyTorch's pixel shuffle."""

    op: ClassVar[str] = "depth_to_space"
    to_space: ClassVar[bool] = True

    def _validate(self) -> None:
        super()._validate()
        self._require_multiple("the number of channels", self.input[1:2], [math.prod(self.block)])

    @property
    def output(self) -> tuple[int, int, int, int]:
        (n, c, h, w), (bh, bw) = self.input, self.block
        return n, c // (bh * bw), h * bh, w * bw

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        x, (n, _, h, w) = self.to_nchw(inputs[0]), self.input
        if self.order == "DCR":
            blocks = x.reshape(n, *self.block, -1, h, w).transpose(0, 3, 4, 1, 5, 2)
        else:
            blocks = x.reshape(n, -1, *self.block, h, w).transpose(0, 1, 4, 2, 5, 3)
        return [self.from_nchw(blocks.reshape(self.output))]


@dataclass(frozen=True, kw_only=True)
class SpaceToDepth(DepthBlocks):
    """Gathers blocks of pixels into channels. The order "CRD" is PyTorch's pixel unshuffle."""

    op: ClassVar[str] = "space_to_depth"
    to_space: ClassVar[bool] = False

    def _validate(self) -> None:
        super()._validate()
        self._require_multiple("the size", self.input[2:], self.block)

    @property
    def output(self) -> tuple[int, int, int, int]:
        (n, c, h, w), (bh, bw) = self.input, self.block
        return n, c * bh * bw, h // bh, w // bw

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        (n, _, h, w), (bh, bw) = self.output, self.block
        blocks = self.to_nchw(inputs[0]).reshape(n, -1, h, bh, w, bw)
        axes = (0, 3, 5, 1, 2, 4) if self.order == "DCR" else (0, 1, 3, 5, 2, 4)
        return [self.from_nchw(blocks.transpose(axes).reshape(self.output))]
