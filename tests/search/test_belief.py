"""Chances, against the formula worked by hand."""

import math
import random
from collections import Counter
from itertools import cycle

import pytest
from support.notebooks import likeliest

import ratchet as rt

TABLE = rt.TableModel({"41": 0.5, "43": 0.3, "42": 0.15, "44": 0.05})
TASK = rt.Task("6 * 7?", answer="42")


def saying(*replies):
    stream = cycle(replies)
    return lambda prompt: next(stream)


def chances(receipt):
    return [e.chance for e in receipt.events if e.outcome in ("accepted", "refuted", "undecided")]


@pytest.mark.parametrize("policy", ["best-first", likeliest])
def test_a_refutation_shares_its_mass_among_the_other_answers(policy):
    receipt = rt.solve(TABLE, TASK, policy=policy)
    assert chances(receipt) == pytest.approx([0.5, 0.3 / 0.5, 0.15 / 0.2])
    assert receipt.chance == 1


@pytest.mark.parametrize("policy", ["iid", "rejection", "tree"])
def test_a_drawn_reply_has_its_mass_over_what_is_not_refuted(policy):
    for seed in range(5):
        receipt = rt.solve(TABLE, rt.Task("Q", answer="none"), policy=policy, seed=seed, calls=4)
        left = dict(TABLE.table)
        for event in receipt.events:
            expected = left.get(event.answer, 0) / (sum(left.values()) or 1)
            assert event.chance == pytest.approx(expected, abs=1e-5)
            left.pop(event.answer, None)
        assert receipt.chance is None and len(left) < 4


def test_the_wordings_of_an_answer_add_up_and_are_refuted_together():
    model = rt.TableModel({"41": 0.4, "41.": 0.3, "42": 0.2, "43": 0.1})
    task = rt.Task("Q", answer="42", key="number")
    assert chances(rt.solve(model, task, policy=likeliest)) == pytest.approx([0.7, 0.2 / 0.3])
    assert chances(rt.solve(model, task, policy="best-first")) == pytest.approx([0.4, 0.2 / 0.3])


def test_a_prefix_that_settles_its_answer_gives_it_all_its_mass():
    model = rt.TableModel({"41\nSo": 0.3, "41\nIt is": 0.3, "42\nThen": 0.4})
    task = rt.Task("Q", answer="42", key="leading-number")
    assert chances(rt.solve(model, task, policy="best-first")) == pytest.approx([0.6, 1])


def test_a_verdict_on_one_wording_leaves_the_others_their_mass():
    model = rt.TableModel({"42.": 0.5, "41": 0.3, "42": 0.2})

    def tidy(reply):
        return reply == "42" or rt.Verdict("refuted", about="reply")

    receipt = rt.solve(model, rt.Task("Q", verify=tidy, key="number"), policy="best-first")
    assert chances(receipt) == pytest.approx([0.5, 0.6, 1])


def test_with_no_probabilities_lone_draws_follow_the_rule_of_succession():
    receipt = rt.solve(saying("1", "1", "2", "1", "3", "42"), TASK, policy="rejection")
    assert chances(receipt) == pytest.approx([1 / 2, 1 / 3, 1 / 4, 1 / 5])
    assert {event.chance for event in receipt.events if event.outcome == "rejected"} == {0}


def test_a_pool_is_counted_and_its_last_answer_is_not_taken_as_sure():
    receipt = rt.solve(saying(*["41"] * 6, *["43"] * 3, "42"), TASK, policy="commonest", pool=10)
    assert chances(receipt) == pytest.approx([6 / 11, 3 / 5 * 2 / 3, 1 / 2 * 2 / 4])


def test_each_failure_tells_against_the_rest_of_a_pool_of_lone_draws():
    """Or one repeat, once refuted, would put its task ahead of all others for good."""
    receipt = rt.solve(saying("0", *map(str, range(19))), TASK, policy="commonest", calls=8)
    assert chances(receipt) == sorted(chances(receipt), reverse=True)
    assert chances(receipt)[1] < 1 / 21


def test_long_replies_are_counted_since_each_is_unlikely():
    wordings = {f"After {n:04} long steps of working, it is 42": 1 for n in range(2000)}
    task = rt.Task("Q", answer="42", key="number")
    assert rt.solve(rt.TableModel(wordings), task, policy="vote", calls=4).chance == 4 / 5


def test_wordings_agree_even_where_the_verifier_tells_them_apart():
    task = rt.Task("Q", verify=lambda reply: reply == "no")
    receipt = rt.solve(saying("Yes", "yes.", "YES", "no"), task, policy="commonest", pool=4)
    assert chances(receipt) == pytest.approx([3 / 5, 1 / 3])


def test_programs_agree_by_their_outputs():
    tests = rt.verifiers.UnitTests("assert f(3) == 9", run_code=True)
    programs = ["def f(x): return x * x", "def f(x): return x ** 2", "def f(x): return x"]
    task = rt.Task("Square it.", verify=tests, key="code")
    assert chances(rt.solve(saying(*programs), task, policy="commonest", pool=3)) == [2 / 4]


def test_a_call_that_settles_nothing_halves_the_chance():
    model = rt.TableModel({"41": 1})
    receipt = rt.solve(model, rt.Task("Q", verify=lambda reply: None), policy="iid", calls=3)
    assert chances(receipt) == [1, 0.5, 0.25]


def test_a_policy_reads_chances_as_verdicts_come():
    read = []

    async def watching(search):
        first, second = await search.next_best(), await search.next_best()
        read.append((search.chance(first), search.chance(second)))
        await search.verify(first)
        read.append((search.chance(first), search.chance(second)))

    rt.solve(TABLE, TASK, policy=watching)
    assert read == [pytest.approx((0.5, 0.3)), pytest.approx((0, 0.6))]


def test_a_vote_has_a_chance_in_its_receipt_its_frame_and_its_file(tmp_path):
    runs = rt.run(saying("42", "41", "42", "42"), TASK, "vote", calls=4)
    assert runs.receipts[0].chance == runs.frame["chance"][0] == 3 / 5
    runs.save(tmp_path / "runs.jsonl")
    assert rt.read_runs(tmp_path / "runs.jsonl").receipts == runs.receipts


@pytest.mark.parametrize("has_probabilities", [True, False])
def test_posteriors_among_many_answers_follow_bayes_rule(has_probabilities):
    """The search keeps running sums. Here every posterior is worked out afresh."""
    stream, weights = random.Random(0), {str(n): 1 + n % 7 for n in range(60)}
    noisy = rt.verifiers.Fallible(
        lambda reply: stream.random() < 0.3, false_refute=0.2, false_accept=0.3
    )
    drawn, odds, masses, found, expected = Counter(), {}, {}, [], []

    async def policy(search):
        while True:
            candidate = await search.draw()
            drawn[candidate.answer] += 1
            masses[candidate.answer] = candidate.probability
            shares = {answer: n / (drawn.total() + 1) for answer, n in drawn.items()}
            priors = {a: 0.9 * p for a, p in (masses if has_probabilities else shares).items()}
            whole = 1 + math.fsum(priors[answer] * (odds[answer] - 1) for answer in odds)
            expected.append(priors[candidate.answer] * odds.get(candidate.answer, 1) / whole)
            found.append(search.chance(candidate))
            has_passed = await search.verify(candidate, final=False)
            ratio = 0.8 / 0.3 if has_passed else 0.2 / 0.7
            odds[candidate.answer] = odds.get(candidate.answer, 1) * ratio

    def function(prompt):
        return stream.choices([*weights], [*weights.values()])[0]

    model = (
        rt.TableModel({f"{a}!": w for a, w in weights.items()}) if has_probabilities else function
    )
    rt.solve(model, rt.Task("Q", key="number", verify=noisy), policy=policy, calls=150)
    assert len(found) == 150 and len(odds) > 40
    assert found == pytest.approx(expected)


def test_a_vote_after_a_refutation_has_the_chance_that_the_search_gives_it():
    chance = []

    async def policy(search):
        wrong, *others = await search.draws(4)
        await search.verify(wrong)
        chance.append(search.chance(others[0]))
        for candidate in others:
            search.vote(candidate)

    receipt = rt.solve(saying("41", "42", "42", "43"), TASK, policy=policy)
    assert receipt.answer == "42"
    assert [receipt.chance, *chance] == pytest.approx([2 / 4 * 2 / 3] * 2)


def test_surest_leaves_the_many_wordings_of_an_answer_that_has_failed():
    """Sixty wordings of one wrong answer lead the pool, and the right answer is drawn 30 times."""
    wordings = ["7" + " " * n for n in range(60)]
    noisy = rt.verifiers.Fallible(lambda reply: reply == "8", false_refute=0.01, false_accept=0.01)
    model, task = saying(*wordings, *["8"] * 30), rt.Task("Q", verify=noisy, answer="8")
    receipt = rt.solve(model, task, pool=90, calls=3)
    assert receipt.answer == "8"


def test_in_surest_equal_chances_tie_whatever_their_last_bits():
    """After these failures, the untried "0." and "2." are equally likely, and "0." came first."""
    pool = ["0", "7.", "6", "0.", "0", "1.", "6", "0", "1.", "0.", "2.", "6", "7", "0.", "4."]
    pool += ["0.", "7", "2.", "0.", "1."]
    noisy = rt.verifiers.Fallible(lambda reply: False, false_refute=0.2, false_accept=0.2)
    receipt = rt.solve(saying(*pool), rt.Task("Q", verify=noisy), calls=5)
    assert {e.text for e in receipt.events if e.outcome == "failed"} == {"0", "7.", "6", "1.", "0."}
