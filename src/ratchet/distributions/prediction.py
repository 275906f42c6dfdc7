"""One task's rate and costs under a policy: from its distribution, or from a few draws of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ratchet import policies
from ratchet.distributions.exact import Distribution
from ratchet.errors import InputError
from ratchet.policies.policy import Policy
from ratchet.policies.voting import safe_leads
from ratchet.search.limits import POOL, Budget
from ratchet.search.search import PolicyFunction
from ratchet.search.stops import FREE_BLANK_DRAWS
from ratchet.stats import theory
from ratchet.stats.beta_binomial import Chances
from ratchet.stats.theory import Array, Curve

# What each built-in policy solves and spends on a known distribution.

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
    """Whether success is decided by the rank of the likeliest right reply, with no luck."""
    if_obeyed: bool = False
    """Whether it holds only for a model that does as it is told."""


def _giving_up(curve: Callable[[Masses, Budget], Curve], masses: Masses, budget: Budget) -> Curve:
    """Less what would have followed first draws that all had no answer."""
    blank, left = (1 - masses.answered) ** FREE_BLANK_DRAWS, budget.generations - FREE_BLANK_DRAWS
    if not budget.gives_up or blank < 1e-9 or left < 1:
        return curve(masses, budget)
    whole, lost = curve(masses, budget), curve(masses, replace(budget, generations=left))
    return Curve(*(np.array(whole) - blank * np.array(lost)))


def _independent(masses: Masses, budget: Budget) -> Curve:
    limit = budget.generations if masses.unanswered > 1e-3 else None
    return theory.iid(masses.correct, budget.calls, masses.answered, limit)


def _cached(masses: Masses, budget: Budget) -> Curve:
    plain, answered = _independent(masses, budget), masses.answered
    shares = [mass / answered for mass in masses.wrong]
    tail = masses.tail / answered
    calls = theory.cached_calls(masses.correct / answered, shares, budget.calls, tail)
    return plain._replace(verifier_calls=np.minimum(calls, plain.verifier_calls))


def _redrawn(masses: Masses, budget: Budget) -> Curve:
    return theory.rejection(
        masses.correct, masses.wrong, budget.calls, budget.generations, masses.tail
    )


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
    return Curve(1.0 * (budgets >= rank), spent, spent)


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
    policies.best_first: ClosedForm(_ranked, by_rank=True),
    policies.commonest: ClosedForm(_commonest),
    policies.vote: ClosedForm(_plurality),
    policies.adaptive_vote: ClosedForm(_adaptive),
}


def closed_form(policy: Policy) -> ClosedForm | None:
    """A user's policy may be an object that has no hash."""
    return next((form for f, form in _BY_POLICY.items() if f is policy.function), None)


# Predictions for one task.

UNSEEN, MOST_UNSEEN = 0.5, 2.0
"""Draws' worth of wrong answers that a pilot is taken to have missed, besides those seen once."""


def required_form(policy: Policy) -> ClosedForm:
    if (form := closed_form(policy)) is None:
        raise InputError(
            f"{policy.name} has no closed form; run it on pilot tasks or an rt.TableModel instead"
        )
    return form


def predict(d: Distribution, policy: Policy, budget: Budget) -> pd.DataFrame:
    """One task's rate and costs at each budget. `low` and `high` bound the exact rate.

    The estimate takes unexplored mass as wrong answers that never repeat; `high` takes it as right.
    """
    if d.correct is None:
        raise InputError(
            f"task {d.task} has no gold answer; forecast from pilot draws (rt.peakedness)"
        )
    form = required_form(policy)
    d = _by_wording(d) if form.by_rank else d
    assert d.correct
    curve = _curve(form, _masses(d, d.correct.low, d.unexplored), budget)
    low, high = curve.rate, _curve(form, _masses(d, d.correct.high, 0.0), budget).rate
    calls = np.arange(1, budget.calls + 1)
    if form.by_rank and d.rank:
        low = 1.0 * (calls >= d.rank.high)
        high = 1.0 * (calls >= d.rank.low) * (d.correct.high > 0)
    bounds = {"low": low, "high": np.maximum(high, curve.rate)}
    return pd.DataFrame({"task": d.task, "calls": calls, **curve._asdict(), **bounds})


def _masses(d: Distribution, correct: float, tail: float) -> Masses:
    answers = [(mass, answer in (d.right or ())) for answer, mass in d.answers.items()]
    return Masses(correct, tail, d.unanswered, answers)


def _curve(form: ClosedForm, masses: Masses, budget: Budget) -> Curve:
    """Where no reply has an answer, every policy fares alike."""
    return (form if masses.answered else INDEPENDENT).curve(masses, budget)


def _by_wording(d: Distribution) -> Distribution:
    """With each answer at the mass of its likeliest reply."""
    masses: dict[str, float] = {}
    for reply in d.replies:
        if reply.answer is not None:
            masses.setdefault(reply.answer, reply.probability)
    return replace(d, answers=masses) if masses else d


def predict_from_draws(
    wrong: Sequence[int],
    unanswered: int,
    draws: int,
    chances: Chances,
    form: ClosedForm,
    budget: Budget,
) -> pd.DataFrame:
    """The mean over the right answer's possible masses. `wrong` has each wrong answer's count.

    Wrong answers seen once stand for those not yet seen (Good–Turing), which never repeat. The low
    bound has more of those, and the high bound takes it that every wrong answer has been seen.
    """
    repeated, once = [count for count in wrong if count > 1], wrong.count(1)

    def mean_curve(weights: Array, known: Sequence[int], unseen: float) -> Curve:
        curves = np.zeros((len(Curve._fields), budget.calls))
        for correct, weight in zip(chances.values, weights, strict=True):
            masses = _pilot_masses(correct, known, unseen, unanswered, draws)
            curves += weight * np.array(_curve(form, masses, budget))
        return Curve(*curves)

    mean = mean_curve(chances.weights, repeated, once + UNSEEN)
    low = mean_curve(chances.low, repeated, once + MOST_UNSEEN).rate
    high = mean_curve(chances.high, wrong, 0 if wrong else UNSEEN).rate
    bounds = {"low": np.minimum(low, mean.rate), "high": np.maximum(high, mean.rate)}
    return pd.DataFrame({"calls": np.arange(1, budget.calls + 1), **mean._asdict(), **bounds})


def _pilot_masses(
    correct: float, known: Sequence[int], unseen: float, unanswered: int, draws: int
) -> Masses:
    """The mass that is not right is shared out as the counts are."""
    each = (1 - correct) / (sum(known) + unseen + unanswered)
    answers = sorted([(correct, True), *((count * each, False) for count in known)], reverse=True)
    ahead = int(unseen * each / correct) if correct < 1 / draws else 0
    return Masses(correct, unseen * each, unanswered * each, answers, ahead)
