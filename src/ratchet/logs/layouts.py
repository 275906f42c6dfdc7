"""Which column of a user's own log plays which part. Where several could, they must agree."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from ratchet.records.columns import Columns, listing, rivals
from ratchet.records.row import Row
from ratchet.tasks.gold_cells import cell_of, is_same
from ratchet.tasks.messages import are_messages

LISTED = ("completions", "responses", "samples", "generations", "outputs", "replies", "texts")
"""Columns that hold several replies, even where a table has them as text."""
ROLES = {
    "task": ("task", "task_id", "question_id", "problem_id", "unique_id"),
    "prompt": ("prompt", "question", "problem"),
    "text": ("text", "completion", *LISTED, "response", "generation", "output", "reply"),
    "correct": ("correct", "passed", "is_correct", "is_corrects", "correctness", "verdicts"),
    "reward": ("reward", "rewards"),
    "answer": (
        *("answer", "gold", "ground_truth", "target", "gold_answer", "correct_answer", "gt"),
        *("true_answer", "expected", "expected_answer", "reference", "reference_answer"),
        "reward_model.ground_truth",
    ),
    "answers": (),
    "finish": ("finish_reason", "finish_reasons"),
    "tokens": ("tokens", "completion_tokens", "output_tokens", "reply_tokens"),
    "model": ("model", "model_name", "model_id"),
}
ROW_IDS = ("id", "idx", "index")
"""Where a row is a sample these may number the samples, so a prompt names the task better."""
TASK_ROW_IDS = ("unique_id", "task_id", "question_id", "problem_id", "id", "task", "idx", "index")
"""Where a row is a task, `task` may name only its benchmark, so an id comes first."""
OF_A_TASK = (*ROLES["prompt"], *ROLES["task"][:-1], "doc_id", "input", "dataset", "benchmark")
"""Columns that have one value in all the rows of a task."""
MAYBE_VERDICTS = ("score", "scores", "results")
"""These count only if they hold true and false, since they may as well be rewards."""
BY_SAMPLE = ("correct", "reward", "finish", "tokens", "model")
CONTESTED = {"answer": "the gold answer", "text": "the reply", "correct": "the verdict"}

Layout = dict[str, str]
"""The column for each role that has one."""


class Layouts:
    """Rows of one file may differ in their columns."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.used: Layout = {}
        self._known: dict[tuple[str, ...], tuple[Layout, dict[str, list[str]], list[str]]] = {}
        self._of_task: dict[tuple[str, str], int] = {}

    def of(self, row: Row) -> Layout:
        """It refuses a row that could be read in two ways."""
        names = tuple(row.fields)
        if names not in self._known:
            layout = self._layout(row)
            self.used |= layout | self.used
            self._known[names] = (
                layout,
                dict(self._contested(row, layout)),
                self._of_a_task(row, layout),
            )
        layout, contested, of_a_task = self._known[names]
        for role, candidates in contested.items():
            layout = layout | {role: agreed(row, role, candidates)}
        for name in of_a_task:
            self._require_one_task(row, layout["task"], name)
        return layout

    def _layout(self, row: Row) -> Layout:
        columns = self.columns
        layout = {role: name for role in ROLES if (name := columns.find(role, row))}
        if "text" not in layout:
            raise _unknown(row, layout)
        if isinstance(row.fields.get(layout.get("model", "")), dict):
            del layout["model"]  # settings, or what the model said
        if "answers" in layout:
            layout.pop("answer", None)
        has_lists = layout["text"] in LISTED or isinstance(row.fields[layout["text"]], list)
        has_lists = has_lists and not are_messages(row.fields[layout["text"]])
        prompt = layout.get("prompt")
        names = (*TASK_ROW_IDS, prompt) if has_lists else (layout.get("task"), prompt, *ROW_IDS)
        if task := next((n for n in (columns.given.get("task"), *names) if n in row.fields), None):
            layout["task"] = task
        if "task" not in layout and not has_lists:
            raise _unknown(row, layout)
        for name in (name for name in MAYBE_VERDICTS if name not in layout.values()):
            if _holds(row, name, ("true", "false")):
                layout.setdefault("correct", name)
        return layout

    def _contested(self, row: Row, layout: Layout) -> Iterator[tuple[str, list[str]]]:
        """Beside verdicts, which stand, a gold answer decides nothing."""
        has_verdict = row.fields.get(layout.get("correct", "")) not in (None, "")
        for role in CONTESTED:
            if role == "answer" and (has_verdict or "answers" in layout):
                continue
            candidates = self.columns.present(role, row)
            is_open = role == "answer" and candidates and role not in self.columns.given
            if is_open and "label" in row.fields and "label" not in self.columns.given.values():
                is_verdict = _holds(row, "label", ("true", "false", "0", "1"))
                candidates += [] if is_verdict else ["label"]
            if len(candidates) > 1:
                yield role, candidates

    def _of_a_task(self, row: Row, layout: Layout) -> list[str]:
        if "task" in self.columns.given or "task" not in layout:
            return []
        names = {*OF_A_TASK, layout.get("prompt")} - {layout["task"]}
        return [name for name in row.fields if name in names]

    def _require_one_task(self, row: Row, task: str, name: str) -> None:
        words = "" if row.fields[name] is None else " ".join(str(row.fields[name]).split())
        named = str(row.fields[task]).strip()
        if words and self._of_task.setdefault((named, name), hash(words)) != hash(words):
            raise row.error(
                f"the rows whose {task} is {named[:40]!r} differ in their {name}; give --columns "
                f"task={name} if that tells tasks apart, or task={task} if they are one task"
            )


def is_listed(replies: Any, column: str) -> bool:
    """Whether a column's cell holds several replies. A conversation holds one."""
    if not are_messages(replies):
        return isinstance(replies, list)
    return column in LISTED and len({str(message.get("role")) for message in replies}) == 1


def agreed(row: Row, role: str, candidates: list[str]) -> str:
    """The first of these columns that is filled in, provided that no other contradicts it."""
    filled = [name for name in candidates if row.fields[name] not in (None, "", [])]
    for first, second in combinations(filled, 2):
        if not _agree(row, role, first, second):
            raise rivals(row, role, CONTESTED[role], first, second)
    return next(iter(filled), candidates[0])


def _agree(row: Row, role: str, first: str, second: str) -> bool:
    if row.fields[first] == row.fields[second]:
        return True
    if role == "answer":
        return is_same(cell_of(row, first), cell_of(row, second))
    one, other = row.nested(first), row.nested(second)
    if role == "text":
        return str(one).strip() == str(other).strip()
    verdicts = (each if isinstance(each, list) else [each] for each in (one, other))
    return len({tuple(map(row.as_truth, each)) for each in verdicts}) == 1


def _holds(row: Row, name: str, words: tuple[str, ...]) -> bool:
    values = row.nested(name)
    values = values if isinstance(values, list) else [values]
    return bool(values) and all(str(value).lower() in words for value in values)


def _unknown(row: Row, layout: Layout) -> Exception:
    task, text, correct, answer = (
        f"{role}={layout.get(role, 'COLUMN')}" for role in ("task", "text", "correct", "answer")
    )
    first, other = (answer, correct) if "answer" in layout else (correct, answer)
    instead = "verdicts" if "answer" in layout else "gold answers"
    return row.error(
        f"not a log that ratchet knows; {listing(row)}; write --columns {task},{text},{first}, "
        f"or with {other} if it has {instead}"
    )
