"""What `tune` does for a generated folder: choosing the sources to tune, and timing those that were edited.

A table stores a variant's parameters, and plans and exports render it from the templates. An edit to a source would
therefore never ship. So edited sources take no part in the tuning; they are timed apart, for information only.
"""

import dataclasses
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelwright.backends import backend_for
from kernelwright.cli import formatting, terminal
from kernelwright.errors import InputError
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import EXTENSIONS, Target
from kernelwright.ops import Problem
from kernelwright.tuner.journal import read_history
from kernelwright.tuner.locks import temporary_files
from kernelwright.tuner.results import OUT_OF_BUDGET, Result, Trial
from kernelwright.tuner.search_space import Prerendered
from kernelwright.workloads import Workload


def sources_to_tune(work: Workload, device: Target | None) -> list[Prerendered]:
    """Each problem's unedited sources whose variants a table could hold. `device` is None for a cluster."""
    made_for = work.target
    assert made_for is not None
    device = device or made_for
    advice = f"generate it with --target {device.language} --profile {device.profile}"
    if not device.runs(made_for):
        raise InputError(
            f"{work.name} holds {made_for.language} sources for {made_for.profile}, which this device "
            f"({device.profile}) cannot run; choose another --device, or {advice}"
        )
    # Where we run the compiler, a profile is an instruction set, and its variants are not those of a better one.
    # Where a driver builds, a profile only stands in for a class of device, so the results are the device's own.
    for_instruction_set = not backend_for(made_for.language).load().driver_builds
    target = dataclasses.replace(made_for, cores=device.cores) if for_instruction_set else device
    chosen, illegal = [], 0
    for problem in dict.fromkeys(work.problems):
        space, kernels = VariantSpace(problem, target), work.kernels[problem]
        unedited = [kernel for kernel in kernels if kernel not in work.edited]
        legal = [kernel for kernel in unedited if space.admit(kernel.variant, kernel.version)]
        illegal += len(unedited) - len(legal)
        if legal:
            chosen.append(Prerendered(problem, legal, made_for, kernels[0].variant, for_instruction_set))
        elif unedited:
            raise InputError(f"no source of {problem.label} is a legal variant on this device; {advice}")
        else:
            terminal.notice(f"every source of {problem.label} was edited, so nothing is stored for it")
    if illegal:
        terminal.notice(f"{illegal} sources are not legal variants on this device and are left out; {advice}")
    if target.profile not in (device.profile, device.without(EXTENSIONS).profile):
        terminal.notice(
            f"the sources are for {target.profile}, so the winners go in a table for {target.profile}, which "
            f"`export --device TABLE` can name. To tune for this processor's {device.profile}, {advice}"
        )
    return chosen


def edited_kernels(work: Workload, problem: Problem) -> list[Kernel]:
    return [kernel for kernel in work.kernels.get(problem, ()) if kernel in work.edited]


def time_edits(work: Workload, tuned: Sequence[Result], tune: Callable[..., list[Result]]) -> set[Problem]:
    """Times the edited sources beside their problem's winner, and prints the times.

    Returns the problems that have a working source. `tune` is `kw.tune` with the command's device; its table and
    journals go to a temporary folder.
    """
    assert work.target is not None
    winners = {result.problem: result.variant for result in tuned}
    items = []
    for problem in dict.fromkeys(work.problems):
        # An edit is labelled with its file, so that it differs from the variant that it was made from.
        edits = [dataclasses.replace(k, variant=Variant(work.edited[k], {})) for k in edited_kernels(work, problem)]
        winner = [k for k in work.kernels[problem] if k.variant == winners.get(problem) and k not in work.edited]
        if edits:
            items.append(Prerendered(problem, [*winner, *edits], work.target))
    with temporary_files(), tempfile.TemporaryDirectory(prefix="kernelwright-edits-") as folder:
        results = tune(items, tables=folder, preset="exhaustive")
        histories = [read_history(Path(folder), result.hardware, result.problem.to_dict()) for result in results]

    rows, failures = [], []
    for result, history in zip(results, histories, strict=True):
        trials = {trial.variant.algorithm: trial for trial in history if not trial.variant.params}
        baseline = next((trial for trial in history if trial.variant == winners.get(result.problem)), None)
        for kernel in edited_kernels(work, result.problem):
            file = work.edited[kernel]
            # A source whose code equals another's gets no trial of its own.
            trial = trials.get(file) or next((trial for trial in history if trial.digest == kernel.digest), None)
            rows.append(_row(file, trial, baseline))
            if trial is None or trial.failure:
                failures.append((file, trial))
    terminal.table(["Source", ">Time", ">Winner", "Speed-up"], rows, "Edited sources: timed, but not stored")
    if kinds := Counter(trial.failure for _, trial in failures if trial):
        terminal.say(f"Failed edits: {', '.join(f'{count} {kind}' for kind, count in kinds.items())}")
    for file, trial in failures:
        terminal.notice(f"{file}: {trial.message if trial else OUT_OF_BUDGET}")
    return {result.problem for result in results if result.variant}


def _row(file: str, trial: Trial | None, winner: Trial | None) -> list[str]:
    time, winner_time = trial.time if trial else None, winner.time if winner else None
    shown = "failed" if trial and trial.failure else formatting.duration(time)
    return [file, shown, formatting.duration(winner_time), formatting.speedup(winner_time, time, None)]
