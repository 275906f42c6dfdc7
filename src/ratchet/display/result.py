"""What every study returns, and its one layout."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from markupsafe import Markup

from ratchet import display
from ratchet.display import browser, html, page, tables
from ratchet.display.browser import Searches
from ratchet.display.page import Card, Fragment
from ratchet.display.tables import counted
from ratchet.errors import InputError
from ratchet.records.writing import replacing
from ratchet.tasks.misreading import MISREAD

Chart = Any  # Altair's chart classes share no useful base
Charts = dict[str, Chart]
Tables = dict[str, pd.DataFrame]


class Result(ABC):
    """What `rt.run`, a comparison and every study return. It shows itself in a notebook."""

    setup: dict[str, Any]
    """The model, settings and tasks behind it."""

    @property
    @abstractmethod
    def question(self) -> str:
        """What it answers."""

    @property
    @abstractmethod
    def headline(self) -> str:
        """The answer, made from the data."""

    @property
    @abstractmethod
    def frame(self) -> pd.DataFrame:
        """The main table."""

    @property
    @abstractmethod
    def tables(self) -> Tables:
        """The frames that its page and the terminal show, by name."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    @property
    def charts(self) -> Charts:
        """Its page's Altair charts, by name. The first goes with the headline."""
        return {}

    @property
    def verdict(self) -> str | None:
        """SUPPORTED, REFUTED or INCONCLUSIVE, where it tests a claim."""
        return None

    @property
    def warning(self) -> str | None:
        """What to know before trusting the figures."""
        return self.setup.get(MISREAD)

    @property
    def notes(self) -> list[str]:
        """The small print under the headline, such as the null hypothesis."""
        return []

    @property
    def key(self) -> dict[str, str]:
        """What each arm is."""
        return {}

    @property
    def searches(self) -> list[Searches]:
        return []

    def show(self, *sections: str, title: str | None = None) -> Fragment:
        """Parts of its page, or all of it. `title` replaces their headings.

        A part is "summary", "searches", "setup", or the name of a table or a chart.
        """
        layout = _Layout(self)
        return page.fragment(layout.sections(sections, "h3", title), layout.card)

    def to_html(self, path: str | os.PathLike[str], command: str = "") -> None:
        """Write a page that opens offline. `command` is quoted as the way to repeat it."""
        heading = Markup("<h1>{}</h1>").format(self.question)
        body = html.join(heading, _Layout(self).sections((), "h2"))
        whole = page.page(self.question, body, command)
        with replacing(path) as file:
            file.write(whole)

    @property
    def _measured_on(self) -> str:
        source = self.setup.get("log") or self.setup.get("model", {}).get("name")
        if not (source and "tasks" in self.setup):
            return ""
        source = source.replace("<lambda>", "a function")
        return f"Measured on {source}, with {counted(self.setup['tasks'], 'task')}."

    def _in_notebook(self) -> Fragment:
        return self.show("summary")

    def _repr_html_(self) -> str:
        return str(self._in_notebook())

    def _repr_mimebundle_(self, **_: object) -> object:
        shown, about = self._in_notebook()._repr_mimebundle_()
        return shown | {"text/plain": repr(self)}, about

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline}>"


def figure(result: Result, name: str | None = None) -> Chart:
    """One of a result's `charts`, styled as on its page. By default the first."""
    if not isinstance(result, Result):
        raise InputError(f"a {type(result).__name__} has no charts; pass what a study returned")
    charts = result.charts
    if (chart := charts.get(name or next(iter(charts), ""))) is None:
        raise InputError(f"no chart {name!r}; this result has: {', '.join(charts) or 'none'}")
    return chart.configure(**display.charts.CONFIG)


def drawn(charts: Charts) -> Charts:
    """Those that had data."""
    return {name: chart for name, chart in charts.items() if chart is not None}


class _Layout:
    """The summary, each table under any chart of its name, the other charts, and the rest."""

    def __init__(self, result: Result) -> None:
        self.result, self.tables, self.charts = result, result.tables, result.charts
        self.card: Card = {}

    def sections(self, names: Sequence[str], tag: str, title: str | None = None) -> Markup:
        offered = ["summary", *(self.tables | self.charts), "searches", "setup"]
        if unknown := [name for name in names if name not in offered]:
            raise InputError(f"no section {unknown[0]!r}; this result has: {', '.join(offered)}")
        parts = []
        for name in names or ["summary", *self.tables, "charts", "searches", "setup"]:
            own_title, body, is_detail = self._section(name)
            words = own_title if title is None else title
            heading = Markup("<{0}>{1}</{0}>").format(tag, words)
            if not (body and words):
                parts.append(body)
            elif is_detail and not names:
                parts.append(html.fold(heading, body))
            else:
                parts.append(Markup("<section>{}\n{}</section>").format(heading, body))
        return html.join(*parts)

    def _section(self, name: str) -> tuple[str, Markup, bool]:
        """Its title, its body, and whether it is a detail."""
        if name == "summary":
            return "", html.join(*self._summary()), False
        if name == "setup":
            return "How this was made", html.provenance(self.result.setup), True
        if name == "searches":
            shown = self.result.searches
            browsers = (browser.browser(each, room=browser.ROOM // len(shown)) for each in shown)
            return browser.TITLE, html.join(*browsers), False
        if name == "charts":
            others = [other for other in list(self.charts)[1:] if other not in self.tables]
            return "More charts", html.join(*map(self._figure, others)), False
        frame = self.tables.get(name, pd.DataFrame())
        layout = tables.layout_of(frame)
        return layout.title, html.join(self._figure(name), tables.as_html(frame)), layout.detail

    def _figure(self, name: str) -> Markup:
        return display.svg.figure(self.charts[name]) if name in self.charts else Markup()

    def _summary(self) -> Iterator[Markup]:
        result, card = self.result, self.card
        card.update({"answer": result.headline, "verdict": result.verdict or "", "key": result.key})
        card["measured_on"] = result._measured_on
        if self.charts:
            card.update(display.svg.card_of(next(iter(self.charts.values()))))
        if result.warning:
            yield html.p(f"Warning: {result.warning}.", "red")
        yield html.finding(card["answer"], card["verdict"])
        yield page.figure(card)
        yield html.key(card["key"])
        yield from map(html.note, filter(None, [card["measured_on"], *result.notes]))


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Rows as plain values, with None for what is missing or infinite."""
    finite = frame.replace(math.inf, math.nan)
    return finite.astype(object).where(finite.notna(), None).to_dict("records")


def records_by_arm(frame: pd.DataFrame) -> dict[str, dict[str, Any]]:
    return {row.pop("arm"): row for row in records(frame)}
