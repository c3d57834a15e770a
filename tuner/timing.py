"""Turning noisy samples into decisions.

A shared processor's speed can change twofold within a minute, so kernels are compared through samples
that were taken side by side, never through times from different moments.
"""

import math
import resource
import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)
Timer = Callable[[], float]  # takes one sample, in seconds

MAX_SAMPLES = 8
# A candidate is dropped at these multiples of the best time, after one sample, two, three and more.
# One short sample is not enough: a single interruption can double it.
_DROP_RATIOS = (2.0, 1.3, 1.15, 1.08)
MIN_ROUNDS, MAX_ROUNDS = 5, 41
# A difference below this share is no reason to prefer a kernel.
MARGIN = 0.01
# Linux preempts a thread that shares its core over a hundred times a second, and the tuner's own waiting 20 times.
_STRAY_PREEMPTIONS, _MOST_PREEMPTIONS_A_SECOND = 3, 80
_LEAST_SHARE_OF_CORES = 0.75


class Usage(NamedTuple):
    """Of the processor, by this process."""

    wall: float
    cpu: float
    preemptions: int

    @classmethod
    def now(cls) -> "Usage":
        return cls(time.monotonic(), time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw)

    def shows_contention(self, start: "Usage", threads: int) -> bool:
        """Whether other work has taken so much from a team of threads, since `start`, that its times mean nothing.

        One thread that shares its core is only slower. Several wait for each other at the end of each launch, and
        then the kernel with the fewest launches wins, however slow it is. Neither sign is enough alone: threads
        with no work sleep, and brief preemptions do no harm.
        """
        wall = self.wall - start.wall
        is_preempted = self.preemptions - start.preemptions > _STRAY_PREEMPTIONS + _MOST_PREEMPTIONS_A_SECOND * wall
        return threads > 1 and is_preempted and self.cpu - start.cpu < _LEAST_SHARE_OF_CORES * threads * wall


def _typical(samples: Sequence[float]) -> float:
    """The mean of the faster half: other work on the machine only ever adds time."""
    return statistics.fmean(sorted(samples)[: (len(samples) + 1) // 2])


def measure(timer: Timer, best: float, control: tuple[Timer, float] | None = None) -> float:
    """Samples a candidate until its time is stable or clearly worse than `best`, and returns that time.

    `control` is another kernel's timer and recorded time. If the control now runs 20% slower than recorded, the
    candidate's time is divided by 1.2.
    """
    own: list[float] = []
    other: list[float] = []
    while True:
        # The control runs first, so that threads still spinning in another worker do not slow the candidate.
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
    """Finalists timed in interleaved rounds. A timer returns inf once its kernel has failed.

    Finalists are ranked by the `score` of their times, of which less is better.
    """

    def __init__(self, timers: Mapping[K, Timer], score: Callable[[K, float], float] = lambda _, time: time) -> None:
        self._timers, self._score = timers, score
        self.samples: dict[K, list[float]] = {key: [] for key in timers}
        self._running = list(timers)

    @classmethod
    def of(cls, samples: dict[K, list[float]]) -> "Race[K]":
        """One whose rounds the caller has run."""
        race = cls({})
        race.samples, race._running = samples, list(samples)
        return race

    def run(self, until: float, latest: float = math.inf) -> None:
        """Runs rounds and drops clear losers, until one finalist is left or time.monotonic passes `until`.

        The first MIN_ROUNDS rounds may go on up to `latest`.
        """
        for done in range(1, MAX_ROUNDS + 1):
            # The order rotates, so that no finalist always runs first.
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
        return [self._score(a, x) / self._score(b, y) for x, y in zip(self.samples[a], self.samples[b], strict=False)]

    def ratio(self, a: K, b: K) -> float:
        """a's time over b's, in the rounds that both ran."""
        return statistics.median(x / y for x, y in zip(self.samples[a], self.samples[b], strict=False))

    def beats(self, a: K, b: K, standard_errors: float = 2) -> bool:
        """Whether a is faster than b by at least MARGIN, and by that many standard errors."""
        logs = [math.log(ratio) for ratio in self._ratios(b, a)]
        lead = statistics.median(logs)
        # The standard error of a median, from the median deviation, plus a term for a few rounds that agree by luck.
        error = 1.86 * statistics.median(abs(x - lead) for x in logs) / math.sqrt(len(logs)) + 0.15 / len(logs) ** 2
        return lead > max(MARGIN, standard_errors * error)

    def ranking(self, keys: Sequence[K] | None = None) -> list[K]:
        """The finalists that did not fail, the fastest first."""
        listed = list(self.samples if keys is None else keys)
        scores = {a: math.prod(statistics.median(self._ratios(a, b)) for b in listed) for a in listed}
        return sorted(listed, key=lambda a: (a not in self._running, scores[a]))

    def time(self, key: K) -> float:
        return statistics.median(self.samples[key])

    def slowdown(self, known: Mapping[K, float]) -> float:
        """The largest ratio of a finalist's time in this race to its known time."""
        return max((self.time(key) / known[key] for key in self.samples if key in known), default=1.0)

    def spread(self, key: K) -> float:
        if len(self.samples[key]) < 2:
            return 0.0
        low, middle, high = statistics.quantiles(self.samples[key], method="inclusive")
        return (high - low) / middle
