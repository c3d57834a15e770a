from dataclasses import dataclass

import pytest

from kernelwright.tuner import budget


@dataclass
class Claimant:
    stake: float
    needs: float = 1e9  # seconds until its space runs out
    overhead: float = 1
    spent: float = 0


def spend(monkeypatch, seconds, claimants):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock = Clock()
    monkeypatch.setattr(budget, "time", clock)
    for claimant, slot in budget.Budget(seconds).visits(claimants):
        visit = min(max(slot.aim - clock.now, 0.1), claimant.needs - claimant.spent)
        clock.now += visit
        claimant.spent += visit
        if claimant.spent >= claimant.needs:
            claimant.stake = 0
    return clock.now


def test_every_problem_is_visited_and_the_slowest_gets_most(monkeypatch):
    claimants = [Claimant(1e-9), Claimant(1e-3), Claimant(4e-3)]
    assert spend(monkeypatch, 100, claimants) == pytest.approx(100)
    assert [claimant.spent for claimant in claimants] == pytest.approx([10, 10 + 70 / 3, 10 + 140 / 3])


def test_time_that_a_problem_cannot_use_goes_to_the_others(monkeypatch):
    claimants = [Claimant(1), Claimant(0.5, needs=20)]
    assert spend(monkeypatch, 100, claimants) == pytest.approx(100)
    assert claimants[0].spent == pytest.approx(80)


def test_a_run_ends_early_when_nothing_is_left_to_measure(monkeypatch):
    assert spend(monkeypatch, 100, [Claimant(1, needs=2), Claimant(1, needs=3)]) == 5


def test_a_share_of_a_longer_run_may_overrun_for_a_first_result():
    alone, part = budget.Budget(0.1), budget.Budget(0.1, patience=60)
    assert alone.last_chance - alone.start < 3
    assert (part.end - part.start, part.last_chance - part.start) == pytest.approx((0.1, 60))
