"""Numbers as they are written, their units, and the keys for numeric answers."""

import re
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import regex

from ratchet.answers.reply import (
    CORRECTION,
    HASHES,
    Unclear,
    after_boxes,
    after_opening_reasoning,
    any_word,
    final_boxes,
    find_answer,
    line_after,
    marker,
    markers,
    may_open_reasoning,
    memoised,
    normalised,
    preceding,
    unstyled,
)

# A number as it is written, and its value. Values are exact fractions, never floats.

MAX_DIGITS = 1000
"""A longer number is keyed as it is written."""
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
SCALES |= {"lakh": 5, "crore": 7, "bn": 9, "milliard": 9, "milliarde": 9, "milliarden": 9}
SCALES |= dict.fromkeys(["millionen", "millón", "millones", "milhões", "milioni", "juta"], 6)
SCALE_SIGNS = {"百": 2, "千": 3, "万": 4, "萬": 4, "만": 4, "億": 8, "亿": 8, "억": 8}

_POWER = r"\^[-+]?[0-9]+|\^\{[-+]?[0-9]+\}|\^\([-+]?[0-9]+\)|[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+"
PLAIN_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+", "^{}()")
_SCALE = rf"[ ](?i:{'|'.join(SCALES)})s?(?![a-zà-ÿ])|[ ]?[{''.join(SCALE_SIGNS)}]"
NUMBER = rf"""
    (?P<sign>[-—]?)(?P<currency>\\?[$€£¥₹])?(?P<inner>-?)
    (?:
        (?:(?P<whole>[0-9]{{1,9}})[ ])?(?P<top>[0-9]+)/(?P<bottom>[0-9]+)(?![0-9]|[./][0-9])
      | (?:(?P<mixed>[0-9]{{1,9}})[ ]?)?\\[dt]?frac
        (?P<over>\{{-?[0-9]+\}}|[0-9])(?P<under>\{{[0-9]+\}}|[0-9])
      | (?:
            (?P<digits>
                [1-9][0-9]{{0,2}}(?P<gap>,\\!|,|\{{,\}}|\\[,;: ]|[ '_~])[0-9]{{3}}
                    (?:(?P=gap)[0-9]{{3}})*(?![0-9])
              | [1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}}(?![0-9])                 # 1,00,000
              | [1-9][0-9]{{0,2}}(?:\.[0-9]{{3}}){{2,}}(?![0-9])                # 1.234.567
              | [1-9][0-9]{{0,2}}\.[0-9]{{3}}(?=,[0-9])                         # 1.234,5
              | [0-9]+
            )
            (?:\.(?P<decimals>[0-9]+)|(?:,|\{{,\}})(?P<after_comma>[0-9]+)(?![,.]?[0-9]))?
          | \.(?P<only_decimals>[0-9]+)
        )
        (?:[eE](?P<exponent>[-+]?[0-9]+)
          | [ ]?(?:[×x*·]|\\times|\\cdot)[ ]?10(?P<power>{_POWER}))?
        (?P<opaque>(?:[,.:/_][0-9]+|{_POWER})*(?:[kM](?![A-Za-z]))?)
    )
    (?P<scale>(?:{_SCALE})*)
"""
"""A verbose pattern. `opaque` is a tail that makes it something else, as in 10:30, 2^10 or 4k."""
# After a caret it is a power, as in "12 m^2". After a letter it is part of a name, as in "CO2".
_START = r"(?<![0-9^])(?<!\^[{-])(?<!\^\{-)(?:(?<![A-Za-z)\].])|(?<=[)\].x])(?=[0-9$])|(?=\\))"
ANYWHERE = re.compile(
    rf"(?=[-—\\$€£¥₹.0-9])(?:{_START}|(?<=USD|EUR|GBP|CHF|INR)|(?<=\bR[sp])){NUMBER}", re.VERBOSE
)
"""A number in running text. The first lookahead only lets other characters fail sooner."""

_PLAIN = re.compile(r"[-+$€£\d,./eE]+")
_SYMBOL = r"(?:[kcm]?m|[km]?g|m?[lL]|s|min|h|ft|in|mph|°[CF]?|k?[JWN]|USD|EUR|[%€$£])"
_ANY_UNIT = re.compile(
    rf"(?: ?{_SYMBOL}(?:/{_SYMBOL})?(?:\^[23]|[²³])?| ?\([^\d()]++\)"
    r"| (?![ap]m\b|(?:and|or|to|of)\b)[a-z]{2,}+( [a-z]++){0,2})?"
)
"""What may follow a quantity's number: a symbol, a remark in brackets, or up to three words."""


def canonical(match: re.Match[str]) -> str:
    """Return the canonical answer for a match of `NUMBER`."""
    written = match.string[match.start("sign") : match.end()]
    if len(written) > MAX_DIGITS:
        return written
    if written.isdecimal():  # most answers, and they need no arithmetic
        return str(int(written))
    top, bottom = match["top"] or match["over"], (match["bottom"] or match["under"] or "1")
    exponent = int((match["exponent"] or match["power"] or "0").translate(PLAIN_DIGITS))
    if match["opaque"] or abs(exponent) > MAX_DIGITS or not int(bottom.strip("{}")):
        return written  # it is never merged with a part of itself
    if top:
        whole = int(match["whole"] or match["mixed"] or 0)
        value = whole + Fraction(int(top.strip("{}")), int(bottom.strip("{}")))
    else:
        units = re.sub(r"[^0-9]", "", match["digits"] or "0")
        decimals = match["decimals"] or match["after_comma"] or match["only_decimals"] or "0"
        value = Fraction(f"{units}.{decimals}") * Fraction(10) ** exponent
    for word in re.findall(r"[a-zà-ÿ]+|\S", match["scale"].lower()):
        value *= 10 ** (SCALE_SIGNS.get(word) or SCALES.get(word) or SCALES[word[:-1]])
    return spell(-value if match["sign"] or match["inner"] else value)


def spell(value: Fraction) -> str:
    """Write a value as a whole number, a finite decimal, or else a fraction in lowest terms."""
    if value.denominator == 1:
        return str(value.numerator)
    places = value.denominator.bit_length()
    scaled = value * 10**places
    if scaled.denominator != 1:
        return str(value)
    sign, digits, _ = Decimal(scaled.numerator).as_tuple()
    return f"{Decimal((sign, digits, -places)):f}".rstrip("0")


def value_of(answer: str) -> Fraction | None:
    """Return the value of a canonical numeric answer, or None for any other text."""
    plain = len(answer) <= MAX_DIGITS and re.fullmatch(r"-?[0-9]+(\.[0-9]+|/[1-9][0-9]*)?", answer)
    return Fraction(answer) if plain else None


def is_quantity(text: str) -> bool:
    """Whether a text is only a number in plain digits, with a unit or without."""
    if text.isascii() and text.isdecimal():
        return True
    text = re.sub(r"^([-$€£\d,]*\d)[.,](?![\d.,/])", r"\1", text.removeprefix("+"))  # as in "12."
    found = ANYWHERE.match(text)
    if not found or (found["opaque"] and "," not in found[0]):  # 1,2,3 is one, unlike 1.2.3
        return False
    end = found.start("scale")
    return bool(_PLAIN.fullmatch(text, 0, end) and _ANY_UNIT.fullmatch(text, end))


# The units that can be told apart after a number, and their sizes.


class Measure(NamedTuple):
    """The quantity that a unit measures, and the unit's size."""

    measures: str
    size: Fraction


_SIZES = {
    "length": {
        "mm, millimetre, millimeter": "1/1000",
        "cm, centimetre, centimeter": "1/100",
        "m, metre, meter": "1",
        "km, kilometre, kilometer": "1000",
        "inch, inches": "0.0254",
        "ft, foot, feet": "0.3048",
        "yd, yard": "0.9144",
        "mi, mile": "1609.344",
    },
    "mass": {
        "mg, milligram": "1/1000",
        "g, gram": "1",
        "kg, kilogram, kilo": "1000",
        "tonne": "1000000",
        "oz, ounce": "28.349523125",
        "lb": "453.59237",
    },
    "time": {
        "ms, millisecond": "1/1000",
        "s, sec, second": "1",
        "min, minute": "60",
        "h, hr, hour": "3600",
        "day": "86400",
        "week": "604800",
    },
    "calendar time": {"month": "1", "yr, year": "12"},
    "volume": {"ml, mL, millilitre, milliliter": "1/1000", "l, L, litre, liter": "1"},
    "speed": {"m/s": "1", "km/h, kph": "5/18", "mph": "0.44704"},
    "energy": {"J, joule": "1", "kJ, kilojoule": "1000"},
    "power": {"W, watt": "1", "kW, kilowatt": "1000"},
    "force": {"N, newton": "1", "kN": "1000"},
    "Celsius": {"°C, ° C, degrees C, degrees Celsius": "1"},
    "Fahrenheit": {"°F, ° F, degrees F, degrees Fahrenheit": "1"},
    "dollars": {"$, USD, dollar": "1", "¢, cent": "1/100"},
    "euros": {"€, EUR, euro": "1"},
    "pounds sterling": {"£, GBP": "1"},
}
UNITS = {
    name + plural: Measure(measures, Fraction(size))
    for measures, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split(", ")
    for plural in (("", "s") if len(name) > 2 or name in ("hr", "lb", "yr") else ("",))
}
_NAMES = "|".join(map(re.escape, sorted(UNITS, key=len, reverse=True)))
UNIT = re.compile(rf"(?:\\[,; ]|[ ~]){{0,3}}({_NAMES})(?![\w/^$]| per\b| an? )")
"""A known unit after a number. One that is part of another, as in "m²", does not match."""


# The keys.

_BOUND_BEFORE = re.compile(
    r"(?:\b(?:at least|at most|(?:more|less|greater|fewer) than|up to)|(?<![-=<>\w.])[<>]=?|[≤≥≠±]"
    r"|\\(?:[lg]eq?|neq?|pm))[ $]*+\Z",
    re.I,
)
_BOUND_AFTER = re.compile(r"[ $]*+(?:or (?:more|less|\w+er|above|below)\b|\+(?! ?[\w(]))", re.I)
NUMBER_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)

_MARKER = marker("^A:", HASHES)
_LABEL = (
    rf"(?i:(?:the[ ])?(?:final[ _])?{any_word('answer')}(?:[ ]?{any_word('copula')})?)"
    r"(?:[\s*_:\"']|$)"
)
_OPENERS = r"[\s*_`(\[\"'=\#]|\{\s*\"|\\[(\[]|\\boxed\{|<answer>|<\|\w+\|>|\$(?=[$\\])"
_LEADING_PATTERN = rf"(?:{_OPENERS})*(?:{_LABEL}(?:{_OPENERS}|:)*)?" + NUMBER
_LEADING = re.compile(_LEADING_PATTERN, re.VERBOSE)
# Lookaheads only narrow the language, so without them this still matches every beginning of it.
_BEGUN = regex.compile(re.sub(r"\(\?[!=][^)]*\)", "", _LEADING_PATTERN), regex.VERBOSE)

SPELT_SIGN = re.compile(
    r"(?=[-mn负負マ])(?:(?:(?<=[=:({$])|(?<=[=:({$] )|(?<=\bis ))(?:- |minus )"
    r"|(?<![a-z])negative |[负負]|マイナス)(?=\\?\$?[0-9]|\\[dt]?frac)",
    re.I,
)
_SPACES = re.compile("  +")
_STEP = re.compile(r"\bstep \d++(?=[:.)]|[ \t]*+$)|^#*+ *+\d++[.)] (?=\S)", re.I | re.M)
_CLAUSE_END = re.compile(
    r"[,;.!?](?![0-9!])|\b(?:since|because|as|which|so)\b|(?<=\w) \(|\}(?<![0-9a-z]\})", re.I
)
_SIGNS = r"[-+/×÷^x*]|\*\*|\\(?:times|cdot|div|pm)|±"
_OPERATOR = re.compile(
    r"[+/×÷^]|(?<![a-z*])[-x*](?![a-z*])|\\(?:times|cdot|div|pm)|±"
    r"|\b(?:or|to|and|plus|minus|times)\b"
)
_ONE_QUANTITY = re.compile(rf" ?(?:{_SIGNS}|plus|minus|times|\}}\{{) ?|{UNIT.pattern}(?: and)? ?|")
_HAS_FORMULA = re.compile(r"\\(?:sqrt|pi|[dt]?frac)|[√π]")
_IN_FORMULA_BEFORE = re.compile(r"(?:\\sqrt(?:\[\d\])?[{ ]?|√\(?|(?:\}|frac)\{|[a-zπ)}]/)\Z")
_IN_FORMULA_AFTER = re.compile(r" ?(?:\\sqrt|\\pi|[√π]|/ ?[\\(√π])")
_NO_FIGURE = re.compile(r"(?:not|never|none|null|unknown|n/a|cannot|impossible)\b", re.I)
_WORD = re.compile(rf"""["']?({"|".join(NUMBER_WORDS)}|\w+ty)\b(?P<more>["']?[- ]\w)?""", re.I)
NEARBY = 24
"""Characters before a number in which its bound, sign or formula would begin."""

Spelling = Callable[[re.Match[str]], str]


@memoised
def number(reply: str) -> str | None:
    """Return the number that the reply boxes or last announces, or else its last number."""
    return _number(reply, canonical)


@memoised
def digits(reply: str) -> str | None:
    """Read as `number` does, but keep leading zeros, as in a code or a bit string."""
    return _number(reply, lambda found: found[0] if found[0].isdecimal() else canonical(found))


def _number(reply: str, spelling: Spelling) -> str | None:
    if reply.isdecimal() and (alone := ANYWHERE.fullmatch(reply)):  # simulations read millions
        return spelling(alone)
    return find_answer(
        reply, partial(_announced, spelling=spelling), partial(last_number, spelling=spelling)
    )


def with_signs(text: str) -> str:
    """Join each minus sign to its number, and remove the fonts between a number and its words."""
    return SPELT_SIGN.sub("-", _SPACES.sub(" ", unstyled(text)))


def _announced(text: str, spelling: Spelling) -> str | None:
    """Return the number in the last boxes, or after the last marker."""
    boxed = [with_signs(f"({box})")[1:-1] for box in final_boxes(text)]
    if boxed and not ANYWHERE.search(line_after(_MARKER, after_boxes(text)) or ""):
        return ", ".join(dict.fromkeys(_stated(box, spelling) or box for box in boxed))
    text = with_signs(text)
    if (line := line_after(_MARKER, text)) is None:
        return None
    if _NO_FIGURE.match(line):
        raise Unclear
    if word := _WORD.match(line):
        if word[1].lower() in NUMBER_WORDS and not word["more"]:
            return str(NUMBER_WORDS.index(word[1].lower()))
        if not ANYWHERE.search(line):
            raise Unclear
    first = ANYWHERE.search(line)
    if first is None or (re.search("[a-z]{2}", line[: first.start()]) and _only_labels(text)):
        return None
    if _may_be_signed(line, first):
        raise Unclear
    end = _CLAUSE_END.search(line, first.end())
    return _stated(line[: end.start()] if end else line, spelling)


def _only_labels(text: str) -> bool:
    """Whether the last marker is an "A:" or "Answer:" that opens several sentences of working."""
    last = markers(_MARKER, text)[-1]
    is_final = preceding(text, last.start(), 6).lower() == "final "
    is_final = (is_final or "final" in last[0].lower()) and " here" not in last[0]
    is_label = last[0].endswith(":") or text.startswith("\n", last.end())
    if is_final or not is_label or " is" in last[0]:
        return False
    sentences = re.split(r"[.!?]\s|\n", text[last.end() :])
    return sum(ANYWHERE.search(sentence) is not None for sentence in sentences) > 1


def _stated(clause: str, spelling: Spelling) -> str | None:
    """Return the number that a clause states: 42 in "6 * 7 = 42".

    A sum with no result, a choice such as "2 or 6" and a bound such as "at most 4" are each an
    answer of their own, as they are written.
    """
    sides = [(side, list(ANYWHERE.finditer(side))) for side in re.split("(?<![<>])=", clause)]
    sides = [(side, numbers) for side, numbers in sides if numbers]
    for side, (first, *others) in reversed(sides):
        if others and _is_compound(side[first.end() : others[0].start()]):
            continue
        is_formula = _HAS_FORMULA.search(side.replace(first[0], "", 1))
        return _as_written(side) if is_formula or _is_bound(side, first) else spelling(first)
    return _as_written(sides[-1][0]) if sides else None


def _is_compound(between: str) -> bool:
    """Whether two numbers with this between them are a sum, a choice, or "3 hours 20 minutes"."""
    return len(between.split()) < 2 or bool(_OPERATOR.search(between))


def _is_bound(text: str, found: re.Match[str]) -> bool:
    """Whether a number is only a bound, as in "at least 4" or "4 or more"."""
    return bool(
        _BOUND_BEFORE.search(preceding(text, found.start(), NEARBY))
        or _BOUND_AFTER.match(text, found.end())
    )


def _may_be_signed(text: str, found: re.Match[str]) -> bool:
    """Whether a dash before a number, apart from it, may be a minus sign and not a bullet."""
    before = preceding(text, found.start(), NEARBY)
    is_bullet = before.rpartition("\n")[2].strip() == "-"
    has_words = re.match(r" [^\W\d]", text[found.end() : found.end() + 2])
    return before.endswith("- ") and not (is_bullet and has_words)


def _as_written(side: str) -> str:
    return " ".join(side.strip(" *$").split())


def last_number(text: str, spelling: Spelling = canonical) -> str | None:
    """Return the last number, or None if it is only a part of a sum, a date or a root.

    A number that is a paragraph of its own at the start stands, unless it is corrected. Headings
    such as "Step 3:" are passed over, and "5 or 6" is an answer of its own.
    """
    text = with_signs(text)
    opening, _, rest = text.partition("\n\n")
    if (alone := ANYWHERE.fullmatch(opening.strip())) and not CORRECTION.search(rest):
        return spelling(alone)
    text = _STEP.sub(" ", text)
    if not (numbers := deque(ANYWHERE.finditer(text), maxlen=2)):
        return None
    last = numbers.pop()
    for previous in numbers:
        between = text[previous.end() : last.start()]
        if between.strip(" *$") == "or":
            return f"{spelling(previous)} or {spelling(last)}"
        if _ONE_QUANTITY.fullmatch(between) or (previous[0][-1] in SCALE_SIGNS and between == " "):
            return None
    before = preceding(text, last.start(), NEARBY)
    in_formula = _IN_FORMULA_BEFORE.search(before) or _IN_FORMULA_AFTER.match(text, last.end())
    if in_formula or _is_bound(text, last) or _may_be_signed(text, last):
        return None
    return spelling(last)


def leading_number(reply: str) -> str | None:
    """Return the number that the reply starts with. It suits a prefill such as `12 * 7 = `."""
    match = _LEADING.match(_as_it_comes(after_opening_reasoning(reply)))
    return canonical(match) if match else None


def _as_it_comes(text: str) -> str:
    """Clean a reply as far as is possible before it ends. JSON doubles a backslash."""
    return normalised(text).replace("\\\\", "\\")


def _leading_settled(text: str) -> bool:
    """Whether no later text can change the leading number."""
    text = after_opening_reasoning(text)
    if may_open_reasoning(text):
        return False
    return _BEGUN.fullmatch(_as_it_comes(text), partial=True) is None


leading_number.settled = _leading_settled  # type: ignore[attr-defined]
