import itertools
import math
import statistics
import subprocess
import sys

import optuna
import pytest

import kernelwright as kw
from kernelwright.tuner import search
from kernelwright.tuner.sampler import Search
from kernelwright.tuner.surrogate import importance


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


# Two algorithms with different parameters; a quarter of the space fails.
SPACE = grid(kind=["tiled"], x=range(1, 17), y=range(1, 17), order="abc", cached=[False, True])
SPACE += grid(kind=["plain"], width=[1, 2, 4, 8, 16], unroll=range(1, 60))


def cost(config):
    if config["kind"] == "plain":
        return 3 + 4 / config["width"]
    if config["x"] * config["y"] > 100:
        return math.inf
    shape = math.log2(config["x"] / 6) ** 2 + math.log2(config["y"] / 11) ** 2
    return (1 + shape) * {"a": 1.5, "b": 1, "c": 2}[config["order"]] * (1 if config["cached"] else 1.3)


def measured(configs, measure, **options):
    seen = []
    best = search(configs, lambda config: seen.append(config) or measure(config), **options)
    return best, seen


def test_the_surrogate_finds_the_peak_of_a_conditional_space_and_avoids_failures():
    runs = [measured(SPACE, cost, trials=50, seed=seed) for seed in range(3)]
    assert statistics.mean(cost(best) for best, _ in runs) < 1.05
    failing = statistics.mean(math.isinf(cost(config)) for config in SPACE)
    assert statistics.mean(math.isinf(cost(config)) for _, seen in runs for config in seen[10:]) < failing / 2


@pytest.mark.parametrize(
    "sampler", ["surrogate", "TPE", "random", optuna.samplers.RandomSampler(0), optuna.samplers.NSGAIISampler()]
)
def test_a_small_space_is_measured_whole_with_no_repeat(sampler):
    configs = [config for config in grid(a=range(5), b="xyz", c=[(1, 2), (2, 1)]) if config["a"] != 2]
    best, seen = measured(configs + configs[:3], lambda config: 1 + configs.index(config), trials=99, sampler=sampler)
    assert best == configs[0]
    assert sorted(map(configs.index, seen)) == list(range(len(configs)))


def test_a_seed_fixes_the_order():
    first, second, other = (measured(SPACE, cost, trials=12, seed=seed)[1] for seed in (1, 1, 2))
    assert first == second != other


@pytest.mark.parametrize("time", [lambda i: 1.0, lambda i: 0, lambda i: 1 if i == 7 else math.nan, lambda i: 10.0**-i])
def test_flat_zero_failing_and_extreme_times_are_searched(time):
    configs = [{"i": i, "note": {"unhashable": i % 2}, "limit": math.inf if i % 3 else None} for i in range(20)]
    best, seen = measured(configs, lambda config: time(config["i"]), trials=20)
    assert len(seen) == 20
    assert time(best["i"]) == min(t for t in map(time, range(20)) if not math.isnan(t))


def test_one_configuration_is_a_space():
    assert search([{}], lambda config: 1.0) == {}


def test_estimates_guide_the_first_choices_and_wrong_ones_are_overruled():
    times = list(map(cost, SPACE))

    def best_after(trials, costs):
        study, seen = Search(SPACE, costs=costs), []
        for _ in range(trials // 4):
            for index in [study.ask() for _ in range(4)]:
                study.tell(index, times[index])
                seen.append(times[index])
        return min(seen)

    assert best_after(8, [min(time, 50) for time in times]) < 1.3
    assert (
        best_after(60, [1 if config["kind"] == "plain" else 1.5 for config in SPACE]) < 1.3
    )  # the best "plain" takes 3.25


def test_bad_arguments_are_named():
    with pytest.raises(kw.InputError, match="not empty"):
        search([], cost)
    with pytest.raises(kw.InputError, match="returned None"):
        search(SPACE, lambda config: None)
    with pytest.raises(kw.Error, match="all 12 configurations"):
        search(SPACE, lambda config: math.inf, trials=12)


def test_importance_ranks_the_parameters_by_their_effect():
    configs = grid(major=[1, 2, 4, 8], minor="ab", idle=range(1, 6))
    shares = importance(configs, [(1.3 if c["minor"] == "a" else 1) / c["major"] for c in configs])
    assert list(shares) == ["major", "minor", "idle"]
    assert shares["idle"] < 0.01
    assert sum(shares.values()) == pytest.approx(1)


def test_workers_start_without_optuna_or_mako():
    code = "import sys, kernelwright.tuner.worker; sys.exit(len({'optuna', 'mako'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
