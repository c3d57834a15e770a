"""kernelwright tune --tolerance"""

import math
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernelwright.backends.device import Device
from kernelwright.cli import data_files, formatting, terminal
from kernelwright.cli.tune_model import tune_model
from kernelwright.errors import InputError
from kernelwright.model.onnx_file import read_file
from kernelwright.model.tolerance import stored_precisions, subject_of
from kernelwright.model.tuning.precisions import Found, PrecisionSearch, Sample
from kernelwright.runtime import KernelLoader
from kernelwright.tuned.table import store
from kernelwright.tuner.budget import Budget
from kernelwright.tuner.locks import DeviceLock
from kernelwright.tuner.process import OutOfTime
from kernelwright.tuner.results import Result
from kernelwright.tuner.settings import Settings

if TYPE_CHECKING:
    from kernelwright.cli.pictures import Pictures

MOST_SAMPLES = 32
# Of a budget. The rest goes to the kernels of the precisions that were chosen.
_SEARCH_SHARE = 0.5
_LEAST_FOR_KERNELS = 3.0  # seconds


class Goal(NamedTuple):
    model: Path
    shapes: Mapping[str, Sequence[int | None]]
    samples: Sequence[Sample]
    tolerance: float


def read_samples(
    model: Path, given: Sequence[str], shapes: Mapping[str, Sequence[int | None]], pictures: "Pictures"
) -> list[Sample]:
    """The arguments are as `run` takes them. But each .npz file, and each file for a lone input, is a sample."""
    wanted = data_files.wanted_inputs(read_file(model), shapes)
    if wanted and not given:
        raise InputError(
            f"--tolerance needs sample inputs to measure the error on. Name files or a folder after {model.name}, "
            f"as for `kernelwright run`, for its inputs ({', '.join(wanted)})"
        )
    calls: list[Mapping[str, Path]] = []
    are_whole = len(wanted) == 1 or all(map(_archives, given))
    for group in [[text] for text in given] if are_whole and given else [list(given)]:
        if len(group) == 1 and (archives := _archives(group[0])):
            calls += [dict.fromkeys(wanted, path) for path in archives]
        else:
            files = data_files.files_by_input(group, list(wanted))
            calls += data_files.calls_in_folders(files).values() or [files]
    if len(calls) > MOST_SAMPLES:
        terminal.notice(f"the error is measured on {MOST_SAMPLES} of the {len(calls)} samples, evenly spread")
        calls = [calls[number * len(calls) // MOST_SAMPLES] for number in range(MOST_SAMPLES)]
    return [
        Sample(" with ".join(dict.fromkeys(map(str, files.values()))), data_files.read(files, wanted, pictures).arrays)
        for files in calls
    ]


def _archives(text: str) -> list[Path]:
    path = Path(text).expanduser()
    paths = sorted(path.glob("[!.]*")) if path.is_dir() else [path] if path.exists() or "=" not in text else []
    return [each for each in paths if each.suffix.lower() == data_files.ARCHIVE]


class PrecisionTuning:
    def __init__(self, goal: Goal, layout: str | None, device: Device, settings: Settings) -> None:
        model, shapes, samples, tolerance = goal
        self._name, self._layout, self._tolerance, self._count = model.name, layout, tolerance, len(samples)
        self._device, self._settings, self._subject = device, settings, subject_of(model, tolerance)
        store(settings.tables, device.hardware, [])  # finds a damaged or read-only table before any work
        loader = partial(KernelLoader, device, settings.tables)
        self._earlier = None
        with suppress(InputError):
            self._earlier = stored_precisions(model, tolerance, loader()._lookup)
        with terminal.err.status("Running the samples in f32"):
            self._search = PrecisionSearch(model, shapes, layout, samples, tolerance, loader)

    def run(self, sizes: Sequence[Mapping[str, int]]) -> list[Result]:
        """Chooses the precisions, and then tunes the network in those. An interruption keeps the best so far."""
        budget, search, results = self._settings.budget, self._search, None
        try:
            with terminal.err.status("Choosing the precisions"), self._device_lock():
                search.run(budget.start + _SEARCH_SHARE * budget.seconds, self._earlier)
            start, found = time.monotonic(), self._confirm()
            rest = budget.left - (time.monotonic() - start)
            if rest > _LEAST_FOR_KERNELS:
                settings = self._settings._replace(budget=Budget(rest))
                with suppress(OutOfTime):
                    results = tune_model(search.read(found.precisions), self._layout, sizes, self._device, settings)
                found = self._confirm()  # other variants round differently
        except KeyboardInterrupt:
            if search.accepted[1:]:
                self._confirm()
            raise
        self._summarize(found)
        return results or []

    def _device_lock(self) -> AbstractContextManager[None]:
        return DeviceLock(self._device, threading.Event()).held(lambda: math.inf)

    def _confirm(self) -> Found:
        with self._device_lock():
            found = self._search.confirmed()
        entry = found.entry(self._subject, self._name, self._count, self._device.toolchain)
        store(self._settings.tables, self._device.hardware, [entry], lambda *_: True)
        return found

    def _summarize(self, found: Found) -> None:
        within, samples = f"Within {self._tolerance:g}", f"{self._count} sample{'s' * (self._count != 1)}"
        if not found.precisions.layers:
            terminal.say(f"{within} on {samples}, nothing was faster than f32, so every layer stays in f32.")
            return
        counts = Counter(found.precisions.layers.get(label, "f32") for label in self._search.labels)
        layers = ", ".join(f"{count} in {name}" for name, count in counts.most_common())
        gain = formatting.speedup(found.f32_seconds, found.seconds, found.spread)
        terminal.say(
            f"{within}, the layers are: {layers}. The largest error against f32 is {found.error:.1e}, on {samples}."
        )
        terminal.say(
            f"{self._name} takes {formatting.duration(found.seconds)}, against "
            f"{formatting.duration(found.f32_seconds)} in f32: {gain}. "
            f"To use this, give --tolerance {self._tolerance:g}, or tolerance={self._tolerance:g} to load_model."
        )
