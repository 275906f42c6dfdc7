"""`rt.Lesion` on a pipeline that costs money and sometimes fails."""

import asyncio
import random
import threading
from collections import Counter

import pytest

import ratchet as rt
from ratchet.stats import intervals

TASKS = range(20)


def test_parts_share_the_intact_arm_and_every_task_is_repeated():
    paid = Counter()

    class Pipeline:
        def answer(self, task):
            paid[task] += 1
            return 1

    pipeline = Pipeline()
    card = rt.scorecard(
        rt.Lesion(name, pipeline.answer, without, TASKS, float, repeats=3)
        for name, without in (("needed", lambda task: task < 5), ("idle", lambda task: 1))
    )
    assert paid == dict.fromkeys(TASKS, 3)
    assert (card["needed"].comparison.delta, card["idle"].comparison.delta) == (0.75, 0)
    assert card["needed"].flipped["task"].tolist() == [f"{i}: {i}" for i in range(5, 20)]
    assert len(card["needed"].attempts) == 20 * 2 * 3
    assert "19: 19" in str(card.show("flips"))


def test_another_intact_arm_or_task_with_the_same_label_is_not_shared():
    long = "x" * 100
    card = rt.scorecard(
        [
            rt.Lesion("a", len, len, [long], float),
            rt.Lesion("b", len, len, [long + "x"], float),
            rt.Lesion("c", bool, len, [long], float),
        ]
    )
    assert [row.by_task["intact"][0] for row in card.rows] == [100, 101, 1]


def test_an_exception_fails_its_task_and_not_the_condition():
    def intact(task):
        return 1 / (task != 3)

    row = rt.scorecard([rt.Lesion("part", intact, lambda task: 0, TASKS, float)])["part"]
    assert (row.comparison.delta, row.by_task["errors"].sum()) == (0.95, 1)
    assert "1 of 20 intact attempts raised, first ZeroDivisionError" in row.notes


def test_an_arm_that_always_raises_proves_nothing():
    card = rt.scorecard([rt.Lesion("part", lambda task: 1, lambda task: 1 / 0, TASKS, float)])
    assert (card["part"].finding, card.all_load_bearing) == ("failed", False)


def test_a_part_with_no_tasks_fails_and_says_why():
    row = rt.scorecard([rt.Lesion("part", bool, bool, [], float)])["part"]
    assert row.finding == "failed" and "needs the same tasks" in row.notes


def test_tasks_run_side_by_side():
    threads, jobs = threading.Barrier(4, timeout=10), asyncio.Barrier(4)

    async def lesioned(task):
        return await asyncio.wait_for(jobs.wait(), 10) < 0

    lesion = rt.Lesion(
        "part", lambda task: threads.wait() >= 0, lesioned, TASKS, float, concurrency=4
    )
    row = rt.scorecard([lesion])["part"]
    assert (row.comparison.delta, row.notes) == (1, "")


def scored(intact, lesioned, name="part", **facts):
    return rt.Lesion(name, intact, lesioned, range(40), float, **facts)


@pytest.mark.parametrize(
    ("condition", "finding", "inference"),
    [
        (
            scored(lambda t: t % 2, lambda t: t % 2, task_success=True),
            "unresolved",
            "capability",
        ),
        (scored(lambda t: t < 5, lambda t: t < 30, task_success=True), "harmful", "capability"),
        (
            scored(lambda t: t < 30, lambda t: t < 5, task_success=True),
            "load-bearing",
            "capability",
        ),
        (scored(lambda t: 1, lambda t: 0, task_success=True), "load-bearing", "mechanistic"),
        (scored(lambda t: t < 30, lambda t: t < 5), "load-bearing", "mechanistic"),
        (
            scored(lambda t: t < 30, lambda t: t < 5, task_success=True, wired=True),
            "load-bearing",
            "tautological",
        ),
        (scored(lambda t: 1, lambda t: 0, budgets=(8, 1)), "void", None),
        (scored(lambda t: 1 / 0, lambda t: 0), "failed", None),
    ],
)
def test_finding_and_class(condition, finding, inference):
    card = rt.scorecard([condition, scored(lambda t: 1, lambda t: 0, "other")])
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
        rt.scorecard([scored(lambda t: score(stream), lambda t: score(stream))]) for _ in range(300)
    ]
    assert sum(card.all_load_bearing for card in cards) <= 15


@pytest.mark.parametrize(("tasks", "finding"), [(40, "unresolved"), (400, "not load-bearing")])
def test_a_users_part_that_does_nothing_gives_status_1(cli, write, tasks, finding):
    idle = f"rt.Lesion('idle', abs, abs, [0, 1] * {tasks // 2}, float)"
    write("mine.py", f"import ratchet as rt\nparts = [{idle}]\n")
    status, out, _ = cli("ablate", "--conditions", "mine.py:parts")
    assert (status, f"idle {finding}" in " ".join(out.split())) == (1, True)
