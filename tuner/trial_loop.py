"""The loop that sends one problem's candidates to the workers, until its trials or its time slice are used up.

If kernels run on the host's cores, a batch is built and checked in parallel, and then timed one by one with nothing
else running. Each is timed in alternation with a control, an earlier leader, which cancels drift in the machine's
speed. With a GPU the builds never pause, and the workers take turns only on the device.

A board's kernels always have a control, because a board slows down as it heats up. They are cross-compiled while
earlier ones are timed. Where the builds would disturb the board, as those of its own OpenCL driver do, it gets batches.
"""

import math
import queue
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial

from kernelwright.errors import Error
from kernelwright.gen.kernel import Kernel
from kernelwright.tuner import timing
from kernelwright.tuner.budget import TimeSlice
from kernelwright.tuner.pool import Worker, WorkerPool
from kernelwright.tuner.process import Failure, OutOfTime
from kernelwright.tuner.results import Trial
from kernelwright.tuner.search_state import SearchState

FINALISTS = 4


def failed_trial(kernel: Kernel, failure: Failure) -> Trial:
    return Trial(kernel.variant, None, failure.kind, str(failure), kernel.digest)


class TrialLoop:
    """Keeps to `time_slice` once a variant has worked. Until then it may go on to `hard_deadline`."""

    def __init__(
        self,
        state: SearchState,
        pool: WorkerPool,
        report: Callable[[], None],
        time_slice: TimeSlice,
        hard_deadline: float,
    ) -> None:
        self._state, self._pool, self._report = state, pool, report
        (self._soft_deadline, self._cutoff), self._hard_deadline = time_slice, hard_deadline
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in pool.builders or pool.workers:
            self._idle.put(worker)
        self._control: tuple[Kernel, float] | None = None
        self._some_passed = False  # whether a candidate of the current batch has passed `_prepare`
        self._update_leaders()

    def _update_leaders(self) -> None:
        """Copies what the pool's threads need from the search state, which is not thread-safe."""
        ranking = self._state.ranking()
        self._best = ranking[0].time if ranking and ranking[0].time else math.inf
        default = self._state.trials.get(self._state.space.default)
        self._finalists = {trial.digest for trial in (*ranking[:FINALISTS], default) if trial}
        # A new control adds its error to all later times, so the old one stays until it is far slower than the best.
        drifts = self._pool.on_host or self._pool.device.board
        if ranking and drifts and (not self._control or self._control[1] > 1.5 * self._best):
            with suppress(Error):
                self._control = self._state.space.kernel(ranking[0].variant), self._best

    def _deadline(self, kernel: Kernel | None = None) -> float:
        # The default gets extra time: without it, a winner that is slower than the default would go unnoticed.
        is_default = kernel is not None and kernel.variant == self._state.space.default
        if self._best < math.inf or self._some_passed:
            return min(self._hard_deadline, self._cutoff + (3 if is_default else 0))
        return self._hard_deadline

    def _has_time(self, needed: float) -> bool:
        return time.monotonic() + needed < (self._soft_deadline if self._best < math.inf else self._hard_deadline)

    def _record(self, kernel: Kernel, trial: Trial | None) -> None:
        if trial is None:
            self._state.withdraw(kernel)
            return
        self._state.record(trial)
        self._update_leaders()
        self._report()

    def run(self) -> None:
        device = self._pool.device
        with suppress(OutOfTime):
            if device.on_host or (device.board and device.driver_builds):
                self._run_batched()
            elif device.board:
                self._run_compiling_ahead()
            else:
                self._run_pipelined()

    def _time(self, worker: Worker, kernel: Kernel) -> float:
        worker.check(kernel)
        control = None
        if self._control:
            try:
                worker.check(self._control[0])
                control = self._control_timer(worker.timer(self._control[0])), self._control[1]
            except Failure as failure:
                raise _ControlFailed(failure) from None
        seconds = timing.measure(worker.timer(kernel), self._best, control)
        if seconds < self._best:
            worker.recheck(kernel)
        return seconds

    @staticmethod
    def _control_timer(sample: timing.Timer) -> timing.Timer:
        def guarded() -> float:
            try:
                return sample()
            except Failure as failure:
                raise _ControlFailed(failure) from None

        return guarded

    def _run_batched(self) -> None:
        width, pace = len(self._pool.builders or self._pool.workers), 0.0  # seconds for each candidate
        while self._has_time(pace * width / 2):
            # Two kernels for each worker balance the builds better, but delay the results that the sampler learns from.
            size = width * (2 if pace and width <= 4 and self._has_time(2 * pace * width) else 1)
            with self._pool.lock.held(self._deadline):
                start = time.monotonic()
                batch: list[tuple[Kernel, Future[Worker]]] = []
                while len(batch) < size and (kernel := self._state.propose(self._deadline())):
                    batch.append((kernel, self._pool.executor.submit(self._prepare, kernel)))
                if not batch:
                    return
                wait([future for _, future in batch])
                self._time_batch(batch)
                pace = (time.monotonic() - start) / len(batch)

    def _run_compiling_ahead(self) -> None:
        ahead: deque[tuple[Kernel, Future[Worker]]] = deque()
        with suppress(OutOfTime):
            while self._has_time(0):
                while len(ahead) <= len(self._pool.builders) and (kernel := self._state.propose(self._deadline())):
                    ahead.append((kernel, self._pool.executor.submit(self._prepare, kernel)))
                if not ahead:
                    return
                wait([ahead[0][1]])
                with self._pool.lock.held(self._deadline):
                    self._time_batch([ahead.popleft()])
        # The binaries of the rest wait in the cache for a later time slice.
        wait([future for _, future in ahead if not future.cancel()])
        for kernel, _ in ahead:
            self._record(kernel, None)

    def _prepare(self, kernel: Kernel) -> Worker:
        """Does all that may run beside other builds. Returns the worker that is to time the kernel."""
        worker = self._idle.get()
        try:
            worker.deadline = lambda: self._deadline(kernel)
            if self._pool.builders:
                worker.compile(kernel)
                self._some_passed = True
                return self._pool.workers[0]
            worker.check(kernel)
            self._some_passed = True
            if self._control:
                with suppress(Failure):  # recorded if it fails again during the timing
                    worker.check(self._control[0])
            return worker
        finally:
            self._idle.put(worker)

    def _time_batch(self, batch: list[tuple[Kernel, Future[Worker]]]) -> None:
        for kernel, future in batch:
            trial = None
            try:
                worker = future.result()
                # Timing is short compared with building, so a kernel that is built gets a second past the cutoff.
                grace = min(self._hard_deadline, max(self._cutoff, time.monotonic()) + 1)
                worker.deadline = (lambda: self._hard_deadline) if self._best == math.inf else grace.__float__
                trial = Trial(kernel.variant, self._time(worker, kernel), digest=kernel.digest)
            except Failure as failure:
                trial = failed_trial(kernel, failure)
            except _ControlFailed as lost:
                assert self._control
                control, self._control = self._control[0], None
                self._record(control, failed_trial(control, lost.args[0]))
            except OutOfTime:
                pass
            self._record(kernel, trial)
        self._some_passed = False
        for worker in self._pool.workers:
            worker.deadline = lambda: self._hard_deadline
            worker.retain(self._finalists | ({self._control[0].digest} if self._control else set()))

    def _run_pipelined(self) -> None:
        out: dict[Future[float], tuple[Kernel, float]] = {}
        first: list[Future[float]] = []  # the default, which the others wait for once they are built
        latency = 0.0
        while True:
            # Results are collected after each proposal, so that the sampler always knows the latest.
            room = len(out) < len(self._pool.workers) and self._has_time(latency / 2)
            if room and (kernel := self._state.propose(self._deadline())):
                future = self._pool.executor.submit(self._build_and_time, kernel, first)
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
                    trial = failed_trial(kernel, failure)
                except OutOfTime:
                    pass
                self._record(kernel, trial)

    def _build_and_time(self, kernel: Kernel, after: list[Future[float]]) -> float:
        worker = self._idle.get()
        try:
            worker.deadline = lambda: self._deadline(kernel)
            worker.retain(self._finalists)
            acquire_device = partial(self._pool.lock.held, worker.deadline)
            worker.check(kernel, acquire_device)
            wait(after)
            with acquire_device():
                seconds = timing.measure(worker.timer(kernel), self._best)
            if seconds < self._best:
                worker.recheck(kernel, acquire_device)
            return seconds
        finally:
            self._idle.put(worker)


class _ControlFailed(Exception):
    """The control kernel failed, and not the candidate that was being timed with it."""
