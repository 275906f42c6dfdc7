"""The draw store: a folder of append-only JSON Lines, one file for each writer.

The format is described in docs/store.md.
"""

import asyncio
import gzip
import json
import logging
import os
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ratchet.errors import InputError, warn_once
from ratchet.jobs import Job
from ratchet.models.draws import SUMMED, Draw, Query, Rendered, Round, Tokens, text_of

FORMAT = "ratchet-draws"
VERSION = 2
"""Format 1 has a subset of its records and fields, and is read as it is."""
READ_ONLY = "read-only.json"
"""A file of this name makes the stores beside it read-only, and says where their new draws go."""
NEW_DRAWS = "RATCHET_NEW_DRAWS"
"""An environment variable that names another folder for those."""
logger = logging.getLogger("ratchet")

Item = TypeVar("Item", Draw, Round, dict[str, Any])
Slot = tuple[str, int | None, int, str]
"""Query id, seed (None for a round of a walk or a measurement), index, and the name of any
condition."""


def store_files(folder: Path) -> list[Path]:
    """In an order that a copy keeps: where two writers made the same draw, the first counts."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: the store must be a folder, and this is a file")
    files = [*folder.glob("draws-*.jsonl"), *folder.glob("draws-*.jsonl.gz")]
    return sorted(files, key=lambda path: (_is_dated(path), path.name))


def _is_dated(path: Path) -> bool:
    """Whether its name starts with the time of its making. Files without one come before those."""
    return path.name.count("-") > 1


def writable(folder: Path) -> Path:
    """Where a store's new draws are saved: in the store itself, unless it is read-only."""
    store = folder.resolve()
    marker = store.parent / READ_ONLY
    if not marker.is_file():
        return folder
    elsewhere = os.environ.get(NEW_DRAWS) or json.loads(marker.read_text("utf-8"))["new draws"]
    return Path(store.parent, elsewhere, store.name).resolve()


def _all_files(folder: Path) -> list[Path]:
    return [
        path for each in dict.fromkeys([folder, writable(folder)]) for path in store_files(each)
    ]


def read_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Numbered records. A last line with no line end is a write that was cut short."""
    for number, line in _raw_lines(path):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            if not line.endswith(b"\n") or not line.strip():
                continue
            record = None
        if number == 1:
            _check_header(path, record)
        if isinstance(record, dict):
            yield number, record
        else:
            _warn_of_damage(path, number, "damaged record")


def _raw_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    number = 0
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        try:
            for number, line in enumerate(file, 1):
                yield number, line
        except (OSError, EOFError, zlib.error):
            _warn_of_damage(path, number + 1, "the packed file is damaged from here on")


def _check_header(path: Path, header: object) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InputError(f"{path}:1: not a file of ratchet draws; move it out of the store")
    if header.get("version") not in range(1, VERSION + 1):
        raise InputError(
            f"{path}:1: store format {header.get('version')}, but this ratchet reads "
            f"formats up to {VERSION}; upgrade ratchet"
        )


def _warn_of_damage(path: Path, number: int, what: str) -> None:
    cure = "all else is kept, and what it held is drawn again; delete it to end this warning"
    warn_once(f"{path}:{number}: {what}; {cure}")


def stored_models(folder: Path) -> list[dict[str, Any]]:
    """The distinct models in a store, the latest used last."""
    files = store_files(folder)
    undated = sorted((p for p in files if not _is_dated(p)), key=lambda p: p.stat().st_mtime)
    headers = (next(read_lines(path), None) for path in [*undated, *filter(_is_dated, files)])
    models = [header[1]["model"] for header in headers if header]
    return [model for place, model in enumerate(models, 1) if model not in models[place:]]


class Store:
    """One model's draws. Without a folder they are kept in memory only."""

    def __init__(self, folder: Path | None, model: Mapping[str, Any]) -> None:
        self.folder, self.model = folder, dict(model)
        self.items: dict[Slot, Any] = {}
        self.listed: set[tuple[str, int, int]] = set()
        """Query id, seed and index of the pruned draws on disk whose name is not a sum."""
        self.prompt_tokens: dict[str, Tokens] = {}
        """By query id, for a local model."""
        self.notes: dict[str, Any] = {}
        """What was found out about the model, where it decides what the draws are."""
        self.walks: WeakValueDictionary[tuple[str, str], Any] = WeakValueDictionary()
        """Explorations of one query that run side by side share one walk."""
        self._pending: dict[Slot, Future[None]] = {}
        self._path: Path | None = None
        self._described: set[str] = set()
        self._writing = RLock()  # rendering a query may load a model, which leaves notes
        self._read: dict[Path, int] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take in what other writers have saved."""
        for path in _all_files(self.folder) if self.folder else ():
            size = path.stat().st_size
            if path == self._path or self._read.get(path) == size:
                continue
            self._read[path] = size
            lines = read_lines(path)
            if next(lines, (0, {}))[1].get("model") != self.model:
                continue
            for number, record in lines:
                try:
                    self._load(record)
                except (KeyError, TypeError, ValueError, AttributeError):
                    _warn_of_damage(path, number, "damaged record")

    def _load(self, record: dict[str, Any]) -> None:
        if "notes" in record:
            self.notes = record["notes"] | self.notes
            return
        query, given = record["query"], record.get("given", "")
        if "rendered" in record:
            self.prompt_tokens[query] = tuple(record["tokens"])
            if record.get("prefill") and "server" in self.model:
                self.notes.setdefault("continues", False)  # format 1 has no note, and never did
        elif "measurement" in record:
            self.items.setdefault((query, None, 0, given), record["measurement"])
        elif "round" in record:
            leaves = [
                Draw(text, finish, tuple(tokens), probability)
                for tokens, text, finish, probability in record["leaves"]
            ]
            pieces = {int(token): piece for token, piece in record["pieces"].items()}
            found = Round(
                leaves, record["positions"], record["finished"], pieces, record["vocabulary"]
            )
            self.items.setdefault((query, None, record["round"], given), found)
        else:
            draw = Draw(
                text_of(record["text"]),
                record["finish"],
                tuple(record.get("tokens", ())),
                record.get("probability"),
                record.get("usage", 0),
                record.get("prompt_usage"),
                prompt_tokens=self.prompt_tokens.get(query, ()),
                reasoning=text_of(record.get("reasoning")),
                reasoning_usage=record.get("reasoning_usage", 0),
                request=record.get("request"),
            )
            self.items.setdefault((query, record["seed"], record["index"], given), draw)
            if given and not given.startswith(SUMMED):
                self.listed.add((query, record["seed"], record["index"]))

    async def fetch(
        self,
        query: Query,
        slot: Slot,
        make: Callable[[], Job[Item]],
        render: Callable[[Query], Rendered],
    ) -> Item:
        """The stored item, or else a new one, saved first. Jobs that want the same one share it."""
        while (found := self.items.get(slot)) is None:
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
        with self._writing:
            if slot in self.items:
                return
            self.items[slot] = item
            if self.folder:
                self._open(self.folder)
                records = [_item_record(slot, item)]
                if query.id not in self._described:
                    records.insert(0, _query_record(query, render))
                self._append(records)
                self._described.add(query.id)

    def forget_oldest(self, kept: int) -> None:
        """Only where there is no folder, since a saved draw is never made again."""
        with self._writing:
            excess = 0 if self.folder else max(0, len(self.items) - kept)
            for slot in list(islice(self.items, excess)):
                del self.items[slot]

    def note(self, name: str, value: object) -> None:
        """The first note under a name stands."""
        with self._writing:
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
        header = {"format": FORMAT, "version": VERSION, "model": self.model}
        self._append([header, {"notes": self.notes}] if self.notes else [header])

    def _append(self, records: list[dict[str, Any]]) -> None:
        lines = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)
        path, self._path = self._path, None  # after a failed write, go on in a new file
        assert path is not None
        with path.open("a", encoding="ascii") as file:
            file.write(lines)
        self._path = path


def _query_record(query: Query, render: Callable[[Query], Rendered]) -> dict[str, Any]:
    text, tokens = render(query)
    asked = {name: value for name, value in asdict(query).items() if value != ()}
    return {"query": query.id, **asked, "rendered": text, "tokens": tokens}


def _item_record(slot: Slot, item: Draw | Round | dict[str, Any]) -> dict[str, Any]:
    query, seed, index, given = slot
    record: dict[str, Any] = {"query": query, **({"given": given} if given else {})}
    if isinstance(item, dict):
        return record | {"measurement": item}
    if isinstance(item, Round):
        leaves = [(x.tokens, x.text, x.finish, x.probability) for x in item.leaves]
        return record | {"round": index, **item._asdict(), "leaves": leaves}
    extras = ("tokens", "probability", "usage", "prompt_usage", "reasoning", "reasoning_usage")
    record |= {"seed": seed, "index": index, "text": item.text, "finish": item.finish}
    return record | {name: value for name in (*extras, "request") if (value := getattr(item, name))}


def pack(sources: Sequence[Path], target: Path) -> None:
    """Replace the store at `target` with a compressed copy of `sources`, a file for each model."""
    merged: dict[str, dict[str, None]] = {}
    for path in (path for source in sources for path in store_files(source)):
        lines = [json.dumps(record, separators=(",", ":")) for _, record in read_lines(path)]
        if lines:
            merged.setdefault(lines[0], {}).update(dict.fromkeys(lines))
    old = store_files(target)
    target.mkdir(parents=True, exist_ok=True)
    new = [target / f"draws-{number}.jsonl.gz" for number in range(len(merged))]
    for path, unique in zip(new, merged.values(), strict=True):
        partial = path.with_suffix(".partial")
        partial.write_bytes(gzip.compress("".join(f"{x}\n" for x in unique).encode(), mtime=0))
        os.replace(partial, path)
    for path in set(old) - set(new):
        path.unlink()
