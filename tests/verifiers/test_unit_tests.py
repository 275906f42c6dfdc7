"""Tests in every style: wrong code never passes, and right code does."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import ratchet as rt
from ratchet.verifiers import UnitTests

RIGHT, WRONG = "def f(x): return x + 1", "def f(x): return x"
CASE = """import unittest
class T(unittest.TestCase):
    def test_it(self): self.assertEqual(f(1), 2)
"""
STYLES = {
    "guarded": "if __name__ == '__main__':\n    assert f(1) == 2",
    "in main": "def main():\n    assert f(1) == 2\nif __name__ == '__main__':\n    main()",
    "raising": "if f(1) != 2:\n    raise ValueError",
    "a helper": "def test(x, y):\n    assert f(x) == y\ntest(1, 2)",
    "imported": "from solution import f\nassert f(1) == 2",
    "async": "async def test_it():\n    assert f(1) == 2",
    "returning": "def test_it():\n    return f(1) == 2",
    "unittest.main": f"{CASE}unittest.main()",
    "one skipped": f"{CASE}    @unittest.skip('no')\n    def test_not(self): assert False\n"
    "if __name__ == '__main__':\n    unittest.main(verbosity=2)",
    "subtests": "import unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n"
    "        with self.subTest(): self.assertEqual(f(1), 2)\n    def test_other(self): pass",
    "pytest": "import pytest\n@pytest.fixture\ndef one():\n    yield 1\n"
    "@pytest.mark.parametrize('x', [0, 1])\ndef test_it(x, one, tmp_path):\n"
    "    assert f(x) == x + one\n    with pytest.raises(TypeError):\n        f(None)\n"
    "if __name__ == '__main__':\n    raise SystemExit(pytest.main([__file__]))",
}


@pytest.mark.parametrize("style", STYLES)
def test_styles(style):
    tests = UnitTests(STYLES[style], run_code=True, timeout=60)
    assert (tests.fault, tests(RIGHT).outcome, tests(WRONG).outcome) == (
        None,
        "accepted",
        "refuted",
    )


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        ("assert f(1) ==", "do not compile"),
        ("# to do", "check nothing"),
        ("print(f(1) == 2)", "check nothing"),
        ("def check(candidate):\n    assert candidate(1) == 2", "entry_point"),
        ("def test_it():\n    yield\n    assert f(1) == 2", "yields"),
        ("import a_package_that_is_not_here\nassert f(1) == 2", "not installed"),
        ("def test_it(unknown):\n    assert f(1) == 2", "fixture 'unknown'"),
    ],
)
def test_tests_that_cannot_run_are_refused_before_any_draw(write, tests, cause):
    path = write("t.jsonl", [{"id": "add", "prompt": "Add one.", "tests": tests}])
    with pytest.raises(rt.InputError, match=f"t.jsonl:1: the tests of task add .*{cause}"):
        rt.tasks.load(path, run_code=True)
    task = rt.Task("Add one.", id="add", verify=UnitTests(tests, run_code=True))
    with pytest.raises(rt.InputError, match="task add"):
        rt.solve(lambda prompt: pytest.fail("drew"), task)
    assert task.verdict(WRONG).outcome == "undecided"


@pytest.mark.parametrize(
    "tests",
    [
        "for x in []:\n    assert f(x) == 2",
        "import pytest\n@pytest.mark.skip\ndef test_it():\n    assert f(1) == 2",
        CASE.replace("self.assertEqual(f(1), 2)", "self.skipTest('no')"),
    ],
)
def test_nothing_is_accepted_when_no_test_ran(tests):
    own_tests = f"{WRONG}\nassert f(1) == 1\ndef test_mine(): pass"
    assert UnitTests(tests, run_code=True, timeout=60)(own_tests).outcome == "undecided"


def test_a_replys_own_tests_and_demonstration_do_not_count():
    reply = f"{RIGHT}\ndef test_mine(): assert False\nif __name__ == '__main__':\n    input()"
    assert UnitTests(STYLES["async"], run_code=True, timeout=60)(reply)


@pytest.mark.parametrize(
    "verifier",
    ["UnitTests('assert f', run_code=True, timeout=600, sandbox=OPEN)", "Command(RUN, 600)"],
)
def test_a_looping_child_ends_when_ratchet_is_killed(tmp_path, verifier):
    note = tmp_path / "pid"
    reply = f"import os\nopen({str(note)!r}, 'w').write(str(os.getpid()))\nwhile True: pass"
    program = (
        f"import ratchet as rt; from ratchet.verifiers import *; RUN = {sys.executable!r}\n"
        f"OPEN = Sandbox(write={str(tmp_path)!r})\n"
        f"rt.Task('?', verify={verifier}).verdict({reply!r})"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        while not (note.exists() and note.read_text()):
            assert parent.poll() is None
            time.sleep(0.05)
        child = psutil.Process(int(note.read_text()))
        parent.send_signal(signal.SIGKILL)
    for _ in range(200):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
                continue
        return
    os.kill(child.pid, signal.SIGKILL)
    pytest.fail("the child ran on")


@pytest.mark.parametrize(
    "draft",
    [
        "import math\ndef f(x): return x\nassert f(4) == 2\nROOT = math.isqrt",
        "import math\nROOT = math.isqrt\ndef f(x): return x / 0\ny = f(4)\nprint(y)",
    ],
)
def test_a_draft_may_fail_its_own_checks_if_a_later_block_corrects_it(draft):
    tests = rt.verifiers.UnitTests("assert f(9) == 3", run_code=True)
    right = "def f(x): return ROOT(x)"
    assert tests(f"```python\n{draft}\n```\nOops.\n```python\n{right}\n```")
    assert not tests(f"```python\n{draft}\n```\nOops.\n```python\n{right}\nassert f(1) == 0\n```")


@pytest.mark.parametrize("skip", ["pytest.skip()", "pytest.xfail()", "raise unittest.SkipTest"])
@pytest.mark.parametrize(
    "source",
    [
        "def test_a(): assert f(1) == 1\ndef test_b(): assert f(2) == 2",
        "import unittest\nclass T(unittest.TestCase):\n"
        "  def test_a(self): assert f(1) == 1\n  def test_b(self): assert f(2) == 2",
    ],
)
def test_a_reply_cannot_skip_a_test(source, skip):
    tests = rt.verifiers.UnitTests(source, run_code=True)
    reply = f"import pytest, unittest\ndef f(x):\n  if x == 2: {skip}\n  return x"
    assert tests(reply).outcome == "refuted" and tests("def f(x): return x")
