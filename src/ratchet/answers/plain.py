"""Keys for text: whole replies, short phrases, sentences and regular expressions."""

import re
from functools import partial

from ratchet.answers.reply import (
    PRONOUN,
    Finder,
    announcements,
    cleaned,
    final_boxes,
    find_answer,
    marker,
    markers,
    memoised,
    named,
    tagged,
    unquoted,
    unstyled,
    without_reasoning,
)
from ratchet.errors import InputError

_MARKER = marker("^A:", r"^#### (?=.*+\Z)")
_LEAD_UP = re.compile(r"\W*+(?:(?:the|my) )?(?:final |correct )?", re.I)
EXPLANATION = re.compile(
    rf"""\n|(?:(?<=[a-z]{{2}})|(?<="))\. (?=[A-Z])(?i:{PRONOUN})"""
    r"|,? because |, (?:since|as|which) "
)
"""Where an announced answer ends, and what is said about it begins."""


def exact(reply: str) -> str | None:
    """Return the reply as it is. Only a blank one has no answer."""
    return reply if reply.strip() else None


@memoised
def text(reply: str, *, unlabelled: bool = False) -> str | None:
    """Return the whole reply, without regard to letter case, spacing, emphasis or a final stop.

    `<answer>` tags outrank the rest. If the reply is read `unlabelled`, as it is against a gold
    answer, an opening label such as "Answer:" is left out.
    """
    words = cleaned(reply)
    labels = markers(_MARKER, words) if unlabelled else []
    if held := tagged(words):
        words = " | ".join(held)
    elif labels and _LEAD_UP.fullmatch(words, 0, labels[0].start()):
        words = words[labels[0].end() :].lstrip(": \n") or words
    return _tidy(unquoted(words.removesuffix(".")).strip('". ') or words).lower() or None


def _tidy(words: str) -> str:
    return " ".join(words.split()).removesuffix(".").rstrip()


def phrase(reply: str, *, whole: bool = False) -> str | None:
    """Return the words that the reply announces as its answer, or else all of it, in lower case.

    They end where an explanation begins, unless they are taken `whole`.
    """
    words = cased_phrase(reply, whole=whole)
    return words and words.lower()


@memoised
def cased_phrase(reply: str, *, whole: bool = False) -> str | None:
    """Read as `phrase` does, but keep letter case, which tells Co from CO."""

    def announced(part: str) -> str | None:
        words = ", ".join(final_boxes(part)) or next(announcements(_MARKER, part), "")
        return _words(words if whole else EXPLANATION.split(words, maxsplit=1)[0])

    return find_answer(reply, announced, _words)


def _words(written: str) -> str | None:
    """Return a phrase without its fonts, quotes and closing punctuation."""
    words = unquoted(unstyled(written).rstrip(".! \n")).replace('"', "")
    return _tidy(words.rstrip(".! ")) or _tidy(written) or None


def _last_match(compiled: re.Pattern[str], reply: str) -> str | None:
    matches = list(compiled.finditer(without_reasoning(reply)))
    if not matches:
        return None
    return (matches[-1][min(1, compiled.groups)] or "").strip() or None


def pattern(expression: str) -> Finder:
    """Make a key that takes a regular expression's last match, or that match's first group."""
    try:
        return named(f"regex:{expression}", partial(_last_match, re.compile(expression)))
    except re.error as error:
        raise InputError(
            f"the key's regular expression {expression!r} is not valid: {error}"
        ) from None


# The key for a model that answers in a whole sentence.

LONGEST = 1000
"""A reply with more characters is more than a sentence and its explanation."""

_COPULA = re.compile(r" (?:is|are|was|were) ")
_SENTENCE_END = re.compile(r"(?:(?<=[a-z]{2}\.)|(?<=[!?]))\s+|\n")
_OPTIONS = re.compile(r"\b(?:or|of these|which of|among|between)\b", re.I)
_DOUBT = re.compile(r"\b(?:but|however|actually|wait|although|though|correction)\b|\?", re.I)
_FILLERS = re.compile(
    r"the|an?|of|s|it|they|that|this|answer|is|are|was|were|what|which|who|where|when|how"
)


def sentence(reply: str, *, question: str = "") -> str | None:
    """Read as `phrase` does, but keep only what a sentence adds to the `question`.

    So "The capital of Australia is Canberra" gives "canberra".
    """
    words = cased_phrase(reply)
    if words is None or len(words) > LONGEST or _DOUBT.search(words):
        return words and words.lower()
    asked, sentences = _word_set(question), _SENTENCE_END.split(words)
    # Among several sentences, only one that has most of the question can be answering it.
    fewest = len(asked) // 2 + 1 if len(sentences) > 1 else 0
    added = {_added(each, asked, fewest) for each in sentences} - {None}
    return added.pop() if len(added) == 1 else words.lower()


def for_prompt(prompt: str) -> Finder:
    """Return the key `sentence` for the question in a prompt.

    If the question names the options, either side of an "is" may be the answer, so both stay.
    """
    sentences = _SENTENCE_END.split(prompt.strip())
    question = next((each for each in reversed(sentences) if "?" in each), sentences[-1])
    return named(
        "sentence", partial(sentence, question="" if _OPTIONS.search(question) else question)
    )


sentence.__dict__["for_task"] = for_prompt


def _added(words: str, asked: set[str], fewest: int) -> str | None:
    """Return one side of an "is", if the other side only restates the question.

    The restating side must have at least `fewest` of the question's words, and no others.
    """

    def restates(side: str, fewest: int) -> bool:
        return _word_set(side) <= asked and len(_word_set(side)) >= fewest

    words = EXPLANATION.split(words, maxsplit=1)[0]
    for copula in _COPULA.finditer(words):
        before, after = words[: copula.start()], words[copula.end() :]
        last_clause = before.rpartition(", ")[2]
        if restates(before, fewest) or restates(last_clause, max(1, fewest)):
            return None if restates(after, 0) else phrase(after, whole=True)
        if restates(after, max(1, fewest)):
            return phrase(before, whole=True)
    return None


def _word_set(text: str) -> set[str]:
    return {word for word in re.findall(r"\w+", text.lower()) if not _FILLERS.fullmatch(word)}
