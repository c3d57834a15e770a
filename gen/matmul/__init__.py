"""Matrix products of two computed tensors."""

from kernelwright.gen.expressions import Expr
from kernelwright.gen.strides import broadcast_index
from kernelwright.ops.matmul import MatMul

# The depth is summed in blocks of this many products, so that a long sum does not drift.
DEPTH_BLOCK = 256


def matrix_starts(problem: MatMul) -> dict[str, Expr]:
    """Where each array has its matrix for the product numbered `batch`."""
    starts = {}
    for name, shape, _ in problem.inputs + problem.outputs:
        number = broadcast_index("batch", (1, *problem.batch), (1, *shape[:-2]))
        starts[name] = (number if any(size != 1 for size in problem.batch) else Expr(0)) * (shape[-2] * shape[-1])
    return starts
