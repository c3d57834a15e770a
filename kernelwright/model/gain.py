"""Whether a part of a graph is worth taking from another engine.

Time is counted in floating-point operations, the same on every device, so that all cut a model alike.
"""

from kernelwright.model.network import Network
from kernelwright.ops.sizes import typical

PER_BYTE = 8  # for moving one through memory
_SAVED_SHARE = 0.4  # of the other engine's time, on the nodes that we take

TOO_SMALL = "too little work for a part of ours"


def gain(network: Network) -> float:
    """The time that one call saves at the typical sizes, but for the fixed cost of a cut."""
    problems = [problem.at_typical_sizes for problem in network.problems]
    work = sum(problem.flops + PER_BYTE * problem.bytes_moved for problem in problems if problem.flops)
    # What passes between the engines may be in another layout than ours, which costs a copy.
    passed = sum(typical(network.buffers[i].nbytes) for i in network.inputs + network.outputs)
    return _SAVED_SHARE * work - PER_BYTE * passed
