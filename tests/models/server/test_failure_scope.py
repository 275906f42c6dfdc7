"""An error ends one draw or one search, unless it is about the account or the whole server."""

import json
import random
import threading
import time
from collections import Counter

import pytest
from support.chat_server import HANG_UP, Dropped, asked, completion, is_a_probe
from support.places import saved_draws
from support.rate_limit import Bucket

import ratchet as rt

TASK = rt.Task("Pick.", answer="99")
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}


def numbered(count, **settings):
    return [rt.Task(f"q{i}", answer="99", **settings) for i in range(count)]


def lookup(code: int):
    """Looks a code up."""


@pytest.mark.parametrize(
    "failure",
    [
        *((status, "Nobody has seen this before.") for status in (400, 403, 404, 422, 451)),
        *((status, "Nobody has seen this before.") for status in (500, 502, 504, 524)),
        (400, "The temperature, the seed and n are none of your business."),
        (200, b'{"choices": [7]}'),
        HANG_UP,
    ],
)
def test_an_unknown_error_on_one_prompt_ends_its_search_and_changes_no_other(
    mock_server, pauses, failure
):
    mock_server.respond = lambda body: (
        failure if asked(body) == "q0" else completion(*["99"] * body["n"])
    )
    model = rt.load("m", server=mock_server.url)
    runs = rt.run(model, numbered(6), "vote", calls=4)
    assert runs.frame["stop_reason"].tolist() == ["model error", *["voted"] * 5]
    assert "'q0'" in runs.warning and not runs.partial
    rt.solve(model, TASK, policy="vote", calls=4)
    assert {"n": 4, "temperature": 0.7}.items() <= mock_server.requests[-1].items()
    assert "refused" not in model.describe()


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    "said",
    [
        {"message": "No such region."},
        {"message": "No such region.", "code": 400},
        {"message": "Provider returned error", "code": 400, "metadata": {"raw": "No such region."}},
        {"reason": "No such region."},
    ],
)
def test_the_warning_gives_the_servers_cause_once(mock_server, pauses, status, said):
    failure = status, json.dumps({"error": said}).encode()
    mock_server.respond = lambda body: failure if asked(body) == "q0" else "99"
    runs = rt.run(rt.load("m", server=mock_server.url), numbered(2), "iid")
    assert runs.warning.count("No such region.") == 1


def test_a_prompt_that_always_times_out_is_sent_three_times_and_its_run_is_written(
    cli, mock_server, pauses, write, tmp_path
):
    ended = threading.Event()
    mock_server.respond = lambda body: ended.wait(30) if "q1" in asked(body) else "99"
    tasks = write("t.csv", "prompt,answer\nq0,99\nq1,99\nq2,99\n")
    words = ["--server", mock_server.url, "--model", "m", "--request-timeout", 1]
    status, _, _ = cli("solve", "--tasks", tasks, *words, "--save", "runs.jsonl")
    ended.set()
    assert (status, sum("q1" in asked(body) for body in mock_server.requests)) == (0, 3)
    assert rt.read_runs(tmp_path / "runs.jsonl").frame["errors"].tolist() == [0, 1, 0]


@pytest.mark.parametrize("code", ["tool_use_failed", "json_validate_failed"])
def test_a_bad_generation_is_a_draw_with_no_answer(mock_server, tmp_path, code):
    said = {"message": "Lower the temperature.", "code": code, "failed_generation": "<function="}
    call = {"function": {"name": "lookup", "arguments": '{"code": 1}'}}
    replies = iter(
        [(400, json.dumps({"error": said}).encode()), completion({"tool_calls": [call]})]
    )
    mock_server.respond = lambda body: next(replies)
    task = rt.Task("Code?", tools=[lookup], verify=lambda reply: True)
    for _ in range(2):
        receipt = rt.solve(rt.load("m", server=mock_server.url, store=tmp_path), task)
        assert [event.outcome for event in receipt.events] == ["unanswered", "accepted"]
    assert [body["temperature"] for body in mock_server.requests] == [0.7, 0.7]


def test_a_schema_that_gets_a_500_is_asked_for_in_the_prompt_from_then_on(mock_server, pauses):
    failure = (500, "Failed to parse input at pos 0")
    mock_server.respond = lambda body: failure if "response_format" in body else '{"a": 1}'
    model = rt.load("m", server=mock_server.url)
    for prompt in ("One?", "Two?"):
        assert rt.solve(model, rt.Task(prompt, schema=SCHEMA)).value == {"a": 1}
    assert ["response_format" in body for body in mock_server.requests] == [1, 1, 0, 0]


def test_errors_at_random_do_not_turn_off_a_schema_that_has_worked(mock_server, pauses):
    replies = iter(['{"a": 1}', (500, "Oops"), (500, "Oops"), '{"a": 1}', '{"a": 1}'])
    mock_server.respond, model = lambda body: next(replies), rt.load("m", server=mock_server.url)
    for prompt in ("One?", "Two?", "Three?"):
        rt.solve(model, rt.Task(prompt, schema=SCHEMA))
    assert "response_format" in mock_server.requests[-1]


def test_an_outage_in_a_long_run_costs_no_search(mock_server, pauses, monkeypatch):
    monkeypatch.setattr("ratchet.models.server.requests.LONGEST_OUTAGE", 1800)
    monkeypatch.setattr("ratchet.models.server.requests.call_began", lambda: -1e6)
    is_down = lambda: 10 < len(mock_server.requests) < 200  # noqa: E731
    mock_server.respond = lambda body: (503, "Down") if is_down() else "99"
    runs = rt.run(rt.load("m", server=mock_server.url), numbered(30), "iid")
    assert runs.frame["solved"].all() and len(mock_server.requests) > 200


@pytest.mark.parametrize("limits", [{}, {"total_calls": 900}])
def test_errors_on_nearly_everything_stop_a_run_early(mock_server, limits):
    mock_server.respond = lambda body: "OK" if is_a_probe(body) else (400, "No tools here.")
    with pytest.raises(rt.RunError, match=r"errors ended 48 of 48 searches.*No tools here"):
        rt.run(rt.load("m", server=mock_server.url), numbered(1000), "iid", **limits)
    assert len({*map(asked, mock_server.requests)}) < 200


def test_a_file_that_starts_with_bad_prompts_is_not_given_up(mock_server):
    bad = {f"q{i}" for i in range(30)}
    mock_server.respond = lambda body: (413, "Too long") if asked(body) in bad else "99"
    runs = rt.run(rt.load("m", server=mock_server.url), numbered(200), "iid")
    assert runs.frame["solved"].sum() == 170


def test_a_server_that_takes_only_some_prompts_is_not_taken_for_broken(mock_server):
    allowed = {"q0", "q1", "q4"}
    mock_server.respond = lambda body: "99" if asked(body) in allowed else (400, "Off topic.")
    runs = rt.run(rt.load("m", server=mock_server.url, concurrency=1), numbered(5), "iid")
    assert runs.frame["errors"].tolist() == [0, 0, 1, 1, 0]


def test_a_flagged_prompt_is_sent_once(mock_server):
    mock_server.respond = lambda body: (403, "Your input was flagged")
    assert rt.solve(rt.load("m", server=mock_server.url), TASK).stop_reason == "model error"
    assert len(mock_server.requests) == 1


def test_a_short_run_fails_if_every_search_does(mock_server):
    mock_server.respond = lambda body: (413, "Too long")
    with pytest.raises(rt.RunError, match="errors ended 3 of 3 searches") as raised:
        rt.run(rt.load("m", server=mock_server.url), numbered(3), "iid")
    assert raised.value.runs.task_count == 3


class Refused(Exception):
    status_code = 400


@pytest.mark.parametrize("is_async", [False, True])
def test_a_functions_exception_ends_one_search_of_a_run_and_is_raised_by_solve(is_async):
    def plain(prompt):
        if prompt == "q0":
            raise Refused("flagged")
        return "99"

    async def awaited(prompt):
        return plain(prompt)

    model = awaited if is_async else plain
    runs = rt.run(model, numbered(3), "iid")
    assert runs.frame["errors"].tolist() == [1, 0, 0] and "Refused('flagged')" in runs.warning
    with pytest.raises(Refused):
        rt.solve(model, numbered(1)[0])


@pytest.mark.parametrize(("status", "most_calls"), [(401, 100), (500, 250)])
def test_a_function_that_breaks_down_stops_the_run(status, most_calls):
    calls = []

    def model(prompt):
        calls.append(prompt)
        if len(calls) > 60:
            raise type("Down", (Exception,), {"status_code": status})
        return "99"

    with pytest.raises(Exception) as raised:
        rt.run(model, numbered(1000), "iid")
    assert raised.value.status_code == status and len(calls) < most_calls
    assert raised.value.runs.frame["solved"].sum() > 20


class Stormy:
    """A provider with a rate limit, errors and dropped streams, which keeps its own bill."""

    ALWAYS = {"q7": (400, "Odd."), "q500": (500, "Crashed."), "q1199": (524, "Silent.")}  # noqa: RUF012

    def __init__(self):
        self.bucket, self.lock = Bucket(150, 20), threading.Lock()
        self.bill, self.attempts, self.served = 0.0, Counter(), Counter()
        self.faults = Counter()

    def __call__(self, body):
        prompt = asked(body)
        with self.lock:
            if wait := self.bucket.wait(time.monotonic()):
                return 429, f"Please try again in {wait * 1000:.0f}ms."
            self.attempts[prompt] += 1
            # A prompt's luck does not depend on timing, and none is unlucky more than twice.
            luck = random.Random(f"{prompt} {self.attempts[prompt]}").random()
            fault = int(luck * 40) if self.attempts[prompt] < 3 else None
            self.faults[fault] += 1
            if fault in (0, 1):
                return (400, 418)[fault], "Nobody has seen this before."
            self.bill += (3 * 10 + 15 * 2) / 1e6
            if fault in (2, 3, 4) or prompt in self.ALWAYS:
                return self.ALWAYS.get(prompt) or ((500, 502, 504)[fault - 2], "Oops.")
            if fault == 5 and body.get("stream"):
                return Dropped(completion("98"), events=2)
            self.served[prompt] += 1
            return completion("99")


def test_a_long_run_survives_a_stormy_provider(mock_server, pauses, tmp_path):
    mock_server.respond, mock_server.extra_headers = (provider := Stormy()), {}

    def run(total):
        settings = {"store": tmp_path, "prices": (3, 15), "max_tokens": 1100, "concurrency": 16}
        model = rt.load("m", server=mock_server.url, **settings)
        return rt.run(model, numbered(1200), "iid", total_cost=total)

    short = run(0.5)
    assert "run out of money" in set(short.frame["stop_reason"]) and provider.bill <= 0.5
    runs = run(10)
    assert min(provider.faults[fault] for fault in range(6)) > 20
    assert set(runs.frame.query("not solved")["task"]) == set(Stormy.ALWAYS)
    del provider.served["Say OK."]
    assert set(provider.served.values()) == {1} and len(saved_draws(tmp_path)) == 1197
    assert provider.bill <= sum(short.paid) + sum(runs.paid) <= 10
