"""Estimates from a few draws of each task: unbiased summaries, and a fit of tasks' difficulty."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ratchet.rounding import steady
from ratchet.stats.intervals import ALPHA, Array, Estimate


def herfindahl(counts: Iterable[int]) -> float | None:
    """Return the probability that two draws agree, Σ c(c−1) / n(n−1), or None if n < 2."""
    listed = list(counts)
    n = sum(listed)
    return sum(c * (c - 1) for c in listed) / (n * (n - 1)) if n > 1 else None


def plug_in_herfindahl(counts: Collection[int]) -> float | None:
    """Return Σ (c/n)², which overstates the index by (1 − H)/n."""
    return sum(c * c for c in counts) / sum(counts) ** 2 if any(counts) else None


def pass_at(n: int, correct: int, k: int) -> float | None:
    """Return the probability that k of these n draws include a correct one, or None if k > n."""
    if k > n:
        return None
    if k <= 64:
        return 1 - math.comb(n - correct, k) / math.comb(n, k)
    return 1.0 if n - correct < k else float(1 - np.prod(1 - k / np.arange(n - correct + 1, n + 1)))


def distinct_at(counts: Sequence[int], n: int, k: int) -> float:
    """Return the expected number of distinct answers in k draws, from their counts in n draws.

    Up to n this is rarefaction, and unbiased. Beyond n it extrapolates from the answers seen once
    and twice (Chao's estimate of the unseen), and tends to fall short.
    """
    if k <= n:
        return sum(pass_at(n, count, k) or 0 for count in counts)
    once, twice = counts.count(1), counts.count(2)
    unseen = (n - 1) / n * (once**2 / (2 * twice) if twice else once * (once - 1) / 2)
    return len(counts) + (
        unseen * (1 - (1 - once / (n * unseen + once)) ** (k - n)) if unseen else 0
    )


def calls_and_repeats(wrong: Sequence[int], right: int, k: int) -> tuple[float, float]:
    """Return the calls that best-of-k expects to make, and how many repeat a refuted answer.

    `wrong` has each wrong answer's count, and `right` counts the right draws.
    """
    misses, draws = sum(wrong), sum(wrong) + right
    calls = repeats = distinct = 0.0
    all_wrong = 1.0
    for made in range(min(k, draws, misses + 1)):
        calls += all_wrong
        all_wrong *= (misses - made) / (draws - made)
        if made < misses:
            new = distinct_at(wrong, misses, made + 1) - distinct
            repeats += all_wrong * (1 - new)
            distinct += new
    return calls, repeats


# How the probability of a right draw varies between tasks.

MEANS, CONCENTRATIONS = (-12.0, 12.0), (math.log(0.05), math.log(2000))
"""The grid's ranges: of the mean's logit, and of the logarithm of α + β."""
GRID, REFINEMENTS = 41, 3
LOGITS = np.linspace(-14, 14, 561)
EDGES = np.array([*(2.0**-power for power in range(12, 0, -1)), 0.75, 0.9])
"""Probabilities between two of these are forecast as one, at their mean."""
_lgamma = np.vectorize(math.lgamma)


class Posterior(NamedTuple):
    """One task's possible probabilities of a right draw, weighted by the fit and its extremes."""

    values: Array
    weights: Array
    low: Array
    high: Array


class BetaBinomial:
    """A Beta distribution of the probability of a right draw, fitted to a few draws of each task.

    A task that gave no right answer in ten draws may give one in a hundred, and the other tasks
    show how likely that is. The posterior is worked out on a grid, from a prior that is Jeffreys's
    for the mean, and flat in the logarithm of α + β.
    """

    def __init__(self, tasks: Mapping[tuple[int, int], int]) -> None:
        """`tasks` maps a number of draws and of right draws to how many tasks had those."""
        ranges = [MEANS, CONCENTRATIONS]
        for _ in range(REFINEMENTS):
            axes = [np.linspace(*each, GRID) for each in ranges]
            logits, sizes = (each.ravel() for each in np.meshgrid(*axes))
            mean = 1 / (1 + np.exp(-logits))
            self.a, self.b = mean * np.exp(sizes), (1 - mean) * np.exp(sizes)
            logs = self._log_likelihood(tasks) + np.log(mean * (1 - mean)) / 2
            likely = logs > logs.max() - 12
            ranges = [
                _around(x[likely], axis) for x, axis in zip((logits, sizes), axes, strict=True)
            ]
        weights = np.exp(logs - logs.max())
        self.weights = weights / weights.sum()

    def _log_likelihood(self, tasks: Mapping[tuple[int, int], int]) -> Array:
        bases = self.a, self.b, self.a + self.b
        rising = cache(lambda base, by: _lgamma(bases[base] + by) - _lgamma(bases[base]))
        logs: Array = np.zeros_like(self.a)
        for (draws, right), count in sorted(tasks.items()):
            logs += count * (rising(0, right) + rising(1, draws - right) - rising(2, draws))
        return logs

    def _by_success(self, k: int) -> tuple[Array, NDArray[np.intp]]:
        """Return each fit's pass@k, and the order that sorts the fits by it."""
        rates = 1 - np.exp(_log_beta(self.a, self.b + k) - _log_beta(self.a, self.b))
        return rates, np.argsort(rates)

    def pass_at(self, k: int) -> Estimate:
        """Return the share of such tasks with a right answer among k draws."""
        rates, order = self._by_success(k)
        below = np.cumsum(self.weights[order]) - self.weights[order] / 2
        low, high = np.interp([ALPHA / 2, 1 - ALPHA / 2], below, rates[order])
        return Estimate(*(steady(round(x, 6)) for x in (self.weights @ rates, low, high)))

    def posterior(self, draws: int, right: int) -> Posterior:
        """Return the posterior of a task that had so many draws, and so many right ones.

        Its extremes are the fits that solve fewest and most in ten times the draws.
        """
        a, b = self.a[:, None] + right, self.b[:, None] + draws - right
        values = 1 / (1 + np.exp(-LOGITS))
        masses = np.exp(a * np.log(values) + b * np.log(values[::-1]) - _log_beta(a, b))
        masses[:, 1:-1] *= LOGITS[1] - LOGITS[0]
        masses[:, :1] /= a  # all that lies beyond the ends
        masses[:, -1:] /= b
        masses /= masses.sum(axis=1, keepdims=True)

        _, order = self._by_success(10 * draws)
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
        return Posterior(means.round(9), *shares.round(9))


def _log_beta(a: Array, b: Array) -> Array:
    return np.asarray(_lgamma(a) + _lgamma(b) - _lgamma(a + b))


def _around(likely: Array, axis: Array) -> tuple[float, float]:
    """Return the range of the likely points of a grid's axis, and one step more each way."""
    step = axis[1] - axis[0]
    return max(axis[0], likely.min() - step), min(axis[-1], likely.max() + step)
