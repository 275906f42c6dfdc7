"""Keys that take from a gold answer the form that it has, and never its value."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from ratchet.answers.cleaning import cleaned
from ratchet.answers.figures import ANYWHERE, UNIT, UNITS, canonical, spell, value_of
from ratchet.answers.key import Key, name_of
from ratchet.answers.latex import math
from ratchet.answers.numbers import number, with_signs
from ratchet.answers.plain import EXPLANATION, cased_phrase, phrase, text

_FITTING = number, math, text, phrase, cased_phrase
_ASSIGNED = re.compile(r"[a-zA-Z]=([^=]+)")


@dataclass(frozen=True)
class _Fitted:
    read: Callable[[str], str | None]
    __name__: str

    def __call__(self, reply: str) -> str | None:
        return self.read(reply)


def fitted(key: Key, gold: str | None) -> Key:
    """The key, as it reads replies to a task with this gold answer.

    A key alone must either merge 5 m with 5 km or part both from 5. Knowing the unit that is
    wanted, it need do neither.
    """
    if gold is None or not any(key is known for known in _FITTING):
        return key
    return _fitted(key, gold)


@lru_cache(1024)
def _fitted(key: Key, gold: str) -> Key:
    if key is text:
        return _Fitted(partial(text, unlabelled=True), name_of(key))
    if key in (phrase, cased_phrase):
        is_long = EXPLANATION.search(cleaned(gold))
        return _Fitted(partial(key, whole=True), name_of(key)) if is_long else key
    answer = key(gold) or ""
    if unit := _unit_of(gold, answer):
        return _Fitted(partial(_in_unit, key, unit), name_of(key))
    if key is math and "=" not in answer:
        return _Fitted(_without_variable, name_of(key))
    return key


def _unit_of(reply: str, answer: str) -> str | None:
    """The last unit that the reply gives to that number."""
    if value_of(answer) is None:
        return None
    said, unit = with_signs(cleaned(reply)).replace("^\\circ", "°"), None
    for found in ANYWHERE.finditer(said):
        if canonical(found) != answer:
            continue
        is_formula = found["currency"] == "$" and said.count("$") > 1
        sign = "" if is_formula else (found["currency"] or "")[-1:]
        after = UNIT.match(said, found.end() + said.startswith("$ ", found.end()))
        unit = (after and after[1]) or (sign if sign in UNITS else None) or unit
    return unit


def _in_unit(key: Key, wanted: str, reply: str) -> str | None:
    """A bare number is taken to be in the wanted unit, and a like unit is converted to it."""
    answer = key(reply)
    value, given = value_of(answer or ""), _unit_of(reply, answer or "")
    if value is None or given is None:
        return answer
    if UNITS[given].measures != UNITS[wanted].measures:
        return f"{answer} {given}"
    return spell(value * UNITS[given].size / UNITS[wanted].size)


def _without_variable(reply: str) -> str | None:
    """Where a value is wanted, "x = 5" gives 5."""
    answer = math(reply)
    assigned = _ASSIGNED.fullmatch(answer or "")
    return assigned[1] if assigned else answer
