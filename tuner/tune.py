"""`kw.tune`."""

import dataclasses
import os
from collections.abc import Callable, Iterable

from kernelwright.errors import InputError
from kernelwright.files import tables_folder
from kernelwright.ops import Problem
from kernelwright.tuner.budget import Budget
from kernelwright.tuner.presets import Effort
from kernelwright.tuner.results import Progress, Result
from kernelwright.tuner.run import Run
from kernelwright.tuner.sampler import SamplerChoice, sampler_choice
from kernelwright.tuner.search_space import Item, Prerendered, problem_of
from kernelwright.tuner.settings import Settings


def tune(
    problems: Item | Iterable[Item],
    device: str | None = None,
    *,
    tables: str | os.PathLike[str] | None = None,
    budget: float | None = None,
    trials: int | None = None,
    preset: str | None = None,
    threads: int | None = None,
    sampler: SamplerChoice = None,
    cluster: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> list[Result]:
    """Finds each problem's fastest correct variant on a device ("cpu" by default), and stores it in its table.

    `budget` is in seconds, for the whole run. `trials` is for each problem, and counts those of earlier runs,
    so the same call resumes. `preset` is "rapid", "normal" or "exhaustive". `sampler` is "surrogate", "tpe",
    "random" or an Optuna sampler. `progress` is called on this thread after each trial.

    Returns a result for each problem, in order. A problem that is listed several times is tuned once, with
    a larger share of the budget. `cluster` is the address of a Dask scheduler: each kind of device among its
    workers, or each that matches `device`, is then tuned, and has a result for each problem.
    """
    effort, sampler = Effort.of(budget, trials, preset), sampler_choice(sampler)
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of one argument, such as print, not {progress!r}")
    items = _listed(problems)
    settings = Settings(device, threads, tables_folder(tables), effort, Budget(effort.budget), sampler, progress)
    if cluster is None:
        outcomes = [Run(items, settings).results()]
    else:
        from kernelwright.tuner.cluster import tune_on_cluster

        outcomes = tune_on_cluster(cluster, items, settings)
    listed = list(map(problem_of, items))
    return [dataclasses.replace(results[p.key], problem=p) for results in outcomes for p in listed if p.key in results]


def _listed(problems: Item | Iterable[Item]) -> list[Item]:
    single = isinstance(problems, Problem | Prerendered | str) or not isinstance(problems, Iterable)
    items: list[object] = [problems] if single else list(problems)  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, Problem | Prerendered):
            raise InputError(f"tune needs a list of problems, such as [kw.ConvTranspose(...)], not {item!r}")
    return items  # type: ignore[return-value]
