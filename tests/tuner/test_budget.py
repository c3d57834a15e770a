from dataclasses import dataclass

import pytest

from kernelwright.tuner import budget


@dataclass
class Task:
    priority: float
    needs: float = 1e9  # seconds until its space runs out
    overhead: float = 1
    spent: float = 0


def spend(monkeypatch, seconds, tasks):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock = Clock()
    monkeypatch.setattr(budget, "time", clock)
    for task, time_slice in budget.Budget(seconds).time_slices(tasks):
        seconds_spent = min(max(time_slice.soft_deadline - clock.now, 0.1), task.needs - task.spent)
        clock.now += seconds_spent
        task.spent += seconds_spent
        if task.spent >= task.needs:
            task.priority = 0
    return clock.now


def test_every_problem_gets_a_time_slice_and_the_slowest_gets_most(monkeypatch):
    tasks = [Task(1e-9), Task(1e-3), Task(4e-3)]
    assert spend(monkeypatch, 100, tasks) == pytest.approx(100)
    assert [task.spent for task in tasks] == pytest.approx([10, 10 + 70 / 3, 10 + 140 / 3])


def test_time_that_a_problem_cannot_use_goes_to_the_others(monkeypatch):
    tasks = [Task(1), Task(0.5, needs=20)]
    assert spend(monkeypatch, 100, tasks) == pytest.approx(100)
    assert tasks[0].spent == pytest.approx(80)


def test_a_run_ends_early_when_nothing_is_left_to_measure(monkeypatch):
    assert spend(monkeypatch, 100, [Task(1, needs=2), Task(1, needs=3)]) == 5


def test_a_share_of_a_longer_run_may_overrun_for_a_first_result():
    alone, part = budget.Budget(0.1), budget.Budget(0.1, max_seconds=60)
    assert alone.hard_deadline - alone.start < 3
    assert (part.end - part.start, part.hard_deadline - part.start) == pytest.approx((0.1, 60))
