import time

import numpy as np
import pytest
from studies.memory import remembering
from support.notebooks import likeliest
from support.toys import script, searches

import ratchet as rt

TABLE = {"1": 0.7, "2": 0.2, "3": 0.1}


@pytest.mark.parametrize(
    ("policy", "outcomes", "stop"),
    [
        ("iid", "refuted refuted refuted", "out of calls"),
        ("iid-cached", "refuted cached refuted", "best-of-N complete"),
        ("prompt", "refuted refuted refuted", "out of calls"),
        ("rejection", "refuted rejected refuted accepted", "accepted"),
        ("vote", "voted voted voted", "voted"),
    ],
)
def test_each_policy_on_the_same_draws(policy, outcomes, stop):
    model = script("41", "41.", "42", "43")
    receipt = rt.solve(model, rt.Task("?", answer="43", key="number"), policy=policy, calls=3)
    assert [event.outcome for event in receipt.events] == outcomes.split()
    assert receipt.stop_reason == stop
    assert receipt.answer == {"rejection": "43", "vote": "41"}.get(policy)
    assert any("41" in prompt for prompt in model.prompts) == (policy == "prompt")


def test_iid_cached_stops_at_n_draws_and_says_why():
    task = rt.Task("?", answer="2")
    receipt = rt.solve(lambda prompt: "1", task, policy="iid-cached", calls=4, generations=100)
    assert (receipt.generations, receipt.stop_reason) == (4, "best-of-N complete")
    receipt = rt.solve(lambda prompt: "1", task, policy="iid-cached", calls=4, generations=3)
    assert (receipt.generations, receipt.stop_reason) == (3, "out of generations")


@pytest.mark.parametrize("policy", [name.replace("_", "-") for name in rt.policies.__all__])
def test_every_policy_is_reminded_by_a_memory(policy):
    model = rt.TableModel(lambda prompt: {"[1]": 1} if "door is blue" in prompt else {"[0]": 1})
    task = rt.Task("Is the door blue?", answer="[1]", key="json", reward=len, step=bool)
    memory = remembering(["The door is blue.", "It rained.", "We had soup."], 1)
    assert rt.solve(model, task, policy=policy, parts=[memory]).value == [1]
    assert rt.solve(model, task, policy=policy).value != [1]


def test_counters_derive_from_events():
    receipt = rt.solve(script("1", "1", "none", "1", "3"), rt.Task("?", answer="3", key="number"))
    assert (receipt.verifier_calls, receipt.generations, receipt.rejected) == (2, 5, 2)
    assert (receipt.compliance, receipt.duplicates, len(receipt.frame)) == (0.6, 2, 5)


@pytest.mark.parametrize(
    "verify", [lambda r: None, lambda r: 1 / 0, lambda r: "no", lambda r: exit(0)]
)
def test_an_undecided_answer_is_never_excluded(verify):
    receipt = rt.solve(rt.TableModel({"1": 1}), rt.Task("?", verify=verify), calls=3)
    assert [event.outcome for event in receipt.events] == ["undecided"] * 3


def test_verifiers_may_return_numpy_booleans_and_take_the_task():
    task = rt.Task("?", verify=lambda reply, task: np.int64(reply) == task.data["x"], data={"x": 3})
    assert rt.solve(rt.TableModel(TABLE), task).answer == "3"


def test_a_reply_that_is_cut_off_is_never_verified_unless_already_settled():
    model = rt.TableModel({"44 and then 45": 1}, max_tokens=13)
    cut = rt.solve(model, rt.Task("?", answer="4", key="number"), generations=5)
    assert (cut.count("truncated"), cut.verifier_calls, cut.stop_reason) == (
        5,
        0,
        "out of generations",
    )
    assert rt.solve(model, rt.Task("?", answer="44", key="leading-number")).accepted


def test_confirmation_rescues_an_answer_from_one_false_refutation():
    def solve(**options):
        verdicts = iter([False, True])
        return rt.solve(
            rt.TableModel({"1": 1}), rt.Task("?", verify=lambda r: next(verdicts)), **options
        )

    assert solve().stop_reason == "distribution exhausted"
    assert solve(confirm=2).accepted
    assert solve(confirm=2, policy=likeliest).accepted


def test_model_tokens_count_each_prefix_once():
    task = rt.Task("abc", verify=lambda reply: False)
    receipt = rt.solve(rt.TableModel({"12": 0.5, "13": 0.5}), task, policy="iid", calls=30)
    assert receipt.model_tokens == len("abc") + 1 + len(["1", "12", "13"])


def test_rejection_at_equal_generations_solves_the_same_tasks_as_iid():
    model, task = rt.TableModel(TABLE), rt.Task("?", answer="3")
    plain, rejecting = (
        searches(model, task, 200, "iid", 6),
        searches(model, task, 200, "rejection", 6, 6),
    )
    assert [r.accepted for r in plain] == [r.accepted for r in rejecting]
    assert 50 < sum(r.accepted for r in plain) < 150


def test_slow_verifiers_overlap_across_tasks():
    busy, most = [], []

    def verify(reply):
        busy.append(1)
        most.append(len(busy))
        time.sleep(0.02)
        busy.pop()
        return True

    tasks = [rt.Task(f"q{i}", verify=rt.verifiers.Parallel(verify, 3)) for i in range(12)]
    rt.ab(rt.TableModel(TABLE), tasks, arms="iid", seeds=1)
    assert 1 < max(most) <= 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calls": 0}, "calls must be"),
        ({"policy": "beam"}, "unknown policy"),
        ({"policy": "tree"}, "rejection policy"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.solve(lambda prompt: "1", rt.Task("?", answer="1"), **options)


def test_repair_rejects_repeats_unverified_within_three_generations():
    seen = []
    task = rt.Task("?", key="number", verify=lambda reply: seen.append(reply) or False)
    receipt = rt.repair(script("5", "6", "6.0", "7"), task, refuted="It is 5.")
    assert (seen, receipt.generations, receipt.rejected) == (["6"], 3, 2)


def test_best_of_is_blind_and_bounded_by_calls():
    generate = script("a", "a", "b", "c")
    receipt = rt.best_of(generate, "Pick a letter.", lambda reply: reply == "c", calls=2)
    assert (receipt.stop_reason, generate.prompts) == ("out of calls", ["Pick a letter."] * 3)


def test_telemetry_turns_red_at_four_duplicates(caplog):
    task = rt.Task("?", answer="1", verify=lambda reply: False)
    three, four = (rt.solve(lambda prompt: "1", task, generations=n) for n in (4, 5))
    caplog.clear()
    assert rt.telemetry(three).red == 0
    found = rt.telemetry([three, four], [task])
    assert (found.red, found.duplicate_passes, found.gold_exclusions, found.exhausted_budgets) == (
        1,
        7,
        2,
        2,
    )
    assert [record.telemetry["duplicate_rate"] for record in caplog.records] == [7 / 9]
