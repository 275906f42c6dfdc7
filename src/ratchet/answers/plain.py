"""Keys for text: whole replies, short phrases, sentences and regular expressions."""

import re
from functools import partial

from ratchet.answers.cleaning import cleaned
from ratchet.answers.key import Key
from ratchet.answers.reasoning import without_reasoning
from ratchet.answers.reply import (
    PRONOUN,
    announcements,
    final_boxes,
    find_answer,
    marker,
    markers,
    tagged,
    unquoted,
    unstyled,
)
from ratchet.errors import InputError

# Keys for whole replies, short phrases and regular expressions.

_MARKER = marker("^A:", r"^#### (?=.*+\Z)")
_LEAD_UP = re.compile(r"\W*+(?:(?:the|my) )?(?:final |correct )?", re.I)
EXPLANATION = re.compile(
    rf"""\n|(?:(?<=[a-z]{{2}})|(?<="))\. (?=[A-Z])(?i:{PRONOUN})"""
    r"|,? because |, (?:since|as|which) "
)
"""Where an announced answer ends, and what is said about it begins."""


def exact(reply: str) -> str | None:
    """The reply as it is. Only a blank one has no answer."""
    return reply if reply.strip() else None


def text(reply: str, *, unlabelled: bool = False) -> str | None:
    """The whole reply, without regard to letter case, spacing, emphasis or a final full stop.

    `<answer>` tags outrank the rest. If it is read `unlabelled`, as it is against a gold answer, a
    label such as "Answer:" that opens it is no part of it.
    """
    said = cleaned(reply)
    labels = markers(_MARKER, said) if unlabelled else []
    if held := tagged(said):
        said = " | ".join(held)
    elif labels and _LEAD_UP.fullmatch(said, 0, labels[0].start()):
        said = said[labels[0].end() :].lstrip(": \n") or said
    return _tidy(unquoted(said.removesuffix(".")).strip('". ') or said).lower() or None


def _tidy(said: str) -> str:
    return " ".join(said.split()).removesuffix(".").rstrip()


def phrase(reply: str, *, whole: bool = False) -> str | None:
    """The words that the reply announces as its answer, or else all of it, in lower case.

    They end where an explanation begins, unless they are taken `whole`.
    """
    words = cased_phrase(reply, whole=whole)
    return words and words.lower()


def cased_phrase(reply: str, *, whole: bool = False) -> str | None:
    """As `phrase`, but letter case counts, as it does between Co and CO."""

    def announced(said: str) -> str | None:
        words = ", ".join(final_boxes(said)) or next(announcements(_MARKER, said), "")
        return _words(words if whole else EXPLANATION.split(words, maxsplit=1)[0])

    return find_answer(reply, announced, _words)


def _words(said: str) -> str | None:
    words = unquoted(unstyled(said).rstrip(".! \n")).replace('"', "")
    return _tidy(words.rstrip(".! ")) or _tidy(said) or None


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


# The key for a model that answers in a whole sentence.

LONGEST = 1000
"""Characters. A longer reply is more than a sentence and its explanation."""

_COPULA = re.compile(r" (?:is|are|was|were) ")
_SENTENCE_END = re.compile(r"(?:(?<=[a-z]{2}\.)|(?<=[!?]))\s+|\n")
_OPTIONS = re.compile(r"\b(?:or|of these|which of|among|between)\b", re.I)
_DOUBT = re.compile(r"\b(?:but|however|actually|wait|although|though|correction)\b|\?", re.I)
_FILLERS = re.compile(
    r"the|an?|of|s|it|they|that|this|answer|is|are|was|were|what|which|who|where|when|how"
)


def sentence(reply: str, *, question: str = "") -> str | None:
    """As `phrase`, but of "The capital of Australia is Canberra" only what the question lacks."""
    said = cased_phrase(reply)
    if said is None or len(said) > LONGEST or _DOUBT.search(said):
        return said and said.lower()
    asked, sentences = _word_set(question), _SENTENCE_END.split(said)
    # Among several sentences, only one that has most of the question can be answering it.
    fewest = len(asked) // 2 + 1 if len(sentences) > 1 else 0
    added = {_added(each, asked, fewest) for each in sentences} - {None}
    return added.pop() if len(added) == 1 else said.lower()


def for_prompt(prompt: str) -> Key:
    """Where the question names the options, either side may be the answer, so both stay."""
    sentences = _SENTENCE_END.split(prompt.strip())
    question = next((each for each in reversed(sentences) if "?" in each), sentences[-1])
    key = partial(sentence, question="" if _OPTIONS.search(question) else question)
    key.__dict__["__name__"] = sentence.__name__
    return key


sentence.__dict__["for_task"] = for_prompt


def _added(said: str, asked: set[str], fewest: int) -> str | None:
    """One side of an "is", where the other has nothing but `fewest` or more of the asked words."""

    def restates(side: str, fewest: int) -> bool:
        return _word_set(side) <= asked and len(_word_set(side)) >= fewest

    said = EXPLANATION.split(said, maxsplit=1)[0]
    for copula in _COPULA.finditer(said):
        before, after = said[: copula.start()], said[copula.end() :]
        last_clause = before.rpartition(", ")[2]
        if restates(before, fewest) or restates(last_clause, max(1, fewest)):
            return None if restates(after, 0) else phrase(after, whole=True)
        if restates(after, max(1, fewest)):
            return phrase(before, whole=True)
    return None


def _word_set(text: str) -> set[str]:
    return {word for word in re.findall(r"\w+", text.lower()) if not _FILLERS.fullmatch(word)}
