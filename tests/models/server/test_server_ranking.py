"""best-first and distributions on a server whose distribution is known."""

import itertools
import random

import numpy as np
import pytest
from support.chat_server import completion, error
from support.table_server import TableReplies
from support.toys import checked, never, random_table

import ratchet as rt
from ratchet.draws.draw import Sampling
from ratchet.models.server.protocol import positions_of
from ratchet.models.server.ranking import at_least, matched
from ratchet.sampler.tree import NextToken

TABLE = {"111": 0.36, "112": 0.24, "12": 0.1, "21": 0.18, "2": 0.12}
TRIALS = 3


@pytest.fixture
def serve(mock_server):
    def serve(table=TABLE, *, store=None, settings=(), **traits):
        mock_server.respond = TableReplies(table, **traits)
        return rt.load(
            "m", server=mock_server.url, store=store, **{"temperature": 1, **dict(settings)}
        )

    return serve


@pytest.mark.parametrize(
    "traits", [{}, {"echoes": True}, {"end": "<|im_end|>"}, {"most_listed": 5}], ids=str
)
def test_a_request_gives_a_new_candidate_from_the_likeliest_prefix(serve, mock_server, traits):
    receipt = rt.solve(serve(**traits), never(), policy="best-first", calls=5)
    assert checked(receipt) == ("111", "21", "112", "2", "12")
    asked = [body["messages"][1:] for body in mock_server.requests[-4:]]
    assert [[m["content"] for m in start] for start in asked] == [[], ["2"], ["112"], ["12"]]
    assert receipt.generations == 4  # "2" was whole in the second reply
    assert (receipt.prompt_tokens, receipt.reply_tokens) == (10 + 11 + 13 + 12, 4 + 2 + 1 + 1)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.5},
        {"temperature": 0},
        {"top_k": 2},
        {"top_p": 0.8},
        {"max_tokens": 2},
        {"stop": ["21"]},
    ],
    ids=str,
)
def test_its_distribution_is_the_local_one(serve, settings):
    table = random_table(3, 20)
    there = rt.distribution(serve(table, settings=settings), never(), mass=1)
    here = rt.distribution(rt.TableModel(table, **settings), never(), mass=1)
    assert there.answers == pytest.approx(here.answers, abs=1e-4)
    assert (there.unanswered, there.unexplored) == pytest.approx((here.unanswered, 0), abs=1e-4)


@pytest.mark.parametrize("temperature", [0.6, 1, 1.4])
@pytest.mark.parametrize("traits", [{"most_listed": 5}, {"end": None}, {"merged": "bc"}], ids=str)
def test_what_a_server_does_not_show_stays_unexplored(serve, temperature, traits):
    table = {
        f"{a}{b}": 0.7 ** (i + j)
        for (i, a), (j, b) in itertools.product(enumerate("abcdefgh"), repeat=2)
    }
    model = serve(table, settings={"temperature": temperature}, **traits)
    there = rt.distribution(model, never(), mass=1, positions=1000)
    here = rt.distribution(rt.TableModel(table, temperature=temperature), never(), mass=1)
    assert there.unexplored > 0.005
    for answer, mass in here.answers.items():
        assert -1e-6 <= mass - there.answers.get(answer, 0) <= there.unexplored + 1e-6


def test_much_mass_behind_other_tokens_gets_a_warning(mock_server, caplog):
    mock_server.respond = TableReplies({"a1": 0.6, "bc1": 0.2, "bc2": 0.1, "b": 0.1}, merged="bc")
    model = rt.load("merging", server=mock_server.url, temperature=1)
    assert rt.distribution(model, never(), mass=1).unexplored == pytest.approx(0.1, abs=1e-4)  # bc2
    assert "splits them into other tokens" in caplog.text


def test_the_bounds_hold_under_any_settings():
    stream, tight = random.Random(0), 0
    for _ in range(1500):
        logits = -np.sort([stream.expovariate(0.2) for _ in range(stream.choice([4, 30, 300]))])
        sampling = Sampling(
            stream.choice([0.3, 0.7, 1, 1.5]),
            stream.choice([1, 1, 0.9, 0.5]),
            stream.choice([0, 0, 3, 12]),
            stream.choice([0, 0, 0.05]),
        )
        own = logits - np.log(np.exp(logits).sum())
        bounds = np.array(at_least(list(own[:8]), sampling))
        truth = NextToken(logits, sampling).p[: len(bounds)]
        assert (bounds <= truth + 1e-9).all()
        tight += np.allclose(bounds, truth, rtol=0.05)
    assert tight > 900


def test_a_character_of_several_tokens_ends_what_is_known():
    def entry(token, listed):
        return {"token": token, "top_logprobs": [{"token": listed, "logprob": -0.5}]}

    content = [entry("a", "a"), entry("ノ", "\ufffd"), entry("b", "b")]
    assert positions_of({"logprobs": {"content": content}}) == [[("a", -0.5)]]


def test_positions_count_only_where_they_spell_the_reply():
    space, one, end = [(" ", 0.0)], [("1", 0.0)], [("", 0.0)]
    assert matched("1", [space, one, end]) == (" 1", [space, one, end])
    assert matched("12", [one, end, one]) == ("12", [one])
    assert matched("2", [one, one]) == ("2", [])


@pytest.mark.parametrize(
    ("traits", "lack"),
    [
        ({"most_listed": 0}, "gives no top log-probabilities"),
        ({"continues": False}, "does not continue a reply"),
        ({"after_temperature": True}, "only after temperature"),
    ],
)
def test_a_server_that_cannot_is_told_so_and_pointed_to_commonest(serve, mock_server, traits, lack):
    model = serve({"12": 0.6, "34": 0.4}, **traits)
    tasks = [rt.Task(f"q{i}", answer="34") for i in range(20)]
    with pytest.raises(rt.InputError, match=f"{lack}.*commonest"):
        rt.run(model, tasks, "best-first")
    with pytest.raises(rt.InputError, match=f"{lack}.*commonest"):
        rt.distribution(model, tasks)
    assert len(mock_server.requests) <= 8  # a refused trial is sent three times, and has a probe
    assert rt.solve(model, tasks[0], policy="commonest").accepted


def test_a_trial_that_fails_on_white_space_says_so(serve):
    model = serve({"\n1": 0.6, "\n2": 0.4}, continues=False)
    with pytest.raises(rt.InputError, match=r"starts with white space.*commonest"):
        rt.solve(model, never(), policy="best-first")


def test_a_server_that_ignores_the_question_or_thinks_cannot(mock_server):
    for reply, lack in [("1", "gives no top"), ({"content": "", "reasoning": "Hm"}, "thinks")]:
        mock_server.respond = lambda body, reply=reply: completion(reply)
        with pytest.raises(rt.InputError, match=lack):
            rt.solve(rt.load("m", server=mock_server.url), never(), policy="best-first")


def test_a_strict_server_goes_without_the_fields_that_it_refuses(serve, mock_server):
    model, replies = serve(), mock_server.respond

    def strict(body):
        refused = sorted(body.keys() & {"top_k", "min_p", "continue_final_message"})
        return error(400, "Unknown parameter", refused[0]) if refused else replies(body)

    mock_server.respond = strict
    assert checked(rt.solve(model, never(), policy="best-first", calls=2)) == ("111", "21")


def test_walks_are_stored_and_resume(serve, mock_server, tmp_path):
    def solve(calls):
        return rt.solve(serve(store=tmp_path), never(), policy="best-first", calls=calls)

    first = solve(2)
    assert len(mock_server.requests) == TRIALS + 2
    assert solve(2) == first and len(mock_server.requests) == TRIALS + 2
    assert checked(solve(5))[:2] == checked(first) and len(mock_server.requests) == TRIALS + 4
    found = rt.distribution(serve(store=tmp_path), [never()], temperatures=[1, 0.5], mass=1)
    assert found[0].answers == pytest.approx(TABLE, abs=1e-5)
    assert len(mock_server.requests) == TRIALS + 4


def test_a_prefill_is_continued_where_the_server_is_known_to(serve, mock_server):
    mock_server.owner = "llamacpp"
    receipt = rt.solve(serve(echoes=True), never(prefill="1"), policy="best-first", calls=3)
    assert checked(receipt) == ("11", "12", "2")


def test_it_goes_on_by_rejection_when_the_listed_tokens_run_out(serve):
    table = {letter: 1 + i / 100 for i, letter in enumerate("abcdefg")}
    model = serve(table, most_listed=5)
    receipt = rt.solve(model, never(), policy="best-first", calls=7, generations=200, seed=0)
    assert checked(receipt)[:5] == tuple("gfedc") and set(checked(receipt)) == set(table)


def test_a_refused_prompt_ends_its_own_search_alone(serve, mock_server):
    model, replies = serve(), mock_server.respond
    mock_server.respond = lambda body: (400, "too long") if "long" in str(body) else replies(body)
    tasks = [rt.Task(prompt, answer="21") for prompt in ("long", "short")]
    assert rt.run(model, tasks, "best-first").frame["stop_reason"].tolist() == [
        "model error",
        "accepted",
    ]


def test_the_commands_and_the_explorer_work_on_a_server(serve, mock_server, cli, write):
    model = serve()
    flags = "--server", mock_server.url, "--model", "m", "--temperature", 1, "--json"
    flags += "--tasks", write("tasks.csv", "prompt,answer\nq,21\n")
    assert cli("distribution", *flags)[1]["tasks"][0]["correct"] == pytest.approx(
        [0.18] * 2, abs=1e-4
    )
    found = cli("forecast", *flags, "--calls", 2, "--arms", "iid")[1]
    assert found["exact"] and found["forecast"][-1]["rate"] == pytest.approx(1 - 0.82**2, abs=1e-4)
    assert cli("solve", *flags, "--policy", "best-first")[1]["tasks"][0]["verifier_calls"] == 2
    explored = rt.explore(model, [never()]).frame
    assert explored["probability"].iloc[0] == pytest.approx(0.36, abs=1e-4)
    assert not explored["sampled"].any()

    serve(continues=False)
    assert not cli("forecast", *flags, "--no-store")[1]["exact"]
    status, _, said = cli("solve", *flags, "--no-store", "--policy", "best-first")
    assert status == 64 and "commonest" in said


def test_a_stored_ab_does_not_ask_again_whether_its_server_can_rank(serve, mock_server, tmp_path):
    def arms(**traits):
        model = serve({"12": 0.6, "34": 0.4}, store=tmp_path, **traits)
        return model, list(rt.ab(model, [never()], calls=2, seeds=1).arms)

    assert "best-first" not in arms(continues=False)[1]
    sent = len(mock_server.requests)
    model, again = arms()
    assert "best-first" not in again and len(mock_server.requests) == sent
    rt.solve(model, never(), policy="best-first")  # named, it is tried anew
    assert "best-first" in arms()[1]
