"""The search for one problem: candidates go through the workers until its trials or its time are spent.

Where kernels run on the host's cores, a batch is built and checked in parallel and then timed one by one
with nothing else running. Beside a GPU the builds never pause, and only the use of the device takes turns.
"""

import math
import queue
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial

from kernelwright.errors import Error
from kernelwright.gen.kernel import Kernel
from kernelwright.tuner import timing
from kernelwright.tuner.ledger import Ledger
from kernelwright.tuner.process import Failure, OutOfTime
from kernelwright.tuner.results import Trial
from kernelwright.tuner.workshop import Worker, Workshop

FINALISTS = 4


def failed(kernel: Kernel, failure: Failure) -> Trial:
    return Trial(kernel.variant, None, failure.kind, str(failure), kernel.digest)


class Exploration:
    """It aims to end at `aim`, and cuts work off at `cutoff`; or at `last_chance`, while nothing has worked."""

    def __init__(
        self,
        ledger: Ledger,
        workshop: Workshop,
        report: Callable[[], None],
        aim: float,
        cutoff: float,
        last_chance: float,
    ) -> None:
        self._ledger, self._workshop, self._report = ledger, workshop, report
        self._aim, self._cutoff, self._last_chance = aim, cutoff, last_chance
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in workshop.workers:
            self._idle.put(worker)
        self._anchor: tuple[Kernel, float] | None = None
        self._hopeful = False  # whether some candidate is known to be right
        self._take_stock()

    def _take_stock(self) -> None:
        """Updates what the workers' threads read, as they may not look into the ledger."""
        ranking = self._ledger.ranking()
        self._best = ranking[0].time if ranking and ranking[0].time else math.inf
        default = self._ledger.trials.get(self._ledger.candidates.default)
        self._finalists = {trial.digest for trial in (*ranking[:FINALISTS], default) if trial}
        # Each change of anchor adds its error to all later times, so it stays until it is dear to run.
        if ranking and self._workshop.on_host and (not self._anchor or self._anchor[1] > 1.5 * self._best):
            with suppress(Error):
                self._anchor = self._ledger.candidates.kernel(ranking[0].variant), self._best

    def _deadline(self, kernel: Kernel | None = None) -> float:
        # Without the default's time there is no telling whether tuning did harm.
        is_default = kernel is not None and kernel.variant == self._ledger.candidates.default
        if self._best < math.inf or self._hopeful:
            return min(self._last_chance, self._cutoff + (3 if is_default else 0))
        return self._last_chance

    def _has_time(self, needed: float) -> bool:
        return time.monotonic() + needed < (self._aim if self._best < math.inf else self._last_chance)

    def _settle(self, kernel: Kernel, trial: Trial | None) -> None:
        if trial is None:
            self._ledger.withdraw(kernel)
            return
        self._ledger.record(trial)
        self._take_stock()
        self._report()

    def run(self) -> None:
        with suppress(OutOfTime):
            if self._workshop.on_host:
                self._in_batches()
            else:
                self._in_a_stream()

    def _time(self, worker: Worker, kernel: Kernel) -> float:
        worker.check(kernel)
        anchor = None
        if self._anchor:
            try:
                worker.check(self._anchor[0])
                anchor = self._blameless(worker.sampler(self._anchor[0])), self._anchor[1]
            except Failure as failure:
                raise _AnchorFailed(failure) from None
        seconds = timing.measure(worker.sampler(kernel), self._best, anchor)
        if seconds < self._best:
            worker.recheck(kernel)
        return seconds

    @staticmethod
    def _blameless(sample: timing.Sampler) -> timing.Sampler:
        def guarded() -> float:
            try:
                return sample()
            except Failure as failure:
                raise _AnchorFailed(failure) from None

        return guarded

    def _in_batches(self) -> None:
        width, pace = len(self._workshop.workers), 0.0  # seconds for each candidate
        while self._has_time(pace * width / 2):
            # Two for each worker even out the builds' lengths, but the sampler hears of them later.
            size = width * (2 if pace and width <= 4 and self._has_time(2 * pace * width) else 1)
            with self._workshop.lock.held(self._deadline):
                start = time.monotonic()
                batch: list[tuple[Kernel, Future[Worker]]] = []
                while len(batch) < size and (kernel := self._ledger.propose(self._deadline())):
                    batch.append((kernel, self._workshop.executor.submit(self._prepare, kernel)))
                if not batch:
                    return
                wait([future for _, future in batch])
                self._time_batch(batch)
                pace = (time.monotonic() - start) / len(batch)

    def _prepare(self, kernel: Kernel) -> Worker:
        worker = self._idle.get()
        try:
            worker.deadline = lambda: self._deadline(kernel)
            worker.check(kernel)
            self._hopeful = True
            if self._anchor:
                with suppress(Failure):  # it is blamed when it fails again, at the timing
                    worker.check(self._anchor[0])
            return worker
        finally:
            self._idle.put(worker)

    def _time_batch(self, batch: list[tuple[Kernel, Future[Worker]]]) -> None:
        for kernel, future in batch:
            trial = None
            try:
                worker = future.result()
                # What is built deserves its timing, which is short beside that.
                grace = min(self._last_chance, max(self._cutoff, time.monotonic()) + 1)
                worker.deadline = (lambda: self._last_chance) if self._best == math.inf else grace.__float__
                trial = Trial(kernel.variant, self._time(worker, kernel), digest=kernel.digest)
            except Failure as failure:
                trial = failed(kernel, failure)
            except _AnchorFailed as lost:
                assert self._anchor
                anchor, self._anchor = self._anchor[0], None
                self._settle(anchor, failed(anchor, lost.args[0]))
            except OutOfTime:
                pass
            self._settle(kernel, trial)
        self._hopeful = False
        for worker in self._workshop.workers:
            worker.deadline = lambda: self._last_chance
            worker.retain(self._finalists | ({self._anchor[0].digest} if self._anchor else set()))

    def _in_a_stream(self) -> None:
        out: dict[Future[float], tuple[Kernel, float]] = {}
        first: list[Future[float]] = []  # the default, which the others wait for once they are built
        latency = 0.0
        while True:
            # One at a time between looks at the results, so that the sampler's choices are well informed.
            room = len(out) < len(self._workshop.workers) and self._has_time(latency / 2)
            if room and (kernel := self._ledger.propose(self._deadline())):
                future = self._workshop.executor.submit(self._build_and_time, kernel, first)
                out[future], first = (kernel, time.monotonic()), first or [future]
                done = [future for future in out if future.done()]
            elif out:
                done = list(wait(out, return_when=FIRST_COMPLETED).done)
            else:
                return
            for future in done:
                (kernel, start), trial = out.pop(future), None
                try:
                    trial = Trial(kernel.variant, future.result(), digest=kernel.digest)
                    latency += (time.monotonic() - start - latency) / 4
                except Failure as failure:
                    trial = failed(kernel, failure)
                except OutOfTime:
                    pass
                self._settle(kernel, trial)

    def _build_and_time(self, kernel: Kernel, after: list[Future[float]]) -> float:
        worker = self._idle.get()
        try:
            worker.deadline = lambda: self._deadline(kernel)
            worker.retain(self._finalists)
            turn = partial(self._workshop.lock.held, worker.deadline)
            worker.check(kernel, turn)
            wait(after)
            with turn():
                seconds = timing.measure(worker.sampler(kernel), self._best)
            if seconds < self._best:
                worker.recheck(kernel, turn)
            return seconds
        finally:
            self._idle.put(worker)


class _AnchorFailed(Exception):
    """The kernel that a candidate was being compared with failed, and not the candidate."""
