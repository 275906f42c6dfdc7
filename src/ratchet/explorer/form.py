"""The task on show, with everything that decides its answers in view and open to change."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ipywidgets as w

from ratchet import answers
from ratchet.answers import name_of
from ratchet.draws.draw import DEFAULT_MAX_TOKENS
from ratchet.draws.model import Model
from ratchet.errors import InputError
from ratchet.tasks.keys import suited_key
from ratchet.tasks.task import Task

AUTOMATIC = "automatic"
KEYS = [name for name in answers.__all__ if name != "pattern"]
ROLES = ["system", "user", "assistant"]
TYPED_TOKENS, MOST_TOKENS = 128, 1_000_000
MOST_LINES = 8


def row(*widgets: Any) -> Any:
    """It wraps on a narrow screen."""
    return w.HBox(widgets, layout={"flex_flow": "row wrap"})


def filling(least: str) -> dict[str, str]:
    """The layout of what takes the rest of a row, or else a row of its own."""
    return {"flex": f"1 1 {least}", "width": "auto", "min_width": "0"}


def control(kind: Any, name: str, width: str, **settings: Any) -> Any:
    layout, style = {"width": width, "max_width": "98%"}, {"description_width": "initial"}
    return kind(description=name, layout=layout, style=style, **settings)


class Form:
    def __init__(self, model: Model, on_edit: Callable[[], None]) -> None:
        self._model, self._on_edit = model, on_edit
        self._base: Task | None = None
        self._filling = self._has_listed_gold = False
        self.messages = w.VBox()
        self.limit = control(w.BoundedIntText, "Token limit", "10rem", min=1, max=MOST_TOKENS)
        self.key = control(w.Dropdown, "Key", "11rem", tooltip="How a reply's answer is read")
        self.gold = control(w.Text, "Gold answer", "15rem", placeholder="if you know it")
        self.stops = control(w.Checkbox, "", "auto", indent=False)
        for field in (self.limit, self.key, self.gold, self.stops):
            field.observe(self._edited, "value")
        add = w.Button(description="Add a message")
        add.on_click(lambda _: self._add_reply())
        self.widget = w.VBox([self.messages, row(self.limit, self.key, self.gold, self.stops, add)])

    def fill(self, task: Task | None, prompt: str = "") -> None:
        """With a task, or else with a prompt. The model's own limit and stop strings come first."""
        self._base, self._filling = task, True
        own = task.max_tokens if task else TYPED_TOKENS
        self.limit.value = self._model.sampling.max_tokens or own or DEFAULT_MAX_TOKENS
        turns = _turns(task) if task else [("user", prompt)]
        self.messages.children = [self._message(*turn) for turn in turns]
        key = name_of(answers.resolve(task.key)) if task else AUTOMATIC
        self.key.options = list(dict.fromkeys([AUTOMATIC, *KEYS, key]))
        self.key.value = key
        self.gold.value = (task and task.answer) or ""
        stops = self._model.query(task or Task("?")).sampling.stop or ()
        self.stops.description = f"Stop at {' or '.join(map(repr, stops))}"
        self.stops.value, self.stops.layout.display = True, None if stops else "none"
        self._filling, self._has_listed_gold = False, task is not None

    @property
    def is_as_listed(self) -> bool:
        """Whether it still asks and expects what the task that filled it does."""
        base = self._base
        if base is None:
            return False
        return self._typed() == _turns(base) and self.gold.value == (base.answer or "")

    def task(self) -> Task:
        """Its own name, verifier and grader are dropped once it is not as listed."""
        base, gold, turns = self._base, self.gold.value.strip() or None, self._typed()
        if not turns:
            raise InputError("there is no prompt; type one")
        if base is None or not self.is_as_listed:
            kept = {name: getattr(base, name) for name in ("stop", "schema", "tools") if base}
            messages = [{"role": role, "content": text} for role, text in turns]
            task = Task(messages=messages, answer=gold, **kept)
        else:
            task = base
        key = suited_key([gold]).key if self.key.value == AUTOMATIC else self.key.value
        if base and key == name_of(answers.resolve(base.key)):
            key = base.key
        stop = task.stop if self.stops.value else ()
        return replace(task, key=key, max_tokens=self.limit.value, stop=stop)

    def model(self, temperature: float) -> Model:
        """Only what differs is set, since a server may refuse a setting that is insisted on."""
        own, changes = self._model.sampling, dict[str, Any]()
        if temperature != own.temperature:
            changes["temperature"] = temperature
        if own.max_tokens not in (None, self.limit.value):
            changes["max_tokens"] = self.limit.value
        if own.stop and not self.stops.value:
            changes["stop"] = ()
        return self._model.using(**changes)

    def _fields(self) -> list[Any]:
        return [message.children for message in self.messages.children]

    def _typed(self) -> list[tuple[str, str]]:
        return [(role.value, text.value) for role, text in self._fields() if text.value.strip()]

    def _message(self, role: str, content: str) -> Any:
        who = w.Dropdown(options=ROLES, value=role, layout={"width": "6.5rem"})
        lines = min(MOST_LINES, 2 + content.count("\n"))
        hint = "Left out if empty. A last message of the assistant's starts the reply."
        text = w.Textarea(content, placeholder=hint, rows=lines, layout=filling("12rem"))
        for field in (who, text):
            field.observe(self._edited, "value")
        return row(who, text)

    def _add_reply(self) -> None:
        last_role = self._fields()[-1][0].value
        added = self._message("assistant" if last_role == "user" else "user", "")
        self.messages.children = [*self.messages.children, added]

    def _edited(self, change: object) -> None:
        if self._filling:
            return
        base = self._base
        if base and self._has_listed_gold and _questions(self._typed()) != _questions(_turns(base)):
            self._has_listed_gold = False
            if self.gold.value == base.answer:
                self.gold.value = ""
        self._on_edit()


def _questions(turns: list[tuple[str, str]]) -> list[str]:
    """Another system prompt or start of the reply leaves the gold answer right."""
    return [text for role, text in turns if role == "user"]


def _turns(task: Task) -> list[tuple[str, str]]:
    """As they can be typed: a call as its JSON, and a tool's result as the user's words."""
    begun = [("assistant", task.prefill)] if task.prefill else []
    shown = (turn.shown for turn in task.turns)
    return [*((role if role in ROLES else "user", said) for role, said in shown), *begun]
