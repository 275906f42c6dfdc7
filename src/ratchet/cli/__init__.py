"""The `ratchet` command."""

import io
import logging
import os
import shlex
import sys
from collections.abc import Sequence

from ratchet.cli.parser import build_parser
from ratchet.errors import InputError, RunError, printable

BAD_INPUT, FAILED, INTERRUPTED = 64, 70, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Bad input is status 64 and a failed run 70, so that neither reads as a verdict."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not know every sign
    warnings = logging.StreamHandler()
    warnings.addFilter(lambda record: record.name != "ratchet.telemetry")  # the output has those
    logging.basicConfig(format="ratchet: warning: %(message)s", handlers=[warnings])
    try:
        options = build_parser().parse_args(words)
        from ratchet.cli.commands import execute

        return execute(options, shlex.join(["ratchet", *words]))
    except KeyboardInterrupt:
        return _fail("interrupted; with a store, the same command resumes", INTERRUPTED)
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except (RunError, OSError) as error:
        return _fail(str(error), FAILED)
    except Exception as error:
        if os.environ.get("RATCHET_DEBUG"):
            raise
        return _fail(f"{type(error).__name__}: {error} (RATCHET_DEBUG=1 shows where)", FAILED)


def _fail(message: str, status: int) -> int:
    print("ratchet:", printable(" ".join(message.splitlines())), file=sys.stderr)
    return status
