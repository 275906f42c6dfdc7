"""What a row of a task file asks: its prompt or conversation, and its schema or tools."""

import json
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from ratchet import answers
from ratchet.answers.key import Key
from ratchet.errors import InputError
from ratchet.records.row import Columns, Row, listing, tidy_name
from ratchet.records.text import parse_json
from ratchet.tasks.choices import Options
from ratchet.tasks.form import Form
from ratchet.tasks.messages import Message, are_messages, last_asked, messages_of
from ratchet.tasks.schemas import tools_of

# A row's prompt: from a template, or from its context, question, options and key.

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


# The conversation in a row of a task file.


class Chat(NamedTuple):
    column: str
    earlier: list[Message]
    question: Message
    later: list[Message]
    """Tool calls and their results."""
    reference: str | None
    """A last assistant message, as training files have. The model is never shown it."""


def chat_of(row: Row, columns: Columns, prompt: str | None) -> Chat | None:
    """`prompt` names the column of prompts, which holds the messages in TRL's files."""
    if (column := _column(row, columns, prompt)) is None:
        return None
    try:
        turns = messages_of(row.nested(column))
    except InputError as error:
        raise row.error(f"in the column {column}, {error}") from None
    question = row.text(prompt) if prompt and prompt != column else None
    if question and turns[-1].role != "user" and not any(question in t.content for t in turns):
        turns.append(Message(role="user", content=question))
    reference = turns.pop().shown[1] if turns[-1].role == "assistant" else None
    if (asked := last_asked(turns)) is None or not turns[asked].content.strip():
        raise row.error(f"{column} has no last user message to reply to")
    return Chat(column, turns[:asked], turns[asked], turns[asked + 1 :], reference)


def _column(row: Row, columns: Columns, prompt: str | None) -> str | None:
    """A column of that name may be a verifier's data where the row has a prompt besides."""
    named = columns.find("messages", row)
    for column in filter(None, (prompt, named)):
        if are_messages(row.nested(column)):
            return column
    if named is None or row.nested(named) in (None, "", []):
        return None
    return named if "messages" in columns.given or not (prompt and row.text(prompt)) else None


# The schema, the tools and the gold record in a row of a task file.

_LOOKS_LIKE = {
    "schema": re.compile(
        r"""\s*\{.*["'](?:(?:\$schema|\$ref|anyOf|oneOf|allOf|properties)["']\s*:"""
        r"""|type["']\s*:\s*["'](?:object|array)["'])""",
        re.S,
    ),
    "tools": re.compile(
        r"""\s*[\[{].*["'](?:parameters|input_?[sS]chema|function)["']\s*:""", re.S
    ),
}
"""A column of such a name may as well hold a database's tables, or a carpenter's tools."""


def form_in(row: Row, columns: Columns, shown: Container[str | None]) -> dict[str, Any]:
    """Its `schema` and `tools`. A column that the prompt shows is text, unless it was named."""
    found: dict[str, Any] = {}
    for role, looks_like in _LOOKS_LIKE.items():
        for column in columns.present(role, row):
            cell = row.fields[column]
            text = cell if isinstance(cell, str) else json.dumps(cell, default=str)
            is_meant = column not in shown and looks_like.match(text)
            if cell and text.strip() and (role in columns.given or is_meant):
                found.setdefault(role, _parsed(row, column))
    return found


def _parsed(row: Row, column: str) -> Any:
    """A cell is never taken for the name of a file, or of code."""
    value = row.nested(column)
    if isinstance(value, str):
        try:
            value = parse_json(column, 1, value)
        except InputError as error:
            raise row.error(f"in the column {column}, {str(error).partition(': ')[2]}") from None
    if not isinstance(value, Mapping | list):
        raise row.error(f"the column {column} must hold a JSON object or list")
    return value


def gold_record(
    row: Row, columns: Columns, chat: Chat | None, form: Mapping[str, Any], key: Key | None
) -> str | None:
    """The gold answer as JSON, where that is what the task wants. Words are read as usual."""
    wants_json = "schema" in form or key is answers.json
    if not (wants_json or "tools" in form):
        return None
    filled = (name for name in columns.present("answer", row) if row.fields[name] not in (None, ""))
    if (column := next(filled, None)) is None:
        gold = chat and chat.reference
    elif isinstance(cell := row.fields[column], str) and answers.json(cell):
        gold = cell
    else:
        value = row.nested(column)
        gold = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )
    if wants_json or not gold:
        return gold or None
    try:
        found = Form(tools=tools_of(form["tools"])).read(gold)
    except InputError as error:
        raise row.error(str(error)) from None
    return gold if found.json or found.fault else None
