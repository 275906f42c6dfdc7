"""Where each record of a store is, in SQLite. It is only a cache: the files are the truth."""

import os
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ratchet.draws.store_files import is_blank_or_cut, raw_lines, record_in
from ratchet.draws.store_records import names_of

INDEX = "index-1.sqlite"
MARK = 256
"""So many bytes before the point reached in a file show whether it has only grown since."""
_TABLES = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS files (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB UNIQUE, reached, lines, mark);
    CREATE TABLE IF NOT EXISTS records (name, file, line, start, length, packed);
    CREATE INDEX IF NOT EXISTS by_name ON records (name);
"""


class Stale(Exception):
    """A file was changed where it had been read."""


def discard_index(folder: Path) -> None:
    """Any process that has it open goes on with its own."""
    with suppress(OSError):
        (folder / INDEX).unlink()


class Index:
    """A packed file cannot be read from the middle, so its lines are kept whole."""

    def __init__(self, folder: Path, lasting: bool) -> None:
        """Unless it is `lasting`, it is in a temporary file that goes with this object."""
        self.folder = folder
        self._db = sqlite3.connect(folder / INDEX if lasting else "", check_same_thread=False)
        weakref.finalize(self, self._db.close).atexit = False
        self._db.executescript(_TABLES)
        self._files: dict[int, tuple[int, Path]] = {}
        """By id, the rank and the path of those that are looked in."""

    def cover(self, paths: Sequence[Path]) -> None:
        """Read what is new in these files, and from now on look in them alone, in this order."""
        for file, name in self._db.execute("SELECT id, name FROM files").fetchall():
            if not os.path.exists(os.path.normpath(self.folder / os.fsdecode(name))):
                with self._db:
                    self._forget(file)
        self._files = {self._update(path): (rank, path) for rank, path in enumerate(paths)}

    def find(self, name: str) -> Iterator[tuple[Path, int, dict[str, Any] | None]]:
        """The file, the line and the record, or None for a damaged one, of each with this name."""
        columns = "file, line, start, length, packed"
        rows = self._db.execute(f"SELECT {columns} FROM records WHERE name = ?", [name])
        known = [row for row in rows if row[0] in self._files]
        known.sort(key=lambda row: (self._files[row[0]], row[1]))
        for file, line, start, length, packed in known:
            _, path = self._files[file]
            record = record_in(packed or _bytes_at(path, start, length))
            if name not in names_of(record):
                raise Stale
            yield path, line, record

    def names_from(self, start: str) -> list[str]:
        """Those that begin so."""
        query = "SELECT name, file FROM records WHERE name >= ? AND name < ?"
        rows = self._db.execute(query, [start, f"{start}\U0010ffff"])
        return [name for name, file in rows if file in self._files]

    def _update(self, path: Path) -> int:
        name, size = os.fsencode(os.path.relpath(path, self.folder)), path.stat().st_size
        file, reached, lines = self._known(name, path)
        if file is not None and reached == size:
            return file
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            file, reached, lines = self._known(name, path)  # another process may have gone on
            if file is None:
                self._forget(self._row(name)[0])
                file = self._db.execute("INSERT INTO files (name) VALUES (?)", [name]).lastrowid
            assert file is not None
            if reached < size:
                self._read(file, path, reached, lines)
        return file

    def _row(self, name: bytes) -> tuple[Any, ...]:
        query = "SELECT id, reached, lines, mark FROM files WHERE name = ?"
        return self._db.execute(query, [name]).fetchone() or (None, 0, 0, None)

    def _known(self, name: bytes, path: Path) -> tuple[int | None, int, int]:
        file, reached, lines, mark = self._row(name)
        holds = reached and mark == _mark(path, reached)
        if holds and (path.suffix != ".gz" or reached == path.stat().st_size):
            return file, reached, lines
        return None, 0, 0

    def _read(self, file: int, path: Path, reached: int, lines: int) -> None:
        is_packed = path.suffix == ".gz"

        def rows() -> Iterator[tuple[Any, ...]]:
            nonlocal reached, lines
            for number, line in raw_lines(path, reached, lines):
                record = record_in(line)
                if number > 1 and (record is not None or not is_blank_or_cut(line)):
                    for name in names_of(record):
                        yield name, file, number, reached, len(line), line if is_packed else None
                if line.endswith(b"\n"):
                    reached, lines = reached + len(line), number

        self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", rows())
        reached = path.stat().st_size if is_packed else reached
        progress = reached, lines, _mark(path, reached), file
        self._db.execute("UPDATE files SET reached = ?, lines = ?, mark = ? WHERE id = ?", progress)

    def _forget(self, file: int | None) -> None:
        if file is not None:
            self._db.execute("DELETE FROM files WHERE id = ?", [file])
            self._db.execute("DELETE FROM records WHERE file = ?", [file])


def _mark(path: Path, reached: int) -> bytes:
    return _bytes_at(path, max(0, reached - MARK), min(MARK, reached))


def _bytes_at(path: Path, start: int, length: int) -> bytes:
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        return file.read(length)
