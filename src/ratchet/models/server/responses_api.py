"""Translates to and from OpenAI's Responses API, which its newest models need for tools."""

from collections.abc import Iterator, Mapping
from typing import Any

from ratchet.draws.draw import text_of
from ratchet.models.server.fields import FORMAT, LIMITS, limit_in, merged

CHAT_ONLY = {"messages", "n", "seed", "stop", "stream_options", *LIMITS}
NESTED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
"""Where it has these fields of a chat request."""
LEAST_LIMIT = 16
"""It refuses a smaller one."""


def as_request(chat: Mapping[str, Any]) -> dict[str, Any]:
    """It would keep the response on the server, and make tools strict, where chat does neither."""
    body = {name: value for name, value in chat.items() if name not in CHAT_ONLY}
    body.setdefault("store", False)
    body["input"] = [item for message in chat["messages"] for item in _items(message)]
    body["max_output_tokens"] = max(limit_in(chat), LEAST_LIMIT)
    if "tools" in body:
        body["tools"] = [{"strict": False} | _flat(tool) for tool in body["tools"]]
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = _flat(body["tool_choice"])
    if FORMAT in body:
        body = merged(body, {"text": {"format": _flat(body[FORMAT])}})
    for name, (outer, inner) in NESTED.items():
        if name in body:
            body = merged(body, {outer: {inner: body[name]}})
    return {name: value for name, value in body.items() if name not in (FORMAT, *NESTED)}


def _flat(typed: dict[str, Any]) -> dict[str, Any]:
    """Chat nests a thing's fields under the name of its type."""
    return {"type": typed["type"], **typed.get(typed["type"], typed)}


def _items(message: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    text = text_of(message.get("content"))
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}
    elif text or "tool_calls" not in message:
        yield {"role": message["role"], "content": text}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def as_completion(response: Mapping[str, Any]) -> dict[str, Any]:
    output = response["output"]
    parts = [part for item in output for part in item.get("content") or item.get("summary") or ()]
    message = {
        "content": parts,
        "reasoning": [p["text"] for p in parts if p["type"] in ("reasoning_text", "summary_text")],
        "refusal": [part["refusal"] for part in parts if part["type"] == "refusal"],
        "tool_calls": [item for item in output if item["type"] == "function_call"],
    }
    finish = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": response["usage"]}
