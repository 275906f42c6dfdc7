"""Structured replies: their JSON, their tool calls, and the fields of their records."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from json import JSONDecodeError, dumps, loads
from typing import Any, NoReturn

from ratchet.answers.reply import split_reasoning
from ratchet.errors import encodable
from ratchet.records.row import as_list

# The JSON in a reply, and the key that reads it.

MOST_DEPTH = 64
MOST_SPANS = 32
"""Only this many of the last pieces of JSON in a reply are read."""

_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_SCALAR = r"(?:-?\d[\d.eE+-]*+|true|false|null)\s*+"
_OPENING = re.compile(
    r"""\{(?=\s*+(?:["'}]|//|\w++\s*+:|\Z))"""
    rf"""|\[(?=\s*+(?:{_SCALAR},\s*+)*+(?:[\[{{"'\]]|{_SCALAR}\]|\Z))"""
)
"""A bracket that opens JSON, or an attempt at it, unlike a bracket in prose."""
_BRACKET = re.compile(rf"{_STRING}|(?P<opens>[\[{{])|(?P<closes>[\]}}])", re.S)
_FENCED = re.compile(r"```\w*+\n(.*)```", re.S)


def json(reply: str) -> str | None:
    """Return the last JSON object in a reply, whatever its layout and the order of its keys.

    With no object, it is the last list. Nothing else is merged: not 1 and 1.0, nor "a" and "A".
    """
    with suppress(ValueError):
        if isinstance(value := parsed(next(iter(candidates(reply)), "")), dict | list):
            return canonical(value)
    return None


def candidates(reply: str) -> list[str]:
    """Return what could be the reply's JSON answer: objects before lists, and the last first."""
    last_first = reversed(_spans(reply))
    return sorted(last_first, key=lambda span: "{" not in span)[:MOST_SPANS]


def _spans(reply: str) -> list[str]:
    """Return the pieces of JSON in a reply, in order, whether they are well formed or not."""
    whole = _as_a_whole(reply) or _as_a_whole(text := split_reasoning(reply)[1])
    return [whole] if whole else list(_bracketed(text))


def _as_a_whole(reply: str) -> str | None:
    """Return the reply, without any fence, if all of it is valid JSON."""
    text = reply.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    with suppress(ValueError, RecursionError):
        loads(text)
        return text
    return None


def _bracketed(text: str) -> Iterator[str]:
    """Yield the outermost spans, so that no part of a broken object is taken for the answer."""
    end = 0
    while opening := _OPENING.search(text, end):
        end = next((at for at, depth in _depths(text, opening.start()) if not depth), len(text))
        yield text[opening.start() : end]


def _depths(text: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """Yield the position after each bracket, and how many brackets are open there."""
    depth = 0
    for found in _BRACKET.finditer(text, start):
        if found.lastgroup:
            depth += 1 if found.lastgroup == "opens" else -1
            yield found.end(), depth


def parsed(text: str) -> Any:
    """Parse JSON strictly, with a `Decimal` where a float would lose digits.

    A `ValueError` says why the text is not valid.
    """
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
    found = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"the key {name!r:.60} is there twice")
        found[name] = value
    return found


def canonical(value: Any) -> str:
    """Write a value as JSON with sorted keys."""
    return written(value, sort_keys=True)


def written(value: Any, sort_keys: bool = False) -> str:
    """Write a value as JSON on one line, with every digit that `parsed` kept."""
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
"""What OpenAI, Llama, Anthropic and Gemini call a tool's arguments."""
_ATTEMPT = re.compile(r"""["']?name["']?\s*+:""")
_MARK = re.compile(r"<\|?/?(?:tool_calls?|function)\b|\[TOOL_CALLS\]|<\|python_tag\|>")
_HARMONY = re.compile(
    r"(?:assistant|commentary|analysis|\A)\s*+to=functions\.([\w.-]++)[\w\s<|>]{0,80}?"
    r"<\|message\|>(.*?)(?:<\|(?:call|end)\|>|\Z)",
    re.S,
)
"""The format of gpt-oss, which names the tool in the header of a message."""


def calls_in(reply: str, tools: Container[str]) -> list[Call]:
    """Return a reply's tool calls in order. A `ValueError` says why one cannot be read."""
    if harmony := _HARMONY.findall(reply):
        return [call_of({"name": name, "arguments": arguments}) for name, arguments in harmony]
    calls: list[Call] = []
    for span in _spans(reply):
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
        value = value["tool_calls"]
    return as_list(value)


def _call(value: Any, tools: Container[str]) -> Call | None:
    """Return the call that a value is, if any. A record that merely has a name is not a call."""
    inner = _unwrapped(value) if isinstance(value, dict) else {}
    if not isinstance(inner.get("name"), str):
        return None
    has_arguments = any(name in inner for name in ARGUMENTS)
    return call_of(inner) if has_arguments or inner["name"] in tools else None


def _unwrapped(call: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = call.get("function") or call.get("custom")
    return inner if isinstance(inner, Mapping) else call


def call_of(call: Mapping[str, Any]) -> Call:
    """Return a provider's call as its name and arguments, without the id that differs each time."""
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


# The fields of a record: their names, which list items belong together, and which agree.

Steps = tuple[str | int, ...]
"""The keys and list indexes that lead to a field."""
Slot = dict[int, int]
"""Items that are versions of one another: for each list that has one, its index there."""

WHOLE = "[]"
"""The name of a record as a whole, such as one that is a list."""
COMMON = 8
"""A value that more items than this share does not tell which item is meant."""
_FIELD_STEP = re.compile(r'(\w+)|\[(\d+)\]|\[("(?:[^"\\]|\\.)*")\]')


def name_of(steps: Steps, with_indexes: bool = True) -> str:
    """Return a field's name, such as `items[0].price`, or without indexes `items[].price`."""

    def spelt(step: str | int) -> str:
        if isinstance(step, int):
            return f"[{step}]" if with_indexes else "[]"
        return f".{step}" if re.fullmatch(r"\w+", step) else f"[{written(step)}]"

    return "".join(map(spelt, steps)).removeprefix(".") or WHOLE


def steps_of(name: str) -> Steps:
    """Return the steps that a field's name spells."""
    found = _FIELD_STEP.findall(name)
    return tuple(key or (int(index) if index else loads(quoted)) for key, index, quoted in found)


def identity(value: Any) -> Hashable:
    """Return a hashable that is equal for equal JSON values. So 12 is 12.0, and true is not 1."""
    if isinstance(value, dict):
        return frozenset((name, identity(inner)) for name, inner in value.items())
    if isinstance(value, list | tuple):
        return "list", *map(identity, value)
    return isinstance(value, bool), value if isinstance(value, Hashable) else repr(value)


def leaves(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Hashable]]:
    """Yield the steps to each innermost field, with its value's `identity`."""
    if not (value and isinstance(value, dict | list)):
        yield steps, identity(value)
        return
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(inner, (*steps, step))


def aligned(lists: Sequence[list[Any]]) -> list[Slot]:
    """Group the items of several lists into slots, each with the versions of one item.

    Items go with equal ones, or else with those that share half of their fields. An item that is
    still not in most lists goes by its distance from the last item that is.
    """
    usual = [slot for slot in _matched(lists) if 2 * len(slot) > len(lists)]
    anchors = {item: number for number, slot in enumerate(usual) for item in slot.items()}
    between: dict[tuple[int, int], Slot] = defaultdict(dict)
    for which, items in enumerate(lists):
        anchor, since = -1, 0
        for index in range(len(items)):
            if (which, index) in anchors:
                anchor, since = anchors[which, index], 0
            else:
                between[anchor, since][which] = index
                since += 1
    return [*usual, *between.values()]


def _matched(lists: Sequence[list[Any]]) -> list[Slot]:
    """Put equal items in one slot, and then similar ones. Indexes of values keep it linear."""
    slots: list[Slot] = []
    slots_with_item = defaultdict[Hashable, list[int]](list)
    slots_with_field = defaultdict[Hashable, set[int]](set)

    def similar(index: int, fields: frozenset[Hashable]) -> Iterator[tuple[int, ...]]:
        """Yield matches that sort by the most shared fields, and then by the rarest values."""
        holders = [slots_with_field[field] for field in fields]
        for slot in set().union(*(held for held in holders if len(held) <= COMMON)):
            shared = [len(held) for held in holders if slot in held]
            if 2 * len(shared) >= len(fields):
                yield -len(shared), sum(shared), index, slot

    for which in sorted(range(len(lists)), key=lambda which: -len(lists[which])):
        items = [frozenset(leaves(item)) for item in lists[which]]
        untried = {fields: iter(slots_with_item[fields]) for fields in items}
        slot_of, matches = {}, list[tuple[int, ...]]()
        for index, fields in enumerate(items):
            for slot in untried[fields]:
                if which not in slots[slot]:
                    slot_of[index], slots[slot][which] = slot, index
                    break
            else:
                matches += similar(index, fields)
        for *_, index, slot in sorted(matches):
            if index not in slot_of and which not in slots[slot]:
                slot_of[index], slots[slot][which] = slot, index
        for index, fields in enumerate(items):
            if (slot := slot_of.get(index, len(slots))) == len(slots):
                slots.append({which: index})
            slots_with_item[fields].append(slot)
            for field in fields:
                slots_with_field[field].add(slot)
    return slots


def shares_right(found: Any, gold: Any) -> dict[str, float]:
    """Return the share of each field that is right, over all list items.

    A field that is added or left out is wrong.
    """
    marks: dict[str, list[bool]] = defaultdict(list)
    for steps, is_right in _compared(found, gold):
        marks[name_of(steps, with_indexes=False)].append(is_right)
    return {name: sum(each) / len(each) for name, each in marks.items()}


def _compared(found: Any, gold: Any, steps: Steps = ()) -> Iterator[tuple[Steps, bool]]:
    """Yield each innermost field, and whether it is right. A missing field counts as null."""
    pair = found, gold
    lead = gold if gold or found is None else found
    if not (lead and isinstance(lead, dict | list)):
        yield steps, identity(found) == identity(gold)
    elif not all(isinstance(each, type(lead)) for each in pair):
        yield from ((own, False) for own, _ in leaves(lead, steps))
    elif isinstance(lead, dict):
        for name in gold | found:
            yield from _compared(found.get(name), gold.get(name), (*steps, name))
    else:
        for slot in aligned(pair):
            left, right = (pair[which][slot[which]] if which in slot else None for which in (0, 1))
            yield from _compared(left, right, (*steps, 0))
