"""Keys for multiple choice."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ratchet.answers.reasoning import after_opening_reasoning
from ratchet.answers.reply import (
    CORRECTION,
    Unclear,
    after_boxes,
    announcements,
    final_boxes,
    find_answer,
    marker,
    unstyled,
)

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


def choice(reply: str) -> str | None:
    """The letter that the reply opens with, or else the one that it last announces."""
    letters = _given_first(reply) or find_answer(reply, _announced, _unannounced)
    return letters if letters and len(letters) == 1 else None


def choices(reply: str) -> str | None:
    """For several right options: the letters that the reply gives, in order, as in `A,C`."""
    return find_answer(reply, _announced_several, _unannounced_several)


def _given_first(reply: str) -> str | None:
    """An "A." at the very start may open a review of all the options, so it decides nothing."""
    said = after_opening_reasoning(reply)
    opening = _OPENING.match(said)
    if opening is None or (opening[1] == "A" and not said.startswith(" ")):
        return None
    if "(" in opening[0] and not re.match(r"[^a-z]", said[opening.end() :]):
        return None  # as in "(B) is wrong"
    return opening[1] if opening[1] in "ABCDEFGHJ" else None


choice.settled = lambda text: _given_first(text) is not None  # type: ignore[attr-defined]


def _bare(text: str) -> str:
    return _DECORATION.sub("", unstyled(text)).strip()


def _mentions(text: str) -> Iterator[_Mention]:
    """Letters that name an option, unlike the words "A" and "I", or the "a" and "x" of prose."""
    for found in _LETTER.finditer(text):
        letter, start = found[0], found.start()
        before, after = text[max(0, start - NEARBY) : start], text[start + 1 : start + NEARBY]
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
    boxed = final_boxes(text)
    if boxed and not CORRECTION.search(after_boxes(text)):
        letters = {_stated(_bare(box)) for box in boxed} - {None}
        if letters:
            return _joined("".join(filter(None, letters)).replace(",", ""))
    text = _bare(text)
    for pattern in (_MARKER, _NAMED_OPTION):
        for said in announcements(pattern, text):
            if letters_said := _stated(said.partition("\n")[0]):
                return letters_said
    return _stated(_bare(boxed[-1])) if boxed else None


def _stated(line: str) -> str | None:
    """The letters that a line opens with, or else the one option that its words point to."""
    mentions = list(_mentions(line))
    if not mentions:
        return None
    first, *later = mentions
    if _OPENS.fullmatch(line[: first.start]) and not first.is_denied:
        return _listed(line, first, later)
    pointed = {each.letter for each in mentions if each.is_pointed_to and not each.is_denied}
    if len(pointed) > 1 or (not pointed and any(each.is_denied for each in mentions)):
        raise Unclear
    last = mentions[-1]
    if pointed and len(mentions) > 1 and _EITHER.fullmatch(_gap(line, mentions[-2], last)):
        raise Unclear
    return pointed.pop() if pointed else None


def _gap(line: str, left: _Mention, right: _Mention) -> str:
    return line[left.start + 1 : right.start]


def _listed(line: str, first: _Mention, later: list[_Mention]) -> str:
    listed = [first]
    for mention in later:
        gap = _gap(line, listed[-1], mention)
        if _EITHER.fullmatch(gap):
            raise Unclear
        if mention.is_denied or not _LISTED.fullmatch(gap):
            break
        listed.append(mention)
    return _joined("".join(mention.letter for mention in listed))


def _joined(letters: str) -> str:
    return ",".join(sorted(set(letters)))


def _unannounced(text: str) -> str | None:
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
    mentions = list(_mentions(text.partition("\n")[0]))
    if letters := _run_or_items(text):
        return letters
    if mentions and _OPENS.fullmatch(text[: mentions[0].start]) and not mentions[0].is_denied:
        return _listed(text, mentions[0], mentions[1:])
    return _unannounced(text)


def _run_or_items(text: str) -> str | None:
    """As in "AC", or in a line for each option that is chosen."""
    if run := _RUN.match(text):
        return _joined(run[1]) if len(set(run[1])) == len(run[1]) else None
    items = _ITEM.findall(text.partition("\n\n")[0])
    return _joined("".join(items)) if len(items) > 1 else None
