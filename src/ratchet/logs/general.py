"""A user's own log, in any layout: which column plays which part, and its samples."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, islice
from typing import Any

from ratchet.draws.draw import finish_of, text_of
from ratchet.errors import InputError, warn_once
from ratchet.logs.sample import Sample, Source
from ratchet.records.row import Columns, Row, as_list, listing, rivals, row_of
from ratchet.tasks.gold_columns import ALIASES, Cell, cell_of, is_same
from ratchet.tasks.golds import Golds
from ratchet.tasks.messages import are_messages, messages_of

# Which column of a user's own log plays which part. Where several could, they must agree.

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
        for name in MAYBE_VERDICTS:
            if name not in layout.values() and _holds(row, name, ("true", "false")):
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
    return list(map(row.as_truth, as_list(one))) == list(map(row.as_truth, as_list(other)))


def _holds(row: Row, name: str, words: tuple[str, ...]) -> bool:
    values = as_list(row.nested(name))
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


# Any log with a row for each sample, a row of lists for each task, or objects keyed by task.

SUMMARIES = ("total", "sum", "average", "mean")
_OF_REPLY = Columns(ROLES | {"text": (*ROLES["text"], "content")}, None)

Cells = dict[Golds, Cell]


def read_general(rows: Iterator[Row], columns: Columns, verdicts: Row | None) -> Source:
    """`verdicts` is an object from each task to its list of verdicts, from another file."""
    head = list(islice(rows, 3))
    first = head[0]
    cells: Cells = {}
    if keyed := _rows_by_task(head, columns, verdicts):
        used, rows = keyed
        listed = _samples(rows, Layouts(Columns(ROLES, None)), cells)
        return Source("keyed by task", listed, used, gold_cells=cells)
    if verdicts:
        raise first.error("a file of verdicts goes only with an object from tasks to replies")
    columns.require_given(first)
    name = "plain"
    if "completions" in first.fields:
        name = "search-and-learn"
    elif {"task_id", "completion", "result"} <= first.fields.keys():
        name = "human-eval"
    layouts = Layouts(columns)
    return Source(
        name,
        _samples(chain(head, rows), layouts, cells),
        layouts.used,
        gold_cells=cells,
        names_gold="answer" in columns.given,
    )


def _samples(rows: Iterable[Row], layouts: Layouts, cells: Cells) -> Iterator[Sample]:
    last: list[str] = []
    golds: Golds = ()
    for row in rows:
        layout = layouts.of(row)
        text = row.fields[layout["text"]]
        column = layout.get("answers") or layout.get("answer")
        written = [column, *map(repr, map(row.fields.get, (column, *ALIASES)))] if column else []
        if written != last:  # a task's rows mostly come together
            cell = cell_of(row, column, any_of="answers" in layout)
            last, golds = written, cells.setdefault(cell.golds, cell).golds
        if type(text) is str and layout["text"] not in LISTED and not _has_lists(row, layout):
            yield _sample(row, layout, text, golds)
        else:
            yield from _listed_samples(row, layout, golds)


def _has_lists(row: Row, layout: Layout) -> bool:
    """A reply may itself look like a list, so in a table it is the verdicts that tell."""
    verdicts = row.fields.get(layout.get("correct", ""))
    return type(verdicts) is str and verdicts.startswith("[")


def _sample(row: Row, layout: Layout, text: str, golds: Golds) -> Sample:
    fields = row.fields
    name = fields[layout["task"]]
    task = name.strip() if type(name) is str else row.text(layout["task"])
    if not task:
        raise row.error(f"no task; fill in {layout['task']}")
    if not text and task.lower() in SUMMARIES:
        raise row.error(f"{task} is a summary and not a sample; remove the row")
    verdict = row.as_truth(fields[layout["correct"]]) if "correct" in layout else None
    return Sample(
        task,
        "" if text.isspace() else text,
        None if fields.get("result") == "timed out" else verdict,
        golds,
        finish_of(fields[layout["finish"]]) if "finish" in layout else "stop",
        None,
        _reward(row, fields[layout["reward"]]) if "reward" in layout else None,
        row.text(layout["prompt"]) if "prompt" in layout and _is_text(row, layout) else None,
        _tokens(row, fields[layout["tokens"]]) if "tokens" in layout else None,
        row.text(layout["model"]) if "model" in layout else None,
    )


def _is_text(row: Row, layout: Layout) -> bool:
    return not isinstance(row.fields[layout["prompt"]], list | dict)


def _listed_samples(row: Row, layout: Layout, golds: Golds) -> Iterator[Sample]:
    """Each place in the row's lists is read as a row of its own."""
    if "task" not in layout:
        row, layout = row._replace(fields=row.fields | {"": str(row.line)}), layout | {"task": ""}
    texts = row.nested(layout["text"])
    if not isinstance(texts, list) and layout["text"] in LISTED:
        raise row.error(f"{layout['text']} must be a list of replies")
    if not is_listed(texts, layout["text"]):
        text = _reply(row, texts) if are_messages(texts) else row.text(layout["text"])
        yield _sample(row, layout, text or "", golds)
        return
    if not texts:
        raise row.error(f"{layout['text']} is empty; a task needs a sample, so remove the row")
    lists = {layout[role]: row.nested(layout[role]) for role in BY_SAMPLE if role in layout}
    lists = {name: values for name, values in lists.items() if values not in (None, "")}
    for role in ("model", "tokens"):  # one value may be for all of the replies
        if role in layout and not isinstance(lists.get(layout[role]), list):
            lists.pop(layout[role], None)
            if role == "tokens":  # a sum says nothing of each
                layout = {each: name for each, name in layout.items() if each != role}
    for name, values in lists.items():
        if not isinstance(values, list) or len(values) != len(texts):
            raise row.error(f"{name} must be a list with a value for each of {len(texts)} replies")
    shared = {name: row.fields[name] for name in layout.values()}
    for place, text in enumerate(texts):
        one = row._replace(fields=shared | {name: values[place] for name, values in lists.items()})
        if isinstance(text, dict):
            yield _object_sample(one, layout, row_of(row.path, row.line, text), golds)
        elif isinstance(text, list) and any(isinstance(part, int | float) for part in text):
            name = layout["text"]
            cure = f"say which part is which, as in --columns text={name}.0,tokens={name}.1"
            raise row.error(f"each reply in {name} is a list with a number in it; {cure}")
        else:
            yield _sample(one, layout, _reply(row, text), golds)


def _object_sample(row: Row, layout: Layout, reply: Row, golds: Golds) -> Sample:
    """A reply that is an object may have its own verdict, reward, finish reason and so on."""
    found = {role: name for role in ("text", *BY_SAMPLE) if (name := _OF_REPLY.find(role, reply))}
    if "text" not in found:
        raise row.error(f"a reply is an object with no text; {listing(reply)}")
    fields = row.fields | {name: reply.fields[name] for name in found.values()}
    text = _reply(row, fields[found["text"]])
    return _sample(row._replace(fields=fields), layout | found, text, golds)


def _reply(row: Row, value: Any) -> str:
    if isinstance(value, int | float):
        return str(value)
    try:
        if are_messages(value):
            return _last_of_assistant(value)
        if isinstance(value, list) and sum(isinstance(part, str) for part in value) > 1:
            raise TypeError("a reply must be text, not a list of texts")
        return text_of(value)
    except (KeyError, TypeError, ValueError) as error:
        raise row.error(str(error)) from None


def _last_of_assistant(messages: list[Any]) -> str:
    (last,) = messages_of(messages[-1:])
    if last.role != "assistant" or "tool_calls" in last:
        raise InputError("the reply is a list of messages that does not end with the assistant's")
    return last.content


def _tokens(row: Row, value: Any) -> int | None:
    if value is None or value == "":
        return None
    if isinstance(value, list):
        return len(value)
    count = str(value).strip()
    if re.fullmatch(r"[1-9]\d{0,2}([,.'\s]\d{3})+", count):
        return int(re.sub(r"\D", "", count))
    if whole := re.fullmatch(r"(\d{1,12})([.,]0+)?", count):
        return int(whole[1])
    raise row.error(f"{count[:40]!r} is no count of tokens; --columns tokens= leaves them out")


def _reward(row: Row, value: Any) -> float | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is None or value == "":
        return None
    try:
        reward = float(str(value).replace(",", ".") if row.decimal_comma else value)
    except (TypeError, ValueError):
        warn_once(f"{row.path}: some rewards are not single numbers, and are left empty")
        return None
    return None if math.isnan(reward) else reward


def _rows_by_task(
    head: list[Row], columns: Columns, verdicts: Row | None
) -> tuple[Layout, Iterator[Row]] | None:
    """A row for each task, if the file is objects that are keyed by task."""
    first = head[0]
    named = {role: name for role in ROLES if (name := columns.find(role, first))}
    if len(head) > 2:
        return None
    if len(head) == 1 and isinstance(first.fields.get(named.get("text", "")), dict):
        objects = {
            r: first.fields[n] for r, n in named.items() if isinstance(first.fields[n], dict)
        }
        for name in MAYBE_VERDICTS if "correct" not in objects else ():
            if isinstance(first.fields.get(name), dict):
                objects["correct"], named["correct"] = first.fields[name], name
        used = {role: named[role] for role in objects}
    elif "text" not in named and all(map(_is_keyed, head)):
        objects = dict(zip(("text", "correct"), map(_as_written, head), strict=False))
        used = dict(zip(objects, ("the first object", "the second object"), strict=False))
    else:
        return None
    if verdicts:
        objects["correct"], used["correct"] = _as_written(verdicts), verdicts.path
    for role, by_task in objects.items():
        if odd := by_task.keys() ^ objects["text"].keys():
            raise first.error(
                f"task {min(odd)!r} is in only one of {used['text']} and {used[role]}"
            )
    return {"task": "the keys", **used}, _task_rows(first, objects)


def _task_rows(first: Row, objects: dict[str, dict[str, Any]]) -> Iterator[Row]:
    for task, replies in objects["text"].items():
        fields = {ROLES[role][0]: by_task[task] for role, by_task in objects.items()}
        if isinstance(replies, dict):
            del fields["text"]
            fields |= replies
        yield row_of(first.path, f"task {task[:60]}", fields | {"task": task})


def _is_keyed(row: Row) -> bool:
    return bool(row.fields) and all(isinstance(v, list | dict) for v in row.fields.values())


def _as_written(row: Row) -> dict[str, Any]:
    return row.original or row.fields
