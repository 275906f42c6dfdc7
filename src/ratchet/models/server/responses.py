"""Reads a server's response, whole or streamed, into draws."""

import json
from collections import defaultdict
from typing import Any

from ratchet.answers.objects import with_calls
from ratchet.answers.reasoning import split_reasoning
from ratchet.draws.draw import Draw, finish_of, text_of
from ratchet.draws.spending import Size
from ratchet.models.server.failures import BadResponse, Failure
from ratchet.models.server.responses_api import as_completion

Completion = dict[str, Any]
"""A response in the form of OpenAI's chat completions."""

TEXTS = ("content", "reasoning_content", "reasoning", "refusal")
BAD_GENERATIONS = ("tool_use_failed", "json_validate_failed")


async def completion_of(stream: Any) -> Completion:
    """Read a response, whether it is streamed or whole.

    A server may ignore a request to stream, and a gateway may label a stream as JSON. A line that
    starts with `data:` shows a stream, since valid JSON has no such line.
    """
    is_labelled = "event-stream" in stream.response.headers.get("content-type", "")
    if is_labelled or b"\ndata:" in b"\n" + await stream.response.aread():
        body = await _joined(stream)
    else:
        try:
            body = json.loads(stream.response.content)
        except ValueError:  # a gateway may send its error page with status 200
            raise BadResponse(stream.response.text) from None
    if "output" in body and not body.get("error"):
        body = as_completion(body)
    choices = body.get("choices") or []
    # OpenRouter reports its provider's failure inside the choice.
    error = next(filter(None, (part.get("error") for part in [body, *choices])), None)
    if error or not choices or any(choice.get("finish_reason") == "error" for choice in choices):
        raise BadResponse(error or body)
    return dict(body)


class _Choice:
    """The pieces of one streamed reply."""

    def __init__(self) -> None:
        self.message: defaultdict[str, list[Any]] = defaultdict(list)
        self.finish_reason: str | None = None
        self._open_calls: dict[int | None, dict[str, str]] = {}

    def add(self, chunk: dict[str, Any]) -> None:
        self.finish_reason = chunk.get("finish_reason") or self.finish_reason
        delta = chunk.get("delta") or {}
        for name in TEXTS:
            if piece := delta.get(name):
                self.message[name] += piece if isinstance(piece, list) else [piece]
        for piece in delta.get("tool_calls") or ():
            index, function = piece.get("index"), piece.get("function") or {}
            if tool := function.get("name"):  # some servers give every call one index, or none
                self._open_calls[index] = {"name": tool, "arguments": ""}
                self.message["tool_calls"].append(self._open_calls[index])
            self._open_calls[index]["arguments"] += function.get("arguments") or ""


async def _joined(stream: Any) -> Any:
    """Join a stream's chunks. The Responses API ends its stream with the whole response."""
    choices: defaultdict[int, _Choice] = defaultdict(_Choice)
    usage = None
    async for chunk in stream:
        if chunk.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            return chunk["response"]
        if chunk.get("type") == "error":
            raise BadResponse(chunk)
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or ():
            choices[choice.get("index", 0)].add(choice)
    if not (choices and all(choice.finish_reason for choice in choices.values())):
        raise BadResponse("its stream broke off")
    return {"choices": [vars(choices[index]) for index in sorted(choices)], "usage": usage}


def draw_of(choice: dict[str, Any]) -> Draw:
    """Reasoning comes in a field of its own, in parts of the content, or in an opening block."""
    message = choice.get("message") or {}
    try:
        content = message.get("content")
        inline, text = split_reasoning(text_of(content))
        parts = content if isinstance(content, list) else ()
        thoughts = [text_of(part.get("thinking")) for part in parts if isinstance(part, dict)]
        apart = text_of(message.get("reasoning_content") or message.get("reasoning") or thoughts)
        refusal = text_of(message.get("refusal"))
        text = with_calls(text, message.get("tool_calls") or ())
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return Draw(f"the server's reply could not be read: {error}", "error")
    if refusal:
        return Draw(refusal, "refusal")
    return Draw(text, finish_of(choice.get("finish_reason")), reasoning=apart or inline)


def completion_in(failure: Failure, most: Size, replies: int) -> Completion | None:
    """Return the empty replies that some errors stand for, since the model did generate them.

    OpenAI gives an error where reasoning takes the whole limit, and Groq where a reply is no valid
    call or JSON. Neither counts the tokens, so the most that they can be is charged.
    """
    if "model output limit was reached" in failure.said:
        finish, tokens = "length", most.reply * replies
    elif failure.details.get("code") in BAD_GENERATIONS:
        finish, tokens = "stop", min(most.reply, len(str(failure.details.get("failed_generation"))))
    else:
        return None
    usage = {"prompt_tokens": most.prompt, "completion_tokens": tokens}
    usage["reasoning_tokens"] = tokens * (finish == "length")
    return {"choices": [{"finish_reason": finish}] * replies, "usage": usage}
