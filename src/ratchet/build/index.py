"""The index of the reports, made from a small record that each leaves beside its page."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

from markupsafe import Markup

from ratchet.display import html, page
from ratchet.display.page import Card

VERSION = 1
ABOUT = (
    "Ratchet is a workbench for people who ask a language model the same question many times, and "
    "check its answers. Models repeat their wrong answers, so ratchet tries the likely ones first, "
    "never checks a wrong one twice, and tests whether that pays."
)


class Record(TypedDict):
    version: int
    question: str
    card: Card
    figures: str
    """A hash of the page's words and numbers, which tells whether it has changed."""


def record_path(report: Path) -> Path:
    return report.parent / "records" / f"{report.stem}.json"


def record_of(report: Path) -> Record | None:
    """None for a page that has to be built again to have one."""
    try:
        record: Record = json.loads(record_path(report).read_text("utf-8"))
    except (FileNotFoundError, ValueError):
        return None
    return record if report.exists() and record.get("version") == VERSION else None


def body(reports: Iterable[Path]) -> Markup:
    records = {report: record_of(report) for report in reports}
    questions = [record["question"] for record in records.values() if record]
    cards = (_article(report, record, questions) for report, record in records.items())
    layout = Markup('<h1>Ratchet reports</h1>{}<div class="cards">{}</div>')
    return layout.format(html.p(ABOUT), html.join(*cards))


def _article(report: Path, record: Record | None, questions: list[str]) -> Markup:
    title, card = (record["question"], record["card"]) if record else (report.stem, Card())
    if questions.count(title) > 1:
        title += f" ({report.stem})"
    key = html.key(card.get("key", {}))
    parts = [
        Markup('<h2><a href="{}">{}</a></h2>').format(quote(report.name), title),
        card.get("answer") and html.finding(card["answer"], card.get("verdict", "")),
        card.get("measured_on") and html.note(card["measured_on"]),
        page.figure(card),
        key and html.fold(Markup("What the names mean"), key),
    ]
    return Markup("<article>{}</article>").format(html.join(*parts))
