"""Task files, in the layouts that public sets have. docs/tasks.md lists the columns."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from ratchet import answers
from ratchet.answers.key import Key, Suited
from ratchet.errors import InputError
from ratchet.records.row import Columns, Given, Row, listing, row_of
from ratchet.tasks import prompts
from ratchet.tasks.choices import Options, option_columns, options_of
from ratchet.tasks.code_tasks import code_task
from ratchet.tasks.gold_columns import ALIASES, CHOICE_ANSWERS, GoldColumns
from ratchet.tasks.golds import AnyOf, Golds, boxed_answer, final_answer
from ratchet.tasks.keys import hardest, keys_for, suited_key
from ratchet.tasks.messages import Message, with_system
from ratchet.tasks.prompts import Chat, chat_of, form_in, gold_record
from ratchet.tasks.task import Suggested, Task
from ratchet.verifiers.unit_tests import UnitTests

QUESTIONS = ("prompt", "question", "problem", "objective")
ROLES = {
    "prompt": (
        *QUESTIONS,
        "instruction",
        "question_stem",
        "question_content",
        "query",
        "input",
        "text",
    ),
    "system": ("system", "system_prompt", "system_message"),
    "messages": ("messages", "conversations", "conversation"),
    "context": ("context", "passage", "paragraph", "article", "story", "body"),
    "choices": ("choices", "options", "endings"),
    "answer": (
        *("answer", "answerkey", "answer_key", "answer_index", "correct_answer", "final_answer"),
        *("answers", "target", "gold", "ground_truth", "gold_answer", "true_answer", "gt"),
        *("expected_answer", "reference_answer", "reward_model.ground_truth"),
    ),
    "answers": (),
    "answer_index": (),
    "answer_number": (),
    "answer_text": (),
    "solution": ("solution", "rationale", "explanation"),
    "id": ("id", "task_id", "unique_id"),
    "prefill": ("prefill",),
    "tests": (
        "tests",
        "test",
        "test_list",
        "test_cases",
        "input_output",
        "public_tests",
        "public_test_cases",
    ),
    "hidden_tests": ("hidden_tests", "private_tests", "private_test_cases"),
    "test_inputs": ("test_inputs",),
    "setup": ("test_setup_code", "test_imports"),
    "entry_point": ("entry_point",),
    "schema": ("schema", "json_schema", "response_schema", "output_schema", "response_format"),
    "tools": ("tools", "functions"),
    "image": (
        *("image", "images", "image_1", "image_file", "image_name", "image_path", "image_url"),
        *("img", "img_path", "img_url", "picture", "photo", "screenshot"),
    ),
}
ASKING = ("instruction", *QUESTIONS, "question_stem", "question_content", "query")
AFTER = ("input", "starter_code")
"""The columns that ask, in the order in which they are shown, and those that follow them."""
DOUBTFUL = ("text", "query")
"""Beside a question, these may hold what a model must not see, as Spider's query does."""
REFERENCES = ("canonical_solution", "code", "solutions", "challenge_test_list", *ALIASES)
"""Columns that a model must not see."""
_IMAGE = re.compile(
    r"\.(png|jpe?g|gif|webp|bmp|tiff?|svg)\b|^\W*(data:image|http|bytes|PIL|b')", re.I
)
"""Unlike the name of a container's image."""
WORKED_TOKENS = Suggested(512)
logger = logging.getLogger("ratchet")


def read_tasks(
    source: str,
    read: Callable[[Collection[str]], Iterable[Row]],
    limit: int | None,
    key: Key | None,
    tests_of: Callable[..., UnitTests],
    template: str | None,
    given: Given,
    decimal: str | None,
    has_verifier: bool,
    form: dict[str, Any],
) -> list[Task]:
    """All the rows decide how their answers are read, so that a limit changes no task.

    `read` gives them, under a header that has one of the columns that it is given.
    `form` has any schema and tools for the rows that have none of their own.
    """
    roles = dict(ROLES)
    if has_verifier:  # a `target` is then as likely to be the verifier's data, as in "make 24"
        roles["answer"] = tuple(name for name in ROLES["answer"] if name != "target")
    columns = Columns(roles, given)
    headings = (
        *columns.names["prompt"],
        *columns.names["messages"],
        *prompts.placeholders(template or ""),
    )
    rows = _unwrapped(list(read((*headings, *columns.given.values()))), headings)
    rows = list(columns.with_inner(iter(rows)))
    if not rows:
        raise InputError(f"{source}: there are no tasks in it")
    file = _TaskFile(rows, columns, template, has_verifier, form, key)
    golds = file.golds(decimal, has_key=key is not None)
    firsts = list(map(hardest, golds))
    keys = [key] * len(rows) if key else keys_for(file.usual_key(firsts), firsts)
    tasks, lines = [], dict[str, int | str]()
    for place, row in enumerate(rows[:limit]):
        name = (file.text("id", row) or str(place + 1)).strip()
        if name in lines:
            raise row.error(f"duplicate id {name!r}, first used at line {lines[name]}")
        lines[name] = row.line
        tasks.append(file.task(place, name, golds[place], keys[place], tests_of))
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
        self,
        rows: list[Row],
        columns: Columns,
        template: str | None,
        has_verifier: bool,
        form: dict[str, Any],
        key: Key | None,
    ) -> None:
        self.has_verifier = has_verifier
        self.rows, self.columns, self.template = rows, columns, template
        self.every = rows[0]._replace(fields={name: None for row in rows for name in row.fields})
        """A row with every column that any row has."""
        columns.require_given(self.every)
        self.prompt = columns.find("prompt", self.every)
        self.chats = [chat_of(row, columns, self.prompt) for row in rows]
        self.context = columns.present("context", self.every)
        self.pieces = self._piece_columns()
        self.choices = self._choice_columns()
        shown = self.choices if template is None or self._shown & {*self.choices} else []
        self.options = [options_of(row, shown) if shown else None for row in rows]
        self.forms = [form | form_in(row, columns, self._shown) for row in rows]
        each = zip(rows, self.chats, self.forms, strict=True)
        self.records = [gold_record(row, columns, chat, own, key) for row, chat, own in each]
        """The gold answers that are JSON. Their rows have no say in how the others are read."""
        in_words = [
            row._replace(fields={}) if x else row for row, x in zip(rows, self.records, strict=True)
        ]
        self.gold = GoldColumns(in_words, self.every, columns, self.options, self.choices)

    def _piece_columns(self) -> list[str]:
        """Those that make the prompt, in order. Where the user named one, no other asks."""
        if "prompt" in self.columns.given:
            asking = [self.prompt or "", *(AFTER if self.prompt == "instruction" else AFTER[1:])]
        else:
            free = {*self.columns.names["prompt"], "starter_code"}
            asking = [name for name in ("text", *ASKING, *AFTER) if name in free]
        return [name for name in (*self.context, *asking) if name in self.every.fields]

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

    @cached_property
    def _shown(self) -> set[str | None]:
        """The columns that reach the prompt."""
        if self.template is None:
            asked = {chat.column if chat else self.prompt for chat in self.chats}
            pieces = () if any(self.chats) else self.pieces
            return {
                *asked,
                *(name for name in pieces if name not in DOUBTFUL),
                *self.context,
                *self.choices,
            }
        named = set(prompts.placeholders(self.template))
        return {*named, *(self.choices if named & {"choices", "options"} else ())}

    def text(self, role: str, row: Row) -> str | None:
        return row.text(*self.columns.names[role])

    def golds(self, decimal: str | None, has_key: bool) -> list[Golds]:
        golds = self.gold.read(decimal, has_key)
        for place, (row, chat) in enumerate(zip(self.rows, self.chats, strict=True)):
            if not (golds[place] or self.records[place]) and (
                gold := self._gold_elsewhere(row, chat)
            ):
                golds[place] = (gold,)
        return self.gold.as_letters(golds)

    def _gold_elsewhere(self, row: Row, chat: Chat | None) -> str | None:
        solution = prompts.as_text(row.cell(self.columns.find("solution", row)))
        if boxed := boxed_answer(solution):
            return boxed
        return (
            final_answer(chat.reference)
            if chat and chat.reference and not self.has_verifier
            else None
        )

    def usual_key(self, golds: list[str | None]) -> Suited:
        if self.columns.find("tests", self.every):
            return Suited(answers.code, "the tasks have tests")
        suited = suited_key(golds)
        if all(self.options) and suited.key is not answers.choices:
            return Suited(answers.choice, "the tasks have options")
        sources = self.gold.names or [self.columns.find("solution", self.every) or ""]
        boxed = any("\\boxed" in str(row.fields.get(n)) for row in self.rows for n in sources)
        if boxed and suited.key in (answers.phrase, answers.number):
            return Suited(answers.math, "the solutions box their answers")
        return suited

    def task(
        self,
        place: int,
        name: str,
        golds: Golds,
        key: Key,
        tests_of: Callable[..., UnitTests],
    ) -> Task:
        row, options = self.rows[place], self.options[place]
        worked = any("####" in str(row.fields.get(name)) for name in self.gold.names)
        worked = worked or self.columns.find("solution", row) is not None
        chat, form = self.chats[place], self.forms[place]
        asked = self._asked(row, options, chat)
        for column in self.columns.present("image", row):
            cell = row.fields[column]
            if cell and ("<image" in asked or _IMAGE.search(str(cell)[:2000])):
                cure = "to ask the text alone, give --columns image="
                raise row.error(f"the column {column} has an image, which cannot be sent; {cure}")
        prefill = row.cell(self.columns.find("prefill", row))
        settings: dict[str, Any] = {
            "prompt": asked.strip(),
            "answer": golds[0] if golds else self.records[place],
            "prefill": "" if prefill is None else str(prefill),
            "max_tokens": WORKED_TOKENS if worked else None,
        }
        if len(golds) > 1:
            settings |= {"verify": AnyOf(golds), "grade": AnyOf(golds)}
        if self.template is None and not (chat or form):
            plain = answers.resolve(key)
            settings["prompt"] += prompts.instruction(plain, asked, golds, options, worked)
            if options and plain is answers.choice and not worked and prefill is None:
                settings["prefill"] = "Answer:"
        if code := code_task(
            row, self.columns, asked, self.template is None and not chat, tests_of
        ):
            settings |= code | {"max_tokens": WORKED_TOKENS}
        if (earlier := self._earlier(row, chat)) or chat:
            later = chat.later if chat else []
            text = asked if chat and self.template is None else settings["prompt"]
            last = (chat.question if chat else Message(role="user")).saying(text)
            settings |= {"prompt": "", "messages": [*earlier, last, *later]}
        settings |= form | {"data": row.fields, "_row": row.original or row.fields}
        try:
            task = Task(id=name, key=key, _is_numbered=not self.text("id", row), **settings)
        except InputError as error:
            raise row.error(str(error)) from None
        try:
            _ = task.gold
        except InputError as error:
            raise row.error(str(error) + "; choose another key" * (not task.form)) from None
        if fault := task.fault:
            raise row.error(fault)
        return task

    def _earlier(self, row: Row, chat: Chat | None) -> list[Message]:
        earlier = chat.earlier if chat else []
        system = self.text("system", row)
        is_shown = self._shown & {*self.columns.names["system"]}
        if not system or is_shown or any(system.strip() in turn.content for turn in earlier):
            return earlier
        return with_system(system, earlier) if earlier else [Message(role="system", content=system)]

    def _asked(self, row: Row, options: Options | None, chat: Chat | None) -> str:
        if self.template is not None:
            names = ["choices", "options", *(self.choices if len(self.choices) == 1 else ())]
            lettered = dict.fromkeys(names, str(options)) if options else {}
            if not (prompt := prompts.filled(self.template, row, lettered)).strip():
                raise row.error("the template gives an empty prompt")
            return prompt
        named = self.columns.given.get("prompt")
        if chat:
            question: str | None = chat.question.content
        else:
            question = row.text(named) if named else row.text(*ASKING, self.prompt or "prompt")
        column = self.prompt or self.columns.find("messages", self.every)
        if question is None and column:
            raise row.error(f"no prompt; fill in {column}")
        if question is None:
            cure = "name it with --columns prompt=COLUMN, or give a --template"
            raise row.error(f"no prompt; {listing(row)}; {cure}")
        prompt = prompts.joined(self._pieces(row, question, chat))
        return f"{prompt.rstrip()}\n{options}" if options else prompt

    def _pieces(self, row: Row, question: str, chat: Chat | None) -> list[str]:
        cells = {name: prompts.as_text(row.fields.get(name)) for name in self.pieces}
        pieces = {name: text if text == question else text.strip() for name, text in cells.items()}
        if chat:
            return [*(pieces[name] for name in self.context), question]
        doubtful = (name for name in DOUBTFUL if name in pieces and name not in self.context)
        hidden = [name for name in doubtful if not self._may_show(row, name, question)]
        return [text for name, text in pieces.items() if name not in hidden]

    def _may_show(self, row: Row, name: str, question: str) -> bool:
        """In training files such a column quotes the question and its answer too."""
        text = prompts.as_text(row.fields.get(name))
        if text == question:
            return True
        words, asked = " ".join(text.split()), " ".join(question.split())
        golds = {str(row.fields.get(gold)).strip() for gold in self.gold.names}
        if asked in words or words in asked or words in golds:
            return False
        if self.prompt == "instruction":
            return True
        raise row.error(
            f"{name} could be a part of the question, or its answer; give --columns context={name} "
            f"to show it, or prompt={self.prompt} to hide it"
        )

    def warn_of_unused_text(self, tasks: Sequence[Task]) -> None:
        unasked = ROLES.keys() - {"prompt", "context", "choices", "schema", "tools"}
        unasked |= {role for form in self.forms for role in form}
        known = {name for role in unasked for name in self.columns.names[role]}
        unused = self.every.fields.keys() - self._shown - known - {*self.gold.names, *REFERENCES}
        for name in sorted(unused):
            cells = ((prompts.as_text(task.data.get(name)).strip(), task) for task in tasks)
            unseen = [text for text, task in cells if text not in task.transcript]
            is_needed = name in (*self.choices, *QUESTIONS, *ROLES["context"])
            if any(is_needed or prompts.is_long(text) for text in unseen):
                said = "%s: the column %s has text that no prompt shows; --template can add it"
                logger.warning(said, self.every.path, name)
