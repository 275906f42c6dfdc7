"""Keys for whole replies, short phrases, yes or no, multiple choice and regular expressions."""

import re
import unicodedata
from functools import partial

from ratchet.answers.key import Key
from ratchet.answers.reply import (
    MARKER,
    Unclear,
    after_opening_reasoning,
    final_boxes,
    find_answer,
    line_after,
    tagged,
    without_reasoning,
)
from ratchet.errors import InputError

TRUTHS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_MARKER = re.compile(rf"{MARKER}|^A:", re.I | re.M)
_PRONOUN = r"(?:it|this|that|the|there|they|he|she|we|you|i|so|because|since)\b"
_NEXT_SENTENCE = re.compile(rf"(?<=[a-z]{{2}})\. (?=[A-Z])(?i:{_PRONOUN})")
_FIRST_WORD = re.compile(rf"\W*+(\w++)[*_\"']*+[ \t]*+(?:[,.!;:(}}\n–—-]|\Z|{_PRONOUN})", re.I)
_TRUTH = re.compile(r"\b(?:yes|no|true|false)\b", re.I)

_LETTER = (
    r"[\s*_($\[\"':]*+(?i:(?:option|choice) [*(]*+)?"
    r"(?:([A-HJ-Z])\b(?!'\w)|(I|[a-z])(?=[*_)$\]}.\"]|[ \t]*+$))"
    r"(?P<more>[*)]*+\s*+(?:,|/|or\b|and\b)\s*+[*(]*+[A-HJ]\b)?"
)
_ANSWER = re.compile(
    rf"(?i:\banswer[*\"\s]*+(?:is\b|:|=)|\\boxed\{{(?:\\text\w*+\{{)?){_LETTER}", re.M
)
_OPTION = re.compile(
    r"(?i:(?:^|\b(?:correct|right|best|final|my) )(?:choice|option)[*\s]*+(?:is\b|:|=))" + _LETTER,
    re.M,
)
_ALONE = re.compile(r"[\s*_($\[]*+(?i:(?:option|choice) \(?)?([A-Za-z])[\s*_)$\].]*+\Z")
_OPENING = re.compile(r"[\s*_($\[]*+([A-Z])[*_]*+(?:[).:\]][*_]*+\s|\n)")
_SECOND = re.compile(r"\n[ *(]*+B[*]*+[).:]")


def exact(reply: str) -> str | None:
    """The reply as it is. Only a blank one has no answer."""
    return reply if reply.strip() else None


def text(reply: str) -> str | None:
    """The reply, or its `<answer>`, without regard to letter case, spacing or a final full stop."""
    said = without_reasoning(reply)
    return _tidy(" | ".join(dict.fromkeys(tagged(said))) or said)


def _tidy(said: str) -> str | None:
    words = unicodedata.normalize("NFC", said).lower().split()
    return " ".join(words).removesuffix(".").rstrip() or None


def phrase(reply: str) -> str | None:
    """The words that the reply announces as its answer, or else all of it, as `text` has them."""
    return find_answer(reply, _announced_words, _tidy)


def _announced_words(said: str) -> str | None:
    boxed = [re.sub(r"^\\text\w*\{(.*)\}$", r"\1", box) for box in final_boxes(said)]
    words = ", ".join(boxed) or line_after(_MARKER, said) or ""
    words = _NEXT_SENTENCE.split(words, maxsplit=1)[0]
    if quoted := re.match(r'"([^"]*+)"\s*+[,}]', words):  # a value in JSON
        words = quoted[1]
    return _tidy(words.rstrip(".! ").strip('*_`"“” '))


def boolean(reply: str) -> str | None:
    """`yes` or `no`, where the reply announces or opens with one of yes, true, no and false."""

    def opening(said: str | None) -> str | None:
        word = _FIRST_WORD.match(said or "")
        return TRUTHS.get(word[1].lower()) if word else None

    def announced(said: str) -> str | None:
        words = _announced_words(said)
        if words and not opening(words) and _TRUTH.search(words):
            raise Unclear
        return opening(words)

    return find_answer(reply, announced, opening)


def choice(reply: str) -> str | None:
    """The letter that the reply opens with, or else the one that it last announces."""
    return _given_first(reply) or find_answer(reply, _announced_letter, _bare_letter)


def _given_first(reply: str) -> str | None:
    """An "A." at the very start may open a review of all the options, so it decides nothing."""
    said = after_opening_reasoning(reply)
    opening = _OPENING.match(said)
    if opening is None or (opening[1] == "A" and not said.startswith(" ")):
        return None
    if "(" in opening[0] and not re.match(r"[^a-z]", said[opening.end() :]):
        return None  # as in "(B) is wrong"
    return opening[1] if opening[1] in "ABCDEFGHJ" else None


def _announced_letter(said: str) -> str | None:
    if len(final_boxes(said)) > 1:
        raise Unclear
    announced = list(_ANSWER.finditer(said)) or list(_OPTION.finditer(said))
    if not announced:
        return None
    if announced[-1]["more"]:
        raise Unclear
    return (announced[-1][1] or announced[-1][2]).upper()


def _bare_letter(said: str) -> str | None:
    found = _ALONE.match(said) or (None if _SECOND.search(said) else _OPENING.match(said))
    return found[1].upper() if found else None


choice.settled = lambda text: _given_first(text) is not None  # type: ignore[attr-defined]


def _last_match(compiled: re.Pattern[str], reply: str) -> str | None:
    matches = list(compiled.finditer(without_reasoning(reply)))
    if not matches:
        return None
    return (matches[-1][min(1, compiled.groups)] or "").strip() or None


def pattern(expression: str) -> Key:
    """A key that takes the last match of a regular expression: its first group, if it has one."""
    try:
        key = partial(_last_match, re.compile(expression))
    except re.error as error:
        raise InputError(
            f"the key's regular expression {expression!r} is not valid: {error}"
        ) from None
    key.__dict__["__name__"] = f"regex:{expression}"
    return key
