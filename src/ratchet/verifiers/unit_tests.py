"""Python tests as a verifier, in a confined child process."""

import json
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ratchet.answers.programs import code, source
from ratchet.errors import InputError
from ratchet.verifiers.calls import calls_in, tested_names
from ratchet.verifiers.process import require_process_groups, run_limited
from ratchet.verifiers.sandbox import (
    DENIED,
    PYTHON,
    Sandbox,
    bare_environment,
    require_confinement,
    sandbox_of,
)
from ratchet.verifiers.suite import prepare
from ratchet.verifiers.verdict import CORES, Verdict, undecided

HARNESS = Path(__file__).with_name("harness.py")
ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # so that the order of a set, and the verdict, never vary
    "OMP_NUM_THREADS": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}


@dataclass(frozen=True)
class UnitTests:
    """Runs `prelude`, the reply's code and then `tests`: plain asserts, unittest's or pytest's.

    It accepts only if at least one test ran, and all that ran passed. `inputs` are texts with
    calls, such as `f([1, 2])`, on which `commonest` compares programs' outputs. The code is
    confined, unless `sandbox` is False.
    """

    tests: str
    _: KW_ONLY
    run_code: bool = False
    sandbox: bool | Sandbox = True
    prelude: str = ""
    timeout: float = 10.0
    memory: int = 2 << 30
    workers: int = CORES
    inputs: Sequence[str] = ()
    kind = "unit tests"

    def __post_init__(self) -> None:
        require_process_groups("model-written code")
        if not self.run_code:
            raise InputError(
                "these tasks run model-written code; "
                "pass --run-code (run_code=True in Python) to allow it"
            )
        sandbox_of(self.sandbox)
        texts = (self.inputs,) if isinstance(self.inputs, str) else tuple(self.inputs)
        object.__setattr__(self, "inputs", texts)

    @cached_property
    def fault(self) -> str | None:
        """Why these tests cannot run on any reply, if they cannot."""
        if self.sandbox:
            require_confinement()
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
        if outcome == "denied":
            return Verdict("undecided", f"{said}; {DENIED}" if self.sandbox else said)
        return Verdict(outcome, said)

    def sees_only(self, key: object) -> bool:
        """Whether replies that this key merges are sure to get one verdict."""
        return key is code

    def on_shared_inputs(self, prompt: str) -> "_Outputs | None":
        """Runs a reply on the calls in `inputs`, or else the prompt's, or else the tests'."""
        return _outputs_for(self, prompt)

    def _run(self, code: str, rehearse: bool = False, calls: Sequence[str] = ()) -> tuple[Any, str]:
        suite = prepare(self.tests)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            verdict = Path(folder, uuid.uuid4().hex)
            orders = {
                "code": code,
                "tests": suite.source,
                "runner": suite.runner,
                "names": suite.names,
                "rehearse": rehearse,
                "calls": calls,
                "memory": self.memory,
                "verdict": str(verdict),
            }
            command = [*PYTHON, str(HARNESS)]
            if sandbox := sandbox_of(self.sandbox):
                command = sandbox.command([str(HARNESS)], folder)
            env = ENVIRONMENT | bare_environment(folder)
            status, output, _ = run_limited(command, json.dumps(orders), self.timeout, env, folder)
            # We are not confined, so we must not follow a link that the code has left.
            if status == 0 and verdict.is_file() and not verdict.is_symlink():
                outcome, said = json.loads(verdict.read_text())
                return outcome, said
        return "undecided", output if status is None else f"ended early, status {status}"


@dataclass(frozen=True)
class _Outputs:
    """Names what a reply's code returns for some calls. No result is compared with a right one."""

    tests: UnitTests
    calls: tuple[str, ...]

    @property
    def workers(self) -> int:
        return self.tests.workers

    def __call__(self, reply: str) -> str | None:
        return _name_outputs(self, source(reply))


@lru_cache(256)
def _outputs_for(tests: UnitTests, prompt: str) -> _Outputs | None:
    names = tested_names(tests.tests)
    found = (calls_in(texts, names) for texts in (tests.inputs, [prompt], [tests.tests]))
    calls = next(filter(None, found), None)
    return _Outputs(tests, calls) if calls else None


@lru_cache(4096)
def _name_outputs(outputs: _Outputs, code: str) -> str | None:
    outcome, said = outputs.tests._run(f"{outputs.tests.prelude}\n{code}", calls=outputs.calls)
    return said if outcome == "ran" and said else None
