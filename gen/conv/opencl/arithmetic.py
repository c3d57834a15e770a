"""The ways to multiply and add that the parameter `arithmetic` chooses from.

"plain" sums in f32 or in 32-bit integers. "half" sums f16 data in f16, where the problem's precision allows that. The
others sum 8-bit data four channels at a time, each with the dot product of one OpenCL extension.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kernelwright.gen.algorithm import Space
from kernelwright.gen.kernel import Params, Value
from kernelwright.gen.target import ARM_DOT, ARM_DOT_ACCUMULATE, HALF_ARITHMETIC, KHR_DOT, QCOM_DOT, Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import DTYPES

# Up to this many terms, no partial sum of stored bytes passes 32 bits. So an extension may saturate or wrap.
MAX_DOT_DEPTH = 20_000


class DotProduct(NamedTuple):
    """An extension's way to add the products of four inputs and four signed weights to `sum`."""

    extension: str
    by_input: dict[str, str]  # for each dtype of input that it takes, an expression in the words `inputs` and `weights`
    instructions: float = 1  # for estimates
    has_pragma: bool = True

    def input_dtype(self, dtype: str) -> str:
        """What data of `dtype` is multiplied as. Flipping the top bit of a byte turns one into the other."""
        return dtype if dtype in self.by_input else next(iter(self.by_input))


DOT_PRODUCTS = {
    "arm_dot_acc": DotProduct(ARM_DOT_ACCUMULATE, {"i8": "arm_dot_acc(as_char4(inputs), as_char4(weights), sum)"}),
    "arm_dot": DotProduct(ARM_DOT, {"i8": "sum + arm_dot(as_char4(inputs), as_char4(weights))"}, 2),
    "qcom_dot": DotProduct(QCOM_DOT, {"u8": "qcom_dot8_acc(weights, inputs, sum)"}),
    "khr_dot": DotProduct(
        KHR_DOT,
        {"i8": "sum + dot_4x8packed_ss_int(inputs, weights)", "u8": "sum + dot_4x8packed_us_int(inputs, weights)"},
        1.5,  # the compiler may fuse the addition
        has_pragma=False,
    ),
}


def float_arithmetics(problem: Convolution, target: Target) -> list[str]:
    has_half = problem.precision == "half" and target.has(HALF_ARITHMETIC) and target.has("gpu")
    return ["plain", "half"] if has_half else ["plain"]


def arithmetics(problem: Convolution, target: Target) -> list[str]:
    dots = [name for name, dot in DOT_PRODUCTS.items() if problem.quantized and target.has(dot.extension)]
    return float_arithmetics(problem, target) + dots


def offered(target: Target, **parameters: Sequence[Value]) -> Space:
    """The parameters that offer a choice. A mobile GPU has them all, so that its layers can borrow from each other."""
    return {name: values for name, values in parameters.items() if len(values) > 1 or target.is_mobile}


def is_half(params: Params) -> bool:
    return params.get("arithmetic") == "half"


def dot_product(params: Params) -> DotProduct | None:
    return DOT_PRODUCTS.get(params.get("arithmetic", "plain"))


def register_dtype(problem: Convolution, params: Params) -> str:
    """The dtype of the sums until the epilogue."""
    return "f16" if is_half(params) else DTYPES[problem.dtype].wide
