"""Runs every example in the README and the docs.

A block whose fence names a file is saved as it. A page's other Python blocks run as one program.
"""

import re
import runpy
import shlex

import pytest
from conftest import ROOT, SMALL

BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.S | re.M)
PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text()
]


@pytest.mark.model
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples(page, cli, small, mock_server, write, monkeypatch):
    monkeypatch.setattr("ratchet.cli.parser.MODEL", SMALL)
    mock_server.respond = lambda body: str(body["seed"] % 500)
    text = page.read_text().replace("HuggingFaceTB/SmolLM2-360M-Instruct", SMALL)
    names = {}
    for language, name, body in BLOCK.findall(
        text.replace("http://localhost:8080/v1", mock_server.url)
    ):
        if name:
            write(name, body)
        elif language == "python":
            exec(body, names)
        for line in re.findall(r"^ratchet (.*)", body, re.M) if language == "sh" else ():
            status, out, err = cli(*shlex.split(line, comments=True))
            assert status in ((0, 1, 2) if line.startswith(("ab ", "compare")) else (0,)), err
            assert out


def test_the_reference_matches_the_docstrings():
    written = runpy.run_path(ROOT / "docs/reference.py")["page"]()
    assert written == (ROOT / "docs/reference.md").read_text("utf-8"), "run `make docs`"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
