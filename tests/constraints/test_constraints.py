import json
import random
from dataclasses import dataclass
from fractions import Fraction

import pytest
from support.places import FIXTURES
from support.toys import assert_follows, orderings, searches

import ratchet as rt
from ratchet.answers.numbers import spell
from ratchet.constraints import (
    AnswerType,
    Constraint,
    Count,
    Digits,
    Equals,
    Mentions,
    NotEqual,
    Order,
    Range,
    Residue,
    Unit,
    from_dict,
    from_feedback,
    from_prompt,
)

EVERY_KIND = [
    NotEqual("3"),
    Equals("4"),
    Range(1, 2.5, True),
    Digits(2),
    Residue(10, 6),
    AnswerType("integer"),
    Unit("km"),
    Count("words", 1, 3),
    Mentions("oak"),
    Order(("a", "b")),
]


def random_constraint(stream):
    x, y = stream.randint(-12, 12), stream.randint(-12, 12)
    strict = stream.random() < 0.5
    return stream.choice(
        [
            NotEqual(x),
            NotEqual(y),
            Range(x, None, strict),
            Range(None, x, strict),
            Range(x, x + y % 3, strict),
            Digits(1 + x % 2),
            Residue(2 + x % 5, y),
            AnswerType("integer"),
            Equals(stream.choice([x, x / 2 + 0.25])),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_contradictions_are_exactly_brute_force_and_the_set_never_grows(seed):
    stream, ratchet = random.Random(seed), rt.Ratchet()
    ratchet.commit(Range(-13, 13))
    left = {spell(Fraction(n, 4)) for n in range(-52, 53)} | {
        spell(Fraction(n, 8)) for n in range(-103, 104, 2)
    }
    domain = set(left)
    for _ in range(12):
        constraint = random_constraint(stream)
        kept = set(filter(constraint.holds, left))
        assert (ratchet.commit(constraint).refusal == "contradiction") == (not kept), ratchet
        left = kept or left
        assert set(filter(ratchet.admits, domain)) == left


@pytest.mark.parametrize(
    "constraints",
    [
        [
            Range(low=10, strict=True),
            Range(high=12, strict=True),
            AnswerType("integer"),
            NotEqual(11),
        ],
        [Residue(4, 1), Residue(6, 2)],
        [Digits(30), Range(-(10**28), 10**28)],
        [AnswerType("yes_no"), NotEqual("yes"), NotEqual("no")],
        [AnswerType("yes_no"), Range(low=0)],
        [Count("words", 1, 1), Mentions("oak"), Mentions("elm")],
        [Count("items", 3), Count("items", 0, 2)],
        [Order(("a", "b")), Order(("b", "c")), Order(("c", "a"))],
        [Unit("km"), Unit("miles")],
    ],
)
def test_only_the_last_of_these_is_refused(constraints):
    ratchet = rt.Ratchet()
    assert [ratchet.commit(c).refusal for c in constraints] == [None] * (len(constraints) - 1) + [
        "contradiction"
    ]


def test_narrowing_is_measured_or_else_unmeasured():
    ratchet, pool = rt.Ratchet(), {"5": 0.5, "15": 0.3, "25": 0.2}
    assert ratchet.commit(Range(low=10), pool).narrowing == pytest.approx(0.5)
    assert ratchet.commit(NotEqual(5), pool).refusal == "narrows nothing"
    required = ratchet.require(AnswerType("integer"))
    assert (bool(required), required.narrowing) == (True, None)
    assert (
        ratchet.commit(Range(low=30), ["15", "25"]).narrowing == 1
    )  # an empty pool is no contradiction
    assert ratchet.commit(Digits(2), pool).narrowing is None
    assert (len(ratchet), len(ratchet.commits)) == (4, 5)


def test_format_1_and_users_kinds():
    assert [
        from_dict(c) for c in json.loads((FIXTURES / "constraints-v1.json").read_text())
    ] == EVERY_KIND

    @dataclass(frozen=True)
    class Square(Constraint):
        def holds(self, answer):
            return int(answer) ** 0.5 % 1 == 0

        def describe(self):
            return "The answer is a square."

    assert [from_dict(json.loads(json.dumps(c.to_dict()))) for c in [*EVERY_KIND, Square()]] == [
        *EVERY_KIND,
        Square(),
    ]
    ratchet = rt.Ratchet()
    assert [bool(ratchet.commit(c)) for c in (AnswerType("integer"), Range(10, 15), Square())] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("constraint", "meets", "breaks"),
    [
        (Unit("km"), "About 12 kilometers.", "12 km, or 7 miles"),
        (Count("words", 1, 1), "Paris .", "In Paris"),
        (Count("items", 2, 2), "oak, elm,", "oak; elm\nash"),
        (Mentions("oak"), "An Oak.", "A cloak"),
        (Order(("oak", "elm")), "oak, elm, oak", "elm, oak, elm"),
    ],
)
def test_constraints_on_the_reply(constraint, meets, breaks):
    assert (constraint.holds(meets), constraint.holds(breaks)) == (True, False)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Name the capital in one word.", [Count("words", 1, 1)]),
        ("In one word, what is it?", [Count("words", 1, 1)]),
        ("How far is the Moon in kilometres?", [Unit("km")]),
        ("How far is it? Give the answer in km.", [Unit("km")]),
        ("Is it so? Answer yes or no.", [AnswerType("yes_no")]),
        ("Explain it in at most 20 words.", [Count("words", 1, 20)]),
        ("Do not answer in one word.", []),
        ("The map is marked in miles. How many towns are there?", []),
        ("How many letters are in one word of the title?", []),
    ],
)
def test_requirements(prompt, expected):
    assert from_prompt(prompt) == expected


@pytest.mark.parametrize(
    ("feedback", "expected"),
    [
        ("Too high, the last digit is 6.", [Range(high=50, strict=True), Residue(10, 6)]),
        ("50 is too low", [Range(low=50, strict=True)]),
        ("It must be between 3 and 9; it has two digits", [Range(3, 9), Digits(2)]),
        ("not too high", []),
        ("The tens digit is too high", []),
        ("AssertionError", []),
    ],
)
def test_feedback(feedback, expected):
    assert from_feedback(feedback, "50") == expected


@pytest.mark.parametrize("policy", ["tree", "rejection"])
@pytest.mark.parametrize(
    ("table", "key", "constraint", "admitted"),
    [
        (
            {"a b c": 5, "a b d e": 4, "a b": 1, "a": 2, "e": 3},
            "text",
            Count("words", 1, 2),
            {"a b": 1, "a": 2, "e": 3},
        ),
        (
            {"12 w": 5, "12 y": 4, "125": 1, "125 z": 1, "130": 3, "99": 1},
            "leading-number",
            Range(low=99),
            {"125": 2, "130": 3, "99": 1},
        ),
    ],
)
def test_a_pruned_tree_has_the_law_of_rejection(policy, table, key, constraint, admitted):
    task = rt.Task("?", key=key, verify=lambda reply: False)
    ratchet = rt.Ratchet()
    ratchet.require(constraint)
    arm = rt.Arm(policy, parts=[lambda search: search.constrain(ratchet)])
    receipts = searches(rt.TableModel(table), task, 900, arm, 2, 999)
    assert_follows(
        (tuple(e.answer for e in r.events if e.outcome == "refuted") for r in receipts),
        orderings(admitted, 2),
    )
    if policy == "tree":  # one draw closes both of the long replies
        assert max(r.rejected for r in receipts) <= 2


def guessing(secret):
    def verify(reply):
        return int(reply) == secret or rt.Verdict(
            "refuted", "too high" if int(reply) > secret else "too low"
        )

    return rt.Task("Guess. Answer in one word.", verify=verify, key="number")


def test_an_episode_narrows_by_feedback():
    model = rt.TableModel({str(n): 1 for n in range(10, 60)})
    receipt = rt.episode(model, guessing(37), calls=12, branches=1)
    first, *later = (commit for _, commit in receipt.commits)
    assert (receipt.answer, first.source, first.narrowing) == ("37", "requirement", None)
    masses = [commit.after for commit in later if commit]
    assert len(masses) > 2 and masses == sorted(masses, reverse=True)


def test_the_prompt_channel_shows_requirements_and_never_a_refuted_answer():
    prompts, replies = [], iter(["50", "51", "20", "19", "50", "30", "37", "37"])
    receipt = rt.episode(
        lambda prompt: prompts.append(prompt) or next(replies), guessing(37), channel="prompt"
    )
    assert (receipt.answer, receipt.rejected) == ("37", 1)
    assert "Requirements:\n- Use exactly 1 word." in prompts[0]
    assert "less than 52" in prompts[-1]
    assert not any(wrong in prompts[-1] for wrong in ("50", "51", "20", "19", "30"))


def test_a_round_that_narrows_nothing_cancels_the_next_pass():
    receipt = rt.episode(
        rt.TableModel({"1": 1, "2": 1}), rt.Task("?", verify=lambda reply: None), branches=1
    )
    assert (receipt.stop_reason, receipt.verifier_calls) == ("nothing narrowed", 1)


def test_agreement_is_optional_since_it_can_lock_in_a_wrong_mode():
    model, task = rt.TableModel({"11": 5, "12": 5, "13": 5, "7": 0.9}), rt.Task("?", answer="7")
    assert rt.episode(model, task).accepted
    locked = rt.episode(model, task, agreement=True)
    assert (locked.accepted, rt.telemetry(locked, [task]).gold_exclusions) == (False, 1)
