"""Task files, in the layouts that public sets have. docs/tasks.md lists the columns."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ratchet import answers
from ratchet.answers.key import Key, Suited
from ratchet.errors import InputError
from ratchet.records import read_rows
from ratchet.records.columns import Columns, Given, listing
from ratchet.records.row import Row, row_of
from ratchet.tasks import prompts
from ratchet.tasks.chats import Chat, chat_of
from ratchet.tasks.choices import Options, gold_letters, option_columns, options_of
from ratchet.tasks.code_tasks import code_task
from ratchet.tasks.golds import AnyOf, boxed_answer, final_answer, golds_of
from ratchet.tasks.keys import key_of_one, suited_key
from ratchet.tasks.messages import Turn, as_messages
from ratchet.tasks.task import Task
from ratchet.verifiers.unit_tests import UnitTests

QUESTIONS = ("prompt", "question", "problem", "objective")
ROLES = {
    "prompt": (*QUESTIONS, "instruction", "question_stem", "query", "input", "text"),
    "messages": ("messages", "conversations", "conversation"),
    "context": ("context", "passage", "paragraph", "article", "story", "body"),
    "choices": ("choices", "options", "endings"),
    "answer": (
        *("answer", "answerkey", "answer_key", "answer_index", "correct_answer", "final_answer"),
        *("answers", "target", "gold", "ground_truth"),
    ),
    "answer_index": (),
    "answer_number": (),
    "answer_text": (),
    "solution": ("solution", "rationale", "explanation"),
    "id": ("id", "task_id", "unique_id"),
    "prefill": ("prefill",),
    "tests": ("tests", "test", "test_list"),
    "hidden_tests": ("hidden_tests",),
    "test_inputs": ("test_inputs",),
    "setup": ("test_setup_code", "test_imports"),
    "entry_point": ("entry_point",),
}
CHOICE_ANSWERS = ("correct", "correct_option", "label")
"""Names that mean the gold answer only beside options, or where they hold yes or no."""
REFERENCES = ("canonical_solution", "code", "challenge_test_list")
"""Columns that a model must not see."""
WORKED_TOKENS = 512
logger = logging.getLogger("ratchet")


def read_tasks(
    path: str | os.PathLike[str],
    limit: int | None,
    key: Key | None,
    tests_of: Callable[..., UnitTests],
    template: str | None,
    given: Given,
    has_verifier: bool,
) -> list[Task]:
    """The whole file decides how its answers are read, so that a limit changes no task."""
    roles = dict(ROLES)
    if has_verifier:  # a `target` is then as likely to be the verifier's data, as in "make 24"
        roles["answer"] = tuple(name for name in ROLES["answer"] if name != "target")
    columns = Columns(roles, given)
    headings = (
        *columns.names["prompt"],
        *columns.names["messages"],
        *prompts.placeholders(template or ""),
    )
    rows = _unwrapped(list(read_rows(path, (*headings, *columns.given.values()))), headings)
    rows = list(columns.with_inner(iter(rows)))
    if not rows:
        raise InputError(f"{path}: the file has no tasks")
    file = _TaskFile(rows, columns, template, has_verifier)
    golds = file.golds()
    usual = file.usual_key(golds)
    tasks, lines = [], dict[str, int | str]()
    for place, row in enumerate(rows[:limit]):
        name = (file.text("id", row) or str(place + 1)).strip()
        if name in lines:
            raise row.error(f"duplicate id {name!r}, first used at line {lines[name]}")
        lines[name] = row.line
        reader = key or key_of_one(usual, next(iter(golds[place]), None))
        tasks.append(file.task(place, name, golds[place], reader, tests_of))
    file.warn_of_unused_text(tasks)
    return tasks


def _unwrapped(rows: list[Row], headings: Sequence[str]) -> list[Row]:
    """A document may hold its tasks under one name, as in `{"examples": [...]}`."""
    if len(rows) != 1 or any(name in rows[0].fields for name in headings):
        return rows
    filled = [value for value in rows[0].fields.values() if isinstance(value, list) and value]
    lists = [items for items in filled if isinstance(items[0], dict)]
    if len(lists) != 1:
        return rows
    return [row_of(rows[0].path, f"item {n}", item) for n, item in enumerate(lists[0], 1)]


class _TaskFile:
    def __init__(
        self, rows: list[Row], columns: Columns, template: str | None, has_verifier: bool
    ) -> None:
        self.has_verifier = has_verifier
        self.rows, self.columns, self.template = rows, columns, template
        self.every = rows[0]._replace(fields={name: None for row in rows for name in row.fields})
        """A row with every column that any row has."""
        columns.require_given(self.every)
        self.prompt = columns.find("prompt", self.every)
        self.chats = [chat_of(row, columns, self.prompt) for row in rows]
        self.context = [name for name in columns.names["context"] if name in self.every.fields]
        if self.prompt == "instruction" and "input" in self.every.fields:
            self.context.append("input")
        self.choices = self._choice_columns()
        shown = self.choices if template is None or self._shown() & {*self.choices} else []
        self.options = [options_of(row, shown) if shown else None for row in rows]
        self.reading = next((r for r in columns.given if r.startswith("answer_")), None)
        self.answer = columns.find(self.reading or "answer", self.every) or self._other_answer()

    def _choice_columns(self) -> list[str]:
        if listed := self.columns.find("choices", self.every):
            return [listed]
        found = [] if "choices" in self.columns.unwanted else option_columns(self.every)
        if found[:1] != ["a"]:
            return found
        # Columns a, b and c may as well hold a problem's data, so the gold answers must fit them.
        names = (*self.columns.names["answer"], *CHOICE_ANSWERS)
        golds = [str(row.fields[name]) for row in self.rows for name in names if name in row.fields]
        cells = (str(row.fields.get("a")) for row in self.rows)
        are_words = suited_key(cells).key is not answers.number
        return found if golds and (are_words or suited_key(golds).key is answers.choice) else []

    def _shown(self) -> set[str | None]:
        """The columns that reach the prompt."""
        if self.template is None:
            asked = {chat.column if chat else self.prompt for chat in self.chats}
            return {*asked, *self.context, *self.choices}
        named = set(prompts.placeholders(self.template))
        return {*named, *(self.choices if named & {"choices", "options"} else ())}

    def _other_answer(self) -> str | None:
        for name in (name for name in CHOICE_ANSWERS if name in self.every.fields):
            values = [str(row.fields.get(name)) for row in self.rows]
            if self.choices or suited_key(values).key is answers.boolean:
                return name
        return None

    def text(self, role: str, row: Row) -> str | None:
        return row.text(*self.columns.names[role])

    def golds(self) -> list[tuple[str, ...]]:
        golds = [self._golds(row) for row in self.rows]
        for place, chat in enumerate(self.chats):
            if chat and chat.reference and not golds[place] and not self.has_verifier:
                golds[place] = (boxed_answer(chat.reference) or final_answer(chat.reference),)
        asked = {
            place: (row, golds[place][0], options)
            for place, (row, options) in enumerate(zip(self.rows, self.options, strict=True))
            if options and golds[place]
        }
        if not asked:
            return golds
        reading = self.reading and self.reading.removeprefix("answer_")
        if all(type(row.fields.get(self.answer or "")) is int for row, *_ in asked.values()):
            reading = reading or self._counts_from(asked.values())
        letters = gold_letters(list(asked.values()), self.answer or "", reading)
        for place, letter in zip(asked, letters, strict=True):
            if len(golds[place]) > 1:
                raise self.rows[place].error("it has several right options, and a reply names one")
            golds[place] = (letter,)
        return golds

    def _counts_from(self, asked: Iterable[tuple[Row, str, Options]]) -> str | None:
        """A typed number beside a list of strings is an index, even if it is one of them too."""
        for row, gold, options in asked:
            listed = row.fields.get(self.choices[0])
            typed = isinstance(listed, list) and all(isinstance(text, str) for text in listed)
            if not typed or gold not in options.texts or int(gold) >= len(options.texts):
                return None
        return "index"

    def _golds(self, row: Row) -> tuple[str, ...]:
        if golds := golds_of(row, self.answer):
            return tuple(map(final_answer, golds))
        solution = prompts.as_text(row.fields.get(self.columns.find("solution", row) or ""))
        return (gold,) if (gold := boxed_answer(solution)) else ()

    def usual_key(self, golds: list[tuple[str, ...]]) -> Suited:
        if self.columns.find("tests", self.every):
            return Suited(answers.code, "the tasks have tests")
        if all(self.options):
            return Suited(answers.choice, "the tasks have options")
        suited = suited_key(gold for each in golds for gold in each)
        sources = [self.answer or self.columns.find("solution", self.every) or ""]
        boxed = any("\\boxed" in str(row.fields.get(n)) for row in self.rows for n in sources)
        if boxed and suited.key in (answers.phrase, answers.number):
            return Suited(answers.math, "the solutions box their answers")
        return suited

    def task(
        self,
        place: int,
        name: str,
        golds: tuple[str, ...],
        key: Key,
        tests_of: Callable[..., UnitTests],
    ) -> Task:
        row, options = self.rows[place], self.options[place]
        answer = str(row.fields.get(self.answer or ""))
        worked = "####" in answer or self.columns.find("solution", row) is not None
        chat = self.chats[place]
        asked = self._asked(row, options, chat)
        prefill = row.fields.get(self.columns.find("prefill", row) or "")
        settings: dict[str, Any] = {
            "prompt": asked.strip(),
            "answer": golds[0] if golds else None,
            "prefill": "" if prefill is None else str(prefill),
            "max_tokens": WORKED_TOKENS if worked else None,
        }
        if len(golds) > 1:
            settings |= {"verify": AnyOf(golds), "grade": AnyOf(golds)}
        if self.template is None and not chat:
            plain = answers.resolve(key)
            settings["prompt"] += prompts.instruction(plain, asked, golds, options, worked)
            if options and plain is answers.choice and not worked and prefill is None:
                settings["prefill"] = "Answer:"
        if code := code_task(
            row, self.columns, asked, self.template is None and not chat, tests_of
        ):
            settings |= code | {"max_tokens": WORKED_TOKENS}
        if chat:
            last = Turn("user", asked if self.template is None else settings["prompt"])
            settings |= {"prompt": "", "messages": as_messages([*chat.earlier, last])}
        task = Task(id=name, key=key, data=row.fields, **settings)
        try:
            _ = task.gold
        except InputError as error:
            raise row.error(f"{error}; choose another key") from None
        if fault := task.fault:
            raise row.error(fault)
        return task

    def _asked(self, row: Row, options: Options | None, chat: Chat | None) -> str:
        if self.template is not None:
            names = ["choices", "options", *(self.choices if len(self.choices) == 1 else ())]
            lettered = dict.fromkeys(names, str(options)) if options else {}
            if not (prompt := prompts.filled(self.template, row, lettered)).strip():
                raise row.error("the template gives an empty prompt")
            return prompt
        named = self.columns.given.get("prompt")
        if chat:
            question: str | None = chat.question
        else:
            question = row.text(named) if named else row.text(*QUESTIONS, self.prompt or "prompt")
        column = self.prompt or self.columns.find("messages", self.every)
        if question is None and column:
            raise row.error(f"no prompt; fill in {column}")
        if question is None:
            cure = "name it with --columns prompt=COLUMN, or give a --template"
            raise row.error(f"no prompt; {listing(row)}; {cure}")
        prompt = prompts.with_context(question, row, self.context)
        return f"{prompt.rstrip()}\n{options}" if options else prompt

    def warn_of_unused_text(self, tasks: Sequence[Task]) -> None:
        unasked = ROLES.keys() - {"prompt", "context", "choices"}
        known = {name for role in unasked for name in self.columns.names[role]}
        unused = self.every.fields.keys() - self._shown() - known - {self.answer, *REFERENCES}
        for name in sorted(unused):
            cells = ((prompts.as_text(task.data.get(name)).strip(), task) for task in tasks)
            unseen = [text for text, task in cells if text not in task.transcript]
            is_needed = name in (*self.choices, *QUESTIONS, *ROLES["context"])
            if any(is_needed or prompts.is_long(text) for text in unseen):
                said = "%s: the column %s has text that no prompt shows; --template can add it"
                logger.warning(said, self.every.path, name)
