"""A token limit that the user did not choose never decides a result."""

import math

import pytest
from support.chat_server import error
from support.long_replies import PRICES, Wordy
from support.places import FIXTURES
from support.toys import questions

import ratchet as rt


def served(server, law, thinks=False, **settings):
    server.respond = wordy = Wordy(law, thinks)
    return wordy, rt.load("m", server=server.url, prices=PRICES, **settings)


def needing(tokens):
    return lambda prompt, luck: ("1", tokens)


def hard_maths(prompt, luck):
    return str(1 + (luck.random() > 0.9)), int(luck.lognormvariate(math.log(16_500), 0.4))


def texts(runs):
    return [[event.text for event in receipt.events] for receipt in runs.receipts]


def test_a_gate_is_not_won_by_the_brief_side(mock_server):
    def law(prompt, luck):
        if prompt.startswith("Be brief"):
            return str(1 + (luck.random() > 0.75)), 5
        return str(1 + (luck.random() > 0.95)), luck.randint(150, 450)

    _, model = served(mock_server, law)
    arms = {"old": "vote", "new": rt.Arm("vote", prompt="Be brief. {prompt}")}
    runs = rt.run(model, questions(200), arms, calls=1, no_worse=0.03)
    assert runs.verdict == "REFUTED" and not runs.frame["truncated"].any()


@pytest.mark.parametrize(("policy", "calls"), [("vote", 1), ("vote", 6), ("rejection", 2)])
@pytest.mark.parametrize("concurrency", [8, 64])
def test_a_thinking_model_gets_the_draws_and_nearly_the_bill_of_an_ample_limit(
    mock_server, policy, calls, concurrency
):
    tasks = questions(180 // calls)
    ample, model = served(mock_server, hard_maths, thinks=True, max_tokens=200_000)
    wanted = rt.run(model, tasks, policy, calls=calls)
    wordy, model = served(mock_server, hard_maths, thinks=True, concurrency=concurrency)
    runs = rt.run(model, tasks, policy, calls=calls)
    assert texts(runs) == texts(wanted) and runs.frame["solved"].mean() > 0.8
    assert wordy.cut_requests <= 8 and wordy.money < 1.1 * ample.money
    assert runs.frame["cost"].sum() == pytest.approx(wordy.money)


@pytest.mark.parametrize(("thinks", "most"), [(False, 80_000), (True, 300_000)])
@pytest.mark.parametrize("policy", ["vote", "rejection"])
def test_a_model_that_never_ends_is_given_up_early(mock_server, policy, thinks, most):
    wordy, model = served(mock_server, needing(10**9), thinks, concurrency=64)
    with pytest.raises(rt.RunError, match="never ends a reply"):
        rt.run(model, questions(500), policy)
    assert wordy.tokens < most


def test_a_few_endless_replies_cost_little_and_are_not_observed(mock_server, tmp_path):
    def law(prompt, luck):
        return "1", 10**9 if luck.random() < 0.05 else 100

    wordy, model = served(mock_server, law, store=tmp_path)
    runs = rt.run(model, questions(400), "vote", calls=1)
    assert 5 < runs.frame["unobserved"].sum() == (~runs.frame["solved"]).sum() < 40
    assert wordy.tokens < 400 * 100 + 80_000 and "did not end" in runs.warning
    wordy, model = served(mock_server, law, store=tmp_path)
    assert rt.run(model, questions(400), "vote", calls=1).receipts == runs.receipts
    assert wordy.tokens == 0


@pytest.mark.parametrize("order", ["chosen first", "default first", "together"])
def test_a_chosen_limit_holds_beside_the_same_default_one(mock_server, tmp_path, order):
    arms = {"chosen": rt.Arm("vote", max_tokens=256), "default": rt.Arm("vote")}
    groups = {"chosen first": [["chosen"], ["default"]], "default first": [["default"], ["chosen"]]}
    for _ in range(2):
        wordy, model = served(mock_server, needing(300), store=tmp_path)
        for names in groups.get(order, [arms]):
            runs = rt.run(model, questions(3), {name: arms[name] for name in names}, calls=1)
            assert runs.frame["solved"].tolist() == (runs.frame["arm"] == "default").tolist()
            assert not runs.frame["unobserved"].any()
    assert wordy.tokens == 0
    assert {s.text for each in rt.read_log(tmp_path).tasks.values() for s in each} == {"1"}


def test_a_tasks_own_limit_holds_unless_the_model_thinks(mock_server):
    task = rt.Task("?", answer="1", max_tokens=50)
    assert not rt.solve(served(mock_server, needing(60))[1], task).accepted
    assert rt.solve(served(mock_server, needing(20_000), thinks=True)[1], task).accepted


def test_ratchets_other_limits_are_raised_too(mock_server):
    def solves(task, text):
        return rt.solve(served(mock_server, lambda *_: (text, 3000))[1], task, calls=1).accepted

    (worked,) = rt.tasks.load([{"question": "?", "solution": "So", "answer": 1}])
    (of_family,) = rt.tasks.word_problems(1)
    assert solves(worked, "1") and solves(of_family, of_family.answer)
    assert solves(rt.Task("?", schema={"type": "object"}, answer={"a": 1}), '{"a": 1}')
    judge = rt.verifiers.Judge(served(mock_server, lambda *_: ("Verdict: yes", 3000))[1])
    assert rt.solve(lambda _: "1", rt.Task("?", verify=judge), calls=1).accepted


@pytest.mark.parametrize(
    "refusal",
    [
        "max_tokens is too large: {}. This model supports at most 8192 completion tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "max_tokens: {} > 8192, which is the maximum allowed number of output tokens",
    ],
)
def test_it_is_raised_only_as_far_as_the_server_allows(mock_server, refusal):
    wordy, model = served(mock_server, needing(6000))
    mock_server.respond = lambda body: (
        error(400, refusal.format(body["max_tokens"])) if body["max_tokens"] > 8192 else wordy(body)
    )
    assert rt.run(model, questions(10), "vote", calls=1).frame["solved"].all()


def test_it_is_raised_only_as_far_as_a_total_allows(mock_server):
    wordy, model = served(mock_server, needing(600))
    runs = rt.run(model, questions(50), "vote", calls=1, total_cost=0.05)
    assert runs.frame["solved"].sum() >= 4 and wordy.money <= 0.05
    wordy, model = served(mock_server, needing(600))
    assert not rt.solve(model, questions(1)[0], tokens=800).accepted and wordy.tokens <= 800


@pytest.mark.parametrize("policy", ["iid", "tree", "best-first"])
def test_a_local_model_goes_on_past_the_default_but_keeps_to_its_tokens(policy):
    table = {"a" * 300 + " 2": 0.7, "b" * 700 + " 1": 0.3}
    (task,) = questions(1)
    assert rt.solve(rt.TableModel(table), task, policy=policy, calls=20).accepted
    receipt = rt.solve(rt.TableModel(table), task, policy=policy, tokens=600)
    assert receipt.model_tokens + receipt.unused_tokens <= 600


def test_a_reply_that_has_its_answer_is_not_drawn_again():
    model = rt.TableModel({"1 and " + "so on " * 100: 1})
    receipt = rt.solve(model, rt.Task("?", answer="1", key="leading-number"))
    assert receipt.accepted and receipt.events[0].cut_off


def test_a_stored_raised_draw_and_payment_open():
    model = rt.load(
        "m", server="http://127.0.0.1:9/v1", prices=PRICES, store=FIXTURES / "store-v3-raised"
    )
    runs = rt.run(model, questions(1), "vote", calls=1, total_cost=1)
    assert runs.frame["solved"].all() and runs.frame["reply_tokens"].tolist() == [300]
