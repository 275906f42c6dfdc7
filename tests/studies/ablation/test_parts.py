"""The parts that the scorecard lesions, and the scorecard itself."""

import json
import random
import re

import pytest
from support.toys import products, reader

import ratchet as rt
from ratchet.stats import intervals
from ratchet.studies.ablation.controller import Situation

MODEL = rt.TableModel(products)
TASK = rt.tasks.multiplication((3, 1), 1)[0]


@pytest.mark.parametrize(
    ("prompt", "answer"),
    [
        ("What is 123456789 * 987654321? Reply with only the number.", "121932631112635269"),
        ("Compute (0.1 + 0.2) / 3", "0.1"),
        ("2^10 - 1 =", "1023"),
        ("Solve 3x + 4 = 2(x - 1) for x.", "-6"),
        ("Solve for y: y/3 = 1/2", "1.5"),
        ("Elm is shorter than Oak. Ash is shorter than Elm. Who is the shortest?", "Ash"),
        ("Solve x^2 = 4 for x.", None),
        ("Solve x + y = 1 for x.", None),
        ("Oak is taller than Elm. Ash is taller than Elm. Who is the tallest?", None),
        ("Oak is taller than Elm. Elm is taller than Oak. Who is the tallest?", None),
        ("What is 1/0?", None),
        ("What is 9^9^9^9?", None),
        ("What is 2 + 2 in base 3?", None),
        ("Solve __import__('os') = 1", None),
    ],
)
def test_the_solver_is_exact_or_declines(prompt, answer):
    assert rt.Solver()(prompt) == answer


def test_a_solvers_answer_is_verified_and_the_model_takes_over_if_it_fails():
    solved = rt.solve(MODEL, TASK, solver=rt.Solver())
    assert (solved.answer, solved.generations, solved.verifier_calls) == (TASK.answer, 0, 1)
    assert rt.solve(MODEL, TASK, solver=lambda prompt: "1").answer == TASK.answer


def test_a_screen_filters_the_vote():
    def vote(**options):
        return rt.solve(MODEL, TASK, policy="vote", calls=40, **options)

    assert vote().answer != TASK.answer
    screened = vote(screen=lambda reply: int(reply) % 9 == int(TASK.answer) % 9)
    assert (screened.answer, screened.generations, screened.verifier_calls) == (TASK.answer, 40, 0)


def test_the_controller_steers_and_leaves_a_receipt():
    controller = rt.Controller()
    assert controller(Situation(violations=1)).temperature > controller(Situation()).temperature
    assert rt.Controller(blind=True)(Situation(violations=1)) == controller(Situation())
    model = rt.TableModel({"1": 0.9, "2": 0.1})
    receipt = rt.solve(
        model, rt.Task("?", answer="3"), policy="rejection", generations=30, controller=controller
    )
    assert all(controller(Situation(**d.seen))._asdict() == d.chosen for d in receipt.decisions)
    assert (
        len({query for query, *_ in model.store.items})
        == len({d.chosen["temperature"] for d in receipt.decisions})
        > 1
    )


def test_the_governor_keeps_to_its_budget_and_favours_high_stakes():
    model = rt.TableModel({str(n): 1 for n in range(50)})
    tasks = [
        rt.Task(name, verify=lambda reply: False) for name in ("critical", "routine", "optional")
    ]
    receipts = rt.Governor(8).solve(model, tasks, {task.id: task.id for task in tasks})
    # 5/2, 5/3, 5/4, 5/5, 2/2, 5/6, 5/7 and 2/3 are the eight greatest claims.
    assert [r.verifier_calls for r in receipts] == [6, 2, 0]
    assert [r.stop_reason for r in receipts] == ["stopped by the governor"] * 2 + ["abstained"]


def test_calls_that_one_task_does_not_need_go_to_the_others():
    tasks = [
        rt.Task("easy", verify=lambda reply: True),
        rt.Task("hard", verify=lambda reply: False),
    ]
    receipts = rt.Governor(6).solve(rt.TableModel({str(n): 1 for n in range(50)}), tasks, {})
    assert [r.verifier_calls for r in receipts] == [1, 5]


def test_memory_puts_the_relevant_turns_in_the_prompt_in_order():
    memory = rt.Memory(
        ["My locker is 12.", *["It rained."] * 30, "My locker is now 47.", "Soup."], turns=2
    )
    assert memory.recall("Which locker?") == ["My locker is 12.", "My locker is now 47."]
    task = rt.Task("Which locker?", answer="47", key="number")
    assert rt.solve(lambda prompt: prompt, task, memory=memory).accepted


def lesion(intact, lesioned, name="part", **facts):
    return rt.Lesion(name, intact, lesioned, range(40), float, **facts)


@pytest.mark.parametrize(
    ("condition", "finding", "inference"),
    [
        (
            lesion(lambda t: t % 2, lambda t: t % 2, task_success=True),
            "unresolved",
            "capability",
        ),
        (lesion(lambda t: t < 5, lambda t: t < 30, task_success=True), "harmful", "capability"),
        (
            lesion(lambda t: t < 30, lambda t: t < 5, task_success=True),
            "load-bearing",
            "capability",
        ),
        (lesion(lambda t: 1, lambda t: 0, task_success=True), "load-bearing", "mechanistic"),
        (lesion(lambda t: t < 30, lambda t: t < 5), "load-bearing", "mechanistic"),
        (
            lesion(lambda t: t < 30, lambda t: t < 5, task_success=True, wired=True),
            "load-bearing",
            "tautological",
        ),
        (lesion(lambda t: 1, lambda t: 0, budgets=(8, 1)), "void", None),
        (lesion(lambda t: 1 / 0, lambda t: 0), "failed", None),
    ],
)
def test_finding_and_class(condition, finding, inference):
    card = rt.scorecard([condition, lesion(lambda t: 1, lambda t: 0, "other")])
    first, other = card.to_dict()["conditions"]
    assert (first["finding"], first["inference"], first["delta"] is None) == (
        finding,
        inference,
        inference is None,
    )
    assert card.all_load_bearing == (finding == "load-bearing")
    helps = (finding, inference) == ("load-bearing", "capability")
    assert card.headline.startswith("Of 2 parts, none is shown to help") != helps
    assert 0.8 < other["low"] < other["high"] == 1  # 40 wins of 40


@pytest.mark.parametrize(
    "score", [lambda s: s.random() < 0.5, lambda s: s.random(), lambda s: s.expovariate(0.1)]
)
def test_under_the_null_few_conditions_are_load_bearing(score, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 500)
    stream = random.Random(0)
    cards = [
        rt.scorecard([lesion(lambda t: score(stream), lambda t: score(stream))]) for _ in range(300)
    ]
    assert sum(card.all_load_bearing for card in cards) <= 15


def test_with_no_model_three_are_wiring_checks_and_the_rest_deferred(cli, tmp_path):
    status, found, _ = cli("ablate", "--json", "--html", "a.html")
    rows = found["conditions"]
    assert status == 0
    assert [(r["inference"], r["metric"][:12]) for r in rows[:3]] == [
        ("tautological", "wiring check")
    ] * 3
    assert all(
        r["finding"] == "deferred" and r["delta"] is None and "ratchet ablate --model" in r["notes"]
        for r in rows[3:]
    )
    assert json.loads((tmp_path / "ablation.json").read_text()) == found
    assert [
        r["name"]
        for r in cli("ablate", "--conditions", "without_verifier", "--json")[1]["conditions"]
    ] == ["verifier"]
    assert len(cli("ablate", "--list")[1].splitlines()) == 7


@pytest.mark.parametrize(("tasks", "finding"), [(40, "unresolved"), (400, "not load-bearing")])
def test_a_users_part_that_does_nothing_gives_status_1(cli, write, tasks, finding):
    idle = f"rt.Lesion('idle', abs, abs, [0, 1] * {tasks // 2}, float)"
    write("mine.py", f"import ratchet as rt\nparts = [{idle}]\n")
    status, out, _ = cli("ablate", "--conditions", "mine.py:parts")
    assert (status, f"idle {finding}" in " ".join(out.split())) == (1, True)


def test_all_seven_conditions_run_on_a_model():
    card = rt.ablate(MODEL, limit=30, seeds=1)
    rows = {row.name: row for row in card.rows}
    assert all(row.comparison for row in rows.values()), rows
    assert (rows["verifier"].finding, rows["will"].inference) == ("load-bearing", "capability")
    assert (rows["memory"].inference, rows["memory"].notes[:7]) == ("mechanistic", "lowered")
    assert "p = 0.001; 100% of decisions" in rows["causal_agency"].notes
    built_in = [name for name, row in rows.items() if row.notes.startswith("the gain was built in")]
    assert built_in == ["system2", "verifier", "reasoning_amplifier"]
    assert {rows[name].inference for name in built_in} == {"tautological"}
    assert sorted(re.findall("“(.*?)”", card.headline)) == sorted(rows)
    assert not any(name in card.headline.partition("shown to help")[0] for name in built_in)


def test_capability_in_both_regimes():
    found = rt.capability(reader, seeds=1, limit=80).to_dict()
    beyond, within = found["regimes"].values()
    gain = within["comparisons"][0]
    assert (found["verdict"], within["verdict"], gain["delta"]) == ("SUPPORTED", "INCONCLUSIVE", 0)
    assert gain["low"] < 0 < gain["high"]
    assert beyond["arms"]["stateless"]["rate"] < beyond["arms"]["long_context"]["rate"]
    assert beyond["comparisons"][0]["method"] == "paired bootstrap over tasks, and a sign-flip test"


def test_unequal_budgets_are_void_not_a_number():
    found = rt.capability(reader, seeds=1, budgets={"long_context": 2}).to_dict()
    beyond, _ = found["regimes"].values()
    assert (found["verdict"], beyond["reason"][:4]) == ("INCONCLUSIVE", "void")
    assert beyond["comparisons"] == []
