"""A conversation: a list of messages, each with a `role` and its `content`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ratchet.answers.objects import call_of, with_calls, written
from ratchet.errors import InputError

Message = dict[str, Any]
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "ai"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
"""Other names are those of OpenAI's newer models, ShareGPT, Gemini and LangChain."""


CALLS, RESULT = "tool calls", "tool result"


class Turn(NamedTuple):
    """Under the roles `CALLS` and `RESULT`, the content is the whole message as JSON."""

    role: str
    content: str

    @property
    def message(self) -> Message:
        """As OpenAI's API has it."""
        return dict(json.loads(self.content)) if self.role in (CALLS, RESULT) else self._asdict()

    @property
    def shown(self) -> "Turn":
        """For a reader, with a line for each call."""
        message = self.message
        said = with_calls(message["content"] or "", message.get("tool_calls", ()))
        return Turn(message["role"], said)


def are_messages(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, Mapping) and any(str(k).lower() in ("role", "from") for k in first)


def turns_of(messages: object) -> list[Turn]:
    if isinstance(messages, str) or not isinstance(messages, Sequence):
        raise InputError(f"messages must be a list of {{role, content}}, not {messages!r:.60}")
    turns, unanswered = [], dict[str, str]()
    for number, message in enumerate(messages, 1):
        try:
            turns.append(_turn(message, number, unanswered))
        except InputError as error:
            raise InputError(f"message {number} {error}") from None
    return turns


def _turn(message: object, number: int, unanswered: dict[str, str]) -> Turn:
    """`unanswered` has the tool of each call that has no result yet, by the call's id."""
    if hasattr(message, "model_dump"):  # as OpenAI's client gives a reply
        message = message.model_dump(exclude_none=True)
    if not isinstance(message, Mapping):
        raise InputError(f"must have a role and content, and is {message!r:.60}")
    fields = {str(name).lower(): value for name, value in message.items()}
    said = fields.get("role", fields.get("from"))
    role = ROLES.get(str(said).strip().lower())
    if role is None:
        raise InputError(f"has the role {said!r}; a role is system, user, assistant or tool")
    content = fields.get("content", fields.get("value"))
    if role == "tool":
        return _result(content, fields.get("tool_call_id"), unanswered)
    if listed := fields.get("tool_calls") or fields.get("function_call"):
        calls = _calls(listed if isinstance(listed, list) else [listed], role, number)
        unanswered |= {call["id"]: call["function"]["name"] for call in calls}
        said = {"role": role, "content": _text(content or "") or None, "tool_calls": calls}
        return Turn(CALLS, json.dumps(said))
    return Turn(role, _text(content))


def _calls(listed: list[Any], role: str, number: int) -> list[dict[str, Any]]:
    """In OpenAI's form. A made-up id has the nine letters and digits that Mistral wants."""
    if role != "assistant":
        raise InputError("has tool calls, and is not the assistant's")
    calls = []
    for place, given in enumerate(listed):
        try:
            name, arguments = call_of(given).values()
            text = arguments if isinstance(arguments, str) else written(arguments)
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"has a call with no name and JSON arguments: {given!r:.60}") from None
        own_id = str(given.get("id") or f"c{number:05d}{place:03d}")
        calls.append(
            {"id": own_id, "type": "function", "function": {"name": name, "arguments": text}}
        )
    return calls


def _result(content: object, call_id: object, unanswered: dict[str, str]) -> Turn:
    """With no id, it is that of the first call that has none yet."""
    call_id = str(call_id or next(iter(unanswered), ""))
    if call_id not in unanswered:
        raise InputError("is a tool's result, and no call before it waits for one")
    parts = content if isinstance(content, list) else []
    are_texts = parts and all(isinstance(p, Mapping) and p.get("type") == "text" for p in parts)
    is_data = not (are_texts or isinstance(content, str))
    text = json.dumps(content, ensure_ascii=False, default=str) if is_data else _text(content)
    message = {"role": "tool", "content": text, "tool_call_id": call_id}
    return Turn(RESULT, json.dumps(message | {"name": unanswered.pop(call_id)}))


def _text(content: object) -> str:
    if content is None:
        raise InputError("has no content")
    if isinstance(content, list):
        return "".join(map(_text, content))
    if not isinstance(content, Mapping):
        return str(content)
    if not isinstance(content.get("text"), str):
        raise InputError(f"has a part of type {content.get('type')!r}; a task can hold only text")
    return str(content["text"])


def as_messages(turns: Iterable[Turn]) -> list[Message]:
    return [turn.message for turn in turns]


def for_templates(turns: Iterable[Turn]) -> list[Message]:
    """Chat templates, and so training files, take a call's arguments as an object."""
    messages = as_messages(turns)
    for message in messages:
        message["content"] = message["content"] or ""
        for call in message.get("tool_calls", ()):
            call["function"] = json.loads(written(call_of(call)))
    return messages


def last_asked(turns: Sequence[Turn]) -> int | None:
    """The place of the user's message that is open: only calls and their results come after it."""
    if turns and turns[-1].role in ("user", RESULT):
        return max((at for at, turn in enumerate(turns) if turn.role == "user"), default=None)
    return None


def with_system(system: str | None, turns: Sequence[Turn]) -> list[Turn]:
    """Many templates take one system message only, so a conversation's own is joined to it."""
    if system is None:
        return list(turns)
    if turns[0].role != "system":
        return [Turn("system", system), *turns]
    return [Turn("system", f"{system}\n\n{turns[0].content}".strip()), *turns[1:]]


def transcript(turns: Sequence[Turn]) -> str:
    """The turns as one text, for a reader that takes no messages. One turn needs no label."""
    if len(turns) == 1:
        return turns[0].content
    shown = (turn.shown for turn in turns)
    return "\n\n".join(f"{role.capitalize()}: {content}" for role, content in shown)


def as_prompt(turns: Sequence[Turn]) -> str:
    """The transcript, left open for the reply."""
    return transcript(turns) + ("\n\nAssistant:" if len(turns) > 1 else "")
