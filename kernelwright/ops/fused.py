"""Convolutions with a chain of element-wise operators after them. Only the model compiler makes these.

They keep their plain twin's `op`, so the same algorithms serve them, and tables find one near the other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops.convolution import CHANNEL_OVERHANG, Conv, Convolution, ConvTranspose
from kernelwright.ops.dtypes import DTYPES, Array, Rng
from kernelwright.ops.formula import Formula, checked_formula, evaluate, names, sample_centres, sample_operand
from kernelwright.ops.problem import FUSED, Tensor


@dataclass(frozen=True, kw_only=True)
class Fused(Convolution):
    """In the formula `fused`, input0 is the biased sum, other inputs have the output's shape, and constants
    have a value for each channel."""

    fused: Any

    def _validate(self) -> None:
        super()._validate()
        self._set(fused=checked_formula(self.fused))
        if self.quantized or self.activation is not None:
            raise InputError("a fused convolution takes f32 or f16 data, and no activation beside its formula")

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return *super().inputs, *(Tensor(n, self.output_shape, self.dtype) for n in names(self.fused, "input")[1:])

    @property
    def constants(self) -> tuple[Tensor, ...]:
        shape = (self.out_channels + CHANNEL_OVERHANG,)
        return *super().constants, *(Tensor(name, shape, "f32") for name in names(self.fused, "constant"))

    def prepare(self, **operands: Any) -> dict[str, Array]:
        own = {name: self._checked_bias(operands.pop(name)) for name in names(self.fused, "constant")}
        return super().prepare(**operands) | own

    def sample_inputs(self, rng: Rng) -> list[Array]:
        return [sample_operand(rng, self.fused, *tensor) for tensor in self.inputs]

    def sample_operands(self, rng: Rng) -> dict[str, Any]:
        shape = (self.out_channels,)
        own = {name: sample_operand(rng, self.fused, name, shape, "f32") for name in names(self.fused, "constant")}
        operands = super().sample_operands(rng) | own
        if centre := sample_centres(self.fused).get("input0"):
            operands |= {"weights": operands["weights"] * (centre / 16), "bias": (operands["bias"] / 16 + 1) * centre}
        return operands

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        x, *others = map(self.to_nchw, inputs)
        per_channel = {
            name: constants[name][: self.out_channels, None, None] for name in ("bias", *names(self.fused, "constant"))
        }
        sums = self._sums(x.astype(np.float64), constants["weights"].astype(np.float64)) + per_channel.pop("bias")
        operands = dict(zip(names(self.fused, "input"), (sums, *others), strict=True))
        with np.errstate(over="ignore"):
            return [self.from_nchw(evaluate(self.fused, operands | per_channel).astype(DTYPES[self.dtype]))]


@dataclass(frozen=True, kw_only=True)
class FusedConv(Fused, Conv):
    pass


@dataclass(frozen=True, kw_only=True)
class FusedConvTranspose(Fused, ConvTranspose):
    pass


def epilogue_formula(problem: Convolution) -> Formula:
    """What follows any float convolution's biased sum: its formula, its activation as one, or no step at all."""
    if isinstance(problem, Fused):
        return tuple(problem.fused)
    activation = ("clip", 0.0, 6.0) if problem.activation == "relu6" else problem.activation
    if activation is None:
        return ()
    operator, *numbers = (activation,) if isinstance(activation, str) else activation
    return ((operator, "input0", *numbers),)


FUSED.update({twin.op: twin for twin in (FusedConv, FusedConvTranspose)})
