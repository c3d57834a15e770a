"""Turning noisy samples into decisions.

A shared processor's speed can change twofold within a minute, so kernels are compared through samples
that were taken side by side, never through times from different moments.
"""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
Timer = Callable[[], float]

MAX_SAMPLES = 8
# A candidate is dropped at these multiples of the best time, after one sample, two, three and more.
# One short sample is not enough: a single interruption can double it.
_DROP_RATIOS = (2.0, 1.3, 1.15, 1.08)
MIN_ROUNDS, MAX_ROUNDS = 5, 41
# A difference below this share is no reason to prefer a kernel.
MARGIN = 0.01


def _typical(samples: Sequence[float]) -> float:
    """The mean of the faster half: other work on the machine only ever adds time."""
    return statistics.fmean(sorted(samples)[: (len(samples) + 1) // 2])


def measure(timer: Timer, best: float, control: tuple[Timer, float] | None = None) -> float:
    """A warm candidate's time, repeated until it is stable or clearly worse than `best`.

    `anchor` is another kernel and its recorded time. The result is then scaled by how fast that runs now.
    """
    own: list[float] = []
    other: list[float] = []
    while True:
        # The anchor goes first, and takes the brunt of threads that still spin in another worker.
        if control:
            other.append(control[0]())
        own.append(timer())
        estimate = _typical(own) * (control[1] / _typical(other) if control else 1)
        losing = estimate > best * _DROP_RATIOS[min(len(own), len(_DROP_RATIOS)) - 1] and (
            len(own) > 1 or own[0] > 0.005
        )
        stable = len(own) >= 3 and all(sorted(s)[len(s) // 2] < 1.03 * min(s) for s in (own, other) if s)
        if losing or stable or len(own) == MAX_SAMPLES or (len(own) >= 2 and sum(own) > 0.5):
            return estimate


class Race(Generic[K]):
    """Finalists timed in interleaved rounds. A sampler returns inf once its kernel has failed."""

    def __init__(self, timers: Mapping[K, Timer]) -> None:
        self._timers = timers
        self.samples: dict[K, list[float]] = {key: [] for key in timers}
        self._running = list(timers)

    def run(self, until: float, latest: float = math.inf) -> None:
        """Until one is left or the clock passes `until`; for the fewest useful rounds, `latest`."""
        for done in range(1, MAX_ROUNDS + 1):
            # The order turns, so that none always finds the caches as a certain other left them.
            first = done % max(len(self._running), 1)
            for key in self._running[first:] + self._running[:first]:
                self.samples[key].append(self._timers[key]())
                if math.isinf(self.samples[key][-1]):
                    self._running.remove(key)
                    del self.samples[key]
            if not self.samples or time.monotonic() > (until if done >= MIN_ROUNDS else latest):
                return
            if done >= MIN_ROUNDS and self._running:
                leader = self.ranking(self._running)[0]
                self._running = [key for key in self._running if not self.beats(leader, key, standard_errors=3)]
            if done >= MIN_ROUNDS and len(self._running) <= 1:
                return

    def _ratios(self, a: K, b: K) -> list[float]:
        return [x / y for x, y in zip(self.samples[a], self.samples[b], strict=False)]

    def ratio(self, a: K, b: K) -> float:
        """a's time over b's, in the rounds that both ran."""
        return statistics.median(self._ratios(a, b))

    def beats(self, a: K, b: K, standard_errors: float = 2) -> bool:
        """Whether a is faster than b by the margin, and by `sureness` standard errors."""
        logs = [math.log(ratio) for ratio in self._ratios(b, a)]
        lead = statistics.median(logs)
        # The standard error of a median, from the median deviation. A few rounds can agree by luck.
        error = 1.86 * statistics.median(abs(x - lead) for x in logs) / math.sqrt(len(logs)) + 0.15 / len(logs) ** 2
        return lead > max(MARGIN, standard_errors * error)

    def ranking(self, keys: Sequence[K] | None = None) -> list[K]:
        """Those that did not fail, the fastest first."""
        listed = list(self.samples if keys is None else keys)
        return sorted(listed, key=lambda a: (a not in self._running, math.prod(self.ratio(a, b) for b in listed)))

    def time(self, key: K) -> float:
        return statistics.median(self.samples[key])

    def slowdown(self, known: Mapping[K, float]) -> float:
        """The most that any kernel took, as a multiple of the time that it is known for."""
        return max((self.time(key) / known[key] for key in self.samples if key in known), default=1.0)

    def spread(self, key: K) -> float:
        if len(self.samples[key]) < 2:
            return 0.0
        low, middle, high = statistics.quantiles(self.samples[key], method="inclusive")
        return (high - low) / middle
