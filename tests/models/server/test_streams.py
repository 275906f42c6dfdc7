"""Long requests are streamed, and OpenAI's newest models are asked through its Responses API."""

import json

import pytest
from openai.types.responses import Response
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import TypeAdapter
from support.chat_server import Dropped, Events, chunks_of, completion, error

import ratchet as rt

TASK = rt.Task("Pick.", answer="99")


def weather(city: str):
    """The weather in a city."""


def call(city):
    arguments = json.dumps({"city": city})
    return {"id": city, "type": "function", "function": {"name": "weather", "arguments": arguments}}


def load(server, **settings):
    return rt.load("m", server=server.url, **settings)


@pytest.mark.parametrize(
    "message",
    [
        {"content": "It is 99, I think. 😀"},
        {"content": "99", "reasoning_content": "Not 98, nor 97."},
        {"content": [{"type": "thinking", "thinking": "Not 98."}, {"type": "text", "text": "99"}]},
        {"content": None, "refusal": "I cannot help with that."},
        {"content": "Let me see.", "tool_calls": [call("Oslo"), call("Lima")]},
    ],
)
def test_a_long_request_is_streamed_and_gives_the_draws_of_a_plain_one(mock_server, message):
    mock_server.respond = lambda body: completion(message, "Another reply.", message)
    plain, streamed = (
        rt.solve(load(mock_server, max_tokens=limit, prices=(1, 2)), TASK, policy="vote", calls=3)
        for limit in (1024, 1025)
    )
    assert plain.events[:3] == streamed.events[:3] and streamed.cost > 0
    assert {(b["max_tokens"], "stream" in b) for b in mock_server.requests} == {
        (1024, 0),
        (1025, 1),
    }


def test_a_stream_that_a_gateway_labels_as_json_is_read_and_paid_for_once(mock_server, pauses):
    chunks = chunks_of(json.loads(completion("99")[1]), with_usage=True)
    events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    mock_server.respond = lambda body: (200, events.encode())
    assert rt.solve(load(mock_server, max_tokens=2000), TASK).accepted
    assert len(mock_server.requests) == 1


def test_reasoning_that_comes_as_a_part_of_the_content_is_kept(mock_server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Not 98."}]}
    mock_server.respond = lambda _: completion(
        {"content": [thought, {"type": "text", "text": "99"}]}
    )
    (event,) = rt.solve(load(mock_server), TASK).events
    assert (event.text, event.reasoning) == ("99", "Not 98.")


def test_whole_calls_with_no_index_stay_apart(mock_server):
    deltas = [{"delta": {"tool_calls": [call(city)]}} for city in ("Lima", "Oslo")]
    mock_server.respond = lambda _: Events(
        {"choices": [x]} for x in (*deltas, {"finish_reason": "stop"})
    )
    receipt = rt.solve(load(mock_server, max_tokens=5000), rt.Task("Rain?", tools=[weather]))
    assert [each["arguments"]["city"] for each in receipt.value] == ["Lima", "Oslo"]


@pytest.mark.parametrize(
    "broken",
    [
        *(Dropped(completion("98"), events) for events in (0, 1, 2)),
        [{"choices": [{"delta": {"content": "98"}}]}, {"error": {"message": "Died", "code": 500}}],
        [{"choices": [{"delta": {"content": "98"}, "finish_reason": "error"}]}],
    ],
)
def test_a_stream_that_breaks_is_no_draw_and_may_have_been_billed(mock_server, pauses, broken):
    replies = iter([Events(broken) if isinstance(broken, list) else broken, completion("99")])
    mock_server.respond = lambda body: next(replies)
    runs = rt.run(load(mock_server, max_tokens=2000, prices=(0, 1e6)), TASK, "iid")
    assert ([event.text for event in runs.receipts[0].events], runs.paid) == (["99"], (2, 2000))


@pytest.mark.parametrize("status", [504, 524])
def test_a_gateways_timeout_is_followed_by_a_stream(mock_server, pauses, status):
    mock_server.respond = lambda body: "99" if body.get("stream") else (status, b"<html>Timeout")
    assert rt.solve(load(mock_server), TASK).accepted and len(mock_server.requests) == 2


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Your organization must be verified.", "stream"),
        error(400, "Nobody has seen this before."),
        Dropped(completion("98"), events=3),  # it ends well, and counts no tokens
    ],
)
def test_a_server_that_cannot_stream_gets_plain_requests(mock_server, refusal):
    mock_server.respond = lambda body: refusal if body.get("stream") else completion("99")
    model = load(mock_server, max_tokens=2000, prices=(0, 1e6))
    rt.solve(model, TASK)
    mock_server.requests.clear()
    assert (rt.solve(model, TASK).cost, len(mock_server.requests)) == (2, 1)


def test_a_whole_response_to_a_request_for_a_stream_is_read(mock_server):
    mock_server.respond = lambda body: (200, b" " + completion("99")[1])
    assert rt.solve(load(mock_server, max_tokens=2000), TASK).accepted


NEEDS_RESPONSES = (
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
HISTORY = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Rain in Lima or Oslo?"}]},
    {"role": "assistant", "content": None, "tool_calls": [call("Lima")]},
    {"role": "tool", "tool_call_id": "Lima", "content": "Dry."},
]


REQUEST = TypeAdapter(ResponseCreateParamsBase)


def newest_model(body):
    """Its requests and responses are checked against the types of OpenAI's own client."""
    if "messages" in body:
        return error(400, NEEDS_RESPONSES, "reasoning_effort") if "tools" in body else "99"
    known = ResponseCreateParamsBase.__annotations__.keys() - {"temperature", "top_p"} | {"stream"}
    for name in sorted(body.keys() - known):
        return error(400, f"Unknown parameter: '{name}'.", name)
    checked = REQUEST.validate_python(body)
    assert list(checked["tools"])
    is_done = body["max_output_tokens"] > 2000
    thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm."}]}
    made = {"type": "function_call", "call_id": "c", **call("Oslo")["function"]}
    tokens = 2000 if is_done else body["max_output_tokens"]
    usage = {"input_tokens": 100, "output_tokens": tokens, "total_tokens": 100 + tokens}
    usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": tokens - 9 * is_done}
    response = Response(
        id="r",
        created_at=0,
        model="m",
        object="response",
        tools=[],
        parallel_tool_calls=True,
        tool_choice="auto",
        usage=usage,
        output=[thought, made][: 1 + is_done],
        status="completed" if is_done else "incomplete",
        incomplete_details=None if is_done else {"reason": "max_output_tokens"},
    ).model_dump()
    if not body.get("stream"):
        return 200, json.dumps(response).encode()
    begun = {"type": "response.created", "response": response | {"status": "in_progress"}}
    return Events([begun, {"type": f"response.{response['status']}", "response": response}])


def test_tools_and_reasoning_go_through_the_responses_api(mock_server):
    mock_server.respond = newest_model
    extra = {
        "reasoning_effort": "high",
        "tool_choice": call("Oslo") | {"function": {"name": "weather"}},
    }
    model = load(mock_server, extra_body=extra, prices={"input": 1, "output": 2, "cached": 0})
    receipt = rt.solve(model, rt.Task(messages=HISTORY, tools=[weather]), policy="vote", calls=3)
    assert receipt.value == {"name": "weather", "arguments": {"city": "Oslo"}}
    assert [(e.reasoning, e.cost) for e in receipt.events] == [("Hm.", pytest.approx(0.00404))] * 3
    sent = mock_server.requests[-1]
    assert (
        mock_server.paths[-1] == "/v1/responses"
        and mock_server.paths.count("/v1/chat/completions") == 1
    )
    assert (sent["reasoning"], sent["store"], sent["tools"][0]["strict"]) == (
        {"effort": "high"},
        False,
        False,
    )
    assert sent["tool_choice"] == {"type": "function", "name": "weather"}
    assert sent["input"] == [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Rain in Lima or Oslo?"},
        {"type": "function_call", "call_id": "Lima", **call("Lima")["function"]},
        {"type": "function_call_output", "call_id": "Lima", "output": "Dry."},
    ]
    assert rt.solve(model, TASK).accepted and "tool_choice" not in mock_server.requests[-1]
