"""A row with tests, as HumanEval and MBPP have them."""

import re
from collections.abc import Callable
from typing import Any

from ratchet.records.columns import Columns
from ratchet.records.row import Row
from ratchet.tasks.cases import cases_in
from ratchet.tasks.prompts import as_text
from ratchet.verifiers.unit_tests import UnitTests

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
        return [as_text(part) for part in (value if isinstance(value, list) else [value])]

    def unit_tests(role: str) -> UnitTests | None:
        for column in columns.present(role, row):
            if cases := cases_in(row, column):
                return tests_of(cases, prelude=IMPORTS if isinstance(cases, str) else opened)
            if cases is not None and role == "tests":
                raise row.error(f"{column} has no tests; add some, or remove the row")
            if cases is not None:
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
