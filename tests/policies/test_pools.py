"""The policies that choose among draws: by count, by outputs, by reward and by vote."""

import asyncio
import itertools
import math
from collections import Counter

import pytest
from support.toys import checked, never, script

import ratchet as rt
from ratchet.policies.voting import safe_leads
from ratchet.verifiers.unit_tests import calls_in
from ratchet.verifiers.unit_tests import tested_names as names_tested

REPLAY = "--calls", 8, "--order", "logged", "--json"


def test_commonest_verifies_by_count_and_then_draws_on():
    model = script("5", "none", "7", "9", "7.", "9", "9", "7", "4")
    receipt = rt.solve(model, never("number"), policy="commonest", pool=7, calls=4)
    assert checked(receipt) == ("5", "7", "9", "4")  # events are in the order drawn
    order = []
    task = rt.Task("?", key="number", verify=lambda reply: order.append(reply) or False)
    rt.solve(script("5", "7", "3", "9", "7.", "9", "9"), task, policy="commonest", pool=7, calls=4)
    assert order == ["9", "7", "5", "3"]


def test_commonest_has_the_rate_that_enumeration_gives():
    masses = {"1": 0.5, "2": 0.3, "3": 0.2}
    exact = sum(
        math.prod(map(masses.get, pool))
        for pool in itertools.product(masses, repeat=5)
        if Counter(pool).most_common(1)[0][0] == "2"
    )
    model, task = rt.TableModel(masses), rt.Task("?", answer="2")
    runs = rt.run(model, task, [rt.Arm("commonest", pool=5)], calls=1, seeds=1500)
    foreseen = rt.forecast(rt.distribution(model, task), calls=1, arms="commonest", pool=5).final
    assert [runs.frame["solved"].mean(), foreseen["rate"][0]] == pytest.approx(
        [exact] * 2, abs=0.035
    )


@pytest.mark.parametrize(("policy", "calls"), [("commonest", 3), ("adaptive-vote", 15)])
def test_forecasts_match_the_searches(policy, calls):
    model = rt.TableModel({"1": 0.3, "2": 0.2, "3": 0.15, "4": 0.1, "5": 0.05, "none": 0.2})
    task, limits = rt.Task("?", answer="2", key="number"), {"calls": calls, "pool": 3}
    means = rt.run(model, task, policy, seeds=800, **limits).summary().iloc[0]
    found = rt.forecast(rt.distribution(model, task), arms=policy, **limits).final.iloc[0]
    assert found["rate"] == pytest.approx(means["rate"], abs=0.05)
    for cost in ("verifier_calls", "generations"):
        assert found[cost] == pytest.approx(means[cost], rel=0.06)


def test_a_pool_is_not_cut_short_by_the_default_budget():
    receipt = rt.solve(
        rt.TableModel({"1": 1, "2": 1}), never(), policy="commonest", pool=50, calls=1
    )
    assert receipt.generations == 50


def test_commonest_tries_other_wordings_only_after_a_verdict_about_the_reply():
    def solve(said):
        task = rt.Task("?", key="number", verify=lambda reply: reply == "1." or said)
        return rt.solve(
            script("1", "1", "1.", "2"), task, policy="commonest", pool=4, generations=4
        )

    assert solve(rt.Verdict("refuted", about="reply")).verifier_calls == 2
    assert [event.outcome for event in solve(None).events].count("undecided") == 2
    assert not solve(None).accepted


def program(body):
    return f"def f(x):\n    return {body}"


def tests(**more):
    return rt.verifiers.UnitTests("assert f(2) == 4\nassert f(-3) == 6", run_code=True, **more)


tests.__test__ = False


def test_programs_that_agree_on_outputs_go_first_and_are_never_excluded():
    bodies = ["None", "None", "None", "None", "7", "7", "x + x", "x * 2", "2 * abs(x)"]
    task = rt.Task("Write f. For example, f(1) is 2.", key="code", verify=tests())

    def solve(calls):
        model = script(*map(program, bodies))
        return rt.solve(model, task, policy="commonest", pool=9, calls=calls)

    assert checked(solve(1)) == (program("x + x"),)
    assert checked(solve(2)) == (program("7"), program("x + x"))
    found = solve(9)
    assert (found.answer, found.verifier_calls, found.program_runs) == (program("2 * abs(x)"), 4, 5)


def test_shared_inputs_come_from_the_given_texts_or_the_prompt_or_the_tests():
    assert tests(inputs=["assert f(9) =="]).on_shared_inputs("f(1)").calls == ("f(9)",)
    assert tests().on_shared_inputs("f(x), as in f(1)").calls == ("f(1)",)
    assert tests().on_shared_inputs("Write f.").calls == ("f(2)", "f(-3)")
    text = "f(')', k=[1]) == g(2)\nx.f(3) f(open('a')) f(4 if(5) f(')',k=[1]) f((6, 7))"
    assert calls_in([text], {"f"}) == ("f(')', k=[1])", "f((6, 7))")
    assert names_tested("import math\nfrom solution import g\nassert len(f(1)) == math.e") == {
        "f",
        "g",
    }


def test_a_program_that_hangs_or_does_not_compile_gives_no_outputs():
    run = tests().on_shared_inputs("")
    hangs = "def f(x):\n    while True:\n        try: x += 1\n        except Exception: pass"
    assert run(hangs) is None and run("def f(") is None and run(program("x"))


def test_a_log_of_programs_is_ranked_on_the_inputs_of_written_tests(cli, write):
    bodies = ["x * 2", "x * 2", "abs(x) * 2", "abs(x + x)", "2 * abs(x)"]
    log = write("log.jsonl", [{"task": "t", "text": program(body)} for body in bodies])
    row = {"id": "t", "prompt": "Write f, so that f(1) is 2.", "tests": tests().tests}
    words = "replay", log, "--run-code", "--arms", "commonest", *REPLAY, "--calls", 1
    written = write("written.jsonl", [{"task": "t", "text": "assert f(-1) == 0\nassert f("}])
    plain, with_column = (
        write("a.jsonl", [row]),
        write("b.jsonl", [row | {"test_inputs": ["f(-1)"]}]),
    )
    flags = [plain], [plain, "--inputs", written], [with_column]
    rates = [cli(*words, "--tasks", *more)[1]["arms"]["commonest"]["rate"] for more in flags]
    assert rates == [0, 1, 1]


def test_a_lead_is_safe_when_the_beta_posterior_says_so():
    def sure(leader, runner_up):
        grid = [(i + 0.5) / 4000 for i in range(4000)]
        density = [p**leader * (1 - p) ** runner_up for p in grid]
        return sum(density[2000:]) / sum(density)

    for runner_up, leader in zip(range(60), safe_leads(), strict=False):
        assert sure(leader - 1, runner_up) < 0.95 <= sure(leader, runner_up)


def test_adaptive_vote_is_as_good_as_forty_votes_in_a_third_of_the_draws():
    model, task = rt.TableModel({"1": 0.7, "2": 0.2, "3": 0.1}), rt.Task("?", answer="1")
    full, adaptive = (
        rt.run(model, task, "vote,adaptive-vote", calls=40, seeds=600).summary().itertuples()
    )
    assert full.rate - adaptive.rate < 0.01 and adaptive.verifier_calls == 0
    assert adaptive.generations == pytest.approx(11.6, abs=1) and adaptive.generations < 40 / 3
    assert rt.solve(script(*"12" * 5), task, policy="adaptive-vote", calls=9).generations == 9


REWARDS = {"1": 0.1, "1.": 0.1, "one is 1": 0.1, "2": 0.9, "3": 0.5, "3.": 0.6}


@pytest.mark.parametrize(
    ("policy", "reply"), [("vote", "1"), ("best", "2"), ("weighted-vote", "3.")]
)
def test_rewards_choose_with_no_verifier(policy, reply, tmp_path):
    task = rt.Task("?", key="number", reward=REWARDS.get)
    runs = rt.run(script(*REWARDS, "1"), task, policy, calls=7)
    (receipt,) = runs.receipts
    assert (receipt.reply, receipt.stop_reason, receipt.verifier_calls) == (reply, "voted", 0)
    assert receipt.reward_calls == runs.frame["reward_calls"][0] == 6 * (policy != "vote")
    runs.save(tmp_path / "runs.jsonl")
    assert rt.read_runs(tmp_path / "runs.jsonl").receipts == runs.receipts


def test_negative_rewards_are_logits_so_a_repeat_never_counts_against_its_answer():
    task = rt.Task("?", reward={"1": -1.0, "2": -0.5, "3": -2000}.get)
    assert rt.solve(script(*"1123"), task, policy="weighted-vote", calls=4).answer == "1"


def test_a_reward_orders_candidates_for_the_verifier():
    async def reward(reply, task):
        await asyncio.sleep(0)
        return task.data[reply]

    task = rt.Task("?", key="number", answer="3", reward=reward, data=REWARDS)
    receipt = rt.solve(script(*REWARDS), task, policy="reward-first", pool=6)
    assert (checked(receipt), receipt.reply, receipt.reward_calls) == (("2",), "3.", 6)
    assert [event.reward for event in receipt.events] == list(REWARDS.values())


def test_a_reply_whose_reward_fails_ranks_last(caplog):
    task = rt.Task("?", reward=lambda reply: {"1": math.nan, "2": -5, "3": "good"}[reply])
    assert rt.solve(script(*"1234"), task, policy="best", calls=4).answer == "2"
    assert "rank last" in caplog.text
    assert rt.solve(script("4"), task, policy="best", calls=1).stop_reason == "no reward"


def test_a_missing_reward_is_named_before_anything_is_drawn(cli, write):
    with pytest.raises(rt.InputError, match=r"Task\(reward="):
        rt.run(script(), never(), "iid,best")
    status, _, said = cli(
        "replay", write("log.csv", "task,text,correct\na,1,1\n"), "--arms", "best"
    )
    assert status == 64 and "log.csv" in said and "--columns reward=NAME" in said


def test_a_log_is_ranked_by_its_rewards_or_by_a_function(cli, write):
    rows = "a,1,0,0.2\na,2,1,0.9\nb,1,0,0.9\nb,2,1,0.2\nc,1,0,0.9\nc,2,1,\n"
    log = write("log.csv", f"task,text,correct,reward\n{rows}")
    write("mine.py", "def size(reply, task):\n    return int(reply) * (task.id != 'c')")
    words = "replay", log, "--arms", "best", *REPLAY
    best = cli(*words)[1]["arms"]["best"]
    assert (best["rate"], best["reward_calls"]) == pytest.approx((1 / 3, 2))
    assert cli(*words, "--reward", "mine.py:size")[1]["arms"]["best"]["rate"] == pytest.approx(
        2 / 3
    )


def test_the_published_rates_of_qwens_reward_model(cli, public):
    log = public / "data/qwen_math/math_cot_100.jsonl"
    columns = "task=idx,text=code,correct=score,reward=pred_score"
    arms = cli("replay", log, "--columns", columns, "--arms", "vote,best", *REPLAY)[1]["arms"]
    assert (arms["vote"]["rate"], arms["best"]["rate"]) == pytest.approx((0.93, 0.94))


def test_commonest_on_the_game_of_24(cli, public):
    words = "--key", "text", "--arms", "iid,commonest", "--pool", 100, "--json"
    arms = cli("replay", public / "data/game24/cot.jsonl", *words)[1]["arms"]
    assert (arms["iid"]["rate"], arms["commonest"]["rate"]) == pytest.approx((0.16, 0.27), abs=0.01)


@pytest.mark.parametrize("policy", ["commonest", "reward-first", "best-first"])
def test_a_solver_is_tried_before_the_model(policy):
    task = rt.Task("?", answer="9", reward=len)
    receipt = rt.solve(
        rt.TableModel({"11": 1}), task, policy=policy, parts=[lambda search: search.offer("9")]
    )
    assert (receipt.answer, receipt.generations) == ("9", 0)
