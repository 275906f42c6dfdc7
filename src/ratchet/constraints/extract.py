"""Reads constraints from a prompt's stated requirements and from a verifier's feedback.

The patterns are narrow on purpose: a missed constraint costs a call, a wrong one bans the answer.
"""

import re
from collections.abc import Callable

from ratchet.answers.figures import value_of
from ratchet.constraints import kinds
from ratchet.constraints.kinds import AnswerType, Constraint, Count, Digits, Range, Residue

_SMALL = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_N = rf"([1-9]\d{{0,2}}|{'|'.join(_SMALL[1:])}|a single)"
_VALUE = r"(-?\d{1,100}(?:\.\d{1,100})?)(?![\d/]|[,.]\d)"
_ASK = (
    r"\b(?:answer|reply|respond|give|express|state)\b(?: (?:your|the|it|this|answer|result|only))*"
)
_IS = r"(?:^|\b(?:answer|it|result) (?:is|must be|should be) |\b(?:must|should) be )"
_UNIT = "|".join(
    form for forms in kinds.UNITS.values() for form in forms.split("|") if len(form) > 1
)

Rule = tuple[str, Callable[..., Constraint]]


def _int(word: str) -> int:
    return int(word) if word.isdigit() else 1 if word == "a single" else _SMALL.index(word)


_REQUIREMENTS: list[Rule] = [
    (
        rf"(?:(?:^|, )in|{_ASK} (?:in|with|using)) (?:exactly |just |only )?{_N} words?\b(?! or)",
        lambda n: Count("words", _int(n), _int(n)),
    ),
    (rf"\bin (?:exactly )?{_N} words?$", lambda n: Count("words", _int(n), _int(n))),
    (
        rf"\b(?:in|use|using|with) (?:at most|no more than) {_N} words\b",
        lambda n: Count("words", 1, _int(n)),
    ),
    (rf"\bin {_N} words or (?:fewer|less)\b", lambda n: Count("words", 1, _int(n))),
    (rf"^(?:list|name) exactly {_N}\b", lambda n: Count("items", _int(n), _int(n))),
    (rf"(?:{_ASK} |, |^(?:how \w+ (?:is|are)|what is) [^,]* )in ({_UNIT})$", kinds.Unit),
    (rf"{_ASK}(?: with)? (?:a )?yes or no\b|^yes or no\b", lambda: AnswerType("yes_no")),
    (
        rf"{_ASK} (?:with|as) (?:only |just )?(?:a whole number|an integer)\b",
        lambda: AnswerType("integer"),
    ),
    (rf"{_ASK} with (?:only|just) (?:the|a) number$", lambda: AnswerType("number")),
    (r'(?:^|must )(?:mention|include the word) "([^"]{1,80})"', kinds.Mentions),
]
_FACTS: list[Rule] = [
    (
        r"\b(?:last digit (?:is|should be|must be)|(?:must|should) end in) (\d)\b",
        lambda d: Residue(10, int(d)),
    ),
    (rf"(?:^|answer |it )(?:has|must have|should have) {_N} digits?\b", lambda n: Digits(_int(n))),
    (rf"{_IS}(even|odd)$", lambda word: Residue(2, int(word == "odd"))),
    (rf"{_IS}(?:a multiple of|divisible by) ([1-9]\d{{0,8}})$", lambda m: Residue(int(m), 0)),
    (rf"{_IS}(?:greater than|more than|above) {_VALUE}$", lambda x: Range(low=x, strict=True)),
    (rf"{_IS}(?:less than|below) {_VALUE}$", lambda x: Range(high=x, strict=True)),
    (rf"{_IS}at least {_VALUE}$", lambda x: Range(low=x)),
    (rf"{_IS}at most {_VALUE}$", lambda x: Range(high=x)),
    (rf"{_IS}between {_VALUE} and {_VALUE}$", Range),
    (rf"{_IS}(?:a whole number|an integer)$", lambda: AnswerType("integer")),
    (r"^(\w+) (?:comes|must come) before (\w+)$", lambda *terms: kinds.Order(terms)),
]
_NEGATED = re.compile(r"\b(?:not|never|without|unless|if|whether)\b|n't")


def _read(text: str, rules: list[Rule], breaks: str) -> list[Constraint]:
    clauses = (clause.strip() for clause in re.split(breaks, text.lower()))
    found = (
        make(*match.groups())
        for clause in clauses
        if len(clause) < 500 and not _NEGATED.search(clause)
        for pattern, make in rules
        if (match := re.search(pattern, clause))
    )
    return list(dict.fromkeys(found))


def from_prompt(prompt: str) -> list[Constraint]:
    """Requirements that a prompt states, such as "in one word" or "give the answer in
    kilometres"."""
    return _read(prompt, _REQUIREMENTS, r"[.?!;:](?:\s|$)|\n")


def from_feedback(feedback: str, answer: str) -> list[Constraint]:
    """What a verifier's feedback on a refuted answer says, such as "too high"."""
    subject = (
        rf"^(?:(?:that|this|it|(?:the |your )?(?:answer|guess|result)|{re.escape(answer)})(?: "
        r"is|'s) )?"
    )
    relative: list[Rule] = []
    if value_of(answer) is not None:
        relative = [
            (rf"{subject}\btoo (?:high|large|big)$", lambda: Range(high=answer, strict=True)),
            (rf"{subject}\btoo (?:low|small)$", lambda: Range(low=answer, strict=True)),
        ]
    return _read(feedback, relative + _FACTS + _REQUIREMENTS, r"[.?!;:,](?:\s|$)|\n")
