"""Runs model-written code in a child process, under limits."""

import contextlib
import json
import os
import select
import signal
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ratchet.errors import BadSetup, InputError

# Runs a child process under limits, and leaves nothing of its process group behind.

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


# What model-written code may touch. The operating system enforces it, through nono.

PYTHON = (sys.executable, "-s", "-P")
CONFINE = Path(__file__).with_name("confine.py")
SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/share /usr/include
    /usr/local/bin /usr/local/lib /usr/local/share /etc/ld.so.cache /etc/localtime
    /etc/mime.types /etc/passwd /etc/group
    /dev/random /dev/urandom /dev/zero /sys/devices/system/cpu
    /System/Library /Library/Frameworks /private/var/db/timezone /private/var/select
    /opt/homebrew/bin /opt/homebrew/Cellar /opt/homebrew/lib /opt/homebrew/opt
    /usr/local/Cellar /usr/local/opt
"""
"""Programs and libraries. Not all of /usr, since containers keep projects in /usr/src."""
DENIED = "the sandbox may have refused this; --allow-read and --allow-write open more folders"

_ESCAPE = """
import os, socket, sys
for what, attempt in (
    ("read a file outside", lambda: open(sys.argv[1])),
    ("connect to a port", lambda: socket.create_connection(("127.0.0.1", int(sys.argv[2])), 5)),
    ("change a file outside", lambda: os.chmod(sys.argv[1], 0o600)),
):
    try:
        attempt()
    except OSError:
        continue
    sys.exit(f"a trial program could still {what}")
"""

Paths = Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class Sandbox:
    """Confined code reads Python and its libraries, writes its own folder, and has no network.

    Give one as `sandbox=` to let it `read` or `write` more folders or files.
    """

    read: Paths = ()
    write: Paths = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "read", _existing(self.read))
        object.__setattr__(self, "write", _existing(self.write))

    def command(self, program: Sequence[str], folder: str) -> list[str]:
        """Runs a Python script or a command, confined, with `folder` as its own."""
        require_confinement()
        return self._command(program, folder)

    def _command(self, program: Sequence[str], folder: str) -> list[str]:
        rules = {"read": [*_libraries(), *self.read], "write": [folder, os.devnull, *self.write]}
        return [*PYTHON, str(CONFINE), json.dumps(rules), *program]


def sandbox_of(given: bool | Sandbox) -> Sandbox | None:
    if isinstance(given, Sandbox):
        return given
    if not isinstance(given, bool):
        raise InputError(f"sandbox must be True, False or an rt.verifiers.Sandbox, not {given!r}")
    return Sandbox() if given else None


def bare_environment(folder: str) -> dict[str, str]:
    """None of the user's variables, and ratchet's own Python first on the path."""
    path = [str(Path(sys.executable).parent), "/opt/homebrew/bin", "/usr/local/bin", os.defpath]
    return {"PATH": os.pathsep.join(path), "HOME": folder, "TMPDIR": folder}


def _existing(given: Paths) -> tuple[str, ...]:
    paths = [Path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]
    for path in paths:
        if not path.expanduser().exists():
            raise InputError(f"{path}: no such folder or file, so the sandbox cannot allow it")
    return tuple(os.path.abspath(path.expanduser()) for path in paths)


@cache
def _libraries() -> list[str]:
    """Parts of Python's prefixes, and never the whole: a project may be its own environment."""
    parts = ("bin", "lib", "lib64", "pyvenv.cfg")
    prefixes = sys.prefix, sys.base_prefix
    python = [os.path.join(prefix, part) for prefix in prefixes for part in parts]
    paths = [*SYSTEM.split(), *python, sysconfig.get_path("stdlib"), *site.getsitepackages()]
    existing = [path for path in paths if os.path.exists(path)]
    return sorted({*existing, *map(os.path.realpath, existing)})  # macOS needs a link's both ends


def require_confinement() -> None:
    if cause := _why_unconfined():
        raise BadSetup(
            f"this machine cannot confine model-written code ({cause}); to run it with your own "
            "rights, pass --no-sandbox (sandbox=False in Python)"
        )


@cache
def _why_unconfined() -> str | None:
    """Tries to get out, once. A kernel may accept rules that it cannot enforce."""
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.NamedTemporaryFile() as outside,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        script = Path(folder, "escape.py")
        script.write_text(_ESCAPE, "utf-8")
        program = [str(script), outside.name, str(listener.getsockname()[1])]
        command = Sandbox()._command(program, folder)
        ended = run_limited(command, "", 60, bare_environment(folder), folder)
    return None if ended.status == 0 else ended.output or f"status {ended.status}"
