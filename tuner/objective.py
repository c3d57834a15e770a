"""A plain kernel's own metrics, and the one of them that the tuner optimises in place of the time."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from kernelwright.errors import InputError, suggestion
from kernelwright.gen.kernel import Variant
from kernelwright.gen.plain import as_rule
from kernelwright.gen.restricted import Rule
from kernelwright.ops import Problem
from kernelwright.ops.arithmetic import Expression
from kernelwright.ops.custom import setting
from kernelwright.ops.problem import field_values
from kernelwright.tuner.results import Measurement, Trial


class Objective:
    def __init__(self, problem: Problem) -> None:
        self._op, self._fields = problem.op, field_values(problem)
        metrics, objective = setting(problem, "metrics", {}), setting(problem, "objective", "minimize time")
        if not isinstance(metrics, Mapping) or not all(isinstance(m, str) or callable(m) for m in metrics.values()):
            raise InputError(f"{self._op}'s metrics must map names to expressions or functions, not {metrics!r}")
        self._metrics: dict[str, Rule] = {}
        for name, metric in metrics.items():
            known = ["time", *self._fields, *setting(problem, "parameters"), *self._metrics]
            if name in known:
                raise InputError(f"{self._op} cannot have a metric named {name!r}, as that name is taken")
            what = f"{self._op}'s metric {name}"
            self._metrics[name] = Expression(metric, what, known) if isinstance(metric, str) else as_rule(metric, known)
        if not (match := re.fullmatch(r"\s*(min|max)imi[sz]e\s+(.*?)\s*", str(objective), re.IGNORECASE)):
            raise InputError(f"{self._op}'s objective must be 'minimize NAME' or 'maximize NAME', not {objective!r}")
        self.name, self._maximizes = match[2], match[1].lower() == "max"
        if self.name not in (names := ["time", *self._metrics]):
            raise InputError(f"{self._op}'s objective {self.name!r} is no metric; {suggestion(self.name, names)}")

    def metrics(self, variant: Variant, seconds: float) -> dict[str, float]:
        """Each may use those before it."""
        values: dict[str, Any] = {**self._fields, **variant.params, "time": seconds}
        for name, metric in self._metrics.items():
            value = metric(values)
            if not isinstance(value, Real) or not math.isfinite(value):
                raise InputError(f"{self._op}'s metric {name} must be a finite number, but is {value!r} for {variant}")
            values[name] = float(value)
        return {name: values[name] for name in self._metrics}

    def score(self, variant: Variant, seconds: float) -> float:
        """Less is better. Scores are compared by their ratios, as times are."""
        value = seconds if self.name == "time" else self.metrics(variant, seconds)[self.name]
        if value <= 0:
            raise InputError(f"{self._op}'s objective {self.name} must be above 0, but is {value} for {variant}")
        return 1 / value if self._maximizes else value

    def measurements(self, trials: Iterable[Trial]) -> tuple[Measurement, ...]:
        return tuple(
            Measurement(variant, time, failure, message, self.metrics(variant, time) if time else {})
            for variant, time, failure, message, _ in trials
        )
