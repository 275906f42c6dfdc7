"""What each built-in policy solves and spends on a known distribution."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ratchet import policies
from ratchet.policies.policy import Policy
from ratchet.policies.vote_count import safe_leads
from ratchet.search.limits import POOL, Budget
from ratchet.search.loop import PolicyFunction
from ratchet.search.stops import FREE_BLANK_DRAWS
from ratchet.stats import theory
from ratchet.stats.theory import Curve

SIMULATED = 2000

Answers = NDArray[np.intp]


class Masses(NamedTuple):
    """One task's answer distribution, as far as a forecast needs it."""

    correct: float
    tail: float
    """Wrong mass that never repeats."""
    unanswered: float
    answers: list[tuple[float, bool]]
    """Each known answer's mass and whether it is right, likeliest first."""
    walked: float
    """The draws that the positions of its walk would have bought, or NaN."""
    ahead: int = 0
    """Wrong answers in the tail that may be likelier than the right one."""

    @property
    def wrong(self) -> list[float]:
        return [mass for mass, right in self.answers if not right]

    @property
    def answered(self) -> float:
        return min(1.0, self.correct + sum(self.wrong) + self.tail)


class ClosedForm(NamedTuple):
    curve: Callable[[Masses, Budget], Curve]
    by_rank: bool = False
    """Whether success is decided by the right answer's rank, with no luck."""
    if_obeyed: bool = False
    """Whether it holds only for a model that does as it is told."""
    by_reply: bool = False
    """Whether an answer ranks by its likeliest wording alone."""


def _giving_up(curve: Callable[[Masses, Budget], Curve], masses: Masses, budget: Budget) -> Curve:
    """Less what would have followed first draws that all had no answer."""
    blank, left = (1 - masses.answered) ** FREE_BLANK_DRAWS, budget.generations - FREE_BLANK_DRAWS
    if not budget.gives_up or blank < 1e-9 or left < 1:
        return curve(masses, budget)
    whole, lost = curve(masses, budget), curve(masses, replace(budget, generations=left))
    return Curve(*(np.array(whole) - blank * np.array(lost)))


def _limit(masses: Masses, budget: Budget) -> int | None:
    return budget.generations if masses.unanswered > 1e-3 else None


def _independent(masses: Masses, budget: Budget) -> Curve:
    return theory.iid(masses.correct, budget.calls, masses.answered, _limit(masses, budget))


def _cached(masses: Masses, budget: Budget) -> Curve:
    plain, answered = _independent(masses, budget), masses.answered
    shares = [mass / answered for mass in masses.wrong]
    tail = masses.tail / answered
    calls = theory.cached_calls(masses.correct / answered, shares, budget.calls, tail)
    return plain._replace(verifier_calls=np.minimum(calls, plain.verifier_calls))


def _redrawn(masses: Masses, budget: Budget) -> Curve:
    correct, tail = masses.correct, masses.tail
    return theory.rejection(correct, masses.wrong, budget.calls, budget.generations, tail)


def _pruned(masses: Masses, budget: Budget) -> Curve:
    """Only what has no answer is drawn again."""
    if masses.unanswered > 0.5:
        return _redrawn(masses, budget)
    exact = theory.exclusion(masses.correct, masses.wrong, budget.calls, masses.tail)
    wasted = masses.unanswered * exact.generations if masses.unanswered else 0
    return exact._replace(generations=np.minimum(exact.verifier_calls + wasted, budget.generations))


def _ranked(masses: Masses, budget: Budget) -> Curve:
    budgets = np.arange(1, budget.calls + 1)
    order = [right for _, right in masses.answers]
    rank = order.index(True) + 1 + masses.ahead if any(order) else budget.calls + 1
    most = min(rank, budget.calls if masses.tail else len(order))
    spent = 1.0 * np.minimum(budgets, most)
    return Curve(1.0 * (budgets >= rank), spent, np.maximum(spent, masses.walked))


def _best_first(masses: Masses, budget: Budget) -> Curve:
    """One reply for each call."""
    return _ranked(masses._replace(walked=0), budget)


def _plurality(masses: Masses, budget: Budget) -> Curve:
    """A tie goes to the answer seen first, which by symmetry is any of them alike."""
    cast, right = _simulated(masses, budget.calls)
    rates = np.array([_wins(cast, tally, right).mean() for tally in _tallies(cast)])
    draws = np.minimum(np.arange(1.0, budget.calls + 1), budget.generations)
    return Curve(rates[draws.astype(int) - 1], np.zeros(budget.calls), draws)


def _simulated(masses: Masses, draws: int) -> tuple[Answers, int]:
    """Rows of answers by number, and how many of the first numbers are right. No answer is -1."""
    right = [mass for mass, is_right in masses.answers if is_right] or [0.0]
    others = right[1:]
    listed = [masses.correct - sum(others), *others, *masses.wrong]
    p = np.array([*listed, masses.tail, *filter(None, [masses.unanswered])]).clip(0)
    drawn = np.random.default_rng(0).choice(len(p), (SIMULATED, draws), p=p / p.sum())
    never_repeated = len(p) + np.arange(draws)
    answers = np.select([drawn == len(listed), drawn > len(listed)], [never_repeated, -1], drawn)
    return answers, len(right)


def _tallies(votes: Answers) -> Iterator[Answers]:
    """After each vote, every answer's count, at the place of its first vote."""
    tally, rows = np.zeros_like(votes), np.arange(len(votes))
    for n in range(votes.shape[1]):
        first = (votes[:, : n + 1] == votes[:, n : n + 1]).argmax(axis=1)
        tally[rows, first] += votes[:, n] >= 0
        yield tally


def _wins(cast: Answers, tally: Answers, right: int) -> NDArray[np.bool_]:
    leaders: Answers = cast[np.arange(len(cast)), tally.argmax(axis=1)]
    return (leaders >= 0) & (leaders < right)


def _adaptive(masses: Masses, budget: Budget) -> Curve:
    cast, right = _simulated(masses, budget.calls)
    safe = np.fromiter(safe_leads(), int, budget.calls // 2 + 1)
    voting = np.ones(len(cast), bool)
    won, spent, curve = np.zeros_like(voting), 0.0, []
    for tally in _tallies(cast):
        spent += voting.mean()
        won = np.where(voting, _wins(cast, tally, right), won)
        runner_up, leader = np.sort(np.pad(tally, ((0, 0), (1, 0))))[:, -2:].T
        voting &= leader < safe[runner_up]
        curve.append((won.mean(), 0.0, min(spent, budget.generations)))
    return Curve(*np.array(curve).T)


def _commonest(masses: Masses, budget: Budget) -> Curve:
    """Each answer is verified where it first came: in the pool by its count, and then in turn."""
    draws = min(budget.generations, theory.MAX_COUNTED)
    pool = min(budget.pool or POOL, draws)
    answers, right = _simulated(masses, draws)
    kinds = answers.max() + 2
    names = answers + 1 + kinds * np.arange(len(answers))[:, None]  # no two rows share one
    places = np.broadcast_to(np.arange(draws), answers.shape)
    first = np.full(kinds * len(answers), draws)
    np.minimum.at(first, names, places)
    counts = np.bincount(names[:, :pool].ravel(), minlength=len(first))[names]
    is_new = (first[names] == places) & (answers >= 0)
    order = np.argsort(np.where(is_new, -counts, 1), kind="stable")[:, : budget.calls]

    verified = np.take_along_axis(is_new, order, 1)
    solved = np.logical_or.accumulate(verified & (np.take_along_axis(answers, order, 1) < right), 1)
    going = np.pad(~solved[:, :-1], ((0, 0), (1, 0)), constant_values=True)
    reached = np.where(verified, np.maximum(order + 1, pool), draws) * going
    curve = solved, np.cumsum(verified & going, 1), np.maximum.accumulate(reached, 1)
    short = budget.calls - order.shape[1]  # where there are fewer generations than calls
    return Curve(*(np.pad(each.mean(axis=0), (0, short), "edge") for each in curve))


INDEPENDENT = ClosedForm(partial(_giving_up, _independent))
_BY_POLICY: dict[PolicyFunction, ClosedForm] = {
    policies.iid: INDEPENDENT,
    policies.iid_cached: ClosedForm(partial(_giving_up, _cached)),
    policies.rejection: ClosedForm(partial(_giving_up, _redrawn)),
    policies.tree: ClosedForm(partial(_giving_up, _pruned)),
    policies.prompt: ClosedForm(partial(_giving_up, _pruned), if_obeyed=True),
    policies.likeliest: ClosedForm(_ranked, by_rank=True),
    policies.best_first: ClosedForm(_best_first, by_rank=True, by_reply=True),
    policies.commonest: ClosedForm(_commonest),
    policies.vote: ClosedForm(_plurality),
    policies.adaptive_vote: ClosedForm(_adaptive),
}


def closed_form(policy: Policy) -> ClosedForm | None:
    """A user's policy may be an object that has no hash."""
    return next((form for f, form in _BY_POLICY.items() if f is policy.function), None)
