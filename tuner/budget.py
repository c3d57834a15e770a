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
SURVEY = 0.3


class Claimant(Protocol):
    @property
    def stake(self) -> float:
        """The seconds that one pass over the workload spends in it; 0 if nothing more can be gained."""

    @property
    def overhead(self) -> float:
        """The seconds that the shortest useful visit takes."""


C = TypeVar("C", bound=Claimant)


class Slot(NamedTuple):
    """Times on the clock: when a visit should end, and when its candidates are cut off."""

    aim: float
    cutoff: float


class Budget:
    """As part of a longer run, it may take up to `patience` seconds if that is what a first result needs."""

    def __init__(self, seconds: float, patience: float = 0) -> None:
        self.seconds, self.start = seconds, time.monotonic()
        self.end = self.start + seconds
        # A run ends within 10% or 3 s of its budget. Half of that is left for starting and cleaning up.
        self.tolerance = max(0.1 * seconds, 3)
        self.last_chance = max(self.end + self.tolerance / 2, self.start + patience)

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    def visits(self, claimants: Sequence[C]) -> Iterator[tuple[C, Slot]]:
        """Each slot is worked out when the visit before it is over, so time that one leaves goes to the rest."""
        if math.isinf(self.seconds):
            yield from ((claimant, Slot(math.inf, math.inf)) for claimant in claimants)
            return
        for done, claimant in enumerate(claimants):
            now, share = time.monotonic(), self.left / (len(claimants) - done)
            aim = share if len(claimants) == 1 else SURVEY * self.seconds / len(claimants)
            yield claimant, Slot(now + min(aim, share), now + share)
        while self.left > self.tolerance / 3 and (waiting := [c for c in claimants if c.stake]):
            waiting.sort(key=lambda claimant: -claimant.stake)
            while len(waiting) > 1 and self._share(waiting[-1], waiting) < waiting[-1].overhead:
                waiting.pop()
            while waiting and self.left > 0:
                aim = time.monotonic() + self._share(waiting[0], waiting)
                yield waiting.pop(0), Slot(aim, min(aim + 2, self.end))

    def _share(self, claimant: C, among: Sequence[C]) -> float:
        return self.left * math.sqrt(claimant.stake) / sum(math.sqrt(other.stake) for other in among)
