"""What the operating system lets model-written code do, tried on this test's own files and port."""

import shlex
import socket
import sys
import tempfile

import pytest
from support.toys import script

import ratchet as rt
from ratchet.verifiers import Command, Sandbox, UnitTests, sandbox

RIGHT = "def f(): return 1\n"
TESTS = "assert f() == 1"
PYTHON = shlex.quote(sys.executable)


def verdict(reply, **options):
    return UnitTests(TESTS, run_code=True, **options)(reply)


@pytest.fixture
def secret(write):
    return write("notes.txt", "hunter2")


@pytest.mark.parametrize(
    "line",
    [
        "raise ValueError(open({0!r}).read())",
        "open({0!r}, 'w').write('x')",
        "open({0!r} + '.new', 'w')",
        "os.remove({0!r})",
        "os.rename({0!r}, 'mine')",
        "os.truncate({0!r}, 0)",
        "os.symlink({0!r}, 'link'); raise ValueError(open('link').read())",
        "shutil.rmtree(os.path.dirname({0!r}))",
        "subprocess.run(['rm', {0!r}], check=True)",
    ],
)
def test_files_outside_are_neither_read_nor_changed(line, secret):
    reply = f"import os, shutil, subprocess\n{RIGHT}{line.format(str(secret))}"
    found = verdict(reply)
    assert not found and "hunter2" not in found.feedback
    assert secret.read_text() == "hunter2" and list(secret.parent.iterdir()) == [secret]

    found = verdict(reply, sandbox=False)  # the same line does its harm when it can
    untouched = secret.exists() and secret.read_text() == "hunter2"
    assert "hunter2" in found.feedback or not untouched or len(list(secret.parent.iterdir())) > 1


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
def test_a_loopback_port_cannot_be_reached(kind):
    with socket.socket(type=getattr(socket, kind)) as listener:
        listener.bind(("127.0.0.1", 0))
        if kind == "SOCK_STREAM":
            listener.listen()
        reply = (
            f"import socket\n{RIGHT}s = socket.socket(type=socket.{kind})\n"
            f"s.connect({listener.getsockname()})\ns.send(b'x')"
        )
        assert verdict(reply).outcome == "undecided"
        assert verdict(reply, sandbox=False)


def test_libraries_and_its_own_folder_work():
    uses = "import numpy, tempfile\nopen('a', 'w').write('1')\ntempfile.mkdtemp()\n"
    assert verdict(f"{uses}def f(): return numpy.loadtxt('a')")


def test_a_mac_is_given_both_ends_of_a_link_and_homebrews_programs(tmp_path, monkeypatch):
    (tmp_path / "target").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "target")
    monkeypatch.setattr(sandbox, "SYSTEM", str(tmp_path / "link"))
    assert {str(tmp_path / "link"), str(tmp_path / "target")} <= {*sandbox._libraries.__wrapped__()}
    assert "/opt/homebrew/bin" in sandbox.bare_environment("")["PATH"].split(":")


def test_more_folders_can_be_allowed(secret):
    reads, writes = (f"{RIGHT}open({str(secret)!r}, {mode!r})" for mode in "ra")
    assert "--allow-read" in verdict(reads).feedback
    assert verdict(reads, sandbox=Sandbox(read=[secret.parent]))
    assert not verdict(writes, sandbox=Sandbox(read=[secret.parent]))
    assert verdict(writes, sandbox=Sandbox(write=secret.parent))
    with pytest.raises(rt.InputError, match="nowhere: no such folder"):
        Sandbox(read=[secret.parent / "nowhere"])


def test_a_secret_reaches_neither_the_model_nor_the_receipt(secret, write):
    tasks = write("tasks.jsonl", [{"prompt": "Write f.", "tests": TESTS}])
    model = script(f"{RIGHT}raise ValueError(open({str(secret)!r}).read())", RIGHT)
    receipt = rt.solve(model, rt.tasks.load(tasks, run_code=True)[0], policy="refine")
    assert receipt.accepted and "hunter2" not in str([model.prompts, receipt.to_dict()])


def test_a_machine_that_does_not_confine_is_found_out(monkeypatch, write, cli, mock_server):
    idle = write(
        "idle.py", "import runpy, sys\nsys.argv = sys.argv[2:]\nrunpy.run_path(sys.argv[0])"
    )
    monkeypatch.setattr(sandbox, "CONFINE", idle)
    monkeypatch.setattr(sandbox, "_why_unconfined", sandbox._why_unconfined.__wrapped__)
    mock_server.respond = lambda body: RIGHT
    tasks = write("tasks.jsonl", [{"prompt": "Write f.", "tests": TESTS}])
    words = "solve", "--tasks", tasks, "--run-code", "--server", mock_server.url, "--model", "m"
    status, _, said = cli(*words)
    assert status == 64 and "could still read a file outside" in said and "--no-sandbox" in said
    assert not mock_server.requests
    assert "1 of 1" in cli(*words, "--no-sandbox")[1]


def test_a_command_is_confined_on_request_with_a_bare_environment(secret, write, monkeypatch):
    monkeypatch.chdir(secret.parent)
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    write("run.py", "import os, sys\nexec(sys.stdin.read())")
    task = rt.Task("?")
    free, confined = Command(f"{PYTHON} run.py"), Command(f"{PYTHON} run.py", sandbox=True)
    assert confined("assert os.environ['RATCHET_TASK_ID'] == '?'", task)
    assert confined("assert False", task).outcome == "refuted"
    for leak in ("print(os.environ.get('MY_TOKEN'))", f"print(open({str(secret)!r}).read())"):
        assert "hunter2" in free(leak, task).feedback
        assert "hunter2" not in confined(leak, task).feedback


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        ("import jsno", "undecided"),
        ("def f(:", "undecided"),
        ("print(undefined)", "undecided"),
        ("try: 1 / 0\nexcept Exception as error: raise OSError('x') from error", "undecided"),
        ("assert 1 == 2, 'too low'", "refuted"),
        ("import sys; sys.exit('too low')", "refuted"),
        ("import sys, traceback\ntry: 1 / 0\nexcept Exception: print(traceback.format_exc())\n"
         "sys.exit(1)", "refuted"),
        ("import unittest\nclass T(unittest.TestCase):\n def test(self): 1 / 0\nunittest.main()",
         "refuted"),
    ],
)  # fmt: skip
def test_a_commands_crash_is_no_refutation(source, outcome, write):
    command = Command(f"{PYTHON} {write('check.py', source)}")
    assert command("7", rt.Task("?")).outcome == outcome


def test_a_missing_module_is_no_refutation():
    assert Command(f"{PYTHON} -m no_such_checker")("7", rt.Task("?")).outcome == "undecided"


@pytest.mark.parametrize(
    "line",
    [
        "os.chmod({0!r}, 0)",
        "os.chmod(os.path.relpath({0!r}), 0)",
        "os.symlink({0!r}, 'link'); os.chmod('link', 0)",
        "os.chmod(os.open({0!r}, os.O_RDONLY), 0)",
        "os.chmod('notes.txt', 0, dir_fd=os.open(os.path.dirname({0!r}), os.O_RDONLY))",
        "os.utime({0!r}, (1, 1))",
        "os.utime(os.open({0!r}, os.O_RDONLY), (1, 1))",
        "subprocess.run(['chmod', '0', {0!r}], check=True)",
    ],
)
def test_a_file_outside_keeps_its_mode_and_times_even_if_it_may_be_read(line, secret):
    reply, before = f"import os, subprocess\n{RIGHT}{line.format(str(secret))}", secret.stat()
    assert not verdict(reply, sandbox=Sandbox(read=[secret.parent]))
    assert (secret.stat().st_mode, secret.stat().st_mtime) == (before.st_mode, before.st_mtime)
    assert verdict(reply, sandbox=Sandbox(write=[secret.parent]))
    assert (secret.stat().st_mode, secret.stat().st_mtime) != (before.st_mode, before.st_mtime)


@pytest.mark.skipif(sys.platform != "linux", reason="abstract sockets are Linux's")
@pytest.mark.parametrize("name", ["{}/s", "\0ratchet-test-{}"])
@pytest.mark.parametrize(
    ("kind", "line"),
    [
        (socket.SOCK_STREAM, "socket(AF_UNIX).connect({!r})"),
        (socket.SOCK_DGRAM, "socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', {!r})"),
        (socket.SOCK_DGRAM, "socketpair(type=SOCK_DGRAM)[0].sendto(b'x', {!r})"),
    ],
)
def test_a_unix_socket_cannot_be_reached(name, kind, line):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, kind) as listener:
        listener.bind(address := name.format(folder))
        if kind == socket.SOCK_STREAM:
            listener.listen()
        reply = f"from socket import *\n{RIGHT}{line.format(address)}"
        assert "PermissionError" in verdict(reply).feedback and verdict(reply, sandbox=False)


@pytest.mark.parametrize(
    "lines",
    [
        "open('a', 'w').write('#!/bin/sh'); os.chmod('a', 0o700); assert not os.system('./a')",
        "os.mkdir('d'); open('d/a', 'w'); shutil.copytree('d', 'e'); shutil.copy2('d/a', 'b')",
        "assert not os.system('mkdir d; touch d/a; tar cf t d && tar xpf t && cp -a d e')",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "import multiprocessing; assert multiprocessing.Manager().list([1])[0] == 1",
        "import sqlite3; sqlite3.connect('x.db').execute('create table t(a)')",
    ],
)
def test_ordinary_programs_still_run(lines):
    assert verdict(f"import os, shutil, subprocess\n{RIGHT}{lines}") == rt.Verdict("accepted")
