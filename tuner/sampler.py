"""Searching a finite space with Optuna: the surrogate's sampler, and Optuna's own, restricted to legal points."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any, TypeAlias, TypeVar

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from kernelwright.errors import Error, InputError
from kernelwright.ops import fields
from kernelwright.tuner.features import Config, Features
from kernelwright.tuner.surrogate import Surrogate

SAMPLERS = ("surrogate", "tpe", "random")
SamplerChoice: TypeAlias = str | BaseSampler | None
C = TypeVar("C", bound=Config)


def sampler_choice(sampler: SamplerChoice) -> str | BaseSampler:
    if isinstance(sampler, BaseSampler):
        return sampler
    return "surrogate" if sampler is None else fields.choice("sampler", sampler, SAMPLERS)


@contextmanager
def quietly() -> Iterator[None]:
    """Silences Optuna's message about each new study, without changing the logging of the caller's own studies."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class SurrogateSampler(BaseSampler):
    """Samples a study's one parameter, the index of a configuration, and never the same twice.

    A trial whose value is infinite has failed, and the model learns from it; a pruned one is only avoided.
    """

    def __init__(self, features: Features, seed: int | None = None, costs: Sequence[float] | None = None) -> None:
        self._size, self._model = len(features.points), Surrogate(features, seed, costs)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> int:
        trials = [t for t in study.get_trials(deepcopy=False) if param_name in t.params]
        taken = np.array([t.params[param_name] for t in trials], int)
        complete = np.array([t.state == TrialState.COMPLETE for t in trials], bool)
        running = np.array([t.state == TrialState.RUNNING for t in trials], bool)
        times = np.array([t.value for t in trials if t.state == TrialState.COMPLETE], float)
        free = np.ones(self._size, bool)
        free[taken] = False
        return self._model.choose(taken[complete], times, taken[running], free)


class Search:
    """Ask and tell over the indices of distinct configurations. Several may be pending at once.

    Optuna's own samplers choose each parameter separately, so they often choose a point that is illegal or already
    measured. The nearest untried configuration is used in its place.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        sampler: SamplerChoice = None,
        seed: int | None = 0,
        costs: Sequence[float] | None = None,
    ) -> None:
        features, sampler = Features(configs), sampler_choice(sampler)
        self._free = np.ones(len(configs), bool)
        self._pending: dict[int, optuna.Trial] = {}
        self._distributions: dict[str, BaseDistribution]
        if sampler in ("surrogate", "random") or not features.parameters:
            self._distributions = {"index": IntDistribution(0, len(configs) - 1)}
            self._codes = np.arange(len(configs))[:, None]
        else:
            self._distributions = {
                p.name: IntDistribution(0, p.levels - 1)
                if len(p.numbers) > 2
                else CategoricalDistribution(range(p.levels))
                for p in features.parameters
            }
            self._codes = np.column_stack([p.codes for p in features.parameters])
        if isinstance(sampler, str):
            builtin: dict[str, Any] = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
            sampler = builtin[sampler](seed=seed) if sampler in builtin else SurrogateSampler(features, seed, costs)
        else:
            # A sampler keeps what it has seen of one study's space, and may fail on the next study's.
            with suppress(TypeError):  # it holds a lock, as the genetic ones do
                sampler = copy.deepcopy(sampler)
        with quietly():
            self._study = optuna.create_study(sampler=sampler)

    def ask(self, index: int | None = None) -> int | None:
        """Returns an untried configuration, or None if none is left. With `index`, the caller chooses it."""
        if index is not None:
            self._study.enqueue_trial(self._params(index))
        elif not self._free.any():
            return None
        trial = self._study.ask(self._distributions)
        if index is None:
            free, wanted = np.flatnonzero(self._free), [trial.params[name] for name in self._distributions]
            index = int(free[(np.abs(self._codes[free] - wanted) / (self._codes.max(0) + 1)).sum(1).argmin()])
        self._free[index], self._pending[index] = False, trial
        return index

    def tell(self, index: int, time: float | None) -> None:
        """`time` is inf for a failure, and None for no result. The configuration need not have been asked for."""
        state = TrialState.PRUNED if time is None else TrialState.COMPLETE
        if index not in self._pending:
            self._free[index] = False
            params = self._params(index)
            self._study.add_trial(
                create_trial(state=state, value=time, params=params, distributions=self._distributions)
            )
            return
        try:
            self._study.tell(self._pending.pop(index), time, state)
        except RuntimeError:
            # Grid and brute-force samplers call Study.stop at their last point, which only `optimize` allows.
            if not isinstance(self._study.sampler, optuna.samplers.GridSampler | optuna.samplers.BruteForceSampler):
                raise

    def _params(self, index: int) -> dict[str, int]:
        return dict(zip(self._distributions, self._codes[index].tolist(), strict=True))


def search(
    configs: Iterable[C],
    measure: Callable[[C], float],
    *,
    trials: int = 50,
    seed: int | None = 0,
    sampler: SamplerChoice = None,
) -> C:
    """The fastest of up to `trials` distinct configurations, each measured once.

    `configs` are dicts, which need not all have the same keys. `measure` returns a time, or inf for a failure.
    `sampler` is "surrogate" (the default), "tpe", "random" or an Optuna sampler.
    """
    trials = fields.integer("trials", trials)
    listed = list(configs)
    if not listed or not all(hasattr(config, "items") for config in listed):
        raise InputError("configs must be a list of dicts, one for each configuration, and not empty")
    distinct = list({frozenset((k, repr(v)) for k, v in config.items()): config for config in listed}.values())
    study, times = Search(distinct, sampler, seed), dict[int, float]()
    while len(times) < trials and (index := study.ask()) is not None:
        time: Any = measure(distinct[index])
        if not isinstance(time, Real) or time < 0:
            raise InputError(f"measure returned {time!r} for {distinct[index]}; return a time, or inf for a failure")
        times[index] = math.inf if math.isnan(time) else max(float(time), 1e-100)
        study.tell(index, times[index])
    best = min(times, key=times.__getitem__)
    if math.isinf(times[best]):
        raise Error(f"all {len(times)} configurations that were measured failed")
    return distinct[best]
