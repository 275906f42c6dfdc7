"""The `ratchet` command."""

import io
import logging
import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence

from ratchet.cli.parser import build_parser
from ratchet.errors import (
    BAD_INPUT,
    FAILED,
    INTERRUPTED,
    LEFT_TO_DO,
    InputError,
    RunError,
    Unfinished,
    printable,
)

PRIVATE = ("--header", "--extra-body", "--b-extra-body")
IN_AN_ENTRY = re.compile(rf"(\s['\"]?(?:{'|'.join(PRIVATE)})).*", re.DOTALL)
"""Of a cascade, whose flags are all one word."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Bad input is status 64 and a failed run 70, so that neither reads as a verdict."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not know every sign
    warnings = logging.StreamHandler()
    warnings.addFilter(lambda record: record.name != "ratchet.telemetry")  # the output has those
    logging.basicConfig(format="ratchet: warning: %(message)s", handlers=[warnings])
    if arguments is None:  # a job that is asked to end writes its results, as after Ctrl-C
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        parser, command_line = build_parser(), shlex.join(["ratchet", *_without_secrets(words)])
        if words[:1] == ["report"]:
            options, others = parser.parse_known_args(words)
            from ratchet.cli.report import report

            return report(options, others, command_line)
        options = parser.parse_args(words)
        from ratchet.cli.running import execute

        return execute(options, command_line)
    except KeyboardInterrupt:
        return _fail("interrupted; with a store, the same command resumes", INTERRUPTED)
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except Unfinished as error:
        return _fail(str(error), LEFT_TO_DO)
    except (RunError, OSError) as error:
        return _fail(str(error), FAILED)
    except Exception as error:
        if os.environ.get("RATCHET_DEBUG"):
            raise
        return _fail(f"{type(error).__name__}: {error} (RATCHET_DEBUG=1 shows where)", FAILED)


def _without_secrets(words: list[str]) -> list[str]:
    """A report quotes its command line, where a header or an extra field may hold a key."""
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        flag = word.partition("=")[0]
        if before in PRIVATE:
            word = "…"
        elif flag in PRIVATE and flag != word:
            word = f"{flag}=…"
        shown.append(IN_AN_ENTRY.sub(r"\1 …", word))
    return shown


def _fail(message: str, status: int) -> int:
    print("ratchet:", printable(" ".join(message.splitlines())), file=sys.stderr)
    return status
