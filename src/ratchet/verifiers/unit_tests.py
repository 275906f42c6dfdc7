"""Python tests as a verifier. The child process limits accidents; it is no sandbox."""

import json
import os
import sys
import tempfile
import uuid
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ratchet.answers.programs import source
from ratchet.errors import InputError
from ratchet.verifiers.process import run_limited
from ratchet.verifiers.suite import prepare
from ratchet.verifiers.verdict import CORES, Verdict, undecided

HARNESS = Path(__file__).with_name("harness.py")
ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # so that the order of a set, and the verdict, never vary
    "PATH": os.defpath,
    "OMP_NUM_THREADS": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}


@dataclass(frozen=True)
class UnitTests:
    """Runs `prelude`, the reply's code and then `tests`: plain asserts, unittest's or pytest's.

    It accepts only if at least one test ran, and all that ran passed.
    """

    tests: str
    _: KW_ONLY
    run_code: bool = False
    prelude: str = ""
    timeout: float = 10.0
    memory: int = 2 << 30
    workers: int = CORES
    kind = "unit tests"

    def __post_init__(self) -> None:
        if not self.run_code:
            raise InputError(
                "these tasks run model-written code with your rights, in no sandbox; "
                "pass --run-code (run_code=True in Python) to allow it"
            )

    @cached_property
    def fault(self) -> str | None:
        """Why these tests cannot run on any reply, if they cannot."""
        suite = prepare(self.tests)
        if not suite.has_fixtures:
            return suite.fault
        outcome, said = self._run("", rehearse=True)
        return said if outcome == "unrunnable" else None

    def __call__(self, reply: str) -> Verdict:
        if fault := prepare(self.tests).fault:
            return undecided("a task's tests cannot run", fault)
        outcome, said = self._run(f"{self.prelude}\n{source(reply)}")
        if outcome == "unrunnable" or said == "no test ran":
            return undecided("a task's tests did not run", said)
        return Verdict(outcome, said)

    def _run(self, code: str, rehearse: bool = False) -> tuple[Any, str]:
        suite = prepare(self.tests)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            verdict = Path(folder, uuid.uuid4().hex)
            orders = {
                "code": code,
                "tests": suite.source,
                "runner": suite.runner,
                "names": suite.names,
                "rehearse": rehearse,
                "memory": self.memory,
                "verdict": str(verdict),
            }
            command = [sys.executable, "-s", "-P", str(HARNESS)]
            env = ENVIRONMENT | {"HOME": folder, "TMPDIR": folder}
            status, output = run_limited(command, json.dumps(orders), self.timeout, env, folder)
            if status == 0 and verdict.exists():
                outcome, said = json.loads(verdict.read_text())
                return outcome, said
        return "undecided", output if status is None else f"ended early, status {status}"
