"""Keys for numeric answers. Values are exact fractions, never floats."""

import re
from collections import deque
from decimal import Decimal
from fractions import Fraction

import regex

from ratchet.answers.reply import (
    MARKER,
    Unclear,
    after_opening_reasoning,
    final_boxes,
    find_answer,
    line_after,
    may_open_reasoning,
)

MAX_DIGITS = 1000
"""A longer number is keyed as it is written."""
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}

_POWER = r"\^[-+−]?[0-9]+|\^\{[-+−]?[0-9]+\}|\^\([-+−]?[0-9]+\)|[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+"
_PLAIN_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺−", "0123456789-+-", "^{}()")
_NUMBER = rf"""
    (?P<sign>[-−]?)(?:\\?[$€£¥])?(?P<inner>[-−]?)
    (?:
        (?:(?P<whole>[0-9]{{1,9}})[ ])?(?P<top>[0-9]+)/(?P<bottom>[0-9]+)(?![0-9]|\.[0-9])
      | \\[dt]?frac\{{(?P<over>-?[0-9]+)\}}\{{(?P<under>[0-9]+)\}}
      | (?P<digits>(?:[0-9]{{1,3}}(?:(?:,\\!|,|\{{,\}}|\\,)[0-9]{{3}})+(?![0-9])|[0-9]+)
                  (?:\.[0-9]+)?|\.[0-9]+)
        (?:[eE](?P<exponent>[-+−]?[0-9]+)
          | [ ]?(?:[×x*·]|\\times|\\cdot)[ ]?10(?P<power>{_POWER}))?
        (?P<opaque>(?:[,.:][0-9]+|{_POWER})*)
    )
    (?P<scale>(?:[ ](?i:{"|".join(SCALES)}))*)
"""
# A number after a caret is a power, as in "12 m^2".
_START = r"(?<![0-9^])(?<!\^[{-])(?<!\^\{-)(?:(?<![\w)\].])|(?=[0-9]))"
_ANYWHERE = re.compile(_START + _NUMBER, re.VERBOSE)
_LEADING_PATTERN = rf"(?:[\s*_`(\[\"'=]|\\[(\[]|\\boxed\{{|<answer>|\$(?=[$\\]))*{_NUMBER}"
_LEADING = re.compile(_LEADING_PATTERN, re.VERBOSE)
# Lookaheads only narrow the language, so without them this still matches every beginning of it.
_BEGUN = regex.compile(re.sub(r"\(\?[!=][^)]*\)", "", _LEADING_PATTERN), regex.VERBOSE)
_MARKER = re.compile(rf"{MARKER}|^A:|(?<!#)####(?![ \t*]*+(?:[a-z#]|\d++[.)] ))", re.I | re.M)
_STEP = re.compile(r"\bstep \d++(?=[*]*+(?:[:.)]|[ \t]*+$))|^#*+[ *]*+\d++[.)] (?=\S)", re.I | re.M)
_CLAUSE_END = re.compile(r"[,;.!?](?:\s|$)|\b(?:since|because|as|which|so)\b|(?<=\w) \(", re.I)
_OPERATOR = re.compile(r"[+/×÷^−–]|(?<![a-z*])[-x*](?![a-z*])|\\(?:times|cdot|div|pm)|±")
_NO_FIGURE = re.compile(
    r"(?:not|never|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen)\b",
    re.I,
)
_ALTERNATIVE = re.compile(r"\b(?:or|to|and|plus|minus|times)\b")


def number(reply: str) -> str | None:
    """The number that the reply boxes or last announces, or else its last number."""
    return find_answer(reply, _announced, last_number)


def _announced(text: str) -> str | None:
    line = line_after(_MARKER, text)
    if (boxed := final_boxes(text)) and not (line and _corrects(text)):
        values = dict.fromkeys(_stated(box) or box for box in boxed)
        return ", ".join(values)
    if line is None:
        return None
    if _NO_FIGURE.match(line):
        raise Unclear
    first = _ANYWHERE.search(line)
    if first is None or (re.search("[a-z]{2}", line[: first.start()]) and _only_labels(text)):
        return None
    end = _CLAUSE_END.search(line, first.end())
    return _stated(line[: end.start()] if end else line)


def _only_labels(text: str) -> bool:
    """Whether the last marker is an "A:" or "Answer:" that opens several sentences of working."""
    *_, marker = _MARKER.finditer(text)
    is_final = text[max(0, marker.start() - 6) : marker.start()].lower() == "final "
    if is_final or not marker[0].endswith(":") or " is" in marker[0]:
        return False
    sentences = re.split(r"[.!?]\s|\n", text[marker.end() :])
    return sum(_ANYWHERE.search(sentence) is not None for sentence in sentences) > 1


def _corrects(text: str) -> bool:
    """Whether a number is announced after the last box."""
    line = line_after(_MARKER, text[text.rfind("\\boxed") :])
    return bool(line and _ANYWHERE.search(line))


def _stated(clause: str) -> str | None:
    """In "6 * 7 = 42" that is 42. A sum with no result, or "2 or 6", is a key of its own."""
    sides = [(side, list(_ANYWHERE.finditer(side))) for side in clause.split("=")]
    sides = [(side, numbers) for side, numbers in sides if numbers]
    for side, (first, *others) in reversed(sides):
        if others and _is_compound(side[first.end() : others[0].start()]):
            continue
        return _as_written(side) if _is_formula(side, first) else _canonical(first)
    return _as_written(sides[-1][0]) if sides else None


def _is_compound(between: str) -> bool:
    """Whether two numbers with this between them are a sum, a choice, or "3 hours 20 minutes"."""
    words = between.split()
    return len(words) < 2 or bool(_OPERATOR.search(between) or _ALTERNATIVE.search(between))


def _is_formula(side: str, found: re.Match[str]) -> bool:
    return bool(re.search(r"\\(?:sqrt|pi|[dt]?frac)|[√π]", side.replace(found[0], "", 1)))


def _as_written(side: str) -> str:
    return " ".join(side.strip(" *$").split())


def last_number(text: str) -> str | None:
    """Headings such as "Step 3:" are passed over, and "5 or 6" is a key of its own."""
    text = _STEP.sub(" ", text)
    last = deque(_ANYWHERE.finditer(text), maxlen=2)
    if len(last) == 2 and text[last[0].end() : last[1].start()].strip(" *$") == "or":
        return " or ".join(map(_canonical, last))
    return _canonical(last[-1]) if last else None


def leading_number(reply: str) -> str | None:
    """The number that the reply starts with. Suits a prefill such as `12 * 7 = `."""
    match = _LEADING.match(after_opening_reasoning(reply))
    return _canonical(match) if match else None


def _leading_settled(text: str) -> bool:
    text = after_opening_reasoning(text)
    if may_open_reasoning(text):
        return False
    return _BEGUN.fullmatch(text, partial=True) is None


leading_number.settled = _leading_settled  # type: ignore[attr-defined]


def _canonical(match: re.Match[str]) -> str:
    top, bottom = match["top"] or match["over"], match["bottom"] or match["under"]
    written = match.string[match.start("sign") : match.end()]
    exponent = (match["exponent"] or match["power"] or "0").translate(_PLAIN_DIGITS)
    too_big = len(written) > MAX_DIGITS or abs(int(exponent)) > MAX_DIGITS
    if too_big or match["opaque"] or (bottom and not int(bottom)):
        return written  # 3,5 or 10:30 or 2^10 is never merged with a part of itself
    if written.isascii() and written.isdecimal():  # most answers, and they need no arithmetic
        return str(int(written))
    if top:
        value = int(match["whole"] or 0) + Fraction(int(top), int(bottom))
    else:
        value = Fraction(re.sub(r"[^0-9.]", "", match["digits"]))
        value *= Fraction(10) ** int(exponent)
    value *= 10 ** sum(SCALES[word.lower()] for word in match["scale"].split())
    return spell(-value if match["sign"] or match["inner"] else value)


def spell(value: Fraction) -> str:
    """A whole number, a finite decimal, or else a fraction in lowest terms."""
    if value.denominator == 1:
        return str(value.numerator)
    places = value.denominator.bit_length()
    scaled = value * 10**places
    if scaled.denominator != 1:
        return str(value)
    sign, digits, _ = Decimal(scaled.numerator).as_tuple()
    return f"{Decimal((sign, digits, -places)):f}".rstrip("0")


def value_of(answer: str) -> Fraction | None:
    """The value of a canonical numeric answer."""
    plain = len(answer) <= MAX_DIGITS and re.fullmatch(r"-?[0-9]+(\.[0-9]+|/[1-9][0-9]*)?", answer)
    return Fraction(answer) if plain else None
