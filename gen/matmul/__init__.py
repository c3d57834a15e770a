"""Matrix products of two computed tensors, which are read through their strides."""

from kernelwright.gen.strides import Matrix
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.operands import Operand

# The depth is summed in blocks of this many products, so that a long sum does not drift.
DEPTH_BLOCK = 256


def matrices(problem: MatMul) -> dict[str, Matrix]:
    """The factors and the result, for the product that a template has numbered `batch`."""
    return {operand.name: Matrix.of(operand) for operand in (*problem.operands, problem.result)}


def runs_down(operand: Operand) -> bool:
    """Whether its columns, rather than its rows, are contiguous: it is a transposed view."""
    return bool(operand.strides[-2] == 1 and operand.strides[-1] != 1)
