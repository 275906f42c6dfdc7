"""A shell command as a verifier."""

import json
import os
import re
import shlex
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ratchet.verifiers.sandbox import (
    DENIED,
    Exit,
    Sandbox,
    bare_environment,
    require_confinement,
    require_process_groups,
    run_limited,
    sandbox_of,
)
from ratchet.verifiers.verdict import CORES, Verdict, undecided

# Tells a crash from a refutation, in languages that end both with status 1.

_CRASHES = {
    "Python": r'^ *File "[^\n]*", line \d+.*\n(?: .*\n)*(?P<cause>[A-Za-z_][\w.]*(?::.*)?)$',
    "python -m": r"^\S*python[\d.]*: (?P<cause>(?:No module named|Error while finding) .*)",
    "Node.js": r"^(?P<cause>\w*Error\b.*)\n(?:.*\n){0,200}?Node\.js v[\d.]+\Z",
    "Java": r'^(?:Exception in thread "main" |Error: (?=Could not find or load))(?P<cause>.*)',
    "javac": r"^error: (?P<cause>compilation failed)\Z",
    "Ruby": r"^(?:\S*ruby: |(?:\S+: )?\S+:\d+:(?:in | syntax)).*\((?P<cause>[\w:]*Error)\)$",
    "R": r"^(?P<cause>Error\b.*)\n(?:.*\n){0,20}?Execution halted\Z",
}
"""What each prints to standard error for an error that nothing caught."""
_FAILED_CHECK = re.compile(r"[\w.]*Assertion|.* (is not|are not all) TRUE$")
_UNITTEST_SUMMARY = re.compile(r"^FAILED \(\w+=\d+[^\n]*\)\Z", re.M)
_UNLOADED_TESTS = "unittest.loader._FailedTest"
LAST_CHARACTERS = 20_000


def crash_in(errors: str) -> str | None:
    """The cause, if standard error shows a crash. A failed assertion or test is a refutation."""
    errors = errors[-LAST_CHARACTERS:]
    if _UNITTEST_SUMMARY.search(errors) and _UNLOADED_TESTS not in errors:
        return None
    for pattern in _CRASHES.values():
        causes = [found["cause"] for found in re.finditer(pattern, errors, re.M)]
        if causes:
            return None if _FAILED_CHECK.match(causes[-1]) else causes[-1]
    return None


# The verifier.

SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".r", ".jl", ".lua", ".java")


@dataclass(frozen=True)
class Command:
    """The reply goes to standard input. Status 0 accepts, 1 refutes, and all else is undecided.

    `$RATCHET_TASK_ID` holds the task's id, and `$RATCHET_TASK` names a JSON file with its id,
    prompt, answer, data and any messages. Its output is the verdict's feedback. A crash is
    undecided, even with status 1. It has your rights and environment, unless `sandbox` is set.
    """

    command: str
    timeout: float = 30.0
    workers: int = CORES
    sandbox: bool | Sandbox = False
    kind = "command"

    def __post_init__(self) -> None:
        require_process_groups("a verifier command")
        if sandbox_of(self.sandbox):
            require_confinement()

    @property
    def scripts(self) -> list[str]:
        """The source of those that its command line names."""
        named = (Path(name) for name in _files_named(self.command))
        return [path.read_text("latin-1") for path in named if path.suffix.lower() in SCRIPTS]

    def __call__(self, reply: str, task: Any) -> Verdict:
        status, output, errors = self._run(reply, task)
        if status == 0:
            return Verdict("accepted", output)
        if self.sandbox and ("Permission denied" in errors or "not permitted" in errors):
            return undecided("the verifier command was denied something", f"{output}\n{DENIED}")
        if status != 1:
            how = "reached a limit" if status is None else f"ended with status {status}"
            return undecided(f"the verifier command {how}", output)
        if crash := crash_in(errors):
            kind = crash.partition(":")[0]
            return undecided(f"the verifier command crashed ({kind:.60})", output)
        return Verdict("refuted", output)

    def _run(self, reply: str, task: Any) -> Exit:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            described = Path(folder, ".ratchet-task.json")
            fields = {"id": task.id, "prompt": task.prompt, "answer": task.answer}
            fields |= {"messages": task.messages} if task.messages else {}
            described.write_text(json.dumps({**task.data, **fields}, default=str), "utf-8")
            env = {"RATCHET_TASK_ID": task.id[:4096], "RATCHET_TASK": str(described)}
            shell = ["/bin/sh", "-c", self.command]
            if (sandbox := sandbox_of(self.sandbox)) is None:
                return run_limited(shell, reply, self.timeout, os.environ | env)
            sandbox = replace(sandbox, read=[*sandbox.read, *_files_named(self.command)])
            confined, start = sandbox.command(shell, folder), _working_folder(sandbox, folder)
            return run_limited(confined, reply, self.timeout, bare_environment(folder) | env, start)


def _files_named(command: str) -> list[str]:
    """Such as the script in `python check.py`."""
    with suppress(ValueError):  # the shell will report an open quote
        words = shlex.shlex(command, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        return [word for word in words if os.path.isfile(word)]
    return []


def _working_folder(sandbox: Sandbox, own: str) -> str:
    """The current one if that is allowed, or else its own, with links to what is allowed here."""
    here = Path.cwd()
    allowed = sorted(map(Path, [*sandbox.read, *sandbox.write]))
    if any(here.is_relative_to(path) for path in allowed):
        return str(here)
    for path in (path for path in allowed if path.is_relative_to(here)):
        link = Path(own, path.relative_to(here))
        if not link.exists():  # as it does within a folder that is linked
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    return own
