"""The JSON and the tool calls in a reply, and the keys that read them."""

import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from json import JSONDecodeError, dumps, loads
from typing import Any, NoReturn

from ratchet.answers.reasoning import split_reasoning
from ratchet.errors import encodable

# The JSON in a reply, and the key that reads it.

MOST_DEPTH = 64
MOST_SPANS = 32
"""Of the pieces of JSON in one reply, only so many of the last are read."""

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_SCALAR = r"(?:-?\d[\d.eE+-]*+|true|false|null)\s*+"
_OPENING = re.compile(
    r"""\{(?=\s*+(?:["'}]|//|\w++\s*+:|\Z))"""
    rf"""|\[(?=\s*+(?:{_SCALAR},\s*+)*+(?:[\[{{"'\]]|{_SCALAR}\]|\Z))"""
)
"""Of JSON, or of an attempt at it, and not a bracket in prose."""
_BRACKET = re.compile(rf"{_STRING}|(?P<opens>[\[{{])|(?P<closes>[\]}}])", re.S)
_FENCED = re.compile(r"```\w*+\n(.*)```", re.S)


def json(reply: str) -> str | None:
    """The last JSON object in a reply, whatever its layout and the order of its keys.

    With no object, it is the last list. Nothing else is merged: not 1 and 1.0, nor "a" and "A".
    """
    try:
        value = parsed(next(iter(spans(reply)), ""))
    except ValueError:
        return None
    return canonical(value) if isinstance(value, dict | list) else None


def spans(reply: str) -> list[str]:
    """What could be its JSON, well formed or not: objects before bare lists, and the last first."""
    if (whole := _as_a_whole(reply)) is not None:
        return [whole]
    _, said = split_reasoning(reply)
    if (whole := _as_a_whole(said)) is not None:
        return [whole]
    latest = reversed(list(_bracketed(said)))
    return sorted(latest, key=lambda span: "{" not in span)[:MOST_SPANS]


def _as_a_whole(reply: str) -> str | None:
    text = reply.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    with suppress(ValueError, RecursionError):
        loads(text)
        return text
    return None


def all_spans(reply: str) -> list[str]:
    """In the order in which they come."""
    if (whole := _as_a_whole(reply)) is not None:
        return [whole]
    return list(_bracketed(split_reasoning(reply)[1]))


def _bracketed(text: str) -> Iterator[str]:
    """Outermost ones only, so that a part of a broken object is never taken for the answer."""
    end = 0
    while opening := _OPENING.search(text, end):
        end = next((at for at, depth in _depths(text, opening.start()) if not depth), len(text))
        yield text[opening.start() : end]


def _depths(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """The place after each bracket, and how many are open there."""
    depth = 0
    for found in _BRACKET.finditer(text, start):
        if found.lastgroup:
            depth += 1 if found.lastgroup == "opens" else -1
            yield found.end(), depth


def parsed(text: str) -> Any:
    """Its value, with a `Decimal` where a float would lose digits. A `ValueError` has the cause."""
    if any(depth > MOST_DEPTH for _, depth in _depths(text)):
        raise ValueError(f"it is nested more than {MOST_DEPTH} deep")
    try:
        return loads(text, parse_float=_number, parse_constant=_refuse, object_pairs_hook=_object)
    except JSONDecodeError as error:
        raise ValueError(f"{error.msg} at line {error.lineno}, column {error.colno}") from None


def _number(text: str) -> float | Decimal:
    nearest = float(text)
    if not math.isfinite(nearest) or len(text.lower().partition("e")[2]) > len("-9999"):
        _refuse(text)
    return nearest if Decimal(repr(nearest)) == Decimal(text) else Decimal(text)


def _refuse(number: str) -> NoReturn:
    raise ValueError(f"{number:.40} is no number that JSON can hold")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"the key {name!r:.60} is there twice")
        found[name] = value
    return found


def canonical(value: Any) -> str:
    return written(value, sort_keys=True)


def written(value: Any, sort_keys: bool = False) -> str:
    """As JSON on one line, with every digit that `parsed` kept."""
    if isinstance(value, dict):
        names = sorted(value) if sort_keys else value
        members = (f"{written(name)}: {written(value[name], sort_keys)}" for name in names)
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join(written(item, sort_keys) for item in value)}]"
    return str(value) if isinstance(value, Decimal) else encodable(dumps(value, ensure_ascii=False))


# The tool calls in a reply. Each is read as its `name` and its `arguments`, and nothing else.

Call = dict[str, Any]

ARGUMENTS = ("arguments", "parameters", "input", "args")
"""As OpenAI, Llama, Anthropic and Gemini name them."""
_ATTEMPT = re.compile(r"""["']?name["']?\s*+:""")
_MARK = re.compile(r"<\|?/?(?:tool_calls?|function)\b|\[TOOL_CALLS\]|<\|python_tag\|>")
_HARMONY = re.compile(
    r"(?:assistant|commentary|analysis|\A)\s*+to=functions\.([\w.-]++)[\w\s<|>]{0,80}?"
    r"<\|message\|>(.*?)(?:<\|(?:call|end)\|>|\Z)",
    re.S,
)
"""The format of gpt-oss, which names the tool in the header of a message."""


def calls_in(reply: str, tools: Container[str]) -> list[Call]:
    """In order. A `ValueError` says why an attempt at one cannot be read."""
    if harmony := _HARMONY.findall(reply):
        return [call_of({"name": name, "arguments": arguments}) for name, arguments in harmony]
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
