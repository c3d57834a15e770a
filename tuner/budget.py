"""Spending one budget over many problems.

A first, short visit to each finds what it costs and stores a winner. The rest goes where it should save most.
If t seconds of search save a share t / (t + c) of what can be saved on a problem, and that is in proportion to
its time T, then the best split gives each problem seconds in proportion to √T.
"""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

# The share of the budget that the first visits aim at.
FIRST_PASS_SHARE = 0.3


class Schedulable(Protocol):
    @property
    def priority(self) -> float:
        """The seconds that one pass over the workload spends in it; 0 if nothing more can be gained."""

    @property
    def overhead(self) -> float:
        """The seconds that the shortest useful visit takes."""


C = TypeVar("C", bound=Schedulable)


class TimeSlice(NamedTuple):
    """Times on the clock: when a visit should end, and when its candidates are cut off."""

    soft_deadline: float
    cutoff: float


class Budget:
    """As part of a longer run, it may take up to `patience` seconds if that is what a first result needs."""

    def __init__(self, seconds: float, max_seconds: float = 0) -> None:
        self.seconds, self.start = seconds, time.monotonic()
        self.end = self.start + seconds
        # A run ends within 10% or 3 s of its budget. Half of that is left for starting and cleaning up.
        self.tolerance = max(0.1 * seconds, 3)
        self.hard_deadline = max(self.end + self.tolerance / 2, self.start + max_seconds)

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    def time_slices(self, tasks: Sequence[C]) -> Iterator[tuple[C, TimeSlice]]:
        """Each slot is worked out when the visit before it is over, so time that one leaves goes to the rest."""
        if math.isinf(self.seconds):
            yield from ((task, TimeSlice(math.inf, math.inf)) for task in tasks)
            return
        for done, task in enumerate(tasks):
            now, share = time.monotonic(), self.left / (len(tasks) - done)
            soft_deadline = share if len(tasks) == 1 else FIRST_PASS_SHARE * self.seconds / len(tasks)
            yield task, TimeSlice(now + min(soft_deadline, share), now + share)
        while self.left > self.tolerance / 3 and (waiting := [c for c in tasks if c.priority]):
            waiting.sort(key=lambda task: -task.priority)
            while len(waiting) > 1 and self._share(waiting[-1], waiting) < waiting[-1].overhead:
                waiting.pop()
            while waiting and self.left > 0:
                soft_deadline = time.monotonic() + self._share(waiting[0], waiting)
                yield waiting.pop(0), TimeSlice(soft_deadline, min(soft_deadline + 2, self.end))

    def _share(self, task: C, among: Sequence[C]) -> float:
        return self.left * math.sqrt(task.priority) / sum(math.sqrt(other.priority) for other in among)
