"""Finds calls of the code under test in any text, so that programs can be run on the same ones."""

import ast
import builtins
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from ratchet.answers.fences import parse
from ratchet.answers.programs import names_in

MOST_CALLS = 32
LONGEST_CALL, MOST_BRACKETS = 1000, 40


@lru_cache(4096)
def tested_names(tests: str) -> frozenset[str]:
    """What the tests use and leave to the reply to define."""
    bound, read = names_in(tests)
    tree = parse(textwrap.dedent(tests)) or ast.Pass()
    imports = (n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom))
    imported = {alias.name for n in imports if n.module == "solution" for alias in n.names}
    return frozenset(read - bound - set(dir(builtins))) | (imported - {"*"})


def calls_in(texts: Iterable[str], names: frozenset[str]) -> tuple[str, ...]:
    """The commonest calls of these functions with literal arguments. A text need not parse."""
    if not names:
        return ()
    opening = re.compile(rf"(?<![\w.])(?:{'|'.join(sorted(names))})\(")
    found = Counter(call for text in texts for call in _calls(text, opening))
    return tuple(call for call, _ in found.most_common(MOST_CALLS))


def _calls(text: str, opening: re.Pattern[str]) -> Iterator[str]:
    for match in opening.finditer(text):
        rest = text[match.start() : match.start() + LONGEST_CALL]
        ends = [closing.end() for closing in re.finditer(r"\)", rest)][:MOST_BRACKETS]
        tree = next(filter(None, (parse(rest[:end]) for end in ends)), None)
        match tree:
            case ast.Module([ast.Expr(ast.Call(ast.Name(), given, named) as call)]):
                with suppress(ValueError, TypeError):
                    for argument in [*given, *(keyword.value for keyword in named)]:
                        ast.literal_eval(argument)
                    yield ast.unparse(call)
