"""Kinds of server, thinking, several draws in a request, and secrets. The mocks follow the docs."""

import pytest
from support.chat_server import asked, completion, error

import ratchet as rt

TASK = rt.Task("Pick.", answer="99")
BEGUN = rt.Task("Pick.", prefill="It is ", answer="99")
SECRET = "sk-proj-a1b2c3d4e5f6g7h8"
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}


@pytest.mark.parametrize(
    ("owner", "said", "fields"),
    [
        ("llamacpp", "It is 99", {"samplers": ["temperature", "top_k", "top_p", "min_p"]}),
        ("vllm", "99", CONTINUE | {"repetition_penalty": 1}),
        ("sglang", "99", CONTINUE | {"repetition_penalty": 1, "top_k": -1}),
        ("library", "99", {}),
    ],
)
def test_a_prefill_is_continued_and_defaults_are_overridden(mock_server, owner, said, fields):
    mock_server.owner, mock_server.respond = owner, lambda body: said
    model = rt.load("m", server=mock_server.url)
    assert rt.solve(model, BEGUN, calls=1).reply == "99"
    (body,) = mock_server.requests
    assert body["messages"][-1] == {"role": "assistant", "content": "It is "}
    assert fields.items() <= body.items()
    assert model.describe()["prefill"] == "continued"
    assert ("own defaults" in model.describe()) == (owner == "library")


@pytest.mark.parametrize(("told", "role"), [(None, "user"), (True, "assistant")])
def test_an_unknown_server_is_shown_the_prefill_unless_told(mock_server, told, role):
    mock_server.owner = "openai"
    rt.solve(rt.load("m", server=mock_server.url, continue_prefill=told), BEGUN, calls=1)
    assert mock_server.requests[0]["messages"][-1]["role"] == role


def test_a_store_never_mixes_the_two_ways(mock_server, tmp_path):
    for seed, owner in enumerate([None, "vllm"]):
        mock_server.owner = owner
        rt.solve(rt.load("m", server=mock_server.url, store=tmp_path), BEGUN, calls=1, seed=seed)
    assert [asked(body) for body in mock_server.requests] == ["Pick.\nIt is "] * 2


def thinker(style):
    """It needs 1,000 tokens to think, and a stop string would end its thinking."""

    def respond(body):
        if body.get("reasoning_effort") == "none":
            return completion("99")
        done = body["max_tokens"] > 1000 and "stop" not in body
        answer, spent = ("99\nmore" if done else ""), min(1000, body["max_tokens"])
        message = {
            "hidden": {"content": answer},
            "field": {"content": answer, "reasoning_content": "Not 98."},
            "inline": {"content": "<think>Not 98." + (f"</think>{answer}" if done else "")},
        }[style]
        finish = "stop" if done or "stop" in body else "length"
        return completion(message, finish=finish, reply=2 * done, reasoning=spent)

    return respond


@pytest.mark.parametrize("style", ["hidden", "field", "inline"])
def test_a_thinking_model_works_with_default_settings(mock_server, tmp_path, style):
    mock_server.respond = thinker(style)
    task = rt.Task("Pick.", answer="99", max_tokens=8, stop=["\n"])
    first, stored = (
        rt.solve(rt.load("m", server=mock_server.url, store=tmp_path), task) for _ in range(2)
    )
    assert (first.reply, first.generations, len(mock_server.requests)) == ("99", 1, 2)
    assert (first.prompt_tokens, first.reply_tokens, first.reasoning_tokens) == (10, 2, 1000)
    assert first.events[0].reasoning == ("" if style == "hidden" else "Not 98.")
    assert stored == first


@pytest.mark.parametrize("style", ["hidden", "field", "inline"])
def test_a_chosen_limit_is_kept_and_thinking_is_named(mock_server, caplog, style):
    mock_server.respond = thinker(style)
    model = rt.load("m", server=mock_server.url, max_tokens=50)
    assert rt.solve(model, TASK, generations=2).answer is None
    assert {body["max_tokens"] for body in mock_server.requests} == {50}
    assert "thinking used up the token limit in 2" in caplog.text


def test_thinking_can_be_turned_off(mock_server):
    mock_server.respond = thinker("field")
    receipt = rt.solve(rt.load("m", server=mock_server.url, thinking=False), TASK)
    assert (receipt.accepted, receipt.reasoning_tokens) == (True, 0)
    assert mock_server.requests[0]["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_server_that_honours_n_is_paid_for_the_prompt_once(mock_server, tmp_path):
    mock_server.respond = lambda body: completion(*map(str, range(body["n"])), prompt=100)
    first, stored = (
        rt.solve(rt.load("m", server=mock_server.url, store=tmp_path), TASK, policy="vote", calls=8)
        for _ in range(2)
    )
    assert [body["n"] for body in mock_server.requests] == [8]
    assert [event.text for event in first.events] == list("01234567")
    assert (first.prompt_tokens, first.reply_tokens, stored) == (100, 16, first)


@pytest.mark.parametrize("refuses", [False, True])
def test_where_n_is_ignored_or_refused_each_draw_has_a_request(mock_server, refuses):
    def respond(body):
        if refuses and body["n"] > 1:
            return error(400, "'n' : number must be at most 1")
        return completion(str(body["seed"]))

    mock_server.respond = respond
    receipt = rt.solve(rt.load("m", server=mock_server.url), TASK, policy="vote", calls=8)
    assert len({event.text for event in receipt.events}) == 8
    assert (len(mock_server.requests), receipt.prompt_tokens) == (8 + refuses, 80)


def test_a_model_and_its_judge_have_their_own_servers_and_keys(
    cli, mock_server, other_server, monkeypatch, tmp_path
):
    monkeypatch.setenv("MINE", SECRET)
    monkeypatch.setenv("THEIRS", "sk-judge-0987654321")
    other_server.respond = lambda body: "Yes"
    status, out, err = cli(
        *("solve", "Pick.", "--server", mock_server.url, "--model", "m", "--api-key-env", "MINE"),
        *("--header", "X-Team: team-secret", "--extra-body", '{"auth": {"id": "body-secret"}}'),
        *("--judge", "j", "--judge-server", other_server.url, "--judge-api-key-env", "THEIRS"),
        *("--html", "r.html", "--save", "runs.jsonl"),
    )
    (mine,), (theirs,) = mock_server.requests, other_server.requests
    assert (status, mine["authorization"]) == (0, f"Bearer {SECRET}")
    assert (mine["auth"], mock_server.headers[0]["X-Team"]) == (
        {"id": "body-secret"},
        "team-secret",
    )
    assert theirs["authorization"] == "Bearer sk-judge-0987654321"
    assert "auth" not in theirs and "X-Team" not in other_server.headers[0]
    kept = out + err + "".join(f.read_text() for f in tmp_path.rglob("*") if f.is_file())
    assert not [x for x in (SECRET, "sk-judge", "team-secret", "body-secret") if x in kept]


@pytest.mark.parametrize("quoted", [SECRET, SECRET[:14], f"sk-pr****{SECRET[-4:]}", "team-secret"])
def test_an_error_never_quotes_a_key(mock_server, quoted):
    mock_server.respond = lambda body: error(404, f"No model for {quoted}.")
    model = rt.load("m", server=mock_server.url, api_key=SECRET, headers={"X-Key": "team-secret"})
    with pytest.raises(rt.RunError, match=r"No model for \[key\]") as raised:
        rt.solve(model, TASK)
    assert quoted not in f"{raised.value}{model!r}{model.endpoint!r}"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"extra_body": {"temperature": 2}}, "cannot set temperature"),
        ({"headers": {"X": "a\r\nY: b"}}, "line end"),
        ({"prices": [1]}, "two numbers"),
    ],
)
def test_bad_settings_are_refused(mock_server, settings, cause):
    with pytest.raises(rt.InputError, match=cause):
        rt.load("m", server=mock_server.url, **settings)


def reasoning_model(body):
    """As OpenAI's: strict about fields, with reasoning that is counted and never shown."""
    for name in ("max_tokens", "stop", "top_p", "top_k", "min_p"):
        if name in body:
            hint = " Use 'max_completion_tokens' instead." * (name == "max_tokens")
            return error(400, f"Unsupported parameter: '{name}'.{hint}", name)
    if body.get("temperature", 1) != 1:
        return error(400, "Only the default (1) value is supported.", "temperature")
    if (limit := body["max_completion_tokens"]) < 2000:
        return completion(*[""] * body["n"], finish="length", reply=0, reasoning=limit)
    texts = ["Yes" if body["model"] == "judge" else str(body["seed"] % 7)] * body["n"]
    return completion(*texts, reasoning=900)


@pytest.mark.parametrize(
    "command",
    [
        "solve --judge judge --confirm 2",
        "check --prices 1,4",
        "peakedness --draws 4",
        "forecast --draws 4",
        "ab --calls 1 --seeds 1 --tasks multiplication",
        "versus --b-model other --calls 1",
    ],
)
def test_commands_work_on_a_reasoning_model_with_default_settings(cli, mock_server, command):
    mock_server.respond = reasoning_model
    words = [*command.split(), "--server", mock_server.url, "--model", "m", "--limit", 2]
    status, out, err = cli(*words)
    assert status in (0, 1, 2), err
    assert "thinking used" not in out + err
    assert mock_server.requests[-1]["max_completion_tokens"] > 8192
