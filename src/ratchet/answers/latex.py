"""The key for mathematical answers in LaTeX.

Numbers, radicals and polynomials are put in sympy's canonical form. Whatever else, and whatever
would take long to evaluate, is keyed as it is written. So time is bounded without a timer.
"""

import re
from fractions import Fraction
from typing import Any

from ratchet.answers.numbers import (
    PLAIN_DIGITS,
    SCALES,
    SPELT_SIGN,
    last_number,
    leading_number,
    spell,
)
from ratchet.answers.reply import (
    CORRECTION,
    HASHES,
    Unclear,
    after_boxes,
    final_boxes,
    find_answer,
    line_after,
    marker,
    memoised,
    unquoted,
    unstyled,
)

MAX_LENGTH = 200
MAX_WRITTEN = 2000
MAX_BITS = 2048
MAX_ROOT_BITS = 64

_QUALIFIER = "or|and|not|more|less|least|most|than|squared|cubed|factorial|pi|am|pm"
"""Words after a number that change what it says, as no unit does."""
_SCALE = "|".join(SCALES)
_SYNONYMS = {
    "\\le ": r"\\leq?(?:slant)?(?![a-z])|≤|<=",
    "\\ge ": r"\\geq?(?:slant)?(?![a-z])|≥|>=",
    "\\ne ": r"\\neq?(?![a-z])|≠",
    "\\infty ": r"(?<![\w)}] )(?<![\w)}])\+ ?(?:\\infty|∞)|∞",
    "\\emptyset ": r"\\varnothing|∅",
    "\\cup ": "∪",
    "\\in ": "∈",
    "\\pm ": "±",
    "\\pi ": "π",
    "\\{": r"\\lbrace",
    "\\}": r"\\rbrace",
    "\\frac": r"\\[cdt]frac",
    "*": r"\\(?:cdot|times)(?![a-z])|[×·⋅]",
    "/": r"\\div(?![a-z])|÷",
    "^": r"\*\*",
}
_COSMETIC: list[tuple[str, Any]] = [
    (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?)\b|\\?\$|(?<!\\)\\[()\[\]]|\\!", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
    *((pattern, usual.replace("\\", r"\\")) for usual, pattern in _SYNONYMS.items()),
    (r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda raised: f"^{{{raised[0].translate(PLAIN_DIGITS)}}}"),
    (r"√ ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"(?:^|\{)([^{}]+)\\over(?![a-z])([^{}]+)(?:\}|$)", r"\\frac{\1}{\2}"),
    (r"\^\s*\{?\\circ\}?|°|\\?%", ""),
    (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]?\d+)\s*$", r"\1*10^{\2}"),
    (r"\{,\}", ","),
    (
        rf"(?<=[\d}}])\s*\\(?:text|mbox|mathrm)\{{(?![a-z ]*\b(?:{_QUALIFIER}|{_SCALE})s?\b)"
        r"[a-z ]{2,}\}(?:\^\{?\d\}?)?\s*$",
        "",
    ),
    (r".+", lambda whole: unstyled(whole[0])),
    (r"(\\frac|\\sqrt)\s*(\d|[a-z])", r"\1{\2}"),
    (r"(\\frac\{[^{}]*\})\s*(\d|[a-z])", r"\1{\2}"),
    (r"_\{(\w)\}", r"_\1"),
    (r"(?<![\d.^_])(\d+)\s*(\\frac\{\d+\}\{\d+\}|(?<= )\d+/\d+)\s*$", r"(\1+\2)"),
]
_MARKER = marker(HASHES)
_FORMULA = re.compile(
    r"(?<![\\$])\$\$?[^$]{1,2000}+\$\$?|\\[(\[](?:(?!\\[()\[\]])[^$]){1,2000}+\\[)\]]"
)
_OPERATORS = {"+", "-", "*", "/", "×", "^", "\\times", "\\cdot", "\\pm"}
_ONE_NUMBER = re.compile(
    r"-?[1-9]\d{0,2}(?:(?:, ?\d{3}){2,}|,\d{3}|(?: \d{3})+)(?:\.\d+)?|\(?0\d+\)?"
    rf"|-?[\d.]+ +(?:{_SCALE})"
)
_TOKEN = re.compile(r"\d+\.?\d*|\.\d+|\\[a-zA-Z]+|[a-zA-Z]+|\S")


@memoised
def math(reply: str) -> str | None:
    """Return the boxed or announced expression, or else a bare one, or else the last formula."""
    return find_answer(reply, _announced, _unannounced)


def _announced(text: str) -> str | None:
    """Return the expression in the last boxes, or after the last marker."""
    if (boxed := final_boxes(text)) and not _is_corrected(after_boxes(text)):
        return ",".join(dict.fromkeys(filter(None, map(_normal, boxed)))) or None
    line = line_after(_MARKER, text)
    if not line:
        return None
    if re.match(r"(?:not|never)\b", line, re.I):
        raise Unclear
    line = re.split(
        r"\. I hope|[.,;] (?=[A-Za-z]{2,} )|[.,;] ?(?=[^\x00-\u2fff])", line, maxsplit=1
    )[0]
    line = SPELT_SIGN.sub("-", unquoted(line))
    if not _is_prose(line):
        return _normal(line)
    formulas = list(_FORMULA.finditer(line))
    listed = formulas[:1]
    for formula in formulas[1:]:
        if line[listed[-1].end() : formula.start()].strip(", ") not in ("", "or", "and"):
            break
        listed.append(formula)
    if listed:
        return ",".join(_normal(formula[0]) or "" for formula in listed)
    return _in_prose(line) or _unannounced(text) or _normal(line)


def _is_corrected(tail: str) -> bool:
    """Whether what follows the last box takes it back, and announces a figure in its place."""
    correction = CORRECTION.search(tail)
    line = correction and line_after(_MARKER, tail[correction.start() :])
    return bool(line and re.search(r"\d", line))


def _unannounced(text: str) -> str | None:
    """Return the whole text if it is an expression, and otherwise its last formula or number."""
    text = SPELT_SIGN.sub("-", text)
    if not _is_prose(text) or re.fullmatch(r"[a-zA-Z]+( [a-zA-Z]+){1,2}", text):
        return _normal(text)
    formulas = list(_FORMULA.finditer(text))
    if not formulas or re.search(r"\d", text[formulas[-1].end() :]):
        return _in_prose(text)
    *earlier, last = formulas
    if earlier and text[earlier[-1].end() : last.start()].strip(", ") in ("or", "and"):
        return f"{_normal(earlier[-1][0])},{_normal(last[0])}"
    return _normal(last[0])


def _is_prose(text: str) -> bool:
    if len(text) > MAX_WRITTEN:
        return True
    words = re.sub(r"\\(?:text|mbox|begin|end)\{[^{}]*+\}|\\[a-zA-Z]++", "", text)
    return bool(re.search(r"[a-zA-Z]{2} ++[\w$\\]|[a-zA-Z]{3}\W++\w|\d [a-zA-Z]{2}|\n", words))


def _in_prose(text: str) -> str | None:
    """Return the last number, or the whole expression if that number is a part of one."""
    words = text[-MAX_WRITTEN:].split()
    last = max((index for index, word in enumerate(words) if re.search(r"\d", word)), default=None)
    if last is None:
        return None
    start, end = last, last + 1
    while start and _OPERATORS & {words[start - 1], words[start]}:
        start -= 1
    while end < len(words) and _OPERATORS & {words[end - 1], words[end]}:
        end += 1
    expression = " ".join(words[start:end]).rpartition("=")[2].rstrip(".,;!")
    if re.search(r"[\w)] ?[-+*^×] ?[\w(]|\d[a-zA-Z\\(]|[\\√π]", expression):
        return _normal(expression)
    return last_number(text)


def _normal(found: str) -> str | None:
    """Return the canonical form of an expression, or of a list or an equation of them."""
    if len(found) > MAX_WRITTEN or re.fullmatch("[1-9][0-9]*", found):  # these need no sympy
        return found
    found = unquoted(" ".join(found.split())).removesuffix(".")
    for pattern, replacement in _COSMETIC:
        found = re.sub(pattern, replacement, found)
    found = found.strip().removesuffix(".")
    if _ONE_NUMBER.fullmatch(found):
        return leading_number(re.sub(r"(?<=,) |(?<= ) ", "", found))
    if letter := re.fullmatch(r"\(([A-Z])\)", found):
        return letter[1]
    # Brackets around a list tell a point from an interval, so they are kept as they are.
    listed = re.fullmatch(r"([(\[]|\\\{)(.*,.*?)([)\]]|\\\})", found)
    opening, inside, closing = listed.groups() if listed else ("", found, "")
    parts = re.split(r"(,|=|&|\\\\)", inside)
    return opening + "".join(map(_canonical, parts)) + closing or None


def _canonical(written: str) -> str:
    """Return sympy's form of one expression, or else the expression without its spacing."""
    import sympy

    if re.search(r"\d", written) or len(written.strip()) > 1:
        try:
            value = _Parser(written).whole()
            if value.is_Rational:
                return spell(Fraction(int(value.p), int(value.q)))
            if not value.has(sympy.zoo, sympy.nan):
                return str(value).replace(" ", "")
        except (ValueError, IndexError):
            pass
    opaque = re.sub(r"(?<![a-zA-Z\d])\s+|\s+(?![a-zA-Z\d])", "", written)
    is_words = re.fullmatch(r"[a-zA-Z ]{3,}", opaque) and not opaque.isupper()
    return opaque.lower() if is_words else opaque


class _Parser:
    """Parses sums of products of powers. It raises ValueError at anything unknown or ambiguous."""

    def __init__(self, written: str) -> None:
        if len(written) > MAX_LENGTH or re.search(r"(?<![\d.])0\d", written):
            raise ValueError
        self.tokens = ["", *reversed(_TOKEN.findall(written))]

    def whole(self, closing: str = "") -> Any:
        value = self.product()
        while self.tokens[-1] in ("+", "-"):
            value += self.product()
        if self.tokens.pop() != closing:
            raise ValueError
        return value

    def product(self) -> Any:
        sign = -1 if self.tokens[-1] in ("+", "-") and self.tokens.pop() == "-" else 1
        value, divided = sign * self.power(), False
        while (token := self.tokens[-1]) not in ("", "+", "-", ")", "}", "]"):
            if token in ("*", "/"):
                divided = self.tokens.pop() == "/"
            elif divided or token[0].isdigit():  # 1/2x, or 1 000
                raise ValueError
            value = value / self.power() if divided else value * self.power()
        return value

    def power(self) -> Any:
        base = self.atom()
        return _raise(base, self.atom()) if self.take("^") else base

    def take(self, token: str) -> bool:
        return self.tokens[-1] == token and bool(self.tokens.pop())

    def atom(self) -> Any:
        import sympy

        token = self.tokens.pop()
        if token in ("(", "{"):
            return self.whole(")" if token == "(" else "}")
        if token == "\\frac":
            return self.atom() / self.atom()
        if token == "\\sqrt":
            degree = self.whole("]") if self.take("[") else sympy.Integer(2)
            return _raise(self.atom(), 1 / degree)
        if re.fullmatch(r"[0-9.]*[0-9][0-9.]*", token):
            return sympy.Rational(token.removesuffix("."))
        if re.fullmatch(r"[a-zA-Z]|\\pi", token):
            return sympy.Symbol(token)
        raise ValueError


def _raise(base: Any, exponent: Any) -> Any:
    """Return a power, or raise ValueError if it would take long to evaluate."""
    import sympy

    bits = 1 + sum(
        int(n.p).bit_length() + int(n.q).bit_length() for n in base.atoms(sympy.Rational)
    )
    if not exponent.is_Rational or bits * max(abs(exponent.p), exponent.q) > MAX_BITS:
        raise ValueError
    if exponent.q > 1 and (
        bits > MAX_ROOT_BITS or exponent.q > 16 or (base.is_negative and exponent.q > 2)
    ):
        raise ValueError
    return base**exponent
