import math
import random

import pytest

from kernelwright.tuner.timing import Race, Usage, measure


class Machine:
    """Samples from a machine whose speed wanders twofold, with jitter and rare long stalls."""

    def __init__(self, seed):
        self.rng, self.samples = random.Random(seed), 0

    def kernel(self, seconds):
        def sample():
            self.samples += 1
            drift = 1.5 + 0.5 * math.cos(self.samples / 40)
            return seconds * drift * self.rng.uniform(1, 1.04) * (3 if self.rng.random() < 0.05 else 1)

        return sample


def race(seed, **times):
    machine = Machine(seed)
    result = Race({name: machine.kernel(seconds) for name, seconds in times.items()})
    result.run(math.inf)
    return result


def test_a_clear_loser_is_sampled_once_and_a_steady_contender_thrice():
    for seconds, count in ((0.05, 1), (2e-3, 2), (1e-3, 3)):
        samples = []
        assert measure(lambda s=seconds, into=samples: into.append(s) or s, best=1e-3) == seconds
        assert len(samples) == count


def test_a_control_kernel_cancels_the_machines_drift():
    machine = Machine(0)
    assert measure(machine.kernel(0.9e-3), 1e-3, (machine.kernel(1e-3), 1e-3)) == pytest.approx(0.9e-3, rel=0.04)


def test_a_race_finds_a_small_lead_under_drift():
    races = [race(seed, a=1.05, b=1.0, c=1.1, default=3) for seed in range(40)]
    assert {r.ranking()[0] for r in races} == {"b"}
    assert sum(r.beats("b", "a") for r in races) >= 38


def test_noise_seldom_passes_for_a_win():
    assert sum(race(seed, new=1, stored=1).beats("new", "stored") for seed in range(100)) <= 5


def test_a_finalist_that_fails_leaves_the_race():
    assert race(0, broken=math.inf, slow=2).ranking() == ["slow"]
    assert race(0, broken=math.inf).ranking() == []


def test_contention_needs_several_threads_that_are_both_preempted_and_short_of_cores():
    start = Usage(0, 0, 0)
    assert Usage(wall=1, cpu=1, preemptions=200).shows_contention(start, threads=2)
    assert not Usage(1, 0.5, 200).shows_contention(start, 1)
    assert not Usage(1, 1.9, 200).shows_contention(start, 2) and not Usage(1, 1, 20).shows_contention(start, 2)
