"""The explorer's controls, and what each of them does."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as w
import pandas as pd
from IPython.core.getipython import get_ipython
from markupsafe import Markup

from ratchet.answers import name_of, resolve
from ratchet.display import html, svg
from ratchet.display.charts import Chart
from ratchet.display.labels import labels
from ratchet.display.page import STYLE, scoped
from ratchet.distributions.counting import misread_in
from ratchet.distributions.exact import Distribution
from ratchet.draws.model import Model
from ratchet.errors import InputError, RunError
from ratchet.explorer.form import Form, control, row
from ratchet.explorer.reading import Bars, Reading, Verdicts
from ratchet.explorer.work import Work, answers_of, next_best
from ratchet.tasks.misreading import MANY, MISREAD, key_warning
from ratchet.tasks.task import Task
from ratchet.verifiers.fallible import Errors

# What needs Jupyter's own messages: Enter in a field, and the ways to stop work.

SAME_KEY_PRESS = 0.5
"""Seconds."""


def on_enter(field: Any, entered: Callable[[], None]) -> None:
    """A text field gives its value when it loses the focus too, which is no wish to send it.

    Enter has a message of its own, which comes just before the value.
    """
    pressed = float("-inf")

    def on_message(widget: object, content: dict[str, Any], buffers: object) -> None:
        nonlocal pressed
        if content.get("event") == "submit":
            entered()
            pressed = time.monotonic()

    def on_value(change: Any) -> None:
        nonlocal pressed
        if change["new"] and time.monotonic() - pressed < SAME_KEY_PRESS:
            pressed = float("-inf")
            entered()

    field.on_msg(on_message)
    field.observe(on_value, "value")


def on_click_at_once(button: Any, clicked: Callable[[], None]) -> None:
    """A click would wait behind every cell of a Run All.

    ipykernel 7 shows each message to its comm on arrival, to be routed, so it is heeded there.
    With another kernel it is heeded in its turn.
    """
    heeded = 0
    route = getattr(button.comm, "_reply_subshell_for", None)

    def on_arrival(data: Any, subshell: str | None) -> Any:
        nonlocal heeded
        if isinstance(data, dict) and data.get("content") == {"event": "click"}:
            heeded += 1
            clicked()
        return route and route(data, subshell)

    def in_turn(_: object) -> None:
        nonlocal heeded
        if heeded:
            heeded -= 1
        else:
            clicked()

    if route:
        button.comm._reply_subshell_for = on_arrival
    button.on_click(in_turn)


def on_rerun_or_interrupt(stop: Callable[[], None]) -> Callable[[], None]:
    """Calls `stop` when this cell is run again, or any is interrupted. Returns its undoing."""
    shell: Any = get_ipython()
    if not hasattr(shell, "get_parent"):
        return lambda: None
    own_cell = shell.get_parent().get("metadata", {}).get("cellId")

    def before(cell: Any) -> None:
        if own_cell and cell.cell_id == own_cell:
            stop()

    def after(result: Any) -> None:
        if isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt):
            stop()

    hooks = {"pre_run_cell": before, "post_run_cell": after}
    for event, hook in hooks.items():
        shell.events.register(event, hook)

    def end() -> None:
        while hooks:
            shell.events.unregister(*hooks.popitem())

    return end


# The widget itself.

DRAWS, MOST_DRAWS = 16, 1024
SOUND, FALLIBLE = "sound", "fallible"
TREE_WIDTH = 260
"""Less than a report's, since JupyterLab's own bars take a third of a phone's width."""


class Explorer(w.VBox):
    def __init__(self, model: Model, tasks: list[Task], temperatures: Sequence[float]) -> None:
        self._work, self._form = Work(), Form(model, on_edit=self._edited)
        self._reading: Reading | None = None
        self._verdicts = Verdicts()
        """They outlast a change of temperature, a stop and a retry."""
        self._make_controls(tasks, temperatures, model.sampling.temperature)
        self._make_verifier()
        self._outlook, self._next = w.HTML(), w.HTML(layout={"min_height": "1.8rem"})
        self._bars = Bars(self._judged)
        self._tree = w.HTML(layout={"max_width": "98%"})
        super().__init__(
            [
                w.HTML(str(STYLE), layout={"display": "none"}),
                row(self._typed, self._listed),
                self._form.widget,
                row(self._heat, self._calls, self._draws),
                row(self._verifier, self._rates, self._forget),
                row(self._run, self._work.stop, self._work.bar, self._work.status),
                self._outlook,
                self._next,
                row(self._bars.widget, self._tree),
            ]
        )
        self._unhook = on_rerun_or_interrupt(self._stopped)
        self._view_count = 0  # so that the browser keeps it up to date
        self.observe(lambda views: None if views["new"] else self._stopped(), "_view_count")
        self._picked()

    def close(self) -> None:
        """Its work ends with it."""
        if self.comm is not None:
            self._stopped()
            self._unhook()
        super().close()

    @property
    def task(self) -> Task:
        """The one in the form, with its key, gold answer and token limit."""
        return self._form.task()

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each answer: its `probability`, that in the `next_draw`, and its `chance`."""
        return self._finished().frame

    @property
    def chart(self) -> Chart:
        """Of the answers that are not refuted."""
        return self._finished().left.bars()

    def _finished(self) -> Reading:
        try:
            self._work.finish()
        except KeyboardInterrupt:
            self._stopped()
            raise
        if self._reading is None:
            raise RunError(f"the explorer shows no answers: {self._why_none}")
        return self._reading

    def _make_controls(self, tasks: list[Task], temperatures: Sequence[float], own: float) -> None:
        hint = "Type a prompt, and press Enter"
        self._typed = control(w.Text, "Ask", "28rem", placeholder=hint, continuous_update=False)
        names = labels((task.id for task in tasks), 60)
        options = [*((names[task.id], task) for task in tasks), ("your own", "")]
        self._listed = control(w.Dropdown, "Task", "16rem", options=options, index=0)
        self._heat = control(
            w.SelectionSlider,
            "Temperature",
            "17rem",
            options=sorted({*temperatures, own}),
            value=own,
            continuous_update=False,
        )
        self._calls = control(w.BoundedIntText, "Calls", "7rem", value=6, min=1, max=64)
        self._draws = control(
            w.BoundedIntText, "Draws, if sampled", "12rem", value=DRAWS, min=1, max=MOST_DRAWS
        )
        self._run = w.Button(description="Run", button_style="primary")

        on_enter(self._typed, self._asked)
        self._listed.observe(self._picked, "index")
        self._heat.observe(lambda _: self._explore(), "value")
        self._calls.observe(lambda _: self._judged(self._verdicts), "value")
        self._draws.observe(lambda _: self._edited(), "value")
        self._run.on_click(lambda _: self._explore())
        on_click_at_once(self._work.stop, self._stopped)

    def _make_verifier(self) -> None:
        self._verifier = control(w.Dropdown, "Verifier", "11rem", options=[SOUND, FALLIBLE])
        percent = {"value": 10, "min": 0, "max": 49}
        self._false_refute = control(w.BoundedFloatText, "False refutations, %", "13rem", **percent)
        self._false_accept = control(w.BoundedFloatText, "False accepts, %", "12rem", **percent)
        self._rates = row(self._false_refute, self._false_accept)
        self._rates.layout.display = "none"
        self._forget = w.Button(description="Clear the verdicts")

        for field in (self._verifier, self._false_refute, self._false_accept):
            field.observe(lambda _: self._verifier_changed(), "value")
        self._forget.on_click(lambda _: self._judged(replace(self._verdicts, given=())))

    def _picked(self, change: object = None) -> None:
        self._forget_verdicts()
        self._form.fill(self._listed.value or None)
        if self._listed.value:
            self._explore()
        else:
            self._clear("Type a prompt, or write a conversation and press Run.")

    def _asked(self) -> None:
        if prompt := self._typed.value.strip():
            self._typed.value = ""
            self._call_it_your_own()
            self._forget_verdicts()
            self._form.fill(None, prompt)
            self._explore()

    def _edited(self) -> None:
        if not self._form.is_as_listed:
            self._call_it_your_own()
        self._forget_verdicts()
        self._clear("Press Run to see the answers.")

    def _call_it_your_own(self) -> None:
        """The form stays as it is."""
        self._listed.unobserve(self._picked, "index")
        self._listed.value = ""
        self._listed.observe(self._picked, "index")

    def _stopped(self) -> None:
        """Answers that are on show are whole, and stay: only best-first was still at work."""
        with self._work.lock:
            if not self._work.is_going:
                return
            if self._reading is None:
                self._clear("Stopped.", "Retry")
            else:
                self._work.cancel()
                self._work.say("Stopped.")

    def _clear(self, why: str, button: str = "Run", kind: str = "") -> None:
        """What was found must never stand under another task, or under an error."""
        with self._work.lock:
            self._work.cancel()
            self._work.say(why, kind)
            self._reading, self._why_none, self._run.description = None, why, button
            self._outlook.value = self._next.value = self._tree.value = ""
            self._bars.show(None)

    def _failed(self, error: Exception) -> None:
        self._clear(f"Failed: {_cause(error)}", "Retry", "red")

    def _explore(self) -> None:
        self._clear("")
        try:
            self._subject = self._form.model(self._heat.value), self._form.task()
        except InputError as error:
            self._failed(error)
            return
        asking = partial(answers_of, *self._subject, self._draws.value)
        self._work.start(asking, self._show, self._failed)

    def _verifier_changed(self) -> None:
        is_fallible = self._verifier.value == FALLIBLE
        self._rates.layout.display = None if is_fallible else "none"
        rates = [field.value / 100 for field in (self._false_refute, self._false_accept)]
        errors = Errors(rates[0], rates[1], steady=0) if is_fallible and any(rates) else None
        self._judged(replace(self._verdicts, errors=errors))

    def _forget_verdicts(self) -> None:
        self._verdicts = replace(self._verdicts, given=())

    def _judged(self, verdicts: Verdicts) -> None:
        with self._work.lock:
            self._verdicts = verdicts
            if self._reading is not None:
                self._show(self._reading.found)

    def _show(self, found: Distribution) -> None:
        self._reading = reading = Reading(found, self._verdicts)
        task, calls = self._subject[1], self._calls.value
        doubt = key_warning([misread_in(task, found)], MANY, "under Key, above").get(MISREAD)
        said = " ".join(reading.sentences(calls, self._form.limit.value))
        how = (
            f"Answers are read with the key {name_of(resolve(task.key))}. Each bar is an answer's "
            "chance of being right, in the model's own view and uncalibrated. Give verdicts to "
            "move them, and open a bar to read its replies."
        )
        warning = doubt and html.p(f"Warning: {doubt}.", "red")
        self._outlook.value = str(scoped(html.join(warning, html.p(said), html.note(how))))
        self._next.value = ""
        self._bars.show(reading)
        if not found.draws:
            tree = found.tree(reading.refuted, TREE_WIDTH)
            self._tree.value = str(scoped(svg.figure(tree)))
        if self._verdicts.errors or any(self._verdicts.last.values()):
            self._work.cancel()
        else:
            ranking = partial(next_best, *self._subject, reading.refuted, calls)
            self._work.start(ranking, self._show_next, self._show_no_next)

    def _show_next(self, answer: str | None) -> None:
        said = Markup("best-first would find no new answer to verify.")
        if answer is not None:
            said = html.join("best-first would verify this next:", html.quotes([answer])[answer])
        self._next.value = str(scoped(said))

    def _show_no_next(self, error: Exception) -> None:
        self._next.value = str(scoped(html.note(f"best-first cannot be run: {_cause(error)}")))


def _cause(error: Exception) -> str:
    is_ours = isinstance(error, InputError | RunError)
    return str(error) if is_ours else f"{type(error).__name__}: {error}"
