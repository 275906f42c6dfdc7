"""What a request goes without when its server refuses it.

A model learns from a fallback only once the request has been answered with it. So an error about
one prompt, whatever its words, changes no other request.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ratchet.draws.draw import Query, Sampling, digest
from ratchet.draws.model import Model
from ratchet.errors import warn_once
from ratchet.models.server.failures import INVALID, Failure, Kind
from ratchet.models.server.fields import (
    FORMAT,
    LIMITS,
    NEUTRAL,
    OPTIONAL,
    limit_in,
    merged,
    named_fields,
)
from ratchet.models.server.learning import Learned
from ratchet.tasks.messages import Message

Body = dict[str, Any]

SEVERAL = "several replies in a request"
SPACE = "a space after a prefill"
MESSAGE_FIELDS = "messages' own fields"
"""With the names of fields, these are what a server may refuse."""
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
FOR_TOOLS = ("tool_choice", "parallel_tool_calls")
"""OpenAI refuses these in a request with no tools."""
LONG_REPLY = 1024
"""A request that allows more tokens may run for minutes, so it is streamed."""
SPLIT_AFTER = 4
"""A request that a rate limit refuses so often may be larger than that limit."""


def _schema(body: Body) -> str:
    return f"the schema {digest(body.get(FORMAT))}"


def _chat(body: Body) -> str:
    return "chat completions" + " with tools" * ("tools" in body)


def _optional_parts(body: Body) -> list[str]:
    """Return those that a request has. They are in order of how little their loss changes it."""
    messages: list[Message] = body["messages"]
    has = {
        "stream": "stream" in body,
        SEVERAL: body.get("n", 1) > 1,
        SPACE: messages[-1].role == "assistant" and messages[-1].content[-1:].isspace(),
        MESSAGE_FIELDS: any(message != message.plain for message in messages),
        _schema(body): FORMAT in body,
    }
    return [part for part in has if has[part]]


@dataclass
class Fallbacks:
    """Those of one request."""

    model: Model
    learned: Learned
    extra_body: Mapping[str, Any]
    query: Query
    insist_on: str | None
    """A field without which the request would be pointless."""
    replies: int
    limit: int
    has_timed_out: bool = False
    named: set[str] = field(default_factory=set)
    """What the server's errors have pointed at."""
    guessed: list[str] = field(default_factory=list)
    """What was left out after errors that pointed at nothing. Only the last can be the cure."""

    @property
    def _refused(self) -> set[str]:
        return self.named.union(self.learned.refused, self.guessed) - {self.insist_on}

    def needs_responses_api(self, body: Body) -> bool:
        return _chat(body) in self._refused

    def applied(self, body: Body) -> Body:
        """Return a request in the form that the server takes, as far as that is known."""
        refused, messages = self._refused, body["messages"]
        is_single = self.needs_responses_api({**body, **self.extra_body})
        body["n"] = 1 if is_single else min(self.replies, self.learned.most_replies)
        limit = min(self.limit, body.pop("max_tokens"))
        body["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = limit
        is_long = limit > LONG_REPLY or self.has_timed_out
        if is_long and "stream" not in refused and "logprobs" not in body:
            body |= STREAMING
        if MESSAGE_FIELDS in refused:
            messages[:] = [message.plain for message in messages]
        if SPACE in refused and messages[-1].role == "assistant":
            messages[-1] = messages[-1].saying(messages[-1].content.rstrip())
        dropped = {name for name in refused & body.keys() if self._can_drop(name, body[name])}
        dropped |= {FORMAT} if FORMAT in body and _schema(body) in refused else set()
        body = merged({name: x for name, x in body.items() if name not in dropped}, self.extra_body)
        return {name: x for name, x in body.items() if "tools" in body or name not in FOR_TOOLS}

    def _can_drop(self, name: str, value: Any) -> bool:
        """A value that was chosen is sent even where another was refused."""
        if name in self.extra_body:
            return False
        if name == "temperature" and name not in self.model.chosen:
            return value in (NEUTRAL[name], self.model.sampling.temperature, Sampling.temperature)
        return name in OPTIONAL or (name in NEUTRAL and value == NEUTRAL[name])

    def add(self, failure: Failure, body: Body, times: int, prompt_bytes: int) -> bool:
        """Find another fallback after a failure of a kind that has come so many `times`.

        Return whether there is one.
        """
        self.has_timed_out |= failure.kind is Kind.TIMEOUT
        replies, limit, before = body.get("n", 1), limit_in(body), self._refused
        if failure.kind is Kind.TOO_LARGE and replies > 1 and failure.status not in INVALID:
            self.replies = replies // 2
            self.named.add(SEVERAL)
            return True
        if failure.kind is Kind.TOO_LARGE and "max_tokens" not in self.model.chosen:
            self.limit = self.learned.smaller(limit, prompt_bytes, failure.said)
            if self.limit < limit:
                return True
        if named := self._named_in(failure, body) - before:
            self.named |= named
            self.replies = 1 if SEVERAL in named else replies
            return bool(self._refused - before)
        suspects = [part for part in _suspects(failure, body, times) if part not in before]
        if failure.kind is Kind.RATE_LIMIT and times >= SPLIT_AFTER and replies > 1:
            self.replies = replies // 2
            self.guessed.append(SEVERAL)
        elif suspects:
            self.replies = 1 if suspects[0] == SEVERAL else replies
            self.guessed.append(suspects[0])
        return bool(suspects)

    def _named_in(self, failure: Failure, body: Body) -> set[str]:
        """An error's words do not count against what the server has accepted before."""
        if "v1/responses" in failure.said:
            return {_chat(body)}
        if failure.status not in INVALID or failure.kind is Kind.FLAGGED:
            return set()
        fields = named_fields(body.keys() - self.extra_body.keys(), failure.param, failure.said)
        parts = {FORMAT: _schema(body), "stream": "stream"}
        parts |= {"n": SEVERAL} if body.get("n", 1) > 1 else {}
        named = {parts.get(f, f) for f in fields if f in parts or self._can_drop(f, body[f])}
        neutral = {name for name in named & NEUTRAL.keys() if body[name] == NEUTRAL[name]}
        if neutral:  # of settings that clash, a neutral one goes first
            named = named - NEUTRAL.keys() | neutral
        if "max_completion_tokens" in failure.said and failure.kind is Kind.REFUSED:
            named |= LIMITS & body.keys() - {"max_completion_tokens"}
        return named if failure.param else named - self.learned.accepted

    def remember(self, body: Body) -> None:
        """Teach the model what this request went without, now that it has been answered."""
        learned, name = self.learned, self.model.name
        lessons = self.named | (set(self.guessed[-1:]) - learned.accepted)
        if lessons & {SEVERAL, _chat(body)}:
            learned.most_replies = min(learned.most_replies, body.get("n", 1))
        if "temperature" in lessons and self.query.sampling.temperature != NEUTRAL["temperature"]:
            self.model.store.note("own temperature", True)
            warn_once(f"{name} refuses a temperature, so it samples at its own")
        if MESSAGE_FIELDS in lessons:
            warn_once(f"{name} refuses some fields of the messages, so it gets only the usual ones")
        if any(lesson.startswith("the schema") for lesson in lessons):
            warn_once(f"{name} cannot enforce a schema, so the prompt alone asks for it")
        learned.refused |= lessons - {SEVERAL}
        learned.accepted.update(body, _optional_parts(body))


def _suspects(failure: Failure, body: Body, times: int) -> list[str]:
    """Return the parts that may be behind an error which repeats, and which names none.

    llama.cpp gives status 500 for a schema that it could not turn into a grammar.
    """
    parts = _optional_parts(body) if times > 1 else []
    if failure.status in INVALID and failure.kind is Kind.REFUSED:
        return parts
    return [part for part in parts if part == _schema(body) and failure.status == 500]
