"""Pieces of a page. Everything that is not already `Markup` is escaped."""

import math
import platform
import string
from collections.abc import Callable, Iterable, Mapping
from importlib import metadata, resources
from operator import itemgetter
from typing import Any

import pandas as pd
from markupsafe import Markup, escape

from ratchet.stats.intervals import steady

MAX_ROWS = 200
LIBRARIES = ("ratchet", "mlx", "mlx-lm", "numpy", "pandas", "altair")
STYLE = Markup(resources.files(__package__).joinpath("style.css").read_text("utf-8"))

Format = str | Callable[[dict[Any, Any]], object]
"""A format string over a row's fields, or a function of the row."""

RATE = "{rate:.1%} ({low:.1%} to {high:.1%})"


class _Figures(string.Formatter):
    """Prints a number the same whatever its last bits, and zero with no minus sign."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, float):
            return format(value, format_spec)
        text = format(steady(value), format_spec)
        is_zero = math.isfinite(value) and not set(text) & set("123456789")
        return format(0.0, format_spec) if is_zero else text


fill = _Figures().format


def join(*parts: object) -> Markup:
    return Markup("\n").join(escape(part) for part in parts if part)


def p(text: object, kind: str = "") -> Markup:
    return Markup('<p class="{}">{}</p>').format(kind, text)


def note(text: object) -> Markup:
    return p(text, "note")


def finding(text: str, verdict: str = "") -> Markup:
    return p(text, f"finding {verdict.lower()}")


def details(summary: object, *parts: object) -> Markup:
    return Markup("<details><summary>{}</summary>{}</details>").format(summary, join(*parts))


def bullets(items: Iterable[object]) -> Markup:
    return Markup("<ul>{}</ul>").format(
        join(*(Markup("<li>{}</li>").format(item) for item in items))
    )


def code(text: object) -> Markup:
    return Markup("<code>{}</code>").format(text)


def table(frame: pd.DataFrame, columns: Mapping[str, Format] | None = None) -> Markup:
    """`columns` maps headings to formats. By default every column is shown as it is."""
    if frame.empty:
        return Markup()
    columns = columns or {name: itemgetter(name) for name in frame.columns}
    rows = [
        [_cell(row, form) for form in columns.values()]
        for row in frame.head(MAX_ROWS).to_dict("records")
    ]
    kinds = [_kind([row[i] for row in rows]) for i in range(len(columns))]

    def line(tag: str, cells: Iterable[object]) -> Markup:
        one = Markup(f'<{tag} class="{{}}">{{}}</{tag}>')
        return Markup("<tr>{}</tr>").format(Markup().join(map(one.format, kinds, cells)))

    body = Markup(
        '<div class="scroll" tabindex="0"><table><thead>{}</thead><tbody>{}</tbody></table></div>'
    )
    more = len(frame) > MAX_ROWS and note(f"The first {MAX_ROWS} of {len(frame):,} rows.")
    return join(body.format(line("th", columns), join(*(line("td", row) for row in rows))), more)


def _cell(row: dict[Any, Any], form: Format) -> str:
    known = {name: value for name, value in row.items() if not pd.isna(value)}
    try:
        value = form(known) if callable(form) else fill(form, **known)
    except KeyError:
        return "–"
    return value if isinstance(value, str) else fill("{}", value)


def _kind(cells: list[str]) -> str:
    longest = max(map(len, cells), default=0)
    if longest < 32 and all(cell[:1] in "0123456789+-–" for cell in cells):
        return "number"
    return "short" if longest < 32 else "long"


def provenance(setup: Mapping[str, Any]) -> Markup:
    def said(value: Any) -> str:
        if isinstance(value, Mapping):
            given = {k: v for k, v in value.items() if v not in (None, (), [])}
            return ", ".join(
                f"{k} ({said(v)})" if isinstance(v, Mapping) else f"{k} {said(v)}"
                for k, v in given.items()
            )
        if isinstance(value, list | tuple):
            return "; ".join(repr(v) if isinstance(v, str) else said(v) for v in value)
        return str(value)

    lines = [Markup("<b>{}</b>: {}").format(k, said(v)) for k, v in setup.items() if v is not None]
    return bullets(lines) if lines else Markup()


def page(title: str, body: Markup, command: str = "", kind: str = "") -> str:
    """A whole page, with no script and nothing to fetch."""
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)
    made = Markup("Made by {}. ").format(code(command)) if command else ""
    return str(
        Markup(
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
            "style-src 'unsafe-inline'; img-src data:\">\n"
            '<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style></head>\n'
            '<body class="ratchet {kind}"><main>\n{body}\n</main>\n'
            '<footer class="note"><p>{made}Python {python}, '
            "{versions}.</p></footer></body></html>\n"
        ).format(
            title=title,
            style=STYLE,
            kind=kind,
            body=body,
            made=made,
            python=platform.python_version(),
            versions=versions,
        )
    )
