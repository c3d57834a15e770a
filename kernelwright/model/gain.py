"""Whether a part of a graph is worth taking from another engine.

Time is counted in floating-point operations, the same on every device, so that all cut a model alike.
"""

from kernelwright.model.network import Network
from kernelwright.ops import Conv, Problem
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.sizes import typical

PER_BYTE = 8  # for moving one through memory
# Of the other engine's time. We spare products in a convolution with several taps, and little in a plain product.
_SAVED_SHARE, _SAVED_SHARE_OF_PRODUCTS = 0.4, 0.2

TOO_SMALL = "too little work for a part of ours"


def gain(network: Network) -> float:
    """The time that one call saves at the typical sizes, but for the fixed cost of a cut."""
    problems = [problem.at_typical_sizes for problem in network.problems]
    saved = sum(_saved_share(p) * (p.flops + PER_BYTE * p.bytes_moved) for p in problems if p.flops)
    # What passes between the engines may be in another layout than ours, which costs a read and a write.
    passed = sum(typical(network.buffers[i].nbytes) for i in network.inputs + network.outputs)
    return saved - 2 * PER_BYTE * passed


def _saved_share(problem: Problem) -> float:
    is_product = isinstance(problem, MatMul) or (isinstance(problem, Conv) and set(problem.kernel) == {1})
    return _SAVED_SHARE_OF_PRODUCTS if is_product else _SAVED_SHARE
