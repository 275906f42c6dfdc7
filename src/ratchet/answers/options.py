"""Keys for questions with fixed options: multiple choice, and yes or no."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ratchet.answers.reply import (
    CORRECTION,
    PRONOUN,
    Unclear,
    after_boxes,
    after_opening_reasoning,
    announcements,
    cleaned,
    final_boxes,
    find_answer,
    marker,
    memoised,
    normalised,
    preceding,
    tagged,
    unstyled,
    without_reasoning,
)

# Multiple choice.

NEARBY = 48
"""Characters on either side of a letter in which the words about it are looked for."""

_OPTION = r"(?:option|choice|letter|opción|opção|opzione|вариант|选项|選択肢)s?"
_MARKER = marker()
_NAMED_OPTION = re.compile(
    r"(?:^|\b(?:correct|right|best|final|my) )(?:choice|option)s?(?: is\b| are\b| ?[:=])",
    re.I | re.M,
)
_DECORATION = re.compile(r"\\[()\[\] ,;]|[$*_`\"]|(?<!\w)'|'(?!\w)")
_LETTER = re.compile(r"(?<![A-Za-zà-ÿ0-9'\\])(?<!\w[-.&])[A-Za-z](?![A-Za-zà-ÿ0-9'+#]|[-.&]\w)")
_OPENS = re.compile(rf"[\s(\[{{]*+(?:(?:the|la|a|die|l')\s?)??(?:{_OPTION}[ :(\[]*+)?", re.I)
_CUE = re.compile(rf"(?:{_OPTION}:? ?\(?|[(\[])\Z", re.I)
_LEADS_TO = re.compile(r"\b(?:is|be|it's|choose|pick|select|with|to|so|thus|therefore),? \Z", re.I)
_CHOSEN = re.compile(
    rf"\b(?:I|we)(?: \w+|'d|'ll)? (?:choose|pick|select|go with) (?:{_OPTION} )?\(?\Z", re.I
)
_ENDS_CLAUSE = re.compile(r"[)\]}]| *+(?:[.,;:!(\n]|\Z)")
_VERB_OR_LINK = re.compile(
    r" (?:is|are|was|seems|fits|would|must|should|can|cannot"
    r"|and|or|since|because|as|the|for|given|based|due)\b"
)
_AFFIRMED = re.compile(
    r"\)? (?:is |are |must be |seems )?(?:the )?(?:correct|right|best|answer)\b"
    r"(?! (?:only|if|about|in|that))"
)
_DENIED_BEFORE = re.compile(
    rf"(?:\bnot|n't(?: be)?|cannot be|rules? out|eliminate|than|instead of) (?:{_OPTION} )?\(?\Z",
    re.I,
)
_DENIED_AFTER = re.compile(
    r"\)? (?:(?:is|are|was|seems|would be|must be|can be) (?:\w+ly )?"
    r"(?:not|wrong|incorrect|ruled out|excluded|eliminated|tempting|unlikely)"
    r"|isn't|can't|cannot|does not|doesn't|fails)\b"
)
_LISTED = re.compile(r"\)?(?: ?[,&;+] ?(?:and )?| and | ?\n| )(?:option )?\(?", re.I)
_EITHER = re.compile(r"\)?(?: ?/ ?|,? or )(?:option )?\(?", re.I)
_RUN = re.compile(r"[\s(\[]*+([A-J]{2,})[\s)\].]*+(?:\n|\Z)")
_ALONE = re.compile(rf"[\s(\[]*+(?i:{_OPTION} \(?)?([A-Za-z])[\s)\].]*+")
_OPENING = re.compile(r"[\s*_($\[]*+([A-Z])[*_]*+(?:[).:\]][*_]*+\s|\n)")
_CLOSING = re.compile(
    rf"(?:\n *+|(?i:(?:\n|\. )(?:correct )?{_OPTION} |\bans(?:wer)?[ .:]++))\(?([A-Z])[).]*+\Z"
)
_OF_A_LIST = re.compile(rf"(?i:{_OPTION} )?\(?[A-Z][).]*+\n")
_ITEM = re.compile(r"^[- (]*+([A-Z])[).:] ", re.M)
_SECOND = re.compile(r"\n[ (]*+B[).:]")


class _Mention(NamedTuple):
    """A letter that names an option, with the text on either side of it."""

    letter: str
    start: int
    before: str
    after: str

    @property
    def is_denied(self) -> bool:
        return bool(_DENIED_BEFORE.search(self.before) or _DENIED_AFTER.match(self.after))

    @property
    def is_chosen(self) -> bool:
        return bool(_AFFIRMED.match(self.after) or _CHOSEN.search(self.before))

    @property
    def is_pointed_to(self) -> bool:
        concludes = _LEADS_TO.search(self.before) and _ENDS_CLAUSE.match(self.after)
        return bool(concludes or _CUE.search(self.before)) or self.is_chosen


@memoised
def choice(reply: str) -> str | None:
    """Return the letter that the reply opens with, or else the one that it last announces."""
    letters = _given_first(reply) or find_answer(reply, _announced, _unannounced)
    return letters if letters and len(letters) == 1 else None


@memoised
def choices(reply: str) -> str | None:
    """Return all the letters that the reply gives, in order, as in `A,C`."""
    return find_answer(reply, _announced_several, _unannounced_several)


def _given_first(reply: str) -> str | None:
    """Return the letter that opens a reply.

    An "A." at the very start may open a review of all the options, so it decides nothing.
    """
    text = after_opening_reasoning(reply)
    opening = _OPENING.match(text)
    if opening is None or (opening[1] == "A" and not text.startswith(" ")):
        return None
    if "(" in opening[0] and not re.match(r"[^a-z]", text[opening.end() :]):
        return None  # as in "(B) is wrong"
    return opening[1] if opening[1] in "ABCDEFGHJ" else None


choice.settled = lambda text: _given_first(text) is not None  # type: ignore[attr-defined]


def _bare(text: str) -> str:
    return _DECORATION.sub("", unstyled(text)).strip()


def _mentions(text: str) -> Iterator[_Mention]:
    """Yield the letters that name an option, unlike the words "A" and "I" or a variable "x"."""
    for found in _LETTER.finditer(text):
        letter, start = found[0], found.start()
        before, after = preceding(text, start, NEARBY), text[start + 1 : start + NEARBY]
        is_cued = bool(_CUE.search(before))
        if letter.islower():
            is_option = (is_cued or not before) and bool(_ENDS_CLAUSE.match(after))
        elif letter in "AI" and re.match(r" [^\W\d]{2}| [a-z]", after) and not is_cued:
            is_option = letter == "A" and bool(_VERB_OR_LINK.match(after))
        else:
            is_option = True
        if is_option:
            yield _Mention(letter.upper(), start, before, after)


def _announced(text: str) -> str | None:
    """Return the letters in the last boxes, or after the last marker that has any."""
    boxed = final_boxes(text)
    if boxed and not CORRECTION.search(after_boxes(text)):
        letters = "".join(_stated(_bare(box)) or "" for box in boxed)
        if letters:
            return _joined(letters.replace(",", ""))
    text = _bare(text)
    for pattern in (_MARKER, _NAMED_OPTION):
        for announced in announcements(pattern, text):
            if stated := _stated(announced.partition("\n")[0]):
                return stated
    return _stated(_bare(boxed[-1])) if boxed else None


def _stated(line: str) -> str | None:
    """Return the letters that a line opens with, or else the one option that it points to."""
    mentions = list(_mentions(line))
    if listed := _listed(line, mentions):
        return listed
    pointed = {each.letter for each in mentions if each.is_pointed_to and not each.is_denied}
    if len(pointed) > 1 or (not pointed and any(each.is_denied for each in mentions)):
        raise Unclear
    if pointed and len(mentions) > 1 and _EITHER.fullmatch(_gap(line, *mentions[-2:])):
        raise Unclear
    return pointed.pop() if pointed else None


def _gap(line: str, left: _Mention, right: _Mention) -> str:
    return line[left.start + 1 : right.start]


def _listed(line: str, mentions: list[_Mention]) -> str | None:
    """Return the list of letters that opens a line, if one does."""
    if not mentions or not _OPENS.fullmatch(line[: mentions[0].start]) or mentions[0].is_denied:
        return None
    letters = mentions[0].letter
    for previous, mention in pairwise(mentions):
        gap = _gap(line, previous, mention)
        if _EITHER.fullmatch(gap):
            raise Unclear
        if mention.is_denied or not _LISTED.fullmatch(gap):
            break
        letters += mention.letter
    return _joined(letters)


def _joined(letters: str) -> str:
    return ",".join(sorted(set(letters)))


def _unannounced(text: str) -> str | None:
    """Return a letter that stands alone at either end, or the only one that is called correct."""
    text = _bare(text)
    alone = _ALONE.fullmatch(text) or (None if _SECOND.search(text) else _OPENING.match(text))
    last_lines = "\n".join(text[-4 * NEARBY :].split("\n")[-2:])
    if found := alone or (None if _OF_A_LIST.match(last_lines) else _CLOSING.search(last_lines)):
        return found[1].upper()
    chosen = {each.letter for each in _mentions(text) if each.is_chosen and not each.is_denied}
    return chosen.pop() if len(chosen) == 1 else None


def _announced_several(text: str) -> str | None:
    last = next(announcements(_MARKER, _bare(text)), None)
    held = _bare(" ".join(final_boxes(text))) or last
    return (held and _run_or_items(held)) or _announced(text)


def _unannounced_several(text: str) -> str | None:
    text = _bare(text)
    line = text.partition("\n")[0]
    return _run_or_items(text) or _listed(line, list(_mentions(line))) or _unannounced(text)


def _run_or_items(text: str) -> str | None:
    """Return letters that are run together, as in "AC", or that each open a line."""
    if run := _RUN.match(text):
        return _joined(run[1]) if len(set(run[1])) == len(run[1]) else None
    items = _ITEM.findall(text.partition("\n\n")[0])
    return _joined("".join(items)) if len(items) > 1 else None


# Yes or no: as a task's answer, and as a judge's verdict.

TRUTHS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
VERDICTS = TRUTHS | {"correct": "yes", "incorrect": "no", "wrong": "no"}

_TRUTH_MARKER = marker("^A:")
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
_LONE_TRUTH = re.compile(
    r"(?:^|(?<=[.!?:,;] )|(?<=\bso )|(?<=\bsay ))[\"'\[(]*+(yes|no)[\"'\])]*+(?=[.!,;:]| *+$)",
    re.I | re.M,
)
_CONCLUSION = re.compile(
    r"(?:^|(?<=[.!] ))(?:(?:so|therefore|thus|hence),? )?the (?:proposed )?answer is "
    r"(?P<negated>not |in)?correct[.!]?\Z",
    re.I | re.M,
)
_BOTH = re.compile(r"\byes\W{0,3}(?:/|\||or\b)[\W]{0,3}(?:verdict: )?no\b", re.I)


@memoised
def boolean(reply: str) -> str | None:
    """Return `yes` or `no`, if the reply announces, opens or ends with yes, true, no or false."""
    return find_answer(reply, _announced_truth, _unannounced_truth)


def _first_truth(text: str, truths: dict[str, str] = TRUTHS) -> str | None:
    """Return yes or no, if the text opens with one of these words as a clause of its own."""
    word = _FIRST_WORD.match(text)
    return truths.get(word[1].lower()) if word else None


def _announced_truth(text: str) -> str | None:
    words = ", ".join(final_boxes(text)) or next(announcements(_TRUTH_MARKER, text), "")
    line = unstyled(words.partition("\n")[0])
    if _BOTH.search(line) or (_first_truth(line) is None and _TRUTH.search(line)):
        raise Unclear
    return _first_truth(line)


def _unannounced_truth(text: str) -> str | None:
    """Return the last line's word, or else the opening one, unless a correction contradicts it."""
    if last := TRUTHS.get(text.rpartition("\n")[2].strip(" .!\"'").lower()):
        return last
    opening = _first_truth(text)
    if correction := CORRECTION.search(text, len("no, ")):
        later = {word.lower() for word in _LONE_TRUTH.findall(text, correction.start())}
        return None if later - {opening} else opening
    return opening


def verdict(reply: str, judged: str = "", is_cut: bool = False) -> bool | None:
    """Return a judge's own verdict, however it was asked. None where that is not clear.

    It is the stated verdict; or else a yes or no that ends the reply; or else one that opens it
    and is never contradicted. Only a stated one counts in a reply that `is_cut` off. If the
    `judged` reply states a verdict too, the judge may echo that without quotation marks, so its
    own must start a sentence, and must not be contradicted.
    """
    word = _verdict_word(normalised(without_reasoning(reply)), normalised(judged).strip(), is_cut)
    return None if word is None else word == "yes"


def _verdict_word(reply: str, judged: str, is_cut: bool) -> str | None:
    if _RULING.search(judged):
        own = _OPENING_RULING.findall(_unquoted(reply.replace(judged, "")))
        words = {VERDICTS[word.lower()] for word in own}
        return words.pop() if len(words) == 1 else None
    text = cleaned(_unquoted(reply) if _RULING.search(_unquoted(reply)) else reply)
    if (stated := _stated_verdict(text)) or is_cut:
        return stated
    if (held := _held(text)) is not None:
        return _first_truth(unstyled(held), VERDICTS)
    announced = next(announcements(_TRUTH_MARKER, text), "").partition("\n")[0]
    text = _BOTH.sub("", text)
    alone = list(_LONE_TRUTH.finditer(text))
    if alone and not text[alone[-1].end() :].strip(" .!"):
        return alone[-1][1].lower()
    if conclusion := _CONCLUSION.search(text[-200:]):
        return "no" if conclusion["negated"] else "yes"
    if _VERDICT.search(text):
        return None
    if not _BOTH.search(announced) and (truth := _first_truth(announced)):
        return truth
    opening = _first_truth(text, VERDICTS)
    is_contradicted = any(word[1].lower() != opening for word in alone)
    has_doubts = opening == "yes" and re.search(r"\b(?:however|but|wait)\b", text, re.I)
    return None if is_contradicted or has_doubts else opening


def _unquoted(text: str) -> str:
    """Remove each quotation or piece of code that states a verdict."""
    return _QUOTATION.sub(lambda quote: "" if _RULING.search(quote[0]) else quote[0], text)


def _held(text: str) -> str | None:
    """Return what the last `<answer>` tag or box holds."""
    try:
        return next(reversed(tagged(text) or final_boxes(text)), None)
    except Unclear:
        return None


def _stated_verdict(text: str) -> str | None:
    """Return the word after the last "Verdict:"."""
    line = unstyled(next(announcements(_VERDICT, text), "").partition("\n")[0])
    return None if _BOTH.search(text.rpartition("\n")[2]) else _first_truth(line, VERDICTS)
