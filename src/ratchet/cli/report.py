"""`ratchet report`: runs a shipped notebook, or a user's own, and writes its page."""

import json
import os
import re
import shutil
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ratchet.cli.flags import STORE
from ratchet.cli.parser import Parser
from ratchet.errors import InputError, printable
from ratchet.records.writing import prepare_output, replacing

if TYPE_CHECKING:
    from ratchet.build.notebook import Notebook

PACKAGE = Path(__file__).parents[1]
SHIPPED = (PACKAGE if (PACKAGE / "notebooks").is_dir() else PACKAGE.parents[1]) / "notebooks"
"""Inside an installed package, or at the top of a checkout."""
SHIPPED_DRAWS = re.compile(r"\.\./reports/draws/\w+")


def report(options: Namespace, words: list[str], command_line: str) -> int:
    """List, copy or run a notebook. `words` are its name, and then its parameters' flags."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.ipynb"))}
    name = words[0] if words else ""
    if options.list and not name:
        for each, path in shipped.items():
            title = "".join(json.loads(path.read_bytes())["cells"][0]["source"]).splitlines()[0]
            print(f"{each:<13}{title.removeprefix('# ')}")
        return 0
    if name not in shipped and (options.copy or not name.endswith(".ipynb")):
        raise InputError(f"no notebook {name!r:.40}; name one first: {', '.join(shipped)}")
    if options.copy:
        return _copy(shipped[name])
    if not all(map(find_spec, ("papermill", "nbconvert", "ipykernel"))):
        raise InputError('a report needs an extra: pip install "ratchet-workbench[notebooks]"')
    from ratchet.build.notebook import Notebook
    from ratchet.build.parameters import parameter_cells

    notebook = Notebook(shipped[name], Path()) if name in shipped else Notebook(Path(name))
    if not notebook.metadata.get("report", True):
        raise InputError(f"{name} is for JupyterLab, and makes no report; get it with --copy")
    if options.list:
        print(parameter_cells(notebook.content))
        if others := [n for n in notebook.settable if n not in notebook.defaults]:
            print("# It also takes", ", ".join(map(_flag, others)))
        return 0

    typed = notebook.metadata.get("command", {}) | _typed(notebook, name, words[1:])
    output = Path(options.html or f"{notebook.source.stem}.html")
    prepare_output("html", output, {Path(x).resolve() for x in (name, *typed.values())})
    if name in shipped:
        typed = _shipped_draws(notebook, typed) | typed
    return _run(notebook, typed, output, command_line)


def _run(notebook: "Notebook", typed: dict[str, str], output: Path, command_line: str) -> int:
    """Run a notebook, write its page and print its headline. Return the exit status."""
    from ratchet.display.page import page

    question, body, card, status = notebook.run(notebook.values(typed))
    with replacing(output) as file:
        file.write(page(question, body, command_line))
    for line in filter(None, (question, card.get("answer"), card.get("measured_on"))):
        print(printable(line))
    print(f"ratchet: wrote {output}", file=sys.stderr)
    return status


def _flag(parameter: str) -> str:
    return "--" + parameter.lower().replace("_", "-")


def _typed(notebook: "Notebook", name: str, words: list[str]) -> dict[str, str]:
    """Return the text after each flag. A flag for a yes or a no needs none."""
    parser = Parser(prog=f"ratchet report {name}", add_help=False)
    for lower, parameter in notebook.names.items():
        nargs = "?" if isinstance(notebook.settable[parameter], bool) else None
        const = nargs and "1"
        parser.add_argument(_flag(lower), dest=lower, action="append", nargs=nargs, const=const)
    found, unknown = parser.parse_known_args(words)
    if unknown:
        flags = ", ".join(map(_flag, notebook.names)) or "no parameters"
        raise InputError(f"{name} takes no {unknown[0].partition('=')[0]}; it takes {flags}")
    given = {lower: texts for lower, texts in vars(found).items() if texts}
    return {n: "\n".join(texts) if n == "header" else texts[-1] for n, texts in given.items()}


def _shipped_draws(notebook: "Notebook", typed: dict[str, str]) -> dict[str, str]:
    """Return where a shipped notebook finds its draws, now that it runs in another folder.

    Only a checkout has the shipped draws. A user's model and tasks have the usual store.
    """
    is_ours = not typed.keys() & {"model", "server", "tasks"}
    found = {"store": STORE} if "store" in notebook.defaults else {}
    for name, default in notebook.defaults.items():
        if is_ours and SHIPPED_DRAWS.fullmatch(str(default)) and (SHIPPED / default).exists():
            found[name] = os.path.normpath(SHIPPED / default)
    return found


def _copy(source: Path) -> int:
    """Copy a notebook and the modules that it may import. No file is replaced."""
    copy = Path(source.name)
    if copy.exists():
        raise InputError(f"{copy} is there already; rename it first")
    Path("studies").mkdir(exist_ok=True)
    for module in SHIPPED.glob("studies/*.py"):
        if not Path("studies", module.name).exists():
            shutil.copy(module, "studies")
    copy.write_text(SHIPPED_DRAWS.sub(STORE, source.read_text("utf-8")), "utf-8")
    print(f"Copied {copy}, and its modules in studies/. Run it with `ratchet report {copy}`.")
    return 0
