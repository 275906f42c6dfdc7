"""The blocks of code in a reply: in fences of any style, or bare among its prose."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

UNPARSED = SyntaxError, ValueError, RecursionError, MemoryError
MOST_PARSES = 40
"""Attempts to find where bare code ends. The bound keeps the time linear."""

_OPENS_IN_PROSE = re.compile(r"(?<=[^`\s\"'>])[ ]?(```++[A-Za-z][\w+#-]*+) *+$", re.M)
_CLOSES_AFTER_CODE = re.compile(r"(?<=[^`\s>])[ ]?(```++) *+$", re.M)
_IN_ONE_LINE = re.compile(r"(?<!`)`++(?:py(?:thon)?3? )?((?:def|class|import|from) [^`\n]++)`")
_OPENING_TAG = re.compile(r"(?:<(\w++)>|\[([A-Z]++)\])(?=\s*+(?:def|class|import|from) )")
_STARTS_CODE = re.compile(
    r"(?:async )?def \w+ ?\(|class \w+ ?[(:]|import \w|from [\w.]+ import |@\w|print\("
    r"|[A-Za-z_]\w*+(?:, ?\w++)*+ ?= ?\S"
)


def parse(body: str) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(body)
        except UNPARSED:
            return None


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("zero").enable(["blockquote", "code", "fence", "list"]).disable("inline")


def fenced(reply: str) -> list[str]:
    """What its fences hold: those labelled as Python, if there are any."""
    if "```" not in reply and "~~~" not in reply:
        return []
    found = list(_fences(reply))
    opened = _OPENS_IN_PROSE.sub(r"\n\1", reply)
    if not any(parse(textwrap.dedent(body)) for _, body in found):
        found = list(_fences(_CLOSES_AFTER_CODE.sub(r"\n\1", opened)))
    elif opened != reply:
        found = list(_fences(opened))
    python = [body for label, body in found if label.startswith("py")]
    return [body for body in python or [body for _, body in found] if body.strip()]


def _fences(text: str, is_indented: bool = False) -> Iterator[tuple[str, str]]:
    """Markdown takes a fence that is indented outside a list for code itself. Models do not."""
    for token in _markdown().parse(text):
        if token.type == "fence":
            yield token.info.strip(" {.").lower(), token.content
        elif token.type == "code_block" and not is_indented:
            yield from _fences(textwrap.dedent(token.content), is_indented=True)


def unfenced(reply: str) -> list[str]:
    """Each run of lines that starts as code does, for as far as it parses."""
    lines = _without_tags(reply).split("\n")
    found, start, parses = [], 0, iter(range(MOST_PARSES))
    while start < len(lines):
        end = _end_of_code(lines, start, parses) if _STARTS_CODE.match(lines[start].lstrip()) else 0
        if end:
            found.append(_without_words(textwrap.dedent("\n".join(lines[start:end]))))
        start = end or start + 1
    return found or _IN_ONE_LINE.findall(reply)


def _without_tags(reply: str) -> str:
    """Such as `<code>` or `[PYTHON]`, which may share a line with the code that they hold."""
    if not (tag := _OPENING_TAG.search(reply)):
        return reply
    closing = f"</{tag[1]}>" if tag[1] else f"[/{tag[2]}]"
    held, *after = reply[tag.end() :].rsplit(closing, 1)
    return "\n".join([reply[: tag.start()], held, *map(str.lstrip, after)])


def _end_of_code(lines: list[str], start: int, parses: Iterator[int]) -> int:
    """Goes back from each syntax error to the statement that it is in. 0 if nothing is left."""
    margin = lines[start].removesuffix(lines[start].lstrip())
    end = len(lines)
    for _ in parses:
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse("\n".join(line.removeprefix(margin) for line in lines[start:end]))
            return end
        except UNPARSED as error:
            end = min(end - 1, start + (getattr(error, "lineno", None) or 1) - 1)
        while end > start and (not lines[end].strip() or lines[end].startswith(f"{margin} ")):
            end -= 1
        if end <= start:
            break
    return 0


def is_words(statement: ast.stmt) -> bool:
    """Prose that happens to parse, such as "Done", "[PYTHON]" or "Output: 4"."""
    match statement:
        case ast.Expr(ast.Name() | ast.List([ast.Name()])) | ast.AnnAssign(value=None):
            return True
    return False


def _without_words(body: str) -> str:
    tree = parse(body)
    if tree is None or not any(map(is_words, tree.body)):
        return body
    lines = body.split("\n")
    for statement in filter(is_words, tree.body):
        end = statement.end_lineno or statement.lineno
        lines[statement.lineno - 1 : end] = [""] * (end - statement.lineno + 1)
    return "\n".join(lines)
