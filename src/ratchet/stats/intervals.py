"""95% intervals and p-values. The task is always the unit."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ratchet.rounding import DECIMALS, steady

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)
RESAMPLES = 10_000
MAX_LEVELS = 256
SAME_LEVEL = 1e-9
"""Scores that are closer than this share of their range differ by rounding alone."""

Array = NDArray[np.float64]


class Estimate(NamedTuple):
    """A value, with its 95% interval."""

    value: float
    low: float
    high: float


def wilson(successes: float, n: int) -> Estimate:
    """Return a rate with Wilson's interval."""
    centre = (successes + Z**2 / 2) / (n + Z**2)
    half = Z * math.sqrt(successes * (n - successes) / n + Z**2 / 4) / (n + Z**2)
    return Estimate(successes / n, max(0, centre - half), min(1, centre + half))


def resampled_means(values: ArrayLike, low: float, high: float) -> Array:
    """Return a Bayesian bootstrap of the mean, with half a task of prior at each extreme.

    The plain bootstrap cannot imagine an outcome that it has not seen: it gives constant data an
    interval of no width, and covers too seldom near a boundary. The prior mends both.
    """
    scores, counts = levels(np.asarray(values, float), high - low)
    weights = np.random.default_rng(0).dirichlet([*counts, 0.5, 0.5], RESAMPLES)
    return np.asarray(weights @ np.array([*scores, low, high]))


def levels(data: Array, span: float) -> tuple[Array, NDArray[np.intp]]:
    """Return the distinct scores in rising order, and how many tasks have each.

    The counts decide the whole seeded resample, so a last bit must never move a task to another.
    """
    data = np.sort(data)
    starts = np.flatnonzero(np.diff(data, prepend=-np.inf) > SAME_LEVEL * span)
    if len(starts) > MAX_LEVELS:  # pool close neighbours at their mean, to bound the work
        positions = MAX_LEVELS * (data - data[0]) / (data[-1] - data[0])
        bins = np.floor(positions + MAX_LEVELS * SAME_LEVEL).clip(max=MAX_LEVELS - 1)
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
    counts = np.diff(starts, append=len(data))
    return np.add.reduceat(data, starts) / counts, counts


def bounds(value: float, means: Array) -> tuple[float, float]:
    """Return the middle 95% of the resamples, widened to hold the value, and not rounded."""
    low, high = np.quantile(means, [ALPHA / 2, 1 - ALPHA / 2])
    return min(value, low), max(value, high)


def interval(value: float, means: Array) -> Estimate:
    """Return a value with the interval of its resampled means."""
    return Estimate(*map(steady, (value, *bounds(value, means))))


def mean_interval(values: ArrayLike, low: float = 0.0, high: float = 1.0) -> Estimate:
    """Return the mean over tasks of a score from `low` to `high`, with its 95% interval."""
    data = np.asarray(values, float)
    rounded = data.round(DECIMALS)
    if (low, high) == (0, 1) and np.isin(rounded, (0, 1)).all():
        return wilson(float(rounded.sum()), len(data))
    return interval(fmean(data), resampled_means(data, low, high))


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values after Holm's adjustment for several comparisons."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        floor = adjusted[index] = min(1.0, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted


def tasks_needed(effect: float, variance: float, power: float = 0.8) -> int:
    """Return how many tasks resolve an effect, given the variance of a task's difference."""
    return max(1, math.ceil((Z + NormalDist().inv_cdf(power)) ** 2 * variance / effect**2))


def tasks_to_plan(effect: float, variance: float, comparisons: int, power: float = 0.8) -> int:
    """Return how many tasks resolve `effect` in one of several `comparisons` of solve rates.

    `variance` is that of a task's paired difference. It allows for Holm's strictest level, and for
    the interval's prior, whose weight at an extreme is half a chi-squared variable over the number
    of tasks. Adding the two margins errs high.
    """
    normal, tail = NormalDist(), ALPHA / comparisons / 2
    luck = (normal.inv_cdf(1 - tail) + normal.inv_cdf(power)) * math.sqrt(variance)
    prior = normal.inv_cdf(1 - tail / 2) ** 2 / 2
    # The n at which effect = luck / √n + prior / n.
    return math.ceil(((luck + math.sqrt(luck**2 + 4 * effect * prior)) / (2 * effect)) ** 2)


def allowing_for(estimate: Estimate, scores: ArrayLike, displaced: ArrayLike) -> Estimate:
    """Widen the interval of a mean of `scores`, for tasks that share a budget.

    A task adds its own score to the run's, less what its calls `displaced` among the others. The
    variance of that is the first-order variance of a whole run. The interval never narrows.
    """
    own = np.asarray(scores, float)
    extra = max(0.0, float((own - np.asarray(displaced, float)).var() - own.var())) / len(own)
    value, low, high = estimate
    below, above = np.hypot([value - low, high - value], Z * math.sqrt(extra))
    return Estimate(value, steady(value - below), steady(value + above))
