"""Exact success and cost of i.i.d. sampling and of exclusion on a known distribution.

`correct` is the mass of right answers and `wrong` the mass of each wrong one. `tail` is wrong mass
spread so thin that it never repeats. Whatever is left over holds no answer: it costs generations,
but is never verified or excluded. Every function gives one value for each budget 1…calls.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
MAX_COUNTED = 1024
"""A larger budget of generations is treated as no limit."""


class Curve(NamedTuple):
    rate: Array
    verifier_calls: Array
    generations: Array


def iid(correct: float, calls: int, answered: float = 1.0, generations: int | None = None) -> Curve:
    """Return best-of-N's exact `rate`, `verifier_calls` and `generations` at budgets 1…calls.

    `correct` is the probability of a right draw, and `answered` that of a draw with any answer.
    """
    if generations is None or generations > MAX_COUNTED:
        share = min(1.0, correct / answered) if answered else 0.0
        spent = np.cumsum((1 - share) ** np.arange(calls))
        return Curve(share * spent, spent, spent / max(answered, 1e-300))
    return rejection(correct, [], calls, generations, tail=answered - correct)


def exclusion(correct: float, wrong: Sequence[float], calls: int, tail: float = 0.0) -> Curve:
    """Return the same figures as `iid` where no refuted answer is verified again.

    `wrong` has each wrong answer's probability, and `tail` that of wrong answers which never
    repeat. `generations` is what rejection pays for drawing again.
    """
    # Give each answer an exponential clock that runs at its mass. The clocks ring in the order in
    # which exclusion meets the answers, and time counts the draws of rejection. So with F(t) the
    # number of wrong answers rung by t, success is ∫ p·e^(−pt) · P(F(t) < N) dt. The integrand is
    # smooth in log t, where the trapezoid rule converges to the precision of a float.
    masses, counts = np.unique([mass for mass in wrong if mass > 0], return_counts=True)
    slowest = min([mass for mass in (correct, tail, *masses[:1]) if mass > 0], default=1.0)
    step = min(0.125, 0.4 / math.sqrt(calls))
    t = np.exp(np.arange(-36, math.log((40 + 4 * calls) / max(slowest, 1e-300)), step))
    rung: Array = np.zeros((calls, len(t)))  # P(F(t) = k)
    rung[0] = np.exp(-tail * t)
    for k in range(1, calls):
        rung[k] = rung[k - 1] * tail * t / k
    hazard = tail * rung  # P(F(t) = k) times the wrong mass that has not rung
    for mass, count in zip(masses, counts, strict=True):
        silent, heard = np.exp(-mass * t), -np.expm1(-mass * t)
        for _ in range(count):
            hazard = _convolve(hazard, silent, heard) + mass * silent * rung
            rung = _convolve(rung, silent, heard)
    dt = np.exp(-correct * t) * t * step
    waits = rung @ dt  # time spent with exactly k refuted
    if correct == 0 and tail == 0:
        waits[counts.sum() :] = math.inf  # rejection cannot tell that nothing is left
    rate = np.cumsum(correct * waits) if correct else np.zeros(calls)
    return Curve(rate, rate + np.cumsum(hazard @ dt), np.cumsum(waits))


def _convolve(table: Array, silent: Array, heard: Array) -> Array:
    out = table * silent
    out[1:] += table[:-1] * heard
    return out


def rejection(
    correct: float, wrong: Sequence[float], calls: int, generations: int | None, tail: float = 0.0
) -> Curve:
    """Exclusion by redrawing, under a budget of generations too."""
    if generations is None or generations > MAX_COUNTED:
        return exclusion(correct, wrong, calls, tail)
    alive = _unsolved(correct, wrong, calls, generations, tail)  # [n, k]
    draws = np.cumsum(alive[:-1].sum(axis=0))
    # Call k+1 is a refutation in every search that gets past k refuted answers. Those searches are
    # the ones that are neither solved nor out of generations with at most k.
    rate = correct * draws
    return Curve(rate, rate + np.cumsum(1 - rate - np.cumsum(alive[-1])), draws)


def cached_calls(correct: float, wrong: Sequence[float], calls: int, tail: float = 0.0) -> Array:
    """Verifier calls of best-of-N that remembers verdicts. Masses are shares of answered draws."""
    stay = np.arange(calls)[:, None]
    masses = np.array([*wrong, correct], float)
    absent = np.clip(1 - correct - np.array([*wrong, 0.0]), 0, 1) ** stay
    return np.cumsum(absent @ masses + tail * (1 - correct) ** stay[:, 0])


def _unsolved(correct: float, wrong: Sequence[float], calls: int, draws: int, tail: float) -> Array:
    """P(n draws hold nothing right and exactly k distinct wrong answers), for n ≤ draws, k
    < calls."""
    n = np.arange(draws + 1)
    total = max(0.0, 1 - correct - tail - sum(wrong))  # the mass taken in so far; first, no answer
    table = np.zeros((draws + 1, calls))  # given that every draw falls in that mass
    table[:, 0] = 1
    for mass, is_tail in [*((mass, False) for mass in wrong), (tail, True)]:
        if mass <= 0:
            continue
        total += mass
        split = _binomial(draws, mass / total)  # [n, m]: m of n draws fall in the earlier mass
        before, table = table, np.diag(split)[:, None] * table
        if is_tail:
            for hits in range(1, min(calls, draws + 1)):
                table[hits:, hits:] += np.diag(split, -hits)[:, None] * before[:-hits, :-hits]
        else:
            table[:, 1:] += np.tril(split, -1) @ before[:, :-1]
    return table * (1 - correct) ** n[:, None]


def _binomial(draws: int, share: float) -> Array:
    n = np.arange(draws + 1)
    hits, ways = _log_ways(draws)
    logs = ways + hits * math.log(share) + n * math.log(max(1 - share, 1e-300))
    result: Array = np.exp(logs)
    return result


@lru_cache(4)
def _log_ways(draws: int) -> tuple[Array, Array]:
    n = np.arange(draws + 1)
    factorial = np.concatenate([[0], np.cumsum(np.log(n[1:]))])
    hits = np.maximum(n[:, None] - n, 0)
    ways = factorial[:, None] - factorial - factorial[hits]
    return hits.astype(float), np.where(n[:, None] >= n, ways, -np.inf)
