"""A row with tests: as code, or as inputs and outputs."""

import base64
import binascii
import json
import pickletools
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ratchet.records.row import Columns, Row, as_list, parsed
from ratchet.records.text import MAX_DOCUMENT
from ratchet.tasks.prompts import as_text
from ratchet.verifiers.unit_tests import UnitTests

# Tests that a file gives as inputs and outputs, as APPS, CodeContests and LiveCodeBench do.

Pairs = list[tuple[str, str]]
_CALLER = """
def _plain(value):
    return [_plain(item) for item in value] if isinstance(value, (list, tuple)) else value
_function = Solution().{name} if "Solution" in globals() else {name}
"""


def cases_in(row: Row, column: str) -> str | Pairs | None:
    """Pairs of standard input and output, or asserts on calls. None if it holds no such cases."""
    given = _unpacked(row.nested(column))
    if isinstance(given, dict):
        inputs, outputs = (given.get(f"{name}s", given.get(name)) for name in ("input", "output"))
        if not (isinstance(inputs, list) and isinstance(outputs, list)):
            raise row.error(f"{column} is an object, so it needs lists of inputs and outputs")
        if len(inputs) != len(outputs):
            raise row.error(f"{column} has {len(inputs)} inputs and {len(outputs)} outputs")
        cases = list(zip(inputs, outputs, strict=True))
        if name := given.get("fn_name"):
            return _calls(row, name, cases, may_be_wrapped=True)
    elif isinstance(given, list) and given and all(isinstance(case, dict) for case in given):
        if not all({"input", "output"} <= case.keys() for case in given):
            raise row.error(f"each test in {column} needs an input and an output")
        cases = [(case["input"], case["output"]) for case in given]
        if given[0].get("testtype") == "functional":
            return _calls(row, _function_name(row), _decoded(row, column, cases))
    else:
        return None
    return [(_lines(given), _lines(expected)) for given, expected in cases]


def _lines(value: Any) -> str:
    return "\n".join(map(_lines, value)) if isinstance(value, list) else str(value)


def _unpacked(value: Any) -> Any:
    """LiveCodeBench packs JSON in a pickle. Its text is read out, and the pickle is never run."""
    if isinstance(value, str) and value.startswith("eJ"):
        with suppress(binascii.Error, zlib.error, ValueError, StopIteration):
            pickled = zlib.decompressobj().decompress(base64.b64decode(value), MAX_DOCUMENT)
            arguments = (argument for _, argument, _ in pickletools.genops(pickled))
            return parsed(next(text for text in arguments if isinstance(text, str)))
    return value


def _function_name(row: Row) -> object:
    metadata = row.nested("metadata")
    return metadata.get("func_name") if isinstance(metadata, dict) else None


def _decoded(row: Row, column: str, cases: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Each argument is a line of JSON."""
    try:
        return [([*map(json.loads, given.splitlines())], json.loads(out)) for given, out in cases]
    except (ValueError, TypeError, AttributeError) as error:
        raise row.error(f"a functional test in {column} is not JSON: {error}") from None


def _calls(
    row: Row, name: object, cases: list[tuple[Any, Any]], may_be_wrapped: bool = False
) -> str:
    """APPS puts some of its results in a list of one."""
    if not (isinstance(name, str) and name.isidentifier()):
        raise row.error(f"its tests call a function, and {name!r:.60} is not the name of one")
    asserts = []
    for arguments, expected in cases:
        is_wrapped = may_be_wrapped and isinstance(expected, list) and len(expected) == 1
        right = [expected, expected[0]] if is_wrapped else [expected]
        asserts.append(f"assert _plain(_function(*{arguments!r})) in {right!r}")
    return _CALLER.format(name=name) + "\n".join(asserts) if asserts else ""


# A row with tests, as HumanEval and MBPP have them.

IMPORTS = "from typing import *\nimport bisect, collections, functools, heapq, itertools, math, re"
"""What LeetCode has imported before a solution, and so what its starter code takes for granted."""


def code_task(
    row: Row, columns: Columns, prompt: str, may_reword: bool, tests_of: Callable[..., UnitTests]
) -> dict[str, Any]:
    """The settings of a `Task` that follow from the row's tests, if it has any.

    `tests_of` is `UnitTests`, with the user's word on running code filled in.
    """

    def cell(role: str) -> list[str]:
        values = (row.nested(name) for name in columns.names[role])
        value: Any = next(filter(None, values), [])
        return [as_text(part) for part in as_list(value)]

    def unit_tests(role: str) -> UnitTests | None:
        for column in columns.present(role, row):
            if (cases := cases_in(row, column)) is None:
                continue
            if cases:
                return tests_of(cases, prelude=IMPORTS if isinstance(cases, str) else opened)
            if role == "tests":
                raise row.error(f"{column} has no tests; add some, or remove the row")
            return None
        if not (tests := "\n".join(cell(role))).strip():
            return None
        if entry and "def check(" in tests:
            tests = f"{tests}\ncheck({entry})"
        whole = "\n".join([*cell("setup"), tests])
        return tests_of(whole, prelude=prelude, inputs=cell("test_inputs"))

    entry = "".join(cell("entry_point")).strip()
    starts = (row.fields.get(name) for name in columns.names["prompt"])
    start = next((text for text in starts if isinstance(text, str) and text.strip()), "")
    # HumanEval's prompt is the start of a file, with no instruction.
    is_stub = bool(entry and re.search(rf"^def {re.escape(entry)}\(", start, re.M))
    opened = _open_code("".join(cell("prefill")))
    prelude = start if is_stub else opened
    if (visible := unit_tests("tests")) is None:
        return {}
    settings: dict[str, Any] = {"verify": visible, "grade": unit_tests("hidden_tests") or visible}
    is_mbpp = columns.find("tests", row) == "test_list"
    if reference := row.text("canonical_solution", *(["code"] if is_mbpp else [])):
        settings["answer"] = reference
    if is_stub and may_reword:
        asked = "Complete this function. Reply with the whole function."
        settings["prompt"] = f"{asked}\n\n" + prompt.replace(start, f"```python\n{start}```", 1)
    elif may_reword and not isinstance(visible.tests, str):
        asked = "Write a Python program that reads standard input and prints its answer."
        settings["prompt"] = f"{prompt.strip()}\n\n{asked}"
    elif is_mbpp and may_reword:  # only its tests say what the function is called
        settings["prompt"] = (
            f"{prompt.strip()}\nYour code should pass this test:\n{cell('tests')[0]}"
        )
    return settings


def _open_code(prefill: str) -> str:
    return prefill.rpartition("```")[2].partition("\n")[2] if "```" in prefill else prefill
