"""A workload: a list of problems, with the model or the generated sources that they come from."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kernelwright.errors import InputError, suggestion
from kernelwright.gen.kernel import Kernel
from kernelwright.gen.target import Target
from kernelwright.ops import CustomProblem, Problem, problem_from_dict
from kernelwright.tuned.lookup import Lookup

MAX_PROBLEMS = 10_000

# Fields that only some dtypes have.
_DTYPE_FIELDS = ("precision", "weight_dtype", "weight_symmetric")


@dataclass(frozen=True)
class Workload:
    name: str
    problems: Sequence[Problem]  # in the source's order; equal ones may repeat under other names
    notices: Sequence[str] = ()  # for the user, such as the layers of a model that were left out
    scripts: Sequence[Path] = ()  # the Python and TOML files that define the user's own kernels
    model: Any = None  # of an ONNX file
    layouts: Sequence[str] = ()  # those of the model's networks whose layers are the problems
    parts: Sequence[Any] = ()  # in place of `model`, where a fallback runs the nodes between them
    patterns: Sequence[str] = ()  # those of `only`
    # The rest is only for a generated folder.
    target: Target | None = None  # what its sources were made for
    kernels: Mapping[Problem, Sequence[Kernel]] = field(default_factory=dict)  # the default first
    edited: Mapping[Kernel, str] = field(default_factory=dict)  # the kernels that were edited, with their files
    sizes: Sequence[dict[str, int]] = ()  # the values of the open sizes at which it is to be tuned

    @property
    def language(self) -> str | None:
        """The language that all the problems are written in, as generated sources and own kernels are; else None."""
        if self.target:
            return self.target.language
        languages = {p.language if isinstance(p, CustomProblem) else None for p in self.problems}
        return languages.pop() if len(languages) == 1 else None

    def only(self, patterns: Sequence[str]) -> "Workload":
        """The problems whose name or operator matches one of the patterns, which may hold * and ?."""
        for pattern in patterns:
            if not any(_matches(problem, pattern) for problem in self.problems):
                names = dict.fromkeys(problem.name or problem.op for problem in self.problems)
                raise InputError(f"{self.name} has no problem {pattern!r}; {suggestion(pattern, list(names)[:100])}")
        chosen = [p for p in self.problems if any(_matches(p, pattern) for pattern in patterns)]
        return dataclasses.replace(self, problems=chosen, patterns=patterns) if patterns else self

    def for_device(self, lookup: Lookup, best_layout: bool = False, others: Sequence[Target] = ()) -> "Workload":
        """With a model's layers as that device runs them: in each of `layouts`, or in the device's best."""
        if not (models := [self.model] if self.model else self.parts):
            return self
        networks = [
            model.network_for(lookup, layout, others)
            for model in models
            for layout in ([None] if best_layout else self.layouts)
        ]
        problems = [problem for network in networks for problem in network.problems]
        return dataclasses.replace(self, problems=problems).only(self.patterns)

    def recast(self, layouts: Sequence[str], dtype: str | None) -> "Workload":
        """Gives each problem the dtype and a copy in each layout. A problem without such a field is left as it is."""
        problems: list[Problem] = []
        for problem in self.problems:
            data = problem.to_dict() | {"name": problem.name}
            if dtype and data.get("dtype", dtype) != dtype:
                data = {key: value for key, value in data.items() if key not in _DTYPE_FIELDS} | {"dtype": dtype}
            forms = [data | {"layout": layout} for layout in layouts if "layout" in data] or [data]
            try:
                problems += map(problem_from_dict, forms)
            except InputError as error:
                raise InputError(f"{problem.label}: {error}") from error
        if self.target is None:
            return dataclasses.replace(self, problems=problems)
        # A generated source's layout and dtype cannot change, so there the options only select among the problems.
        if not (present := [problem for problem in self.problems if problem in problems]):
            raise InputError(f"{self.name} has no sources in that layout and dtype; give those to `generate`")
        return dataclasses.replace(self, problems=present)


def _matches(problem: Problem, pattern: str) -> bool:
    wanted = pattern.casefold()
    return any(text == wanted or fnmatchcase(text, wanted) for text in (problem.name.casefold(), problem.op))
