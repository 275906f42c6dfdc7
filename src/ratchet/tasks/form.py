"""The form that a task wants of a reply: JSON, which may have to fit a schema, or a tool call."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ratchet import answers
from ratchet.answers.calls import Call, calls_in
from ratchet.answers.fields import shares_right
from ratchet.answers.key import Key, name_of
from ratchet.answers.objects import parsed, spans, written
from ratchet.tasks.outline import outline
from ratchet.tasks.schemas import fault_in, without_ignored
from ratchet.tasks.tools import arguments_of, parameters_in
from ratchet.tasks.values import by_value, validated, value_of

FORM_TOKENS = 1024
"""For a reply, unless the task or the model has a limit."""


class Reading(NamedTuple):
    json: str | None = None
    """The canonical object, or the call, or a list of several. None for plain words."""
    fault: str = ""
    """The validator's message, if the reply is not valid."""
    tools: tuple[str, ...] = ()
    """Those that it calls."""
    answer: str | None = None
    """The same for two valid replies exactly when their values are equal."""
    spelling: str | None = None
    """The JSON as the model wrote it."""


class Form(NamedTuple):
    """Beside `tools`, a reply that calls none is plain words, unless there is a `schema` too."""

    schema: str = ""
    tools: str = ""
    """Both are JSON, or empty."""
    prefill: str = ""
    kind: Any = None
    """The Python type that the schema came from."""
    tool_kinds: tuple[Any, ...] = ()
    """The functions and classes that the tools came from."""

    @property
    def instruction(self) -> str:
        """Ends the prompt. Servers that enforce a schema need not show it to the model."""
        if not self.schema:
            return ""
        opening = "If you call no tool, reply" if self.tools else "Reply"
        if shape := outline(self.schema):
            return f"\n\n{opening} with JSON alone, in this form:\n{shape}"
        return f"\n\n{opening} with JSON alone, which fits this JSON Schema:\n{self.schema}"

    def read(self, reply: str) -> Reading:
        """A prefill may open the JSON. A gold answer, or a record that was built, has it all."""
        found = _read(self, self.prefill + reply)
        if self.prefill and found.fault and not (alone := _read(self, reply)).fault:
            return alone if alone.json else found
        return found

    def bare(self, reply: str) -> str:
        """Return a reply's JSON as written, without words, fences or keys that the model ignores.

        A judge, a person and a training file get this, and stored verdicts are found by it.
        """
        found = self.read(reply)
        if found.spelling and self.kind and not (found.tools or found.fault):
            return without_ignored(found.spelling, self.kind)
        return found.spelling or reply

    def value(self, reply: str) -> Any:
        found = self.read(reply)
        if found.spelling and self.kind and not found.tools:
            return validated(found.spelling, self.kind)
        return found.json and json.loads(found.json)

    def is_same(self, reply: str, gold: str) -> bool:
        """Whether a reply is valid, and has the gold answer's value."""
        answer = self.read(reply).answer
        return answer is not None and answer == self.read(gold).answer

    def fields_right(self, reply: str | None, gold: str) -> dict[str, float]:
        """Return the share of each field that is right. With no reply, every field is wrong."""
        truth = parsed(self.read(gold).json or "")
        if reply is None or (found := self.read(reply).json) is None:
            return dict.fromkeys(shares_right(truth, truth), 0.0)
        shares = shares_right(parsed(found), truth)
        return dict.fromkeys(shares, 1.0) if self.is_same(reply, gold) else shares


@lru_cache(1024)
def _read(form: Form, reply: str) -> Reading:
    if form.tools:
        try:
            if calls := calls_in(reply, parameters_in(form.tools)):
                return _of_calls(calls, form)
        except ValueError as error:
            return Reading(fault=str(error))
        if not form.schema:
            return Reading()
    readings = []
    for span in spans(reply):
        readings.append(_of_span(span, form))
        if not (readings[-1].fault and form.schema):
            return readings[-1]
    in_vain = Reading(fault="the reply has no JSON object")
    return next((reading for reading in readings if reading.json), next(iter(readings), in_vain))


def _of_span(span: str, form: Form) -> Reading:
    try:
        value = parsed(span)
    except ValueError as error:
        return Reading(fault=f"the reply is not valid JSON: {error}")
    if form.schema:
        return _of_value(span, form.schema, form.kind)
    if isinstance(value, dict | list):
        return Reading(span, answer=by_value(span), spelling=span)
    return Reading(span, "the reply has no JSON object")


def _of_value(text: str, schema: str, kind: Any) -> Reading:
    if fault := fault_in(text, schema, kind):
        return Reading(text, fault, spelling=text)
    record, answer = value_of(text, schema, kind)
    return Reading(record, answer=answer, spelling=text)


def _of_calls(calls: list[Call], form: Form) -> Reading:
    """Parallel calls have no order, so they are sorted."""
    schemas = parameters_in(form.tools)
    kinds = {tool.__name__: arguments_of(tool) for tool in form.tool_kinds}
    spelling = _joined(map(written, calls))
    names = tuple(sorted(call["name"] for call in calls))
    read = []
    for call in calls:
        name, arguments = call.values()
        if name not in schemas:
            fault = f"there is no tool {name!r:.60}; the tools are {', '.join(schemas)}"
        elif not isinstance(arguments, dict):
            fault = f"the arguments of {name} must be a JSON object"
        else:
            found = _of_value(written(arguments), schemas[name], kinds.get(name))
            fault = found.fault and f"in the arguments of {name}, {found.fault}"
        if fault:
            return Reading(spelling, fault, names, spelling=spelling)
        read.append((written(name), found.answer, found.json))
    read.sort()
    record = _joined(f'{{"name": {name}, "arguments": {text}}}' for name, _, text in read)
    answer = _joined(f'{{"arguments": {text}, "name": {name}}}' for name, text, _ in read)
    return Reading(record, "", names, answer, spelling)


def _joined(calls: Iterable[str]) -> str:
    first, *others = calls
    return f"[{', '.join([first, *others])}]" if others else first


@dataclass(frozen=True)
class Formed:
    """A key, to which a reply that is not valid has no answer. A user's own gets the JSON alone."""

    form: Form
    key: Key
    is_users: bool

    @property
    def __name__(self) -> str:
        return name_of(self.key)

    def __call__(self, reply: str) -> str | None:
        found = self.form.read(reply)
        if found.fault:
            return None
        if found.json is None:
            return self.key(reply)
        if self.key is answers.json or (found.tools and not self.is_users):
            return found.answer if self.form.schema or found.tools else self.key(found.json)
        return self.key(found.json)
