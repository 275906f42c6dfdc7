"""What each built-in policy solves and spends on a known distribution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ratchet import theory
from ratchet.search.budget import Budget
from ratchet.theory import Array, Curve

VOTES_SIMULATED = 2000


class Masses(NamedTuple):
    """One task's answer distribution, as far as a forecast needs it."""

    correct: float
    dust: float
    """Wrong mass that never repeats."""
    unanswered: float
    answers: list[tuple[float, bool]]
    """Each known answer's mass and whether it is right, likeliest first."""
    walked: float
    """The draws that the positions of its walk would have bought, or NaN."""

    @property
    def wrong(self) -> list[float]:
        return [mass for mass, right in self.answers if not right]

    @property
    def answered(self) -> float:
        return min(1.0, self.correct + sum(self.wrong) + self.dust)


class Law(NamedTuple):
    curve: Callable[[Masses, Budget], Curve]
    by_rank: bool = False
    """Whether success is decided by the right answer's rank, with no luck."""
    if_obeyed: bool = False
    """Whether it holds only for a model that does as it is told."""


def _limit(masses: Masses, budget: Budget) -> int | None:
    return budget.generations if masses.unanswered > 1e-3 else None


def independent(masses: Masses, budget: Budget) -> Curve:
    return theory.iid(masses.correct, budget.calls, masses.answered, _limit(masses, budget))


def _cached(masses: Masses, budget: Budget) -> Curve:
    plain, answered = independent(masses, budget), masses.answered
    shares = [mass / answered for mass in masses.wrong]
    dust = masses.dust / answered
    calls = theory.cached_calls(masses.correct / answered, shares, budget.calls, dust)
    return plain._replace(verifier_calls=np.minimum(calls, plain.verifier_calls))


def _redrawn(masses: Masses, budget: Budget) -> Curve:
    correct, dust = masses.correct, masses.dust
    return theory.rejection(correct, masses.wrong, budget.calls, budget.generations, dust)


def _pruned(masses: Masses, budget: Budget) -> Curve:
    """Only what has no answer is drawn again."""
    if masses.unanswered > 0.5:
        return _redrawn(masses, budget)
    exact = theory.exclusion(masses.correct, masses.wrong, budget.calls, masses.dust)
    wasted = masses.unanswered * exact.generations if masses.unanswered else 0
    return exact._replace(generations=np.minimum(exact.verifier_calls + wasted, budget.generations))


def _ranked(masses: Masses, budget: Budget) -> Curve:
    budgets = np.arange(1, budget.calls + 1)
    order = [right for _, right in masses.answers]
    rank = order.index(True) + 1 if any(order) else budget.calls + 1
    most = min(rank, budget.calls if masses.dust else len(order))
    spent = 1.0 * np.minimum(budgets, most)
    return Curve(1.0 * (budgets >= rank), spent, np.maximum(spent, masses.walked))


def _plurality(masses: Masses, budget: Budget) -> Curve:
    draws = np.minimum(np.arange(1, budget.calls + 1) / masses.answered, budget.generations)
    return Curve(_simulated_votes(masses, budget.calls), np.zeros(budget.calls), draws)


def _simulated_votes(masses: Masses, votes: int) -> Array:
    """A tie goes to the answer seen first, which by symmetry is any of them alike."""
    right = [mass for mass, is_right in masses.answers if is_right] or [0.0]
    others = right[1:]
    p = np.array([masses.correct - sum(others), *others, *masses.wrong, masses.dust]).clip(0)
    cast = np.random.default_rng(0).choice(len(p), (VOTES_SIMULATED, votes), p=p / p.sum())
    cast = np.where(cast == len(p) - 1, len(p) + np.arange(votes), cast)  # dust never repeats
    tally, rates = np.zeros_like(cast), []
    for n in range(1, votes + 1):
        same = cast[:, :n] == cast[:, n - 1 : n]
        tally[:, : n - 1] += same[:, :-1]
        tally[:, n - 1] = same.sum(axis=1)
        winners = cast[np.arange(len(cast)), tally.argmax(axis=1)]
        rates.append(np.mean(winners < len(right)))
    return np.array(rates)


INDEPENDENT = Law(independent)
CACHED = Law(_cached)
REDRAWN = Law(_redrawn)
PRUNED = Law(_pruned)
IF_OBEYED = Law(_pruned, if_obeyed=True)
RANKED = Law(_ranked, by_rank=True)
PLURALITY = Law(_plurality)
