"""What runs on a Dask worker: listing its devices, and tuning one problem on one of them."""

import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelwright.backends import BACKENDS, open_device, present_devices
from kernelwright.errors import DeviceError
from kernelwright.files import write_atomically
from kernelwright.tuned.layers import problem_key
from kernelwright.tuned.table import Entry, Hardware, Table, store
from kernelwright.tuner.finals import stored_entry
from kernelwright.tuner.locks import resource_name, temporary_files
from kernelwright.tuner.results import Progress, Result
from kernelwright.tuner.run import Run
from kernelwright.tuner.search_space import Item, problem_of
from kernelwright.tuner.settings import Settings


class WorkerDevice(NamedTuple):
    """A device that a Dask worker can use."""

    device_id: tuple[str, str]  # the host and the resource: equal for two workers that share one physical device
    spec: str
    threads: int | None
    hardware: Hardware


class TaskInput(NamedTuple):
    item: Item
    settings: Settings  # with this task's device and its share of the budget
    tables: list[Table]  # the caller's, for warm starts and for the entry to beat
    files: dict[str, bytes]  # the problem's journal and the device's ceilings, by their paths in the tables folder


class TaskOutput(NamedTuple):
    result: Result
    entry: Entry | None
    files: dict[str, bytes]  # the same files as the task left them, and the record of the finals


def list_worker_devices(device: str | None, threads: int | None) -> list[WorkerDevice]:
    """This worker's devices that match `device`: all for None, and every OpenCL device for "opencl"."""
    backends = [b for b in BACKENDS if (not b.only_by_name if device is None else device.strip().lower() == b.name)]
    opened = [one for backend in backends for one in present_devices(backend, threads)[0] if not one.emulated]
    if not backends:
        with suppress(DeviceError):
            opened.append(open_device(device, threads=threads))
    found = []
    for one in opened:
        with suppress(DeviceError):
            one.require_compiler()
            found.append(WorkerDevice((socket.gethostname(), resource_name(one)), one.spec, one.threads, one.hardware))
    return found


def _stop_if_cancelled(_: Progress) -> None:
    """Ends the task if its caller has cancelled it or gone. Dask cannot interrupt a running task."""
    from distributed import get_worker

    worker = get_worker()
    if worker.state.tasks[worker.get_current_task()].state == "cancelled":
        raise DeviceError("the run was cancelled")


def run_task(task: TaskInput) -> TaskOutput:
    budget = task.settings.budget.restarted()
    problem = problem_of(task.item)
    with temporary_files(), tempfile.TemporaryDirectory(prefix="kernelwright-tables-") as name:
        folder = Path(name)
        for table in task.tables:
            store(folder, table.hardware, table.entries.values(), lambda new, old: False)
        for path, content in task.files.items():
            write_atomically(folder / path, content, durable=False)
        settings = task.settings._replace(tables=folder, budget=budget, progress=_stop_if_cancelled)
        result = Run([task.item], settings).results()[problem.key]
        entry = stored_entry(folder, result.hardware, problem_key(problem.to_dict())) if result.variant else None
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("trials/*/[!.]*")}
        return TaskOutput(result, entry, files)
