"""Rate limits. The pace is tested in simulated time, so that no result depends on the machine."""

import heapq
import math
import random
import time
from itertools import count

import pytest
from support.chat_server import asked, completion, error, is_a_probe
from support.rate_limit import Bucket

import ratchet as rt
from ratchet.models.server.failures import Pace

TASK = rt.Task("Pick.", answer="99")
NAMED = {"exactly": float, "rounded up": math.ceil, "not at all": lambda wait: 0}
ONE_WAY = 0.01


def simulate(wait_at, named, concurrency, requests, latency):
    """Return the time at which the last request was admitted, and the share that were refused."""
    luck, order, pace = random.Random(0), count(), Pace()
    ready, unbegun = concurrency, requests - concurrency
    events, now, refused, admitted = [], 1000.0, 0, []

    def later(seconds, *event):
        heapq.heappush(events, (now + seconds, next(order), *event))

    while len(admitted) < requests:
        if ready and (not events or max(now, pace.next_at) < events[0][0]):
            now, ready = max(now, pace.next_at) + luck.uniform(0, 0.001), ready - 1
            later(ONE_WAY * luck.uniform(0.8, 1.2), "arrives", pace.send(now), 0)
            continue
        now, _, what, sent, wait = heapq.heappop(events)
        if what == "arrives" and (wait := wait_at(now)):
            refused += 1
            later(ONE_WAY, "refused", sent, named(wait))
        elif what == "arrives":
            admitted.append(now - 1000)
            if (unbegun := unbegun - 1) >= 0:
                later(latency * luck.uniform(0.5, 1.5), "ready", None, 0)
        elif what == "refused":
            pace.refused(sent, wait, now)
            later(wait or 0.4, "ready", None, 0)
        else:
            ready += 1
    return admitted[-1], refused / (refused + requests)


@pytest.mark.parametrize("named", NAMED)
@pytest.mark.parametrize("concurrency", [8, 256])
@pytest.mark.parametrize(("rate", "size"), [(0.05, 3), (1, 60), (8, 500), (20, 5), (100, 10)])
def test_it_gets_nine_tenths_of_a_limit_and_wastes_under_a_tenth(rate, size, concurrency, named):
    seconds, refused = simulate(Bucket(rate, size).wait, NAMED[named], concurrency, 3000, 2 / rate)
    assert (3000 - size) / seconds >= 0.9 * rate
    assert refused <= 0.1


def test_it_speeds_up_again_once_a_limit_is_lifted():
    bucket = Bucket(1, 5)
    seconds, _ = simulate(lambda now: now < 1100 and bucket.wait(now), math.ceil, 64, 5000, 0.1)
    assert seconds < 200


def test_a_few_refusals_at_random_hardly_slow_it():
    luck = random.Random(1)
    seconds, _ = simulate(lambda now: luck.random() < 0.04, math.ceil, 8, 3000, 1)
    assert 3000 / seconds > 0.8 * 8


@pytest.mark.parametrize("concurrency", [8, 256])
def test_a_run_finishes_under_a_limit_that_names_the_wait_for_one_request(mock_server, concurrency):
    bucket, mock_server.extra_headers = Bucket(50, 5), {}

    def respond(body):
        wait = bucket.wait(time.monotonic())
        return (429, f"Please try again in {wait * 1000:.0f}ms.") if wait else "99"

    mock_server.respond = respond
    model = rt.load("m", server=mock_server.url, concurrency=concurrency, max_tokens=9)
    runs = rt.run(model, [rt.Task(f"q{i}", answer="99") for i in range(100)], "iid")
    assert runs.frame["solved"].all()


@pytest.fixture
def quick(pauses, monkeypatch):
    """All requests' common pause is short too."""
    monkeypatch.setattr("ratchet.models.server.failures.FIRST_HALT", 0.0001)
    monkeypatch.setattr("ratchet.models.server.failures.LONGEST_HALT", 0.0001)
    refused = Pace.refused
    monkeypatch.setattr(Pace, "refused", lambda self, sent, _, now: refused(self, sent, 0, now))
    return pauses


@pytest.mark.parametrize(
    ("headers", "refusal", "first"),
    [
        ({}, (429, "Too many requests"), None),
        ({}, (429, "Quota exceeded. 'retryDelay': '37s'"), 37),
        ({}, (429, "Please try again in 1m2.5s."), 62.5),
        ({"Retry-After": "86400"}, (429, "Daily limit"), 600),
        ({"Retry-After": "30"}, (402, "The budget for requests in flight is used"), 30),
    ],
)
def test_a_limit_of_half_an_hour_is_waited_out(mock_server, quick, caplog, headers, refusal, first):
    mock_server.extra_headers = headers
    mock_server.respond = lambda body: "99" if sum(quick) >= 1800 else refusal
    assert rt.solve(rt.load("m", server=mock_server.url), TASK).accepted
    assert first in (None, quick[0]) and "is waiting" in caplog.text


def test_a_total_of_time_ends_the_wait_for_a_limit(mock_server):
    mock_server.extra_headers = {"Retry-After": "3600"}
    mock_server.respond = lambda body: (429, "Daily limit")
    runs = rt.run(rt.load("m", server=mock_server.url), TASK, "iid", total_seconds=0.5)
    assert runs.receipts[0].stop_reason == "run out of time"


TOO_LARGE = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 270336."


@pytest.mark.parametrize(("message", "most_refused"), [(TOO_LARGE, 4), ("Slow down.", 7)])
def test_a_vote_that_no_rate_limit_could_allow_is_split(mock_server, quick, message, most_refused):
    def respond(body):
        if body["n"] * body["max_tokens"] > 30_000:
            return error(429, message, code="rate_limit_exceeded")
        return completion(*["99"] * body["n"], reasoning=900)

    mock_server.respond = respond
    model = rt.load("m", server=mock_server.url, max_tokens=8448)
    for prompt in ("Pick.", "Again."):
        assert rt.solve(model, rt.Task(prompt), policy="vote", calls=32).count("voted") == 32
    sizes = [body["n"] for body in mock_server.requests if not is_a_probe(body)]
    assert sizes.count(2) == 32 and len(sizes) - 32 <= most_refused


def test_one_reply_that_is_too_large_for_the_limit_gets_less_room(mock_server):
    def respond(body):
        if body["max_tokens"] > 6000:
            return error(429, TOO_LARGE.replace("30000", "6000"))
        is_done = body["max_tokens"] > 1000
        return completion("99" * is_done, finish="stop" if is_done else "length", reasoning=256)

    mock_server.respond = respond
    assert rt.solve(rt.load("m", server=mock_server.url), TASK).accepted


def test_a_prompt_that_always_gets_a_429_is_an_error_of_its_own(mock_server, quick):
    mock_server.respond = lambda body: (429, "No.") if asked(body) == "q1" else "99"
    tasks = [rt.Task(f"q{i}", answer="99") for i in range(3)]
    runs = rt.run(rt.load("m", server=mock_server.url), tasks, "iid")
    assert runs.frame["errors"].tolist() == [0, 1, 0]
