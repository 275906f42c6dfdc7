from itertools import product

import numpy as np
import pytest
from support.toys import orderings, searches

import ratchet as rt
from ratchet.stats import theory
from ratchet.stats.choosing import break_even, frontier


@pytest.mark.parametrize("seed", range(5))
def test_exclusion_matches_enumeration(seed):
    masses = dict(enumerate(np.random.default_rng(seed).dirichlet([0.5] * 5)))
    law = orderings(masses, 5)
    curve = theory.exclusion(masses[0], list(masses.values())[1:], 6)
    for n in range(1, 7):
        spent = {order: min(n, order.index(0) + 1) for order in law}
        waits = {
            order: sum(1 / sum(masses[a] for a in order[i:]) for i in range(spent[order]))
            for order in law
        }
        assert curve.rate[n - 1] == pytest.approx(
            sum(p for order, p in law.items() if 0 in order[:n])
        )
        assert curve.verifier_calls[n - 1] == pytest.approx(
            sum(p * spent[o] for o, p in law.items())
        )
        assert curve.generations[n - 1] == pytest.approx(sum(p * waits[o] for o, p in law.items()))


def test_rejection_under_a_generation_budget_matches_enumeration():
    masses = {"right": 0.1, "a": 0.4, "b": 0.2, "tail": 0.2, "blank": 0.1}
    curve = theory.rejection(0.1, [0.4, 0.2], 3, 5, tail=0.2)
    for calls in (1, 2, 3):
        totals = np.zeros(3)
        for draws in product(masses, repeat=5):
            seen, used = [], 0
            while used < 5 and len(seen) < calls and "right" not in seen:
                if draws[used] == "tail" or draws[used] not in ("blank", *seen):
                    seen.append(draws[used])
                used += 1
            totals += np.prod([masses[d] for d in draws]) * np.array(
                ["right" in seen, len(seen), used]
            )
        assert [values[calls - 1] for values in curve] == pytest.approx(totals)


def test_edges():
    assert theory.exclusion(0.2, [], 4, tail=0.8).rate == pytest.approx(theory.iid(0.2, 4).rate)
    assert theory.exclusion(1e-9, [1 - 1e-9], 2).rate == pytest.approx([1e-9, 1])
    assert theory.exclusion(0, [0.5, 0.5], 3).verifier_calls == pytest.approx([1, 2, 2])
    assert theory.exclusion(1 / 400, [1 / 400] * 399, 300).rate[-1] == pytest.approx(0.75)


@pytest.mark.parametrize("policy", ["iid", "iid-cached", "rejection", "tree", "best-first", "vote"])
def test_forecasts_match_the_search_loop(policy):
    model = rt.TableModel({"1": 0.5, "2": 0.15, "3": 0.13, "4": 0.07, "5": 0.05, "none": 0.1})
    task = rt.Task("?", answer="3", key="number")
    foreseen = rt.forecast(rt.distribution(model, task, mass=1), calls=3, arms=[policy]).final.iloc[
        0
    ]
    receipts = searches(model, task, 1500, policy, 3)
    assert np.mean([r.answer == "3" for r in receipts]) == pytest.approx(
        foreseen["rate"], abs=0.045
    )
    assert np.mean([r.verifier_calls for r in receipts]) == pytest.approx(
        foreseen["verifier_calls"], abs=0.08
    )
    if policy != "best-first":
        assert np.mean([r.generations for r in receipts]) == pytest.approx(
            foreseen["generations"], rel=0.06
        )


def test_a_forecast_from_pilot_draws_brackets_the_truth():
    table = {"1": 0.6, "2": 0.2, "3": 0.1} | {str(10 + i): 0.005 for i in range(20)}
    tasks = [rt.Task(f"q{i}", answer="3") for i in range(30)]
    found = rt.forecast(
        rt.peakedness(rt.TableModel(table), tasks, draws=100), calls=3
    ).final.set_index("arm")
    truth = theory.exclusion(0.1, [0.6, 0.2, *[0.005] * 20], 3).rate[-1]
    assert found["low"]["tree"] < truth < found["high"]["tree"]
    assert found["rate"]["tree"] == pytest.approx(truth, abs=0.04)


def test_the_frontier_changes_where_the_costs_cross():
    import pandas as pd

    rows = [
        ("iid", 0.5, 4, 4),
        ("rejection", 0.8, 4, 16),
        ("worse", 0.4, 4, 20),
        ("vote", 0.3, 0, 6),
    ]
    arms = pd.DataFrame(rows, columns=["arm", "rate", "verifier_calls", "generations"])
    assert frontier(arms).to_numpy().tolist() == [
        ["iid", 0, 4],
        ["rejection", 4, np.inf],
    ]  # 8 + 8r = 20 + 5r
    assert (break_even(arms, "rejection", "iid"), break_even(arms, "worse", "iid")) == (4, np.inf)
