"""A small Gaussian process that says which configuration to measure next.

It models speed, not time: that spreads out the good configurations and flattens the hopeless ones,
whose differences are of no use. The covariance is Matérn 3/2 with a fitted weight for each feature. A second
model learns where configurations fail. The choice is the best expected improvement.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from kernelwright.ops.dtypes import Array
from kernelwright.tuner.features import Config, Features

# Choices are random until this many configurations are measured.
RANDOM_TRIALS = 8
# These bound the cost of a choice: the points that the model is fitted to, and those that it scores.
MAX_FITTED, NEAR_BEST, ELSEWHERE = 128, 1000, 1500

_NOISE = 0.01
# The standard deviation of the prior on the log of each weight.
_PRIOR_DEVIATION = 1.3
# Kernel spaces have sharp peaks, which a smooth model underrates, so its standard deviation is multiplied by this.
_EXPLORATION = 1.6


@cache
def _blas() -> Any:
    """Controls BLAS's threads. They do not help such small matrices, and would spin while the next kernel is timed."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit


def _distances(a: Array, b: Array) -> Array:
    squares = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * a @ b.T
    distances: Array = np.sqrt(np.maximum(squares, 0))
    return distances


def expected_excess(mean: Array, deviation: Array) -> Array:
    """E[max(x, 0)] for a normal x."""
    z = mean.astype(np.float64) / deviation
    # NumPy has no erf. This bound on the Mills ratio is within 6%, and keeps the order far out in the tail.
    density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    tail = density * 2 / (np.abs(z) + np.sqrt(z * z + 8 / math.pi + 1.45 * np.abs(z) / (np.abs(z) + 2)))
    excess: Array = deviation * (np.maximum(z, 0) + np.maximum(density - np.abs(z) * tail, 0))
    return excess


def _relative_speed(times: Array) -> Array:
    """Speed, with the best at 1. A failure counts as the lower quartile: a zero would distort its neighbours."""
    worked = np.isfinite(times)
    speed: Array = times.min() / times
    speed[~worked] = np.quantile(speed[worked], 0.25)
    return speed


class Surrogate:
    """`costs` are estimated times, which guide the first choices and serve the model as a trend."""

    def __init__(self, features: Features, seed: int | None, costs: Sequence[float] | None = None) -> None:
        self._rng = np.random.default_rng(seed)
        self._points, weights = features.points, features.weights
        self._trend = np.zeros(len(self._points), np.float32)
        # The log of how promising each configuration is before any measurement.
        self._log_prior = -features.non_powers_of_two
        if costs is not None and min(costs) < max(costs):
            speed = np.clip(max(min(costs), 1e-12) / np.maximum(costs, 1e-12), 1e-3, 1).astype(np.float32)
            self._trend = speed
            self._points, weights = np.column_stack([self._points, speed]), np.append(weights, 1.0)
            self._log_prior = self._log_prior / 4 + 2 * np.log(speed)
        # With many parameters each must matter less, or no two configurations would seem alike.
        self._guess = np.log(np.append(weights * min(1, 12 / max(weights.sum(), 1)), _NOISE))
        self._logs = self._guess.copy()
        self._mean_square, self._steps = np.zeros_like(self._logs), 0

    @property
    def weights(self) -> Array:
        weights: Array = np.exp(self._logs[:-1])
        return weights

    def choose(self, measured: Array, times: Array, pending: Array, free: Array) -> int:
        """The index to measure next. `measured` and `pending` are indices, and `free` is a mask."""
        if len(times) < RANDOM_TRIALS or np.isfinite(times).sum() < 2:
            # Adding Gumbel noise and taking the largest draws in proportion to exp(score).
            trust = 2.0 if len(times) < RANDOM_TRIALS else 0.0
            scores = trust * self._log_prior + self._rng.gumbel(size=len(free))
            return int(np.where(free, scores, -np.inf).argmax())
        fading = 7 / len(times)
        if len(times) > MAX_FITTED:
            best = np.argsort(times)[: MAX_FITTED // 2]
            kept = np.append(best, np.setdiff1d(np.arange(len(times)), best)[-MAX_FITTED // 2 :])
            measured, times = measured[kept], times[kept]
        with one_blas_thread():
            self.fit(measured, times, steps=3 if self._steps or len(times) < 2 * RANDOM_TRIALS else 12)
            pool = self._pool(measured[times.argmin()], free)
            gain = self._expected_gain(measured, times, pending, pool) * self._chance(measured, times, pool) ** 2
        return int(pool[(np.log(gain + 1e-300) + fading * self._log_prior[pool]).argmax()])

    def fit(self, measured: Array, times: Array, steps: int) -> None:
        """Takes gradient steps on the posterior of the weights and the noise, starting from the last fit."""
        x, y = self._points[measured].astype(np.float64), self._residuals(measured, times)
        for _ in range(steps):
            covariance, decay = self._covariance(measured, measured, np.float64)
            noise = math.exp(self._logs[-1])
            inverse = np.linalg.inv(covariance + noise * np.eye(len(y)))
            alpha = inverse @ y
            slope = (np.outer(alpha, alpha) / (y @ alpha / len(y) + 1e-12) - inverse) / 2
            pull = slope * decay
            spread = 2 * (pull.sum(1) @ x**2 - np.einsum("ij,ij->j", x, pull @ x))  # Σ pull·(xi − xj)²
            gradient = np.append(-1.5 * spread * self.weights, np.trace(slope) * noise)
            gradient -= (self._logs - self._guess) / _PRIOR_DEVIATION**2
            self._steps += 1
            self._mean_square = 0.9 * self._mean_square + 0.1 * gradient**2
            self._logs += 0.25 * gradient / (np.sqrt(self._mean_square / (1 - 0.9**self._steps)) + 0.3)
            self._logs[-1] = max(self._logs[-1], math.log(1e-4))

    def _residuals(self, measured: Array, times: Array) -> Array:
        """What the process models: relative speed minus its prior mean, which is half the trend, centred on 0."""
        residuals: Array = _relative_speed(times) - self._trend[measured] / 2
        return residuals - float(residuals.mean())

    def _covariance(self, a: Array, b: Array, dtype: Any) -> tuple[Array, Array]:
        """Returns the covariance (Matérn, plus a constant, plus the trend's) and exp(-r), which the gradient needs."""
        scale = np.sqrt(3 * self.weights).astype(dtype)
        r = _distances(self._points[a] * scale, self._points[b] * scale)
        decay = np.exp(-r)
        return (1 + r) * decay + 1 + np.outer(2 * self._trend[a].astype(dtype), self._trend[b]), decay

    def _pool(self, best: int, free: Array) -> Array:
        indices = np.flatnonzero(free)
        if len(indices) <= NEAR_BEST + ELSEWHERE:
            return indices
        apart = ((self._points - self._points[best]) ** 2 @ self.weights.astype(np.float32))[indices]
        near = indices[np.argpartition(apart, NEAR_BEST)[:NEAR_BEST]]
        return np.append(near, self._rng.choice(indices, ELSEWHERE))

    def _expected_gain(self, measured: Array, times: Array, pending: Array, pool: Array) -> Array:
        # A pending configuration is assumed to turn out as predicted: it lowers the variance and leaves the mean.
        known, n = np.append(measured, pending), len(measured)
        covariance = self._covariance(known, known, np.float64)[0] + math.exp(self._logs[-1]) * np.eye(len(known))
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        residuals = self._residuals(measured, times)
        evidence = whiten[:n, :n] @ residuals
        overlap = self._covariance(pool, known, np.float32)[0] @ whiten.T.astype(np.float32)
        variance = 2 + 2 * self._trend[pool] ** 2 - np.einsum("ij,ij->i", overlap, overlap)
        deviation = np.sqrt((evidence @ evidence / n + 1e-12) * np.maximum(variance, 1e-6))
        record = (residuals + self._trend[measured] / 2).max()
        return expected_excess(overlap[:, :n] @ evidence + self._trend[pool] / 2 - record, _EXPLORATION * deviation)

    def _chance(self, measured: Array, times: Array, pool: Array) -> Array:
        """For each configuration of the pool, the probability that it works."""
        worked = np.isfinite(times)
        if worked.all():
            return np.ones(len(pool))
        x = self._points[measured]
        alpha = np.linalg.solve(np.exp(-_distances(x, x)) + 0.05 * np.eye(len(x)), worked - worked.mean())
        chance: Array = np.clip(worked.mean() + np.exp(-_distances(self._points[pool], x)) @ alpha, 0.02, 1)
        return chance

    def effects(self, measured: Array, times: Array, groups: Sequence[Array]) -> list[float]:
        """For each group of columns, the mean squared change in predicted speed when it is shuffled."""
        with one_blas_thread():
            self.fit(measured, times, steps=40)
            x = self._points[measured] * np.sqrt(3 * self.weights)

            def similarity(points: Array) -> Array:
                r = _distances(points, x)
                return np.asarray((1 + r) * np.exp(-r) + 1)

            noisy = similarity(x) + math.exp(self._logs[-1]) * np.eye(len(x))
            alpha = np.linalg.solve(noisy, self._residuals(measured, times))
            fitted = np.tile(similarity(x) @ alpha, 8)
            copies = np.tile(x, (8, 1))
            shuffled = self._rng.permutation(copies)
            return [float(np.mean((similarity(np.where(g, shuffled, copies)) @ alpha - fitted) ** 2)) for g in groups]


def importance(configs: Sequence[Config], times: Sequence[float]) -> dict[str, float]:
    """Each varied parameter's share in the differences of speed, the largest first. A failure's time is inf."""
    worked = np.flatnonzero(np.isfinite(times))
    worked = worked[:: len(worked) // 300 + 1]
    if len(worked) < 3:
        return {}
    features = Features([configs[i] for i in worked.tolist()])
    # A product would credit each of its factors with the other's effect.
    single = [i for i, owners in enumerate(features.owners) if len(owners) == 1]
    owners = np.array([features.owners[i][0] for i in single])
    features.points, features.weights = features.points[:, single], features.weights[single]
    names = list(dict.fromkeys(owners.tolist()))
    effects = Surrogate(features, 0).effects(
        np.arange(len(worked)), np.asarray(times)[worked], [owners == name for name in names]
    )
    ranked = sorted(zip(effects, names, strict=True), reverse=True)
    return {name: effect / sum(effects) for effect, name in ranked} if sum(effects) else {}
