"""Pieces of a page. Everything that is not already `Markup` is escaped."""

from collections.abc import Iterable, Mapping
from typing import Any

from markupsafe import Markup, escape

from ratchet.display.labels import labels
from ratchet.display.palette import colours

LONG_TEXT = 100
"""A longer text from a model is folded."""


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


def fold(heading: Markup, body: Markup) -> Markup:
    """A section that opens on a click, and in print."""
    return Markup('<details class="fold"><summary>{}</summary>\n{}</details>').format(heading, body)


def quotes(texts: Iterable[str], whole: bool = True) -> dict[str, Markup]:
    """Each text as it was written. A long one is told from the others, and opens to be read."""
    folded = Markup('<details class="quote"><summary>{}</summary><pre>{}</pre></details>')
    quoted = {}
    for text, short in labels(texts, LONG_TEXT).items():
        if len(text) <= LONG_TEXT:
            quoted[text] = sample(text)
        else:
            quoted[text] = folded.format(sample(short), text) if whole else sample(short)
    return quoted


def sample(text: object) -> Markup:
    """A model's or a user's own words."""
    return Markup("<samp>{}</samp>").format(text)


def key(meanings: Mapping[str, str]) -> Markup:
    """What each arm is, beside the colour that it has among these arms."""
    painted = colours(meanings)
    name = Markup('<span class="swatch" style="background:{}"></span>{}')
    return definitions(
        {name.format(painted[arm], arm): said for arm, said in meanings.items() if said}
    )


def definitions(meanings: Mapping[Any, object]) -> Markup:
    entry = Markup("<div><dt>{}</dt> <dd>{}</dd></div>")
    entries = join(*(entry.format(name, meaning) for name, meaning in meanings.items()))
    return Markup("<dl>{}</dl>").format(entries) if meanings else Markup()


def provenance(setup: Mapping[str, Any]) -> Markup:
    def said(value: Any) -> str:
        if isinstance(value, Mapping):
            given = {k: v for k, v in value.items() if v not in (None, (), [])}
            return ", ".join(
                f"{k} ({said(v)})" if isinstance(v, Mapping) else f"{k} {said(v)}"
                for k, v in given.items()
            )
        if isinstance(value, list | tuple):
            return "; ".join(said(v) if isinstance(v, Mapping) else repr(v) for v in value)
        return str(value)

    line = Markup("<b>{}</b>: {}")
    lines = [line.format(name, sample(said(x))) for name, x in setup.items() if x is not None]
    return bullets(lines) if lines else Markup()
