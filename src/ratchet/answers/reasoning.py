"""Takes reasoning and special tokens off a reply. They are known by their shape, outside code."""

import re

_THOUGHT = r"[\w:]{0,24}?(?:think|thought|reason|scratchpad|analysis)\w{0,12}"
_ENDING = r"(?:/|(?:end|stop|close)_)"
_OPEN = (
    rf"(?:<\|?|◁)(?!{_ENDING}){_THOUGHT}(?:\|?>|▷)|\[think\]"
    r"|<\|channel\|?>(?:analysis|commentary|thought)"
)
_CLOSE = (
    rf"(?:<\|?|◁|\[){_ENDING}{_THOUGHT}(?:\|?>|▷|\])"
    r"|<\|channel\|>final<\|message\|>|<channel\|>|assistantfinal"
)
_SPECIAL = (
    r"<[|｜][^\s<>|｜]{1,40}[|｜]>|<\w{1,20}\|>|</?s>|\[/?INST\]"
    r"|<(?:\w{1,12}_of_\w{1,12}|eos|bos|pad|unk|eot)>"
)
_ROLE = r"(?:(?:assistant|model)\b(?=\n|<))?"
_IN_CODE = r"```(?:(?!```).)*+```(?!\w)|`[^`\n]{1,200}+`"
_QUOTED = r"""(?P<quote>["'`])[<◁\[][^\s"'`]{1,40}+(?P=quote)"""

_IN_JSON = r'(?<=[{\[,:])\s*+"(?:[^"\\\n]++|\\.)*+"(?=\s*+[,:}\]])'
_FLAGS = re.I | re.S
_OPENING = re.compile(_OPEN, _FLAGS)
_CLOSING = re.compile(rf"{_QUOTED}|(?P<close>{_CLOSE})", _FLAGS)
_TAG = re.compile(
    rf"{_IN_CODE}|{_IN_JSON}|{_QUOTED}"
    rf"|(?P<close>{_CLOSE})|(?P<open>{_OPEN})|(?P<special>{_SPECIAL}){_ROLE}",
    _FLAGS,
)
_MAY_HAVE_TAGS = re.compile(r"[<◁\[]|assistantfinal")
_HOLDS_ANSWER = re.compile(r"(?:(begin|start)|end)_(?:of_)?(?:box|answer)", re.I)
_ENDS_TURN = re.compile(r"end|eo[stm]|return|/s\b|user|\[INST", re.I)


def without_reasoning(reply: str) -> str:
    """What follows the last reasoning, up to the end of the turn or to reasoning that never ends.

    A chat template may have opened the reasoning, so a closing tag alone ends it too.
    """
    if not _MAY_HAVE_TAGS.search(reply):
        return reply
    said: list[str] = []
    place = copied = 0
    while tag := _TAG.search(reply, place):
        place = tag.end()
        if not (tag["open"] or tag["close"] or tag["special"]):
            continue
        before, copied = reply[copied : tag.start()], place
        said += [before] if said or before.strip() else []
        if tag["open"] and (closing := _closing(reply, place)):
            said, place, copied = [], closing.end(), closing.end()
        elif tag["close"]:
            said = []
        elif tag["special"] and (held := _HOLDS_ANSWER.search(tag["special"])):
            said.append("<answer>" if held[1] else "</answer>")
        elif tag["open"] or (said and _ENDS_TURN.search(tag["special"])):
            return "".join(said)
    return "".join([*said, reply[copied:]])


def _closing(reply: str, start: int) -> re.Match[str] | None:
    """Reasoning may leave a fence open, so there only quotes make a tag text."""
    return next((tag for tag in _CLOSING.finditer(reply, start) if tag["close"]), None)


def after_opening_reasoning(reply: str) -> str:
    """What follows a reasoning block that opens the reply. Later text cannot change that."""
    reply_alone = reply.lstrip()
    if not (opening := _OPENING.match(reply_alone)):
        return reply
    closing = _closing(reply_alone, opening.end())
    return reply_alone[closing.end() :] if closing else ""


def split_reasoning(reply: str) -> tuple[str, str]:
    """The reasoning that a reply starts with, which its template may have opened, and the rest."""
    text = reply.lstrip()
    if opening := _OPENING.match(text):
        start, closing = opening.end(), _closing(text, opening.end())
        if closing is None:
            return text[start:].strip(), ""
    else:
        tags = (tag for tag in _TAG.finditer(text) if tag["open"] or tag["close"])
        start, closing = 0, next(tags, None) if _MAY_HAVE_TAGS.search(text) else None
        if closing is None or closing["open"]:
            return "", reply
    return text[start : closing.start()].strip(), text[closing.end() :].lstrip()


def may_open_reasoning(text: str) -> bool:
    """Whether this text is blank, or could be the start of a reasoning block's opening."""
    return re.fullmatch(r"(?:[<◁][\w|>:]*|\[[a-z]*)?", text.lstrip(), re.I) is not None
