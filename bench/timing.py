"""Timing several contenders fairly on a machine whose speed drifts."""

import ctypes
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# After a sleep, two threads can share a core for a few of the scheduler's ticks.
_SETTLING_SECONDS = 0.012


def keep_freed_memory() -> None:
    """Makes glibc reuse freed pages, so that a library which allocates its outputs causes no page faults."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def wait_until_idle(step: float = 0.01, limit: float = 0.3) -> None:
    """Sleeps until the last contender's threads have stopped spinning."""
    for _ in range(round(limit / step)):
        used = time.process_time()
        time.sleep(step)
        if time.process_time() - used < step / 4:
            return


def sample(call: Callable[[], object], seconds: float) -> list[float]:
    """The times of calls made for about `seconds`, after at least one that wakes the threads and fills the caches."""
    settled = time.perf_counter() + _SETTLING_SECONDS
    call()
    while time.perf_counter() < settled:
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return times


def interleave(calls: Mapping[K, Callable[[], object]], rounds: int = 5, seconds: float = 0.02) -> dict[K, float]:
    """Each call's median seconds. In each round, each gets a turn of about `seconds` on an idle machine."""
    medians: dict[K, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            wait_until_idle()
            medians[key].append(statistics.median(sample(call, seconds)))
    return {key: statistics.median(times) for key, times in medians.items()}
