"""Dividing one time budget among many problems.

A first pass gives each problem a short time slice, which finds its time and stores a winner. The rest of the budget
goes where it should save the most. Suppose that t seconds of search find a share t / (t + c) of a problem's possible
saving, and that the possible saving is proportional to the problem's time T. Then the best split gives each problem
seconds in proportion to √T.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

FIRST_PASS_SHARE = 0.3


class Schedulable(Protocol):
    @property
    def priority(self) -> float:
        """T above: the seconds that one run of the workload spends in this problem. 0 if its search is finished."""

    @property
    def overhead(self) -> float:
        """The length of the shortest useful time slice, in seconds."""


T = TypeVar("T", bound=Schedulable)


class TimeSlice(NamedTuple):
    """One problem's turn. Both values are readings of time.monotonic."""

    soft_deadline: float  # no trial starts that is expected to end later
    cutoff: float  # trials that are still running are stopped


class Budget:
    """The clock of a run, which starts when this is made.

    A problem that has no result yet may go on past `end`, up to `hard_deadline`. `max_seconds` moves that deadline
    further out, for a budget that is one task's share of a longer run.
    """

    def __init__(self, seconds: float, max_seconds: float = 0) -> None:
        self.seconds, self.max_seconds, self.start = seconds, max_seconds, time.monotonic()
        self.end = self.start + seconds
        # A run ends within 10% or 3 s of its budget. Half of that is left for starting and cleaning up.
        self.tolerance = max(0.1 * seconds, 3)
        self.hard_deadline = max(self.end + self.tolerance / 2, self.start + max_seconds)

    def restarted(self) -> "Budget":
        """The same budget from now on, for use in another process."""
        return Budget(self.seconds, self.max_seconds)

    def shortened(self, share: float) -> "Budget":
        """The same clock, ending sooner by that share of its length."""
        short = Budget(self.seconds * (1 - share))
        short.start, short.end = self.start, self.start + short.seconds
        return short

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    def time_slices(self, tasks: Sequence[T]) -> Iterator[tuple[T, TimeSlice]]:
        """Each slice is computed when the one before it has ended, so unused time goes to the other tasks."""
        if math.isinf(self.seconds):
            yield from ((task, TimeSlice(math.inf, math.inf)) for task in tasks)
            return
        for done, task in enumerate(tasks):
            now, share = time.monotonic(), self.left / (len(tasks) - done)
            wanted = share if len(tasks) == 1 else FIRST_PASS_SHARE * self.seconds / len(tasks)
            yield task, TimeSlice(now + min(wanted, share), now + share)
        while self.left > self.tolerance / 3 and (waiting := [task for task in tasks if task.priority]):
            waiting.sort(key=lambda task: -task.priority)
            while len(waiting) > 1 and self._share(waiting[-1], waiting) < waiting[-1].overhead:
                waiting.pop()
            while waiting and self.left > 0:
                soft_deadline = time.monotonic() + self._share(waiting[0], waiting)
                yield waiting.pop(0), TimeSlice(soft_deadline, min(soft_deadline + 2, self.end))

    def _share(self, task: T, among: Sequence[T]) -> float:
        return self.left * math.sqrt(task.priority) / sum(math.sqrt(other.priority) for other in among)
