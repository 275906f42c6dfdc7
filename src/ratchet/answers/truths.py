"""Yes or no: as a task's answer, and as a judge's verdict."""

import re

from ratchet.answers.cleaning import cleaned, normalised
from ratchet.answers.reasoning import without_reasoning
from ratchet.answers.reply import (
    CORRECTION,
    PRONOUN,
    Unclear,
    announcements,
    final_boxes,
    find_answer,
    marker,
    tagged,
    unstyled,
)

TRUTHS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
VERDICTS = TRUTHS | {"correct": "yes", "incorrect": "no", "wrong": "no"}

_MARKER = marker("^A:")
_VERDICT = re.compile(r"""\bverdict["']?(?: ?[:=]| is\b:?| [-—] | *+$)""", re.I | re.M)
_RULING = re.compile(rf"\bverdict(?: is)?\W{{1,9}}({'|'.join(VERDICTS)})\b", re.I)
_OPENING_RULING = re.compile(rf"(?:^|[.!?,{{])\W{{0,6}}(?:final )?{_RULING.pattern}", re.I | re.M)
_QUOTATION = re.compile(
    r"""```(?s:.*?)```|`[^`\n]*+`|"[^"\n]*+"|(?<!\w)'[^'\n]*+'(?!\w)|^ *+>.*""", re.M
)
_FIRST_WORD = re.compile(
    rf"[\W_]*+([a-z]++)[*_\"'$]*+[ \t]*+(?:[,.!;:()}}\]\n—]|- |\Z|{PRONOUN})", re.I
)
_TRUTH = re.compile(r"\b(?:yes|no|true|false)\b", re.I)
_ALONE = re.compile(
    r"(?:^|(?<=[.!?:,;] )|(?<=\bso )|(?<=\bsay ))[\"'\[(]*+(yes|no)[\"'\])]*+(?=[.!,;:]| *+$)",
    re.I | re.M,
)
_CONCLUSION = re.compile(
    r"(?:^|(?<=[.!] ))(?:(?:so|therefore|thus|hence),? )?the (?:proposed )?answer is "
    r"(?P<negated>not |in)?correct[.!]?\Z",
    re.I | re.M,
)
_BOTH = re.compile(r"\byes\W{0,3}(?:/|\||or\b)[\W]{0,3}(?:verdict: )?no\b", re.I)


def boolean(reply: str) -> str | None:
    """`yes` or `no`, where the reply announces, opens or ends with yes, true, no or false."""
    return find_answer(reply, _announced, _unannounced)


def _opening(said: str, words: dict[str, str] = TRUTHS) -> str | None:
    word = _FIRST_WORD.match(said)
    return words.get(word[1].lower()) if word else None


def _announced(text: str) -> str | None:
    said = ", ".join(final_boxes(text)) or next(announcements(_MARKER, text), "")
    line = unstyled(said.partition("\n")[0])
    if _BOTH.search(line) or (_opening(line) is None and _TRUTH.search(line)):
        raise Unclear
    return _opening(line)


def _unannounced(text: str) -> str | None:
    """An opening word stands unless a later one, after a correction, says the opposite."""
    if last := TRUTHS.get(text.rpartition("\n")[2].strip(" .!\"'").lower()):
        return last
    opening = _opening(text)
    if correction := CORRECTION.search(text, len("no, ")):
        later = {word.lower() for word in _ALONE.findall(text, correction.start())}
        return None if later - {opening} else opening
    return opening


def verdict(reply: str, judged: str = "", is_cut: bool = False) -> bool | None:
    """Return a judge's own verdict, however it was asked. None where that is not clear.

    It is the stated verdict; or else a yes or no that ends the reply; or else one that opens it
    and is never contradicted. Only a stated one counts in a reply that `is_cut` off. If the
    `judged` reply states a verdict too, the judge may echo that without quotation marks, so its
    own must start a sentence, and must not be contradicted.
    """
    reply, judged = normalised(without_reasoning(reply)), normalised(judged).strip()
    if _RULING.search(judged):
        own = _OPENING_RULING.findall(_unquoted(reply.replace(judged, "")))
        words = {VERDICTS[word.lower()] for word in own}
        return _decision(words.pop()) if len(words) == 1 else None
    text = cleaned(_unquoted(reply) if _RULING.search(_unquoted(reply)) else reply)
    if (stated := _stated(text)) or is_cut:
        return _decision(stated)
    if (held := _held(text)) is not None:
        return _decision(_opening(unstyled(held), VERDICTS))
    announced = next(announcements(_MARKER, text), "").partition("\n")[0]
    text = _BOTH.sub("", text)
    alone = list(_ALONE.finditer(text))
    if alone and not text[alone[-1].end() :].strip(" .!"):
        return alone[-1][1].lower() == "yes"
    if conclusion := _CONCLUSION.search(text[-200:]):
        return not conclusion["negated"]
    if _VERDICT.search(text):
        return None
    if not _BOTH.search(announced) and (said := _opening(announced)):
        return _decision(said)
    opening = _opening(text, VERDICTS)
    is_contradicted = any(word[1].lower() != opening for word in alone)
    has_doubts = opening == "yes" and re.search(r"\b(?:however|but|wait)\b", text, re.I)
    return None if is_contradicted or has_doubts else _decision(opening)


def _unquoted(text: str) -> str:
    """Remove each quotation or piece of code that states a verdict."""
    return _QUOTATION.sub(lambda quote: "" if _RULING.search(quote[0]) else quote[0], text)


def _held(text: str) -> str | None:
    try:
        return next(reversed(tagged(text) or final_boxes(text)), None)
    except Unclear:
        return None


def _stated(text: str) -> str | None:
    line = unstyled(next(announcements(_VERDICT, text), "").partition("\n")[0])
    return None if _BOTH.search(text.rpartition("\n")[2]) else _opening(line, VERDICTS)


def _decision(word: str | None) -> bool | None:
    return None if word is None else word == "yes"
