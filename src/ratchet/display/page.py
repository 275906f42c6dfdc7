"""What goes around a report: a whole page, or a fragment for a notebook."""

import platform
from base64 import b64encode
from hashlib import sha256
from importlib import metadata, resources
from typing import TypedDict

from markupsafe import Markup

from ratchet.display import html
from ratchet.display.glossary import TERMS
from ratchet.errors import encodable

CARD = "ratchet"
"""Names a `Card` in the metadata of a notebook's output."""
LIBRARIES = ("ratchet-workbench", "mlx", "mlx-lm", "numpy", "pandas", "altair")
_FILES = resources.files(__package__)
_SCRIPT = _FILES.joinpath("browser.js").read_text("utf-8")
STYLE = Markup(f"<style>{_FILES.joinpath('style.css').read_text('utf-8')}</style>")
SCRIPT = Markup(f"<script>{_SCRIPT}</script>")
"""It runs the browser of searches, and is the only one that a page allows."""

_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    f"script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'"
)
_PAGE = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,"><title>{title}</title>{style}</head>
<body class="ratchet {kind}"><main>
{body}
<div class="glossary">{glossary}</div>
</main>
<footer class="note"><p>{made}Python {python}, {versions}.</p></footer></body></html>
""")


class Card(TypedDict, total=False):
    """What an output can give to its report's card in the index."""

    answer: str
    verdict: str
    measured_on: str
    svg: str
    width: int
    caption: str
    key: dict[str, str]


class Fragment(Markup):
    """Shows itself in a notebook."""

    card: Card

    def _repr_html_(self) -> str:
        return str(self)

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, Card]]:
        return {"text/html": str(self), "text/plain": repr(self)}, {CARD: self.card}

    def __repr__(self) -> str:
        return "<a section of a report>"


def fragment(body: Markup, card: Card | None = None) -> Fragment:
    shown = Fragment(STYLE + scoped(body))
    shown.card = card or {}
    return shown


def figure(card: Card) -> Markup:
    if "svg" not in card:
        return Markup()
    framed = Markup('<figure style="width:{}px">{}<figcaption>{}</figcaption></figure>')
    return framed.format(card["width"], Markup(card["svg"]), card["caption"])


def scoped(body: Markup) -> Markup:
    """Styled by `STYLE`. JupyterLab would typeset `$5 and $6` as mathematics."""
    return Markup('<div class="ratchet mathjax_ignore">{}</div>').format(Markup(encodable(body)))


def page(title: str, body: Markup, command: str = "", kind: str = "") -> str:
    """It fetches nothing."""
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    whole = _PAGE.format(
        policy=_POLICY,
        title=title,
        style=STYLE,
        kind=kind,
        body=body,
        glossary=html.fold(Markup("<h2>Glossary</h2>"), html.definitions(TERMS)),
        made=Markup("Made by {}. ").format(html.code(command)) if command else "",
        python=platform.python_version(),
        versions=", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed),
    )
    return encodable(whole)
