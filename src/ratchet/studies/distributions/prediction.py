"""One task's rate and costs under a policy: from its distribution, or from a few draws of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ratchet.errors import InputError
from ratchet.policies.policy import Policy
from ratchet.search.limits import Budget
from ratchet.stats.beta_binomial import Chances
from ratchet.stats.theory import Array, Curve
from ratchet.studies.distributions.closed_forms import INDEPENDENT, ClosedForm, Masses, closed_form
from ratchet.studies.distributions.exact import Distribution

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
    d = _by_wording(d) if form.by_reply else d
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
    pieces = sum(len(reply.pieces) * reply.probability for reply in d.replies)
    length = pieces / max(1 - d.unexplored, 1e-9)
    walked = d.positions / length if length else np.nan
    return Masses(correct, tail, d.unanswered, answers, walked)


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
    return Masses(correct, unseen * each, unanswered * each, answers, np.nan, ahead)
