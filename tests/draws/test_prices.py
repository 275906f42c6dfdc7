"""Costs are what the provider bills: with its cache's prices, or as it reports them."""

import json

import pytest
from support.chat_server import asked

import ratchet as rt

TASK = rt.Task("Pick.", answer="99")
PRICES = {"input": 3, "output": 15, "cached": 0.3, "cache_write": 3.75}
PLAIN = {"prompt_tokens": 1000, "completion_tokens": 100}
ANTHROPIC = {"cache_read_input_tokens": 300, "cache_creation_input_tokens": 100}
DETAILS = {"cached_tokens": 300, "cache_write_tokens": 100}


def billed(usage, replies=1):
    choices = [{"finish_reason": "stop", "message": {"content": "99"}}] * replies
    return 200, json.dumps({"choices": choices, "usage": usage}).encode()


@pytest.mark.parametrize(
    "usage",
    [
        PLAIN | {"prompt_tokens_details": DETAILS},
        {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": DETAILS},
        {"input_tokens": 600, "output_tokens": 100} | ANTHROPIC,
        PLAIN | ANTHROPIC | {"total_tokens": 1100, "prompt_tokens_details": {"cached_tokens": 300}},
        PLAIN | ANTHROPIC | {"prompt_tokens": 600, "total_tokens": 1100},
    ],
    ids=["chat", "responses", "anthropic", "a gateway that adds", "a gateway that does not"],
)
def test_each_token_is_counted_once_and_has_its_own_price(mock_server, tmp_path, usage):
    mock_server.respond = lambda body: billed(usage)
    models = [rt.load("m", server=mock_server.url, prices=PRICES, store=tmp_path) for _ in range(2)]
    for model in [*models, rt.load(lambda prompt: ("99", usage), prices=PRICES)]:
        receipt = rt.solve(model, TASK)
        assert (receipt.prompt_tokens, receipt.reply_tokens) == (1000, 100)
        assert receipt.cost == pytest.approx((600 * 3 + 300 * 0.3 + 100 * 3.75 + 100 * 15) / 1e6)


@pytest.mark.parametrize("typed", ["3,15,0.3,3.75", "output=15, input=3,cached=0.3"])
def test_the_flag_takes_prices_in_order_or_by_name(cli, mock_server, typed):
    mock_server.respond = lambda body: billed(PLAIN | {"prompt_tokens_details": DETAILS})
    words = ["--server", mock_server.url, "--model", "m", "--prices", typed, "--json"]
    _, out, _ = cli("solve", "Pick.", "--policy", "vote", "--calls", 1, *words)
    assert out["cost"] == pytest.approx(0.003765)


@pytest.mark.parametrize("prices", [{"input": 3}, PRICES | {"cache": 1}, PRICES | {"cached": -1}])
def test_bad_prices_name_the_right_ones(prices):
    with pytest.raises(rt.InputError, match="cached and cache_write"):
        rt.load(str, prices=prices)


@pytest.mark.parametrize("prices", [None, (3, 15)])
@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
    ],
)
def test_a_reported_cost_is_used_and_stored(mock_server, tmp_path, prices, reported, cost):
    mock_server.respond = lambda body: billed(PLAIN | reported, body["n"])
    for paid in (cost, 0):
        model = rt.load("m", server=mock_server.url, prices=prices, store=tmp_path)
        runs = rt.run(model, TASK, "vote", calls=4)
        assert (runs.frame["cost"].sum(), runs.paid.cost) == pytest.approx((cost, paid))


def test_a_reported_cost_of_nothing_is_stored_too(mock_server, tmp_path):
    mock_server.respond = lambda body: billed(PLAIN | {"cost": 0})
    models = (rt.load("m", server=mock_server.url, prices=(3, 15), store=tmp_path) for _ in "12")
    assert [rt.solve(model, TASK).cost for model in models] == [0, 0]


@pytest.mark.parametrize("total", [0.1, 0.11, 0.12, 2.0])
@pytest.mark.parametrize("how", ["cache writes", "a reported cost"])
def test_a_total_holds_where_the_bill_is_above_the_input_price(mock_server, how, total):
    bills = []

    def respond(body):
        tokens = len(asked(body))
        bills.append(tokens * (3.75 if how == "cache writes" else 9) / 1e6)
        usage = {"prompt_tokens": tokens, "completion_tokens": 1}
        if how == "cache writes":
            return billed(usage | {"prompt_tokens_details": {"cache_write_tokens": tokens}})
        return billed(usage | {"cost": bills[-1]})

    mock_server.respond = respond
    tasks = [rt.Task(f"{i:03}" * 3000, answer="99") for i in range(100)]
    model = rt.load("m", server=mock_server.url, prices=(3, 0))
    runs = rt.run(model, tasks, "iid", total_cost=total)
    assert total / 2 < sum(bills) <= total
    assert runs.frame["cost"].sum() == pytest.approx(sum(bills))
