"""The certified rate, against exact sums and simulations whose true risk is known."""

import math
from fractions import Fraction

import numpy as np
import pytest

from ratchet.confidence import (
    THRESHOLDS,
    certified,
    fewest_answers,
    p_value,
    tasks_to_certify,
)

LEVELS = np.array(THRESHOLDS)


@pytest.mark.parametrize(("wrong", "answers"), [(0, 59), (1, 93), (7, 250), (40, 1000), (9, 9)])
def test_the_p_value_is_the_binomial_sum(wrong, answers):
    p = Fraction(1, 20)
    exact = sum(math.comb(answers, k) * p**k * (1 - p) ** (answers - k) for k in range(wrong + 1))
    assert p_value(wrong, answers, 0.05) == pytest.approx(float(exact))


def alike(answers, wrong):
    return np.full(len(LEVELS), answers), np.full(len(LEVELS), wrong)


def test_five_percent_takes_59_answers_or_93_with_one_wrong():
    assert (fewest_answers(0.05), fewest_answers(0.01)) == (59, 299)
    for answers, wrong in ((59, 0), (93, 1)):
        assert certified(*alike(answers, wrong), answers, 0.05) == len(LEVELS) - 1
        assert certified(*alike(answers - 1, wrong), answers - 1, 0.05) is None


def test_the_tasks_needed_do_certify_and_a_bad_rate_has_no_such_number():
    assert 59 <= tasks_to_certify(*alike(20, 0), 20, 0.05) <= 62
    assert tasks_to_certify(*alike(100, 8), 100, 0.05) is None


RISKS = {
    "rising gently": lambda chance: 0.12 * (1 - chance),
    "just too high everywhere": lambda chance: np.full_like(chance, 0.052),
    "a cliff": lambda chance: np.where(chance > 0.4, 0.01, 0.4),
    "worst when surest": lambda chance: np.where(chance > 0.8, 0.15, 0.02),
}


@pytest.mark.parametrize("tasks", [200, 1000])
@pytest.mark.parametrize("name", RISKS)
def test_in_1000_simulations_the_rate_is_broken_in_5_percent_at_most(name, tasks):
    chances = np.arange(1, 100) / 100
    risks = RISKS[name](chances)
    answered = chances >= LEVELS[:, None]
    true_risk = answered @ risks / answered.sum(axis=1).clip(1)
    stream, broken, granted = np.random.default_rng(0), 0, 0
    for _ in range(1000):
        counts = stream.multinomial(tasks, np.full(99, 1 / 99))
        place = certified(answered @ counts, answered @ stream.binomial(counts, risks), tasks, 0.05)
        granted += place is not None
        broken += place is not None and true_risk[place] > 0.05
    assert broken <= 50 + 2 * math.sqrt(1000 * 0.05 * 0.95)
    assert granted > 400 or name not in ("a cliff", "rising gently") or tasks == 200
