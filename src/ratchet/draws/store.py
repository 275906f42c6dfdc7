"""One model's draws: found in a folder's files through an index, and saved as they are made."""

import asyncio
import json
import logging
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ratchet.draws.draw import SUMMED, Draw, Query, Rendered, Round, Tokens
from ratchet.draws.store_files import (
    FORMAT,
    NOTES,
    PREFILLED,
    VERSION,
    Index,
    Slot,
    Stale,
    all_files,
    discard_index,
    header_of,
    item_of,
    item_record,
    name_of,
    query_record,
    warn_of_damage,
    writable,
)
from ratchet.runtime.jobs import Job

LARGE = 16 << 20
"""Bytes of a model's files, from which their index is kept in the folder for the next opening."""
HELD_ITEMS, HELD_BYTES = 4096, 8 << 20
"""With a folder, memory holds no more than this of what was lately read or written."""
logger = logging.getLogger("ratchet")

T = TypeVar("T")
Item = TypeVar("Item", Draw, Round, dict[str, Any])


class Store:
    """Without a folder the draws are kept in memory only."""

    def __init__(self, folder: Path | None, model: Mapping[str, Any]) -> None:
        self.folder, self.model = folder, dict(model)
        self.served: str | None = None
        """Names the weights that a server has. Until it is `tie`d, those that it last had."""
        self.items: dict[Slot, Any] = {}
        """Those in memory."""
        self.notes: dict[str, Any] = {}
        """What was found out about the model, where it decides what the draws are."""
        self.walks: WeakValueDictionary[tuple[str, str], Any] = WeakValueDictionary()
        """Explorations of one query that run side by side share one walk."""
        self.files: list[Path] = []
        self._headers: dict[Path, dict[str, Any]] = {}
        self._index: Index | None = None
        self._prompts: dict[str, Tokens] = {}
        self._pending: dict[Slot, Future[None]] = {}
        self._path: Path | None = None
        self._described: set[str] = set()
        self._held_bytes = 0
        self._lock = RLock()  # rendering a query may load a model, which leaves notes
        self.refresh()

    def refresh(self) -> None:
        """Take in what other writers have saved."""
        with self._lock:
            self._choose_files()
            self._cover()
            for notes in self._find(NOTES, lambda record: dict(record["notes"])):
                self.notes = notes | self.notes
            is_first_format = any(self._headers[path]["version"] == 1 for path in self.files)
            if is_first_format and "server" in self.model and self._named(PREFILLED):
                self.notes.setdefault("continues", False)  # it has no note, and never continued

    def tie(self, served: str) -> bool:
        """From now on, serve and save only the draws of these weights. Says if they are new."""
        with self._lock:
            if served == self.served:
                return False
            had_others, self.served, self._path = self.served is not None, served, None
            if had_others:
                self._let_go()
                self.notes = {}
                self.walks.clear()
            self.refresh()
            is_new = had_others and not self.files
            if self.folder and self._ties() and self._ties()[-1] != served:
                with suppress(OSError):  # a folder that cannot be written to still replays
                    self._open(self.folder)  # its header says which weights were the last
            return is_new

    def _ties(self) -> list[str | None]:
        """The weights named in each of the model's files."""
        return [h.get("served") for h in self._headers.values() if h.get("model") == self.model]

    def _choose_files(self) -> None:
        """Files that name no weights go with the first that were named."""
        paths = all_files(self.folder) if self.folder else []
        self._headers = {path: self._headers.get(path) or header_of(path) for path in paths}
        named = list(filter(None, self._ties()))
        self.served = self.served or (named[-1] if named else None)
        first = named[0] if named else self.served
        self.files = [
            path
            for path, header in self._headers.items()
            if header.get("model") == self.model and header.get("served", first) == self.served
        ]

    def _cover(self) -> None:
        """The folder's index is done without if it is locked, damaged or cannot be written."""
        if self.folder is None or not (self.files or self._index):
            return
        try:
            if self._index is None:
                is_large = sum(path.stat().st_size for path in self.files) >= LARGE
                self._index = Index(writable(self.folder), lasting=is_large)
            self._index.cover(self.files)
        except sqlite3.Error as error:
            self._index_anew(is_faulty=not isinstance(error, sqlite3.OperationalError))

    def _index_anew(self, is_faulty: bool) -> None:
        assert self.folder
        if is_faulty:
            discard_index(writable(self.folder))
        self._choose_files()
        self._index = Index(self.folder, lasting=False)
        self._index.cover(self.files)

    def _asking(self, ask: Callable[[Index], list[T]]) -> list[T]:
        with self._lock:
            if self._index is None:
                return []
            try:
                return ask(self._index)
            except (Stale, FileNotFoundError, sqlite3.Error) as error:
                self._index_anew(is_faulty=not isinstance(error, sqlite3.OperationalError))
                return ask(self._index)

    def _find(self, name: str, read: Callable[[Any], T]) -> Iterator[T]:
        for path, line, record in self._asking(lambda index: list(index.find(name))):
            try:
                yield read(record)
            except (KeyError, TypeError, ValueError, AttributeError):
                warn_of_damage(path, line)

    def _named(self, start: str) -> list[str]:
        return self._asking(lambda index: index.names_from(start))

    def get(self, slot: Slot) -> Any:
        """The item, or None."""
        if (held := self.items.get(slot)) is not None or self._index is None:
            return held
        with self._lock:
            item = next(self._find(name_of(slot), item_of), None)
            if isinstance(item, Draw) and item.tokens:
                item = item._replace(prompt_tokens=self.prompt_tokens(slot[0]))
            if isinstance(item, Draw):
                self._hold(slot, item, len(item.text) + len(item.reasoning) + 8 * len(item.tokens))
            return item

    def prompt_tokens(self, query: str) -> Tokens:
        """For a local model, by query id. It is empty where the store does not have them."""
        with self._lock:
            if self._index and query not in self._prompts:
                self._prompts[query] = next(self._find(query, lambda r: tuple(r["tokens"])), ())
                self._held_bytes += 8 * len(self._prompts[query])
            return self._prompts.get(query, ())

    def was_sent_plain(self, query: Query) -> bool:
        """Whether it has draws in a format before 4, which sent and keyed only plain messages."""
        found = self._asking(lambda index: list(index.find(query.plain.id)))
        return any(self._headers[path]["version"] < 4 for path, _, _ in found)

    def measurements(self, query: str) -> list[str]:
        """Return the names of a query's measurements in the files."""
        start = name_of((query, None, 0, ""))
        return [name.removeprefix(start) for name in self._named(start)]

    def has_listed(self, query: str, seed: int, index: int) -> bool:
        """Whether the files have a pruned draw here whose name is not a sum."""
        start = name_of((query, seed, index, ""))
        given = (name.removeprefix(start) for name in self._named(start))
        return any(name and not name.startswith(SUMMED) for name in given)

    async def fetch(
        self,
        query: Query,
        slot: Slot,
        make: Callable[[], Job[Item]],
        render: Callable[[Query], Rendered],
    ) -> Item:
        """The stored item, or else a new one, saved first. Jobs that want the same one share it."""
        while (found := self.get(slot)) is None:
            mine: Future[None] = Future()
            if (other := self._pending.setdefault(slot, mine)) is mine:
                break
            await asyncio.shield(asyncio.wrap_future(other))  # it may be on another thread
        else:
            stored: Item = found
            if isinstance(stored, Draw) and stored.tokens and not stored.prompt_tokens:
                return stored._replace(prompt_tokens=render(query).tokens)  # its query was damaged
            return stored
        try:
            item = await make()
            self.keep(query, slot, item, render)
            return item
        finally:
            self._pending.pop(slot).set_result(None)

    def keep(
        self, query: Query, slot: Slot, item: Item, render: Callable[[Query], Rendered]
    ) -> None:
        """Save an item, from any thread. A failure of the server's is left to be tried again."""
        if isinstance(item, Draw) and item.finish in ("error", "abort"):
            return
        with self._lock:
            if self.get(slot) is not None:
                return
            if self.folder is None:
                self.items[slot] = item
                return
            self._open(self.folder)
            new = [item_record(slot, item)]
            if query.id not in self._described:
                new.insert(0, query_record(query, render(query)))
            size = self._append(new)
            self._described.add(query.id)
            self._hold(slot, item, size)

    def _hold(self, slot: Slot, item: object, size: int) -> None:
        if len(self.items) >= HELD_ITEMS or self._held_bytes >= HELD_BYTES:
            self._choose_files()
            self._cover()  # so that what this writer saved is found again
            self._let_go()
        self.items[slot] = item
        self._held_bytes += size

    def _let_go(self) -> None:
        self.items, self._prompts, self._described, self._held_bytes = {}, {}, set(), 0

    def forget_oldest(self, kept: int) -> None:
        """Only where there is no folder, since a saved draw is never made again."""
        with self._lock:
            excess = 0 if self.folder else max(0, len(self.items) - kept)
            for slot in list(islice(self.items, excess)):
                del self.items[slot]

    def note(self, name: str, value: object) -> None:
        """The first note under a name stands."""
        with self._lock:
            if name in self.notes:
                return
            if self.folder:
                self._open(self.folder)
                self._append([{"notes": {name: value}}])
            self.notes[name] = value

    def _open(self, folder: Path) -> None:
        """Begin this writer's file, unless it has one."""
        if self._path is not None and self._path.exists():
            return
        target = writable(folder)
        if target != folder:
            logger.warning("%s is read-only, so new draws go to %s", folder.resolve(), target)
        target.mkdir(parents=True, exist_ok=True)
        name = f"draws-{time.time_ns():020}-{uuid.uuid4().hex[:8]}.jsonl"
        self._path, self._described = target / name, set()
        header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "model": self.model}
        header |= {"served": self.served} if self.served else {}
        self._append([header, {"notes": self.notes}] if self.notes else [header])

    def _append(self, new: list[dict[str, Any]]) -> int:
        lines = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in new)
        path, self._path = self._path, None  # after a failed write, go on in a new file
        assert path is not None
        with path.open("a", encoding="ascii") as file:
            file.write(lines)
        self._path = path
        return len(lines)
