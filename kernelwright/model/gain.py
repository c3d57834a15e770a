"""Whether a part of a graph is worth taking from another engine.

Time is counted in floating-point operations, the same on every device, so that all cut a model alike.
"""

from typing import NamedTuple

from kernelwright.model.network import Network
from kernelwright.ops import Conv, Problem
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.sizes import typical

PER_BYTE = 8  # for moving one through memory
TOO_SMALL = "too little work for a part of ours"


class Rival(NamedTuple):
    saved_share: float  # of its time, on the nodes that we take
    saved_share_of_products: float  # on plain matrix products, where we spare no multiplications
    passes: int  # through memory, to change the layout of a tensor that is handed over


# Eager PyTorch fuses nothing and changes layouts itself, so we gain more on it and a cut costs less.
PYTORCH, ONNX_RUNTIME = Rival(0.4, 0.4, passes=1), Rival(0.4, 0.15, passes=4)


def gain(network: Network, rival: Rival) -> float:
    """The time that one call saves at the typical sizes, but for the fixed cost of a cut."""

    def saved(problem: Problem) -> float:
        is_product = isinstance(problem, MatMul) or (isinstance(problem, Conv) and set(problem.kernel) == {1})
        share = rival.saved_share_of_products if is_product else rival.saved_share
        return share * (problem.flops + PER_BYTE * problem.bytes_moved) if problem.flops else 0

    passed = sum(typical(network.buffers[i].nbytes) for i in network.inputs + network.outputs)
    return sum(saved(problem.at_typical_sizes) for problem in network.problems) - rival.passes * PER_BYTE * passed
