"""Limits and costs, against a server that keeps its own bill."""

import itertools
import random
import threading
import time

import pytest
from support.chat_server import HANG_UP, asked, completion
from support.notebooks import likeliest

import ratchet as rt

PRICES = {"m": (3, 15), "judge": (10, 100)}


class Biller:
    """It heeds `n` and `max_tokens`, thinks if asked to, and bills for some of its failures."""

    def __init__(self, takes_n=True, thinks=False, failures=0.0):
        self.takes_n, self.thinks, self.failures = takes_n, thinks, failures
        self.money = self.tokens = 0
        self.lock, self.luck = threading.Lock(), random.Random(0)

    def __call__(self, body):
        stream, is_judge = random.Random(body["seed"]), body["model"] == "judge"
        fails = self.luck.random() < self.failures and self.luck.choice([429, 503, 504, HANG_UP])
        if fails in (429, 503):
            return fails, "busy"
        n, limit = body.get("n", 1) if self.takes_n else 1, body["max_tokens"]
        thought = min(limit, stream.randint(100, 900)) if self.thinks and not is_judge else 0
        prompt, reply = len(asked(body)) // 3 + 20, min(limit - thought, stream.randint(1, 256))
        with self.lock:
            price_in, price_out = PRICES[body["model"]]
            self.money += (price_in * prompt + price_out * n * (reply + thought)) / 1e6
            self.tokens += prompt + n * (reply + thought)
        if fails:
            return fails if fails is HANG_UP else (fails, "too slow")
        texts = [str(stream.randint(1, 9)) if reply else "" for _ in range(n)]
        if is_judge:
            texts = ["yes" if "\n9\n" in asked(body) else "no"]
        finish = "stop" if reply else "length"
        return completion(*texts, finish=finish, prompt=prompt, reply=reply, reasoning=n * thought)


def set_up(server, judged, **behaviour):
    server.respond = biller = Biller(**behaviour)
    model, judge = (rt.load(name, server=server.url, prices=PRICES[name]) for name in PRICES)
    verify = rt.verifiers.Judge(judge) if judged else lambda reply: reply == "9"
    return biller, model, [rt.Task(f"{n}? " * n, verify=verify) for n in range(1, 13)]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("ratchet.models.server.failures.LONGEST_PAUSE", 0.001)


POLICIES = ["iid", "rejection", "refine", "commonest", "vote", "adaptive-vote"]
CASES = list(itertools.product(POLICIES, [True, False], [True, False], [True, False]))


@pytest.mark.parametrize("failures", [0, 0.15])
@pytest.mark.parametrize(("policy", "takes_n", "judged", "thinks"), CASES)
def test_the_bill_never_passes_the_total(mock_server, policy, takes_n, judged, thinks, failures):
    behaviour = {"takes_n": takes_n, "thinks": thinks, "failures": failures}
    biller, model, tasks = set_up(mock_server, judged, **behaviour)
    total = 0.3 if thinks else 0.08
    runs = rt.run(model, tasks, [policy], calls=8, total_cost=total)
    assert total / 4 < biller.money <= total
    assert runs.paid.cost <= biller.money + 1e-9 <= sum(runs.paid) + 2e-9
    if not failures:
        shown = runs.frame["cost"].sum() + runs.setup.get("grading cost", 0)
        assert shown == pytest.approx(biller.money) == runs.paid.cost


@pytest.mark.parametrize("failures", [0, 0.15])
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("limit", ["tokens", "total_tokens"])
def test_limits_on_tokens_hold_with_the_judge(mock_server, limit, policy, failures):
    biller, model, tasks = set_up(mock_server, True, failures=failures)
    task = rt.Task("?", verify=tasks[0].verify, answer="9")
    rt.run(model, task, [policy], calls=30, seed=3, **{limit: 1500})
    assert 0 < biller.tokens <= 1500


def test_a_total_that_is_too_small_for_one_request_says_so(mock_server):
    _, model, tasks = set_up(mock_server, False)
    with pytest.raises(rt.InputError, match=r"total of 0.00100 is too small .* may take 0.004"):
        rt.run(model, tasks, ["vote"], total_cost=0.001)
    with pytest.raises(rt.InputError, match="total of 100 tokens is too small"):
        rt.run(model, tasks, ["vote"], total_tokens=100)
    with pytest.raises(rt.InputError, match="100 tokens are too few for one draw"):
        rt.solve(model, tasks[0], tokens=100)
    assert mock_server.requests == []


def test_a_server_that_bills_more_than_it_should_is_found_out_by_one_request(mock_server):
    mock_server.respond = lambda body: completion(*"7" * body["n"], prompt=10, reply=4000)
    model = rt.load("m", server=mock_server.url, prices=(0, 15))
    rt.run(model, rt.tasks.multiplication((2, 2), 8), ["vote"], calls=5, total_cost=1.0)
    assert [body["n"] for body in mock_server.requests] == [1, 5, 5]  # at 0.06 each


@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_begins_with_one_call_and_goes_by_its_largest(is_async):
    calls = []

    def plain(prompt):
        calls.append(prompt)
        return "7", {"prompt_tokens": 10, "completion_tokens": 4000}

    async def awaited(prompt):
        return plain(prompt)

    model = rt.load(awaited if is_async else plain, prices=(0, 15))
    runs = rt.run(model, rt.tasks.multiplication((2, 2), 8), ["vote"], calls=32, total_cost=1.0)
    assert len(calls) == 16 and runs.paid.cost == pytest.approx(0.96)


@pytest.mark.parametrize("policy", ["iid", "tree", likeliest, "best-first", "commonest"])
def test_a_local_model_keeps_to_its_tokens(policy):
    model = rt.TableModel({str(n * 7919): 1 for n in range(400)}, max_tokens=10)
    task = rt.Task("Pick.", verify=lambda reply: False)
    assert 20 < rt.solve(model, task, policy=policy, calls=99, tokens=60).model_tokens <= 60


def test_the_judge_decides_which_arm_is_cheapest(mock_server, tmp_path):
    _, model, tasks = set_up(mock_server, True)
    runs = rt.run(model, tasks, "iid,vote", calls=4)
    iid, vote = (row for _, row in runs.summary().iterrows())
    assert iid["judge_cost"] > iid["cost"] / 2 and vote["judge_cost"] == 0
    assert runs.setup["grading calls"]
    assert "Apart from the searches, grading made" in runs.show("summary")
    runs.save(tmp_path / "runs.jsonl")
    assert rt.read_runs(tmp_path / "runs.jsonl").summary().equals(runs.summary())


def test_a_judge_with_no_prices_allows_no_cost_and_no_total(mock_server):
    _, model, _ = set_up(mock_server, False)
    task = rt.Task("?", verify=rt.verifiers.Judge(rt.load("judge", server=mock_server.url)))
    runs = rt.run(model, task, ["iid"])
    assert runs.frame["cost"].isna().all() and "the judge has no prices" in runs.warning
    with pytest.raises(rt.InputError, match="needs the prices of judge"):
        rt.run(model, task, ["iid"], seed=1, total_cost=1)


def test_the_command_line_prices_the_judge(mock_server, cli, write):
    biller, *_ = set_up(mock_server, True)
    words = "--tasks", write("t.csv", "prompt\na\nb\n"), "--server", mock_server.url, "--model", "m"
    words += "--prices", "3,15", "--judge", "judge", "--judge-prices", "10,100"
    assert cli("solve", *words, "--json")[1]["cost"] == pytest.approx(biller.money)
    assert "for its judging" in " ".join(cli("check", *words)[1].split())


def cut_off(body):
    return completion(*["Well"] * body["n"], finish="length")


@pytest.mark.parametrize("policy", ["vote", "adaptive-vote", "best"])
def test_calls_are_the_most_draws_of_a_vote(mock_server, policy):
    mock_server.respond = cut_off
    model, task = rt.load("m", server=mock_server.url), rt.Task("?", reward=len)
    assert rt.solve(model, task, policy=policy, calls=4).generations == 4


def test_replies_with_no_answer_end_the_search_and_then_the_run(mock_server, caplog):
    mock_server.respond = cut_off
    model = rt.load("m", server=mock_server.url, max_tokens=128)
    tasks = rt.tasks.word_problems(500)
    receipt = rt.solve(model, tasks[0])
    assert (receipt.generations, receipt.stop_reason) == (6, "replies have no answer")
    assert "raise max_tokens" in caplog.text
    assert rt.solve(model, tasks[0], generations=30).generations == 30
    with pytest.raises(
        rt.RunError, match=r"no reply on the first 8 tasks .* cut off .* max_tokens"
    ):
        rt.run(model, tasks, ["rejection"])
    assert len(mock_server.requests) < 500


def test_temperature_0_buys_one_reply(mock_server):
    mock_server.respond = lambda body: "7"
    model, task = rt.load("m", server=mock_server.url, temperature=0), rt.Task("?", answer="8")
    for policy in ("rejection", "iid", "vote", "commonest"):
        mock_server.requests.clear()
        assert rt.solve(model, task, policy=policy).generations == 1
        assert [body["n"] for body in mock_server.requests] == [1]
    receipt = rt.solve(model, task, confirm=2)
    assert (receipt.generations, receipt.verifier_calls) == (1, 2)


def test_a_function_that_always_gives_one_reply_is_given_up(caplog):
    receipt = rt.solve(lambda prompt: "7", rt.Task("?", answer="8"))
    assert (receipt.generations, receipt.stop_reason) == (20, "always the same reply")
    assert "raise the temperature" in caplog.text


@pytest.mark.parametrize("sometimes_blank", [False, True])
def test_a_model_that_only_rewords_refuted_answers_is_given_up(
    mock_server, caplog, sometimes_blank
):
    numbers = itertools.count()

    def reworded(body):
        number = next(numbers)
        return "" if sometimes_blank and number % 3 == 2 else f"{'Hm. ' * number}{number % 2}"

    mock_server.respond = reworded
    model, task = rt.load("m", server=mock_server.url), rt.Task("?", answer="8", key="number")
    receipt = rt.solve(model, task)
    assert (len(mock_server.requests), receipt.stop_reason) == (2 + 20, "only refuted answers")
    assert "--patience" in caplog.text
    assert rt.solve(model, task, patience=50).generations > 50
    assert rt.solve(model, task, calls=30, policy="iid").generations >= 30


def test_a_policy_may_gather_repeats_that_are_not_refuted():
    async def gather_first(search):
        drawn = [await search.draw() for _ in range(40)]
        await search.verify(drawn[0])

    replies = itertools.cycle("87")
    task = rt.Task("?", answer="8")
    assert rt.solve(lambda prompt: next(replies), task, policy=gather_first).accepted


def test_a_long_reply_is_not_given_up_and_bought_again(mock_server, monkeypatch):
    monkeypatch.setattr("ratchet.models.server.endpoint.TIMEOUT", 0.2)
    mock_server.respond = lambda body: time.sleep(0.5) or "7"
    model = rt.load("m", server=mock_server.url, max_tokens=8000)
    assert rt.solve(model, rt.Task("?", answer="7")).accepted and len(mock_server.requests) == 1
