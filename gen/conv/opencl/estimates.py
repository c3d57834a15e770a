"""What the estimates of this package share, above all how they treat open sizes.

One variant has to serve every size, and the best at the typical size may be poor at others: small tiles fill the GPU
with a small image, and waste it on a large one. So an open problem's estimate is a weighted sum over several *scales*,
which are multiples of its typical number of pixels. A fixed problem has only the scale 1.
"""

from functools import lru_cache

from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

# Each scale's weight: how likely it is, divided by a whole network's relative time at that scale.
_WEIGHTS: dict[float, float] = {0.5: 0.5, 3: 0.2, 20: 0.05}
# A default should need no more scratch than this at the largest scale.
MAX_SCRATCH_BYTES = 2**30


def scales(problem: Convolution) -> dict[float, float]:
    """The scales at which a variant is judged, with their weights."""
    return _WEIGHTS if problem.has_open_sizes else {1: 1}


@lru_cache(maxsize=1024)
def bytes_moved(problem: Convolution, scale: float) -> float:
    typical = problem.at_typical_sizes
    constant = sum(tensor.nbytes for tensor in typical.constants)
    return float(constant + scale * (typical.bytes_moved - constant))


def occupancy_penalty(target: Target, sums: int, half: bool = False) -> float:
    """A factor for the estimate of a work item whose sums take so many registers that few others stay resident."""
    return 1.5 if sums > target.rates.item_sums * (2 if half else 1) else 1


def scratch_penalty(problem: Convolution, typical_bytes: int) -> int:
    """A factor for the estimate, which keeps a variant from being the default if its scratch would grow too large.

    On a large image it would exhaust the memory or its 32-bit offsets, where other variants still run.
    """
    return 10 if problem.has_open_sizes and typical_bytes * max(_WEIGHTS) > MAX_SCRATCH_BYTES else 1
