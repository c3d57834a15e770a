"""What the timer's worker holds: a few versions of one network, which share an arena and their packed weights."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelwright.backends.device import Device, DeviceArray, LaunchSequence
from kernelwright.gen.kernel import Kernel
from kernelwright.model.choices import Choices, Subject
from kernelwright.model.network import Network, Step
from kernelwright.model.stages import Stage
from kernelwright.model.workload import ModelWorkload
from kernelwright.ops import Problem
from kernelwright.runtime.layers import Built, Layer
from kernelwright.tuned.lookup import Choice, Lookup
from kernelwright.tuner.timing import Usage
from kernelwright.tuner.worker import Service


class Recipe(NamedTuple):
    """One version of the network. It has no weights, so it is quick to send."""

    layout: str
    options: Mapping[Subject, str]
    kernels: Sequence[Kernel]  # for each step that runs


class _SharingStage(Stage):
    """Takes a layer's packed weights from `packed`, if another version has the same kernel in that place."""

    def __init__(
        self, device: Device, network: Network, built: Mapping[Problem, Sequence[Built]], packed: dict[object, Layer]
    ) -> None:
        self._packed, self.keys = packed, list[object]()
        super().__init__(device, network, built)

    def _layer(self, step: Step, variants: Sequence[Built], places: Sequence[Any]) -> Layer:
        self.keys.append(key := (step.problem.name, step.problem, variants[0].program))
        if key not in self._packed:
            self._packed[key] = super()._layer(step, variants, places)
        return self._packed[key]._replace(places=places)


class NetworkService(Service):
    def __init__(self, folder: Path, device: Device | str, threads: int | None) -> None:
        super().__init__(folder, device, threads)
        self._source: object = None
        self._built: dict[tuple[Problem, str], Built] = {}
        self._packed: dict[object, Layer] = {}
        self._arena = self._device.empty((1,), "u8")
        self._sequences: list[LaunchSequence] = []

    def arrange(self, model: Path, size: Mapping[str, int], recipes: Sequence[Recipe]) -> list[tuple[int, int]]:
        """Makes these the versions that can be timed, and frees what only others needed.

        `model` holds a pickled ModelWorkload, and `size` has the values of its symbols. Returns the version and the
        step of each kernel that has not run yet.
        """
        self._sequences = []
        if self._source != (model, size):
            with model.open("rb") as file:
                self._workload: ModelWorkload = pickle.load(file)
            self._source, self._built, self._packed = (model, size), {}, {}
            self._networks: dict[object, Network] = {}
            self._ports: list[DeviceArray] = []
        earlier, self._built = self._built, {}
        known, self._networks = self._networks, {}
        stages, warm = [], set(self._packed)
        for layout, options, kernels in recipes:
            key = layout, frozenset(options.items())
            if key not in known:
                choices = Choices(Lookup(self._device.hardware, []), layout, options)
                known[key] = self._workload.rewritten(choices).at(size)
            network = self._networks[key] = known[key]
            built = {p: [self._program(p, k, size, earlier)] for p, k in zip(network.problems, kernels, strict=True)}
            stages.append(_SharingStage(self._device, network, built, self._packed))
        self._packed = {key: self._packed[key] for stage in stages for key in stage.keys}
        self._place(stages)
        places = {key: (version, step) for version, stage in enumerate(stages) for step, key in enumerate(stage.keys)}
        return [place for key, place in places.items() if key not in warm]

    def _program(
        self, problem: Problem, kernel: Kernel, size: Mapping[str, int], earlier: Mapping[tuple[Problem, str], Built]
    ) -> Built:
        if (key := (problem, kernel.digest)) not in self._built:
            self._built[key] = earlier.get(key) or Built(
                0, self._build_at(kernel, size), Choice(kernel.variant, "default")
            )
        return self._built[key]

    def _place(self, stages: Sequence[Stage]) -> None:
        """With one arena and one set of ports, each version finds the caches as a call of its own would leave them."""
        if (needed := max(stage.geometry.arena_bytes for stage in stages)) > self._arena.nbytes:
            self._arena = self._device.to_device(np.zeros(needed + needed // 8, np.uint8))
        self._ports = self._ports or stages[0].random_ports()
        for stage in stages:
            sequence, geometry = stage.sequence, stage.geometry
            sequence.release()
            sequence.arena, sequence.arena_bytes = self._arena, self._arena.nbytes
            sequence.resize(geometry)
            sequence.bind(self._ports)
            self._sequences.append(sequence)

    def time_steps(self, version: int, steps: Sequence[int]) -> tuple[list[float], bool]:
        """Also returns whether other work has disturbed them."""
        start = Usage.now()
        return self._sequences[version].time_steps(steps), self._is_disturbed(start)

    def time_call(self, version: int, repeats: int) -> tuple[list[float], bool]:
        start = Usage.now()
        return [self._sequences[version].time(repeats)], self._is_disturbed(start)

    def _is_disturbed(self, start: Usage) -> bool:
        return self._device.on_host and Usage.now().shows_contention(start, self._device.threads or 1)
