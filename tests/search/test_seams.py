"""What an event keeps, and the limits that are named once."""

import asyncio
import inspect

import pytest
from support.notebooks import likeliest

import ratchet as rt
from ratchet.draws.draw import Draw
from ratchet.runtime.jobs import gather, run
from ratchet.search.limits import LIMITS, Budget
from ratchet.search.state import Charge, Ended, State
from ratchet.search.trees import Pruning

TABLE = {"1": 0.5, "2": 0.3, "3": 0.2}


def test_the_first_failure_cancels_the_jobs_in_other_places():
    unwound = []

    async def job(number):
        try:
            await (asyncio.sleep(0) if number == 2 else asyncio.Event().wait())
            raise KeyError(number)
        finally:
            unwound.append(number)

    with pytest.raises(KeyError, match="2"):
        run(gather(map(job, range(100)), 4))
    assert sorted(unwound) == [0, 1, 2, 3]


def test_an_event_keeps_its_model_its_cost_and_its_probability():
    model, task = rt.TableModel(TABLE, temperature=1), rt.Task("Q", answer="none of them")
    for policy in ("iid", "tree", "best-first", likeliest):
        drawn = [e for e in rt.solve(model, task, policy=policy, calls=3).events if e.drawn]
        assert {event.model for event in drawn} == {model.name}
        assert [e.probability for e in drawn] == pytest.approx([TABLE[e.text] for e in drawn], 1e-4)

    usage = {"prompt_tokens": 100, "reply_tokens": 10}
    priced = rt.load(lambda prompt: ("1", usage), name="paid", prices=(3, 15))
    receipt = rt.solve(
        priced, task, policy="iid", calls=3, parts=[lambda search: search.offer("2")]
    )
    assert [(event.model, event.cost) for event in receipt.events] == [
        ("", 0),
        *[("paid", pytest.approx(450e-6))] * 2,
    ]
    assert receipt.cost == pytest.approx(900e-6)
    assert rt.solve(lambda prompt: ("1", usage), task, calls=1).cost is None


def test_refutations_hold_for_any_model_and_token_paths_for_one():
    model, state = rt.TableModel(TABLE), State(rt.Task("Q", answer="3"), Budget.of(), in_run=False)
    for text, name, mass in (("1", "another model", 0.5), ("2", model.name, 0.25)):
        draw = Draw(text, tokens=(7, int(text)), probability=mass)
        candidate = state.add(draw, Charge(model=name), drawn=True)
        state.judge(candidate.place, rt.Verdict("refuted"), mass, is_final=True)
    assert list(state.refuted.answers) == ["1", "2"]
    assert Pruning(model, state).ruled_out() == 0.25


@pytest.mark.parametrize("function", [rt.solve, rt.asolve, rt.run, rt.arun, rt.ab, rt.Arm])
def test_whatever_searches_shows_every_limit(function):
    assert set(LIMITS) <= set(inspect.signature(function).parameters)


def test_a_misspelt_limit_is_refused_before_anything_is_drawn():
    drawn, task = [], rt.Task("Q", answer="1")
    for search in (rt.solve, rt.ab, lambda *given, **limit: rt.run(*given, "iid", **limit)):
        with pytest.raises(TypeError, match="'call'"):
            search(drawn.append, task, call=3)
    assert not drawn


def test_solve_takes_parts_as_an_arm_does():
    def odd_only(search):
        search.before_verify.append(lambda candidate: "even" if candidate.answer == "2" else None)

    model, task = rt.TableModel({"2": 0.95, "7": 0.05}), rt.Task("Q", answer="7")
    limits = {"calls": 1, "generations": 500}
    receipt = rt.solve(model, task, policy="iid", parts=[odd_only], **limits)
    (in_run,) = rt.run(model, task, [rt.Arm("iid", parts=[odd_only])], **limits).receipts
    assert receipt.accepted and receipt.count("even") and receipt == in_run


def test_a_search_that_has_ended_draws_no_more():
    kept, drawn = [], []

    async def policy(search):
        kept.append(search)

    rt.solve(lambda prompt: drawn.append(prompt) or "1", rt.Task("Q", answer="1"), policy=policy)
    with pytest.raises(Ended):
        asyncio.run(kept[0].draw())
    assert not drawn
