"""Python tests as a verifier, in a confined child process."""

import json
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ratchet.answers.programs import code, program, script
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
from ratchet.verifiers.suite import Suite, prepare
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

    It accepts only if at least one test ran, and all that ran passed. `tests` may instead be pairs
    of a standard input and the output that it must give, and each pair then has the `timeout`.
    `inputs` are texts with calls, such as `f([1, 2])`, on which `commonest` compares programs'
    outputs. The code is confined, unless `sandbox` is False.
    """

    tests: str | Sequence[tuple[str, str]]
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
        if not isinstance(self.tests, str):
            object.__setattr__(self, "tests", _as_pairs(self.tests))
        texts = (self.inputs,) if isinstance(self.inputs, str) else tuple(self.inputs)
        object.__setattr__(self, "inputs", texts)

    @cached_property
    def fault(self) -> str | None:
        """Why these tests cannot run on any reply, if they cannot."""
        if self.sandbox:
            require_confinement()
        if not self._suite.has_fixtures:
            return self._suite.fault
        outcome, said = self._run("", rehearse=True)
        return said if outcome == "unrunnable" else None

    @property
    def _suite(self) -> Suite:
        return prepare(self.tests) if isinstance(self.tests, str) else Suite(runner="stdio")

    def _program(self, reply: str) -> str:
        if isinstance(self.tests, str):
            return program(reply, tested_names(self.tests), self.prelude)
        return f"{self.prelude}\n{script(reply)}" if self.prelude else script(reply)

    def __call__(self, reply: str) -> Verdict:
        if fault := self._suite.fault:
            return undecided("a task's tests cannot run", fault)
        outcome, said = self._run(self._program(reply))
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
        suite, pairs = self._suite, () if isinstance(self.tests, str) else self.tests
        seconds = self.timeout * (len(pairs) + 1)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            verdict = Path(folder, uuid.uuid4().hex)
            orders = {
                "code": code,
                "tests": suite.source,
                "runner": suite.runner,
                "names": suite.names,
                "rehearse": rehearse,
                "calls": calls,
                "pairs": pairs,
                "timeout": self.timeout,
                "memory": self.memory,
                "verdict": str(verdict),
            }
            command = [*PYTHON, str(HARNESS)]
            if sandbox := sandbox_of(self.sandbox):
                command = sandbox.command([str(HARNESS)], folder)
            env = ENVIRONMENT | bare_environment(folder)
            status, output, _ = run_limited(command, json.dumps(orders), seconds, env, folder)
            # We are not confined, so we must not follow a link that the code has left.
            if status == 0 and verdict.is_file() and not verdict.is_symlink():
                outcome, said = json.loads(verdict.read_text())
                return outcome, said
        return "undecided", output if status is None else f"ended early, status {status}"


def _as_pairs(tests: Any) -> tuple[tuple[str, str], ...]:
    pairs = tuple(tuple(pair) if isinstance(pair, list | tuple) else () for pair in tests)
    if not pairs or any([*map(type, pair)] != [str, str] for pair in pairs):
        raise InputError("tests must be Python code, or a list of (input, output) pairs of text")
    return pairs


@dataclass(frozen=True)
class _Outputs:
    """Names what a reply's code returns for some calls. No result is compared with a right one."""

    tests: UnitTests
    calls: tuple[str, ...]

    @property
    def workers(self) -> int:
        return self.tests.workers

    def __call__(self, reply: str) -> str | None:
        return _name_outputs(self, self.tests._program(reply))


@lru_cache(256)
def _outputs_for(tests: UnitTests, prompt: str) -> _Outputs | None:
    if not isinstance(tests.tests, str):
        return None
    names = tested_names(tests.tests)
    found = (calls_in(texts, names) for texts in (tests.inputs, [prompt], [tests.tests]))
    calls = next(filter(None, found), None)
    return _Outputs(tests, calls) if calls else None


@lru_cache(4096)
def _name_outputs(outputs: _Outputs, code: str) -> str | None:
    outcome, said = outputs.tests._run(code, calls=outputs.calls)
    return said if outcome == "ran" and said else None
