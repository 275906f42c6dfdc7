import itertools

import pytest
from support.chat_server import HANG_UP, asked, completion, error

import ratchet as rt

TASK = rt.Task("Pick.", answer="99")
PASSING = [
    (200, b"<html><title>Bad gateway</title></html>"),
    (200, "upstream overloaded"),
    (200, b'{"choices": [{"message": {"con'),
    (200, b""),
    (429, "slow down"),
    (503, "busy"),
]


@pytest.mark.parametrize("honours_n", [False, True])
def test_one_request_in_five_failing_changes_no_result_and_no_store(
    mock_server, tmp_path, honours_n
):
    tasks = [rt.Task(f"q{i}", answer="3") for i in range(12)]

    def study(store):
        model = rt.load("m", server=mock_server.url, store=tmp_path / store)
        result = rt.ab(model, tasks, calls=3, seeds=1)
        return result.runs.receipts, result.verdict

    def steady(body):
        count = body["n"] if honours_n else 1
        return completion(*(str(body["seed"] // 7**i % 5) for i in range(count)))

    def flaky(body):
        """No request fails twice, so that the retries never run out by chance."""
        if next(count) % 5 or body["seed"] in failed:
            return steady(body)
        failed.add(body["seed"])
        return next(failures)

    mock_server.respond = steady
    clean = study("clean")
    failures, count, failed = itertools.cycle([*PASSING, HANG_UP]), itertools.count(), set()
    mock_server.respond = flaky
    troubled = study("flaky")
    sent = len(mock_server.requests)
    reopened = study("flaky")

    assert len(failed) > len(PASSING)
    assert len(mock_server.requests) == sent
    assert clean == troubled == reopened


def test_an_error_page_that_stays_fails_the_run(mock_server, pauses):
    mock_server.respond = lambda body: PASSING[0]
    with pytest.raises(rt.RunError, match="Bad gateway"):
        rt.solve(rt.load("m", server=mock_server.url), TASK)
    assert len(mock_server.requests) == 3 + 7  # the request, and then the probe


@pytest.mark.parametrize(
    ("refusal", "cause", "sent"),
    [
        (error(429, "See your plan.", code="insufficient_quota"), "quota is used up", 1),
        (error(402, "Insufficient credits"), "quota is used up", 1),
        ((200, b'{"error": {"code": 402, "message": "No credits"}}'), "quota is used up", 1),
        (error(400, "Your credit balance is too low"), "credit balance is too low", 5),
        (error(404, "No such model"), "No such model.*serves 'm'", 5),
        (error(403, "Region not supported"), "forbids.*Region not supported", 5),
    ],
)
def test_what_waiting_cannot_cure_fails_at_once_with_its_cause(mock_server, refusal, cause, sent):
    mock_server.extra_headers = {}
    mock_server.respond = lambda _: refusal
    with pytest.raises(rt.RunError, match=cause):
        rt.solve(rt.load("m", server=mock_server.url), TASK)
    assert len(mock_server.requests) == sent


@pytest.mark.parametrize(
    "refusal", [(413, b"<html>Too large</html>"), error(400, "Flagged", code="invalid_prompt")]
)
def test_one_refused_prompt_is_an_error_of_its_task_alone(mock_server, refusal):
    mock_server.respond = lambda body: refusal if body["messages"][0]["content"] == "0" else "1"
    tasks = [rt.Task(str(i), answer="1") for i in range(4)]
    result = rt.ab(rt.load("m", server=mock_server.url), tasks, arms="iid", seeds=1)
    assert (result.arms["iid"]["rate"], result.arms["iid"]["errors"]) == (0.75, 1)
    assert "the task '0'" in result.warning


def test_control_characters_in_an_error_are_shown_as_text(mock_server):
    mock_server.respond = lambda body: (404, b"gone\x1b[2J")
    with pytest.raises(rt.RunError, match=r"gone\\x1b\[2J"):
        rt.solve(rt.load("m", server=mock_server.url), TASK)


def strict(body):
    """As OpenAI's reasoning models answer: one refused field at a time, named in `param`."""
    for name in ("max_tokens", "seed", "n", "stop", "temperature", "top_p", "top_k", "min_p"):
        if name in body:
            hint = " Use 'max_completion_tokens' instead." if name == "max_tokens" else ""
            return error(400, f"Unsupported parameter.{hint}", param=name)
    return "99;98"


def test_a_strict_server_gets_no_optional_field_and_the_stop_is_applied_here(mock_server):
    mock_server.respond = strict
    model = rt.load("m", server=mock_server.url, temperature=1, stop=[";"])
    assert rt.solve(model, TASK, calls=1).accepted
    assert mock_server.requests[-1]["max_completion_tokens"] == 256
    assert len(model.describe()["refused"]) == 8


def test_a_chosen_temperature_is_never_dropped_even_after_a_neutral_one(mock_server):
    mock_server.respond = strict
    model = rt.load("m", server=mock_server.url, temperature=1)
    rt.solve(model, TASK, policy="iid", calls=1)
    with pytest.raises(rt.RunError, match="set temperature=1"):
        rt.solve(model.using(temperature=0.5), TASK)


def test_a_strict_server_works_with_default_settings_and_the_temperature_is_said(
    mock_server, caplog
):
    mock_server.respond = lambda body: "99" if (said := strict(body)) == "99;98" else said
    model = rt.load("strict", server=mock_server.url)
    assert rt.solve(model, TASK, policy="vote", calls=4).answer == "99"
    assert "refuses a temperature" in caplog.text
    assert "the model's own" in model.describe()["temperature"]


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        (completion("99", finish="content_filter"), "content_filter"),
        (completion("99", finish="abort"), "abort"),
        (completion({"content": None, "refusal": "I can't help with 99."}), "refusal"),
    ],
)
def test_a_withheld_reply_has_no_answer_and_its_own_name(mock_server, response, outcome):
    mock_server.respond = lambda body: response
    runs = rt.run(rt.load("m", server=mock_server.url), TASK, ["iid"], generations=2)
    assert [event.outcome for event in runs.receipts[0].events] == [outcome] * 2
    assert runs.summary().loc[0, ["rate", "verifier_calls", outcome]].tolist() == [0, 0, 2]


def test_a_prompt_too_long_for_the_judge_fails_that_task_alone(mock_server):
    mock_server.respond = lambda body: (400, "context length") if "long" in asked(body) else "Yes"
    judge = rt.verifiers.Judge(rt.load("judge", server=mock_server.url))
    tasks = [rt.Task(prompt, verify=judge) for prompt in ("short", "long")]
    runs = rt.run(lambda prompt: "1", tasks, ["iid"])
    assert runs.frame[["solved", "errors"]].values.tolist() == [[True, 0], [False, 1]]
    assert "'long'" in runs.warning
