"""The one layout of a result: its answer, its lead chart, its sections and its settings."""

from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from ratchet.display import browser as searches
from ratchet.display import html, page, svg
from ratchet.display.charts import CONFIG, Chart
from ratchet.errors import InputError
from ratchet.experiment.runs import Runs
from ratchet.report.views import answers, arms, commitment, exclusion, paired, parts, theory
from ratchet.report.views.view import Block, Section, View

VIEWS: dict[type, View] = {
    kind: view
    for module in (answers, arms, commitment, exclusion, paired, parts, theory)
    for kind, view in module.VIEWS.items()
}


def figure(result: Any, name: str | None = None) -> Chart:
    """A report's figure, for your own result, as an Altair chart. By default the lead figure."""
    figures = _view(result).figures
    chosen = figures.get(name or next(iter(figures), ""))
    if chosen is None:
        raise InputError(f"no figure {name!r}; this result has: {', '.join(figures) or 'none'}")
    if (chart := chosen(result)) is None:
        raise InputError("this result has no data for that figure")
    return chart.configure(**CONFIG)


def show(result: Any, names: Sequence[str], title: str | None) -> page.Fragment:
    return page.fragment(html.join(*_sections(result, names, "h3", title)))


def browse(runs: Runs, tasks: Sequence[str] | None) -> page.Fragment:
    return page.fragment(searches.browser([runs], tasks))


def whole_page(result: Any, command: str) -> str:
    asked = _view(result).question
    question = asked if isinstance(asked, str) else asked(result)
    body = html.join(Markup("<h1>{}</h1>").format(question), *_sections(result, (), "h2"))
    return page.page(question, body, command)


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
        "setup": Section("How this was made", lambda r: [html.provenance(r.setup)], detail=True),
    }
    on_request = sections | {"key": Section("", lambda r: [_view(r).key(r)])}
    for name in names or sections:
        if name not in on_request:
            raise InputError(f"no section {name!r}; this result has: {', '.join(on_request)}")
        section = on_request[name]
        blocks = (block for block in section.blocks(result) if block is not None)
        body = html.join(*(b if isinstance(b, Markup) else svg.figure(b) for b in blocks))
        words = section.title if title is None else title
        heading = Markup("<{0}>{1}</{0}>").format(tag, words)
        if not (body and words):
            yield body
        elif section.detail and not names:
            yield html.fold(heading, body)
        else:
            yield Markup("<section>{}\n{}</section>").format(heading, body)


def _summary(result: Any) -> Iterator[Block]:
    view = _view(result)
    if warning := getattr(result, "warning", None):
        yield html.p(f"Warning: {warning}.", "red")
    answer = view.answer(result)
    yield html.finding(answer, getattr(result, "verdict", ""))
    charts = (make(result) for make in view.figures.values())
    yield next((chart for chart in charts if chart is not None), None)
    yield view.key(result)
    if answer != result.headline:
        null = getattr(result, "null", None)
        in_full = html.join(html.p(result.headline), null and html.p(f"Null hypothesis: {null}"))
        yield html.fold(Markup("The finding in full"), in_full)
