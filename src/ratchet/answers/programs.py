"""The program in a reply, in fences or among its prose, and the key for it."""

import ast
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from typing import Any, cast

from ratchet.answers.reply import json_objects, markdown, memoised, tagged, without_reasoning

# The blocks of code in a reply: in fences of any style, or bare among its prose.

UNPARSED = SyntaxError, ValueError, RecursionError, MemoryError
MOST_PARSES = 40
"""How many parses may be spent on finding where bare code ends. It keeps the time linear."""

_OPENS_IN_PROSE = re.compile(r"(?<=[^`\s\"'>])[ ]?(```++[A-Za-z][\w+#-]*+) *+$", re.M)
_CLOSES_AFTER_CODE = re.compile(r"(?<=[^`\s>])[ ]?(```++) *+$", re.M)
_IN_ONE_LINE = re.compile(r"(?<!`)`++(?:py(?:thon)?3? )?((?:def|class|import|from) [^`\n]++)`")
_OPENING_TAG = re.compile(r"(?:<(\w++)>|\[([A-Z]++)\])(?=\s*+(?:def|class|import|from) )")
_STARTS_CODE = re.compile(
    r"(?:async )?def \w+ ?\(|class \w+ ?[(:]|import \w|from [\w.]+ import |@\w|print\("
    r"|[A-Za-z_]\w*+(?:, ?\w++)*+ ?= ?\S"
)


def _compile(source: str, flags: int = ast.PyCF_ONLY_AST) -> Any:
    """Compile a model's source without warnings. By default, only its syntax tree is made."""
    with warnings.catch_warnings(action="ignore"):
        return compile(source, "<reply>", "exec", flags, dont_inherit=True)


def parse(source: str) -> ast.Module | None:
    """Return the syntax tree of some source, or None if it is not valid."""
    try:
        return cast(ast.Module, _compile(source))
    except UNPARSED:
        return None


def _fenced(reply: str) -> list[str]:
    """Return the contents of a reply's fences, or only of those labelled as Python if any are."""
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
    """Yield each fence's label and content.

    Markdown takes a fence that is indented outside a list for code itself. Models do not.
    """
    for token in markdown("blockquote", "code", "fence", "list").parse(text):
        if token.type == "fence":
            yield token.info.strip(" {.").lower(), token.content
        elif token.type == "code_block" and not is_indented:
            yield from _fences(textwrap.dedent(token.content), is_indented=True)


def _unfenced(reply: str) -> list[str]:
    """Return each run of lines that starts as code does, for as far as it parses."""
    lines = _without_tags(reply).split("\n")
    found, start, parses = [], 0, iter(range(MOST_PARSES))
    while start < len(lines):
        end = _end_of_code(lines, start, parses) if _STARTS_CODE.match(lines[start].lstrip()) else 0
        if end:
            found.append(_without_words(textwrap.dedent("\n".join(lines[start:end]))))
        start = end or start + 1
    return found or _IN_ONE_LINE.findall(reply)


def _without_tags(reply: str) -> str:
    """Remove tags such as `<code>` or `[PYTHON]`, which may share a line with their code."""
    if not (tag := _OPENING_TAG.search(reply)):
        return reply
    closing = f"</{tag[1]}>" if tag[1] else f"[/{tag[2]}]"
    held, *after = reply[tag.end() :].rsplit(closing, 1)
    return "\n".join([reply[: tag.start()], held, *map(str.lstrip, after)])


def _end_of_code(lines: list[str], start: int, parses: Iterator[int]) -> int:
    """Return the index of the line after the code that begins at `start`, or 0 if none parses.

    It goes back from each syntax error to the statement that the error is in.
    """
    margin = lines[start].removesuffix(lines[start].lstrip())
    end = len(lines)
    for _ in parses:
        try:
            _compile("\n".join(line.removeprefix(margin) for line in lines[start:end]))
            return end
        except UNPARSED as error:
            end = min(end - 1, start + (getattr(error, "lineno", None) or 1) - 1)
        while end > start and (not lines[end].strip() or lines[end].startswith(f"{margin} ")):
            end -= 1
        if end <= start:
            break
    return 0


def _is_words(statement: ast.stmt) -> bool:
    """Whether a statement is prose that happens to parse, such as "Done" or "Output: 4"."""
    match statement:
        case ast.Expr(ast.Name() | ast.List([ast.Name()])) | ast.AnnAssign(value=None):
            return True
    return False


def _without_words(body: str) -> str:
    """Blank the lines of prose that happen to parse."""
    lines = body.split("\n")
    for statement in filter(_is_words, _top_level(body)):
        end = statement.end_lineno or statement.lineno
        lines[statement.lineno - 1 : end] = [""] * (end - statement.lineno + 1)
    return "\n".join(lines)


# The program in a reply, and the key for it.

FIELDS = ("code", "solution", "program", "answer")
"""Where a JSON object may hold a program."""
NEXT_BLOCK = "\n# next block\n"

FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_DEFINITION = re.compile(r"^[ \t]*+(?:(?:def|class|async)\s|\w++ ?= ?lambda\b)", re.M)
_READS_INPUT = re.compile(r"\b(?:input\b|stdin\b|open\(0)")
_BARE_FENCE = re.compile(r"``` *+$", re.M)
_FUTURE = re.compile(r"^from __future__ import .*+\n", re.M)


@memoised
def code(reply: str) -> str | None:
    """Return Python as its syntax tree writes it, so that comments and layout do not count.

    Other code is returned as it is written.
    """
    keys = (_canonical(block) or block.strip("\n").rstrip() for block in _blocks_in(reply))
    return NEXT_BLOCK.join(keys) or None


def _blocks_in(reply: str) -> list[str]:
    """Return the blocks that any tests could need, without broken drafts, outlines or examples.

    Tests choose among these alone, so replies with one answer get one verdict.
    """
    reply = without_reasoning(reply).replace("\r\n", "\n")
    if reply.rstrip().lower().endswith("</answer>"):
        reply = "\n".join(tagged(reply))
    for start, end, fields in json_objects(reply):
        held = next(filter(None, map(fields.get, FIELDS)), None)
        if isinstance(held, str) and (reply[:start] + reply[end:]).strip("`\n ") in ("", "json"):
            reply = held
            break
    if _is_program(reply):
        return [reply]
    before = reply.partition("```")[0]
    if _BARE_FENCE.match(reply, len(before)) and reply.count("```") % 2 and _is_program(before):
        return [before]  # the prefill opened the fence
    blocks = _fenced(reply)
    if not any(map(_can_be_tested, blocks)) and not any(map(_is_program, blocks)):
        is_body = reply.lstrip("\n").startswith((" ", "\t")) and not blocks
        bare = [] if is_body else _unfenced(reply)
        blocks = bare if any(map(_can_be_tested, bare)) else blocks or [reply]
    if not any(map(_can_be_tested, blocks)):
        return blocks
    return _with_what_they_use(_without_outlines(list(filter(_tree, blocks))), _can_be_tested)


def _without_outlines(blocks: list[str]) -> list[str]:
    """Drop the blocks whose stubs another block fills in.

    An outline with helpers of its own stays, and goes first, so that its stubs are replaced.
    """
    stubs = {block: _stubs(block) for block in blocks}
    writes = {block: _defined(block) - stubs[block] for block in blocks}
    written = {name for names in writes.values() for name in names}
    with_helpers = [block for block in blocks if stubs[block] & written and writes[block]]
    return with_helpers + [block for block in blocks if not stubs[block] & written]


def program(reply: str, needed: Set[str] = frozenset(), prelude: str = "") -> str:
    """Return the Python source in a reply, as unit tests run it. It is no key.

    A later definition replaces a draft or a quoted bug. Given the `needed` names, only the blocks
    that define those or what they use are kept. The `prelude` comes first.
    """
    blocks = _blocks_in(reply)
    defining = _with_what_they_use(blocks, lambda block: bool(_defined(block) & needed))
    chosen = defining or blocks
    body = chosen[0] if len(chosen) == 1 else "\n".join(_with_drafts_excused(chosen))
    ways = list(_joined(prelude, body, bool(defining)))
    for source in ways:
        with suppress(*UNPARSED):
            _compile(source, flags=0)
            return source
    return ways[0]


def _with_drafts_excused(blocks: list[str]) -> Iterator[str]:
    """Yield each block's source, with the failures of drafts suppressed.

    A block that a later one corrects may fail its own asserts, but its helpers are still needed.
    """
    last = {name: index for index, block in enumerate(blocks) for name in _defined(block)}
    for index, block in enumerate(blocks):
        if all(last[name] == index for name in _defined(block)):
            yield textwrap.dedent(block)
            continue
        for statement in _top_level(block):
            source = ast.unparse(statement)
            excused = f"try:\n{textwrap.indent(source, ' ')}\nexcept (Exception, SystemExit): pass"
            yield source if isinstance(statement, (*FUNCTIONS, ast.ImportFrom)) else excused


def script(reply: str) -> str:
    """Return the last block that reads standard input, with the blocks that it uses."""
    blocks = _blocks_in(reply)
    readers = [block for block in blocks if _READS_INPUT.search(block)]
    last = (readers or blocks or [""])[-1]
    return "\n".join(map(textwrap.dedent, _with_what_they_use(blocks, lambda b: b is last)))


def _joined(prelude: str, body: str, is_whole: bool) -> Iterator[str]:
    """Yield the ways in which a reply can continue the start of a file, the likeliest first."""
    if is_whole:  # left indented, it would be an inner function of the stub
        yield f"{prelude}\n{textwrap.dedent(body)}"
    yield f"{prelude}\n{body}"
    futures, rest = "".join(_FUTURE.findall(body)), _FUTURE.sub("", body)
    last = prelude.rstrip().rpartition("\n")[2]
    margin = last.removesuffix(last.lstrip()) + "    " * last.endswith(":")
    if is_whole:
        closed = f"{prelude}\n{margin}pass"
        yield f"{futures}{closed}\n{textwrap.dedent(rest)}"
    yield f"{prelude}\n{textwrap.indent(textwrap.dedent(rest), margin)}"
    yield f"{prelude}\n{margin}{rest.lstrip()}"  # a server took the space off its first line


def _tree(block: str) -> ast.Module | None:
    """Parse a program, or a function's body with or without its first indent."""
    return parse(textwrap.dedent(block)) or parse(f"if 1:\n{block}") or parse(f"if 1:\n    {block}")


def _is_program(text: str) -> bool:
    tree = _tree(text)
    if tree is None or not tree.body:
        return False
    is_prose = not text.lstrip("\n").startswith((" ", "\t")) and any(map(_is_words, tree.body))
    return not is_prose


def _can_be_tested(block: str) -> bool:
    return bool((_DEFINITION.search(block) or _READS_INPUT.search(block)) and _tree(block))


def _top_level(block: str) -> list[ast.stmt]:
    tree = parse(textwrap.dedent(block))
    return tree.body if tree else []


def _stubs(block: str) -> set[str]:
    """Return the names of the top-level functions that do nothing, and of classes of only those."""
    names = set()
    for statement in _top_level(block):
        functions = [node for node in ast.walk(statement) if isinstance(node, FUNCTIONS)]
        steps = [step for function in functions for step in function.body]
        if functions and all(map(_does_nothing, steps)):
            names.add(getattr(statement, "name", ""))
    return names


def _does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Import() | ast.ImportFrom():
            return True
        case ast.Raise(ast.Name(name) | ast.Call(ast.Name(name))):
            return name == "NotImplementedError"
    return False


def _defined(block: str) -> set[str]:
    """Return the names that a block's top level defines or assigns. Imports do not count."""
    names = set()
    for statement in _top_level(block):
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.Assign([ast.Name(name), *_]) | ast.AnnAssign(ast.Name(name)):
                names.add(name)
    return names


def _with_what_they_use(blocks: list[str], is_wanted: Callable[[str], bool]) -> list[str]:
    """Return the wanted blocks, and those that bind the names which they read, in order."""
    kept = {index for index, block in enumerate(blocks) if is_wanted(block)}
    if len(kept) in (0, len(blocks)):
        return blocks if kept else []
    names = [names_in(block) for block in blocks]
    binders: dict[str, list[int]] = {}
    for index, (bound, _) in enumerate(names):
        for name in bound:
            binders.setdefault(name, []).append(index)
    defined = {name for index in kept for name in names[index][0]}
    wanted = ["*", *(name for index in kept for name in names[index][1] - defined)]
    while wanted:
        for index in set(binders.pop(wanted.pop(), ())) - kept:
            kept.add(index)
            wanted += names[index][1] - defined
    return [blocks[index] for index in sorted(kept)]


def names_in(block: str) -> tuple[set[str], set[str]]:
    """Return the names that a block binds, and those that it reads. A star import binds "*"."""
    bound: set[str] = set()
    read: set[str] = set()
    for node in ast.walk(parse(textwrap.dedent(block)) or ast.Pass()):
        match node:
            case ast.Name(name, ast.Load()):
                read.add(name)
            case ast.Name(name) | ast.arg(name) | ast.ClassDef(name):
                bound.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                bound.add(name)
            case ast.alias(name, nickname):
                bound.add(nickname or name.partition(".")[0])
    return bound, read


def _canonical(body: str) -> str | None:
    # Indented code is the body of a function, and is not the same answer unindented.
    indented = body != textwrap.dedent(body)
    tree = parse(f"def _():\n{body}" if indented else body)
    with suppress(*UNPARSED):
        return ast.unparse(tree) if tree else None
    return None
