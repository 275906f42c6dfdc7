"""Callers get fresh draws, and neither a stuck check nor a queue costs the others their time."""

import asyncio
import random
import threading
import time

import pytest

import ratchet as rt
from ratchet.runtime.clock import Clock, blocking, queueing, served

ANY = rt.Task("A random code.", verify=bool)


def test_each_call_draws_afresh_unless_a_seed_or_a_store_says_otherwise(mock_server, tmp_path):
    mock_server.respond = lambda body: str(body["seed"])
    plain, stored = (rt.load("m", server=mock_server.url, store=s) for s in (None, tmp_path))

    def distinct(solve, model):
        return len({solve(model, ANY).answer for _ in range(3)})

    def asolve(model, task):
        return asyncio.run(rt.asolve(model, task))

    assert distinct(asolve, plain) == distinct(asolve, stored) == distinct(rt.solve, plain) == 3
    assert distinct(rt.solve, rt.load(lambda prompt: str(random.random()))) == 3
    assert distinct(rt.solve, stored) == 1
    assert distinct(rt.solve, rt.TableModel(dict.fromkeys(map(str, range(999)), 1))) == 1
    first = asolve(plain, ANY)
    assert rt.solve(rt.load("m", server=mock_server.url), ANY, seed=first.seed) == first


@pytest.mark.parametrize("limit", ["seconds", "wait_for"])
def test_one_stuck_check_stops_no_other(limit):
    began, release = threading.Event(), threading.Event()

    def verify(reply):
        return reply != "stuck" or began.set() or release.wait()

    def solving(prompt, seconds):
        task = rt.Task(prompt, verify=verify)
        if limit == "seconds":
            return rt.asolve(str, task, seconds=seconds)
        return asyncio.wait_for(rt.asolve(str, task), seconds)

    async def service():
        stuck = asyncio.create_task(solving("stuck", 1))
        await asyncio.to_thread(began.wait)
        others = await asyncio.gather(*(solving(f"q{n}", 20) for n in range(4)))
        await asyncio.gather(stuck, return_exceptions=True)
        return [*others, await solving("later", 20)]

    try:
        assert all(receipt.accepted for receipt in asyncio.run(service()))
    finally:
        release.set()


@pytest.fixture
def tick(monkeypatch):
    """Moves the searches' clock, which otherwise stands."""
    now = [0.0]
    monkeypatch.setattr(
        "ratchet.runtime.clock.time", type("Time", (), {"monotonic": lambda: now[0]})
    )
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.mark.parametrize("how", ["run", "arun"])
def test_in_a_run_a_search_pays_for_its_own_checks_alone(tick, how):
    def verify(reply):
        time.sleep(0.02)  # for the other searches to join the queue
        tick(25)
        return reply == "2"

    model = rt.TableModel({"1": 1e9, "2": 1})
    tasks = [rt.Task(str(n), verify=verify) for n in range(16)]
    tasks.append(rt.Task("slow", verify=lambda reply: verify("1")))
    table = rt.Arm("iid", calls=99, model=rt.TableModel({"1": 1}))

    def endings(tasks, arm):
        runs = getattr(rt, how)(model, tasks, {"arm": arm}, seconds=200)
        runs = asyncio.run(runs) if how == "arun" else runs
        return set(runs.frame["stop_reason"]), runs.frame["verifier_calls"].max()

    assert endings(tasks[:-1], "tree") == ({"accepted"}, 2)
    reasons, calls = endings(tasks[-1:], table)
    assert reasons == {"out of time"} and (calls == 8 or how == "arun")


def test_the_clock_stands_only_while_a_search_of_a_run_does_nothing_but_wait(tick):
    async def used(in_run):
        async with (clock := Clock(1000, in_run)).limit():
            with queueing():
                tick(1)
                with served():
                    tick(10)
            with blocking():
                tick(100)
            return 1000 - clock.left()

    assert [asyncio.run(used(in_run)) for in_run in (True, False)] == pytest.approx([110, 111])


def test_a_vote_whose_time_runs_out_gives_the_leader_so_far():
    replies = iter("778")

    async def model(prompt):
        return next(replies, None) or await asyncio.Event().wait()

    receipt = rt.solve(model, rt.Task("?"), policy="vote", calls=9, seconds=0.5)
    assert (receipt.answer, receipt.generations, receipt.votes["7"]) == ("7", 3, 2 / 3)
