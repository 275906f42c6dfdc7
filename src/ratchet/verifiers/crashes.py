"""Tells a crash from a refutation, in languages that end both with status 1."""

import re

_CRASHES = {
    "Python": r'^ *File "[^\n]*", line \d+.*\n(?: .*\n)*(?P<cause>[A-Za-z_][\w.]*(?::.*)?)$',
    "python -m": r"^\S*python[\d.]*: (?P<cause>(?:No module named|Error while finding) .*)",
    "Node.js": r"^(?P<cause>\w*Error\b.*)\n(?:.*\n){0,200}?Node\.js v[\d.]+\Z",
    "Java": r'^(?:Exception in thread "main" |Error: (?=Could not find or load))(?P<cause>.*)',
    "javac": r"^error: (?P<cause>compilation failed)\Z",
    "Ruby": r"^(?:\S*ruby: |(?:\S+: )?\S+:\d+:(?:in | syntax)).*\((?P<cause>[\w:]*Error)\)$",
    "R": r"^(?P<cause>Error\b.*)\n(?:.*\n){0,20}?Execution halted\Z",
}
"""What each prints to standard error for an error that nothing caught."""
_FAILED_CHECK = re.compile(r"[\w.]*Assertion|.* (is not|are not all) TRUE$")
_UNITTEST_SUMMARY = re.compile(r"^FAILED \(\w+=\d+[^\n]*\)\Z", re.M)
_UNLOADED_TESTS = "unittest.loader._FailedTest"
LAST_CHARACTERS = 20_000


def crash_in(errors: str) -> str | None:
    """The cause, if standard error shows a crash. A failed assertion or test is a refutation."""
    errors = errors[-LAST_CHARACTERS:]
    if _UNITTEST_SUMMARY.search(errors) and _UNLOADED_TESTS not in errors:
        return None
    for pattern in _CRASHES.values():
        causes = [found["cause"] for found in re.finditer(pattern, errors, re.M)]
        if causes:
            return None if _FAILED_CHECK.match(causes[-1]) else causes[-1]
    return None
