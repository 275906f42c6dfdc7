"""Builds a report from each notebook, and decides where its page and draws go, for `make`."""

import argparse
import os
import shlex
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from markupsafe import Markup

from ratchet.build import index
from ratchet.build.notebook import Notebook
from ratchet.build.pages import Page, write
from ratchet.build.parameters import value_of
from ratchet.draws.draw import digest
from ratchet.draws.store_files import NEW_DRAWS, pack, store_files, writable
from ratchet.errors import BAD_INPUT, FAILED, InputError, RunError

NOTEBOOKS, REPORTS, BUILD = Path("notebooks"), Path("reports"), Path("build")
LOCAL, SHIPPED = REPORTS / "local", REPORTS / "shipped.txt"
AT_ONCE = 2
SECRET = ("header", "extra_body")
BACK = Markup('<p class="note"><a href="index.html">All reports</a></p>')
GIVEN = "RATCHET_GIVEN_"
"""Make passes its variables in the environment under this prefix, so that no shell reads one."""


@dataclass(frozen=True)
class Options:
    given: dict[str, str]
    """Parameters as they were typed, by their names in lower case."""
    fresh: bool
    run_code: bool
    ship: bool
    check: bool


class Built(Enum):
    CURRENT = "the page in reports/ is the one that this run makes"
    OTHER = "this run makes another page"
    FAILED = "its notebook failed"


class Report(Notebook):
    """One notebook, as these options would run it."""

    def __init__(self, source: Path, options: Options) -> None:
        super().__init__(source)
        self.name, self.options = source.stem, options
        self.fresh = options.fresh and "store" in self.defaults

    def obstacle(self) -> str | None:
        """Return why the notebook cannot run, if so. Papermill only warns of unknown names."""
        given = self.options.given
        if unknown := given.keys() - self.names.keys():
            known = ", ".join(self.names).upper() or "no parameters"
            return f"takes no {min(unknown).upper()}; it takes {known}"
        if "log" in self.names and "tasks" in given and "log" not in given:
            return "takes TASKS only together with LOG"
        draws_ours = (self.fresh or given) and "tasks" not in given
        if "run_code" in self.defaults and draws_ours and not self.options.run_code:
            return "would run model-written code on new draws, which needs RUN_CODE=1"
        return None

    def _parameters(self) -> dict[str, Any]:
        values = self.values(self.options.given)
        if self.fresh and "store" not in values:
            values["store"] = os.path.relpath(LOCAL / "fresh" / self.name, NOTEBOOKS)
        if "run_code" in self.names and self.options.run_code and values:
            values["run_code"] = True
        return values

    def build(self) -> bool:
        """Whether the page in reports/ is now, or still, the one that this run makes."""
        options, values = self.options, self._parameters()
        # A page that is checked or shipped must not lean on draws that only this machine has.
        unshipped = BUILD / "unshipped" / self.name
        if options.check or options.ship:
            os.environ[NEW_DRAWS] = str(unshipped.resolve())
        question, body, card, _ = self.run(values, BUILD / self.source.name)
        store = (self.defaults | values).get("store")
        draws = NOTEBOOKS / store if isinstance(store, str) and store else None

        words = [f"{name.upper()}={typed}" for name, typed in sorted(options.given.items())]
        words += ["FRESH=1"] * (self.fresh and not options.ship)
        shown = [word for word in words if word.partition("=")[0].lower() not in SECRET]
        page = Page(
            question, BACK + body, card, shlex.join(["make", f"report-{self.name}", *shown])
        )
        path = REPORTS / f"{self.name}.html"
        if options.check:
            page.write(BUILD / path)
            drew = unshipped.exists()
            shutil.rmtree(unshipped, ignore_errors=True)
            return page.is_at(path) and not drew
        if options.ship:
            self._ship_draws(unshipped)
            page.write(path)
        elif words:
            path = LOCAL / f"{self.name}-{digest(*words)[:6]}.html"
        elif self.name in shipped() and path.exists() and not page.is_at(path):
            path = LOCAL / path.name
            _say(f"{self.name}: its figures differ from the shipped page's; SHIP=1 replaces that")
        if not page.is_at(path):
            page.write(path)
        _say(f"{path}")
        if draws and path.parent == LOCAL and store_files(writable(draws)):
            _say(f"  with its own draws in {os.path.relpath(writable(draws))}")
        return path.parent == REPORTS

    def _ship_draws(self, unshipped: Path) -> None:
        if self.fresh:
            pack([LOCAL / "fresh" / self.name], NOTEBOOKS / self.defaults["store"])
            shutil.rmtree(LOCAL / "fresh" / self.name, ignore_errors=True)
        for new in sorted(unshipped.glob("*")):
            store = REPORTS / "draws" / new.name
            pack([store, new], store)
            shutil.rmtree(new)
        shutil.rmtree(unshipped, ignore_errors=True)


@cache
def groups() -> index.Groups:
    """Each line has a heading of the index, a colon, and the names of its reports."""
    found: dict[str, list[str]] = {}
    for line in SHIPPED.read_text("utf-8").splitlines() if SHIPPED.exists() else ():
        heading, _, names = line.rpartition(":")
        found.setdefault(heading or "Other reports", []).extend(names.split())
    return found


def shipped() -> list[str]:
    """The pages that only SHIP=1 replaces, in the order of the index."""
    return [name for names in groups().values() for name in names]


def _in_order(paths: list[Path]) -> list[Path]:
    first = {name: place for place, name in enumerate(shipped())}
    return sorted(paths, key=lambda path: (first.get(path.stem, len(first)), path.name))


def _chosen(names: list[str], options: Options) -> list[Report]:
    """A report that was named must run as asked. Of all the reports, those that can do run."""
    sources = {path.stem: path for path in _in_order(list(NOTEBOOKS.glob("[!.]*.ipynb")))}
    if "index" in sources:
        raise InputError(f"{sources['index']}: rename it, since its page would replace the index")
    if unknown := [name for name in names if name not in sources]:
        raise InputError(f"{NOTEBOOKS} has no {unknown[0]}.ipynb; it has {', '.join(sources)}")
    if options.given and (options.ship or options.check):
        raise InputError("a shipped page comes from its notebook's own parameters; edit them there")
    found = [Report(sources[name], options) for name in names or sources]
    found = [report for report in found if names or report.metadata.get("report", True)]
    if unknown := [n for n in options.given if not any(n in report.names for report in found)]:
        known = ", ".join(dict.fromkeys(name for report in found for name in report.names)).upper()
        raise InputError(f"unknown parameter {unknown[0].upper()}; choose from {known}")
    runnable = []
    for report in found:
        if not (obstacle := report.obstacle()):
            runnable.append(report)
        elif names:
            raise InputError(f"{report.source} {obstacle}")
        else:
            _say(f"{report.name}: left as it is, since it {obstacle}")
    return runnable


def _index(folder: Path) -> Page:
    """In reports/, a page whose notebook is gone is left out."""
    pages = [page for page in folder.glob("*.html") if page.stem != "index"]
    kept = [p for p in pages if folder == LOCAL or (NOTEBOOKS / f"{p.stem}.ipynb").exists()]
    return Page("Ratchet reports", index.body(kept, groups()), {}, "make reports", "index")


def _write_indexes(options: Options) -> None:
    for folder in (REPORTS, LOCAL):
        if any(folder.glob("*.html")):
            page = _index(folder)
            if options.ship or not page.is_at(folder / "index.html"):
                page.write(folder / "index.html")
    for name in shipped()[:1] if options.ship else ():  # the README shows this chart
        if record := index.record_of(REPORTS / f"{name}.html"):
            write(REPORTS / f"{name}.svg", record["card"].get("svg", ""))


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _options(check: bool) -> Options:
    given = {
        name.removeprefix(GIVEN).lower(): value
        for name, value in os.environ.items()
        if name.startswith(GIVEN) and value
    }
    fresh, run_code, ship = [
        value_of(name, given.pop(name, "0"), False, NOTEBOOKS)
        for name in ("fresh", "run_code", "ship")
    ]
    return Options(given, fresh, run_code, ship, check)


def _built(report: Report) -> Built:
    """One that fails does not keep the others from being built."""
    try:
        return Built.CURRENT if report.build() else Built.OTHER
    except (InputError, RunError) as error:
        _say(f"ratchet: {error}")
        return Built.FAILED


def _build_each(reports: list[Report], options: Options) -> dict[str, Built]:
    """Shipped notebooks that only read their stores load no model, and so run side by side."""
    only_read = not (options.given or options.fresh or options.ship)
    light = [report for report in reports if only_read and report.name in shipped()]
    built = {}
    if len(light) > 1:
        light.sort(key=lambda report: -report.source.stat().st_size)  # the longest starts first
        with ProcessPoolExecutor(AT_ONCE) as processes:
            built = dict(zip((r.name for r in light), processes.map(_built, light), strict=True))
    return {r.name: built[r.name] if r.name in built else _built(r) for r in reports}


def _build_all(names: list[str], options: Options) -> int:
    BUILD.mkdir(exist_ok=True)
    built = _build_each(_chosen(names, options), options)
    stale = [f"{name}.html" for name, state in built.items() if state is Built.OTHER]
    failed = Built.FAILED in built.values()
    if not options.check:
        _write_indexes(options)
        return FAILED if failed else 0
    if not names and not _index(REPORTS).is_at(REPORTS / "index.html"):
        stale.append("index.html")
    if stale:
        _say(f"ratchet: stale pages or draws: {', '.join(stale)}; run `make reports SHIP=1`")
    return FAILED if failed else bool(stale)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--check", action="store_true", help="fail if a committed page is stale")
    typed = parser.parse_args()
    try:
        return _build_all(typed.names, _options(typed.check))
    except InputError as error:
        _say(f"ratchet: {error}")
        return BAD_INPUT
