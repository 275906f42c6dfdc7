"""Runs a child process under limits, and leaves nothing of its process group behind."""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ratchet.errors import InputError

MAX_OUTPUT = 1 << 20
FEEDBACK = 2000


class Exit(NamedTuple):
    status: int | None
    """None where the process was stopped at a limit, which `output` then names."""
    output: str
    errors: str = ""
    """The part of it that went to standard error."""


def require_process_groups(what: str) -> None:
    if not hasattr(os, "killpg"):
        raise InputError(
            f"{what} cannot run on Windows, which lacks the limits that are put on its process; "
            "use WSL 2, or a Python function as the verifier"
        )


def run_limited(
    command: Sequence[str],
    stdin: str,
    timeout: float,
    env: Mapping[str, str],
    cwd: str | None = None,
) -> Exit:
    with tempfile.TemporaryFile() as given:
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        with subprocess.Popen(
            command,
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            start_new_session=True,
        ) as child:
            try:
                with _guard(child.pid):
                    return _watch(child, timeout)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)


def _guard(group: int) -> subprocess.Popen[bytes]:
    """Kills the group once our end of its pipe closes, as it does even if we are killed."""
    return subprocess.Popen(
        ["/bin/sh", "-c", f"read _; kill -s KILL -- -{group}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _watch(child: subprocess.Popen[bytes], timeout: float) -> Exit:
    deadline, output, errors = time.monotonic() + timeout, b"", b""
    pipes = [pipe for pipe in (child.stdout, child.stderr) if pipe]
    while len(output) <= MAX_OUTPUT:
        status = child.poll()  # a grandchild may hold a pipe open, so its end proves nothing
        wait = 0 if status is not None else 0.02 if pipes else 0.001
        readable, _, _ = select.select(pipes, [], [], wait)
        for pipe in readable:
            chunk = os.read(pipe.fileno(), 1 << 16)
            output += chunk
            errors += chunk if pipe is child.stderr else b""
            if not chunk:
                pipes.remove(pipe)
        if status is not None and not readable:
            return Exit(status, _text(output[-FEEDBACK:]), _text(errors))
        if time.monotonic() > deadline:
            return Exit(None, f"stopped after {timeout:g} s")
    return Exit(None, f"stopped after {MAX_OUTPUT >> 20} MiB of output")


def _text(output: bytes) -> str:
    return output.decode(errors="replace").strip()
