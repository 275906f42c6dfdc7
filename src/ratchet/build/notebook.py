"""Runs a notebook with Papermill, with the values typed after `make`, and makes its page."""

import ast
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import nbformat
import papermill
from markupsafe import Markup
from nbconvert import HTMLExporter
from nbformat import NotebookNode
from pydantic import TypeAdapter
from traitlets.config import Config

from ratchet.display import html
from ratchet.display.page import CARD, STYLE, Card
from ratchet.errors import InputError, RunError

# Runs a notebook with Papermill, and makes its page.

WIDGET = "application/vnd.jupyter.widget-view+json"
KERNEL_FLAGS = [
    "--ext=ratchet.build.kernel",
    "--log-level=CRITICAL",  # or the interrupt that shuts it down may be logged as an error
]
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


def read(source: Path) -> NotebookNode:
    try:
        notebook: NotebookNode = nbformat.read(source, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"{source}: not a notebook: {error}") from None
    return notebook


def execute(source: Path, executed: Path, parameters: dict[str, Any]) -> NotebookNode:
    """It runs in its own folder. Its warnings and progress bars reach the terminal."""
    logging.getLogger("papermill").setLevel(logging.ERROR)  # or it would repeat them
    sockets = TemporaryDirectory()
    private = Config(KernelManager={"transport": "ipc", "ip": f"{sockets.name}/kernel"})
    try:
        notebook: NotebookNode = papermill.execute_notebook(
            source,
            executed,
            parameters,
            cwd=source.parent,
            kernel_name="python3",
            language="python",
            extra_arguments=KERNEL_FLAGS,
            config=private,
            stderr_file=sys.stderr,
            progress_bar=False,
            request_save_on_cell_execute=False,
        )
    except papermill.PapermillExecutionError as error:
        cause = f"{error.ename}: {error.evalue}"
        raise RunError(f"{source}, cell {error.exec_count}: {cause} (see {executed})") from None
    finally:
        sockets.cleanup()
    return notebook


class Rendered(NamedTuple):
    question: str
    body: Markup
    card: Card


def render(notebook: NotebookNode, name: str) -> Rendered:
    """The question comes first, then the cells tagged `verdict`, and then the rest in order."""
    cells = [cell for cell in notebook.cells if cell.source.strip()]
    headings = (re.search(r"^# +(.*)", c.source, re.M) for c in cells if c.cell_type == "markdown")
    question = next((heading[1] for heading in headings if heading), name)
    for cell in cells:
        if cell.cell_type == "code":
            cell.outputs = _outputs(cell)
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
    body, _ = exporter.from_notebook_node(ordered, {"metadata": {"path": "notebooks"}})
    body = re.sub(r' id="cell-id=[^"]*"', "", body)
    back = Markup('<p class="note"><a href="index.html">All reports</a></p>')
    return Rendered(question, back + Markup(body), _card(cells))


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
    """A heading in a cell tagged `detail` folds everything up to the next heading's cell."""
    closing: list[NotebookNode] = []
    for cell in cells:
        heading = cell.cell_type == "markdown" and re.match(r"##? +(.*)", cell.source)
        if heading:
            yield from closing
            closing = []
        if heading and "detail" in cell.metadata.get("tags", ()):
            yield nbformat.v4.new_raw_cell(heading[0], metadata={"fold": "start"})
            closing = [nbformat.v4.new_raw_cell(metadata={"fold": "end"})]
            cell.source = cell.source[heading.end() :]
        yield cell
    yield from closing


def _is_verdict(cell: NotebookNode) -> bool:
    return "verdict" in cell.metadata.get("tags", ())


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
        verdict = re.search("SUPPORTED|REFUTED|INCONCLUSIVE", answer)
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


# A notebook's Papermill parameters, and the values typed for them after `make`.

KINDS = {bool: "1 or 0", int: "a whole number", float: "a number"}


def defaults(notebook: NotebookNode) -> dict[str, Any]:
    """What the cell tagged `parameters` assigns. A default that is not a literal is None."""
    tagged = [c for c in notebook.cells if "parameters" in c.metadata.get("tags", ())]
    lines = [line for cell in tagged for line in cell.source.splitlines()]
    source = "\n".join(line for line in lines if not line.startswith(("%", "!")))
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return {}  # running the notebook reports it, with its cell and line
    found = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                found[name] = _literal(value, otherwise=None)
    return found


def value_of(name: str, typed: str, default: Any, folder: Path) -> Any:
    """It takes the type of its default. Paths are made relative to the notebook's `folder`."""
    if isinstance(default, list | tuple):
        items = [item.strip(" '\"") for item in typed.strip("[]() ").split(",")]
        return [value_of(name, item, next(iter(default), None), folder) for item in items if item]
    if type(default) in KINDS:
        try:
            return TypeAdapter(type(default)).validate_python(typed)
        except ValueError:
            kind = KINDS[type(default)]
            raise InputError(
                f"{name.upper()} must be {kind}, like its default, not {typed!r}"
            ) from None
    value = typed if isinstance(default, str) else _literal(typed, otherwise=typed)
    return _from_folder(name, value, folder) if isinstance(value, str) else value


def _literal(source: str | ast.expr | None, otherwise: Any) -> Any:
    try:
        return ast.literal_eval(source or "")
    except (SyntaxError, ValueError):
        return otherwise


def _from_folder(name: str, text: str, folder: Path) -> str:
    """A path, or a list with `file.py:function` in it. A store need not exist yet."""
    path = os.path.expanduser(text)
    if name == "store" or (os.path.exists(path) and text.strip(".")):
        return os.path.relpath(path, folder)
    items = []
    for item in text.split(","):
        file, colon, function = item.strip().rpartition(":")
        is_reference = colon and file.endswith(".py") and os.path.isfile(file)
        items.append(f"{os.path.relpath(file, folder)}:{function}" if is_reference else item)
    return ",".join(items)
