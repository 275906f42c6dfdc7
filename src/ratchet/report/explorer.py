"""The explorer: refute answers by hand, and watch the mass move."""

from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup

from ratchet import theory
from ratchet.charts.answers import token_tree
from ratchet.charts.marks import BLUE, ORANGE, label
from ratchet.errors import InputError, RunError
from ratchet.models.model import Model
from ratchet.report import html, svg
from ratchet.studies.distribution import Distribution, distribution
from ratchet.tasks.task import Task, task_list

TEMPERATURES = (0.3, 0.5, 0.7, 1.0, 1.3)
ANSWERS, REPLIES, TYPED_TOKENS = 8, 8, 12


def explore(
    model: Model, tasks: Iterable[Task], temperatures: Sequence[float] = TEMPERATURES
) -> Any:
    """A widget for JupyterLab. Tasks whose distributions are in the store need no weights."""
    try:
        import ipywidgets
    except ImportError:
        raise InputError('the explorer needs an extra: pip install ".[notebooks]"') from None
    return _Explorer(
        ipywidgets, model, task_list(tasks), sorted({*temperatures, model.sampling.temperature})
    ).widget


class _Explorer:
    def __init__(self, w: Any, model: Model, tasks: list[Task], temperatures: list[float]) -> None:
        self.w, self.model = w, model
        self.refuted: list[str] = []
        self.task = w.Dropdown(options=[(label(t.id, 60), t) for t in tasks], description="Task")
        self.typed = w.Text(
            placeholder="or type a prompt, and press Enter",
            continuous_update=False,
            layout={"width": "24rem"},
        )
        self.heat = w.SelectionSlider(
            options=temperatures,
            value=model.sampling.temperature,
            description="Temperature",
            style={"description_width": "initial"},
            continuous_update=False,
        )
        self.calls = w.IntSlider(6, 1, 16, description="Calls", continuous_update=False)
        self.status, self.rows, self.tree = w.HTML(), w.VBox(layout={"width": "26rem"}), w.HTML()
        self.task.observe(lambda _: self.load(anew=True), "value")
        self.typed.observe(lambda _: self.add_typed(), "value")
        self.heat.observe(lambda _: self.load(), "value")
        self.calls.observe(lambda _: self.draw(), "value")
        wrap = {"flex_flow": "row wrap"}
        controls = [
            w.HBox([self.task, self.typed], layout=wrap),
            w.HBox([self.heat, self.calls], layout=wrap),
        ]
        self.widget = w.VBox([*controls, self.status, w.HBox([self.rows, self.tree], layout=wrap)])
        self.load()

    def add_typed(self) -> None:
        if prompt := self.typed.value.strip():
            task = Task(prompt, max_tokens=TYPED_TOKENS, stop=("\n", ". "))
            self.task.options = [(label(prompt, 60), task), *self.task.options]
            self.task.value = task

    def load(self, anew: bool = False) -> None:
        self.status.value = "Walking the token tree…"
        try:
            self.found = distribution(
                self.model.using(temperature=self.heat.value), self.task.value
            )
        except (InputError, RunError) as error:
            self.status.value = str(html.p(error))
            return
        self.refuted = [] if anew else self.refuted
        self.draw()

    def toggle(self, answer: str) -> None:
        self.refuted = (
            [a for a in self.refuted if a != answer]
            if answer in self.refuted
            else [*self.refuted, answer]
        )
        self.draw()

    def draw(self) -> None:
        d = self.found
        left = d.without(self.refuted)
        self.status.value = str(
            html.join(html.p(html.code(d.prompt)), html.p(self._outlook(d, left)))
        )
        shown = [
            a
            for rank, a in enumerate(d.answers)
            if rank < ANSWERS + len(self.refuted) or a in (d.right or ())
        ]
        self.rows.children = [self._row(d, answer, left.get(answer, 0.0)) for answer in shown]
        self.tree.value = str(svg.figure(token_tree(d, self.refuted))).replace(
            "<figure>", '<figure style="max-width:30rem;line-height:1.3">'
        )

    def _outlook(self, d: Distribution, left: dict[str, float]) -> str:
        gone = sum(d.answers.get(answer, 0) for answer in self.refuted)
        said = (
            f"Refuted: {gone:.1%} of the mass."
            if self.refuted
            else f"{d.headline} Click an answer to refute it."
        )
        if d.correct is None:
            return said
        right, calls = sum(left.get(a, 0) for a in d.right or ()), self.calls.value
        wrong = [mass for answer, mass in left.items() if answer not in (d.right or ())]
        excluded = theory.exclusion(right, wrong, calls, d.unexplored / max(1 - gone, 1e-12)).rate[
            -1
        ]
        plain = theory.iid(d.correct.low, calls, 1 - d.unanswered).rate[-1]
        return (
            f"{said} The next draw is right with probability {right:.1%}. In {calls} more calls, "
            f"exclusion solves {excluded:.1%} and i.i.d. {plain:.1%}."
        )

    def _row(self, d: Distribution, answer: str, mass: float) -> Any:
        right, gone = answer in (d.right or ()), answer in self.refuted
        button = self.w.Button(
            description=label(answer, 14),
            tooltip="Restore" if gone else "Refute",
            layout={"width": "7rem", "flex": "none"},
        )
        button.style.text_decoration = "line-through" if gone else None
        button.on_click(lambda _: self.toggle(answer))
        bar = Markup(
            '<span style="display:inline-block;height:.9em;width:{:.1f}px;background:{}"></span> {}'
        ).format(
            200 * mass,
            BLUE if right else ORANGE,
            "refuted" if gone else f"{mass:.1%}{' ✓' * right}",
        )
        replies = [r for r in d.replies if r.answer == answer][:REPLIES]
        raw = html.bullets(
            Markup("{} {:.2%}").format(html.code(repr(r.text)), r.probability) for r in replies
        )
        return self.w.HBox([button, self.w.HTML(str(html.details(bar, raw)))])
