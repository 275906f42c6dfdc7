"""The tool calls in a reply. Each is read as its `name` and its `arguments`, and nothing else."""

import re
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import Any

from ratchet.answers.objects import all_spans, parsed, written
from ratchet.answers.reasoning import split_reasoning

Call = dict[str, Any]

ARGUMENTS = ("arguments", "parameters", "input", "args")
"""As OpenAI, Llama, Anthropic and Gemini name them."""
_ATTEMPT = re.compile(r"""["']?name["']?\s*+:""")
_MARK = re.compile(r"<\|?/?(?:tool_calls?|function)\b|\[TOOL_CALLS\]|<\|python_tag\|>")


def calls_in(reply: str, tools: Container[str]) -> list[Call]:
    """In order. A `ValueError` says why an attempt at one cannot be read."""
    calls: list[Call] = []
    for span in all_spans(reply):
        try:
            value = parsed(span)
        except ValueError as error:
            if _ATTEMPT.search(span):
                raise ValueError(f"the call is not valid JSON: {error}") from None
            continue
        calls += filter(None, (_call(each, tools) for each in _listed(value)))
    if not calls and _MARK.search(split_reasoning(reply)[1]):
        raise ValueError('a call is a JSON object with a "name" and "arguments"')
    return calls


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict) and isinstance(value.get("tool_calls"), list):
        return list(value["tool_calls"])
    return value if isinstance(value, list) else [value]


def _call(value: Any, tools: Container[str]) -> Call | None:
    """A record that merely has a name is none."""
    inner = _unwrapped(value) if isinstance(value, dict) else {}
    if not isinstance(inner.get("name"), str):
        return None
    has_arguments = any(name in inner for name in ARGUMENTS)
    return call_of(inner) if has_arguments or inner["name"] in tools else None


def _unwrapped(call: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = call.get("function") or call.get("custom")
    return inner if isinstance(inner, Mapping) else call


def call_of(call: Mapping[str, Any]) -> Call:
    """From a provider's form, without the id that would make every repeat look new."""
    function = _unwrapped(call)
    beside = {name: x for name, x in function.items() if name not in ("name", "id", "type")}
    arguments = next((function[name] for name in ARGUMENTS if name in function), beside)
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = parsed(arguments.strip() or "{}")
    return {"name": function["name"], "arguments": {} if arguments is None else arguments}


def with_calls(text: str, calls: Iterable[Mapping[str, Any]]) -> str:
    """Return a reply's text, and then a line of JSON for each call that it made.

    Words that show a call are left out, or that call would be read as one more.
    """
    if not (lines := [written(call_of(call)) for call in calls]):
        return text
    words = "" if "{" in text and _ATTEMPT.search(text) else text.rstrip()
    return "\n".join([words, *lines]).lstrip("\n")
