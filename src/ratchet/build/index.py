"""Reads pages that are already built: for the index, and to tell whether one has changed."""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from ratchet.display import html
from ratchet.display.page import page as whole_page

ABOUT = (
    "Ratchet is a workbench for people who ask a language model the same question many times, and "
    "check its answers. Models repeat their wrong answers, so ratchet tries the likely ones first, "
    "never checks a wrong one twice, and tests whether that pays."
)


def index(pages: Iterable[Path]) -> str:
    """Each report's question, answer and first chart, taken from its own page."""
    cards = html.join(*map(_card, pages))
    body = Markup('<h1>Ratchet reports</h1>{}<div class="cards">{}</div>')
    return whole_page("Ratchet reports", body.format(html.p(ABOUT), cards), "make reports", "index")


def _card(path: Path) -> Markup:
    page = path.read_text("utf-8")
    question = _first("<title>(.*?)</title>", page)
    marked = _first('class="[^"]*celltag_verdict[^"]*">(.*)', page)
    judged = _first('(<p class="finding [a-z]+">.*?</p>)', page)
    verdict = _first('(<p class="finding.*?</p>)', marked or judged or page)
    link = Markup('<h2><a href="{}">{}</a></h2>').format(quote(path.name), question)
    chart = lead_chart(page)
    caption = _first("</svg>(<figcaption>.*?</figcaption>)", page)
    figure = Markup("<figure>{}{}</figure>").format(chart, caption) if chart else ""
    return Markup("<article>{}</article>").format(link + verdict + figure + _names(page))


def _names(page: str) -> Markup:
    """The keys that come before a page's first section."""
    keys = re.findall('<dl class="key">.*?</dl>', page.partition("<h2")[0], re.S)
    return html.details("What the names mean", *map(Markup, keys)) if keys else Markup()


def _first(pattern: str, page: str) -> Markup:
    found = re.search(pattern, page, re.S)
    return Markup(found[1] if found else "")


def lead_chart(page: str) -> Markup:
    return _first("<figure[^>]*>(<svg.*?</svg>)", page)


def figures(page: str) -> list[str]:
    """A page's words and numbers, and its charts' data. Layout and versions vary by machine."""

    def tooltips(svg: re.Match[str]) -> str:
        return " ".join(re.findall("<title>.*?</title>", svg[0], re.S))

    text = re.sub(r"<(style|footer)\b.*?</\1>", "", page, flags=re.S)
    text = re.sub(r"<svg\b.*?</svg>", tooltips, text, flags=re.S)
    return re.sub(r"<[^>]*>", " ", text).split()


def is_current(path: Path, page: str) -> bool:
    return path.exists() and figures(path.read_text("utf-8")) == figures(page)
