"""The finals on a machine that other work slows for a while, and some kernels more than others."""

import itertools
import math

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.kernel import Variant
from kernelwright.tuned.table import Entry, store
from kernelwright.tuner import run, timing
from kernelwright.tuner.pool import Worker
from tests.tuner.toy import Toy, entries


@pytest.fixture
def machine(monkeypatch, variants):
    """Gives each variant's milliseconds in the search, then in each race; the last ones hold from there on."""

    def install(*periods):
        races, now = itertools.count(1), [periods[0]]

        def begin(race, *arguments, init=timing.Race.__init__):
            now[0] = periods[min(next(races), len(periods) - 1)]
            init(race, *arguments)

        variants(*periods[0])
        monkeypatch.setattr(run, "RETRY_SECONDS_PER_SLICE", 30)
        monkeypatch.setattr(timing.Race, "__init__", begin)
        monkeypatch.setattr(Worker, "timer", lambda _, kernel: lambda: now[0][kernel.variant.params["how"]] / 1e3)

    return install


def plant(tables, how, milliseconds):
    device = open_device()
    entry = Entry(Toy().to_dict(), "", Variant("twice", {"how": how}), 1, milliseconds / 1e3, 0, None, device.toolchain)
    store(tables, device.hardware, [entry])
    return entry


def winner(tables):
    (result,) = kw.tune([Toy()], tables=tables)
    (entry,) = entries(tables)
    assert (result.variant, result.time, result.default_time) == (entry.variant, entry.time, entry.default_time)
    return entry.variant.params["how"], entry.time * 1e3


def test_a_race_in_a_slow_spell_is_run_again(machine, tables):
    calm, slow = {1: 2.0, 2: 1.0, 3: 1.2}, {1: 4.0, 2: 2.0, 3: 1.3}
    machine(calm, slow, slow, calm)
    assert winner(tables) == (2, 1.0)


def test_the_stored_time_reveals_a_spell_that_began_before_the_search(machine, tables):
    calm, slow = {1: 2.0, 2: 1.0, 3: 1.2}, {1: 4.0, 2: 2.0, 3: 1.3}
    machine(slow, slow, calm)
    plant(tables, 2, 1.0)
    assert winner(tables) == (2, 1.0)


@pytest.mark.parametrize(("challenger", "expected"), [(1.6, 2), (0.9, 3)])
def test_in_a_spell_without_end_only_a_large_lead_displaces_the_stored_entry(
    machine, tables, monkeypatch, challenger, expected
):
    machine({1: 4.0, 2: 2.0, 3: challenger})
    monkeypatch.setattr(run, "RETRY_SECONDS_PER_SLICE", 0.1)
    plant(tables, 2, 1.0)
    assert winner(tables)[0] == expected


def test_a_trial_that_lucky_ones_kept_out_of_the_finals_still_wins(machine, tables):
    machine({1: 2.0, 2: 1.0, 3: 0.6}, {1: 2.0, 2: 1.0, 3: 1.7})
    assert winner(tables) == (2, 1.0)


def test_a_result_has_the_times_of_the_entry_that_stays(machine, tables):
    machine({1: 2.0, 2: 1.0})
    plant(tables, 2, 1.1)
    assert math.isclose(winner(tables)[1], 1.1)
