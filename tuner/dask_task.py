"""What runs on a Dask worker: listing its devices, and tuning one problem on one of them."""

import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelwright.backends import BACKENDS, backend_of, open_device, present_devices
from kernelwright.errors import DeviceError
from kernelwright.files import write_atomically
from kernelwright.tuned.table import Entry, Hardware, Table, problem_key, store
from kernelwright.tuner.budget import Budget
from kernelwright.tuner.finals import stored_entry
from kernelwright.tuner.locks import resource_name, temporary_files
from kernelwright.tuner.presets import Effort
from kernelwright.tuner.results import Progress, Result
from kernelwright.tuner.run import Run
from kernelwright.tuner.sampler import SamplerChoice
from kernelwright.tuner.search_space import Item, problem_of
from kernelwright.tuner.settings import Settings


class WorkerDevice(NamedTuple):
    """A device of a worker. Offers with the same `seat` are the same silicon."""

    device_id: tuple[str, str]
    spec: str
    hardware: Hardware


class TaskInput(NamedTuple):
    item: Item
    spec: str
    threads: int | None
    effort: Effort  # with this task's share of the budget
    max_seconds: float  # the seconds that the whole run has left
    sampler: SamplerChoice
    tables: list[Table]  # the caller's, for warm starts and for the entry to beat
    files: dict[str, bytes]  # the problem's journal and the device's ceilings, by their paths among the tables


class TaskOutput(NamedTuple):
    result: Result
    entry: Entry | None
    files: dict[str, bytes]


def list_worker_devices(device: str | None, threads: int | None) -> list[WorkerDevice]:
    """This worker's devices that match `device`: all for None, and every OpenCL device for "opencl"."""
    backends = [backend for backend in BACKENDS if device is None or device.strip().lower() == backend.name]
    opened = [one for backend in backends for one in present_devices(backend, threads)[0] if not one.emulated]
    if not backends:
        with suppress(DeviceError):
            opened.append(open_device(device, threads=threads))
    found = []
    for one in opened:
        with suppress(DeviceError):
            one.require_compiler()
            found.append(WorkerDevice((socket.gethostname(), resource_name(one)), one.spec, one.hardware))
    return found


def _stop_if_cancelled(_: Progress) -> None:
    """Dask cannot interrupt a task, so one whose caller has gone must notice."""
    from distributed import get_worker

    worker = get_worker()
    if worker.state.tasks[worker.get_current_task()].state == "cancelled":
        raise DeviceError("the run was cancelled")


def run_task(task: TaskInput) -> TaskOutput:
    clock = Budget(task.effort.budget, task.max_seconds)
    backend = backend_of(task.spec)
    device = open_device(task.spec, threads=task.threads if backend and "threads" in backend.options else None)
    problem = problem_of(task.item)
    with temporary_files(), tempfile.TemporaryDirectory(prefix="kernelwright-tables-") as name:
        folder = Path(name)
        for table in task.tables:
            store(folder, table.hardware, table.entries.values(), lambda new, old: False)
        for path, content in task.files.items():
            write_atomically(folder / path, content, durable=False)
        settings = Settings(folder, task.effort, clock, task.sampler, _stop_if_cancelled)
        result = Run([task.item], device, settings).results()[problem.key]
        entry = stored_entry(folder, device.hardware, problem_key(problem.to_dict())) if result.variant else None
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("trials/*/[!.]*")}
        return TaskOutput(result, entry, files)
