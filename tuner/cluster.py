"""Tuning on the workers of a Dask cluster, into local tables.

A task is one problem on one kind of device. Dask knows workers, but not that several may share a device,
so each physical device is given one task at a time, which any of its workers may run.
"""

import dataclasses
import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernelwright.errors import DeviceError, Error, InputError
from kernelwright.files import write_atomically
from kernelwright.tuned.table import Entry, Hardware, problem_key, read_folder, store
from kernelwright.tuner.ceilings import ceilings_path
from kernelwright.tuner.dask_task import TaskInput, TaskOutput, WorkerDevice, list_worker_devices, run_task
from kernelwright.tuner.finals import stored_entry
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

DeviceId = tuple[str, str]


@dataclass(eq=False)
class _Task:
    item: Item
    hardware: Hardware
    weight: float
    stored: Entry | None = None  # the local entry when the task went out


def tune_on_cluster(
    address: str, items: Sequence[Item], device: str | None, threads: int | None, settings: Settings
) -> list[dict[str, Result]]:
    """For each kind of device, the results by the problems' keys."""
    read_folder(settings.tables)  # a damaged table is found before any work
    try:
        # A client that finds this out by itself is left half made, and then delays the exit by half a minute.
        distributed.comm.registry.get_backend(distributed.comm.addressing.parse_address(address)[0])
    except (ValueError, TypeError):
        raise InputError(f"{address!r} is not a Dask scheduler's address, such as tcp://127.0.0.1:8786") from None
    try:
        client = distributed.Client(address, timeout=WAIT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise DeviceError(f"cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        try:
            cluster = _Cluster(client, device, threads)
            return _ClusterRun(cluster, items, settings).results()
        except (OSError, distributed.CancelledError) as error:
            raise DeviceError(
                f"lost the Dask scheduler at {address!r} ({error}); the results so far are stored"
            ) from error


class _Cluster:
    """The workers that are there now, and their devices."""

    def __init__(self, client: Any, device: str | None, threads: int | None) -> None:
        self.client, self.threads, self._device = client, threads, device
        self._listed: dict[str, list[WorkerDevice]] = {}
        with suppress(TimeoutError):
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        self.refresh()
        if not self._listed:
            raise DeviceError("the cluster has no worker; start one with `dask worker ADDRESS` beside each device")
        if not self.kinds():
            what = "a device" if device is None else f"the device {device!r}"
            raise DeviceError(f"none of the cluster's {len(self._listed)} workers has {what} and can build for it")

    def refresh(self) -> None:
        present = list(self.client.nthreads())
        self._listed = {worker: self._listed[worker] for worker in present if worker in self._listed}
        for worker in set(present) - self._listed.keys():
            try:
                answer = self.client.run(list_worker_devices, self._device, self.threads, workers=[worker])
            except OSError:
                continue  # it has just left
            except ImportError as error:
                raise DeviceError(f"the worker {worker} needs this kernelwright installed ({error})") from error
            self._listed[worker] = answer.get(worker, [])

    def kinds(self) -> dict[Any, Hardware]:
        listed = (listed.hardware for own in self._listed.values() for listed in own)
        return {hardware.identity: hardware for hardware in sorted(listed, key=lambda h: h.identity)}

    def devices(self) -> dict[DeviceId, dict[Any, tuple[str, list[str]]]]:
        """For each physical device and each kind that it serves as: its spec, and the workers that can use it."""
        devices: dict[DeviceId, dict[Any, tuple[str, list[str]]]] = defaultdict(dict)
        for worker, own in self._listed.items():
            for listed in own:
                spec, workers = devices[listed.device_id].setdefault(listed.hardware.identity, (listed.spec, []))
                if spec == listed.spec:
                    workers.append(worker)
        return devices


class _ClusterRun:
    def __init__(self, cluster: _Cluster, items: Sequence[Item], settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings
        self._tables, self._budget = settings.tables, settings.budget
        self._results: dict[Any, dict[str, Result]] = {identity: {} for identity in cluster.kinds()}
        self._out: dict[DeviceId, tuple[_Task, Any, list[str]]] = {}
        self._waiting = self._tasks(items)
        self._total = len(self._waiting)
        for hardware in cluster.kinds().values():
            store(self._tables, hardware, [])

    def _tasks(self, items: Sequence[Item]) -> list[_Task]:
        """The largest first. Times are not known beforehand, so the budget is split by the work to be done."""
        counts, tasks = Counter(problem_of(item).key for item in items), []
        for key, item in {problem_of(item).key: item for item in items}.items():
            problem, refusals = problem_of(item), []
            weight = math.sqrt(counts[key] * (problem.flops + 10 * problem.bytes_moved))
            for hardware in self._cluster.kinds().values():
                try:
                    search_space_of(item, hardware.target)
                    tasks.append(_Task(item, hardware, weight))
                except InputError as error:
                    refusals.append(error)  # such as a C kernel and a GPU
            if len(refusals) == len(self._cluster.kinds()):
                raise refusals[0]
        mean = sum(task.weight for task in tasks) / max(len(tasks), 1)
        for task in tasks:
            task.weight += mean  # the smallest problem needs its builds too
        return sorted(tasks, key=lambda task: -task.weight)

    def results(self) -> list[dict[str, Result]]:
        last_seen = dict.fromkeys(self._results, time.monotonic())
        while (self._waiting or self._out) and time.monotonic() < self._budget.hard_deadline + 0.5:
            self._cluster.refresh()
            devices = self._cluster.devices()
            self._collect(devices)
            for device_id in sorted(devices.keys() - self._out.keys()):
                self._submit(device_id, devices)
            last_seen |= dict.fromkeys(self._cluster.kinds(), time.monotonic())
            for task in [t for t in self._waiting if time.monotonic() > last_seen[t.hardware.identity] + WAIT_SECONDS]:
                self._waiting.remove(task)
                self._fail(task, "every worker with this device was lost; the same command resumes")
            time.sleep(0.1)
        for task in self._waiting + [task for task, _, _ in self._out.values()]:
            self._fail(task, OUT_OF_BUDGET)
        return list(self._results.values())

    def _submit(self, device_id: DeviceId, devices: dict[DeviceId, dict[Any, tuple[str, list[str]]]]) -> None:
        mine = [task for task in self._waiting if task.hardware.identity in devices[device_id]]
        if not mine:
            return
        task = mine[0]
        self._waiting.remove(task)
        # What this seat has yet to do, if each task is as likely to go to any seat of its kind.
        load = sum(t.weight / sum(t.hardware.identity in kinds for kinds in devices.values()) for t in mine)
        effort = self._settings.effort._replace(budget=max(self._budget.left * min(task.weight / load, 1), 0.1))
        problem = problem_of(task.item).to_dict()
        task.stored = stored_entry(self._tables, task.hardware, problem_key(problem))
        paths = journal_path(self._tables, task.hardware, problem), ceilings_path(self._tables, task.hardware)
        files = {str(path.relative_to(self._tables)): path.read_bytes() for path in paths if path.is_file()}
        spec, workers = devices[device_id][task.hardware.identity]
        tables = list(read_folder(self._tables).values())
        order = TaskInput(
            task.item, spec, self._cluster.threads, effort, self._budget.left, self._settings.sampler, tables, files
        )
        # In a closure, so that Dask does not look through the order for tasks of its own.
        future = self._cluster.client.submit(lambda: run_task(order), workers=workers, pure=False)
        self._out[device_id] = task, future, workers

    def _collect(self, devices: dict[DeviceId, dict[Any, tuple[str, list[str]]]]) -> None:
        for device_id, (task, future, workers) in list(self._out.items()):
            _, present = devices.get(device_id, {}).get(task.hardware.identity, ("", []))
            if not set(workers) & set(present):
                # While one of the seat's workers lives, Dask itself moves the task there.
                future.cancel()
                self._waiting.insert(0, task)
            elif not future.done():
                continue
            else:
                try:
                    output = future.result(timeout=2)
                except TimeoutError:
                    continue  # the result was lost with its worker, and is being computed again
                except (Error, distributed.KilledWorker) as error:
                    self._fail(task, str(error))
                else:
                    self._merge(task, output)
            del self._out[device_id]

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
        for path in (
            journal_path(self._tables, task.hardware, result.problem.to_dict()),
            ceilings_path(self._tables, task.hardware),
        ):
            if content := output.files.get(str(path.relative_to(self._tables))):
                with suppress(OSError):
                    write_atomically(path, content, durable=False)
        self._finish(task, result)

    def _fail(self, task: _Task, error: str) -> None:
        self._finish(task, Result(problem_of(task.item), task.hardware, error=error))

    def _finish(self, task: _Task, result: Result) -> None:
        self._results[task.hardware.identity][result.problem.key] = result
        if self._settings.progress:
            fraction = sum(map(len, self._results.values())) / self._total
            counts = result.trials, result.trials, result.time, result.default_time, sum(result.failures.values())
            self._settings.progress(Progress(result.problem, *counts, fraction, result))
