"""Keys for numeric answers."""

import re
from collections import deque
from collections.abc import Callable
from functools import partial

import regex

from ratchet.answers.cleaning import any_word, normalised
from ratchet.answers.figures import ANYWHERE, NUMBER, SCALE_SIGNS, UNIT, canonical
from ratchet.answers.reasoning import after_opening_reasoning, may_open_reasoning
from ratchet.answers.reply import (
    CORRECTION,
    HASHES,
    Unclear,
    after_boxes,
    final_boxes,
    find_answer,
    line_after,
    marker,
    markers,
    unstyled,
)

_BOUND_BEFORE = re.compile(
    r"(?:\b(?:at least|at most|(?:more|less|greater|fewer) than|up to)|(?<![-=<>\w.])[<>]=?|[≤≥≠±]"
    r"|\\(?:[lg]eq?|neq?|pm))[ $]*+\Z",
    re.I,
)
_BOUND_AFTER = re.compile(r"[ $]*+(?:or (?:more|less|\w+er|above|below)\b|\+(?! ?[\w(]))", re.I)
_WORDS = (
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
    r"(?:(?:(?<=[=:({$])|(?<=[=:({$] )|(?<=\bis ))(?:- |minus )"
    r"|(?<![a-z])negative |[负負]|マイナス)(?=\\?\$?[0-9]|\\[dt]?frac)",
    re.I,
)
_STEP = re.compile(r"\bstep \d++(?=[:.)]|[ \t]*+$)|^#*+ *+\d++[.)] (?=\S)", re.I | re.M)
_CLAUSE_END = re.compile(
    r"[,;.!?](?![0-9!])|\b(?:since|because|as|which|so)\b|(?<=\w) \(|\}(?<![0-9a-z]\})", re.I
)
_SIGNS = r"[-+/×÷^x*]|\*\*|\\(?:times|cdot|div|pm)|±"
_OPERATOR = re.compile(r"[+/×÷^]|(?<![a-z*])[-x*](?![a-z*])|\\(?:times|cdot|div|pm)|±")
_ALTERNATIVE = re.compile(r"\b(?:or|to|and|plus|minus|times)\b")
_ONE_QUANTITY = re.compile(rf" ?(?:{_SIGNS}|plus|minus|times|\}}\{{) ?|{UNIT.pattern}(?: and)? ?|")
_FORMULA = re.compile(r"\\(?:sqrt|pi|[dt]?frac)|[√π]")
_IN_FORMULA_BEFORE = re.compile(r"(?:\\sqrt(?:\[\d\])?[{ ]?|√\(?|(?:\}|frac)\{|[a-zπ)}]/)\Z")
_IN_FORMULA_AFTER = re.compile(r" ?(?:\\sqrt|\\pi|[√π]|/ ?[\\(√π])")
_NO_FIGURE = re.compile(r"(?:not|never|none|null|unknown|n/a|cannot|impossible)\b", re.I)
_WORD = re.compile(rf"""["']?({"|".join(_WORDS)}|\w+ty)\b(?P<more>["']?[- ]\w)?""", re.I)
NEARBY = 24
"""Characters before a number in which its bound, sign or formula would begin."""

Spelling = Callable[[re.Match[str]], str]


def number(reply: str) -> str | None:
    """The number that the reply boxes or last announces, or else its last number."""
    return _number(reply, canonical)


def digits(reply: str) -> str | None:
    """As `number`, but a whole number keeps its leading zeros, as a code or a bit string does."""
    return _number(reply, lambda found: found[0] if found[0].isdecimal() else canonical(found))


def _number(reply: str, spelling: Spelling) -> str | None:
    if reply.isascii() and reply.isdecimal():  # simulations read millions of these
        return spelling(ANYWHERE.match(reply))  # type: ignore[arg-type]
    return find_answer(
        reply, partial(_announced, spelling=spelling), partial(last_number, spelling=spelling)
    )


def with_signs(text: str) -> str:
    """Each minus sign against its number, and no fonts between a number and its words."""
    return SPELT_SIGN.sub("-", re.sub(r"  ++", " ", unstyled(text)))


def _announced(text: str, spelling: Spelling) -> str | None:
    boxed = [with_signs(f"({box})")[1:-1] for box in final_boxes(text)]
    if boxed and not ANYWHERE.search(line_after(_MARKER, after_boxes(text)) or ""):
        return ", ".join(dict.fromkeys(_stated(box, spelling) or box for box in boxed))
    text = with_signs(text)
    if (line := line_after(_MARKER, text)) is None:
        return None
    if _NO_FIGURE.match(line):
        raise Unclear
    if word := _WORD.match(line):
        if word[1].lower() in _WORDS and not word["more"]:
            return str(_WORDS.index(word[1].lower()))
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
    is_final = text[max(0, last.start() - 6) : last.start()].lower() == "final "
    is_final = (is_final or "final" in last[0].lower()) and " here" not in last[0]
    is_label = last[0].endswith(":") or text.startswith("\n", last.end())
    if is_final or not is_label or " is" in last[0]:
        return False
    sentences = re.split(r"[.!?]\s|\n", text[last.end() :])
    return sum(ANYWHERE.search(sentence) is not None for sentence in sentences) > 1


def _stated(clause: str, spelling: Spelling) -> str | None:
    """In "6 * 7 = 42" that is 42. A sum with no result, "2 or 6" or "under 4" is its own key."""
    sides = [(side, list(ANYWHERE.finditer(side))) for side in re.split("(?<![<>])=", clause)]
    sides = [(side, numbers) for side, numbers in sides if numbers]
    for side, (first, *others) in reversed(sides):
        if others and _is_compound(side[first.end() : others[0].start()]):
            continue
        is_formula = _FORMULA.search(side.replace(first[0], "", 1))
        return _as_written(side) if is_formula or _is_bound(side, first) else spelling(first)
    return _as_written(sides[-1][0]) if sides else None


def _is_compound(between: str) -> bool:
    """Whether two numbers with this between them are a sum, a choice, or "3 hours 20 minutes"."""
    words = between.split()
    return len(words) < 2 or bool(_OPERATOR.search(between) or _ALTERNATIVE.search(between))


def _before(text: str, found: re.Match[str]) -> str:
    return text[max(0, found.start() - NEARBY) : found.start()]


def _is_bound(text: str, found: re.Match[str]) -> bool:
    return bool(_BOUND_BEFORE.search(_before(text, found)) or _BOUND_AFTER.match(text, found.end()))


def _may_be_signed(text: str, found: re.Match[str]) -> bool:
    """A dash that stands apart may be a minus sign, unless it is the bullet of some words."""
    before = _before(text, found)
    is_bullet = before.rpartition("\n")[2].strip() == "-"
    has_words = re.match(r" [^\W\d]", text[found.end() : found.end() + 2])
    return before.endswith("- ") and not (is_bullet and has_words)


def _as_written(side: str) -> str:
    return " ".join(side.strip(" *$").split())


def last_number(text: str, spelling: Spelling = canonical) -> str | None:
    """None where it is only a part of something, as of a sum, a date or a root.

    A number that is a paragraph of its own at the start stands, unless it is corrected. Headings
    such as "Step 3:" are passed over, and "5 or 6" is a key of its own.
    """
    text = with_signs(text)
    opening, _, rest = text.partition("\n\n")
    if (alone := ANYWHERE.fullmatch(opening.strip())) and not CORRECTION.search(rest):
        return spelling(alone)
    text = _STEP.sub(" ", text)
    *earlier, last = deque(ANYWHERE.finditer(text), maxlen=2) or [None]
    if last is None:
        return None
    for previous in filter(None, earlier):
        between = text[previous.end() : last.start()]
        if between.strip(" *$") == "or":
            return f"{spelling(previous)} or {spelling(last)}"
        if _ONE_QUANTITY.fullmatch(between) or (previous[0][-1] in SCALE_SIGNS and between == " "):
            return None
    before = _before(text, last)
    in_formula = _IN_FORMULA_BEFORE.search(before) or _IN_FORMULA_AFTER.match(text, last.end())
    if in_formula or _is_bound(text, last) or _may_be_signed(text, last):
        return None
    return spelling(last)


def leading_number(reply: str) -> str | None:
    """The number that the reply starts with. Suits a prefill such as `12 * 7 = `."""
    match = _LEADING.match(_as_it_comes(after_opening_reasoning(reply)))
    return canonical(match) if match else None


def _as_it_comes(text: str) -> str:
    """As much cleaning as can be done before a reply ends. JSON doubles a backslash."""
    return normalised(text).replace("\\\\", "\\")


def _leading_settled(text: str) -> bool:
    text = after_opening_reasoning(text)
    if may_open_reasoning(text):
        return False
    return _BEGUN.fullmatch(_as_it_comes(text), partial=True) is None


leading_number.settled = _leading_settled  # type: ignore[attr-defined]
