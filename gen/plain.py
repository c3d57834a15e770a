"""The one algorithm of a user's plain file: the parameters as definitions, and then the file as it is."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from kernelwright.errors import InputError, suggestion
from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.custom import MAX_POINTS, Custom, fits, launch_of, version_of, workspace
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.dialects.c_source import Call, code_of, external_names, isolated
from kernelwright.gen.kernel import Launch, Params, Variant
from kernelwright.gen.restricted import Rule, Search, holds
from kernelwright.gen.target import Target
from kernelwright.ops.arithmetic import Expression, Point
from kernelwright.ops.custom import CustomProblem, call_own, is_plain, listed_setting, setting, source_of
from kernelwright.ops.problem import field_values

_CALL = re.compile(r"\s*([A-Za-z_]\w*)\s*(?:\(([\w\s,]*)\)\s*)?", re.ASCII)
# So many variants are watched for the parameters that their launches read.
_WATCHED_VARIANTS = 100


class Plain(Custom):
    def __init__(self, problem: CustomProblem) -> None:
        self.name, self._problem, self._fields = problem.op, problem, field_values(problem)
        self._source, self._calls = source_of(problem), _calls(problem)
        self.version = version_of(repr((self._source.text, self._source.flags, self._calls)))
        self._cost: float | None = None
        self._space = {name: tuple(dict.fromkeys(values)) for name, values in problem.parameters.items()}
        for name, values in self._space.items():
            if broken := [value for value in values if re.search(r"[\r\n]|\\$", str(value))]:
                raise InputError(f"parameter {name} becomes a definition, so {broken[0]!r} must be one line")

    def space(self, problem: CustomProblem, target: Target) -> Space:
        return self._space

    @cached_property
    def _restrictions(self) -> list[Rule]:
        """The expressions with the fewest names come first, as they are decided the soonest."""
        given, known = listed_setting(self._problem, "restrictions", str | Callable), [*self._space, *self._fields]
        expressions = [Expression(text, f"{self.name}'s restriction", known) for text in given if isinstance(text, str)]
        functions = [as_rule(function, known) for function in (*given, self._problem.legal) if callable(function)]
        return [*sorted(expressions, key=lambda expression: len(expression.names)), *functions]

    def _rules(self, target: Target) -> list[Rule]:
        def has_room(values: Params) -> bool:
            return fits(target, self._launches(values), workspace(self._problem, values))

        return [*self._restrictions, has_room]

    def _search(self, target: Target) -> Search:
        return Search(self.name, self._space, self._rules(target), self._fields)

    def legal(self, problem: CustomProblem, target: Target, params: Params) -> bool:
        values = {**self._fields, **params}
        return all(holds(rule, values) for rule in self._rules(target))

    def guesses(self, problem: CustomProblem, target: Target) -> Iterable[Params]:
        """The baseline, or else the first legal point."""
        baseline, search = setting(problem, "baseline", {}), self._search(target)
        if not isinstance(baseline, Mapping):
            raise InputError(f"{self.name}'s baseline must give parameters their values by name, not {baseline!r}")
        for name, value in baseline.items():
            if name not in self._space:
                raise InputError(f"{self.name}'s baseline has no parameter {name!r}; {suggestion(name, self._space)}")
            if not any(type(option) is type(value) and option == value for option in self._space[name]):
                raise InputError(f"{self.name}'s baseline has {name}={value!r}, which is not among {self._space[name]}")
        if (first := search.first(baseline)) is None:
            raise InputError(
                f"{problem.label} has no legal variant{f' with the baseline {baseline}' * bool(baseline)} on "
                f"{target.profile} devices; see its restrictions, and the sizes of its work groups and local memory"
            )
        return [first]

    def _variant(self, point: tuple[Any, ...]) -> Variant:
        return Variant(self.name, dict(zip(self._space, point, strict=True)))

    def _points(self, target: Target) -> list[tuple[Any, ...]]:
        points = list(itertools.islice(self._search(target).points(), MAX_POINTS + 1))
        if len(points) > MAX_POINTS:
            raise InputError(
                f"{self.name} has more than {MAX_POINTS:,} legal combinations; list fewer values, or add restrictions"
            )
        return points

    def variants(self, problem: CustomProblem, target: Target) -> Iterator[Variant]:
        return map(self._variant, self._points(target))

    def shuffled(self, problem: CustomProblem, target: Target) -> Iterator[Variant | None]:
        points = self._points(target)
        return (self._variant(points[i]) for i in np.random.default_rng(0).permutation(len(points)).tolist())

    def cost(self, problem: CustomProblem, target: Target, params: Params) -> float:
        if self._cost is None:  # it is asked for each listed variant
            self._cost = super().cost(problem, target, params)
        return self._cost

    @cached_property
    def _has_launch(self) -> bool:
        """A C function needs none: it is then called once."""
        return type(self._problem).launch is not CustomProblem.launch or DIALECTS[self._problem.language].work_groups

    def _launches(self, values: Params) -> tuple[Launch, ...]:
        problem, count = self._problem, len(self._calls)
        given = call_own(problem.launch, Point(values)) if self._has_launch else [1] * count
        # One launch's sizes may stand alone, or in a list.
        each = [given] if count == 1 and not (isinstance(given, list | tuple) and len(given) == 1) else given
        if not isinstance(each, list | tuple) or len(each) != count:
            raise InputError(f"{self.name} has {count} entries, so launch() must list {count} launches, not {given!r}")
        return tuple(launch_of(problem, *call, sizes) for call, sizes in zip(self._calls, each, strict=True))

    def blueprint(self, problem: CustomProblem, target: Target, params: Params) -> Blueprint:
        dialect, values = DIALECTS[target.language], {**self._fields, **params}
        launches = self._launches(values)
        text = "".join(f"#define {name} {int(v) if isinstance(v, bool) else v}\n" for name, v in params.items())
        context: dict[str, Any] = {"launches": launches}
        if dialect.work_groups:
            text += self._source.text
        else:  # a wrapper gives each call the signature that a task has
            code = code_of(self._source.text)
            context = {"calls": [Call.of(launch, code, self._has_launch) for launch in launches]}
            launches = tuple(launch._replace(function=f"kw_call{number}") for number, launch in enumerate(launches))
            text += isolated(self._source.text, external_names(code), params)
        return Blueprint(dialect.plain, context, launches, buffers=workspace(problem, values), verbatim=text)

    def unused_parameters(self) -> list[str]:
        """Those that neither the source nor the launch uses."""
        used = set(re.findall(r"\w+", code_of(self._source.text, directives=True)))
        used.update(*(re.findall(r"\w+", str(value)) for values in self._space.values() for value in values))

        class Watched(dict[str, Any]):
            def __getitem__(self, name: str) -> Any:
                used.add(name)
                return super().__getitem__(name)

        # Each value is tried, because a launch may read one parameter only at some values of another.
        search = Search(self.name, self._space, self._restrictions, self._fields)
        choices = ({name: value} for name, values in self._space.items() for value in values)
        for choice in itertools.islice(choices, _WATCHED_VARIANTS):
            if not used >= self._space.keys() and (point := next(search.points(choice), None)):
                values = Watched(self._fields | dict(self._variant(point).params))
                self._launches(values)
                workspace(self._problem, values)
        return [name for name in self._space if name not in used]


def as_rule(function: Callable[..., Any], known: Iterable[str]) -> Rule:
    """A user's function takes `p`, or else the values that its own arguments are named after."""
    names = list(inspect.signature(function).parameters)
    if names and set(names) <= set(known) and names != ["p"]:
        return lambda values: call_own(function, *[values[name] for name in names])
    return lambda values: call_own(function, Point(values))


def _calls(problem: CustomProblem) -> list[tuple[str, tuple[str, ...]]]:
    """Each launch's function and arguments. An entry is a name, or a call such as "finish(partial, total)"."""
    names, calls = tuple(tensor.name for tensor, _ in problem._tensors), []
    for entry in listed_setting(problem, "entry") or [problem.op]:
        if not (match := _CALL.fullmatch(entry)):
            raise InputError(f"{problem.op}'s entry must be a name, or a call as in 'f(x, y)', not {entry!r}")
        arguments = names if match[2] is None else tuple(re.findall(r"\w+", match[2]))
        for name in arguments:
            if name not in names:
                raise InputError(f"the entry {entry!r} takes {name!r}, which is no argument; {suggestion(name, names)}")
            if arguments.count(name) > 1:
                raise InputError(f"the entry {entry!r} takes {name} twice; a launch may take each argument once")
        calls.append((match[1], arguments))
    return calls


def own_algorithm(problem: CustomProblem) -> Custom:
    return Plain(problem) if is_plain(problem) else Custom(problem)


def fingerprint(problem: CustomProblem, target: Target, params: Params) -> object:
    """All that the user's code and files contribute to a kernel."""
    algorithm = own_algorithm(problem)
    return algorithm.blueprint(problem, target, params), algorithm.version, problem._tensors
