"""What goes around a report: a whole page, or a fragment for a notebook."""

import platform
from base64 import b64encode
from hashlib import sha256
from importlib import metadata, resources

from markupsafe import Markup

from ratchet.display import html
from ratchet.display.glossary import explained
from ratchet.errors import encodable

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
</main>
<footer class="note"><p>{made}Python {python}, {versions}.</p></footer>{script}</body></html>
""")


class Fragment(Markup):
    """Shows itself in a notebook."""

    def _repr_html_(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return "<a section of a report>"


def fragment(body: Markup) -> Fragment:
    return Fragment(STYLE + scoped(body))


def scoped(body: Markup) -> Markup:
    """Styled by `STYLE`. JupyterLab would typeset `$5 and $6` as mathematics."""
    return Markup('<div class="ratchet mathjax_ignore">{}</div>').format(Markup(encodable(body)))


def page(title: str, body: Markup, command: str = "", kind: str = "") -> str:
    """It fetches nothing, and explains each term after its first use."""
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    text = str(body).replace(STYLE, "").replace(SCRIPT, "")
    whole = _PAGE.format(
        policy=_POLICY,
        title=title,
        style=STYLE,
        kind=kind,
        body=explained(text),
        made=Markup("Made by {}. ").format(html.code(command)) if command else "",
        python=platform.python_version(),
        versions=", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed),
        script=SCRIPT if SCRIPT in body else "",
    )
    return encodable(whole)
