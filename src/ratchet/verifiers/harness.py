"""The child's side of `UnitTests`. Run as a script, with its orders on standard input."""

import contextlib
import json
import os
import random
import resource
import signal
import sys
import types
from pathlib import Path
from typing import Any

TEST_FILE, SCRIPT = "test_reply.py", "solution.py"
AS_MAIN = f"import random; random.seed(0); del random; exec(open({SCRIPT!r}).read())"
SECONDS_A_CALL, MOST_TIMEOUTS = 0.1, 3


class Progress(types.ModuleType):
    """The tests import this as `_progress`, and call `checked` before each of their checks."""

    checks = 0

    def checked(self) -> None:
        self.checks += 1


class Unrunnable(Exception):
    """The tests are at fault, and not the reply."""


progress = sys.modules["_progress"] = Progress("_progress")


def skipped_by_reply(error: BaseException | None) -> list[BaseException]:
    """Return a failure if the reply's own code skipped a test, as it cannot excuse itself."""
    import traceback

    is_skip = type(error).__name__ in ("Skipped", "XFailed", "SkipTest")
    where = "".join(traceback.format_exception(error)) if is_skip else ""
    return [AssertionError("the reply skipped a test")] if '"<reply>"' in where else []


def run_unittest(module: types.ModuleType, known_before: set[int]) -> None:
    import unittest

    def cases(suite: Any) -> list[Any]:
        is_case = isinstance(suite, unittest.TestCase)
        return [suite] if is_case else [case for part in suite for case in cases(part)]

    class Result(unittest.TestResult):
        def addSuccess(self, test: Any) -> None:
            progress.checked()

        def addError(self, test: Any, err: Any) -> None:
            raised.append(err[1])

        addFailure = addError

        def addSkip(self, test: Any, reason: str) -> None:
            raised.extend(skipped_by_reply(sys.exception()))

        def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
            if err:
                raised.append(err[1])

    raised: list[BaseException] = []
    found = cases(unittest.defaultTestLoader.loadTestsFromModule(module))
    result = Result()
    unittest.TestSuite(case for case in found if id(type(case)) not in known_before).run(result)
    if raised or result.unexpectedSuccesses:
        raise raised[0] if raised else AssertionError("a test that should fail passed")


def run_pytest(tests: str, own_names: list[str], rehearse: bool) -> None:
    import asyncio
    import inspect

    import pytest

    raised: list[BaseException] = []

    class Plugin:
        def pytest_pycollect_makeitem(self, collector: Any, name: str) -> list[Any] | None:
            """What the reply defines is no test, whatever its name."""
            return [] if isinstance(collector, pytest.Module) and name not in own_names else None

        def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool:
            """Alone, pytest cannot await a test, and passes one that returns False."""
            test, given = pyfuncitem.obj, pyfuncitem.funcargs
            wanted = inspect.signature(test).parameters
            result = test(**{name: given[name] for name in wanted if name in given})
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
            assert result is not False, f"{pyfuncitem.name} returned False"
            return True

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_makereport(self, call: Any) -> None:
            raised.extend(skipped_by_reply(call.excinfo and call.excinfo.value))

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" and report.passed:
                progress.checked()

        def pytest_exception_interact(self, call: Any) -> None:
            error = call.excinfo.value
            if isinstance(error, pytest.FixtureLookupError):
                error = Unrunnable(f"they ask for a fixture {error.argname!r}, and there is none")
            wrapped = isinstance(error, pytest.Collector.CollectError) and error.__cause__
            raised.append(wrapped or error)

    Path(TEST_FILE).write_text(tests, "utf-8")
    Path("pytest.ini").write_text("[pytest]\n")  # or it would obey one in a folder above
    flags = ["-qq", "--tb=no", "-p", "no:cacheprovider", "--setup-plan" if rehearse else "-x"]
    status = pytest.main([TEST_FILE, *flags], [Plugin()])
    if raised:
        raise raised[0]
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise AssertionError(f"pytest ended with status {status}")


class TooSlow(BaseException):
    """The reply's own `except Exception` does not catch it."""


def outputs(module: types.ModuleType, calls: list[str]) -> str:
    """Return a hash of what the calls return, or nothing if none of them returns anything."""
    import hashlib

    def interrupt(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGVTALRM, interrupt)
    results, timeouts = [], 0
    for call in calls:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_A_CALL)  # of processor time
            result = eval(call, vars(module))
            results.append(repr(list(result) if hasattr(result, "__next__") else result))
        except BaseException as error:
            results.append("")
            timeouts += isinstance(error, TooSlow)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if timeouts == MOST_TIMEOUTS:
            break
    if set(results) <= {"", "None"}:
        return ""
    return hashlib.sha256(json.dumps(results).encode()).hexdigest()[:16]


def run_code(code: str) -> types.ModuleType:
    module = sys.modules["solution"] = types.ModuleType("solution")
    exec(compile(code, "<reply>", "exec"), vars(module))
    return module


class Stopped(Exception):
    """The program was stopped at a limit, so it is neither right nor wrong."""


def run_pairs(code: str, pairs: list[list[str]], seconds: float) -> None:
    """Each input gets a process of its own, so that no state or open stream outlasts it."""
    compile(code, "<reply>", "exec")
    Path(SCRIPT).write_text(code, "utf-8")
    for given, expected in pairs:
        Path("input").write_text(given if given.endswith("\n") else f"{given}\n", "utf-8")
        printed = run_script(seconds)
        if lines_of(printed) != lines_of(expected):
            wrong = f"it printed {printed!r:.150}, and not {expected!r:.150}"
            raise AssertionError(f"for the input {given!r:.150} {wrong}")
        progress.checked()


def run_script(seconds: float) -> str:
    import builtins
    import subprocess

    with open("input", "rb") as given, open("output", "wb") as out, open("errors", "wb") as errors:
        try:
            command = [sys.executable, "-X", "utf8", "-c", AS_MAIN]
            status = subprocess.run(
                command, stdin=given, stdout=out, stderr=errors, timeout=seconds
            ).returncode
        except subprocess.TimeoutExpired:
            raise Stopped(f"stopped after {seconds:g} s") from None
    if status < 0:
        raise Stopped(f"ended early, status {status}")
    if status > 0:
        cause = Path("errors").read_text("utf-8", "replace").strip().rpartition("\n")[2]
        name, _, detail = cause.partition(": ")
        if name in ("MemoryError", "ModuleNotFoundError", "PermissionError"):
            raise getattr(builtins, name)(detail)
        raise AssertionError(f"it ended with status {status}: {cause}")
    return Path("output").read_text("utf-8", "replace")


def lines_of(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().split("\n")]


def run_tests(orders: dict[str, Any]) -> None:
    if orders["runner"] == "stdio":
        return run_pairs(orders["code"], orders["pairs"], orders["timeout"])
    module = run_code(orders["code"])
    if orders["runner"] == "pytest":
        run_pytest(orders["tests"], orders["names"], orders["rehearse"])
    else:
        before = list(vars(module).values())
        exec(compile(orders["tests"], "<tests>", "exec"), vars(module))
        if orders["runner"] == "unittest":
            run_unittest(module, set(map(id, before)))


def main() -> None:
    orders = json.load(sys.stdin)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (orders["memory"], orders["memory"]))
    resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, 64 << 20))
    random.seed(0)
    try:
        if orders["calls"]:
            verdict = ["ran", outputs(run_code(orders["code"]), orders["calls"])]
        else:
            run_tests(orders)
            verdict = ["accepted", ""] if progress.checks else ["undecided", "no test ran"]
    except Unrunnable as error:
        verdict = ["unrunnable", str(error)]
    except Stopped as error:
        verdict = ["undecided", str(error)]
    except PermissionError as error:
        verdict = ["denied", f"PermissionError: {error}"[:500]]
    except (MemoryError, ModuleNotFoundError) as error:  # the machine's fault, maybe not the code's
        verdict = ["undecided", repr(error)]
    except BaseException as error:
        verdict = ["refuted", f"{type(error).__name__}: {error}"[:500].removesuffix(": ")]
    Path(orders["verdict"]).write_text(json.dumps(verdict))
    os._exit(0)


if __name__ == "__main__":
    main()
