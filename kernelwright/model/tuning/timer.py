"""Times versions of a network side by side, in a worker, so that a kernel that crashes or hangs harms nothing else."""

import itertools
import math
import pickle
import statistics
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from kernelwright.gen.kernel import Kernel
from kernelwright.model.choices import Decision, Subject
from kernelwright.model.tuning.layers import TunedLayer
from kernelwright.model.tuning.worker import NetworkService, Recipe
from kernelwright.model.workload import ModelWorkload
from kernelwright.ops.dtypes import Array
from kernelwright.tuner.locks import temporary_files
from kernelwright.tuner.pool import WorkerPool
from kernelwright.tuner.timing import MAX_ROUNDS, MIN_ROUNDS, Race
from kernelwright.tuner.worker import SAMPLE_SECONDS

# What ran longer ago than this has left nothing in the caches. So a long network is run only around what is compared.
_LEAD_IN_SECONDS = 0.05
# Limits for a step of the worker. A driver may compile at a kernel's first launch.
_LEAST_LIMIT, _LIMIT_FOR_COMPILING, _LIMIT_IF_UNKNOWN = 3.0, 60.0, 600.0

# Each layer's seconds in each pass, summed over the places where the network has it.
Samples: TypeAlias = Mapping[TunedLayer, Sequence[float]]


class Lineup(NamedTuple):
    """A version of the network: its choices, and a kernel for each layer."""

    layout: str
    decisions: Mapping[Subject, Decision]
    steps: Sequence[TunedLayer]  # in the order of running
    replaced: Mapping[TunedLayer, Kernel] = {}  # in place of those layers' incumbents

    @property
    def counts(self) -> Counter[TunedLayer]:
        return Counter(self.steps)

    @property
    def seconds(self) -> float:
        return sum(layer.seconds for layer in self.steps)

    @property
    def options(self) -> dict[Subject, str]:
        return {subject: decision.option for subject, decision in self.decisions.items()}

    def note_times(self, samples: Samples) -> None:
        """Gives the layers their present times, from passes in which they ran their incumbents."""
        counts = self.counts
        for layer, times in samples.items():
            layer.seconds = statistics.median(times) / counts[layer]

    def followers(self, layers: Collection[TunedLayer]) -> set[TunedLayer]:
        """The other layers that run right after one of these, and so find its results in a cache, or do not."""
        return {after for layer, after in itertools.pairwise(self.steps) if layer in layers}.difference(layers)

    def around(self, layers: Collection[TunedLayer]) -> set[TunedLayer]:
        """These with their followers, and with what runs shortly before them, in this call or the last."""
        found, ahead = {*layers, *self.followers(layers)}, 0.0
        for layer in reversed(2 * list(self.steps)):
            if ahead > 0:
                found.add(layer)
            ahead = _LEAD_IN_SECONDS if layer in layers else ahead - layer.seconds
        return found


class NetworkTimer:
    """The caller holds the device lock. Any method may raise a Failure; the next call then gets a new worker."""

    def __init__(
        self, pool: WorkerPool, workload: ModelWorkload, size: Mapping[str, int], retry_seconds: float
    ) -> None:
        """It spends up to `retry_seconds` on repeating measurements that other work has disturbed."""
        self._worker, self._size, self._retry_seconds = pool.workers[0], size, retry_seconds
        self.disturbed = False  # whether the latest measurement was; it then decides nothing
        self.ever_disturbed = False
        self._worker.service = NetworkService
        self._model = pool.folder / "model"
        self._first_launch_limit = _LIMIT_FOR_COMPILING if pool.device.driver_builds else 0
        if not self._model.exists():
            with temporary_files(), self._model.open("wb") as file:
                pickle.dump(replace(workload, _networks={}), file, pickle.HIGHEST_PROTOCOL)

    def _arrange(self, lineups: Sequence[Lineup]) -> float:
        """Builds the lineups in the worker and warms up their new kernels. Returns the time limit for one pass."""
        recipes = [
            Recipe(each.layout, each.options, [each.replaced.get(layer, layer.kernel) for layer in each.steps])
            for each in lineups
        ]
        seconds = max(each.seconds for each in lineups)
        limit = _LEAST_LIMIT + 30 * seconds if seconds else _LIMIT_IF_UNKNOWN
        # A first launch meets page faults, and on some drivers the compiler.
        for version, step in self._worker.request("arrange", self._model, self._size, recipes, limit=_LIMIT_IF_UNKNOWN):
            self._worker.request("time_steps", version, [step], limit=limit + self._first_launch_limit)
        return limit

    def passes(
        self, runs: Sequence[tuple[Lineup, Collection[TunedLayer]]], least: int, seconds: float
    ) -> list[Samples]:
        """Runs the given layers of each lineup in turn, `least` times and then again for up to `seconds` in all."""
        steps = [[i for i, layer in enumerate(lineup.steps) if layer in layers] for lineup, layers in runs]
        rounds = self._rounds([lineup for lineup, _ in runs], "time_steps", steps, least, seconds)
        samples: list[Samples] = []
        for version, (lineup, _) in enumerate(runs):
            totals: dict[TunedLayer, Array] = {}
            for step, times in zip(steps[version], np.array([each[version] for each in rounds]).T, strict=True):
                totals[lineup.steps[step]] = totals.get(lineup.steps[step], 0) + times
            samples.append({layer: times.tolist() for layer, times in totals.items()})
        return samples

    def race(self, lineups: Sequence[Lineup], seconds: float) -> Race[int]:
        """Times whole calls. The race knows the lineups by their places in the list."""
        repeats = [math.ceil(SAMPLE_SECONDS / lineups[0].seconds)] * len(lineups)
        rounds = self._rounds(lineups, "time_call", repeats, MIN_ROUNDS, seconds)
        return Race.of({version: [each[version][0] for each in rounds] for version in range(len(lineups))})

    def _rounds(
        self, lineups: Sequence[Lineup], request: str, arguments: Sequence[object], least: int, seconds: float
    ) -> list[dict[int, list[float]]]:
        """Each round has the times of each lineup. A disturbed one is repeated, until the retry time is spent.

        The order never changes: a lineup that ran twice in a row would find its own weights in the cache.
        """
        limit, order = self._arrange(lineups), range(len(lineups))
        until, rounds, disturbed = time.monotonic() + seconds, list[dict[int, list[float]]](), 0
        while len(rounds) < (MAX_ROUNDS if time.monotonic() < until else least):
            start = time.monotonic()
            answers = {n: self._worker.request(request, n, arguments[n], limit=limit) for n in order}
            is_disturbed = any(flag for _, flag in answers.values())
            if is_disturbed and self._retry_seconds > 0:
                self._retry_seconds -= time.monotonic() - start
                continue
            rounds.append({version: times for version, (times, _) in answers.items()})
            disturbed += is_disturbed
        self.disturbed = disturbed > len(rounds) / 2
        self.ever_disturbed |= self.disturbed
        return rounds


def layer_race(before: Samples, after: Samples, layers: Collection[TunedLayer]) -> Race[str]:
    """A race between "before" and "after", on the time that each has spent in these layers."""

    def totals(samples: Samples) -> list[float]:
        return list(map(sum, zip(*(samples[layer] for layer in layers if layer in samples), strict=True)))

    return Race.of({"before": totals(before), "after": totals(after)})


def saving(before: Samples, after: Samples, layers: Collection[TunedLayer]) -> float:
    """The seconds that are saved in these layers. A median for each is far less noisy than one of their sum."""
    nothing = itertools.repeat(0.0)
    return sum(
        statistics.median(a - b for a, b in zip(before.get(layer, nothing), after.get(layer, nothing), strict=False))
        for layer in layers
        if layer in before or layer in after
    )
