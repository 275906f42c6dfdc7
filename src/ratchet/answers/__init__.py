"""Answer keys. Each maps a reply to a canonical string, or to None where there is no answer.

Keys are conservative: a wrong merge bans the right answer for good, a missed merge costs one call.
"""

from ratchet.answers.key import Key, Suited
from ratchet.answers.latex import math
from ratchet.answers.numbers import digits, leading_number, number
from ratchet.answers.objects import json
from ratchet.answers.options import choice, choices
from ratchet.answers.plain import cased_phrase, exact, pattern, phrase, sentence, text
from ratchet.answers.programs import code, program
from ratchet.answers.truths import boolean
from ratchet.errors import InputError
from ratchet.runtime.user_code import load_object

__all__ = [
    "boolean",
    "cased_phrase",
    "choice",
    "choices",
    "code",
    "digits",
    "exact",
    "json",
    "leading_number",
    "math",
    "number",
    "pattern",
    "phrase",
    "program",
    "sentence",
    "text",
]

_BUILT_IN = (
    *(exact, text, phrase, cased_phrase, sentence, boolean, choice, choices),
    *(number, digits, leading_number, math, code, json),
)
BY_NAME = {key.__name__: key for key in _BUILT_IN}


def resolve(key: Key | str) -> Key:
    """A key from its name, `regex:PATTERN`, `module:function` or `file.py:function`."""
    if isinstance(key, Suited):
        return key.key
    if callable(key):
        return key
    if (name := key.lower().replace("-", "_")) in BY_NAME:
        return BY_NAME[name]
    if key.startswith("regex:"):
        return pattern(key.removeprefix("regex:"))
    if ":" in key:
        loaded: Key = load_object(key)
        return loaded
    names = ", ".join(BY_NAME).replace("_", "-")
    raise InputError(f"unknown key {key!r}; use {names}, regex:PATTERN or file.py:function")
