"""What the commands do for a whole model: choosing its layout by measurement, exporting it, showing its profile."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernelwright.backends.device import Device
from kernelwright.cli import formatting, terminal
from kernelwright.ops.problem import LAYOUTS
from kernelwright.runtime import KernelLoader
from kernelwright.workloads import Workload

if TYPE_CHECKING:
    from kernelwright.model.profiles import Profile
    from kernelwright.model.runner import Model
    from kernelwright.model.workload import ModelWorkload

_RACE_SECONDS, _LEAST_ROUNDS, _MOST_ROUNDS = 1.5, 2, 15

PROFILE_HEADINGS = ("Nodes", "Kernel", "Input", ">Time", ">Share", ">Rate", "Algorithm", "Origin")


def _built(workload: "ModelWorkload", runtime: KernelLoader, layout: str, size: Mapping[str, int]) -> "Model":
    """`size` has the values of the open sizes at which the model is to be profiled."""
    from kernelwright.model.runner import Model

    model = Model(runtime, workload.network_for(runtime._lookup, layout))
    if size:
        model._resize(size)
    return model


def race_layouts(models: Mapping[str, "Model"]) -> dict[str, float]:
    """Returns each layout's seconds. The runs alternate and each layer's best time counts, to cancel out noise."""
    runs: dict[str, list[list[float]]] = {layout: [] for layout in models}
    end = time.monotonic() + _RACE_SECONDS
    for done in range(_MOST_ROUNDS):
        if done >= _LEAST_ROUNDS and time.monotonic() > end:
            break
        for layout, model in models.items():
            runs[layout].append([layer.seconds for layer in model.profile(1)])
    return {layout: sum(map(min, zip(*rounds, strict=True))) for layout, rounds in runs.items()}


class ModelTuning:
    """The steps before and after the tuning of a model's layers on a device. It runs at `size`, if it is open."""

    def __init__(self, device: Device, tables: Path, size: Mapping[str, int]) -> None:
        self._size, self._tables, self._runtime = size, tables, partial(KernelLoader, device, tables)

    def choose_layout(
        self, work: Workload, only: Sequence[str] | None, budget: float | None
    ) -> tuple[Workload, float | None]:
        """Runs the network in both layouts. Returns its layers in the faster one, and what is left of the budget."""
        model, runtime, start = work.model, self._runtime(), time.monotonic()
        building = len(set(work.problems)) * runtime._device.build_seconds
        # Comparing the layouts may take up to a third of a budget.
        if only or (budget is not None and budget < 3 * building):
            layout = model.best_layout(runtime._lookup)
            terminal.say(f"Tuning {model.name} in {layout}; a longer run on the whole model measures both layouts.")
        else:
            seconds = race_layouts({layout: _built(model, runtime, layout, self._size) for layout in LAYOUTS})
            layout = min(seconds, key=seconds.__getitem__)
            times = " and ".join(f"{formatting.duration(taken)} in {name}" for name, taken in seconds.items())
            terminal.say(f"{model.name} takes {times}; tuning it in {layout}.")
        left = budget and max(budget - (time.monotonic() - start), budget / 4)
        return dataclasses.replace(work, layouts=[layout]), left

    def show_result(self, model: "ModelWorkload") -> None:
        from kernelwright.model.profiles import Profile

        runtime = self._runtime()
        built = _built(model, runtime, model.best_layout(runtime._lookup), self._size)
        show_profile(Profile.measure(model.name, built), self._tables)


def profile_rows(profile: "Profile") -> list[list[str]]:
    return [
        [
            layer.name,
            str(layer.problem.get("op")),
            "×".join(map(str, layer.problem.get("input", ()))),
            formatting.duration(layer.seconds),
            f"{layer.seconds / profile.seconds:.1%}",
            formatting.rate(formatting.known_problem(layer.problem), layer.seconds),
            layer.variant.partition(" ")[0],
            layer.origin,
        ]
        for layer in profile.layers
    ]


def profile_summary(profile: "Profile") -> str:
    arena, peak = (f"{formatting.three_digits(size / 2**20)} MiB" for size in (profile.arena_bytes, profile.peak_bytes))
    kernels = "1 kernel takes" if len(profile.layers) == 1 else f"{len(profile.layers)} kernels take"
    return (
        f"In {profile.dtype} {profile.layout}, {kernels} {formatting.duration(profile.seconds)}. "
        f"The arena is {arena}; at most {peak} are alive at once."
    )


def show_profile(profile: "Profile", tables: Path) -> None:
    """Prints the profile, and stores it for the report."""
    terminal.table(PROFILE_HEADINGS, profile_rows(profile), f"{profile.model} on {profile.device}")
    terminal.say(profile_summary(profile))
    try:
        profile.store(tables)
    except OSError as error:
        terminal.notice(f"the profile cannot be kept in {tables} for the report: {error.strerror}")
