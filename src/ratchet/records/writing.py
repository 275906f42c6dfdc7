"""Writes a file whole, or not at all."""

import gzip
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ratchet.errors import InputError


def runs_as_formula(cell: str) -> bool:
    """In a spreadsheet, unless an apostrophe comes first."""
    return bool(re.match(r"\s*[=+@-]|[\t\r]", cell)) and not re.fullmatch(r"-[\d.]+", cell)


def prepare_output(flag: str, path: Path, inputs: Collection[Path]) -> None:
    """Refuse an output that is a folder or one of the resolved `inputs`, and make its folder."""
    if path.is_dir() or path.resolve() in inputs:
        raise InputError(f"--{flag} {path}: that is a folder or an input; name another file")
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def replacing(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[TextIO]:
    """A file to write, gzipped if its name ends in .gz. A failure loses no older file."""
    named = Path(path).expanduser()
    opener: Any = gzip.open if named.suffix.lower() == ".gz" else open
    try:
        with (
            in_place_of(named) as new,
            opener(new, "wt", encoding=encoding, errors="replace", newline="") as file,
        ):
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        kept = "; the old file is kept" if named.is_file() else ""
        raise OSError(f"{path}: not written: {error.strerror or error}{kept}") from error


@contextmanager
def in_place_of(named: Path) -> Iterator[Path]:
    if named.exists() and not named.is_file():  # a pipe or a device
        yield named
        return
    target = named.resolve()  # a link stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.touch()
        if target.exists():
            shutil.copymode(target, partial)
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
