"""What the templates of this package are given, beyond each algorithm's own numbers."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kernelwright.gen.conv.opencl.gemm import Gemm, Pass, Tiling
from kernelwright.gen.conv.opencl.launches import packed_dtype, weight_dtype
from kernelwright.gen.conv.opencl.output import Stores
from kernelwright.gen.expressions import Expr
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import QUANT_FIELDS, Convolution
from kernelwright.ops.dtypes import DTYPES

# Up to this many passes are told apart by comparisons. A table would be a load from memory, and delay the start.
MAX_COMPARED_PASSES = 8


def listed(values: Iterable[object]) -> str:
    """The items of a C initialiser. A long one gets lines of its own."""
    text = ", ".join(map(str, values))
    return text if len(text) <= 70 else f"\n{textwrap.fill(text, 110)}\n"


class Lookup(NamedTuple):
    """A field of `Pass`, as a C expression in the variable `pass` for each axis."""

    name: str
    y: str
    x: str
    table: str  # the items of `<name>_table`, if either expression reads it
    table_type: str

    @classmethod
    def of(cls, gemm: Gemm, name: str) -> "Lookup":
        # The axes share one table, because a device may allow as few as eight variables in constant memory.
        table: list[int] = []
        expressions = []
        for axis in (gemm.y, gemm.x):
            values = [getattr(one, name) for one in axis.passes]
            if len(set(values)) == 1:
                expressions.append(str(values[0]))
            elif len(values) <= MAX_COMPARED_PASSES:
                expressions.append(_by_comparisons(values))
            else:
                expressions.append(f"{name}_table[{len(table) + Expr('pass')}]")
                table += values
        y, x = expressions
        return cls(name, y, x, listed(table), "short" if max(map(abs, table), default=0) < 2**15 else "int")


def _by_comparisons(values: Sequence[int]) -> str:
    return "".join(f"pass == {index} ? {value} : " for index, value in enumerate(values[:-1])) + str(values[-1])


def convolution_context(problem: Convolution, target: Target) -> dict[str, Any]:
    """For every template here."""
    epilogue = "float" if not problem.quantized else "quantized_ptx" if target.has("sm_80") else "quantized"
    return {
        "sum_dtype": DTYPES[problem.dtype].wide,
        "weight_dtype": weight_dtype(problem),
        "packed_dtype": packed_dtype(problem),
        "epilogue_file": f"epilogue/{epilogue}.mako",
        "quant_fields": [field.upper() for field in QUANT_FIELDS],
        # These follow a load, and take the zero point off 8-bit data.
        "minus_input_zero": " - quant[INPUT_ZERO]" if problem.quantized else "",
        "minus_weight_zero": " - quant[WEIGHT_ZERO]" if problem.quantized else "",
        # A CPU driver gains little from unrolling some loops, and takes long to build them.
        "unroll_on_gpu": "#pragma unroll 1" if target.has("cpu") else "#pragma unroll",
        "listed": listed,
    }


def gemm_context(problem: Convolution, target: Target, tiling: Tiling, stores: Stores) -> dict[str, Any]:
    """For the implicit GEMMs."""
    gemm = tiling.gemm
    return convolution_context(problem, target) | {
        "gemm": gemm,
        "tiling": tiling,
        "source": gemm.input,
        "lookups": [Lookup.of(gemm, name) for name in Pass._fields],
        # With many waves of work groups the last matters little, and it is better to keep a tile's passes together.
        "longest_first": not gemm.has_equal_passes and tiling.work_groups < 16 * target.cores,
        "stores": stores,
        "output_file": stores.template,
    }
