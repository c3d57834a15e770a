"""Tuning a problem with open sizes, on a machine whose times are given."""

import itertools
from collections import defaultdict

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.ops.sizes import symbol
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuner.pool import Timeouts, Worker, WorkerPool
from kernelwright.tuner.timing import Race
from tests.tuner.toy import Toy, entries, history

SMALL, LARGE = 64, 1024
OPEN = Toy(size=symbol("length", SMALL))


@pytest.fixture
def tune(monkeypatch, variants, tables):
    """Tunes at two sizes, given each variant's milliseconds at each, and returns the winners."""

    def tuned(small, large):
        def timer(_, kernel):
            return lambda: (
                {SMALL: small, LARGE: large}[kernel.buffers[0].size.typical][kernel.variant.params["how"]] / 1e3
            )

        variants(*small)
        monkeypatch.setattr(Worker, "timer", timer)
        monkeypatch.setattr(Race, "spread", lambda *_: 0.03)
        results = kw.tune(OPEN, tables=tables, sizes=[{"length": SMALL}, {"length": LARGE}])
        assert [result.problem.size_symbols for result in results] == [{"length": SMALL}, {"length": LARGE}]
        assert sorted(result.time for result in results) == sorted(entry.time for entry in entries(tables))
        return [result.variant.params["how"] for result in results]

    return tuned


def ranges(tables):
    found = Lookup.open(open_device().hardware, tables).ranges(Toy(size=symbol("other", 7) + 1))
    return [choice.variant.params["how"] for _, choice in found]


def test_sizes_whose_winners_differ_clearly_keep_one_each(tune, tables):
    assert tune({1: 1.0, 2: 1.2}, {1: 12.0, 2: 10.0}) == ranges(tables) == [1, 2]


@pytest.mark.parametrize(
    ("small", "large", "winner"), [({1: 1.0, 2: 1.2}, {1: 10.2, 2: 10.0}, 1), ({1: 1.0, 2: 1.02}, {1: 12, 2: 10.0}, 2)]
)
def test_a_winner_within_noise_at_the_other_size_serves_both(tune, tables, small, large, winner):
    assert tune(small, large) == [winner, winner]
    assert ranges(tables) == [winner]


@pytest.mark.parametrize(("alike", "winner"), [(10.8, 3), (11.5, 2)])
def test_a_variant_that_packs_as_the_other_winner_does_may_be_a_little_slower(tune, monkeypatch, alike, winner):
    monkeypatch.setattr(Worker, "packing", lambda _, kernel: kernel.variant.params["how"] % 2)
    assert tune({1: 1.0, 2: 1.2, 3: 1.2}, {1: 14.0, 2: 10.0, 3: alike}) == [1, winner]


def test_packings_are_compared_by_their_bytes():
    problem, device = kw.Conv(input=(1, 32, symbol("h", 4), 4), out_channels=64, kernel=1), open_device()
    gemm = VariantSpace(problem, device.target).algorithms["gemm"]
    widths = defaultdict(list)  # of a panel of weights
    for variant in itertools.islice(filter(None, gemm.shuffled(problem, device.target)), 100):
        widths[variant.params["lanes"] * variant.params["vectors"]].append(variant)
    same, other, *_ = sorted(widths.values(), key=len, reverse=True)
    kernels = [render(problem, device.target, variant) for variant in (same[0], other[0], same[1])]
    with WorkerPool(device, 1) as pool:
        pool.load_problem(problem, Timeouts(problem.at_typical_sizes, device))
        packings = [pool.workers[0].packing(kernel) for kernel in kernels]
    assert packings[0] == packings[2] != packings[1]


def test_a_kernel_that_is_right_only_at_round_sizes_fails(variants, tables):
    variants(1, "no tail")
    (result,) = kw.tune(OPEN, tables=tables, sizes=[{"length": SMALL}])
    assert (result.variant.params, result.failures) == ({"how": 1}, {"wrong": 1})
    assert "with length=13: " in history(tables, OPEN)[1].message


def test_a_run_resumes_and_tunes_an_equal_layer_once(variants, tables):
    variants(1, 2)
    kw.tune(OPEN, tables=tables, sizes=[{"length": SMALL}])
    trials = history(tables, OPEN)
    results = kw.tune([OPEN, Toy(size=symbol("n", 2) // 2)], tables=tables, sizes=[{"n": 2 * SMALL}])
    assert [(result.problem.size.typical, result.trials) for result in results] == [(SMALL, 2)] * 2
    assert history(tables, OPEN) == trials and len(entries(tables)) == 1


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([{"lenght": 8}], "did you mean 'length'"),
        ([{"length": 0}], "at least 1"),
        ({"length": 8}, "a list of dicts"),
        ([{"length": 2**31 - 1}], "cannot be tuned at the sizes"),
    ],
)
def test_bad_sizes_are_refused(tables, sizes, message):
    with pytest.raises(kw.InputError, match=message):
        kw.tune(OPEN, tables=tables, sizes=sizes)
