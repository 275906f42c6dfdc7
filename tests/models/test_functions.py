"""Any client as a model."""

import asyncio
import threading
import time
from types import SimpleNamespace

import openai
import pytest
from support.chat_server import completion

import ratchet as rt

TASK = rt.Task("Pick.", answer="99")


def test_a_function_with_a_store_is_called_once(tmp_path):
    calls = []

    def solve(name):
        model = rt.load(lambda prompt: calls.append(prompt) or "99", name=name, store=tmp_path)
        return rt.solve(model, TASK).accepted, len(calls)

    assert [solve("a"), solve("a"), solve("b")] == [(True, 1), (True, 1), (True, 2)]
    with pytest.raises(rt.InputError, match="name="):
        solve(None)


@pytest.mark.parametrize(
    ("usage", "counted"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 7}, (10, 7, 0)),
        ({"prompt_tokens": 10, "reply_tokens": 2, "reasoning_tokens": 5}, (10, 2, 5)),
        (SimpleNamespace(input_tokens=4, cache_read_input_tokens=6, output_tokens=7), (10, 7, 0)),
        (
            SimpleNamespace(
                prompt_token_count=10,
                candidates_token_count=2,
                thoughts_token_count=5,
                total_token_count=17,
            ),
            (10, 2, 5),
        ),
    ],
)
def test_usage_in_each_providers_words(usage, counted):
    receipt = rt.solve(lambda prompt: ("99", usage), TASK)
    assert (receipt.prompt_tokens, receipt.reply_tokens, receipt.reasoning_tokens) == counted


def test_a_real_client_and_its_usage_object(mock_server):
    mock_server.respond = lambda body: completion("99", prompt=10, reply=2, reasoning=5)
    client = openai.OpenAI(base_url=mock_server.url, api_key="none")

    def ask(messages):
        response = client.chat.completions.create(model="m", messages=messages)
        return response.choices[0].message.content, response.usage

    receipt = rt.solve(rt.load(ask), TASK)
    assert (receipt.prompt_tokens, receipt.reply_tokens, receipt.reasoning_tokens) == (10, 2, 5)


def test_a_plain_function_runs_as_many_at_once_as_it_may():
    together, threads = threading.Barrier(3, timeout=20), set()

    def ask(prompt):
        threads.add(threading.get_ident())
        together.wait()
        time.sleep(0.05)  # a thread that ends before the next call is queued is replaced
        return "99"

    assert rt.solve(rt.load(ask, concurrency=3), TASK, policy="vote", calls=9).answer == "99"
    assert len(threads) == 3


class Client:
    busy = most = 0

    async def __call__(self, prompt):
        self.busy += 1
        self.most = max(self.most, self.busy)
        await asyncio.sleep(0.05)
        self.busy -= 1
        return "99"


@pytest.mark.parametrize("wrap", [lambda c: c, lambda c: c.__call__, lambda c: lambda p: c(p)])
def test_an_async_function_does_too(wrap):
    client = Client()
    receipt = rt.solve(rt.load(wrap(client), concurrency=3), TASK, policy="vote", calls=12)
    assert (receipt.answer, client.most) == ("99", 3)


def test_a_reply_that_is_not_text_is_refused():
    with pytest.raises(rt.InputError, match="must return text"):
        rt.solve(lambda prompt: SimpleNamespace(text="99"), TASK)


@pytest.mark.parametrize(
    ("finish", "outcome"),
    [
        ("end_turn", "accepted"),
        ("max_tokens", "truncated"),
        (SimpleNamespace(name="MAX_TOKENS"), "truncated"),
        (SimpleNamespace(name="SAFETY"), "content_filter"),
        ("refusal", "refusal"),
        ("error", "error"),
    ],
)
def test_finish_reasons_in_each_providers_words(finish, outcome):
    receipt = rt.solve(lambda prompt: {"text": "99", "finish": finish}, TASK, generations=1)
    assert receipt.events[0].outcome == outcome


def test_what_an_async_client_holds_outlives_a_blocking_call():
    """A client's connections and locks belong to the loop on which they were first used."""
    lock = asyncio.Lock()

    async def ask(prompt):
        async with lock:
            await asyncio.sleep(0)
            return "99"

    assert [rt.solve(ask, TASK, policy="vote").answer for _ in range(2)] == ["99"] * 2
