"""A conversation: a list of messages in OpenAI's form, with every field that the user gave."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ratchet.answers.objects import call_of, with_calls, written
from ratchet.errors import InputError
from ratchet.records.row import explained

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "model", "ai"), "assistant"),
    "human": "user",
    "function": "tool",
}
"""Each role, under OpenAI's name and those of ShareGPT, Gemini and LangChain."""
FIELDS = {
    **{name: name for name in ("role", "content", "tool_calls", "tool_call_id")},
    "from": "role",
    "value": "content",
    "function_call": "tool_calls",
}
"""The fields that ratchet reads, under each of their names."""
CALLS, RESULT = "tool calls", "tool result"
"""The roles of such messages in the key of a draw."""


class Message(dict[str, Any]):
    """One message, as it is sent. Treat it as read-only."""

    tool = ""
    """In a tool's result, the name of the tool."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.content)

    @property
    def role(self) -> str:
        """One of system, user, assistant and tool."""
        return str(self["role"]).replace("developer", "system")

    @property
    def content(self) -> str:
        """The message's text, with any parts joined."""
        return _text(self.get("content") or "")

    @property
    def shown(self) -> tuple[str, str]:
        """The role and the text for a reader, with a line for each tool call."""
        return self.role, with_calls(self.content, self.get("tool_calls", ()))

    @property
    def plain(self) -> "Message":
        """The same message with only the fields that every server knows."""
        plain = Message(role=self.role, content=self.content)
        if calls := self.get("tool_calls"):
            plain.update(content=self.content or None, tool_calls=[*map(_plain_call, calls)])
        if self.role == "tool":
            plain.update(tool_call_id=self["tool_call_id"], name=self.tool or self["name"])
        return plain

    @property
    def key(self) -> object:
        """What stands for the message in the key of a draw. A plain one is a role and a text."""
        if len(self) == 2 and isinstance(self.get("content"), str) and self["role"] == self.role:
            return self["role"], self["content"]
        if self != (plain := self.plain):
            return self
        return RESULT if self.role == "tool" else CALLS, json.dumps(plain)

    def saying(self, text: str) -> "Message":
        """Return the message with this text. If that only adds to its own, its parts are kept."""
        content: object = text
        if isinstance(parts := self.get("content"), list) and self.content in text:
            before, after = text.split(self.content, 1) if self.content else ("", text)
            content = [*_as_parts(before), *parts, *_as_parts(after)]
        return Message(self, content=content)


def _as_parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}] if text else []


def _plain_call(call: Mapping[str, Any]) -> dict[str, Any]:
    name, arguments = call_of(call).values()
    text = arguments if isinstance(arguments, str) else written(arguments)
    return {"id": call["id"], "type": "function", "function": {"name": name, "arguments": text}}


def are_messages(value: object) -> bool:
    """Whether a value looks like a list of messages."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, Mapping) and any(str(k).lower() in ("role", "from") for k in first)


def messages_of(given: object) -> list[Message]:
    """Check a conversation, and put any other layout of it into OpenAI's."""
    if isinstance(given, str) or not isinstance(given, Sequence):
        raise InputError(f"messages must be a list of {{role, content}}, not {given!r:.60}")
    messages, unanswered = [], dict[str, str]()
    for number, message in enumerate(given, 1):
        with explained(f"message {number} "):
            messages.append(_message(message, number, unanswered))
    return messages


def stored_messages(stored: Iterable[Any]) -> tuple[Message, ...]:
    """Read messages back from a store or from saved runs, where each may be its `key`."""
    named = (m if isinstance(m, Mapping) else {"role": m[0], "content": m[1]} for m in stored)
    whole = [json.loads(m["content"]) if m.get("role") in (CALLS, RESULT) else m for m in named]
    return tuple(messages_of(whole))


def _message(given: Any, number: int, unanswered: dict[str, str]) -> Message:
    """Check one message, and put it into OpenAI's form.

    `unanswered` has the tool of each call that has no result yet, by the call's id.
    """
    if hasattr(given, "model_dump"):  # as OpenAI's client gives a reply
        given = given.model_dump(exclude_none=True)
    if not isinstance(given, Mapping):
        raise InputError(f"must have a role and content, and is {given!r:.60}")
    named = ((FIELDS.get(str(name).lower(), str(name)), x) for name, x in given.items())
    # A table gives every message the fields of any, and leaves them empty.
    fields = {name: x for name, x in named if x is not None or name == "content"}
    role = ROLES.get(str(fields.get("role")).strip().lower())
    if role is None:
        known = "a role is system, user, assistant or tool"
        raise InputError(f"has the role {fields.get('role')!r}; {known}")
    content, tool = fields.get("content"), ""
    if calls := fields.pop("tool_calls", None):
        fields["tool_calls"] = _calls(calls if isinstance(calls, list) else [calls], role, number)
        unanswered |= {call["id"]: call["function"]["name"] for call in fields["tool_calls"]}
    if role == "tool":  # with no id, it answers the first call that has no result yet
        call = fields["tool_call_id"] = str(fields.get("tool_call_id") or next(iter(unanswered), 0))
        if not (tool := unanswered.pop(call, "")):
            raise InputError("is a tool's result, and no call before it waits for one")
    if not (isinstance(content, str) or _are_text_parts(content) or (calls and content is None)):
        as_data = json.dumps(content, ensure_ascii=False, default=str)
        fields["content"] = as_data if tool else _text(content)
    message = Message(json.loads(json.dumps(fields | {"role": role}, default=str)))
    message.tool = tool
    return message


def _calls(listed: list[Any], role: str, number: int) -> list[dict[str, Any]]:
    """Put tool calls into OpenAI's form. A made-up id has nine characters, as Mistral wants."""
    if role != "assistant":
        raise InputError("has tool calls, and is not the assistant's")
    calls = []
    for index, given in enumerate(listed):
        try:
            call = _plain_call({**given, "id": str(given.get("id") or f"c{number:05d}{index:03d}")})
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"has a call with no name and JSON arguments: {given!r:.60}") from None
        if isinstance(function := given.get("function"), Mapping):
            is_text = isinstance(function.get("arguments"), str) and function["arguments"]
            call = {**given, **call, "function": function if is_text else call["function"]}
        calls.append(call)
    return calls


def _are_text_parts(content: object) -> bool:
    parts = content if isinstance(content, list) and content else [None]
    return all(isinstance(p, Mapping) and p.get("type") == "text" and "text" in p for p in parts)


def _text(content: object) -> str:
    """Return the text of a message's content, and refuse any part that is not text."""
    if content is None:
        raise InputError("has no content")
    if isinstance(content, list):
        return "".join(map(_text, content))
    if not isinstance(content, Mapping):
        return str(content)
    if not isinstance(content.get("text"), str):
        raise InputError(f"has a part of type {content.get('type')!r}; a task can hold only text")
    return str(content["text"])


def copies(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Return ordinary dicts, which other code is free to change."""
    return list(json.loads(json.dumps([*messages])))


def for_templates(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Return messages for a chat template or a training file: text, and arguments as objects."""
    templated = copies(Message(m | m.plain, content=m.content) for m in messages)
    for message in templated:
        for call in message.get("tool_calls", ()):
            call["function"] = json.loads(written(call_of(call)))
    return templated


def last_asked(messages: Sequence[Message]) -> int | None:
    """Return the index of the user's last message, if only tool calls and results follow it."""
    if messages and messages[-1].role in ("user", "tool"):
        return max((at for at, m in enumerate(messages) if m.role == "user"), default=None)
    return None


def with_system(system: str | None, messages: Sequence[Message]) -> list[Message]:
    """Put a system message first, joined to the conversation's own, as many templates take one."""
    if system is None:
        return list(messages)
    if not messages or messages[0].role != "system":
        return [Message(role="system", content=system), *messages]
    return [messages[0].saying(f"{system}\n\n{messages[0].content}".strip()), *messages[1:]]


def transcript(messages: Sequence[Message]) -> str:
    """Return a conversation as one text, with each message's role unless there is only one."""
    if len(messages) == 1:
        return messages[0].content
    shown = (message.shown for message in messages)
    return "\n\n".join(f"{role.capitalize()}: {content}" for role, content in shown)


def as_prompt(messages: Sequence[Message]) -> str:
    """Return the transcript, left open for the reply."""
    return transcript(messages) + ("\n\nAssistant:" if len(messages) > 1 else "")
