"""kernelwright tune"""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import rich.progress
import typer

from kernelwright.backends import backend_for, open_device
from kernelwright.cli import formatting, models, options, terminal
from kernelwright.errors import InputError
from kernelwright.files import tables_folder
from kernelwright.gen.kernel import Kernel
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target
from kernelwright.ops import Problem
from kernelwright.workloads import Workload

if TYPE_CHECKING:
    from kernelwright.tuner.results import Progress, Result

_UNITS = {"h": 3600, "m": 60, "s": 1}
_SPAN = r"(\d+\.?\d*|\.\d+)\s*(?:(h)(?:ours?|rs?)?|(m)(?:in(?:ute)?s?)?|(s)(?:ec(?:ond)?s?)?)\s*"


def tune(
    workload: options.WorkloadArgument,
    device: options.DeviceOption = None,
    layout: options.LayoutOption = None,
    dtype: options.DtypeOption = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="For the whole run, as in 90s, 10m or 1h30m.")
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="The most candidates for each problem.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="P", help="rapid, normal or exhaustive.")] = None,
    sampler: Annotated[str | None, typer.Option(metavar="S", help="surrogate (the default), tpe or random.")] = None,
    threads: options.ThreadsOption = None,
    tables: options.TablesOption = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Tune on a Dask scheduler's workers.")] = None,
) -> None:
    """Find each problem's fastest variant and store it. The same command resumes an interrupted run."""
    seconds = None if budget is None else parse_duration(budget)
    work = options.open_workload(workload, layout, dtype, only, shape)
    from kernelwright.tuner.presets import Effort
    from kernelwright.tuner.search_space import Prerendered
    from kernelwright.tuner.tune import tune as tune_problems

    device = device or _implied_device(work)
    whole = models.ModelTuning(device, threads, tables_folder(tables)) if work.model and not cluster else None
    if whole and not layout:
        Effort.of(seconds, trials, preset)  # refuses bad options before the model is built
        work, seconds = whole.narrow(work, only, seconds)
    problems: Sequence[Any] = work.problems
    if work.target:
        target = work.target if cluster else open_device(device, threads=threads).target
        problems = [Prerendered(problem, kernels) for problem, kernels in _usable_kernels(work, target).items()]
    try:
        with terminal.progress_bars() as bars:
            results = tune_problems(
                problems,
                device=device,
                tables=tables_folder(tables),
                budget=seconds,
                trials=trials,
                preset=preset,
                threads=threads,
                sampler=sampler,
                cluster=cluster,
                progress=_Display(bars, len(set(work.problems))),
            )
    except KeyboardInterrupt:
        terminal.notice("interrupted. The winners so far are stored, and the same command resumes")
        raise typer.Exit(130) from None
    _summarize(results)
    if any(result.variant is None for result in results):
        raise typer.Exit(1)
    if whole and not only:
        whole.show_result(work.model)


def parse_duration(text: str) -> float:
    """Seconds. A bare number is in seconds too."""
    spelled = re.sub(r"^([\d.]+)$", r"\1s", text.strip().lower())
    if re.fullmatch(f"(?:{_SPAN})+", spelled):
        seconds = sum(float(number) * _UNITS["".join(unit)] for number, *unit in re.findall(_SPAN, spelled))
        if seconds > 0:
            return seconds
    raise InputError(f"--budget must be a positive time such as 90s, 10m or 1h30m, not {text!r}")


def _implied_device(work: Workload) -> str | None:
    """The only kind that a workload in one language can run on. None leaves the choice to the tuner."""
    return None if work.language is None else backend_for(work.language).name


def _usable_kernels(work: Workload, target: Target) -> dict[Problem, list[Kernel]]:
    """Those sources of a generated folder whose variants a plan on the target could take from a table."""
    assert work.target is not None
    advice = f"generate it with --target {target.language} --profile {target.profile}"
    if not target.runs(work.target):
        raise InputError(
            f"{work.name} holds {work.target.language} sources for {work.target.profile}, which this device "
            f"({target.profile}) cannot run; choose another --device, or {advice}"
        )
    usable = {}
    for problem in work.problems:
        space = VariantSpace(problem, target)
        usable[problem] = [k for k in work.kernels[problem] if space.admit(k.variant, k.version)]
        if not usable[problem]:
            raise InputError(f"no source of {problem.label} is a legal variant on this device; {advice}")
    if left_out := sum(len(work.kernels[problem]) - len(kernels) for problem, kernels in usable.items()):
        terminal.notice(f"{left_out} sources are not legal variants on this device and are left out; {advice}")
    return usable


class _Display:
    """A bar for the run and one for the problem at hand; without a terminal, a line for each result."""

    def __init__(self, bars: rich.progress.Progress, count: int) -> None:
        self.bars, self.count = bars, count
        self.whole = bars.add_task("Tuning", total=1, status="")
        self.part = bars.add_task("", total=None, status="", visible=False)
        self.current: Problem | None = None
        self.finished: set[Problem] = set()

    def __call__(self, progress: "Progress") -> None:
        problem = progress.problem
        name = terminal.printable(problem.label)
        status = f"{progress.trials} tried, best {formatting.duration(progress.best)}"
        if progress.default_time:
            status += f" ({formatting.speedup(progress.default_time, progress.best)})"
        if progress.failures:
            status += f", {progress.failures} failed"
        if problem != self.current:
            self.bars.remove_task(self.part)
            self.current, self.part = problem, self.bars.add_task(name, total=None, status=status)
        self.bars.update(self.part, total=progress.planned, completed=progress.trials, status=status)
        if progress.result:
            self.finished.add(problem)
            if self.bars.disable:
                terminal.err.print(f"[{progress.fraction:4.0%}] {name}: {status}", soft_wrap=True)
        self.bars.update(self.whole, completed=progress.fraction, status=f"{len(self.finished)}/{self.count} problems")


def _summarize(results: Sequence["Result"]) -> None:
    for hardware in dict.fromkeys(result.hardware for result in results):
        own = list({result.problem: result for result in results if result.hardware == hardware}.values())
        headings = ["Problem", "Data", ">Default", ">Tuned", ">Speed-up", ">Rate", ">Trials"]
        terminal.table(headings, map(_row, own), str(hardware))
        if len(gains := [result.speedup for result in own if result.speedup]) > 1:
            terminal.say(f"Speed-up over the defaults: {statistics.geometric_mean(gains):.2f}× (geometric mean)")
        if failures := sum((Counter(result.failures) for result in own), Counter[str]()):
            terminal.say(f"Failed candidates: {', '.join(f'{n} {kind}' for kind, n in failures.items())}")
        for path in {result.table for result in own if result.table}:
            terminal.say(f"Stored in {path}")
    for result in results:
        if result.variant is None:
            terminal.error(f"{result.problem.label}: {result.error}")


def _row(result: "Result") -> list[str]:
    time = result.time if result.variant else None
    return [
        result.problem.label,
        formatting.form(result.problem.to_dict()),
        formatting.duration(result.default_time),
        formatting.duration(time) if time else "failed",
        formatting.speedup(result.default_time, time),
        formatting.rate(result.problem, time),
        str(result.trials),
    ]
