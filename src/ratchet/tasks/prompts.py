"""A row's prompt: from a template, or from its context, question, options and key."""

import re
from collections.abc import Mapping, Sequence

from ratchet import answers
from ratchet.answers.key import Key
from ratchet.records.columns import listing
from ratchet.records.row import Row, tidy_name
from ratchet.tasks.choices import Options

LONG_TEXT_WORDS = 8
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


def placeholders(template: str) -> list[str]:
    return [tidy_name(found[1]) for found in _PLACEHOLDER.finditer(template) if found[1]]


def filled(template: str, row: Row, special: Mapping[str, str]) -> str:
    """It is filled in one pass, so that a cell is only ever text. `{{` and `}}` are braces."""

    def cell(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0][0]
        name = tidy_name(found[1])
        if name in special:
            return special[name]
        if name not in row.fields:
            cause = f"the template's {found[0]} is not a column; {listing(row)}"
            raise row.error(f"{cause}. Write {{{{ and }}}} for braces")
        return as_text(row.fields[name])

    return _PLACEHOLDER.sub(cell, template)


def as_text(value: object) -> str:
    """The parts of a list or an object each get a line."""
    if isinstance(value, dict):
        return "\n".join(f"{name}: {as_text(part)}" for name, part in value.items())
    if isinstance(value, list):
        return "\n".join(map(as_text, value))
    return "" if value is None else str(value)


def joined(pieces: Sequence[str]) -> str:
    """The pieces of a prompt, without any that another one quotes."""
    distinct: dict[str, str] = {}
    for piece in filter(str.strip, pieces):
        distinct.setdefault(piece.strip(), piece)
    quoted = {
        text for text in distinct for other in distinct.keys() - {text} if quotes(other, text)
    }
    return "\n\n".join(piece for text, piece in distinct.items() if text not in quoted)


def quotes(text: str, piece: str) -> bool:
    """As whole words: "15" does not quote "5"."""
    start = text.find(piece)
    while start >= 0:
        edges = text[max(0, start - 1) : start], text[start + len(piece) : start + len(piece) + 1]
        if not any(edge.isascii() and edge.isalnum() for edge in edges):
            return True
        start = text.find(piece, start + len(piece))
    return False


def is_long(text: str) -> bool:
    """Scripts such as Chinese have no spaces, and a word in about two signs."""
    words = re.findall(r"[\u3000-\u9fff]{2}|[^\W\d_]{2,}+", text[:2000])
    return len(words) >= LONG_TEXT_WORDS


def instruction(
    key: Key, prompt: str, golds: tuple[str, ...], options: Options | None, worked: bool
) -> str:
    """A last line that asks for the form which the key reads."""
    if key is answers.math:
        return "\n\nPut the final answer in \\boxed{}."
    if key is answers.choice and options and worked:
        return '\n\nEnd with "Answer:" and the letter of the right option.'
    if key is answers.choice and options:
        return "\n\nAnswer with the letter of the right option."
    if key is answers.choices and options:
        return '\n\nOne or more options are right. End with "Answer:" and all of their letters.'
    is_flag = key is answers.boolean and golds and golds[0].lower() in ("true", "false")
    if is_flag and not re.search(r"\b(yes|true|false)\b", prompt, re.I):
        return "\n\nAnswer yes or no."
    return ""
