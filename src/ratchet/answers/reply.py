"""The part of a cleaned reply that holds its answer. Every pattern here takes linear time."""

import re
from collections.abc import Callable, Iterator

from ratchet.answers.cleaning import any_word, cleaned

_ANSWER = rf"(?<![a-zà-ÿа-я]){any_word('answer')}(?: ?{any_word('right')})?"
_ASIDE = r"(?: (?:to|for) (?:the|this|that|your) \w{1,20}| here| then| therefore)?"
_COPULA = rf"(?: |(?<![a-zà-ÿа-я])){any_word('copula')}(?!(?<=[a-zà-ÿа-я])[a-zà-ÿа-я])"
_NO_COPULA = r"(?<=[\u0400-\u0dff])(?= -?\d)"  # in Russian, Arabic and the languages of India
_EQUALS = r"(?-i:(?<=Answer|ANSWER)) ?=| ?=(?= ?\(?\w+\)?\.?$)"  # and not in a line of code
_JOIN = rf"""["'*]{{0,2}}(?: ?[:→]| [-—|](?= )|{_EQUALS}|{_COPULA}:?|{_NO_COPULA})"""
_HEADING = rf"(?:^[^\w\n]{{0,8}}+(?:(?:the|my) )?(?:{any_word('right')} ?)?|\bfinal ){_ANSWER} *+$"
MARKER = rf"{_ANSWER}{_ASIDE}{_JOIN}|{_HEADING}"
"""What announces an answer. It is for patterns that ignore letter case and match in any line."""
HASHES = r"(?<!#)####(?![ \t]*+(?:[a-z]{2}|#|\d++[.)] ))"
"""GSM8K's marker, unless it starts a heading."""
PRONOUN = r"(?:it|this|that|the|there|they|he|she|we|you|i|so|because|since)\b"
"""A word with which an explanation starts, after an answer."""
CORRECTION = re.compile(
    r"\b(?:wait|oops|hmm+|actually|mistake|correction|on second thought|recomput|recalculat"
    r"|mis(?:count|read|calculat)|(?:is|was|'s) (?:wrong|incorrect|not (?:right|correct))|no[,:] )",
    re.I,
)

_OF_ANOTHER = re.compile(
    rf"(?:(?<![a-zà-ÿа-я]){any_word('wrong')} ?(?:final )?|\bthis |\bstudent's "
    r"|\b(?:if|whether|unless|suppose|assume|assuming) (?:that )?the (?:\w+ )?)\Z",
    re.I,
)
_APPRAISAL = re.compile(
    r"(?<=is) (?:\w+ly |indeed )?(?:correct|right|reasonable|consistent|confirmed|verified)\b", re.I
)
_NEXT_QUESTION = re.compile(rf"\n[#\[ ]{{0,8}}{any_word('question')}(?: \d{{1,3}})?[:\]]")
_LEAD_IN = re.compile(r"[\s:]*+(?:(?<=\n)[-*•] (?![\d$]))?")
_BLANK = re.compile(r"(?:\s|\\[,; ]|\\q?quad|\\[hv]?phantom\{[^{}]*+\})*+")
_TAG = re.compile(r"<(/?)(?:final_)?answer>", re.I)
_FINAL = re.compile(rf"\bfinal answer|{CORRECTION.pattern}", re.I)
_STYLE = re.compile(
    r"\\(?:text(?:bf|it|rm|tt|normal)?|mbox|math(?:rm|bf|it|sf)|boldsymbol|emph) ?\{([^{}]*+)\}"
    r"|</?(?:b|i|u|em|strong|mark)>"
)
_WRAPPED = re.compile(
    r"""(?:"([^"]*+)"|'(.*)'|\$\$?([^$]++)\$\$?|\\[(\[](.*)\\[)\]])[.!]?|"([^"]*+)" ?[,}].*""", re.S
)

Finder = Callable[[str], str | None]


class Unclear(Exception):
    """A reply announces an answer, and it is not clear which."""


def marker(*others: str) -> re.Pattern[str]:
    return re.compile("|".join([MARKER, *others]), re.I | re.M)


def find_answer(reply: str, announced: Finder, unannounced: Finder) -> str | None:
    """The answer in tags, or else the announced one, or else what `unannounced` finds.

    A model may run on into a question of its own. What it announced before that stands. If it had
    announced nothing, the question may be a restatement, so the two parts must not disagree.
    """

    def declared(text: str) -> str | None:
        answers = {announced(held) or unannounced(held) for held in tagged(text)} - {None}
        if len(answers) > 1:
            raise Unclear
        return answers.pop() if answers else announced(text)

    text = cleaned(reply)
    own = _NEXT_QUESTION.split(text, maxsplit=1)[0].strip()
    try:
        if (answer := declared(own)) is not None:
            return answer
        answer = unannounced(own)
        if own == text or (answer is not None and len(own.split()) == 1):
            return answer
        later = declared(text) or unannounced(text)
    except Unclear:
        return None
    return later if answer in (None, later) else None


def tagged(text: str) -> list[str]:
    """What each `<answer>` holds. A stop string may have taken the last closing tag."""
    if "<" not in text:
        return []
    pieces = _TAG.split(text)[1:]
    held = (piece for slash, piece in zip(pieces[::2], pieces[1::2], strict=True) if not slash)
    return list(dict.fromkeys(piece.strip() for piece in held if piece.strip()))


def markers(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Those that announce the reply's own answer: not "a wrong answer is", nor "if the answer is".

    After any of them, "the answer is correct" only looks back.
    """
    own: list[re.Match[str]] = []
    for found in pattern.finditer(text) if not text.isdecimal() else ():
        is_of_another = _OF_ANOTHER.search(text[max(0, found.start() - 40) : found.start()])
        if not is_of_another and not (own and _APPRAISAL.match(text, found.end())):
            own.append(found)
    return own


def announcements(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    """What follows each marker up to the next, from the last to the first."""
    end = len(text)
    for found in reversed(markers(pattern, text)):
        after = text[found.end() : end]
        yield after[_LEAD_IN.match(after).end() :]  # type: ignore[union-attr]
        end = found.start()


def line_after(pattern: re.Pattern[str], text: str) -> str | None:
    """The rest of the line after the last marker, or the next line if the marker ends its own."""
    last = next(announcements(pattern, text), None)
    return None if last is None else last.partition("\n")[0].strip()


def boxes(text: str) -> list[tuple[int, str]]:
    """Where each `\\boxed{…}` that is not empty starts, and what it holds."""
    found, depth, start, inside = [], 0, 0, 0
    for token in re.finditer(r"\\(?:boxed|fbox) ?(\{|(?= ?[^\s{]) ?[^$\s]*)|\\.|[{}]", text):
        if token[1] == "{" and not depth:
            depth, start, inside = 1, token.start(), token.end()
        elif token[1] is not None and not depth:
            found.append((token.start(), token[1]))
        elif depth and "{" in (token[0], token[1]):
            depth += 1
        elif depth and token[0] == "}":
            depth -= 1
            if not depth:
                found.append((start, text[inside : token.start()]))
    if depth:
        raise Unclear
    return [(start, held.strip()) for start, held in found if not _BLANK.fullmatch(held)]


def final_boxes(text: str) -> list[str]:
    """The boxes after the last "final answer" or correction that has any, or else all of them."""
    found = boxes(text) if "box" in text else []
    if len(found) > 1:
        finals = _FINAL.finditer(text, 0, found[-1][0])
        after = max((final.end() for final in finals), default=0)
        found = [box for box in found if box[0] >= after]
    return list(dict.fromkeys(held for _, held in found))


def after_boxes(text: str) -> str:
    return text[max(text.rfind("\\boxed"), text.rfind("\\fbox"), 0) :]


def unstyled(text: str) -> str:
    """Without the LaTeX and HTML that only choose a font."""
    for _ in range(3) if "\\" in text or "<" in text else ():
        text = _STYLE.sub(lambda found: found[1] or "", text)
    return text


def unquoted(value: str) -> str:
    """Without the quotes or dollar signs around all of it, or around a value of broken JSON."""
    for _ in range(3):
        if wrapped := _WRAPPED.fullmatch(value := value.strip()):
            value = next(filter(None, wrapped.groups()), "")
    return value.strip()
