"""`kw.tune_kernel`."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelwright.backends import backend_for
from kernelwright.errors import Error, InputError, suggestion
from kernelwright.tuner.results import Result
from kernelwright.tuner.tune import tune
from kernelwright.workloads.declared import KEYS, kernel_class


def tune_kernel(
    source: str | os.PathLike[str],
    entry: str | Sequence[str],
    arguments: Mapping[str, Any],
    parameters: Mapping[str, Sequence[int | str | bool]],
    **options: Any,
) -> Result:
    """Tunes a plain C, OpenCL or CUDA file, with no class. `Runtime.plan(result.problem)` then runs the winner.

    `arguments` has the function's arguments in order: a number for a scalar, a NumPy array for an input, or a dict of
    `value`, `shape`, `dtype`, `role` and `range`. `options` are the other keys of a workload's [[kernel]] table, such
    as `launch`, `restrictions` and `expected`, and those of `kw.tune` for one device. Raises Error if no variant works.
    """
    of_tune = [name for name in inspect.signature(tune).parameters if name not in ("problems", "sizes", "cluster")]
    for name in options.keys() - {*KEYS, *of_tune}:
        raise InputError(f"tune_kernel has no option {name!r}; {suggestion(name, [*KEYS, *of_tune])}")
    table = {"source": source, "entry": entry, "arguments": arguments, "parameters": parameters}
    problem = kernel_class(table | {key: options.pop(key) for key in KEYS if key in options}, Path.cwd())()
    (result,) = tune(problem, options.pop("device", None) or backend_for(problem.language).name, **options)
    if result.variant is None:
        raise Error(f"{problem.label}: {result.error}")
    return result
