"""The interval and the p-value of a paired difference, and the scale that makes it unit-free."""

import math
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

from ratchet.rounding import DECIMALS
from ratchet.stats import intervals
from ratchet.stats.intervals import ALPHA, Array, Estimate

TIE_DECIMALS = 9


class Scale(NamedTuple):
    """The range that scores can take. In shares of it, a comparison has no units."""

    lowest: float
    highest: float

    @classmethod
    def of(cls, scores: Array) -> "Scale":
        """Return the range of these scores. If all are the same, it reaches from there to zero."""
        rough = cls(float(scores.min()), float(scores.max()))
        lowest, highest = map(rough.steady, rough)
        if highest - lowest > rough._noise:
            return cls(lowest, highest)
        return cls(min(lowest, 0.0), max(highest, 0.0)) if lowest else RATES

    @property
    def span(self) -> float:
        return self.highest - self.lowest

    @property
    def _decimals(self) -> int:
        largest = max(abs(self.lowest), abs(self.highest)) or 1.0
        return DECIMALS - round(math.log10(largest))

    @property
    def _noise(self) -> float:
        """Scores no further apart than this differ by rounding alone."""
        return 2 * 10.0**-self._decimals

    def steady(self, value: float) -> float:
        """Round away a value's last bits, however large or small the unit is."""
        return round(float(value), self._decimals) + 0.0

    def shares(self, scores: Array) -> Array:
        """Map the scale to 0…1, with exactly those values at its two ends."""
        is_highest = self.shares_apart(scores, self.highest) == 0
        return np.where(is_highest, 1.0, self.shares_apart(scores, self.lowest))

    def shares_apart(self, a: Array, b: Array | float) -> Array:
        """Return a − b in shares of the scale, and exactly 0 where only rounding differs."""
        return np.where(np.abs(a - b) > self._noise, (a - b) / self.span, 0.0)


RATES = Scale(0.0, 1.0)


class Difference(NamedTuple):
    """A mean difference of scores between 0 and 1, with its p-value and the method's name."""

    estimate: Estimate
    p: float
    method: str


def of_outcomes(a: Array, b: Array) -> Difference:
    """Compare outcomes of 0 and 1, by Newcombe's method 10 and McNemar's mid-p test."""
    n, both, only_a, only_b = len(a), int(a @ b), int((a > b).sum()), int((a < b).sum())
    solved_a, solved_b = both + only_a, both + only_b
    margins = solved_a * (n - solved_a) * solved_b * (n - solved_b)
    cross: float = n * both - solved_a * solved_b
    cross = max(cross - n / 2, 0) if cross > 0 else cross
    phi = cross / math.sqrt(margins) if margins else 0

    def reach(first: int, second: int) -> float:
        """Return how far the first rate less the second may lie below its estimate."""
        x = first / n - intervals.wilson(first, n).low
        y = intervals.wilson(second, n).high - second / n
        return math.sqrt(max(0, x * x - 2 * phi * x * y + y * y))

    delta = (only_a - only_b) / n
    estimate = Estimate(delta, delta - reach(solved_a, solved_b), delta + reach(solved_b, solved_a))
    return Difference(
        estimate, _mid_p(only_a + only_b, min(only_a, only_b)), "Newcombe; mid-p McNemar"
    )


def _mid_p(n: int, fewer: int) -> float:
    """Return the two-sided mid-p of `fewer` heads in n tosses of a fair coin."""
    logs = math.lgamma(n + 1) - n * math.log(2)
    terms = [math.exp(logs - math.lgamma(k + 1) - math.lgamma(n - k + 1)) for k in range(fewer + 1)]
    return min(1.0, 2 * sum(terms) - terms[-1])


def of_differences(differences: Array) -> Difference:
    """Return the bootstrap's interval, cut short of zero if the sign-flip test rejects.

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
    """Resample the tasks, with a prior that allows for the largest difference either way."""
    means = intervals.resampled_means(differences, -1, 1)
    tail = min((means <= 0).sum(), (means >= 0).sum())
    p = min(1.0, 2 * (int(tail) + 1) / (len(means) + 1))
    return Difference(intervals.interval(fmean(differences), means), p, "paired bootstrap")


def sharing_a_budget(found: Difference, differences: Array, displaced: Array) -> Difference:
    """Widen an interval for tasks that share a budget, and shrink the p-value's z to match."""
    old, new = found.estimate, intervals.allowing_for(found.estimate, differences, displaced)
    end = 1 if old.value > 0 else 2
    shrunk = (old.value - old[end]) / (old.value - new[end]) if new[end] != old.value else 1
    normal = NormalDist()
    p = 2 * normal.cdf(shrunk * normal.inv_cdf(max(found.p, 1e-300) / 2))
    estimate = Estimate(new.value, max(-1, new.low), min(1, new.high))
    return Difference(estimate, p, f"{found.method}; widened, since the tasks share a budget")


class SignFlip(NamedTuple):
    p: float
    """Two-sided, with ties counted half. On wins and losses, it is McNemar's mid-p."""
    margin: float
    """How far from zero a mean must lie for the test to reject. Where none can, the furthest."""


def sign_flip(differences: Array) -> SignFlip:
    """Test whether two arms are alike, in which case each task's difference is as likely negated.

    It assumes no range of scores, so small, steady differences count for as much as large ones.
    """
    largest = float(np.abs(differences).max())
    if not largest:
        return SignFlip(1.0, 0.0)
    moved = differences[differences != 0] / largest
    # Sizes are pooled by their squares, which keeps the variance of the sum.
    squares, counts = intervals.levels(moved**2, 1.0)
    positive = np.random.default_rng(0).binomial(counts, 0.5, (intervals.RESAMPLES, len(counts)))
    flipped = np.abs((2 * positive - counts) @ np.sqrt(squares))

    sums, times = np.unique(flipped.round(TIE_DECIMALS), return_counts=True)
    tails = 1 - (np.cumsum(times) - times / 2) / intervals.RESAMPLES
    p = np.interp(abs(moved.sum()), sums, tails)
    critical = np.interp(ALPHA, tails[::-1], sums[::-1])
    return SignFlip(round(float(p), 6), float(critical) * largest / len(differences))
