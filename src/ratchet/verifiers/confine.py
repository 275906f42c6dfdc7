"""The child's side of a `Sandbox`. Run as a script: it confines itself, and then runs a program.

Its arguments are the rules as JSON, and then a Python script or a command.
"""

import importlib
import importlib.util
import json
import os
import sys
from typing import Any

NOT_CONFINED = 125
"""The exit status if confinement fails. It must not be one that reads as a verdict."""


def load_nono() -> Any:
    """Its compiled part alone. The package imports pydantic, which takes longer than a check."""
    package = importlib.util.find_spec("nono_py")
    if package is None:
        raise ImportError("nono-py is not installed")
    sys.modules["nono_py"] = importlib.util.module_from_spec(package)
    return importlib.import_module("nono_py._nono_py")


def confine(read: list[str], write: list[str]) -> None:
    nono = load_nono()
    allowed = nono.CapabilitySet()
    for paths, mode in ((read, nono.AccessMode.READ), (write, nono.AccessMode.READ_WRITE)):
        for path in paths:
            allow = allowed.allow_path if os.path.isdir(path) else allowed.allow_file
            allow(path, mode)
    allowed.block_network()
    if sys.platform == "linux":
        nono.apply_seccomp(allowed)  # Landlock alone lets UDP through
    else:
        nono.apply(allowed)


def main() -> None:
    rules, program, *arguments = sys.argv[1:]
    script = None
    if program.endswith(".py"):  # it runs in this interpreter, which saves starting another
        with open(program, "rb") as file:
            script = compile(file.read(), program, "exec")
    try:
        confine(**json.loads(rules))
    except Exception as error:
        print(error, file=sys.stderr)
        sys.exit(NOT_CONFINED)
    if script is None:
        os.execv(program, [program, *arguments])
    sys.argv = [program, *arguments]
    exec(script, {"__name__": "__main__"})


if __name__ == "__main__":
    main()
