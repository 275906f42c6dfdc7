"""Policies as a user writes them, and the rules of `Search` that none can get round."""

import asyncio
import inspect
from collections import Counter
from dataclasses import replace

import pytest
from support.toys import assert_follows, script, searches, two_agree

import ratchet as rt

TASK = rt.Task("?", answer="3")
TABLE = {"1": 0.5, "2": 0.3, "3": 0.2}
NEVER_RIGHT = rt.TableModel({"1": 0.5, "2": 0.5})


def test_two_agree_has_the_closed_form_of_a_best_of_three():
    p, n = 0.4, 4000
    runs = rt.run(rt.TableModel({"3": p, "1": 1 - p}), TASK, [two_agree], calls=1, seeds=n)
    law = {
        (True, 2): p * p,
        (True, 3): 2 * p * p * (1 - p),
        (False, 2): (1 - p) ** 2,
        (False, 3): 2 * p * (1 - p) ** 2,
    }
    assert_follows(zip(runs.frame["solved"], runs.frame["generations"], strict=True), law)


def test_two_agree_verifies_in_the_order_that_enumeration_gives():
    def orders(seen, verified):
        """The law of the answers verified, given how often each has been drawn."""
        if len(verified) == 2 or "3" in verified:
            return Counter({verified: 1.0})
        live = {answer: mass for answer, mass in TABLE.items() if seen[answer] < 2}
        law = Counter()
        for answer, mass in live.items():
            after = (*verified, answer) if seen[answer] else verified
            for order, p in orders(seen + Counter([answer]), after).items():
                law[order] += p * mass / sum(live.values())
        return law

    receipts = searches(rt.TableModel(TABLE), TASK, 2500, two_agree, 2, 1000)
    checked = (
        [e.answer for e in r.events if e.outcome in ("accepted", "refuted")] for r in receipts
    )
    assert_follows(map(tuple, checked), orders(Counter(), ()))


@pytest.mark.model
def test_a_users_policy_runs_live_on_the_draws_of_the_built_in_ones(small):
    tasks = rt.tasks.multiplication((2, 1), 6)
    found = rt.ab(small, tasks, arms=["iid,rejection,tree", two_agree], calls=2, seeds=1)
    assert (found.primary.a, found.primary.b, found.warning) == ("two_agree", "iid", None)
    assert found.arms["two_agree"]["verifier_calls"] > 0
    events = {(r.task, r.arm): r.events for r in found.runs.receipts}
    for task in tasks:
        mine, plain = events[task.id, "two_agree"], events[task.id, "rejection"]
        assert all(a.text == b.text for a, b in zip(mine, plain, strict=False))
        for at, event in enumerate(mine):
            times = [e.answer for e in mine[: at + 1]].count(event.answer)
            checked = event.outcome in ("accepted", "refuted")
            assert checked == (times == 2 and event.answer is not None)


def test_a_policy_in_a_file_works_in_each_command(cli, write):
    write("mine.py", "from collections import Counter\n" + inspect.getsource(two_agree))
    receipt = rt.solve(script("1", "3", "3"), TASK, policy="mine.py:two_agree")
    assert (receipt.policy, receipt.generations, receipt.verifier_calls) == ("two_agree", 3, 1)

    rows = [{"task": t, "text": text, "correct": text == "3"} for t in "ab" for text in "1233"]
    words = "--arms", "iid,mine.py:two_agree", "--calls", 1, "--order", "logged", "--json"
    _, found, err = cli("replay", write("log.jsonl", rows), *words)
    rates = {arm: (row["rate"], row["generations"]) for arm, row in found["arms"].items()}
    assert rates == {"iid": (0, 1), "mine.py:two_agree": (1, 4)}, err


def test_the_command_line_runs_a_policy_from_a_file(cli, write, mock_server):
    write("mine.py", "from collections import Counter\n" + inspect.getsource(two_agree))
    write("t.csv", "prompt,answer\nq,3\n")
    mock_server.respond = lambda body: "3"
    words = "--server", mock_server.url, "--model", "m", "--tasks", "t.csv", "--json"
    (task,) = cli("solve", *words, "--policy", "mine.py:two_agree")[1]["tasks"]
    assert (task["answer"], task["generations"], task["verifier_calls"]) == ("3", 2, 1)


async def raises(search):
    await search.verify(await search.draw())
    raise KeyError("lost")


async def returns(search):
    await search.draw()
    return "3"


async def only_draws(search):
    while True:
        await search.draw()


async def spins(search):
    candidate = await search.draw()
    while True:
        search.skip(candidate, "not yet")


async def swallows(search):
    while True:
        try:
            await search.verify(await search.draw())
        except Exception:
            continue


async def floods(search):
    await asyncio.gather(*map(search.verify, await search.draws(1000)))


async def claims(search):
    search.stop("accepted")


@pytest.mark.parametrize(
    ("policy", "stop", "calls", "generations"),
    [
        (raises, "policy error", 1, 1),
        (returns, "policy returned", 0, 1),
        (only_draws, "out of generations", 0, 9),
        (spins, "policy stalled", 0, 1),
        (swallows, "out of calls", 2, 2),
        (floods, "out of calls", 2, 9),
        (claims, "policy error", 0, 0),
    ],
)
def test_a_receipt_says_how_a_policy_ended_within_its_budget(policy, stop, calls, generations):
    receipt = rt.solve(NEVER_RIGHT, TASK, policy=policy, calls=2, generations=9)
    assert (receipt.stop_reason, receipt.answer) == (stop, None)
    assert (receipt.verifier_calls, receipt.generations) == (calls, generations)


def test_a_policy_that_raises_stays_in_the_count_and_is_reported(caplog):
    tasks = [rt.Task(f"q{i}", answer="3") for i in range(4)]
    runs = rt.run(NEVER_RIGHT, tasks, ["iid", raises])
    assert runs.frame.groupby("arm")["policy_errors"].sum().to_dict() == {"iid": 0, "raises": 4}
    for said in (runs.warning, caplog.text, runs._repr_html_()):
        assert "KeyError" in said


def test_a_failing_model_fails_the_run_and_is_not_blamed_on_the_policy():
    def table(prompt):
        raise rt.RunError("the disk is full")

    with pytest.raises(rt.RunError, match="disk"):
        rt.solve(rt.TableModel(table), TASK, policy=swallows)


@pytest.mark.parametrize("policy", [lambda search: None, lambda: None, 7])
def test_what_is_not_a_policy_is_refused(policy):
    with pytest.raises(rt.InputError, match="async def"):
        rt.solve(NEVER_RIGHT, TASK, policy=policy)


def test_a_candidate_cannot_be_forged_and_carries_no_verdict(write):
    async def forges(search):
        candidate = await search.draw()
        await search.verify(candidate._replace(text="3"))

    assert "not a candidate" in rt.solve(NEVER_RIGHT, TASK, policy=forges).error

    seen = []

    async def peeks(search):
        seen.extend(await search.draw())

    rt.replay(write("log.jsonl", [{"task": "a", "text": "3", "correct": True}]), arms=[peeks])
    assert "3" in seen and not any(part is True or hasattr(part, "correct") for part in seen)


def test_policies_models_and_verifiers_may_await_inside_a_running_loop():
    async def generate(prompt):
        await asyncio.sleep(0.001)
        return "3"

    async def verify(reply):
        await asyncio.sleep(0.001)
        return reply == "3"

    async def patient(search):
        await asyncio.sleep(0.001)
        await search.verify(await search.draw())

    async def cell():
        return rt.solve(generate, rt.Task("?", verify=verify), policy=patient)

    assert asyncio.run(cell()).accepted


def test_an_interrupted_run_leaves_the_model_usable():
    async def interrupted(search):
        await search.draw()
        raise KeyboardInterrupt

    model, tasks = rt.TableModel(TABLE), [rt.Task(f"q{i}", answer="3") for i in range(40)]
    with pytest.raises(KeyboardInterrupt):
        rt.run(model, tasks, ["iid", interrupted], seeds=2)
    again = rt.run(model, tasks, "iid", seeds=2)
    assert again.receipts == rt.run(rt.TableModel(TABLE), tasks, "iid", seeds=2).receipts


@pytest.mark.parametrize("name", rt.policies.__all__)
def test_a_copy_of_a_built_in_policy_behaves_as_it_does(name):
    built_in = getattr(rt.policies, name)
    assert "search._" not in inspect.getsource(inspect.getmodule(built_in))

    async def copy(search):
        await built_in(search)

    table, task = TABLE, replace(TASK, reward=len, step=lambda so_far: so_far != "1")
    if name == "field_vote":
        table = {f"[{answer}]": mass for answer, mass in TABLE.items()}
        task = rt.Task("?", answer="[1]", key="json")
    runs = rt.run(rt.TableModel(table), task, {"theirs": built_in, "mine": copy}, calls=2, seeds=20)
    theirs, mine = (runs.frame[runs.frame["arm"] == arm].drop(columns="arm") for arm in runs.arms)
    assert theirs.reset_index(drop=True).equals(mine.reset_index(drop=True))


def test_a_receipt_has_every_call_and_no_verdict_that_a_policy_made_up():
    async def twice(search):
        candidate = await search.draw()
        await search.verify(candidate)
        await search.verify(candidate)

    async def forging(search):
        search.skip(await search.draw(), "accepted")

    async def votes_and_fails(search):
        search.vote(await search.draw())
        raise KeyError

    runs = rt.run(lambda prompt: "5", rt.Task("?", answer="4"), [twice, forging, votes_and_fails])
    found = [(r.verifier_calls, r.generations, r.answer, r.stop_reason) for r in runs.receipts]
    assert found == [(2, 1, None, "policy returned"), *[(0, 1, None, "policy error")] * 2]
