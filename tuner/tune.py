"""`kw.tune`."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kernelwright.backends.remote.board import Board, board_at
from kernelwright.errors import InputError, suggestion
from kernelwright.files import tables_folder
from kernelwright.gen.plain import Plain
from kernelwright.ops import Problem, fields
from kernelwright.ops.custom import is_plain
from kernelwright.tuned.layers import problem_key
from kernelwright.tuned.typical_sizes import at_each_size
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
    sizes: Sequence[Mapping[str, int]] | None = None,
    remote: str | None = None,
    remote_prefix: str | None = None,
) -> list[Result]:
    """Finds each problem's fastest correct variant on a device ("cpu" by default), and stores it in its table.

    `budget` is in seconds, for the whole run. `trials` is for each problem, and counts those of earlier runs,
    so the same call resumes. `preset` is "rapid", "normal" or "exhaustive". `sampler` is "surrogate", "tpe",
    "random" or an Optuna sampler. `progress` is called on this thread after each trial.

    Returns a result for each problem, in order. A problem that is listed several times is tuned once, with
    a larger share of the budget. `cluster` is the address of a Dask scheduler: each kind of device among its
    workers, or each that matches `device`, is then tuned, and has a result for each problem.

    A problem with open sizes is tuned at each of `sizes`, or by default at a spread of up to three, and has a result
    for each. Each of `sizes` gives values to open dimensions by their names, as in {"height": 480, "width": 640}.

    `remote` is a board whose device is tuned in place of this machine's: "ssh://[USER@]HOST[:PORT]" or
    "adb://[SERIAL]". `remote_prefix` goes before the runner's command line there, as in "taskset f0".
    """
    effort, sampler = Effort.of(budget, trials, preset), sampler_choice(sampler)
    board = board_to_tune(remote, remote_prefix, cluster)
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of one argument, such as print, not {progress!r}")
    listed = _at_each_size(_listed(problems), sizes)
    _warn_of_unused_parameters(map(problem_of, listed))
    # Layers that differ only in how their open sizes are spelled share an entry and a journal.
    first: dict[str, Item] = {}
    items = [first.setdefault(problem_key(problem_of(item).to_dict()), item) for item in listed]
    settings = Settings(device, threads, tables_folder(tables), effort, Budget(effort.budget), sampler, progress, board)
    if cluster is None:
        outcomes = [Run(items, settings).results()]
    else:
        from kernelwright.tuner.cluster import tune_on_cluster

        outcomes = tune_on_cluster(cluster, items, settings)
    return [
        dataclasses.replace(results[problem_of(tuned).key], problem=problem_of(item))
        for results in outcomes
        for item, tuned in zip(listed, items, strict=True)
        if problem_of(tuned).key in results
    ]


def board_to_tune(remote: str | None, prefix: str | None, cluster: str | None) -> Board | None:
    if remote is not None and cluster is not None:
        raise InputError(f"a run tunes the board {remote!r} or the cluster {cluster!r}; give only one of them")
    return board_at(remote, prefix)


def _warn_of_unused_parameters(problems: Iterable[Problem]) -> None:
    unused = {(one.op, name) for one in problems if is_plain(one) for name in Plain(one).unused_parameters()}
    for op, name in sorted(unused):
        warnings.warn(f"neither {op}'s source nor its launch uses the parameter {name}; check its name", stacklevel=3)


def _at_each_size(items: list[Item], sizes: Sequence[Mapping[str, int]] | None) -> list[Item]:
    """Repeats each open problem with each of the sizes as its typical values."""
    if sizes is not None:
        _check_sizes(sizes, list(dict.fromkeys(name for item in items for name in problem_of(item).size_symbols)))
    repeated: list[Item] = []
    for item in items:
        for problem in at_each_size(problem_of(item), sizes):
            if problem == problem_of(item):
                repeated.append(item)
            elif not isinstance(item, Prerendered):
                repeated.append(problem)
            elif (sources := item.at(problem)).kernels:
                repeated.append(sources)
    return repeated


def _check_sizes(sizes: Any, names: list[str]) -> None:
    if not (fields.is_sequence(sizes) and len(sizes) and all(isinstance(values, Mapping) for values in sizes)):
        raise InputError(f"sizes must be a list of dicts, such as [{{'height': 480, 'width': 640}}], not {sizes!r}")
    for name, value in (pair for values in sizes for pair in values.items()):
        if name not in names:
            advice = suggestion(name, names) if names else "all their sizes are fixed, so leave out `sizes`"
            raise InputError(f"the problems have no open size {name!r}; {advice}")
        fields.integer(f"the size {name!r}", value)


def _listed(problems: Item | Iterable[Item]) -> list[Item]:
    single = isinstance(problems, Problem | Prerendered | str) or not isinstance(problems, Iterable)
    items: list[object] = [problems] if single else list(problems)  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, Problem | Prerendered):
            raise InputError(f"tune needs a list of problems, such as [kw.ConvTranspose(...)], not {item!r}")
    return items  # type: ignore[return-value]
