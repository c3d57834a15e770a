"""What the operators without weights share: a zero point for the places that no input reaches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.dtypes import DTYPES, FLOATS, Array, Rng, random_array
from kernelwright.ops.problem import ImageProblem, Tensor
from kernelwright.ops.quant import Quant, checked_quant
from kernelwright.ops.requirements import assume


def checked_size(value: Any, rank: int) -> tuple[Any, ...]:
    """An output's (H, W) or (D, H, W), from one size or one for each axis. They may be open."""
    sides = tuple(value) if fields.is_sequence(value) else (value,) * rank
    if len(sides) != rank:
        raise InputError(f"size must be one whole number or {fields.EACH_AXIS[rank]}, not {value!r}")
    return tuple(fields.extent("size", side) for side in sides)


@dataclass(frozen=True, kw_only=True)
class Movement(ImageProblem):
    """An operator whose output has its input's quantization."""

    @property
    def fills(self) -> bool:
        """Whether some outputs may come from no input."""
        return False

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return (Tensor("zero_point", (1,), self.dtype),) if self.fills and self.dtype not in FLOATS else ()

    def prepare(self, **operands: Any) -> dict[str, Array]:
        zero_point = 0
        if self.dtype not in FLOATS and "input_quant" in operands:
            zero_point = checked_quant("input_quant", operands.pop("input_quant"), self.dtype).zero_point
        own = {tensor.name: np.array([zero_point], DTYPES[self.dtype].numpy) for tensor in self.constants}
        return own | super().prepare(**operands)

    def sample_operands(self, rng: Rng) -> dict[str, Any]:
        if not self.constants:
            return {}
        return {"input_quant": Quant(1.0, int(random_array(rng, (1,), self.dtype)[0]) // 2)}

    def _filled(self, shape: tuple[int, ...], constants: Mapping[str, Array]) -> Array:
        return np.full(shape, constants["zero_point"][0] if self.constants else 0, DTYPES[self.dtype].numpy)

    @property
    def _output_sides(self) -> str:
        return " × ".join(map(str, self.output[2:]))

    def _require_output(self, cause: str) -> None:
        sides = zip(self.side_names, self.output[2:], strict=True)
        if not all(assume(size, ">=", 1, f"the output's {side}") for side, size in sides):
            raise InputError(
                f"{self.op}: the output would be empty ({self._output_sides}) for input {self.input} with {cause}"
            )
