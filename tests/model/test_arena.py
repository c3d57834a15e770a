import itertools
import random
import sys

import pytest

from kernelwright.model.arena import Block, _linear_scan, extent, place, plan_arena
from kernelwright.model.network import Network, Step
from kernelwright.ops import Tensor
from kernelwright.ops.sizes import substituted, symbol


def assert_apart(blocks, offsets):
    for (a, a_at), (b, b_at) in itertools.combinations(zip(blocks, offsets, strict=True), 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert a_at + a.size <= b_at or b_at + b.size <= a_at


@pytest.mark.parametrize("seed", range(30))
def test_blocks_alive_together_never_overlap_and_fit_near_the_peak(seed):
    rng, steps = random.Random(seed), 60
    blocks = [Block(rng.choice([0, 1, 3]) * 64, step, step) for step in range(steps)]
    blocks += [Block(rng.randint(1, 40) * 64, step, step + rng.choice([1, 1, 1, 2, 3, 12])) for step in range(steps)]
    offsets = place(blocks)
    assert_apart(blocks, offsets)
    peak = max(sum(block.size for block in blocks if block.first <= step <= block.last) for step in range(steps))
    assert extent(blocks, offsets) <= 1.2 * peak


@pytest.mark.parametrize("seed", range(5))
def test_the_linear_scan_reuses_freed_memory(seed):
    rng = random.Random(seed)
    blocks = [Block(rng.randint(1, 40) * 64, step, step + rng.randint(0, 60)) for step in range(300)]
    offsets = _linear_scan(blocks)
    assert_apart(blocks, offsets)
    peak = max(sum(block.size for block in blocks if block.first <= step <= block.last) for step in range(300))
    assert extent(blocks, offsets) <= 1.5 * peak


def chain(steps, nested):
    """Each step reads the one before. If `nested`, the second half also reads the first, as a U-Net does."""
    network = Network("NHWC", "f32", inputs=[0], outputs=[steps])
    network.buffers = [Tensor(f"t{i}", (16 * (1 + i % 7),), "f32") for i in range(steps + 1)]
    for i in range(steps):
        skip = (steps - i,) if nested and 2 * i > steps else ()
        network.steps.append(Step(None, {}, (i, *skip, i + 1)))
    return network


def block_sizes(network, arena, scratch):
    return [network.buffers[buffer].nbytes for buffer in arena.buffers] + scratch


def test_a_plan_holds_for_blocks_of_any_sizes():
    arena, rng = plan_arena(chain(40, nested=True), [0, 640] * 20, 64), random.Random(0)
    for _ in range(10):
        blocks = [Block(rng.choice([0, 1, 100, 5000]), *steps) for steps in arena.lifetimes]
        offsets, size = arena.stack.offsets([block.size for block in blocks])
        assert_apart(blocks, offsets)
        assert extent(blocks, offsets) <= size and not any(offset % 64 for offset in offsets)


def test_a_plan_stays_near_the_peak_as_the_tensors_outgrow_the_scratch():
    network, length = chain(40, nested=True), symbol("length", 32)
    network.symbols = {"length": 32}
    network.buffers = [tensor._replace(shape=(length, *tensor.shape)) for tensor in network.buffers]
    scratch = [20_000 * (step % 3) for step in range(40)]
    arena = plan_arena(network, scratch, 64)
    for value in (32, 100, 1000, 100_000):
        sizes = substituted(block_sizes(network, arena, scratch), {"length": value})
        assert arena.stack.offsets(sizes)[1] <= 1.2 * arena.peak(sizes)


def test_nothing_that_is_alive_lies_above_an_empty_scratch():
    network = chain(40, nested=True)
    arena = plan_arena(network, [0] * 40, 64)
    offsets, _ = arena.stack.offsets(block_sizes(network, arena, [0] * 40))
    starts = dict(zip(arena.buffers, offsets, strict=False))
    for position, top in enumerate(offsets[len(starts) :]):
        begun = {buffer for step in network.steps[: position + 1] for buffer in step.buffers}
        alive = begun & {buffer for step in network.steps[position:] for buffer in step.buffers} & starts.keys()
        assert top == max(starts[buffer] + network.buffers[buffer].nbytes for buffer in alive)


@pytest.mark.parametrize("nested", [False, True], ids=["chain", "half alive at once"])
def test_planning_runs_a_bounded_number_of_lines_for_each_step(nested):
    steps, lines = 5000, itertools.count()
    network = chain(steps, nested)

    def count(*_):
        assert next(lines) < 500 * steps
        return count

    tracer = sys.gettrace()
    sys.settrace(count)
    try:
        arena = plan_arena(network, [64] * steps, 64)
    finally:
        sys.settrace(tracer)
    sizes = block_sizes(network, arena, [64] * steps)
    assert arena.stack.offsets(sizes)[1] <= 1.2 * arena.peak(sizes)
