"""The program in a reply, in fences or among its prose, and the key for it."""

import ast
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Set
from functools import cache
from typing import TYPE_CHECKING

from ratchet.answers.cleaning import json_objects
from ratchet.answers.reasoning import without_reasoning
from ratchet.answers.reply import tagged

# The blocks of code in a reply: in fences of any style, or bare among its prose.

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


# The program in a reply, and the key for it.

FIELDS = ("code", "solution", "program", "answer")
"""Where a JSON object may hold a program."""
NEXT_BLOCK = "\n# next block\n"

FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef
_DEFINITION = re.compile(r"^[ \t]*+(?:(?:def|class|async)\s|\w++ ?= ?lambda\b)", re.M)
_READS_INPUT = re.compile(r"\b(?:input\b|stdin\b|open\(0)")
_BARE_FENCE = re.compile(r"``` *+$", re.M)
_FUTURE = re.compile(r"^from __future__ import .*+\n", re.M)


def code(reply: str) -> str | None:
    """Python by its syntax tree, so comments and layout do not count. Other code as written."""
    keys = (_canonical(block) or block.strip("\n").rstrip() for block in blocks_in(reply))
    return NEXT_BLOCK.join(keys) or None


def blocks_in(reply: str) -> list[str]:
    """The blocks that any tests could need, without drafts that do not parse, outlines or examples.

    Tests choose among these alone, so replies with one key get one verdict.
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
    blocks = fenced(reply)
    if not any(map(_can_be_tested, blocks)) and not any(map(_is_program, blocks)):
        is_body = reply.lstrip("\n").startswith((" ", "\t")) and not blocks
        bare = [] if is_body else unfenced(reply)
        blocks = bare if any(map(_can_be_tested, bare)) else blocks or [reply]
    if not any(map(_can_be_tested, blocks)):
        return blocks
    return _with_what_they_use(_without_outlines(list(filter(_tree, blocks))), _can_be_tested)


def _without_outlines(blocks: list[str]) -> list[str]:
    """An outline with helpers of its own stays, and goes first, so that its stubs are replaced."""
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
    blocks = blocks_in(reply)
    defining = _with_what_they_use(blocks, lambda block: bool(_defined(block) & needed))
    chosen = defining or blocks
    body = chosen[0] if len(chosen) == 1 else "\n".join(_with_drafts_excused(chosen))
    ways = list(_joined(prelude, body, bool(defining)))
    return next(filter(_compiles, ways), ways[0])


def _with_drafts_excused(blocks: list[str]) -> Iterator[str]:
    """A block that a later one corrects may fail its own asserts. Its helpers are still needed."""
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
    """The last block that reads standard input, with what it uses."""
    blocks = blocks_in(reply)
    readers = [block for block in blocks if _READS_INPUT.search(block)]
    last = (readers or blocks or [""])[-1]
    return "\n".join(map(textwrap.dedent, _with_what_they_use(blocks, lambda b: b is last)))


def _joined(prelude: str, body: str, is_whole: bool) -> Iterator[str]:
    """The ways in which a reply can go on from the start of a file, the likeliest first."""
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


def _compiles(source: str) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            compile(source, "<reply>", "exec", dont_inherit=True)
        except UNPARSED:
            return False
    return True


def _tree(block: str) -> ast.Module | None:
    """Of a program, or of a function's body with or without its first indent."""
    return parse(textwrap.dedent(block)) or parse(f"if 1:\n{block}") or parse(f"if 1:\n    {block}")


def _is_program(text: str) -> bool:
    tree = _tree(text)
    if tree is None or not tree.body:
        return False
    is_prose = not text.lstrip("\n").startswith((" ", "\t")) and any(map(is_words, tree.body))
    return not is_prose


def _can_be_tested(block: str) -> bool:
    return bool((_DEFINITION.search(block) or _READS_INPUT.search(block)) and _tree(block))


def _top_level(block: str) -> list[ast.stmt]:
    tree = parse(textwrap.dedent(block))
    return tree.body if tree else []


def _stubs(block: str) -> set[str]:
    """The functions of its top level that do nothing, and the classes whose methods all do."""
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
    """The names that its top level defines or assigns. To import one is not to define it."""
    names = set()
    for statement in _top_level(block):
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.Assign([ast.Name(name), *_]) | ast.AnnAssign(ast.Name(name)):
                names.add(name)
    return names


def _with_what_they_use(blocks: list[str], is_wanted: Callable[[str], bool]) -> list[str]:
    kept = {place for place, block in enumerate(blocks) if is_wanted(block)}
    if len(kept) in (0, len(blocks)):
        return blocks if kept else []
    names = [names_in(block) for block in blocks]
    binders: dict[str, list[int]] = {}
    for place, (bound, _) in enumerate(names):
        for name in bound:
            binders.setdefault(name, []).append(place)
    defined = {name for place in kept for name in names[place][0]}
    wanted = ["*", *(name for place in kept for name in names[place][1] - defined)]
    while wanted:
        for place in set(binders.pop(wanted.pop(), ())) - kept:
            kept.add(place)
            wanted += names[place][1] - defined
    return [blocks[place] for place in sorted(kept)]


def names_in(block: str) -> tuple[set[str], set[str]]:
    """The names that a block binds, and those that it reads. A star import binds "*"."""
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
    try:
        return ast.unparse(tree) if tree else None
    except UNPARSED:
        return None
