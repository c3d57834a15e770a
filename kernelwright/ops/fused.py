"""Convolutions whose epilogue is any formula. Only the model compiler makes these.

They have their plain twin's `op`, so the same algorithms serve them, and tables find one near the other.
"""

from dataclasses import dataclass
from typing import Any

from kernelwright.errors import InputError
from kernelwright.ops.convolution import Conv, Convolution, ConvTranspose
from kernelwright.ops.formula import Formula, checked_epilogue
from kernelwright.ops.problem import FUSED


@dataclass(frozen=True, kw_only=True)
class Fused(Convolution):
    fused: Any

    def _validate(self) -> None:
        self._set(fused=checked_epilogue(self.fused))
        super()._validate()
        if self.quantized or self.activation is not None:
            raise InputError("a fused convolution takes f32 or f16 data, and no activation beside its formula")

    @property
    def epilogue(self) -> Formula:
        return Formula(self.fused)


@dataclass(frozen=True, kw_only=True)
class FusedConv(Fused, Conv):
    pass


@dataclass(frozen=True, kw_only=True)
class FusedConvTranspose(Fused, ConvTranspose):
    pass


FUSED.update({twin.op: twin for twin in (FusedConv, FusedConvTranspose)})
