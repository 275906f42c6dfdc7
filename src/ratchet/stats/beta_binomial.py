"""How the chance of a right draw is spread over tasks, fitted to a few draws of each.

A task that gave no right answer in ten draws may give one in a hundred. Chances are taken to follow
a Beta distribution, whose shape the other tasks show. Its posterior is worked out on a grid.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from ratchet.rounding import steady
from ratchet.stats.intervals import ALPHA, Array, Estimate

MEANS, CONCENTRATIONS = (-12.0, 12.0), (math.log(0.05), math.log(2000))
"""The grid's ranges: of the mean's logit, and of the logarithm of α + β."""
GRID, REFINEMENTS = 41, 3
LOGITS = np.linspace(-14, 14, 561)
EDGES = np.array([*(2.0**-power for power in range(12, 0, -1)), 0.75, 0.9])
"""Chances between two of these are forecast as one, at their mean."""
_lgamma = np.vectorize(math.lgamma)


class Chances(NamedTuple):
    """One task's possible chances, with their weights under the fit and under its two extremes."""

    values: Array
    weights: Array
    low: Array
    high: Array


class BetaBinomial:
    """The prior is Jeffreys's for the mean, and flat in the logarithm of α + β."""

    def __init__(self, tasks: Mapping[tuple[int, int], int]) -> None:
        """`tasks` counts those with each number of draws and of right draws."""
        self.tasks = tasks
        ranges = [MEANS, CONCENTRATIONS]
        for _ in range(REFINEMENTS):
            axes = [np.linspace(*each, GRID) for each in ranges]
            logits, sizes = (each.ravel() for each in np.meshgrid(*axes))
            mean = 1 / (1 + np.exp(-logits))
            self.a, self.b = mean * np.exp(sizes), (1 - mean) * np.exp(sizes)
            logs = self._log_likelihood() + np.log(mean * (1 - mean)) / 2
            likely = logs > logs.max() - 12
            ranges = [
                _around(x[likely], axis) for x, axis in zip((logits, sizes), axes, strict=True)
            ]
        weights = np.exp(logs - logs.max())
        self.weights = weights / weights.sum()

    def _log_likelihood(self) -> Array:
        bases = self.a, self.b, self.a + self.b
        rising = cache(lambda base, by: _lgamma(bases[base] + by) - _lgamma(bases[base]))
        logs: Array = np.zeros_like(self.a)
        for (draws, right), tasks in sorted(self.tasks.items()):
            logs += tasks * (rising(0, right) + rising(1, draws - right) - rising(2, draws))
        return logs

    def _solved_in(self, k: int) -> Array:
        missed: Array = np.exp(_log_beta(self.a, self.b + k) - _log_beta(self.a, self.b))
        return 1 - missed

    def pass_at(self, k: int) -> Estimate:
        """The share of such tasks with a right answer among k draws, with its 95% interval."""
        rates = self._solved_in(k)
        order = np.argsort(rates)
        below = np.cumsum(self.weights[order]) - self.weights[order] / 2
        low, high = np.interp([ALPHA / 2, 1 - ALPHA / 2], below, rates[order])
        return Estimate(*(steady(round(x, 6)) for x in (self.weights @ rates, low, high)))

    def chances(self, draws: int, right: int) -> Chances:
        """The extremes are the fits that solve fewest and most in ten times the draws."""
        a, b = self.a[:, None] + right, self.b[:, None] + draws - right
        values = 1 / (1 + np.exp(-LOGITS))
        masses = np.exp(a * np.log(values) + b * np.log(values[::-1]) - _log_beta(a, b))
        masses[:, 1:-1] *= LOGITS[1] - LOGITS[0]
        masses[:, :1] /= a  # all that lies beyond the ends
        masses[:, -1:] /= b
        masses /= masses.sum(axis=1, keepdims=True)

        rates = self._solved_in(10 * draws)
        order = np.argsort(rates)
        below = np.cumsum(self.weights[order])
        lowest = np.diff(below.clip(max=ALPHA), prepend=0)
        highest = np.diff(below.clip(min=1 - ALPHA), prepend=1 - ALPHA)
        fits = [self.weights[order], lowest, highest]
        mixed = [fit @ masses[order] / fit.sum() for fit in fits]

        bins = np.searchsorted(EDGES, values)
        weights = np.array([np.bincount(bins, each) for each in mixed])
        kept = weights[0] > 1e-4
        means = np.bincount(bins, mixed[0] * values)[kept] / weights[0][kept]
        shares = weights[:, kept] / weights[:, kept].sum(axis=1, keepdims=True)
        return Chances(means.round(9), *shares.round(9))


def _log_beta(a: Array, b: Array) -> Array:
    return np.asarray(_lgamma(a) + _lgamma(b) - _lgamma(a + b))


def _around(likely: Array, axis: Array) -> tuple[float, float]:
    step = axis[1] - axis[0]
    return max(axis[0], likely.min() - step), min(axis[-1], likely.max() + step)
