"""`rt.Lesion` on a pipeline that costs money and sometimes fails."""

import asyncio
import threading
from collections import Counter

import ratchet as rt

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


def test_tasks_run_side_by_side():
    threads, jobs = threading.Barrier(4, timeout=10), asyncio.Barrier(4)

    async def lesioned(task):
        return await asyncio.wait_for(jobs.wait(), 10) < 0

    lesion = rt.Lesion(
        "part", lambda task: threads.wait() >= 0, lesioned, TASKS, float, concurrency=4
    )
    row = rt.scorecard([lesion])["part"]
    assert (row.comparison.delta, row.notes) == (1, "")
