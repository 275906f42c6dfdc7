"""Makes the body of a page from a notebook that has been run."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import nbformat
from markupsafe import Markup
from nbconvert import HTMLExporter
from nbformat import NotebookNode

from ratchet.display import html
from ratchet.display.page import CARD, STYLE, Card
from ratchet.errors import STATUS

WIDGET = "application/vnd.jupyter.widget-view+json"
TEMPLATE = """
{%- extends "basic/index.html.j2" -%}
{%- block input_group -%}{%- endblock input_group -%}
{%- block codecell -%}
{{ super() }}
<details class="code"><summary>{{ "Code" if cell.outputs else "Set-up code" }}</summary>
{{- cell.source | highlight_code }}</details>
{%- endblock codecell -%}
{%- block rawcell -%}
{%- if cell.metadata.get("fold") == "start" -%}
<details class="fold"><summary>{{ cell.source | markdown2html }}</summary>
{%- elif cell.metadata.get("fold") == "end" -%}
</details>
{%- else -%}
{{ super() }}
{%- endif -%}
{%- endblock rawcell -%}
"""


class Rendered(NamedTuple):
    question: str
    body: Markup
    card: Card
    status: int
    """The exit status of `ratchet report`."""


def render(notebook: NotebookNode, source: Path) -> Rendered:
    """The question comes first, then the cells tagged `verdict`, and then the rest in order."""
    cells = [cell for cell in notebook.cells if cell.source.strip()]
    headings = (re.search(r"^# +(.*)", c.source, re.M) for c in cells if c.cell_type == "markdown")
    question = next((heading[1] for heading in headings if heading), source.stem)
    for cell in cells:
        if cell.cell_type == "code":
            cell.outputs = _outputs(cell)
    statuses = [cell for cell in cells if _is_tagged(cell, "status")]
    cells = list(_applicable([cell for cell in cells if cell not in statuses]))
    opening = [cell for cell in cells[:1] if cell.cell_type == "markdown"]
    rest = sorted(cells[len(opening) :], key=lambda cell: not _is_verdict(cell))

    exporter = HTMLExporter(
        raw_template=TEMPLATE,
        template_name="basic",
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
        embed_images=True,
    )
    ordered = nbformat.v4.new_notebook(cells=[*opening, *_folded(_code_joined(rest))])
    body, _ = exporter.from_notebook_node(ordered, {"metadata": {"path": str(source.parent)}})
    body = re.sub(r' id="cell-id=[^"]*"', "", body)
    card = _card(cells)
    return Rendered(question, Markup(body), card, _exit_status(statuses, card))


def _exit_status(tagged: list[NotebookNode], card: Card) -> int:
    """Return the status that the first cell tagged `status` gives, or else the card's verdict."""
    values = (o.data["text/plain"].strip("'") for cell in tagged for o in cell.outputs)
    status = next(values, card.get("verdict") or "0")
    return STATUS[status] if status in STATUS else int(status)


def _sections(cells: list[NotebookNode]) -> list[list[NotebookNode]]:
    """Split the cells before each one that starts with a heading."""
    sections: list[list[NotebookNode]] = []
    for cell in cells:
        if not sections or _heading(cell):
            sections.append([])
        sections[-1].append(cell)
    return sections


def _heading(cell: NotebookNode) -> str:
    found = cell.cell_type == "markdown" and re.match(r"##? +.*", cell.source)
    return found[0] if found else ""


def _applicable(cells: list[NotebookNode]) -> Iterator[NotebookNode]:
    """Leave out each section that is tagged `optional`, if its code shows nothing."""
    for section in _sections(cells):
        if not _is_tagged(section[0], "optional") or any(cell.get("outputs") for cell in section):
            yield from section


def _card(cells: list[NotebookNode]) -> Card:
    """The verdict cells' first answer, chart and key. Or else the first result with a verdict."""

    def cards(cells: Iterable[NotebookNode]) -> list[Card]:
        outputs = (output for cell in cells for output in cell.get("outputs", ()))
        return [output.get("metadata", {}).get(CARD, {}) for output in outputs]

    merged = Card()
    for card in reversed(cards(filter(_is_verdict, cells))):
        merged.update(card)
    answers = [card for card in cards(cells) if "answer" in card]
    return merged or max(answers, key=lambda card: bool(card.get("verdict")), default=Card())


def _code_joined(cells: list[NotebookNode]) -> list[NotebookNode]:
    """Code that shows nothing joins the code after it, so that a reader meets one fold."""
    joined: list[NotebookNode] = []
    for cell in cells:
        if joined and joined[-1].cell_type == cell.cell_type == "code" and not joined[-1].outputs:
            cell.source = f"{joined.pop().source}\n\n{cell.source}"
        joined.append(cell)
    return joined


def _folded(cells: list[NotebookNode]) -> Iterator[NotebookNode]:
    """Fold each section that is tagged `detail`."""
    for section in _sections(cells):
        first, heading = section[0], _heading(section[0])
        if heading and _is_tagged(first, "detail"):
            first.source = first.source.removeprefix(heading)
            section.insert(0, nbformat.v4.new_raw_cell(heading, metadata={"fold": "start"}))
            section.append(nbformat.v4.new_raw_cell(metadata={"fold": "end"}))
        yield from section


def _is_tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", ())


def _is_verdict(cell: NotebookNode) -> bool:
    return _is_tagged(cell, "verdict")


def _outputs(cell: NotebookNode) -> list[NotebookNode]:
    """Warnings and widgets, such as a first download's progress bar, are not findings."""
    shown = [
        o for o in cell.outputs if o.get("name") != "stderr" and WIDGET not in o.get("data", {})
    ]
    outputs: list[NotebookNode] = []
    for is_printed, run in groupby(shown, key=lambda output: output.output_type == "stream"):
        if is_printed:
            is_answer = _is_verdict(cell) and not any(map(_has_answer, outputs))
            outputs.append(_printed("".join(output.text for output in run), is_answer))
        else:
            outputs += map(_unstyled, run)
    return outputs


def _has_answer(output: NotebookNode) -> bool:
    return "answer" in output.get("metadata", {}).get(CARD, {})


def _unstyled(output: NotebookNode) -> NotebookNode:
    """The page has the style sheet once."""
    if "text/html" in output.get("data", {}):
        output.data["text/html"] = output.data["text/html"].removeprefix(STYLE)
    return output


def _printed(text: str, is_answer: bool) -> NotebookNode:
    """In a verdict cell, the first line is the answer, and the second what it was measured on."""
    card, opening = Card(), Markup()
    if is_answer:
        answer, measured_on, text = [*text.strip().split("\n", 2), "", ""][:3]
        verdict = re.search("|".join(STATUS), answer)
        card = {
            "answer": answer,
            "verdict": verdict[0] if verdict else "",
            "measured_on": measured_on,
        }
        opening = html.join(
            html.finding(answer, card["verdict"]), measured_on and html.note(measured_on)
        )
    shown = {"text/html": str(html.join(opening, _paragraphs(text)))}
    output: NotebookNode = nbformat.v4.new_output("display_data", shown, metadata={CARD: card})
    return output


def _paragraphs(text: str) -> Markup:
    """One for each line, unless spaces align the lines in columns."""
    if "  " in text:
        return Markup("<pre>{}</pre>").format(text)
    return html.join(*map(html.p, filter(None, text.splitlines())))
