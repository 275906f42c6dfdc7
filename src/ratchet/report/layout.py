"""The one layout of a result: its headline, its lead chart, its sections and its settings."""

from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from ratchet.charts.marks import CONFIG, Chart
from ratchet.errors import InputError
from ratchet.report import html, svg
from ratchet.report.views import answers, arms, parts, theory
from ratchet.report.views.view import Block, Section, View

VIEWS = answers.VIEWS | arms.VIEWS | parts.VIEWS | theory.VIEWS


class Fragment(Markup):
    """Shows itself in a notebook."""

    def _repr_html_(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return "<a section of a report>"


def figure(result: Any, name: str | None = None) -> Chart:
    """A report's figure, for your own result, as an Altair chart. By default the lead figure."""
    figures = _view(result).figures
    chosen = figures.get(name or next(iter(figures), ""))
    if chosen is None:
        raise InputError(f"no figure {name!r}; this result has: {', '.join(figures) or 'none'}")
    if (chart := chosen(result)) is None:
        raise InputError("this result has no data for that figure")
    return chart.configure(**CONFIG)


def show(result: Any, names: Sequence[str], title: str | None) -> Fragment:
    body = html.join(*_sections(result, names, "h3", title))
    return Fragment(
        Markup('<style>{}</style><div class="ratchet">{}</div>').format(html.STYLE, body)
    )


def whole_page(result: Any, command: str) -> str:
    question = _view(result).question
    body = html.join(Markup("<h1>{}</h1>").format(question), *_sections(result, (), "h2"))
    return html.page(question, body, command)


def _view(result: Any) -> View:
    if type(result) not in VIEWS:
        raise InputError(f"a {type(result).__name__} has no report; pass what a study returned")
    return VIEWS[type(result)]


def _sections(
    result: Any, names: Sequence[str], tag: str, title: str | None = None
) -> Iterator[Markup]:
    sections = {
        "summary": Section("", _summary),
        **_view(result).sections,
        "setup": Section("How this was made", lambda r: [html.provenance(r.setup)]),
    }
    for name in names or sections:
        if name not in sections:
            raise InputError(f"no section {name!r}; this result has: {', '.join(sections)}")
        heading = sections[name].title if title is None else title
        blocks = (block for block in sections[name].blocks(result) if block is not None)
        body = html.join(*(b if isinstance(b, Markup) else svg.figure(b) for b in blocks))
        if body and heading:
            yield Markup("<section><{0}>{1}</{0}>\n{2}</section>").format(tag, heading, body)
        else:
            yield body


def _summary(result: Any) -> Iterator[Block]:
    if warning := getattr(result, "warning", None):
        yield html.p(f"Warning: {warning}.", "red")
    yield html.finding(result.headline, getattr(result, "verdict", ""))
    if null := getattr(result, "null", None):
        yield html.note(f"Null hypothesis: {null}")
    yield next((make(result) for make in _view(result).figures.values()), None)
