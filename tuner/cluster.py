"""Tuning on the workers of a Dask cluster, into local tables.

A task is one problem on one kind of device. Dask does not know that several of its workers may share a device. So this
module gives each physical device one task at a time, and lets any Dask worker that has the device run it.
"""

import dataclasses
import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelwright.errors import DeviceError, Error, InputError
from kernelwright.files import write_atomically
from kernelwright.tuned.layers import problem_key
from kernelwright.tuned.table import Entry, Hardware, read_folder, store
from kernelwright.tuner.budget import Budget
from kernelwright.tuner.ceilings import ceilings_path
from kernelwright.tuner.dask_task import TaskInput, TaskOutput, WorkerDevice, list_worker_devices, run_task
from kernelwright.tuner.finals import stored_entry
from kernelwright.tuner.finals_record import finals_path
from kernelwright.tuner.journal import journal_path
from kernelwright.tuner.results import OUT_OF_BUDGET, Progress, Result, with_entry
from kernelwright.tuner.search_space import Item, problem_of, search_space_of
from kernelwright.tuner.settings import Settings

try:
    import distributed
except ImportError as error:
    raise DeviceError("tuning on a cluster needs Dask; install kernelwright's 'cluster' extra") from error

# Seconds to wait for a scheduler, for its first worker, and for a kind of device whose last worker was lost.
WAIT_SECONDS = 15.0
# A task that has lost its Dask worker this many times is probably what kills it, and is given up.
MAX_LOSSES = 3

DeviceId = tuple[str, str]
# By a physical device and then by a Hardware.identity that it has: how to open it, and the workers that can.
Devices = dict[DeviceId, dict[Any, tuple[WorkerDevice, list[str]]]]


@dataclass(eq=False)
class _Task:
    item: Item
    kind: Any  # the Hardware.identity of the devices that may run it
    hardware: Hardware  # whose table gets the result
    weight: float
    stored: Entry | None = None  # the local entry when the task was submitted
    losses: int = 0


def tune_on_cluster(address: str, items: Sequence[Item], settings: Settings) -> list[dict[str, Result]]:
    """Returns the results by the problems' keys, for each kind of device."""
    read_folder(settings.tables)  # a damaged table is found before any work
    try:
        # A Client that is given a bad address is left half constructed, and delays the exit by half a minute.
        distributed.comm.registry.get_backend(distributed.comm.addressing.parse_address(address)[0])
    except (ValueError, TypeError):
        raise InputError(f"{address!r} is not a Dask scheduler's address, such as tcp://127.0.0.1:8786") from None
    try:
        client = distributed.Client(address, timeout=WAIT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise DeviceError(f"cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        try:
            return _ClusterRun(_Cluster(client, settings), items, settings).results()
        except (OSError, distributed.CancelledError) as error:
            raise DeviceError(
                f"lost the Dask scheduler at {address!r} ({error}); the results so far are stored"
            ) from error


class _Cluster:
    """The Dask workers that are connected now, and their devices."""

    def __init__(self, client: Any, settings: Settings) -> None:
        self.client, self._device, self._threads = client, settings.device, settings.threads
        self._listed: dict[str, list[WorkerDevice]] = {}
        with suppress(TimeoutError):
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        self.refresh()
        if not self._listed:
            raise DeviceError("the cluster has no worker; start one with `dask worker ADDRESS` beside each device")
        if not self.kinds():
            what = "a device" if self._device is None else f"the device {self._device!r}"
            raise DeviceError(f"none of the cluster's {len(self._listed)} workers has {what} and can build for it")

    def refresh(self) -> None:
        present = list(self.client.nthreads())
        self._listed = {worker: self._listed[worker] for worker in present if worker in self._listed}
        for worker in set(present) - self._listed.keys():
            try:
                answer = self.client.run(list_worker_devices, self._device, self._threads, workers=[worker])
            except OSError:
                continue  # it has just left
            except ImportError as error:
                raise DeviceError(f"the worker {worker} needs this kernelwright installed ({error})") from error
            self._listed[worker] = answer.get(worker, [])

    def kinds(self) -> dict[Any, Hardware]:
        listed = (device.hardware for own in self._listed.values() for device in own)
        return {hardware.identity: hardware for hardware in sorted(listed, key=lambda h: h.identity)}

    def devices(self) -> Devices:
        devices: Devices = defaultdict(dict)
        for worker, own in self._listed.items():
            for device in own:
                first, workers = devices[device.device_id].setdefault(device.hardware.identity, (device, []))
                if first.spec == device.spec:
                    workers.append(worker)
        return devices


class _ClusterRun:
    def __init__(self, cluster: _Cluster, items: Sequence[Item], settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings
        self._tables, self._budget = settings.tables, settings.budget
        self._results: dict[Any, dict[str, Result]] = {identity: {} for identity in cluster.kinds()}
        self._running: dict[DeviceId, tuple[_Task, Any, list[str]]] = {}
        self._waiting = self._tasks(items)
        self._total = len(self._waiting)
        for hardware in cluster.kinds().values():
            store(self._tables, hardware, [])

    def _tasks(self, items: Sequence[Item]) -> list[_Task]:
        """The tasks, the largest first. Times are not known yet, so each one's weight comes from its work."""
        counts, tasks = Counter(problem_of(item).key for item in items), []
        for key, item in {problem_of(item).key: item for item in items}.items():
            fixed, refusals = problem_of(item).at_typical_sizes, []
            weight = math.sqrt(counts[key] * (fixed.flops + 10 * fixed.bytes_moved))
            for hardware in self._cluster.kinds().values():
                try:
                    tasks.append(_Task(item, hardware.identity, search_space_of(item, hardware).hardware, weight))
                except InputError as error:
                    refusals.append(error)  # such as a C kernel and a GPU
            if len(refusals) == len(self._cluster.kinds()):
                raise refusals[0]
        mean = sum(task.weight for task in tasks) / max(len(tasks), 1)
        for task in tasks:
            task.weight += mean  # even the smallest problem needs time for its builds
        return sorted(tasks, key=lambda task: -task.weight)

    def results(self) -> list[dict[str, Result]]:
        last_seen = dict.fromkeys(self._results, time.monotonic())
        while (self._waiting or self._running) and time.monotonic() < self._budget.hard_deadline + 0.5:
            self._cluster.refresh()
            devices = self._cluster.devices()
            self._collect(devices)
            for device_id in sorted(devices.keys() - self._running.keys()):
                self._submit(device_id, devices)
            last_seen |= dict.fromkeys(self._cluster.kinds(), time.monotonic())
            for task in [t for t in self._waiting if time.monotonic() > last_seen[t.kind] + WAIT_SECONDS]:
                self._waiting.remove(task)
                self._fail(task, "every worker with this device was lost; the same command resumes")
            time.sleep(0.1)
        for task in self._waiting + [task for task, _, _ in self._running.values()]:
            self._fail(task, OUT_OF_BUDGET)
        return list(self._results.values())

    def _submit(self, device_id: DeviceId, devices: Devices) -> None:
        mine = [task for task in self._waiting if task.kind in devices[device_id]]
        if not mine:
            return
        task = mine[0]
        self._waiting.remove(task)
        # The work that is left for this device, if the devices of a kind share its tasks equally.
        load = sum(t.weight / sum(t.kind in kinds for kinds in devices.values()) for t in mine)
        seconds = max(self._budget.left * min(task.weight / load, 1), 0.1)
        device, workers = devices[device_id][task.kind]
        settings = self._settings._replace(
            device=device.spec,
            threads=device.threads,
            effort=self._settings.effort._replace(budget=seconds),
            budget=Budget(seconds, self._budget.left),
            progress=None,
        )
        task.stored = stored_entry(self._tables, task.hardware, problem_key(problem_of(task.item).to_dict()))
        files = {name: path.read_bytes() for name, path in self._files(task).items() if path.is_file()}
        given = TaskInput(task.item, settings, list(read_folder(self._tables).values()), files)
        # A closure keeps Dask from searching the argument for tasks of its own.
        future = self._cluster.client.submit(lambda: run_task(given), workers=workers, pure=False)
        self._running[device_id] = task, future, workers

    def _files(self, task: _Task) -> dict[str, Path]:
        """The files that travel with a task, by their paths in the tables folder."""
        place = self._tables, task.hardware, problem_of(task.item).to_dict()
        paths = journal_path(*place), finals_path(*place), ceilings_path(self._tables, task.hardware)
        return {str(path.relative_to(self._tables)): path for path in paths}

    def _collect(self, devices: Devices) -> None:
        for device_id, (task, future, workers) in list(self._running.items()):
            _, present = devices.get(device_id, {}).get(task.kind, (None, []))
            # While one of the device's workers lives, Dask itself moves a lost task there.
            if not set(workers) & set(present):
                future.cancel()
                self._retry(task)
            elif not future.done():
                continue
            elif future.status == "error":
                error = future.exception()
                self._fail(task, str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}")
            else:
                try:
                    output = future.result(timeout=2)
                except TimeoutError:
                    continue  # the result was lost with its worker, and is being computed again
                self._merge(task, output)
            del self._running[device_id]

    def _retry(self, task: _Task) -> None:
        """Queues a task whose Dask worker was lost. It goes last, in case it kills the next worker too."""
        task.losses += 1
        if task.losses < MAX_LOSSES:
            self._waiting.append(task)
            return
        self._fail(
            task,
            f"its Dask worker died {task.losses} times while tuning it; see the worker's log, "
            "and give the worker more memory (--memory-limit) if it ran out",
        )

    def _merge(self, task: _Task, output: TaskOutput) -> None:
        result = dataclasses.replace(output.result, problem=problem_of(task.item), hardware=task.hardware)
        if output.entry:
            # The worker raced the entry that it was sent. One that was stored since is judged by its time.
            table = store(
                self._tables,
                task.hardware,
                [output.entry],
                lambda new, old: old == task.stored or new.time < old.time,
            )
            entry = stored_entry(self._tables, task.hardware, output.entry.key) or output.entry
            result = with_entry(result, entry, table)
        for name, path in self._files(task).items():
            if content := output.files.get(name):
                with suppress(OSError):
                    write_atomically(path, content, durable=False, shared=True)
        self._finish(task, result)

    def _fail(self, task: _Task, error: str) -> None:
        self._finish(task, Result(problem_of(task.item), task.hardware, error=error))

    def _finish(self, task: _Task, result: Result) -> None:
        self._results[task.kind][result.problem.key] = result
        if self._settings.progress:
            fraction = sum(map(len, self._results.values())) / self._total
            counts = result.trials, result.trials, result.time, result.default_time, sum(result.failures.values())
            self._settings.progress(Progress(result.problem, *counts, fraction, result))
