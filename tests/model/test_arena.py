import itertools
import random

import pytest

from kernelwright.model.arena import Block, extent, place


@pytest.mark.parametrize("seed", range(30))
def test_blocks_alive_together_never_overlap_and_fit_near_the_peak(seed):
    rng, steps = random.Random(seed), 60
    blocks = [Block(rng.choice([0, 1, 3]) * 64, step, step) for step in range(steps)]
    blocks += [Block(rng.randint(1, 40) * 64, step, step + rng.choice([1, 1, 1, 2, 3, 12])) for step in range(steps)]
    offsets = place(blocks)
    for (a, a_at), (b, b_at) in itertools.combinations(zip(blocks, offsets, strict=True), 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert a_at + a.size <= b_at or b_at + b.size <= a_at
    peak = max(sum(block.size for block in blocks if block.first <= step <= block.last) for step in range(steps))
    assert extent(blocks, offsets) <= 1.2 * peak
