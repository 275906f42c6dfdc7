"""The interval and the p-value of a paired difference, for scores between 0 and 1."""

from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

from ratchet.stats import intervals
from ratchet.stats.intervals import ALPHA, Array, Estimate

# The sign-flip test: if two arms are alike, each task's difference is as likely negated.

TIE_DECIMALS = 9


class SignFlip(NamedTuple):
    p: float
    """Two-sided, with ties counted half. On wins and losses, it is McNemar's mid-p."""
    margin: float
    """How far from zero a mean must lie for the test to reject. Where none can, the furthest."""


def sign_flip(differences: Array) -> SignFlip:
    """It assumes no range of scores, so small, steady differences count for as much as large."""
    largest = float(np.abs(differences).max())
    if not largest:
        return SignFlip(1.0, 0.0)
    moved = differences[differences != 0] / largest
    # Sizes are pooled by their squares, which keeps the variance of the sum.
    squares, counts = intervals.levels(moved**2, 1.0)
    stream = np.random.default_rng(0)
    positive = stream.binomial(counts, 0.5, (intervals.RESAMPLES, len(counts)))
    flipped = np.abs((2 * positive - counts) @ np.sqrt(squares))

    sums, times = np.unique(flipped.round(TIE_DECIMALS), return_counts=True)
    tails = 1 - (np.cumsum(times) - times / 2) / intervals.RESAMPLES
    p = np.interp(abs(moved.sum()), sums, tails)
    critical = np.interp(ALPHA, tails[::-1], sums[::-1])
    return SignFlip(round(float(p), 6), float(critical) * largest / len(differences))


# The interval, and the p-value that goes with it.


class Difference(NamedTuple):
    estimate: Estimate
    p: float
    method: str


def of_outcomes(a: Array, b: Array) -> Difference:
    """Each task has one outcome in each arm, 0 or 1."""
    both, only_a, only_b = int((a * b).sum()), int((a > b).sum()), int((a < b).sum())
    estimate = intervals.newcombe(both, only_a, only_b, len(a) - both - only_a - only_b)
    return Difference(estimate, intervals.mcnemar_mid_p(only_a, only_b), "Newcombe; mid-p McNemar")


def of_differences(differences: Array) -> Difference:
    """The bootstrap's interval, which ends short of zero if the sign-flip test rejects.

    To rule an effect out, one must allow for a large difference on a task not yet seen, as the
    bootstrap's prior does. To show that the arms differ, one need not.
    """
    found, flips = by_bootstrap(differences), sign_flip(differences)
    delta, low, high = found.estimate
    if flips.p < ALPHA and delta > 0:
        low = max(low, delta - flips.margin)
    if flips.p < ALPHA and delta < 0:
        high = min(high, delta + flips.margin)
    method = "paired bootstrap over tasks, and a sign-flip test"
    return Difference(Estimate(delta, low, high), min(found.p, flips.p), method)


def by_bootstrap(differences: Array) -> Difference:
    means = intervals.resampled_means(differences, -1, 1)
    tail = min((means <= 0).sum(), (means >= 0).sum())
    p = min(1.0, 2 * (int(tail) + 1) / (len(means) + 1))
    return Difference(intervals.interval(fmean(differences), means), p, "paired bootstrap")


def sharing_a_budget(found: Difference, differences: Array, displaced: Array) -> Difference:
    """The p-value's z shrinks as the interval grows on the side of zero."""
    old, new = found.estimate, intervals.allowing_for(found.estimate, differences, displaced)
    end = 1 if old.value > 0 else 2
    shrunk = (old.value - old[end]) / (old.value - new[end]) if new[end] != old.value else 1
    normal = NormalDist()
    p = 2 * normal.cdf(shrunk * normal.inv_cdf(max(found.p, 1e-300) / 2))
    estimate = Estimate(new.value, max(-1, new.low), min(1, new.high))
    return Difference(estimate, p, f"{found.method}; widened, since the tasks share a budget")
